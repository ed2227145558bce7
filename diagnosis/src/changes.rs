//! The change to a workload that a failure followed.

use probelight_proto::evidence::RECENT_CHANGE;

use crate::prelude::*;

pub(crate) fn is_recent(change: Timestamp, failure: Timestamp) -> bool {
    change <= failure && failure <= change + RECENT_CHANGE
}

/// The changes that reach a pod without replacing it: to its ConfigMaps, and to the number of its fellows.
pub(crate) fn around(pod: &Pod) -> impl Iterator<Item = (Timestamp, String)> {
    let edits =
        pod.config_map_changes.iter().map(|TemplateChange { time, manager, parts, .. }| {
            (time, format!("{manager} edited configmap/{}, which the pod mounts", parts.concat()))
        });
    let scale_down =
        pod.scale_down.iter().map(|TemplateChange { time, manager, parts, .. }| {
            (time, format!("{manager} scaled {} {}", object(&patch::owner(pod)), parts.concat()))
        });
    edits.chain(scale_down).filter_map(|(time, line)| Some(((*time)?, line)))
}

/// Names the change to a workload's template that a failure followed, or outlasted. `can_be_undone` if the failure
/// lasts, and no pod was well after that change.
pub(crate) fn add_change(
    finding: &mut Finding,
    workload: &ObjectRef,
    change: Option<&TemplateChange>,
    opened: Timestamp,
    can_be_undone: bool,
) {
    let Some(TemplateChange { time: Some(time), manager, parts, follows_failure }) = change else {
        return;
    };
    let is_later = *time > opened;
    if parts.is_empty() || !(is_recent(*time, opened) || is_later) {
        return;
    }
    let owner = object(workload);
    finding.seen.push(words::at(*time, format!("{manager} changed {} in {owner}", list(parts))));
    if can_be_undone && !follows_failure && !is_later && opened <= *time + times::ORDINARY_START {
        let fix = fixes::kubectl(
            remedy(format!("go back to the revision of {owner} before that change")),
            &["-n", &workload.namespace, "rollout", "undo", &owner],
        );
        let mut risk = "It undoes the whole of the latest revision, and Helm or a GitOps tool may apply that again.".to_owned();
        if workload.kind == "StatefulSet" {
            risk +=
                " A StatefulSet waits for a pod that is not ready, so delete that pod afterwards.";
        }
        finding.mitigation = Some(fixes::risking(&risk, fix));
    }
}
