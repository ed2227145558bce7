//! Adds to a pod's state how many replicas of its workload are ready, whenever that changes.
//!
//! Diagnosis cannot count them from the pods' own states, since it may be shown only some of those.

use probelight_proto::v1::{Event, ObjectRef, event::Detail};

use super::{Recorder, Step};
use crate::cluster::{
    objects::{Key, Resource},
    pods::state_of,
};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct WorkloadName {
    kind: String,
    key: Key,
}

/// Whether the pod in this state counts as a ready replica.
fn is_ready_replica(event: &Event) -> bool {
    state_of(event).is_some_and(|state| state.ready && !state.deleted)
        && event.pod.as_ref().is_some_and(|pod| pod.terminating_since.is_none())
}

/// Sets the ready and the wanted replicas in a pod's state, if its workload is known.
fn set_counts(step: &Step, event: &mut Event, ready: usize) {
    let (Some(pod), Some(Detail::PodState(state))) = (&mut event.pod, &mut event.detail) else {
        return;
    };
    if let Some(workload) = pod.owner.as_ref().and_then(|owner| step.inventory.workload(owner)) {
        pod.replicas = workload.status.wanted;
        state.ready_replicas = Some(ready as u32);
    }
}

impl Recorder {
    /// Until a listing is complete, a pod that is missing from the inventory may well be ready.
    fn can_count(&self) -> bool {
        !self.being_listed.contains(&Resource::Pods)
            && Resource::WORKLOADS.into_iter().all(|resource| self.is_settled(resource))
    }

    /// Gives the counts to a pod's state that is about to be recorded, if it changes them.
    pub(super) fn count_replicas(
        &mut self,
        step: &Step,
        event: &mut Event,
        earlier: Option<&Event>,
    ) {
        if let Some(Detail::PodState(state)) = &mut event.detail {
            state.ready_replicas = None;
        }
        let Some(pod) = &event.pod else { return };
        let Some(owner) = &pod.owner else { return };
        if !Resource::WORKLOADS.iter().any(|resource| resource.kind() == owner.kind) {
            return;
        }
        let (was_ready, is_ready) =
            (earlier.is_some_and(is_ready_replica), is_ready_replica(event));
        if earlier.is_some() && was_ready == is_ready {
            return;
        }
        if self.can_count() {
            let others = step.inventory.pods.ready(owner).saturating_sub(was_ready.into());
            set_counts(step, event, others + usize::from(is_ready));
        } else if earlier.is_some() || !is_ready {
            let name = WorkloadName { kind: owner.kind.clone(), key: owner.into() };
            self.uncounted.insert(name, pod.uid.clone());
        }
    }

    /// Records the counts that had to wait for a listing to complete.
    pub(super) fn count_listed_workloads(&mut self, step: &mut Step) {
        if !self.can_count() {
            return;
        }
        for uid in std::mem::take(&mut self.uncounted).into_values() {
            if let Some(latest) = step.inventory.pods.get(&uid).map(|record| record.latest()) {
                self.record_again_with_counts(step, &latest);
            }
        }
    }

    /// Scaling a workload may change none of its pods, as when a StatefulSet waits for its first.
    pub(super) fn record_scaling(&mut self, step: &mut Step, workload: &ObjectRef) {
        let unready = step.inventory.pods.any_unready(workload).map(|record| record.latest());
        if let Some(latest) = unready.filter(|_| self.can_count()) {
            self.record_again_with_counts(step, &latest);
        }
    }

    fn record_again_with_counts(&mut self, step: &mut Step, latest: &Event) {
        let owner = latest.pod.as_ref().and_then(|pod| pod.owner.as_ref());
        let Some(owner) = owner.filter(|owner| step.inventory.workload(owner).is_some()) else {
            return;
        };
        let mut event = latest.clone();
        set_counts(step, &mut event, step.inventory.pods.ready(owner));
        self.record_pod(step, event, Some(latest), None);
    }
}
