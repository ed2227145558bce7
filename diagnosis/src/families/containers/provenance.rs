//! Where a container's spec came from: what last changed in it, and what injected it.

use std::collections::BTreeSet;

use super::history::Baseline;
use crate::{
    facts::{Facts, pods::NewPod},
    hook_scope,
    prelude::*,
};

/// A change of spec this long before the first failure is still worth a line.
const RECENT_CHANGE: Duration = Duration::from_secs(3_600);
/// Only a failure that begins this soon after a change is met by undoing it.
const ROLLOUT: Duration = Duration::from_secs(60);

/// A container that is added at admission cannot be changed in its workload.
pub(super) fn name_injectors(incident: &mut Incident, pod: &Pod, container: &str, facts: &Facts) {
    let Some(fix) = incident.fix.as_mut().filter(|_| patch::is_injected(pod, container)) else {
        return;
    };
    let new = NewPod {
        namespace: pod.namespace.clone(),
        name: pod.name.clone(),
        labels: pod.labels.clone(),
    };
    let then = facts.hooks.all_hooks().filter_map(|versions| {
        versions
            .iter()
            .rfind(|it| it.at.seconds <= pod.created.unwrap_or_default().seconds)
            .or(versions.first())
    });
    let mut able: Vec<_> = then
        .filter(|it| !it.what.deleted && it.what.kind() == HookKind::Mutating)
        .filter(|it| hook_scope::applies_to(&it.what, &new) != Some(false))
        .collect();
    able.sort_by_key(|hook| &hook.what.name);
    incident.event_ids.extend(able.iter().take(8).map(|hook| hook.id.clone()));
    let names = list(able.iter().map(|hook| format!("\"{}\"", hook.what.name)));
    let by = match able.len() {
        0 => "whatever added it".into(),
        1 => format!("webhook {names}, the only one that may change this pod"),
        _ => format!("whichever of webhooks {names} added it"),
    };
    fix.summary += &format!(
        ". That container is not in the pod template, so make the change in the settings of {by}"
    );
    fix.risk.clear();
}

/// A change is evidence, and no cause.
pub(super) fn add_last_change(
    incident: &mut Incident,
    pod: &Pod,
    container: &str,
    baseline: &Baseline,
    was_well: bool,
) {
    let opened = incident.opened.unwrap_or_default();
    let is_recent = |at: Timestamp| at <= opened && opened <= at + RECENT_CHANGE;
    let of_pods = pod
        .container(container)
        .and_then(|spec| baseline.change_to(spec))
        .filter(|(_, after)| is_recent(after.at));
    let what = of_pods
        .map(|(before, after)| differences(&before.what, &after.what))
        .filter(|what| !what.is_empty());
    if let Some(((before, after), what)) = of_pods.zip(what) {
        incident.evidence.push(words::at(after.at, format!("last change: {what}")));
        incident.event_ids.extend([before.id.clone(), after.id.clone()]);
    }
    let change =
        pod.change.as_ref().filter(|it| !it.parts.is_empty() && it.time.is_some_and(is_recent));
    let Some(TemplateChange { time: Some(time), manager, parts }) = change else { return };
    let owner = object(&patch::owner(pod));
    incident
        .evidence
        .push(words::at(*time, format!("{manager} changed {} in {owner}", list(parts))));
    if incident.closed.is_none() && opened <= *time + ROLLOUT && !was_well {
        let fix = fixes::kubectl(
            format!("go back to the revision of {owner} before that change"),
            &["-n", &pod.namespace, "rollout", "undo", &owner],
        );
        incident.mitigation = Some(fixes::risking(
            "It undoes the whole of the latest revision, and Helm or a GitOps tool may apply that again.",
            fix,
        ));
    }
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
