//! The kubelet evicted the pod. A drain goes through the API server, and leaves no such status.

use super::{PodWait, Verdict, between};
use crate::prelude::*;

pub(super) fn explain(wait: &PodWait, words: &str) -> Verdict {
    let (owner, node) = (wait.owner(), &wait.pod.node);
    let short_of =
        between(words, "low on resource: ", ".").or(between(words, "had condition: [", "]"));
    let (reason, why, fix) = if let Some(volume) = between(words, "EmptyDir volume \"", "\"") {
        let limit = between(words, "the limit \"", "\"").unwrap_or_default();
        (
            Some(Reason::StorageLimit),
            format!(
                ", because its emptyDir volume \"{volume}\" grew past its sizeLimit of {limit}"
            ),
            remedy(format!(
                "raise the sizeLimit of volume \"{volume}\" in {owner}, or make it write less there"
            )),
        )
    } else if words.contains("ephemeral") && short_of.is_none() {
        let limit = between(words, "limit \"", "\"")
            .or(between(words, "limit of containers ", "."))
            .unwrap_or_default();
        let who = between(words, "Container ", " ")
            .map_or("its containers".into(), |name| format!("container \"{name}\""));
        (
            Some(Reason::StorageLimit),
            format!(
                ", because the files and logs of {who} grew past the ephemeral-storage limit of {limit}"
            ),
            remedy(format!("raise that limit in {owner}, or make it write to a volume")),
        )
    } else if let Some(resource) = short_of {
        let used = between(words, "Container ", ", has larger")
            .map(|it| format!(" Container {it}."))
            .unwrap_or_default();
        let how = if resource.contains("Pressure") { "had" } else { "ran low on" };
        (
            Some(Reason::Pressure),
            format!(", because node {node} {how} {resource}.{used}").trim_end_matches('.').into(),
            remedy(format!(
                "give {owner} requests that cover what it uses, and find what else uses that up on node {node}"
            )),
        )
    } else {
        (None, String::new(), next_step("mend what the kubelet names"))
    };
    let at = wait.run[0].at;
    let finding =
        Finding::observed(Code::Evicted, format!("The kubelet evicted the pod{why}.")).fix(fix);
    Verdict::after(
        Duration::ZERO,
        at,
        Finding { reason, ..finding.at(at, format!("pod {} was evicted", wait.pod.name)) },
        words,
    )
}
