//! One thing that went wrong with one container instance. Incidents are folded from these.

use std::sync::Arc;

use crate::{
    incidents::{Closing, Span, Symptom, periods},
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

/// Spells of unreadiness this close together are one container's flapping.
pub(super) const FLAP_GAP: Duration = Duration::from_secs(120);
const MOST_SPELLS: usize = 256;

/// A time in which one pod was failing.
#[derive(Clone, Copy, Debug)]
pub(super) struct Spell {
    pub(super) pod: u64,
    pub(super) from: Timestamp,
    pub(super) to: Timestamp,
    /// With no sign of its end, it is taken to last until this time has come.
    pub(super) doubted_until: Option<Timestamp>,
}

impl Spell {
    pub(super) fn period(&self, now: Timestamp) -> Period {
        Period { start: Some(self.from), end: (self.doubted_until <= Some(now)).then_some(self.to) }
    }

    pub(super) fn end(&mut self, at: Timestamp) {
        (self.to, self.doubted_until) = (at.max(self.from), None);
    }
}

#[derive(Clone, Debug)]
pub(super) struct Failure {
    pub(super) code: Code,
    pub(super) confidence: Confidence,
    pub(super) symptom: Symptom,
    pub(super) since: Timestamp,
    pub(super) last_seen: Timestamp,
    pub(super) closing: Closing,
    /// One, until others are absorbed.
    pub(super) spells: Vec<Spell>,
    /// How many pods its workload asked for; 0 if not known.
    pub(super) replicas: u32,
    pub(super) passed_before: bool,
    /// A snapshot reads the logs of only a few replicas, and this is not one of them.
    pub(super) lacks_log: bool,
    /// Its pod, or one that it has absorbed, was only counted with [others](super::alike).
    pub(super) is_unexamined: bool,
    /// A hash of its pod's revision; absent if there is none, or there are several.
    pub(super) revision: Option<u64>,
    /// For an end that a look may explain.
    pub(super) ending: Option<Ending>,
    pub(super) restarts: u32,
    /// Those of them that came before anything was watched.
    pub(super) undated_restarts: u32,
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
    pub(super) details: Option<Arc<Details>>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Ending {
    /// A hash that is the same for exits that look alike from outside.
    pub(super) likeness: u64,
    /// A hash of its exit code and its log's key line, which is the same for replicas that exit alike.
    pub(super) last_words: Option<u64>,
    /// What a look inside it found.
    pub(super) reason: Option<Reason>,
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

    /// The same cause within this long of its recovery is the same episode.
    pub(super) fn fold_gap(&self) -> Duration {
        match self.symptom {
            // An incident has one cause, and the peer's next outage may have another.
            Symptom::NotReady if self.code == Code::DependencyUnreachable => self.blip(),
            Symptom::NotReady => FLAP_GAP,
            _ => QUIET,
        }
    }

    pub(super) fn blip(&self) -> Duration {
        if self.symptom == Symptom::NotReady { periods::PROBE_BLIP } else { periods::BLIP }
    }

    /// Whether it has the other's cause, and on the same node or peer where that is part of the cause.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        let is_placed = self.code.is_node_scoped() || self.code == Code::DependencyUnreachable;
        self.code == other.code && (!is_placed || self.shares == other.shares)
    }

    /// The failure with the highest stands for its incident.
    pub(super) fn merit(&self) -> (Confidence, Symptom, bool, Timestamp, u64) {
        let is_first_hand = !self.lacks_log && !self.is_unexamined;
        (self.confidence, self.symptom, is_first_hand, self.last_seen, self.instance)
    }

    /// Only some runs get a look, and what one found holds for the later exits that are like it.
    pub(super) fn explains(&self, other: &Self) -> bool {
        let both = self.ending.zip(other.ending);
        both.is_some_and(|(own, other)| {
            own.reason.is_some() && other.reason.is_none() && own.likeness == other.likeness
        })
    }

    /// Takes in another of the same incident, to save memory.
    pub(super) fn absorb(&mut self, mut other: Self) {
        if other.explains(self) || other.merit() > self.merit() && !self.explains(&other) {
            std::mem::swap(self, &mut other);
        }
        self.since = self.since.min(other.since);
        self.last_seen = self.last_seen.max(other.last_seen);
        self.closing = other.closing.max(self.closing.clone());
        let blip = self.blip();
        self.spells.extend(other.spells);
        self.spells.sort_by_key(|spell| (spell.pod, spell.from));
        self.spells.dedup_by(|next, earlier| {
            let runs_on = next.pod == earlier.pod && next.from <= earlier.to + blip;
            if runs_on && next.to > earlier.to {
                *earlier = Spell { from: earlier.from, ..*next };
            }
            runs_on
        });
        self.spells.sort_by_key(|spell| spell.to);
        self.spells.drain(..self.spells.len().saturating_sub(MOST_SPELLS));
        self.restarts = self.restarts.saturating_add(other.restarts);
        self.failed_dials += other.failed_dials;
        self.is_unexamined |= other.is_unexamined;
        self.revision = self.revision.filter(|_| self.revision == other.revision);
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
