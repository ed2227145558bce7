//! How far a workload is from the pods that it wants.

use probelight_proto::{
    Timestamp,
    v1::{ObjectRef, WorkloadStatus},
};

use super::{
    inventory::{Entry, Inventory},
    objects::{Key, Object, Resource},
};
use crate::{Job, job::Schedule, pod::MAX_LABELS};

impl Inventory {
    /// The CronJob that made this Job on schedule, or else the object itself.
    pub(super) fn scheduled_by(&self, object: ObjectRef) -> ObjectRef {
        match self.get(Resource::Jobs, &Key::from(&object)).map(|entry| &entry.object) {
            Some(Object::Job(job))
                if object.kind == "Job"
                    && let Some(name) = &job.cron_job =>
            {
                ObjectRef::new("CronJob", &object.namespace, name)
            }
            _ => object,
        }
    }

    /// With when it last changed. `None` if there is no such workload, or it is part of another.
    pub fn workload_status(
        &self,
        workload: &ObjectRef,
    ) -> Option<(WorkloadStatus, Option<Timestamp>)> {
        let key = Key::from(workload);
        let entry = self.get(Resource::of_kind(&workload.kind)?, &key)?;
        let (status, changed) = match &entry.object {
            Object::Workload(own) => {
                let labels = own.labels.clone().into_iter().take(MAX_LABELS).collect();
                let change = own.change.clone();
                (WorkloadStatus { labels, change, ..own.status.clone() }, entry.changed)
            }
            Object::Job(job) if job.cron_job.is_none() => (job.status.clone(), entry.changed),
            Object::CronJob(schedule) => {
                let (status, changed) = self.cron_job_status(&key, schedule);
                (status, changed.or(entry.changed))
            }
            _ => return None,
        };
        Some((WorkloadStatus { workload: Some(workload.clone()), ..status }, changed))
    }

    fn cron_job_status(&self, key: &Key, own: &Schedule) -> (WorkloadStatus, Option<Timestamp>) {
        let schedule = &own.run;
        let named_alike =
            self.under(Resource::Jobs, Key::new(&key.namespace, &format!("{}-", key.name)));
        let jobs: Vec<(&Job, &Entry)> = named_alike
            .filter_map(|(_, entry)| match &entry.object {
                Object::Job(job) if job.cron_job.as_ref() == Some(&key.name) => {
                    Some((&**job, entry))
                }
                _ => None,
            })
            .collect();
        let latest = jobs.iter().max_by_key(|(job, _)| job.created);
        let mut status = latest.map(|(job, _)| job.status.clone()).unwrap_or_default();
        let run = status.run.get_or_insert_default();
        let last_run = latest.and_then(|(job, _)| job.created).max(schedule.last_scheduled);
        let skip = self
            .skipped_runs
            .get(key)
            .filter(|skip| Some(skip.at) > last_run && (run.is_active || !skip.is_for_active_run));
        run.is_outdated = latest.is_some_and(|(job, _)| job.template != own.template);
        run.usual_length = jobs.iter().filter_map(|(job, _)| job.length).max();
        run.last_scheduled = schedule.last_scheduled;
        run.schedule.clone_from(&schedule.schedule);
        run.starting_deadline_seconds = schedule.starting_deadline_seconds;
        run.is_suspended |= schedule.is_suspended;
        run.is_behind = skip.is_some() && !schedule.is_suspended;
        let changed = latest.and_then(|(_, entry)| entry.changed);
        (status, changed.max(skip.map(|skip| skip.first)))
    }
}
