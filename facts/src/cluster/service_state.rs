//! Joins a Service to its endpoints and to the workloads behind it.

use std::collections::BTreeMap;

use probelight_proto::{
    Timestamp,
    v1::{Endpoint, ObjectRef, Pod, ServiceState, WorkloadState},
};

use super::{
    inventory::Inventory,
    objects::{Key, Object, Resource},
};

const MAX_ENDPOINTS: usize = 100;
const MAX_WORKLOADS: usize = 16;
const MAX_SIMILAR: usize = 5;

/// Whether a Service with this selector takes in a pod with these labels.
pub fn selects(selector: &BTreeMap<String, String>, labels: &BTreeMap<String, String>) -> bool {
    !selector.is_empty() && selector.iter().all(|(key, value)| labels.get(key) == Some(value))
}

impl Inventory {
    /// A Service's state, whether or not it exists, and when it or its endpoints last changed.
    pub(super) fn service_state(&self, key: &Key) -> (ServiceState, Option<Timestamp>) {
        let entry = self.get(Resource::Services, key);
        let Some((Object::Service(service), mut changed)) = entry.map(|e| (&e.object, e.changed))
        else {
            let (service, similar) = (Some(key.to_ref("Service")), self.similar_services(key));
            return (ServiceState { service, similar, ..Default::default() }, None);
        };
        let mut endpoints = Vec::new();
        let slices = Key::new(&key.namespace, &format!("{}/", key.name));
        for (_, slice) in self.under(Resource::EndpointSlices, slices) {
            changed = changed.max(slice.changed);
            if let Object::Slice(listed) = &slice.object {
                endpoints.extend(listed);
            }
        }
        endpoints.sort_by_key(|endpoint| (!endpoint.ready, &endpoint.pod, &endpoint.address));
        // While it moves between two slices an endpoint is in both.
        endpoints.dedup();
        let endpoints = endpoints.into_iter().take(MAX_ENDPOINTS);
        let state = ServiceState {
            endpoints: endpoints.map(|e| self.with_its_pod(&key.namespace, e.clone())).collect(),
            workloads: self.selected_workloads(&key.namespace, &service.selector),
            ..(**service).clone()
        };
        (state, changed)
    }

    pub(super) fn services_selecting(&self, pod: &Pod) -> Vec<Key> {
        let all = self.under(Resource::Services, Key::new(&pod.namespace, ""));
        let own = all.filter(|(_, entry)| {
            matches!(&entry.object, Object::Service(it) if selects(&it.selector, &pod.labels))
        });
        own.map(|(key, _)| key.clone()).collect()
    }

    fn with_its_pod(&self, namespace: &str, mut endpoint: Endpoint) -> Endpoint {
        // A slice knows a static pod by its mirror's UID.
        let mirrored =
            || Some(self.pods.named(namespace, &endpoint.pod)?.pod()).filter(|p| p.is_static);
        if let Some(pod) = self.pods.get(&endpoint.pod_uid).map(|r| r.pod()).or_else(mirrored) {
            (endpoint.pod_uid, endpoint.owner) = (pod.uid, pod.owner);
        }
        endpoint
    }

    fn selected_workloads(
        &self,
        namespace: &str,
        selector: &BTreeMap<String, String>,
    ) -> Vec<WorkloadState> {
        let mut selected = BTreeMap::<_, WorkloadState>::new();
        for group in self.pods.groups_in(namespace).filter(|group| selects(selector, &group.labels))
        {
            let state = selected.entry((&group.owner, group.owner_kind.as_str())).or_default();
            state.has_readiness_probe = group.has_readiness_probe;
            state.has_pods |= !group.is_terminating;
        }
        for resource in Resource::WORKLOADS {
            for (key, entry) in self.under(resource, Key::new(namespace, "")) {
                if let Object::Workload(workload) = &entry.object
                    && selects(selector, &workload.labels)
                {
                    let state = selected.entry((key, resource.kind())).or_default();
                    state.has_readiness_probe = workload.has_readiness_probe;
                }
            }
        }
        let states = selected.into_iter().map(|((key, kind), state)| {
            let workload = key.to_ref(kind);
            let replicas = self.workload(&workload).and_then(|workload| workload.replicas);
            WorkloadState { workload: Some(workload), replicas, ..state }
        });
        states.take(MAX_WORKLOADS).collect()
    }

    /// The same name in another namespace, then a name like it in the same one.
    pub(super) fn similar_services(&self, missing: &Key) -> Vec<ObjectRef> {
        let distance = |key: &Key| {
            if key.namespace != missing.namespace {
                return (key.name == missing.name).then_some(0);
            }
            let edits = strsim::osa_distance(&key.name, &missing.name);
            let is_part = key.name.contains(&missing.name) || missing.name.contains(&key.name);
            (edits <= (missing.name.len() / 3).min(3) || is_part).then_some(edits)
        };
        let services = self.all(Resource::Services);
        let mut similar: Vec<_> =
            services.filter_map(|(key, _)| Some((distance(key)?, key))).collect();
        similar.sort();
        similar.into_iter().take(MAX_SIMILAR).map(|(_, key)| key.to_ref("Service")).collect()
    }
}
