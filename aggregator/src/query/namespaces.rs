//! The namespaces that a reader is told of, so that it can tell a misspelt one from a quiet one.

use std::collections::BTreeSet;

use probelight_proto::v1::KnownNamespaces;

use crate::{
    access::Viewer,
    cluster::{Cluster, Resource, WatchState},
};

/// As many as Kubernetes is tested with.
const MAX_NAMES: usize = 10_000;

/// For a reader who may list pods everywhere.
pub(super) fn all(cluster: &Cluster) -> KnownNamespaces {
    let is_watched = cluster.watches().get(&Resource::Namespaces) == Some(&WatchState::Up);
    let inventory = cluster.inventory();
    let mut all = inventory.all(Resource::Namespaces).map(|(key, _)| key.name.clone());
    let names = all.by_ref().take(MAX_NAMES).collect();
    KnownNamespaces { names, complete: is_watched && all.next().is_none(), confined: false }
}

/// For any other reader, of whom `visible` is already known. It costs at most one more access review.
pub(super) async fn confined(viewer: &Viewer, mut visible: BTreeSet<String>) -> KnownNamespaces {
    for own in viewer.own_namespaces() {
        if viewer.may_list(own).await.unwrap_or(false) {
            visible.insert(own.into());
        }
    }
    let names = visible.into_iter().take(MAX_NAMES).collect();
    KnownNamespaces { names, complete: false, confined: true }
}
