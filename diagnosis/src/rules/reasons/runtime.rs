//! The program cannot be run, or its language's runtime gives up.

use super::{Program, calls::absolute_path_in, files, found};
use crate::{
    prelude::*,
    rules::log_line::phrases::{JVM_HEAP, NODE_HEAP},
};

/// What a shell exits with when it cannot run a command, and when it cannot find one.
const CANNOT_RUN: i32 = 126;
const NOT_FOUND: i32 = 127;

/// The file and the error in what runc or crun logs when the kernel refuses a file that it has found.
fn refused_by_kernel(line: &str) -> Option<(&str, String)> {
    let by_crun = line
        .split_once("exec container process")
        .and_then(|(_, rest)| rest.split_once('`')?.1.split_once("`: "));
    let (file, error) = by_crun.or_else(|| line.strip_prefix("exec ")?.rsplit_once(": "))?;
    Some((file, error.to_lowercase()))
}

/// For the errors of execve() that are no fault of the file's contents.
fn other_refusal((file, error): &(&str, String), place: &str) -> Option<(String, Advice)> {
    let (why, fix) = match error.as_str() {
        "argument list too long" => (
            "its variables and arguments are too large. One may have 128 KiB, and all together about 2 MiB",
            remedy(format!(
                "move the largest variable or argument of {place} into a mounted file; if the namespace has thousands of Services, set enableServiceLinks: false"
            )),
        ),
        "operation not permitted" => (
            "that is not permitted, as when the file has a capability that the container drops",
            next_step(format!(
                "read the file's capabilities with getcap, and add those to {place}"
            )),
        ),
        "permission denied" => (
            "permission is denied",
            next_step(format!("check the file's mode, its interpreter's, and the user of {place}")),
        ),
        "resource temporarily unavailable" => (
            "its user has as many processes as it may",
            next_step(format!("give {place} a user that no other container on the node has")),
        ),
        _ => return None,
    };
    Some((format!("The kernel refuses to run {file}: {why}."), fix)).filter(|_| !file.contains(' '))
}

/// The command in a shell's error, such as "sh: 1: exec: node: not found".
fn command_in<'a>(line: &'a str, errors: &[&str]) -> Option<&'a str> {
    let before = errors.iter().find_map(|error| line.strip_suffix(error))?;
    before.rsplit(": ").next()
}

pub(super) fn bad_executable(program: &Program, exit_code: i32) -> Option<Finding> {
    let (line, place) = (program.line?, program.place());
    let refused = refused_by_kernel(line);
    let (summary, fix) = if let Some(other) =
        refused.as_ref().and_then(|it| other_refusal(it, &place))
    {
        other
    } else if program.says_any(&["exec format error", "enoexec"]) {
        let file =
            refused.map(|(file, _)| file).or(absolute_path_in(line)).unwrap_or("The program");
        (
            format!(
                "{file} is built for another architecture than node {}, or is a script with no #! line.",
                program.pod.node
            ),
            remedy(format!(
                "build the image of {place} for that node's architecture, or start the script with #!"
            )),
        )
    } else if let Some((file, _)) =
        refused.filter(|(_, error)| error.starts_with("no such file or directory"))
    {
        (
            format!("{file} exists, but the interpreter or the loader that it names does not."),
            remedy(format!(
                "in the image of {place}, check its #! line for a wrong path or a CRLF ending, or link it for the image's C library"
            )),
        )
    } else if exit_code == NOT_FOUND
        && let Some(command) = command_in(line, &[": not found", ": command not found"])
    {
        (
            format!(
                "The shell cannot find \"{command}\", or the interpreter or the loader that it names."
            ),
            next_step(format!(
                "check that the image of {place} has it on its PATH, and check its #! line or the C library that it was built for"
            )),
        )
    } else if exit_code == CANNOT_RUN
        && let Some(file) = command_in(line, &[": Permission denied"])
    {
        (format!("The shell may not run {file}."), files::make_executable(program, file))
    } else {
        let library =
            line.split_once("error while loading shared libraries: ")?.1.split(':').next()?;
        (
            format!("The program needs the library {library}, which it cannot load."),
            remedy(format!("add {library} to the image of {place}")),
        )
    };
    Some(found(Reason::BadExecutable, summary).fix(fix))
}

/// From the words of runc or crun when it could not create or start the container.
pub(crate) fn missing_program(pod: &Pod, container: &str, error: &str) -> Option<Finding> {
    let by_runc = error.split_once("exec: \"").and_then(|(_, rest)| rest.split_once('"'));
    let by_crun = || error.split_once("executable file `")?.1.split_once('`');
    let (file, why) = by_runc.or_else(by_crun)?;
    let program = &Program {
        pod,
        container,
        line: None,
        before: &[],
        look: None,
        is_silent: false,
        lives: false,
    };
    let (what, fix) = match why.to_lowercase() {
        why if why.contains("permission denied") && file.starts_with('/') => {
            ("is not executable", Some(files::make_executable(program, file)))
        }
        why if why.contains("permission denied") => ("is not executable", None),
        why if why.contains("not found") || why.contains("no such file") => {
            if let Some(hidden) = under_mount(program, file) {
                return Some(hidden);
            }
            ("is not in the image", None)
        }
        _ => return None,
    };
    let hint =
        if file.contains(' ') { " A command is a list with one word in each element." } else { "" };
    let summary = format!("The container's program, \"{file}\", {what}.{hint}");
    let fix = fix.unwrap_or_else(|| {
        remedy(format!("correct the command or the image of {}", program.place()))
    });
    Some(found(Reason::BadExecutable, summary).fix(fix))
}

/// A volume hides whatever the image has at its path. A bare name is looked for along PATH.
fn under_mount(program: &Program, file: &str) -> Option<Finding> {
    let mut mounts = program.spec()?.mounts.iter();
    let mount = match file.contains('/') {
        true => files::mount_of(program, file)?.0,
        false => mounts.find(|mount| mount.path.ends_with("bin") && !file.contains(' '))?,
    };
    let (volume, path) = (files::name(mount), &mount.path);
    let summary = format!(
        "The container's program, \"{file}\", is not found. At {path} it mounts {volume}, which lacks it and hides what the image has there."
    );
    let fix = remedy(format!(
        "if the image has it, mount {volume} elsewhere or with subPath in {}; otherwise put it on the volume, or correct the command",
        program.place()
    ));
    Some(found(Reason::BadExecutable, summary).fix(fix))
}

pub(super) fn heap_exhausted(program: &Program) -> Option<Finding> {
    let (runtime, setting) = match () {
        () if program.says(NODE_HEAP) => ("Node", "--max-old-space-size"),
        () if program.says(JVM_HEAP) => ("The JVM", "-Xmx or -XX:MaxRAMPercentage"),
        () => return None,
    };
    let limit = match program.spec().map(|spec| spec.memory_limit_bytes >> 20) {
        Some(limit @ 1..) => format!("the container's limit of {limit}Mi"),
        _ => "the container's memory".into(),
    };
    let summary = format!(
        "{runtime} ran out of its own heap. The kernel killed nothing, so it was not {limit} that ended it."
    );
    let fix = remedy(format!(
        "raise {setting} in {}, staying below {limit}, or look for a memory leak",
        program.place()
    ));
    Some(found(Reason::HeapExhausted, summary).fix(fix))
}
