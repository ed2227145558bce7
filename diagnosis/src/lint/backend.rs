//! The Service that a hook calls, and the workloads that that selects.

use std::cmp::Reverse;

use super::{File, Objects, Workload, may_be_same};
use crate::prelude::*;

pub(super) struct Backend<'a> {
    pub(super) at: usize,
    pub(super) state: &'a ServiceState,
    pub(super) name: ObjectRef,
    /// Each with its place among all workloads.
    pub(super) workloads: Vec<(usize, &'a Workload)>,
}

impl<'a> Backend<'a> {
    /// A repository may hold the same objects for each environment, so those nearest to `file` count.
    pub(super) fn find(objects: &'a Objects, wanted: &ObjectRef, file: &File) -> Option<Self> {
        let named = objects.services.iter().enumerate().filter_map(|(at, service)| {
            let name = service.state.service.as_ref()?;
            (name.name == wanted.name && may_be_same(&name.namespace, &wanted.namespace))
                .then_some((at, service, name))
        });
        // A patch for kustomize may name the Service too, and has no ports.
        let (at, service, name) = named.min_by_key(|(_, it, name)| {
            let nearness = Reverse(nearness(file, &it.file));
            (it.state.ports.is_empty(), nearness, name.namespace != wanted.namespace)
        })?;
        let all = objects.workloads.iter().enumerate();
        let beside = all.filter(|(_, it)| may_be_same(&it.pod.namespace, &wanted.namespace));
        let is_hidden = |workload: &Workload| {
            beside.clone().any(|(_, other)| {
                !other.is_copy
                    && other.pod.owner == workload.pod.owner
                    && nearness(&service.file, &other.file)
                        > nearness(&service.file, &workload.file)
            })
        };
        let selected = beside.clone().filter(|(_, it)| selects(&service.state, &it.pod));
        let workloads = selected.filter(|(_, it)| it.file.is_none() || !is_hidden(it)).collect();
        Some(Self { at, state: &service.state, name: name.clone(), workloads })
    }

    pub(super) fn pods(&self) -> impl Iterator<Item = &'a Pod> {
        self.workloads.iter().map(|(_, workload)| &workload.pod)
    }
}

/// How many parts two paths begin with alike.
fn nearness(one: &File, other: &File) -> usize {
    let (Some(one), Some(other)) = (one, other) else { return 0 };
    one.iter().zip(other.iter()).take_while(|(one, other)| one == other).count()
}

pub(super) fn selects(service: &ServiceState, pod: &Pod) -> bool {
    !service.selector.is_empty()
        && service.selector.iter().all(|(key, value)| will_have_label(pod, key, value))
}

/// Controllers add some labels that a template does not show.
fn will_have_label(pod: &Pod, key: &str, value: &str) -> bool {
    match (pod.labels.get(key), key) {
        (Some(own), _) => own == value,
        (None, "statefulset.kubernetes.io/pod-name") => {
            value.rsplit_once('-').is_some_and(|(set, _)| set == pod.name)
        }
        (None, "apps.kubernetes.io/pod-index" | "controller-revision-hash") => true,
        (None, _) => key.ends_with("pod-template-hash"),
    }
}
