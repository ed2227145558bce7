//! What is known of pods beyond their containers: their births, their listeners and their departures.

use std::collections::{BTreeMap, HashMap};

use crate::{prelude::*, window::add};

const MAX_NEW_PODS: usize = 2_000;

pub(crate) struct NewPod {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) labels: BTreeMap<String, String>,
}

#[derive(Default)]
pub(crate) struct Pods {
    /// By workload: what its controller said when it could not create a pod.
    failed_creations: HashMap<ObjectRef, Window<KubernetesEvent, 2, 14>>,
    /// By pod UID.
    listeners: HashMap<String, Window<Listener, 0, 8>>,
    new_pods: BTreeMap<(Timestamp, String), NewPod>,
    /// By pod UID: what is ending it.
    departures: HashMap<String, Window<&'static str, 0, 1>>,
    /// By workload: the nodes of its pods that lately ran and were not ready.
    unready_on: HashMap<ObjectRef, Window<String, 0, 8>>,
}

impl Pods {
    pub(super) fn observe(&mut self, event: &Event, detail: &Detail) {
        match (detail, &event.pod) {
            (Detail::KubernetesEvent(said), _) if said.reason == "FailedCreate" => {
                let workload = said.object.clone().unwrap_or_default();
                add(&mut self.failed_creations, workload, Fact::new(event, said.clone()));
            }
            (Detail::PodState(state), Some(pod)) => self.add_pod(event, pod, state),
            (Detail::ListenerChange(change), Some(pod)) => {
                let listener = change.listener.clone().unwrap_or_default();
                add(&mut self.listeners, pod.uid.clone(), Fact::new(event, listener));
            }
            _ => {}
        }
    }

    fn add_pod(&mut self, event: &Event, pod: &Pod, state: &PodState) {
        if let Some(created) = pod.created.filter(|_| !pod.is_static) {
            self.new_pods.entry((created, pod.uid.clone())).or_insert_with(|| NewPod {
                namespace: pod.namespace.clone(),
                name: pod.name.clone(),
                labels: pod.labels.clone(),
            });
            if self.new_pods.len() > MAX_NEW_PODS {
                self.new_pods.pop_first();
            }
        }
        if let Some(at) = pod.terminating_since {
            let what =
                if state.reason.starts_with("Evict") { "being evicted" } else { "being deleted" };
            add(&mut self.departures, pod.uid.clone(), Fact { at, id: event.id.clone(), what });
        } else if !state.ready && state.containers.iter().any(|container| container.ready) {
            add(&mut self.unready_on, patch::owner(pod), Fact::new(event, pod.node.clone()));
        }
    }

    pub(crate) fn failed_creations(&self, workload: &ObjectRef) -> &[Fact<KubernetesEvent>] {
        self.failed_creations.get(workload).map_or(&[], |window| window)
    }

    pub(crate) fn departure(&self, pod_uid: &str) -> Option<&Fact<&'static str>> {
        self.departures.get(pod_uid)?.last()
    }

    pub(crate) fn unready_on(&self, workload: &ObjectRef) -> &[Fact<String>] {
        self.unready_on.get(workload).map_or(&[], |window| window)
    }

    pub(crate) fn listeners(&self, pod_uid: &str) -> &[Fact<Listener>] {
        self.listeners.get(pod_uid).map_or(&[], |window| window)
    }

    /// Creation times are cut to the second, so a pod from the first second is left out.
    pub(crate) fn pods_created(
        &self,
        from: Timestamp,
        to: Timestamp,
    ) -> impl Iterator<Item = &NewPod> {
        let since = self.new_pods.range((from, String::new())..);
        since.take_while(move |((created, _), _)| *created <= to).map(|(_, pod)| pod)
    }
}
