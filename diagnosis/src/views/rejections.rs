//! Counts the answers to HTTPS and gRPC probes that the kubelet took for failures. Only its Events tell of them.

use std::collections::HashMap;

use super::MAX_FOLLOWED;
use crate::{hash::fnv1a, prelude::*};

/// The kubelet's words for a probe that was answered, and failed. Agents count the other failures.
const REJECTIONS: [&str; 4] = [
    "statuscode: ",
    "service unhealthy",
    "does not implement the grpc health protocol",
    "code = NotFound",
];

/// The kubelet keeps one Event for all failures in the same words, and raises its count.
#[derive(Default)]
pub(super) struct Rejections {
    /// The latest count of each, by a hash of its pod, its container and its words.
    counts: HashMap<u64, u32>,
}

impl Rejections {
    /// How many rejections since this time an Event adds to those that were seen before it.
    pub(super) fn added_by(
        &mut self,
        event: &Event,
        said: &KubernetesEvent,
        since: Option<Timestamp>,
    ) -> u64 {
        let Some(pod) = &event.pod else { return 0 };
        let key = fnv1a(&format!("{} {} {}", pod.uid, event.container, said.message));
        let count = said.count.max(1);
        let earlier = self.counts.get(&key).copied();
        let has_room = earlier.is_some() || self.counts.len() < MAX_FOLLOWED;
        if has_room {
            self.counts.insert(key, count);
        }
        let began_in_window =
            said.first_time.is_some_and(|first| since.is_none_or(|since| since <= first));
        u64::from(match earlier {
            Some(earlier) if earlier <= count => count - earlier,
            None if began_in_window && has_room => count,
            // The Event began before the window, or began anew. Only its latest failure is sure to be new.
            _ => 1,
        })
    }
}

/// Whether an Event says that an HTTPS or gRPC probe of this container got an answer that fails it.
pub(super) fn is_rejection(said: &KubernetesEvent, pod: &Pod, spec: &Container) -> bool {
    said.reason == "Unhealthy"
        && pod.terminating_since.is_none()
        && spec.probe(said.probe()).is_some_and(Probe::hides_verdict)
        && REJECTIONS.iter().any(|words| said.message.contains(words))
}
