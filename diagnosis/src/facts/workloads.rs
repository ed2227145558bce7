//! Workloads while they lack pods, and the claims and the pods that may hold them up.

use std::collections::{HashMap, HashSet};

use probelight_facts::SKIPPED_RUN_REASONS;

use crate::{half_done::HalfDone, prelude::*, window::add};

pub(crate) const KEPT_STATUSES: usize = 64;

/// A pod of a StatefulSet that is being deleted. Its replacement needs its name.
#[derive(Clone, Debug)]
pub(crate) struct EndingPod {
    pub(crate) uid: String,
    pub(crate) name: String,
    pub(crate) node: String,
    pub(crate) finalizers: Vec<String>,
    /// The end of its grace period.
    pub(crate) due: Timestamp,
    pub(crate) is_gone: bool,
}

#[derive(Default)]
pub(crate) struct Workloads {
    statuses: HashMap<ObjectRef, Window<WorkloadStatus, 0, KEPT_STATUSES>>,
    ending_pods: HashMap<ObjectRef, Window<EndingPod, 0, 16>>,
    half_done: HashMap<ObjectRef, Window<HalfDone, 0, 2>>,
    /// The readiness gates that kept a pod from being ready, with its UID; none once they are true.
    gates: HashMap<ObjectRef, Window<(String, Vec<String>), 0, 8>>,
    /// By CronJob or claim: what Kubernetes said of it.
    said: HashMap<ObjectRef, Window<KubernetesEvent, 2, 10>>,
    claims: HashMap<ObjectRef, Window<ClaimState, 0, 8>>,
}

impl Workloads {
    /// Returns the workload or the claim of which this is news.
    pub(super) fn observe(&mut self, event: &Event, detail: &Detail) -> Option<ObjectRef> {
        if let (Detail::PodState(state), Some(pod)) = (detail, &event.pod) {
            if let Some((owner, half)) = pod.owner.clone().zip(HalfDone::of(pod, state)) {
                add(&mut self.half_done, owner.clone(), Fact::new(event, half));
                return Some(owner);
            }
            let owner = pod.owner.as_ref()?;
            if !state.unmet_gates.is_empty() || self.gates.contains_key(owner) {
                let gates = if state.deleted { Vec::new() } else { state.unmet_gates.clone() };
                add(&mut self.gates, owner.clone(), Fact::new(event, (pod.uid.clone(), gates)));
            }
            let due = state.deletion_due?;
            let owner = Some(owner.clone()).filter(|owner| owner.kind == "StatefulSet")?;
            let Pod { uid, name, node, .. } = pod.clone();
            let finalizers = state.finalizers.clone();
            let ending = EndingPod { uid, name, node, finalizers, due, is_gone: state.deleted };
            add(&mut self.ending_pods, owner.clone(), Fact::new(event, ending));
            return Some(owner);
        }
        let object = event.object()?.clone();
        match detail {
            Detail::WorkloadStatus(status) => {
                add(&mut self.statuses, object.clone(), Fact::new(event, status.clone()));
            }
            Detail::ClaimState(state) => {
                add(&mut self.claims, object.clone(), Fact::new(event, state.clone()));
            }
            Detail::KubernetesEvent(said)
                if object.kind == "PersistentVolumeClaim"
                    || object.kind == "CronJob" && SKIPPED_RUN_REASONS.contains(&&*said.reason) =>
            {
                add(&mut self.said, object.clone(), Fact::new(event, said.clone()));
            }
            Detail::KubernetesEvent(said) if said.reason == "FailedCreate" => {}
            _ => return None,
        }
        Some(object)
    }

    /// Forgets what has been well since this time.
    pub(super) fn forget(&mut self, since: Timestamp) {
        fn lasts<T>(facts: &[Fact<T>], since: Timestamp, is_over: impl Fn(&T) -> bool) -> bool {
            facts.last().is_some_and(|last| last.at >= since || !is_over(&last.what))
        }
        let Self { statuses, ending_pods, half_done, gates, said, claims } = self;
        statuses.retain(|_, all| lasts(all, since, WorkloadStatus::is_complete));
        claims.retain(|_, all| lasts(all, since, ClaimState::is_settled));
        ending_pods.retain(|own, all| lasts(all, since, |_| !statuses.contains_key(own)));
        half_done.retain(|own, all| lasts(all, since, |_| !statuses.contains_key(own)));
        gates.retain(|own, all| lasts(all, since, |_| !statuses.contains_key(own)));
        said.retain(|own, all| {
            lasts(all, since, |_| !statuses.contains_key(own) && !claims.contains_key(own))
        });
    }

    pub(crate) fn statuses(&self, workload: &ObjectRef) -> &[Fact<WorkloadStatus>] {
        self.statuses.get(workload).map_or(&[], |all| all)
    }

    /// Whether its workload's template has been edited since the change that made this pod.
    pub(crate) fn has_moved_on_from(&self, pod: &Pod) -> bool {
        let latest = pod.owner.as_ref().and_then(|owner| self.statuses(owner).last());
        let time = |change: &Option<TemplateChange>| change.as_ref().and_then(|change| change.time);
        latest.is_some_and(|status| time(&status.what.change) > time(&pod.change))
    }

    /// What a Job's pods showed while some of their containers had ended and others ran on.
    pub(crate) fn half_done(&self, workload: &ObjectRef) -> &[Fact<HalfDone>] {
        self.half_done.get(workload).map_or(&[], |all| all)
    }

    /// The gates that held one of its pods just before this time.
    pub(crate) fn unmet_gates(
        &self,
        workload: &ObjectRef,
        at: Timestamp,
    ) -> Option<&Fact<(String, Vec<String>)>> {
        let mut seen = HashSet::new();
        let known = self.gates.get(workload)?.iter().rev().filter(|fact| fact.at < at);
        known.filter(|fact| seen.insert(&fact.what.0)).find(|fact| !fact.what.1.is_empty())
    }

    pub(crate) fn said(&self, object: &ObjectRef) -> &[Fact<KubernetesEvent>] {
        self.said.get(object).map_or(&[], |all| all)
    }

    /// The pods that were being deleted, and still there, just before this time.
    pub(crate) fn ending_pods(
        &self,
        workload: &ObjectRef,
        at: Timestamp,
    ) -> impl Iterator<Item = &Fact<EndingPod>> {
        let all = self.ending_pods.get(workload).map_or(&[][..], |all| all);
        let known = &all[..all.partition_point(|fact| fact.at < at)];
        let is_latest = move |index: usize| {
            known[index + 1..].iter().all(|later| later.what.uid != known[index].what.uid)
        };
        let latest = (0..known.len()).filter(move |index| is_latest(*index));
        latest.map(|index| &known[index]).filter(|fact| !fact.what.is_gone)
    }

    /// The claim as it last was, in this span, while it was not bound.
    pub(crate) fn unbound_claim(
        &self,
        claim: &ObjectRef,
        (from, to): (Timestamp, Timestamp),
    ) -> Option<&Fact<ClaimState>> {
        let states = self.claims.get(claim)?;
        let index = states.iter().rposition(|state| state.at <= to && !state.what.is_settled())?;
        // The pod's wait ends a moment after its claim is bound, unless something else holds it up.
        let lasted =
            states.get(index + 1).is_none_or(|next| next.at > from.max(to - times::LATE_REPORT));
        lasted.then(|| &states[index])
    }
}
