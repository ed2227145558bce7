//! What admission added to a pod or changed in it. No patch of the workload reaches that.

use crate::{
    facts::{Facts, pods::NewPod},
    finding::add_new,
    hook_scope,
    prelude::*,
};

/// `container` is empty for a failure of the pod as a whole.
pub(crate) fn add_changes(finding: &mut Finding, pod: &Pod, container: &str, facts: &Facts) {
    if patch::is_injected(pod, container) {
        let by = mutators(finding, pod, facts).unwrap_or("whatever added it".into());
        if let Some(fix) = &mut finding.fix {
            fix.summary.push(format!(". That container is not in the pod template, so make the change in the settings of {by}"));
            fix.risk.clear();
        }
        return;
    }
    let is_of_another = |part: &&String| {
        !container.is_empty()
            && part
                .split_once(" of container ")
                .is_some_and(|(_, name)| name.trim_matches('"') != container)
    };
    let own = pod.admission_changes.iter().filter(|part| !is_of_another(part));
    let (causes, others): (Vec<_>, Vec<_>) = own.partition(|part| bears_on(finding, part));
    let is_default =
        |part: &&String| pod.has_default_resources && part.starts_with("the resources");
    let others: Vec<_> = others.into_iter().filter(|part| !is_default(part)).collect();
    let (namespace, owner) = (&pod.namespace, object(&patch::owner(pod)));
    if !causes.is_empty() && causes.iter().all(is_default) {
        finding.remark(format!("A LimitRange of namespace {namespace} filled in {}, where the template of {owner} leaves them open.", list(&causes)));
        finding.fix = finding.fix.take().map(|fix| fixes::risking("A value in the template takes the place of the LimitRange's default, but must be within its bounds.", fix));
    } else if !causes.is_empty() {
        let by = mutators(finding, pod, facts)
            .unwrap_or("an admission webhook, policy or plugin".into());
        finding.remark(format!(
            "The template of {owner} does not say so: {} changed as the pod was admitted, by {by}.",
            list(&causes)
        ));
        finding.fix = Some(remedy(format!(
            "exempt {owner} from that change, or correct it, in the settings of {by}"
        )));
    }
    if !others.is_empty() {
        let by = mutators(finding, pod, facts).map(|by| format!(", by {by}")).unwrap_or_default();
        finding
            .seen
            .push(words::fact(format!("{} changed as the pod was admitted{by}", list(others))));
    }
}

/// Whether this part of the spec is what the finding blames.
fn bears_on(finding: &Finding, part: &str) -> bool {
    let blamed: &[&str] = match (finding.code, finding.reason) {
        (_, Some(Reason::NodeMemory)) => &[],
        (Code::OomKilled | Code::CpuThrottled, _) | (_, Some(Reason::InsufficientResources)) => {
            &["the resources"]
        }
        (Code::ImagePullFailed, _) => &["the image"],
        (_, Some(Reason::NoMatchingNode)) => &["the nodes"],
        (_, Some(Reason::BadExecutable)) => &["the command", "the image"],
        (Code::ContainerConfigError, Some(Reason::SettingRefused))
        | (_, Some(Reason::ReadOnlyFilesystem | Reason::PermissionDenied)) => {
            &["the securityContext", "the pod's securityContext"]
        }
        _ => &[],
    };
    blamed.iter().any(|start| part.starts_with(start))
}

/// Names the mutating webhooks that may have been called for this pod, if any is known.
fn mutators(finding: &mut Finding, pod: &Pod, facts: &Facts) -> Option<String> {
    let new = NewPod {
        namespace: pod.namespace.clone(),
        name: pod.name.clone(),
        labels: pod.labels.clone(),
    };
    let created = pod.created.unwrap_or_default();
    let then = facts.hooks.all_hooks().filter_map(|versions| {
        versions.iter().rfind(|version| version.at.seconds <= created.seconds).or(versions.first())
    });
    let mut able: Vec<_> = then
        .filter(|hook| !hook.what.deleted && hook.what.kind() == HookKind::Mutating)
        .filter(|hook| hook_scope::applies_to(&hook.what, &new) != Some(false))
        .collect();
    able.sort_by_key(|hook| &hook.what.name);
    add_new(&mut finding.event_ids, able.iter().take(8).map(|hook| hook.id.clone()));
    let names = list(able.iter().map(|hook| format!("\"{}\"", hook.what.name)));
    match able.len() {
        0 => None,
        1 => Some(format!("webhook {names}, the only one that may change this pod")),
        _ => Some(format!("one of the webhooks {names}")),
    }
}
