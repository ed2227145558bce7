//! What a pod asks of its node.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1 as core,
    apimachinery::pkg::{
        api::resource::Quantity,
        apis::meta::v1::{LabelSelector, LabelSelectorRequirement},
    },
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

/// Containers that run side by side add up. An init container runs beside the sidecars before it.
fn requests(spec: &core::PodSpec) -> BTreeMap<String, u64> {
    fn millis(list: Option<&BTreeMap<String, Quantity>>) -> BTreeMap<String, u64> {
        let each = list.into_iter().flatten();
        each.filter_map(|(name, it)| Some((name.clone(), (amount(it)? * 1e3).round() as u64)))
            .collect()
    }
    let asked = |it: &Option<core::ResourceRequirements>| {
        millis(it.as_ref().and_then(|it| it.requests.as_ref()))
    };
    let join = |mut all: BTreeMap<_, u64>, more: BTreeMap<_, _>, by: fn(u64, u64) -> u64| {
        for (name, millis) in more {
            let known = all.entry(name).or_default();
            *known = by(*known, millis);
        }
        all
    };
    let (mut running, mut peak) = (BTreeMap::new(), BTreeMap::new());
    for init in spec.init_containers.iter().flatten() {
        let together = join(running.clone(), asked(&init.resources), u64::saturating_add);
        match init.restart_policy.as_deref() {
            Some("Always") => running = together,
            _ => peak = join(peak, together, u64::max),
        }
    }
    for container in &spec.containers {
        running = join(running, asked(&container.resources), u64::saturating_add);
    }
    let mut total = join(running, peak, u64::max);
    // What the pod asks for as a whole takes the place of its containers' sum.
    total.extend(asked(&spec.resources));
    join(total, millis(spec.overhead.as_ref()), u64::saturating_add)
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

    let mut sidecar = asking("sidecar", "1");
    sidecar["restartPolicy"] = "Always".into();
    for (more, millis) in [
        (json!({"initContainers": [sidecar, asking("init", "3")]}), 4_000),
        (json!({"initContainers": [asking("init", "3"), sidecar]}), 3_000),
        (json!({"initContainers": [sidecar], "overhead": {"cpu": "250m"}}), 2_250),
        (json!({"resources": {"requests": {"cpu": "8"}}}), 8_000),
    ] {
        let mut spec = more;
        spec["containers"] = json!([asking("a", "1")]);
        assert_eq!(placement(&crate::object(spec)).request_millis["cpu"], millis);
    }
}
