//! A container's image cannot be had.

use super::{PodWait, Verdict};
use crate::{families::pods::history::Stage, prelude::*};

/// The first match counts, since a registry that hides what it has says "denied" and "not exist" at once.
const PULL_ERRORS: [(Reason, &[&str]); 4] = [
    (Reason::RateLimited, &["toomanyrequests", "too many requests", "rate limit"]),
    (
        Reason::Unauthorized,
        &[
            "unauthorized",
            "403 forbidden",
            "access denied",
            "denied:",
            "no basic auth",
            "authentication required",
            "authorization failed",
        ],
    ),
    (
        Reason::RegistryUnreachable,
        &[
            "dial tcp",
            "i/o timeout",
            "x509",
            "tls: ",
            "response to https client",
            "connection reset",
            "proxyconnect",
        ],
    ),
    (
        Reason::ImageNotFound,
        &[
            "not found",
            "manifest unknown",
            "name unknown",
            "no match for platform",
            "no matching manifest",
        ],
    ),
];

pub(super) fn explain(wait: &PodWait, container: &ContainerState) -> Verdict {
    let image = wait.pod.container(&container.name).map_or("", |spec| &spec.image);
    // A status that only backs off does not say from what.
    let statuses = wait.run.iter().filter_map(|it| match &it.what.stage {
        Stage::Stuck(state) => Some((it.at, &it.id, &state.waiting_message)),
        _ => None,
    });
    let said = wait.failures(&container.name).map(|it| (it.at, &it.id, &it.what.1.message));
    let classify = |words: &str| {
        let words = words.replace(image, "").to_lowercase();
        // The kubelet joins the errors of all credentials, and one that was let in knows best.
        if ["code = notfound", "manifest unknown", "no match for platform"]
            .iter()
            .any(|part| words.contains(part))
        {
            return Some(Reason::ImageNotFound);
        }
        PULL_ERRORS
            .iter()
            .find(|(_, phrases)| phrases.iter().any(|it| words.contains(it)))
            .map(|(reason, _)| *reason)
    };
    let telling = statuses
        .chain(said)
        .max_by_key(|(at, _, words)| (classify(words).is_some(), words.contains("QPS"), *at));
    let words = telling.map_or("", |(.., words)| words);
    let reason = match container.waiting_reason.as_str() {
        "ErrImageNeverPull" => Some(Reason::NeverPull),
        "InvalidImageName" => Some(Reason::ImageNotFound),
        _ => classify(words),
    };
    let (place, node) = (patch::place(wait.pod, &container.name), &wait.pod.node);
    let (patience, why, fix) = match reason {
        Some(Reason::NeverPull) => (times::KUBELET_RETRY, format!("is not on node {node}, and imagePullPolicy is Never"), remedy(format!("load the image onto the nodes, or correct the image or the imagePullPolicy of {place}"))),
        Some(Reason::ImageNotFound) => {
            let why = match words {
                _ if container.waiting_reason == "InvalidImageName" => "is no valid name".into(),
                _ if words.contains("platform") || words.contains("no matching manifest") => format!("has no build for the platform of node {node}"),
                _ => "is not in its registry".into(),
            };
            let or_push = if container.waiting_reason == "InvalidImageName" { "" } else { ", or push it" };
            (times::KUBELET_RETRY, why, remedy(format!("correct the image of {place}{or_push}")))
        }
        Some(Reason::Unauthorized) => (
            times::KUBELET_RETRY,
            "is refused by its registry: the node's credentials do not allow it, or there is no such repository".into(),
            remedy(format!("check the image's name in {place}, and give the pod an imagePullSecret that may read it")),
        ),
        Some(Reason::RateLimited) => (times::CONTROLLER_DELAY, "is held back by its registry's rate limit".into(), remedy("pull with an account that has a higher limit, or from a mirror")),
        Some(_) => (times::CONTROLLER_DELAY, format!("cannot be pulled, since node {node} cannot reach its registry"), next_step(format!("check the registry's name in {place}, and the DNS, proxy, firewall and trusted certificates of node {node}"))),
        None => (if words.contains("QPS") { times::NODE_START } else { times::CONTROLLER_DELAY }, format!("cannot be pulled{}", words::saying("the kubelet", words)), next_step("mend what the kubelet names")),
    };
    let summary = format!("Image {image} of container \"{}\" {why}.", container.name);
    let finding = Finding::observed(Code::ImagePullFailed, summary)
        .fix(fix)
        .resting_on(telling.map(|(_, id, _)| id));
    Verdict::after(patience, wait.stuck_since(container), Finding { reason, ..finding }, words)
}
