//! What is known of containers' connections beyond their failed dials, and of the peers that they lead to.

use std::collections::HashMap;

use crate::{
    hash::fnv1a,
    packed::Packed,
    prelude::*,
    window::{Seen, add, seen},
};

#[derive(Default)]
pub(crate) struct Peers {
    /// By the hash of a container's ID: the readings at probes whose verdict the wire hides. An outage
    /// takes about eight, and needs them until it is forgotten.
    hidden_verdicts: HashMap<u64, Window<Packed<PeerReport>, 0, 128>>,
    /// By workload: its latest probes that failed up to their threshold, and the one after.
    failing: HashMap<ObjectRef, Window<FailedProbe, 0, 4>>,
    /// By workload: its latest log lines while it was a suspect.
    logs: HashMap<ObjectRef, Window<Seen<LogTail>, 0, 8>>,
    /// By workload: what it was waiting for while it was a suspect.
    waits: HashMap<ObjectRef, Window<NodeEvidence, 0, 8>>,
}

/// A failure on the way to an incident.
struct FailedProbe {
    /// When that opens, if the probe goes on failing.
    due: Timestamp,
    /// The same if it is held back for evidence on a peer.
    due_if_held: Timestamp,
    shows_peers: bool,
}

impl FailedProbe {
    /// The kubelet probes again at once when a container turns unready. That can hide the peers of the
    /// failure before, so one failure beyond the threshold counts too.
    fn of(event: &Event, dial: &Dial) -> Option<Self> {
        let probe = event.container_spec()?.probe(dial.probes().next()?)?;
        let left = i64::from(probe.failure_threshold) - i64::from(dial.consecutive);
        let after = |periods: i64| {
            let wait = Duration::from_secs(periods.saturating_mul(probe.period_seconds.into()));
            event.at() + wait + times::REPORT_DELAY
        };
        let peers_due = after(1 - i64::from(dial.consecutive)) + times::PROBE_DELAY;
        let shows_peers = dial
            .evidence
            .iter()
            .any(|evidence| evidence.peers().next().is_some() || !evidence.outbound.is_empty());
        let due_if_held = after(left + 1).max(peers_due);
        (left >= -1).then_some(Self { due: after(left), due_if_held, shows_peers })
    }
}

impl Peers {
    /// Returns the workload, if the event may be the answer to a request for a suspect's evidence.
    pub(super) fn observe(&mut self, event: &Event, detail: &Detail) -> Option<ObjectRef> {
        let pod = event.pod.as_ref()?;
        match detail {
            Detail::PeerReport(report) if report.probe_elapsed.is_some() => {
                let fact = Fact::new(event, Packed::new(report));
                add(&mut self.hidden_verdicts, fnv1a(&event.container_id), fact);
            }
            Detail::PeerReport(PeerReport { evidence: Some(evidence), .. })
                if !evidence.waits.is_empty() =>
            {
                add(&mut self.waits, patch::owner(pod), Fact::new(event, evidence.clone()));
                return Some(patch::owner(pod));
            }
            // A run that hangs has logged nothing lately, and its last line says where it stopped.
            Detail::LogTail(tail)
                if tail.is_suspect && (tail.recent > 0 || patch::owner(pod).kind == "CronJob") =>
            {
                add(&mut self.logs, patch::owner(pod), seen(event, tail.clone()));
                return Some(patch::owner(pod));
            }
            Detail::Dial(dial) if dial.expected() == Expectation::Unspecified => {
                let failure = Fact::new(event, FailedProbe::of(event, dial)?);
                add(&mut self.failing, patch::owner(pod), failure);
            }
            _ => {}
        }
        None
    }

    pub(super) fn forget(&mut self, before: Timestamp) {
        fn is_recent<T>(facts: &[Fact<T>], since: Timestamp) -> bool {
            facts.last().is_some_and(|last| last.at >= since)
        }
        self.hidden_verdicts.retain(|_, reports| is_recent(reports, before));
        self.failing.retain(|_, failures| is_recent(failures, before));
        self.logs.retain(|_, tails| is_recent(tails, before));
        self.waits.retain(|_, reports| is_recent(reports, before));
    }

    pub(crate) fn hidden_verdicts(&self, container_id: u64) -> &[Fact<Packed<PeerReport>>] {
        self.hidden_verdicts.get(&container_id).map_or(&[], |reports| reports)
    }

    /// When the first of these workloads will have an incident, if the probes that failed at about this
    /// time go on failing.
    pub(crate) fn incident_due<'a>(
        &self,
        workloads: impl IntoIterator<Item = &'a ObjectRef>,
        since: Timestamp,
    ) -> Option<Timestamp> {
        let due = |workload| {
            let failures = self.failing.get(workload)?.iter();
            let lately = failures.filter(|failure| failure.at + times::PROBE_DELAY >= since);
            let lately = lately.map(|failure| &failure.what);
            let is_held = lately.clone().any(|failure| failure.shows_peers);
            lately.map(|failure| if is_held { failure.due_if_held } else { failure.due }).max()
        };
        workloads.into_iter().filter_map(due).min()
    }

    pub(crate) fn logs(&self, workload: &ObjectRef) -> &[Fact<Seen<LogTail>>] {
        self.logs.get(workload).map_or(&[], |tails| tails)
    }

    pub(crate) fn waits(&self, workload: &ObjectRef) -> &[Fact<NodeEvidence>] {
        self.waits.get(workload).map_or(&[], |reports| reports)
    }
}
