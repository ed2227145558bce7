//! One thing that went wrong with one container instance. Incidents are folded from these.

use crate::{
    incidents::{Closing, Span, Symptom},
    prelude::*,
};

/// How many pods, nodes or addresses an incident names.
pub(super) const MOST_NAMED: usize = 50;
/// With no sign of recovery, an episode ends after this long with no failure. It is longer than the
/// kubelet's back-off, and than the pauses that it makes between Events.
pub(super) const QUIET: Duration = Duration::from_secs(15 * 60);

pub(super) fn quiet_after(last_seen: Timestamp) -> Closing {
    Closing::new(last_seen, QUIET, "No failure was seen for 15 minutes.")
}

#[derive(Clone, Debug)]
pub(super) struct Failure {
    pub(super) code: Code,
    pub(super) confidence: Confidence,
    pub(super) symptom: Symptom,
    pub(super) since: Timestamp,
    pub(super) last_seen: Timestamp,
    pub(super) closing: Closing,
    pub(super) restarts: u32,
    pub(super) failed_dials: u64,
    pub(super) instance: u64,
    pub(super) pods: Vec<String>,
    pub(super) nodes: Vec<String>,
    pub(super) addresses: Vec<String>,
    /// The node or dependency that other workloads may share the cause with.
    pub(super) shares: Option<Box<Subject>>,
    /// Enough to come to the same failure again.
    pub(super) event_ids: Vec<String>,
    /// Kept only while it stands for its whole incident.
    pub(super) details: Option<Box<Details>>,
}

/// A failure in words.
#[derive(Clone, Debug)]
pub(super) struct Details {
    pub(super) finding: Finding,
    pub(super) timeline: Vec<Evidence>,
    pub(super) kubernetes_said: Vec<String>,
    pub(super) impact: Vec<String>,
    pub(super) log: Option<LogExcerpt>,
    pub(super) pod: Pod,
}

/// The list in no more memory than it needs, since a storm leaves some for every pod. Allocators
/// answer `shrink_to_fit` by keeping the block.
pub(super) fn exact<T>(mut list: Vec<T>) -> Vec<T> {
    let mut exact = Vec::with_capacity(list.len());
    exact.append(&mut list);
    exact
}

impl Failure {
    /// From its beginning to the latest time at which it was still going on.
    pub(super) fn span(&self) -> Span {
        Span { code: self.code, from: self.since, to: self.closing.at }
    }

    /// The failure with the highest stands for its incident.
    pub(super) fn merit(&self) -> (Confidence, Symptom, Timestamp, u64) {
        (self.confidence, self.symptom, self.last_seen, self.instance)
    }

    /// Takes in another of the same incident, to save memory.
    pub(super) fn absorb(&mut self, mut other: Self) {
        if other.merit() > self.merit() {
            std::mem::swap(self, &mut other);
        }
        self.since = self.since.min(other.since);
        self.last_seen = self.last_seen.max(other.last_seen);
        self.closing = other.closing.max(self.closing.clone());
        self.restarts = self.restarts.saturating_add(other.restarts);
        self.failed_dials += other.failed_dials;
        if self.shares != other.shares {
            self.shares = None;
        }
        for (names, more) in [
            (&mut self.pods, other.pods),
            (&mut self.nodes, other.nodes),
            (&mut self.addresses, other.addresses),
        ] {
            for name in more {
                if names.len() < MOST_NAMED && !names.contains(&name) {
                    names.push(name);
                }
            }
        }
    }
}
