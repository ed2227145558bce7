//! Where a container's spec came from: what last changed in it, and how it differs
//! from that of the pods that are well.

use std::collections::BTreeSet;

use super::{
    failure::{Details, Failure},
    history::{Baseline, Replica},
};
use crate::{
    changes,
    prelude::*,
    rules::reasons::locks::{self, Holder},
    tracker::MOST_NAMED,
};

/// A change is shown as seen, and is never taken for the cause.
pub(super) fn add_last_change(
    finding: &mut Finding,
    pod: &Pod,
    container: &str,
    baseline: &Baseline,
    opened: Timestamp,
) {
    let is_recent = |at| changes::is_recent(at, opened);
    let of_pods = pod
        .container(container)
        .and_then(|spec| baseline.change_to(spec))
        .filter(|(_, after)| is_recent(after.at));
    let what = of_pods
        .map(|(before, after)| differences(&before.what, &after.what))
        .filter(|what| !what.is_empty());
    if let Some(((before, after), what)) = of_pods.zip(what) {
        finding.seen.push(words::at(after.at, format!("last change: {what}")));
        finding.event_ids.extend([before.id.clone(), after.id.clone()]);
    }
    for change in baseline.changes_around.iter().filter(|change| is_recent(change.at)) {
        finding.seen.push(words::at(change.at, change.id.as_str()));
    }
}

/// Returns whether another pod of the workload holds a lock that this one needs.
pub(super) fn name_lock_holder(
    finding: &mut Finding,
    details: &Details,
    container: &str,
    failure: &Failure,
    baseline: &Baseline,
) -> bool {
    // A pod that is deleted in the second of the failure still held its lock, as did one that got ready in it.
    let mut ready = baseline.ready_at(failure.outage.last_seen - times::KUBERNETES_PRECISION);
    ready.extend(baseline.ready_at(failure.outage.last_seen));
    let others = ready.into_values().filter(|other| other.what.name != details.pod.name);
    let Some(other) = others.max_by_key(|other| other.what.node == details.pod.node) else {
        return false;
    };
    let Replica { name, node, revision } = &other.what;
    let holder = Holder { name, node, is_of_other_revision: *revision != failure.revision };
    let is_holder =
        locks::blame_holder(finding, (&details.pod, container), details.log.as_ref(), &holder);
    finding.event_ids.extend(is_holder.then(|| other.id.clone()));
    is_holder
}

/// Says what the failing pods have in common, if no other pod has it. Returns how many pods of another
/// revision serve in their place.
pub(super) fn set_apart(
    finding: &mut Finding,
    failures: &[&Failure],
    (pods, nodes): (&[String], &[String]),
    baseline: &Baseline,
) -> u32 {
    let last_seen =
        failures.iter().map(|failure| failure.outage.last_seen).max().unwrap_or_default();
    let others: Vec<_> = baseline
        .ready_at(last_seen)
        .into_values()
        .filter(|it| !pods.contains(&it.what.name))
        .collect();
    let revision =
        failures[0].revision.filter(|own| failures.iter().all(|it| it.revision == Some(*own)));
    let is_by_revision = revision.is_some() && others.iter().all(|it| it.what.revision != revision);
    let line = match nodes {
        _ if others.is_empty() || pods.len() >= MOST_NAMED => return 0,
        _ if is_by_revision => format!(
            "only the pods of one revision fail, and not the {} of another",
            count(others.len(), "pod")
        ),
        // One pod is always alone in something.
        [node]
            if pods.len() > 1
                && baseline.knows_all_pods()
                && others.iter().all(|it| it.what.node != *node) =>
        {
            format!("the failing pods are all on node {node}, and its other pods on other nodes")
        }
        _ => return 0,
    };
    finding.evidence.push(words::fact(line));
    finding.event_ids.extend(others.iter().map(|it| it.id.clone()));
    if is_by_revision { others.len() as u32 } else { 0 }
}

fn differences(before: &Container, after: &Container) -> String {
    let mut changes = Vec::new();
    if before.image != after.image {
        changes.push(format!("image {} became {}", before.image, after.image));
    }
    let kinds: BTreeSet<_> =
        before.probes.iter().chain(&after.probes).map(|probe| probe.kind()).collect();
    changes.extend(kinds.into_iter().filter_map(|kind| {
        let what = match (before.probe(kind), after.probe(kind)) {
            (old, new) if old == new => return None,
            (None, _) => "added",
            (_, None) => "removed",
            _ => "changed",
        };
        Some(format!("{} was {what}", spec::field(kind)))
    }));
    let resources = |spec: &Container| {
        (spec.cpu_limit_millis, spec.cpu_request_millis, spec.memory_limit_bytes)
    };
    if resources(before) != resources(after) {
        changes.push("its resources were changed".into());
    }
    if before.ports != after.ports {
        changes.push("its ports were changed".into());
    }
    changes.join("; ")
}
