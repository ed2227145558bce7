//! One thing that went wrong with one container instance. Incidents are folded from these.

use std::sync::Arc;

use crate::{
    incidents::Symptom,
    packed::{Packed, PackedStrings},
    prelude::*,
    rules::log_line,
    tracker::{MOST_NAMED, Outage, PeerClue, Policy},
};

#[derive(Clone, Debug)]
pub(super) struct Failure {
    pub(super) outage: Outage,
    pub(super) confidence: Confidence,
    pub(super) symptom: Symptom,
    /// How many pods its workload asked for; 0 if not known.
    pub(super) replicas: u32,
    pub(super) passed_before: bool,
    /// When its pod's status turned to not ready, which takes several failed probes; if that was seen.
    pub(super) unready_at: Option<Timestamp>,
    /// Only Kubernetes tells of it: no agent saw it or, in a snapshot, its replica's log was not read.
    pub(super) is_second_hand: bool,
    /// A hash of its pod's revision; absent if there is none, or there are several.
    pub(super) revision: Option<u64>,
    /// When its pod's template was written, if that is the workload's latest.
    pub(super) template_changed: Option<Timestamp>,
    /// For an end that a look may explain.
    pub(super) look: Option<LookResult>,
    pub(super) restarts: u32,
    /// Those of them that came before anything was watched.
    pub(super) undated_restarts: u32,
    pub(super) failed_dials: u64,
    pub(super) instance: u64,
    pub(super) pods: PackedStrings,
    pub(super) nodes: PackedStrings,
    pub(super) addresses: PackedStrings,
    /// The node or dependency that other workloads may share the cause with.
    pub(super) shares: Option<Packed<Subject>>,
    /// Enough to come to the same failure again.
    pub(super) event_ids: PackedStrings,
    /// Kept only while it stands for its whole incident.
    pub(super) details: Option<Arc<Details>>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct LookResult {
    /// A hash that is the same for ends that look alike from outside.
    pub(super) likeness: u64,
    /// What a look inside it found.
    pub(super) reason: Option<Reason>,
}

/// A failure in words.
#[derive(Clone, Debug)]
pub(super) struct Details {
    pub(super) finding: Finding,
    pub(super) timeline: Vec<Line>,
    pub(super) kubernetes_said: Vec<String>,
    pub(super) impact: Vec<String>,
    pub(super) log: Option<LogExcerpt>,
    pub(super) pod: Pod,
}

pub(super) fn policy(code: Code, symptom: Symptom) -> Policy {
    match (symptom, code) {
        (Symptom::NotReady, Code::DependencyUnreachable) => Policy::DEPENDENT,
        (Symptom::NotReady, _) => Policy::UNREADY,
        _ => Policy::CRASH,
    }
}

/// The failure with the highest rank stands for its incident. No two of a container have the same.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    confidence: Confidence,
    symptom: Symptom,
    is_first_hand: bool,
    peer_clue: PeerClue,
    /// While a stuck rollout has pods of two revisions failing, the newer is the one to mend.
    template_changed: Option<Timestamp>,
    last_seen: Timestamp,
    instance: u64,
}

impl AsRef<Outage> for Failure {
    fn as_ref(&self) -> &Outage {
        &self.outage
    }
}

impl Failure {
    pub(super) fn code(&self) -> Code {
        self.outage.cause.code
    }

    pub(super) fn rank(&self) -> Rank {
        Rank {
            confidence: self.confidence,
            symptom: self.symptom,
            is_first_hand: !self.is_second_hand,
            peer_clue: self.outage.cause.peer_clue,
            template_changed: self.template_changed,
            last_seen: self.outage.last_seen,
            instance: self.instance,
        }
    }

    /// For an exit, while it has its details.
    pub(super) fn peer_clue(&self) -> PeerClue {
        let Some(Details { finding, log, .. }) = self.details.as_deref() else {
            return PeerClue::Absent;
        };
        let is_plain_exit = finding.code == Code::AppExited && finding.reason.is_none();
        let logs_failed_call = log.iter().any(|log| log_line::tells_of_failed_call(&log.key_line));
        match &finding.peer {
            Some(_) if is_plain_exit || finding.code == Code::DependencyUnreachable => {
                PeerClue::Seen
            }
            None if is_plain_exit && logs_failed_call => PeerClue::Logged,
            _ => PeerClue::Absent,
        }
    }

    pub(super) fn takes_pod_down(&self) -> bool {
        match self.symptom {
            Symptom::NeverRuns(kind) => kind != ProbeKind::Liveness,
            symptom => symptom >= Symptom::NotReady,
        }
    }

    /// Only some runs get a look, and what one found holds for the other ends that are like it.
    pub(super) fn explains(&self, other: &Self) -> bool {
        self.look.zip(other.look).is_some_and(|(own, other)| {
            own.reason.is_some() && other.reason.is_none() && own.likeness == other.likeness
        })
    }

    /// Takes in another of the same incident, to save memory.
    pub(super) fn absorb(&mut self, mut other: Self) {
        if other.explains(self) || other.rank() > self.rank() && !self.explains(&other) {
            std::mem::swap(self, &mut other);
        }
        self.outage.absorb(other.outage);
        self.restarts = self.restarts.saturating_add(other.restarts);
        self.failed_dials += other.failed_dials;
        self.unready_at = self.unready_at.max(other.unready_at);
        self.revision = self.revision.filter(|_| self.revision == other.revision);
        if self.shares != other.shares {
            self.shares = None;
        }
        self.pods = union(&self.pods, &other.pods);
        self.nodes = union(&self.nodes, &other.nodes);
        self.addresses = union(&self.addresses, &other.addresses);
    }
}

/// As many of the names in either list as an incident names.
fn union(names: &PackedStrings, more: &PackedStrings) -> PackedStrings {
    let mut all: Vec<_> = names.iter().collect();
    for name in more.iter() {
        if all.len() < MOST_NAMED && !all.contains(&name) {
            all.push(name);
        }
    }
    PackedStrings::new(all)
}
