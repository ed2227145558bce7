//! Decides which container's probes a dial was, where several dial the same address.

use std::collections::HashMap;

use probelight_proto::v1::{ProbeKind, Protocol};

use super::inventory::Inventory;
use crate::{
    clock::{MILLISECOND, Nanos, SECOND},
    dial::Candidate,
};

/// A probe runs on a ticker, within this of when it is due.
const DUE_TOLERANCE: Nanos = 200 * MILLISECOND;

#[derive(Default)]
struct History {
    /// When each kind of probe was last taken to have run.
    last_run: [Option<Nanos>; 4],
    startup_passed: Option<Nanos>,
}

/// What is remembered of each container instance's probes.
#[derive(Default)]
pub struct Attribution(HashMap<String, History>);

impl Attribution {
    /// Keeps the candidates of one container, and says how many other containers it could have been.
    pub fn settle(
        &mut self,
        candidates: &mut Vec<Candidate>,
        began: Nanos,
        passed: bool,
        inventory: &Inventory,
    ) -> u32 {
        let mut keep_if_any = |keep: &dyn Fn(&Candidate) -> bool| {
            if candidates.iter().any(keep) {
                candidates.retain(keep);
            }
        };
        keep_if_any(&|candidate| self.is_in_phase(candidate, began, inventory));
        keep_if_any(&|candidate| {
            let born = inventory
                .containers
                .get(&candidate.container_id)
                .and_then(|instance| instance.born);
            // The kubelet counts whole seconds from a start time that it has cut to the second.
            let delay =
                Nanos::from(candidate.probe.initial_delay_seconds.saturating_sub(2)) * SECOND;
            born.is_none_or(|born| began >= born + delay)
        });

        let Some(chosen) =
            candidates.iter().min_by_key(|candidate| self.lateness(candidate, began))
        else {
            return 0;
        };
        let (id, kind) = (chosen.container_id.clone(), chosen.probe.kind());
        let mut others: Vec<_> =
            candidates.iter().map(|c| &c.container_id).filter(|other| **other != id).collect();
        others.dedup();
        let shared_with = others.len() as u32;
        candidates.retain(|candidate| candidate.container_id == id);

        let history = self.0.entry(id).or_default();
        history.last_run[kind as usize] = Some(began);
        // Over HTTPS and gRPC any answer looks like a pass, so there only the pod's status can tell.
        let is_plain = |c: &Candidate| matches!(c.probe.protocol(), Protocol::Http | Protocol::Tcp);
        if passed && kind == ProbeKind::Startup && candidates.iter().all(is_plain) {
            history.startup_passed.get_or_insert(began);
        }
        shared_with
    }

    /// Until a container has started only its startup probe runs, and afterwards only the others.
    fn is_in_phase(&self, candidate: &Candidate, began: Nanos, inventory: &Inventory) -> bool {
        let container = candidate.pod.container(&candidate.container);
        if container.and_then(|container| container.probe(ProbeKind::Startup)).is_none() {
            return true;
        }
        let status = inventory
            .pods
            .get(&candidate.pod.uid)
            .and_then(|facts| facts.status(&candidate.container));
        let history = self.0.get(&candidate.container_id);
        let has_started = status
            .is_some_and(|status| status.container_id == candidate.container_id && status.started)
            || history.and_then(|history| history.startup_passed).is_some_and(|at| at < began);
        has_started != (candidate.probe.kind() == ProbeKind::Startup)
    }

    /// Sorts first the probe that is due now, then one that has never run, then the most overdue.
    fn lateness(&self, candidate: &Candidate, began: Nanos) -> (u8, Nanos) {
        let history = self.0.get(&candidate.container_id);
        let Some(last) =
            history.and_then(|history| history.last_run[candidate.probe.kind() as usize])
        else {
            return (1, 0);
        };
        let due = last + Nanos::from(candidate.probe.period_seconds) * SECOND;
        match due.abs_diff(began) {
            error if error < DUE_TOLERANCE => (0, error),
            _ => (2, due),
        }
    }

    pub fn was_probed(&self, container_id: &str) -> bool {
        self.0.contains_key(container_id)
    }

    pub fn forget_old(&mut self, is_known: impl Fn(&str) -> bool) {
        self.0.retain(|id, _| is_known(id));
    }
}
