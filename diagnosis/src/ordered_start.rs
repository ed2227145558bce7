//! A StatefulSet's pod that is not ready holds up the later pods.

use crate::{facts::Facts, prelude::*, rules::log_line};

/// `span` is that of the pod's failure, and `is_open` says that it lasts.
pub(crate) fn add_hold_up(
    finding: &mut Finding,
    (pod, log): (&Pod, Option<&LogExcerpt>),
    (from, to): (Timestamp, Timestamp),
    is_open: bool,
    facts: &Facts,
) {
    let owner = patch::owner(pod);
    let statuses = facts.workloads.statuses(&owner).iter().filter(|_| owner.kind == "StatefulSet");
    let first = statuses.clone().rfind(|status| status.at <= from).map_or(from, |status| status.at);
    let ordinal = pod.name.rsplit('-').next().and_then(|number| number.parse::<u32>().ok());
    let holds_up = |status: &&Fact<WorkloadStatus>| {
        let WorkloadStatus { is_ordered, wanted, pods, ready, .. } = status.what;
        first <= status.at
            && (is_open || status.at <= to)
            && is_ordered
            && pods < wanted
            && ready < pods
            && ordinal < Some(pods)
    };
    if let Some(Fact { id, what: status, .. }) = statuses.clone().rfind(holds_up) {
        let later: Vec<_> = (status.pods..status.wanted)
            .take(64)
            .map(|number| format!("{}-{number}", owner.name))
            .collect();
        add_later_pods(finding, &owner, &later, log);
        finding.event_ids.push(id.clone());
    }
}

fn add_later_pods(
    finding: &mut Finding,
    owner: &ObjectRef,
    later: &[String],
    log: Option<&LogExcerpt>,
) {
    let names_one = |text: &str| {
        let mut words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-');
        words.any(|word| later.iter().any(|name| name == word))
    };
    // A line that only prints the list of members shows no wait.
    let misses_one = |line: &String| names_one(line) && log_line::tells_of_wait(line);
    let is_missed = log.iter().flat_map(|log| &log.lines).any(misses_one)
        || finding.looked_up.as_deref().is_some_and(names_one);
    let may_follow = finding.code.is(Trait::ShownWhenCutOff)
        || matches!(finding.code, Code::InitStalled | Code::NotListening | Code::SlowStart);
    let has_other_reason = finding.has_deep_reason()
        && !matches!(
            finding.reason,
            Some(Reason::NameUnknown | Reason::PeerUnreachable | Reason::DnsUnanswered)
        );
    let (pods, name) = (list(later), object(owner));
    if !is_missed || !may_follow || has_other_reason {
        finding.evidence.push(words::fact(format!(
            "{name} starts its pods in order, so it makes {pods} only once this one is ready"
        )));
        return;
    }
    finding.reason = Some(Reason::WaitsForLaterPods);
    finding.confidence = Confidence::Inferred;
    finding.peer = None;
    finding.summary = text![
        "The pod waits for other members of {name}, which do not exist: under podManagementPolicy OrderedReady, it makes {pods} only once this one is ready."
    ];
    finding.fix = Some(fixes::risking(
        "That field cannot be edited, so the StatefulSet must be deleted and applied again. Its claims stay.",
        remedy(format!(
            "set podManagementPolicy: Parallel in {name}, and see that its headless Service has publishNotReadyAddresses: true"
        )),
    ));
}
