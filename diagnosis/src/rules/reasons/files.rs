//! What a failed call on a file means, given the container's volumes.

use std::path::Path;

use serde_json::{Value, json};

use super::{Explained, Program, found};
use crate::prelude::*;

const MIB: u64 = 1 << 20;
/// Folders in these hold only what a program writes, so an empty volume hides nothing.
const SCRATCH: [&str; 7] =
    ["/tmp", "/run", "/var/tmp", "/var/run", "/var/cache", "/var/lib", "/var/log"];

/// The volume that a path is on, and the rest of the path.
pub(super) fn mount_of<'a>(program: &'a Program, path: &'a str) -> Option<(&'a Mount, String)> {
    let within = |mount: &'a Mount| {
        Some((mount, Path::new(path).strip_prefix(&mount.path).ok()?.display().to_string()))
    };
    program.spec()?.mounts.iter().filter_map(within).max_by_key(|(mount, _)| mount.path.len())
}

/// `volume "pki" (hostPath /etc/pki)`.
pub(crate) fn name(mount: &Mount) -> String {
    match format!("{} {}", mount.kind, mount.source).trim() {
        "" => format!("volume \"{}\"", mount.volume),
        what => format!("volume \"{}\" ({what})", mount.volume),
    }
}

/// The kubelet writes these, and they are always read-only.
pub(crate) fn is_from_api(mount: &Mount) -> bool {
    matches!(&*mount.kind, "configMap" | "secret" | "projected" | "downwardAPI")
}

pub(super) fn missing(program: &Program, call: &FailedCall) -> Explained {
    let (path, place, mounted) = (&call.path, program.place(), mount_of(program, &call.path));
    if call.call == "execve" {
        let summary = format!(
            "{path} cannot be run: it is missing, or the interpreter or the loader that it names is."
        );
        let todo = format!(
            "check that the image of {place} has it, and check its #! line or the C library that it was built for"
        );
        return (found(Reason::BadExecutable, summary).fix(next_step(todo)), false);
    }
    let (whose, todo) = match (&mounted, program.spec()) {
        (Some((mount, rest)), _) => {
            let Mount { kind, source, .. } = mount;
            let todo = match kind.as_str() {
                "configMap" | "secret" => format!(
                    "add the key {rest} to {kind} {source}, or point the program at a key that it has"
                ),
                "hostPath" => format!(
                    "put {} back on node {}",
                    Path::new(source).join(rest).display(),
                    program.pod.node
                ),
                "emptyDir" => {
                    format!("have an init container write {path}: an emptyDir starts empty")
                }
                _ => format!("put {rest} on {}, or point the program elsewhere", name(mount)),
            };
            (format!(" It should be on {}, which is mounted at {}.", name(mount), mount.path), todo)
        }
        (None, spec) => {
            let whose = match spec.map(|spec| list(spec.mounts.iter().map(|mount| &mount.path))) {
                None => String::new(),
                Some(none) if none.is_empty() => {
                    " No volume is mounted there, and the image lacks it.".into()
                }
                Some(mounts) => format!(
                    " No volume is mounted there, only at {mounts}, and the image lacks it."
                ),
            };
            (whose, format!("mount a volume that holds {path} in {place}, or correct the path"))
        }
    };
    let summary = format!("The program needs {path}, which does not exist.{whose}");
    (found(Reason::FileMissing, summary).fix(remedy(todo)), mounted.is_some())
}

pub(super) fn read_only(program: &Program, call: &FailedCall) -> Explained {
    let (path, place, pod) = (&call.path, program.place(), program.pod);
    let is_root_set = program.spec().is_some_and(|spec| spec.read_only_root);
    let (why, fix, is_by_spec) = match mount_of(program, path) {
        Some((mount, _)) if is_from_api(mount) => (
            format!("it is on {}, and such a volume is always read-only", name(mount)),
            remedy(format!("have {place} write to an emptyDir, and copy the files there first")),
            true,
        ),
        // The node's files, and what a driver mounts, are read-only for a reason.
        Some((mount, _))
            if mount.read_only && !matches!(&*mount.kind, "emptyDir" | "persistentVolumeClaim") =>
        {
            (
                format!("{} is mounted with readOnly", name(mount)),
                remedy(format!("have {place} write to an emptyDir in place of {path}")),
                true,
            )
        }
        Some((mount, _)) if mount.read_only => {
            let todo = format!("mount {} without readOnly in {place}", mount.path);
            let fields = json!({"volumeMounts": [{"mountPath": mount.path, "readOnly": false}]});
            (
                format!("{} is mounted with readOnly", name(mount)),
                patch::fix(pod, program.container, todo, fields),
                true,
            )
        }
        None if is_root_set => {
            ("the container sets readOnlyRootFilesystem".into(), make_writable(program, path), true)
        }
        mounted => {
            let what = mounted.map_or("its file system".into(), |(mount, _)| name(mount));
            let todo = format!(
                "look for I/O errors in the kernel's log on node {}, and at how the volume is exported",
                pod.node
            );
            (
                format!("{what} is read-only, though the pod's spec does not make it so"),
                next_step(todo),
                false,
            )
        }
    };
    let summary = format!("The program cannot write {path}, because {why}.");
    (found(Reason::ReadOnlyFilesystem, summary).fix(fix), is_by_spec)
}

