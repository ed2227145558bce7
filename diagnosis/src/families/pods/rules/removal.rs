//! The kubelet turns a pod away, or the scheduler takes its place for another.

use super::{PodWait, Said, Verdict, between, scheduler_words::amount};
use crate::prelude::*;

pub(super) fn rejected(wait: &PodWait, reason: &str, words: &str) -> Verdict {
    let (owner, node) = (wait.owner(), &wait.pod.node);
    let by_scheduler =
        "if it sets nodeName and another node suits it, remove that, so that the scheduler chooses";
    let (cause, why, fix) = if let Some(resource) = reason.strip_prefix("OutOf") {
        // The kubelet counts CPU in thousandths, and all else in whole units.
        let scale = if resource == "cpu" { 1 } else { 1_000 };
        let told = |label: &str| {
            between(words, label, ",")?.trim().parse::<u64>().ok()?.checked_mul(scale)
        };
        let is_too_large = told("requested: ") > told("capacity: ");
        let numbers = match [told("requested: "), told("used: "), told("capacity: ")] {
            [Some(asked), _, Some(all)] if is_too_large => format!(
                ": it requests {}, and the node has only {} in all",
                amount(resource, Some(asked)),
                amount(resource, Some(all))
            ),
            [Some(asked), Some(used), Some(all)] if resource != "pods" => format!(
                ": it requests {}, and the node has {} free",
                amount(resource, Some(asked)),
                amount(resource, Some(all.saturating_sub(used)))
            ),
            _ => format!(": the node has no room for more {resource}"),
        };
        (
            Some(Reason::InsufficientResources),
            numbers,
            remedy(match is_too_large {
                true => format!("lower the requests of {owner}, or run it on a larger node"),
                false => format!(
                    "lower the requests of {owner}, or make room on node {node}; {by_scheduler}"
                ),
            }),
        )
    } else {
        match reason {
            "NodeAffinity" => (
                Some(Reason::NoMatchingNode),
                ": the node does not meet its nodeSelector or its node affinity".into(),
                remedy(format!("correct that in {owner}; {by_scheduler}")),
            ),
            "NodePorts" => (
                Some(Reason::HostPortTaken),
                ": its hostPort is taken there".into(),
                remedy(format!("give {owner} another hostPort; {by_scheduler}")),
            ),
            "SysctlForbidden" => (
                Some(Reason::SettingRefused),
                format!(
                    ": it sets a sysctl that the kubelet does not allow ({})",
                    words.rsplit(": ").next().unwrap_or_default()
                ),
                remedy(format!(
                    "remove that sysctl from {owner}, or add it to the kubelet's allowedUnsafeSysctls"
                )),
            ),
            _ => (
                None,
                format!(", for the reason {reason}{}", words::saying("it", words)),
                next_step("mend what the kubelet names"),
            ),
        }
    };
    let at = wait.run[0].at;
    let finding = Finding::observed(
        Code::PodRejected,
        format!("The kubelet of node {node} turns the pod away{why}."),
    )
    .fix(fix)
    .at(at, format!("pod {} was turned away", wait.pod.name));
    let mut verdict = Verdict::after(
        Duration::ZERO,
        at,
        Finding { reason: cause, ..finding },
        &format!("{reason}: {words}"),
    );
    let workload = patch::owner(wait.pod);
    let just_after = at - times::KUBERNETES_PRECISION..=at + times::LATE_REPORT;
    let given_up = wait.facts.workloads.statuses(&workload).iter().find(|status| {
        let WorkloadStatus { run, failure_reason, .. } = &status.what;
        run.is_some() && !failure_reason.is_empty() && just_after.contains(&status.at)
    });
    if let Some(status) = given_up {
        verdict.finding.remark("Kubernetes has given up on that Job.");
        verdict.finding.event_ids.push(status.id.clone());
    }
    // A DaemonSet deletes each pod that has failed, so a snapshot never shows that it comes again.
    let goes_on = wait.facts.is_snapshot
        && workload.kind == "DaemonSet"
        && wait.facts.workloads.statuses(&workload).last().is_some_and(|it| !it.what.is_complete());
    let is_replaced = workload.kind != "Pod" && given_up.is_none() && !goes_on;
    Verdict { believed_at: verdict.believed_at.filter(|_| !is_replaced), ..verdict }
}

/// Pods with a priority below zero are there to be preempted: they keep room free for others.
pub(super) fn preempted(wait: &PodWait) -> Option<Verdict> {
    let priority = Some(wait.pod.priority).filter(|priority| *priority >= 0)?;
    let said = wait.history.said.iter().rfind(|said| said.what.1.reason == "Preempted");
    let (owner, at) = (wait.owner(), wait.run[0].at);
    let summary = text![
        "The scheduler removes the pods of {owner}, whose priority is {priority}, again and again to make room for ",
        preemptor(said),
        "."
    ];
    let finding = Finding::observed(Code::Preempted, summary)
        .fix(remedy(format!("add room on the nodes that it may run on, or give {owner} a priorityClassName that is as high")))
        .at(at, format!("pod {} was preempted", wait.pod.name))
        .resting_on(said.map(|said| &said.id));
    let verdict =
        Verdict::after(Duration::ZERO, at, finding, said.map_or("", |said| &said.what.1.message));
    Some(Verdict { believed_at: None, ..verdict })
}

pub(super) fn preemptor(said: Option<&Said>) -> Text {
    match said.and_then(|said| said.what.1.related.as_ref()) {
        Some(workload) => text![workload, ", which has a higher priority"],
        None => "a pod with a higher priority".into(),
    }
}
