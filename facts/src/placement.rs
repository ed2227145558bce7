//! What a pod asks of its node.

use std::collections::BTreeMap;

use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::api::resource::Quantity};
use probelight_proto::v1::{LabelRequirement, Placement};

use crate::{Selector, clip, quantity::amount, unsigned};

pub(crate) const MOST_LISTED: usize = 8;
/// The key by which `matchFields` asks for a node's name.
const NODE_NAME: &str = "metadata.name";

/// One way in which a node may suit a pod: it must meet all of these.
pub type NodeTerm = Selector;

pub(crate) fn placement(pod: &core::Pod, spec: &core::PodSpec) -> Placement {
    let gates = spec.scheduling_gates.iter().flatten().map(|gate| gate.name.clone());
    let spread = spec.topology_spread_constraints.iter().flatten();
    let required = spread.filter(|constraint| constraint.when_unsatisfiable == "DoNotSchedule");
    let anti_affinity = spec.affinity.as_ref().and_then(|it| it.pod_anti_affinity.as_ref());
    let mut repelled = (anti_affinity.into_iter())
        .flat_map(|it| it.required_during_scheduling_ignored_during_execution.iter().flatten())
        .filter(|term| term.match_label_keys.is_none())
        .filter_map(|term| term.label_selector.as_ref());
    let labels = pod.metadata.labels.clone().unwrap_or_default();
    Placement {
        repels_its_like: repelled.any(|selector| Selector::from(Some(selector)).matches(&labels)),
        topology_keys: required.map(|it| it.topology_key.clone()).take(MOST_LISTED).collect(),
        request_millis: requests(spec).into_iter().take(MOST_LISTED).collect(),
        node_selector: describe(node_terms(spec)),
        has_node_selector: spec.node_selector.iter().flatten().next().is_some(),
        has_node_affinity: required_affinity(spec).is_some(),
        claims: claims(pod),
        scheduler: spec
            .scheduler_name
            .clone()
            .filter(|name| name != "default-scheduler")
            .unwrap_or_default(),
        gates: gates.take(MOST_LISTED).collect(),
        host_ports: host_ports(spec),
        ..Default::default()
    }
}

pub(crate) fn host_ports(spec: &core::PodSpec) -> Vec<u32> {
    let ports = spec.containers.iter().flat_map(|container| container.ports.iter().flatten());
    ports.filter_map(|port| port.host_port).map(unsigned).take(MOST_LISTED).collect()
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
    let whole = |term: NodeTerm| Selector(selected.clone().chain(term.0).collect());
    terms_of(required).map(whole).collect()
}

pub(crate) fn terms_of(selector: &core::NodeSelector) -> impl Iterator<Item = NodeTerm> {
    let requirement = |core::NodeSelectorRequirement { key, operator, values }| LabelRequirement {
        key,
        operator,
        values: values.unwrap_or_default(),
    };
    selector.node_selector_terms.iter().map(move |term| {
        let own = term.match_expressions.iter().chain(&term.match_fields).flatten();
        Selector(own.cloned().map(requirement).collect())
    })
}

/// As kubectl writes selectors.
pub(crate) fn describe(terms: impl IntoIterator<Item = NodeTerm>) -> String {
    let terms: Vec<_> = terms.into_iter().map(|term| term.to_string()).collect();
    clip(&terms.join(" or "), 512)
}

/// A node's name and its labels.
type Node<'a> = (&'a String, &'a BTreeMap<String, String>);

pub(crate) fn meets((name, labels): Node, asked: &LabelRequirement) -> bool {
    match asked.key.as_str() {
        NODE_NAME => asked.values.contains(name) == (asked.operator == "In"),
        _ => asked.is_met_by(labels),
    }
}

pub(crate) fn unmet(term: &NodeTerm, node: Node) -> Vec<LabelRequirement> {
    term.0.iter().filter(|asked| !meets(node, asked)).cloned().collect()
}

/// Why a DaemonSet with this template makes no pod for this node, as a clause. `None` if it makes one.
pub fn why_left_out(spec: &core::PodSpec, node: &core::Node) -> Option<String> {
    let name = node.metadata.name.clone().unwrap_or_default();
    let labels = node.metadata.labels.clone().unwrap_or_default();
    if let Some(only) = spec.node_name.as_ref().filter(|only| **only != name) {
        return Some(format!("its nodeName is {only}"));
    }
    let terms = node_terms(spec);
    let closest = terms.iter().map(|term| unmet(term, (&name, &labels))).min_by_key(Vec::len)?;
    if let [first, ..] = &closest[..] {
        let there = match labels.get(&first.key) {
            Some(value) => format!("that label is \"{value}\""),
            None => "there is no such label".into(),
        };
        return Some(format!("it asks for {}, and {there}", Selector(vec![first.clone()])));
    }
    let mut taints = node.spec.iter().flat_map(|node| node.taints.iter().flatten());
    let taint = taints.find(|taint| keeps_daemon_off(taint, spec))?;
    let value = taint.value.as_ref().map_or(String::new(), |value| format!("={value}"));
    Some(format!("it does not tolerate the taint {}{value}:{}", taint.key, taint.effect))
}

/// The controller adds tolerations for the taints that Kubernetes itself sets from a node's conditions.
fn keeps_daemon_off(taint: &core::Taint, spec: &core::PodSpec) -> bool {
    let is_open = |field: &Option<String>| field.as_deref().is_none_or(str::is_empty);
    let tolerates = |it: &core::Toleration| {
        (is_open(&it.effect) || it.effect.as_ref() == Some(&taint.effect))
            && (is_open(&it.key) || it.key.as_ref() == Some(&taint.key))
            && (it.operator.as_deref() == Some("Exists")
                || it.value.as_deref().unwrap_or("") == taint.value.as_deref().unwrap_or(""))
    };
    taint.effect != "PreferNoSchedule"
        && !taint.key.starts_with("node.kubernetes.io/")
        && !spec.tolerations.iter().flatten().any(tolerates)
}

#[cfg(test)]
#[test]
fn a_daemon_set_leaves_out_a_node_for_its_labels_or_its_taints() {
    use serde_json::json;
    let taints = json!([
        {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"},
        {"key": "team", "value": "ml", "effect": "NoSchedule"},
    ]);
    let node =
        json!({"metadata": {"name": "a", "labels": {"gpu": "no"}}, "spec": {"taints": taints}});
    let why = |mut spec: serde_json::Value| {
        spec["containers"] = json!([]);
        why_left_out(&crate::object(spec), &crate::object(node.clone())).unwrap_or_default()
    };
    assert_eq!(
        why(json!({"nodeSelector": {"gpu": "yes"}})),
        "it asks for gpu=yes, and that label is \"no\""
    );
    assert_eq!(
        why(json!({"tolerations": [{"key": "team", "value": "web"}]})),
        "it does not tolerate the taint team=ml:NoSchedule"
    );
    assert_eq!(why(json!({"tolerations": [{"key": "team", "value": "ml"}]})), "");
    assert_eq!(why(json!({"tolerations": [{"operator": "Exists"}]})), "");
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
