//! The ports that a NetworkPolicy admits.

use k8s_openapi::{
    api::networking::v1::NetworkPolicy, apimachinery::pkg::util::intstr::IntOrString,
};
use probelight_diagnosis::lint::Policy;
use probelight_facts::Selector;
use probelight_proto::v1::ObjectRef;

/// Nothing for one that restricts only egress.
pub fn ingress(NetworkPolicy { metadata, spec }: NetworkPolicy) -> Option<Policy> {
    let spec = spec.filter(|it| {
        it.policy_types.iter().all(|types| types.is_empty() || types.contains(&"Ingress".into()))
    })?;
    let mut policy = Policy {
        name: ObjectRef::new("NetworkPolicy", &metadata.namespace?, &metadata.name?),
        pods: Selector::from(spec.pod_selector.as_ref()).0,
        ..Default::default()
    };
    for rule in spec.ingress.into_iter().flatten() {
        // A rule with no ports admits all, as does a port with no number.
        let ports =
            rule.ports.filter(|it| !it.is_empty()).unwrap_or_else(|| vec![Default::default()]);
        for port in ports.into_iter().filter(|it| it.protocol.iter().all(|it| it == "TCP")) {
            match port.port {
                None => policy.ports.push(0..=u32::MAX),
                Some(IntOrString::String(name)) => policy.port_names.push(name),
                Some(IntOrString::Int(first)) => policy
                    .ports
                    .push(first.unsigned_abs()..=port.end_port.unwrap_or(first).unsigned_abs()),
            }
        }
    }
    Some(policy)
}
