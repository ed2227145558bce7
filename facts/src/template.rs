//! Tells which parts of a pod template changed, without keeping their values.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Debug,
    hash::{DefaultHasher, Hash, Hasher},
};

use k8s_openapi::api::core::v1 as core;

const MAX_PARTS: usize = 256;
const MAX_NAMED: usize = 8;
const NODES: &str = "the nodes that it may run on";

/// A hash of each part of a template. A hash of a short secret gives it away, so never store this.
#[derive(Clone, Default, PartialEq, Hash)]
pub struct TemplateDigest(BTreeMap<String, u64>);

impl TemplateDigest {
    /// Hashes the parts that bear on whether a pod runs.
    pub fn of(spec: &core::PodSpec) -> Self {
        let mut parts = BTreeMap::new();
        let mut add = |name: String, value: &dyn Debug| {
            let mut hasher = DefaultHasher::new();
            format!("{value:?}").hash(&mut hasher);
            if parts.len() < MAX_PARTS {
                parts.insert(name, hasher.finish());
            }
        };
        add("the pod's securityContext".into(), &spec.security_context);
        add("the service account".into(), &spec.service_account_name);
        add(NODES.into(), &(&spec.node_selector, &spec.affinity));
        for volume in spec.volumes.iter().flatten() {
            add(format!("volume \"{}\"", volume.name), volume);
        }
        for own in spec.init_containers.iter().flatten().chain(&spec.containers) {
            let named = |part: &str| format!("{part} of container \"{}\"", own.name);
            add(named("the image"), &own.image);
            add(named("the command"), &(&own.command, &own.args));
            let core::ResourceRequirements { limits, requests, .. } =
                own.resources.clone().unwrap_or_default();
            // A pod, unlike a template, gets a request for each limit that has none.
            let requests: BTreeMap<_, _> = limits.iter().chain(&requests).flatten().collect();
            add(named("the resources"), &(limits.iter().flatten().collect::<Vec<_>>(), requests));
            add(
                named("the probes"),
                &(&own.liveness_probe, &own.readiness_probe, &own.startup_probe),
            );
            add(named("the ports"), &own.ports);
            add(named("the mounts"), &own.volume_mounts);
            add(named("the securityContext"), &own.security_context);
            add(named("envFrom"), &own.env_from);
            for variable in own.env.iter().flatten() {
                add(named(&format!("variable {}", variable.name)), variable);
            }
        }
        Self(parts)
    }

    /// The names of the parts that were added, changed or removed.
    pub fn differences(&self, earlier: &Self) -> Vec<String> {
        self.changed_parts(earlier).take(MAX_NAMED).cloned().collect()
    }

    /// The parts in which this pod differs from its template, but for what Kubernetes gives every pod
    /// of that kind of workload, and for containers that were added whole.
    pub(crate) fn admission_changes(&self, template: &Self, kind: &str) -> Vec<String> {
        let is_routine = |name: &str| {
            let starts = ["volume ", "the mounts ", "the ports ", "the service account"];
            starts.iter().any(|start| name.starts_with(start))
                || name == NODES && kind == "DaemonSet"
        };
        let is_injected = |name: &str| {
            let container = name.split_once(" of container ").map(|(_, container)| container);
            container.is_some_and(|own| {
                !template.0.contains_key(&format!("the image of container {own}"))
            })
        };
        let changed = self.changed_parts(template);
        changed
            .filter(|name| !is_routine(name) && !is_injected(name))
            .take(MAX_NAMED)
            .cloned()
            .collect()
    }

    fn changed_parts<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a String> {
        let names: BTreeSet<_> = self.0.keys().chain(other.0.keys()).collect();
        names.into_iter().filter(|name| self.0.get(*name) != other.0.get(*name))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::object;

    #[test]
    fn a_changed_or_removed_variable_is_named_without_its_value() {
        let with =
            |env| TemplateDigest::of(&object(json!({"containers": [{"name": "app", "env": env}]})));
        let before = with(json!([{"name": "A", "value": "s3cret"}, {"name": "B"}, {"name": "C"}]));
        let after = with(json!([{"name": "A", "value": "other"}, {"name": "C"}]));
        assert_eq!(
            after.differences(&before),
            [r#"variable A of container "app""#, r#"variable B of container "app""#]
        );
    }
}
