//! Which requests a hook is called for.

use std::collections::BTreeMap;

use probelight_facts::Selector;
use probelight_proto::v1::{Hook, HookKind, LabelRequirement};

use crate::facts::pods::NewPod;

/// Whether it is called for the creation of a core resource, such as "pods".
pub(crate) fn guards_new(hook: &Hook, resource: &str) -> bool {
    let has = |values: &[String], wanted: &[&str]| {
        values.iter().any(|value| wanted.contains(&value.as_str()))
    };
    is_admission(hook)
        && hook.rules.iter().any(|rule| {
            !rule.only_cluster_scoped
                && has(&rule.operations, &["CREATE", "*"])
                && has(&rule.groups, &["", "*"])
                && has(&rule.resources, &[resource, &format!("{resource}/*"), "*", "*/*"])
        })
}

/// Whether the pod's creation was the hook's to judge; `None` if that rests on what is not known.
pub(crate) fn applies_to(hook: &Hook, pod: &NewPod) -> Option<bool> {
    let namespace =
        BTreeMap::from([("kubernetes.io/metadata.name".to_owned(), pod.namespace.clone())]);
    let by_namespace = terms(&hook.namespace_selector)
        .map(|term| namespace.contains_key(&term.key).then(|| term.is_met_by(&namespace)));
    let by_labels = terms(&hook.object_selector).map(|term| Some(term.is_met_by(&pod.labels)));
    let conditions = hook.has_match_conditions.then_some(None);
    let all: Vec<_> = by_namespace.chain(by_labels).chain(conditions).collect();
    if all.contains(&Some(false)) || !guards_new(hook, "pods") {
        return Some(false);
    }
    all.iter().all(Option::is_some).then_some(true)
}

/// Whether a selector leaves out an object with these labels.
pub(crate) fn excludes(selector: &str, labels: &BTreeMap<String, String>) -> bool {
    terms(selector).any(|term| !term.is_met_by(labels))
}

fn terms(selector: &str) -> impl Iterator<Item = LabelRequirement> {
    selector.parse::<Selector>().unwrap_or_default().0.into_iter()
}

pub(crate) fn is_admission(hook: &Hook) -> bool {
    matches!(hook.kind(), HookKind::Validating | HookKind::Mutating)
}
