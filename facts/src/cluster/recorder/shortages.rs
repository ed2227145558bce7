//! Records workloads while they lack pods, and claims while they are not bound.
//!
//! The state that ends a shortage is recorded once, and then forgotten. So whatever is well costs nothing.

use probelight_proto::{
    Timestamp,
    v1::{ClaimState, Event, ObjectRef, WorkloadStatus, event::Detail},
};

use super::{Recorder, Step};
use crate::{
    SKIPPED_RUN_REASONS,
    cluster::{
        inventory::SkippedRun,
        objects::{Key, Resource},
    },
};

impl Recorder {
    /// Records what follows from the change of one object, which happened just now.
    pub(super) fn record_shortage(
        &mut self,
        step: &mut Step,
        resource: Resource,
        object: &ObjectRef,
    ) {
        match resource {
            Resource::PersistentVolumeClaims => self.record_claim(step, &object.into(), true),
            Resource::StorageClasses | Resource::PersistentVolumes => {
                for claim in self.recorded("claim/") {
                    self.record_claim(step, &Key::from(&claim), true);
                }
            }
            _ if resource.makes_pods() => self.record_workload(step, object, true),
            _ => {}
        }
    }

    /// Records whatever differs from the record, once this resource has been listed.
    pub(super) fn record_shortages(&mut self, step: &mut Step, listed: Resource) {
        let (resources, prefix) = match listed {
            Resource::PersistentVolumeClaims
            | Resource::StorageClasses
            | Resource::PersistentVolumes => (vec![Resource::PersistentVolumeClaims], "claim/"),
            Resource::Jobs | Resource::CronJobs => (Resource::BATCH.into(), "workload/"),
            Resource::Pods => (Resource::controllers().collect(), "workload/"),
            _ if listed.makes_pods() => (vec![listed], "workload/"),
            _ => return,
        };
        let mut objects = self.recorded(prefix);
        for resource in resources {
            objects
                .extend(step.inventory.all(resource).map(|(key, _)| key.to_ref(resource.kind())));
        }
        for object in objects {
            match object.kind.as_str() {
                "PersistentVolumeClaim" => self.record_claim(step, &Key::from(&object), false),
                _ => self.record_workload(step, &object, false),
            }
        }
    }

    /// Only an Event shows that a CronJob is behind its schedule.
    pub(super) fn note_skipped_run(&mut self, step: &mut Step, event: &Event) {
        let Some(Detail::KubernetesEvent(said)) = &event.detail else { return };
        let Some(cron_job) = said.object.as_ref().filter(|object| object.kind == "CronJob") else {
            return;
        };
        let (key, at) = (Key::from(cron_job), event.at());
        // A FailedCreate may also be that of its Job, whose own numbers show what is lacking.
        let is_skip = SKIPPED_RUN_REASONS.contains(&&*said.reason)
            && !said.message.contains("Error creating: ");
        let is_latest = step.inventory.skipped_runs.get(&key).is_none_or(|known| known.at <= at);
        if is_skip && is_latest && step.inventory.get(Resource::CronJobs, &key).is_some() {
            let (first, is_for_active_run) =
                (said.first_time.unwrap_or(at), said.reason == "JobAlreadyActive");
            step.inventory.skipped_runs.insert(key, SkippedRun { first, at, is_for_active_run });
            self.record_workload(step, cron_job, false);
        }
    }

    fn recorded(&self, prefix: &str) -> Vec<ObjectRef> {
        self.journal.states(prefix).filter_map(|(_, event)| event.object().cloned()).collect()
    }

    fn record_workload(&mut self, step: &Step, workload: &ObjectRef, is_live: bool) {
        let Some(resource) = Resource::of_kind(&workload.kind) else { return };
        let needs_jobs = resource == Resource::CronJobs;
        if !self.is_current(resource) || needs_jobs && !self.is_current(Resource::Jobs) {
            return;
        }
        // Until its pods are on record, a shortage that they explain would seem to have no cause.
        if !self.is_settled(Resource::Pods) {
            return;
        }
        let gone = || WorkloadStatus {
            workload: Some(workload.clone()),
            deleted: true,
            ..Default::default()
        };
        let (status, changed) =
            step.inventory.workload_status(workload).unwrap_or_else(|| (gone(), None));
        let is_over = status.is_complete();
        self.record_until_over(
            Detail::WorkloadStatus(status),
            is_over,
            changed.filter(|_| !is_live),
            step.now,
        );
    }

    fn record_claim(&mut self, step: &Step, key: &Key, is_live: bool) {
        if !self.is_current(Resource::PersistentVolumeClaims) {
            return;
        }
        let claim = Some(key.to_ref("PersistentVolumeClaim"));
        let gone = ClaimState { claim, deleted: true, ..Default::default() };
        let knows_classes = self.is_current(Resource::StorageClasses);
        let (state, changed) =
            step.inventory.claim_state(key, knows_classes).unwrap_or((gone, None));
        let is_over = state.is_settled();
        self.record_until_over(
            Detail::ClaimState(state),
            is_over,
            changed.filter(|_| !is_live),
            step.now,
        );
    }

    fn record_until_over(
        &mut self,
        detail: Detail,
        is_over: bool,
        changed: Option<Timestamp>,
        now: Timestamp,
    ) {
        let event = Event { detail: Some(detail), ..Default::default() };
        if is_over && self.journal.earlier(&event).is_none() {
            return;
        }
        self.journal.state(event.clone(), changed, now);
        if is_over {
            self.journal.forget(&event);
        }
    }
}
