//! The kubelet or the runtime cannot create a container from its spec.

use super::{PodWait, Verdict, between, missing_object};
use crate::{prelude::*, rules::reasons::runtime};

pub(super) fn explain(wait: &PodWait, container: &ContainerState) -> Verdict {
    let said =
        wait.failures(&container.name).next_back().filter(|_| container.waiting_message.is_empty());
    let words = said.map_or(&container.waiting_message, |it| &it.what.1.message);
    let place = patch::place(wait.pod, &container.name);
    let key = between(words, "couldn't find key ", " in ")
        .zip(words.rsplit_once(" in ").and_then(|(_, it)| it.split_once(' ')));
    let (reason, why, fix) = if let Some((reason, what, todo)) =
        missing_object(words, &wait.pod.namespace)
    {
        (Some(reason), format!("takes variables from {what}"), remedy(format!("{todo} in {place}")))
    } else if let Some((key, (kind, path))) = key {
        let name = path.rsplit('/').next().unwrap_or(path);
        (
            Some(Reason::KeyMissing),
            format!(
                "takes a variable from key \"{key}\" of {kind} \"{name}\", which has no such key"
            ),
            remedy(format!("add that key to {kind} \"{name}\", or correct it in {place}")),
        )
    } else if words.contains("runAsNonRoot") || words.contains("breaks non-root") {
        (
            Some(Reason::SettingRefused),
            match between(words, "non-numeric user (", ")") {
                Some(user) => format!(
                    "runs under runAsNonRoot, but its user is the name \"{user}\", which the kubelet cannot check"
                ),
                None => "runs under runAsNonRoot, but its user is root".into(),
            },
            remedy(format!(
                "set securityContext.runAsUser of {place} to the number of a user that is not root or, if it needs root, its runAsNonRoot to false"
            )),
        )
    } else if let Some(Finding { reason, summary, fix: Some(fix), .. }) =
        runtime::missing_program(wait.pod, &container.name, words)
    {
        // CRI-O finds this as it creates the container, and containerd only as it starts it.
        let finding =
            Finding { reason, ..Finding::observed(Code::ContainerConfigError, summary).fix(fix) };
        return Verdict::after(
            times::INSTALL,
            wait.stuck_since(container),
            finding.resting_on(said.map(|said| &said.id)),
            words,
        );
    } else if let Some(profile) = between(words, "cannot load seccomp profile \"", "\"")
        && words.contains("no such file")
    {
        (
            Some(Reason::SettingRefused),
            format!(
                "is given the seccomp profile {profile}, which node {} does not have",
                wait.pod.node
            ),
            remedy(format!(
                "put that file on the nodes, or change the seccompProfile of {}",
                wait.owner()
            )),
        )
    } else if words.contains("string field contains invalid UTF-8") {
        (
            Some(Reason::SettingRefused),
            "is given a value that is not UTF-8, which the kubelet cannot pass to the runtime"
                .into(),
            next_step(format!(
                "look in the variables of {place} for a Secret's binary data, which belongs in a mounted file, for a value that is not base64-encoded once, or for a $ before a letter that is not ASCII"
            )),
        )
    } else if let Some(path) =
        words.strip_prefix("stat ").and_then(|it| it.strip_suffix(": no such file or directory"))
    {
        // The kubelet reads the mode of a volume's folder only to make a subPath in it.
        let node = &wait.pod.node;
        (
            Some(Reason::FileMissing),
            format!(
                "mounts a subPath of a volume whose folder, {path}, does not exist on node {node}"
            ),
            remedy(format!(
                "make {path} on node {node}, or correct the hostPath of that volume or PersistentVolume"
            )),
        )
    } else if let Some(names) = words.strip_prefix("missing value for ") {
        (
            Some(Reason::SettingRefused),
            format!("has a subPathExpr that uses the variable {names}, which is empty or not set"),
            remedy(format!(
                "give {names} a value in {place}, or in the label or annotation that it comes from"
            )),
        )
    } else if words.contains("no command specified") {
        (
            Some(Reason::SettingRefused),
            "has no command, and its image gives none".into(),
            remedy(format!("give {place} a command")),
        )
    } else {
        (
            None,
            format!("cannot be created{}", words::saying("the kubelet", words)),
            next_step(format!("mend what the kubelet names in {place}")),
        )
    };
    let summary =
        format!("{} {why}.", words::capitalized(&patch::container(wait.pod, &container.name)));
    let finding = Finding::observed(Code::ContainerConfigError, summary)
        .fix(fix)
        .resting_on(said.map(|it| &it.id));
    let patience = if reason.is_some() { times::INSTALL } else { times::SLOW_START };
    Verdict::after(patience, wait.stuck_since(container), Finding { reason, ..finding }, words)
}
