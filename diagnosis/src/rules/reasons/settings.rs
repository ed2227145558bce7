//! Kubernetes itself sets something that the program cannot live with.

use std::sync::LazyLock;

use regex_lite::Regex;
use serde_json::json;

use super::{Program, calls::absolute_path_in, files, found};
use crate::{
    prelude::*,
    rules::log_line::phrases::{CONNECTION, NO_NUMBER, TOO_OPEN},
};

const NEEDS_DNS: &str = "A program that finds Services through those variables must then use DNS.";

/// The value of a Service's NAME_PORT or its start, or the name of one of its other variables as a program may spell it.
static SERVICE_VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"tcp://(\d+\.\d+\.\d+\.\d+|\[[0-9a-f:]+\]):\d+|port[._]\d+[._]tcp|['"]tcp['"] is not a (?:valid )?port"#)
        .expect("it is valid")
});

/// For each Service of its namespace a pod gets variables such as REDIS_PORT=tcp://10.0.0.1:6379.
pub(super) fn service_variable(program: &Program) -> Option<Finding> {
    let line = program.line.filter(|_| !program.pod.without_service_links)?.to_lowercase();
    let host = SERVICE_VARIABLE.captures(&line)?.get(1).map(|host| host.as_str());
    let is_own = host.is_some_and(|host| spec::is_loopback(host) || program.pod.is_at(host));
    // Some programs write their own listeners and peers in this form.
    let is_about_socket =
        program.says(CONNECTION) || program.says_any(&["in use", "assign requested"]);
    let summary = "The program trips over a variable that Kubernetes sets. For each Service of the namespace a \
                   pod gets some, such as NAME_PORT=tcp://ADDRESS:PORT, and one of those has the name of a setting.";
    let todo = format!("set enableServiceLinks to false in {}", object(&patch::owner(program.pod)));
    let fix = patch::pod_fix(program.pod, todo, json!({"enableServiceLinks": false}));
    let finding = Finding { confidence: Confidence::Inferred, ..found(Reason::ServiceVariable, summary) }
        .blind_spot("The container's variables are not read, so this rests on the form of the value in its log.")
        .fix(fixes::risking(NEEDS_DNS, fix));
    (!is_own && !is_about_socket).then_some(finding)
}

/// Many programs refuse such a variable without quoting it, which leaves only a thing to try.
pub(crate) fn try_without_service_links(pod: &Pod, key_line: &str) -> Option<Advice> {
    let line = key_line.to_lowercase();
    let mut words = line.split(|letter: char| !letter.is_ascii_alphabetic());
    let is_about_port = words.any(|word| word == "port") && NO_NUMBER.is_in(&line);
    let todo = format!(
        "check where the program reads that port from. For each Service NAME, Kubernetes sets NAME_PORT=tcp://ADDRESS:PORT; \
         if it reads such a variable, set enableServiceLinks to false in {}",
        object(&patch::owner(pod))
    );
    let fix = patch::pod_fix(pod, todo, json!({"enableServiceLinks": false}));
    let fix = fixes::risking(NEEDS_DNS, Advice { kind: FixKind::NextStep, ..fix });
    let quotes_a_path = line.contains("'/") || line.contains("\"/");
    (is_about_port && !quotes_a_path && !pod.without_service_links).then_some(fix)
}

pub(super) fn volume_mode(program: &Program) -> Option<Finding> {
    let mut lines = program.line.into_iter().chain(program.before.iter().map(|line| line.as_str()));
    let line = lines.find(|line| TOO_OPEN.is_in(&line.to_lowercase()))?;
    let (mount, _) = files::mount_of(program, absolute_path_in(line)?)?;
    let (pod, volume) = (program.pod, files::name(mount));
    // Any failed call shows the user, which the image may set.
    let user = program.look.and_then(|look| look.calls.last()).map(|call| call.user);
    let by_patch = match (user, pod.fs_group) {
        (Some(0), None) => files::set_mode(pod, mount, 0o400, json!({})),
        (Some(user), None) => {
            files::set_mode(pod, mount, 0o440, json!({"securityContext": {"fsGroup": user}}))
        }
        _ => None,
    };
    let (why, fix) = match (&*mount.kind, pod.fs_group) {
        ("secret" | "configMap" | "projected", group) => (
            "The kubelet writes them with the volume's defaultMode, which is 0644 unless it is set",
            match (by_patch, group) {
                (Some(fix), _) if user == Some(0) => fix,
                (Some(fix), _) => Advice {
                    summary: text![
                        &fix.summary,
                        "; if the program refuses a group too, have an init container copy the file"
                    ],
                    kind: FixKind::NextStep,
                    ..fix
                },
                (None, _) => next_step(format!(
                    "set defaultMode on {volume}: 0400 for root, and otherwise 0440 with an fsGroup; or have an init container copy the file"
                )),
            },
        ),
        ("persistentVolumeClaim" | "", Some(_)) => (
            "Because of fsGroup, the kubelet lets the group read and write every file each time it mounts the volume",
            remedy(format!(
                "set securityContext.fsGroupChangePolicy to OnRootMismatch in {}, and put the file's mode back once",
                object(&patch::owner(pod))
            )),
        ),
        ("emptyDir", _) if absolute_path_in(line) == Some(&mount.path) => (
            "The top of an emptyDir is open to every user",
            remedy(format!("point {} at a folder inside {}", program.place(), mount.path)),
        ),
        _ => return None,
    };
    let summary = format!("The program finds the mode of the files on {volume} too open. {why}.");
    Some(Finding {
        confidence: Confidence::Inferred,
        ..found(Reason::VolumeMode, summary).fix(fix)
    })
}
