//! What a pod asks of its node.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1 as core,
    apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement},
};
use probelight_proto::v1::Placement;

use crate::{Selector, clip, quantity::amount};

const MOST_LISTED: usize = 8;

pub(crate) fn placement(spec: &core::PodSpec) -> Placement {
    let claims = spec.volumes.iter().flatten().filter_map(|it| it.persistent_volume_claim.as_ref());
    Placement {
        request_millis: requests(spec).into_iter().take(MOST_LISTED).collect(),
        node_selector: clip(&node_selector(spec), 512),
        claims: claims.map(|claim| claim.claim_name.clone()).take(MOST_LISTED).collect(),
    }
}

/// Containers that run side by side add up, and an init container needs only to fit by itself.
fn requests(spec: &core::PodSpec) -> BTreeMap<String, u64> {
    let (sidecars, init): (Vec<_>, Vec<_>) = spec
        .init_containers
        .iter()
        .flatten()
        .partition(|it| it.restart_policy.as_deref() == Some("Always"));
    let own = |container: &core::Container| {
        let asked = container.resources.iter().flat_map(|it| it.requests.iter().flatten());
        let millis =
            asked.filter_map(|(name, it)| Some((name.clone(), (amount(it)? * 1e3).round() as u64)));
        millis.collect::<Vec<_>>()
    };
    let mut total = BTreeMap::<_, u64>::new();
    for (name, millis) in spec.containers.iter().chain(sidecars).flat_map(own) {
        total.entry(name).and_modify(|sum| *sum = sum.saturating_add(millis)).or_insert(millis);
    }
    for (name, millis) in init.into_iter().flat_map(own) {
        total.entry(name).and_modify(|most| *most = millis.max(*most)).or_insert(millis);
    }
    total
}

fn node_selector(spec: &core::PodSpec) -> String {
    let affinity = spec.affinity.as_ref().and_then(|it| it.node_affinity.as_ref());
    let required =
        affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution.as_ref());
    let alternative = |expressions: &[core::NodeSelectorRequirement]| {
        let expressions = expressions.iter().cloned().map(|it| LabelSelectorRequirement {
            key: it.key,
            operator: it.operator,
            values: it.values,
        });
        let whole = LabelSelector {
            match_labels: spec.node_selector.clone(),
            match_expressions: Some(expressions.collect()),
        };
        Selector::from(Some(&whole)).to_string()
    };
    let Some(required) = required else { return alternative(&[]) };
    let terms = required.node_selector_terms.iter();
    let terms =
        terms.map(|term| alternative(term.match_expressions.as_deref().unwrap_or_default()));
    terms.collect::<Vec<_>>().join(" or ")
}

#[cfg(test)]
#[test]
fn requests_add_up_as_the_scheduler_counts_them() {
    use serde_json::json;
    let asking = |name, cpu| json!({"name": name, "resources": {"requests": {"cpu": cpu}}});
    let zone =
        json!({"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a", "b"]}]});
    let spec = |init| {
        crate::object(json!({
            "initContainers": [asking("init", init)], "containers": [asking("a", "1"), asking("b", "250m")],
            "nodeSelector": {"disk": "ssd"},
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [zone]}}},
        }))
    };
    assert_eq!(["1", "3"].map(|init| placement(&spec(init)).request_millis["cpu"]), [1_250, 3_000]);
    assert_eq!(placement(&spec("1")).node_selector, "disk=ssd,zone in (a,b)");
}
