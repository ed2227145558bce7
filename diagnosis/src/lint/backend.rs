//! The Service that a hook calls, and the workloads that that selects.

use std::cmp::Reverse;

use super::{File, Workload, index::Index};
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
    pub(super) fn find(index: &Index<'a>, wanted: &'a ObjectRef, file: &File) -> Option<Self> {
        let objects = index.objects;
        let named = index.services_named(wanted).into_iter().filter_map(|at| {
            let service = &objects.services[at];
            Some((at, service, service.state.service.as_ref()?))
        });
        // A patch for kustomize may name the Service too, and has no ports.
        let (at, service, name) = named.min_by_key(|(_, it, name)| {
            let nearness = Reverse(nearness(file, &it.file));
            (it.state.ports.is_empty(), nearness, name.namespace != wanted.namespace)
        })?;
        let is_hidden = |workload: &'a Workload| {
            let own = nearness(&service.file, &workload.file);
            let namesakes = index.namesakes(&workload.pod, &wanted.namespace);
            namesakes
                .iter()
                .any(|other| !other.is_copy && nearness(&service.file, &other.file) > own)
        };
        let selected = index.selected_by(&service.state, &wanted.namespace);
        let workloads = (selected.into_iter().map(|at| (at, &objects.workloads[at])))
            .filter(|(_, workload)| workload.file.is_none() || !is_hidden(workload))
            .collect();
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
