//! Where a container's spec came from: what last changed in it, and what injected it.

use std::collections::BTreeSet;

use crate::{
    facts::{Facts, pods::NewPod},
    hook_scope,
    prelude::*,
};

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

pub(super) fn differences(before: &Container, after: &Container) -> String {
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
