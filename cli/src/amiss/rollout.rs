//! The latest change to a workload's template.

use k8s_openapi::api::apps::v1::ReplicaSet;
use probelight_facts::{TemplateDigest, timestamp};
use probelight_proto::{Timestamp, v1::Event};
use probelight_report::words;

use crate::{cluster::Cluster, source::Present};

pub struct Rollout {
    pub at: Timestamp,
    /// Such as `helm changed the image of container "app"`.
    pub words: String,
}

/// The aggregator knows who made the change. Without it, only a Deployment keeps its earlier templates at hand.
pub async fn latest(cluster: &Cluster, present: &Present, seen: &[Event]) -> Option<Rollout> {
    let workload = present.workload.as_ref()?;
    let mut pods = seen.iter().rev().filter_map(|event| event.pod.as_ref());
    let change = pods
        .find_map(|pod| pod.change.as_ref().filter(|_| workload.is_template_of(pod) == Some(true)));
    if let Some(change) = change {
        let words = format!("{} changed {}", change.manager, words::list(&change.parts, 4));
        return Some(Rollout { at: change.time?, words });
    }
    if present.object.kind != "Deployment" {
        return None;
    }
    let sets: Vec<ReplicaSet> =
        cluster.list_in(&present.object.namespace, &workload.selector.to_string()).await.ok()?;
    let is_own = |set: &&ReplicaSet| {
        set.metadata
            .owner_references
            .iter()
            .flatten()
            .any(|owner| owner.name == present.object.name)
    };
    of_deployment(sets.iter().filter(is_own).collect())
}

/// From all its ReplicaSets.
pub fn of_deployment(mut sets: Vec<&ReplicaSet>) -> Option<Rollout> {
    sets.sort_by_key(|set| revision(set));
    let [.., before, latest] = &sets[..] else { return None };
    // A rollback takes up an old ReplicaSet again, so when that was made says nothing.
    let at = Some(timestamp(latest.metadata.creation_timestamp.as_ref()?))
        .filter(|_| latest.metadata.creation_timestamp >= before.metadata.creation_timestamp)?;
    let digest = |set: &ReplicaSet| {
        Some(TemplateDigest::of(set.spec.as_ref()?.template.as_ref()?.spec.as_ref()?))
    };
    let parts = digest(latest)?.differences(&digest(before)?);
    let what = if parts.is_empty() { "its template".into() } else { words::list(&parts, 4) };
    Some(Rollout { at, words: format!("revision {} changed {what}", revision(latest)?) })
}

fn revision(set: &ReplicaSet) -> Option<u64> {
    set.metadata.annotations.as_ref()?.get("deployment.kubernetes.io/revision")?.parse().ok()
}
