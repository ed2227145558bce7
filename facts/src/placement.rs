//! What a pod asks of its node.

use std::collections::BTreeMap;

use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::api::resource::Quantity};
use probelight_proto::v1::{LabelRequirement, Placement};

use crate::{Selector, clip, quantity::amount, unsigned};

pub(crate) const MOST_LISTED: usize = 8;
/// The key by which `matchFields` asks for a node's name.
pub(crate) const NODE_NAME: &str = "metadata.name";

/// One way in which a node may suit a pod: it must meet all of these.
pub type NodeTerm = Selector;

pub(crate) fn placement(pod: &core::Pod, spec: &core::PodSpec) -> Placement {
    let terms: Vec<_> = node_terms(spec).iter().map(Selector::to_string).collect();
    let gates = spec.scheduling_gates.iter().flatten().map(|gate| gate.name.clone());
    let ports = spec.containers.iter().flat_map(|container| container.ports.iter().flatten());
    Placement {
        request_millis: requests(spec).into_iter().take(MOST_LISTED).collect(),
        node_selector: clip(&terms.join(" or "), 512),
        has_node_selector: spec.node_selector.iter().flatten().next().is_some(),
        has_node_affinity: required_affinity(spec).is_some(),
        claims: claims(pod),
        scheduler: spec
            .scheduler_name
            .clone()
            .filter(|name| name != "default-scheduler")
            .unwrap_or_default(),
        gates: gates.take(MOST_LISTED).collect(),
        host_ports: ports
            .filter_map(|port| port.host_port)
            .map(unsigned)
            .take(MOST_LISTED)
            .collect(),
        ..Default::default()
    }
}

/// The claims that a pod names, and those that are made for its ephemeral volumes.
pub(crate) fn claims(pod: &core::Pod) -> Vec<String> {
    let name = pod.metadata.name.as_deref().unwrap_or_default();
    let claim = |volume: &core::Volume| match &volume.persistent_volume_claim {
        Some(source) => Some(source.claim_name.clone()),
        None => volume.ephemeral.as_ref().map(|_| format!("{name}-{}", volume.name)),
    };
    let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    volumes.filter_map(claim).take(MOST_LISTED).collect()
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

fn required_affinity(spec: &core::PodSpec) -> Option<&core::NodeSelector> {
    let affinity = spec.affinity.as_ref()?.node_affinity.as_ref()?;
    affinity.required_during_scheduling_ignored_during_execution.as_ref()
}

/// Each term of its node affinity, together with its nodeSelector.
pub(crate) fn node_terms(spec: &core::PodSpec) -> Vec<NodeTerm> {
    let selected = spec.node_selector.iter().flatten().map(|(key, value)| LabelRequirement {
        key: key.clone(),
        operator: "In".into(),
        values: vec![value.clone()],
    });
    let Some(required) = required_affinity(spec) else { return vec![Selector(selected.collect())] };
    let whole = |term: &core::NodeSelectorTerm| {
        let own = term.match_expressions.iter().chain(&term.match_fields).flatten().cloned();
        let own = own.map(|core::NodeSelectorRequirement { key, operator, values }| {
            LabelRequirement { key, operator, values: values.unwrap_or_default() }
        });
        Selector(selected.clone().chain(own).collect())
    };
    required.node_selector_terms.iter().map(whole).collect()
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
    assert_eq!(
        ["1", "3"].map(|init| placement(&Default::default(), &spec(init)).request_millis["cpu"]),
        [1_250, 3_000]
    );
    assert_eq!(placement(&Default::default(), &spec("1")).node_selector, "disk=ssd,zone in (a,b)");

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
        assert_eq!(
            placement(&Default::default(), &crate::object(spec)).request_millis["cpu"],
            millis
        );
    }
}