fn make_writable(program: &Program, path: &str) -> Advice {
    let place = program.place();
    let folder =
        Path::new(path).parent().filter(|folder| SCRATCH.iter().any(|it| folder.starts_with(it)));
    let Some(folder) = folder.and_then(Path::to_str).filter(|folder| *folder != "/var/lib") else {
        return remedy(format!("have {place} write to an emptyDir in place of {path}"));
    };
    // Nearly every program that writes anything writes to /tmp next.
    let lacks_tmp = !folder.starts_with("/tmp") && mount_of(program, "/tmp").is_none();
    let folders: Vec<_> = [folder].into_iter().chain(lacks_tmp.then_some("/tmp")).collect();
    let named = |folder: &str| {
        format!("writable{:.50}", folder.to_lowercase())
            .replace(|it: char| !it.is_ascii_alphanumeric(), "-")
            .trim_end_matches('-')
            .to_owned()
    };
    let volumes: Vec<_> =
        folders.iter().map(|it| json!({"name": named(it), "emptyDir": {}})).collect();
    let mounts: Vec<_> =
        folders.iter().map(|it| json!({"name": named(it), "mountPath": it})).collect();
    let todo = format!("mount an emptyDir at {} in {place}", list(&folders));
    let fix = patch::fix_with(
        program.pod,
        program.container,
        todo,
        json!({"volumeMounts": mounts}),
        json!({"volumes": volumes}),
    );
    fixes::risking(
        "It hides what the image has there, and what is written is lost with the pod, so data needs a persistent volume. The program may write to other folders too.",
        fix,
    )
}

pub(super) fn denied(program: &Program, call: &FailedCall) -> Explained {
    let (path, place, user) = (&call.path, program.place(), call.user);
    let mounted = mount_of(program, path).map(|(mount, _)| mount);
    let who = if call.call.is_empty() { String::new() } else { format!(" as user {user}") };
    let needs_owner = call.call.contains("chmod") || call.call.contains("chown");
    let verb = if needs_owner {
        "change the mode or owner of"
    } else if call.call == "execve" {
        "run"
    } else {
        "use"
    };
    let on = mounted.map(|mount| format!(", which is on {}", name(mount))).unwrap_or_default();
    let fix = match mounted {
        _ if call.call == "execve" => make_executable(program, path),
        Some(mount) if needs_owner && Path::new(&mount.path) == Path::new(path) => remedy(format!(
            "point {place} at a folder inside {path}, which it can make and own: the top of a volume belongs to root"
        )),
        Some(mount) if mount.kind == "hostPath" => remedy(format!(
            "give the container's user access to {} on node {}: fsGroup does not apply to a hostPath",
            mount.source, program.pod.node
        )),
        Some(_) if user != 0 && !needs_owner && program.pod.fs_group.is_none() => {
            let todo = format!("set securityContext.fsGroup to {user} in the pod of {place}");
            let fix =
                patch::pod_fix(program.pod, todo, json!({"securityContext": {"fsGroup": user}}));
            fixes::risking("The kubelet changes the group of every file on the pod's volumes.", fix)
        }
        _ => remedy(format!(
            "set runAsUser or fsGroup of {place} to match the owner of {path}, or change that owner"
        )),
    };
    let summary = format!("The program may not {verb} {path}{who}{on}.");
    (found(Reason::PermissionDenied, summary).fix(fix), mounted.is_some())
}

pub(super) fn make_executable(program: &Program, path: &str) -> Advice {
    let on_volume = mount_of(program, path)
        .and_then(|(mount, _)| set_mode(program.pod, mount, 0o755, json!({})));
    on_volume.unwrap_or_else(|| remedy(format!("make {path} executable, with chmod +x")))
}

/// For a volume whose files the kubelet writes. `spec` is merged into the pod's spec too.
pub(super) fn set_mode(pod: &Pod, mount: &Mount, mode: u32, mut spec: Value) -> Option<Advice> {
    let and_group = spec["securityContext"]["fsGroup"]
        .as_u64()
        .map(|group| format!(", and fsGroup to {group}"));
    let todo =
        format!("set defaultMode to 0{mode:o} on {}{}", name(mount), and_group.unwrap_or_default());
    spec["volumes"] = json!([{"name": mount.volume, &mount.kind: {"defaultMode": mode}}]);
    is_from_api(mount).then(|| patch::pod_fix(pod, todo, spec))
}

pub(super) fn disk_full(program: &Program, call: &FailedCall) -> Explained {
    let (path, node, mounted) = (&call.path, &program.pod.node, mount_of(program, &call.path));
    let (what, fix) = match &mounted {
        Some((mount, _)) if mount.size_limit_bytes > 0 => {
            let limit = mount.size_limit_bytes.div_ceil(MIB);
            let raised = format!("{}Mi", limit.saturating_mul(2));
            let todo = format!("raise the sizeLimit of volume \"{}\" to {raised}", mount.volume);
            let fields =
                json!({"volumes": [{"name": mount.volume, "emptyDir": {"sizeLimit": raised}}]});
            let fix = fixes::risking(
                "All that the emptyDir holds is lost with its pod. If it keeps writing, this only delays the next exit.",
                fixes::as_trial(patch::pod_fix(program.pod, todo, fields)),
            );
            (format!("{} is full. Its sizeLimit is {limit}Mi", name(mount)), fix)
        }
        Some((mount, _)) if !matches!(&*mount.kind, "hostPath" | "emptyDir") => (
            format!("{} is full", name(mount)),
            remedy(format!("expand {}, or delete from it", name(mount))),
        ),
        None if path.starts_with("/dev/shm") => (
            "the container's shared memory is full".into(),
            remedy("mount a larger emptyDir with medium: Memory at /dev/shm"),
        ),
        _ => (
            format!("the file system that holds it on node {node} is full"),
            remedy(format!(
                "free space or inodes on node {node}, or give {} a volume of its own",
                program.place()
            )),
        ),
    };
    let summary = format!("The program cannot write {path}, because {what}.");
    (found(Reason::DiskFull, summary).fix(fix), mounted.is_some())
}
