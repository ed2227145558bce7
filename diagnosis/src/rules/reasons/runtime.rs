//! The program cannot be run, or its language's runtime gives up.

use super::{Program, found};
use crate::{
    prelude::*,
    rules::log_line::phrases::{JVM_HEAP, NODE_HEAP},
};

pub(super) fn bad_executable(program: &Program) -> Option<Finding> {
    let (line, place) = (program.line?, program.place());
    // The runtime logs this when the kernel refuses a file that it has found.
    let refused = line.strip_prefix("exec ").and_then(|rest| rest.rsplit_once(": "));
    let (summary, todo) = match refused {
        Some((file, "exec format error")) => (
            format!(
                "{file} is built for another architecture than node {}, or is a script with no #! line.",
                program.pod.node
            ),
            format!(
                "build the image of {place} for that node's architecture, or start the script with #!"
            ),
        ),
        Some((file, "no such file or directory")) => (
            format!("{file} exists, but the interpreter or the loader that it names does not."),
            format!(
                "in the image of {place}, check its #! line for a wrong path or a CRLF ending, or link it for the image's C library"
            ),
        ),
        _ => {
            let library =
                line.split_once("error while loading shared libraries: ")?.1.split(':').next()?;
            (
                format!("The program needs the library {library}, which it cannot load."),
                format!("add {library} to the image of {place}"),
            )
        }
    };
    Some(found(Reason::BadExecutable, summary).fix(remedy(todo)))
}

/// From the runtime's words when it could not start the container.
pub(crate) fn missing_program(place: &str, error: &str) -> Option<Finding> {
    let (program, why) = error.split_once("exec: \"")?.1.split_once('"')?;
    let what = match why {
        _ if why.contains("permission denied") => "is not executable",
        _ if why.contains("not found") || why.contains("no such file") => "is not in the image",
        _ => return None,
    };
    let hint = if program.contains(' ') {
        " A command is a list with one word in each element."
    } else {
        ""
    };
    let summary = format!("The container's program, \"{program}\", {what}.{hint}");
    Some(
        found(Reason::BadExecutable, summary)
            .fix(remedy(format!("correct the command or the image of {place}"))),
    )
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
