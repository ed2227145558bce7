//! Counts the answers to HTTPS and gRPC probes that the kubelet took for failures. Only its Events tell of them.

use std::collections::BTreeMap;

use super::MAX_PER_PROBE;
use crate::{hash::fnv1a, prelude::*};

/// The kubelet's words for a probe that was answered, and failed. Agents count the other failures.
const REJECTIONS: [&str; 4] = [
    "statuscode: ",
    "service unhealthy",
    "does not implement the grpc health protocol",
    "code = NotFound",
];

/// The kubelet keeps one Event for all failures in the same words, and raises its count.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Rejections {
    /// By a hash of the Event's pod and its words.
    #[prost(btree_map = "fixed64, message", tag = "1")]
    events: BTreeMap<u64, Counts>,
    /// What the Events added after their first sightings.
    #[prost(uint64, tag = "2")]
    added: u64,
}

/// One Event's count at its first sighting and at its latest.
#[derive(Clone, Copy, PartialEq, prost::Message)]
struct Counts {
    #[prost(uint32, tag = "1")]
    first: u32,
    #[prost(uint32, tag = "2")]
    latest: u32,
    #[prost(message, optional, tag = "3")]
    began: Option<Timestamp>,
}

impl Rejections {
    pub(super) fn observe(&mut self, pod: &Pod, said: &KubernetesEvent) {
        let count = said.count.max(1);
        let counts = Counts { first: count, latest: count, began: said.first_time };
        self.follow(fnv1a(&format!("{} {}", pod.uid, said.message)), counts);
    }

    pub(super) fn add(&mut self, later: Self) {
        later.events.into_iter().for_each(|(key, counts)| self.follow(key, counts));
        self.added += later.added;
    }

    /// How many there were since the window began. Of an Event that is older, only the latest failure
    /// is sure to be new.
    pub(super) fn count(&self, since: Option<Timestamp>) -> u64 {
        let is_new = |counts: &Counts| counts.began.is_some() && since <= counts.began;
        let firsts = self.events.values().map(|it| if is_new(it) { it.first } else { 1 });
        self.added + firsts.map(u64::from).sum::<u64>()
    }

    fn follow(&mut self, key: u64, later: Counts) {
        if let Some(counts) = self.events.get_mut(&key) {
            // A count that fell is of an Event that began anew.
            self.added += u64::from(later.first.checked_sub(counts.latest).unwrap_or(1));
            counts.latest = later.latest;
        } else if self.events.len() < MAX_PER_PROBE {
            self.events.insert(key, later);
        } else {
            self.added += 1;
        }
    }
}

/// Whether an Event says that an HTTPS or gRPC probe of this container got an answer that fails it.
pub(super) fn is_rejection(said: &KubernetesEvent, pod: &Pod, spec: &Container) -> bool {
    said.reason == "Unhealthy"
        && pod.terminating_since.is_none()
        && spec.probe(said.probe()).is_some_and(Probe::hides_verdict)
        && REJECTIONS.iter().any(|words| said.message.contains(words))
}
