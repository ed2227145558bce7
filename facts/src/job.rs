//! Jobs and CronJobs.

use std::hash::{BuildHasher as _, BuildHasherDefault, DefaultHasher};

use k8s_openapi::api::batch::v1 as batch;
use probelight_proto::{
    Duration, Timestamp,
    v1::{JobRun, WorkloadStatus},
};

use crate::{Selector, TemplateDigest, message, timestamp, unsigned};

/// What is kept of a Job.
#[derive(PartialEq)]
pub struct Job {
    /// The name of the CronJob that made it on schedule.
    pub cron_job: Option<String>,
    pub created: Option<Timestamp>,
    pub selector: Selector,
    pub status: WorkloadStatus,
    /// How long it took, if it has completed.
    pub length: Option<Duration>,
    pub(crate) template: u64,
}

/// What is kept of a CronJob.
#[derive(PartialEq)]
pub struct Schedule {
    /// Only what it says of itself is set.
    pub(crate) run: JobRun,
    pub(crate) template: u64,
}

/// A hash of the pod template, which a cluster with many Jobs can afford to keep for each.
fn template(spec: Option<&batch::JobSpec>) -> u64 {
    let pod = spec.and_then(|spec| spec.template.spec.as_ref());
    BuildHasherDefault::<DefaultHasher>::default().hash_one(pod.map(TemplateDigest::of))
}

impl Job {
    pub(crate) fn of(object: &batch::Job) -> Self {
        let (meta, spec) = (&object.metadata, object.spec.clone().unwrap_or_default());
        let said = object.status.clone().unwrap_or_default();
        let count = |number: Option<i32>| number.map_or(0, unsigned);
        let condition = |kinds: [&str; 2]| {
            let mut all = said.conditions.iter().flatten();
            all.find(|condition| kinds.contains(&&*condition.type_) && condition.status == "True")
        };
        let failure = condition(["Failed", "FailureTarget"]);
        let has_completed = condition(["Complete", "SuccessCriteriaMet"]).is_some();
        let (is_active, is_suspended) =
            (failure.is_none() && !has_completed, spec.suspend == Some(true));
        // With no `completions`, no more pods are made once one has succeeded.
        let left = match spec.completions {
            Some(all) => unsigned(all).saturating_sub(count(said.succeeded)),
            None if count(said.succeeded) > 0 => 0,
            None => u32::MAX,
        };
        let managed_by = spec.managed_by.filter(|name| name != "kubernetes.io/job-controller");
        let runs = is_active && !is_suspended && managed_by.is_none();
        let (pods, name) = (count(said.active), meta.name.clone().unwrap_or_default());
        let start_time = said.start_time.as_ref().map(timestamp);
        let mut owners = meta.owner_references.iter().flatten();
        // One that was made by hand from a CronJob is owned by it too, under another name.
        let cron_job = owners.find(|owner| owner.kind == "CronJob").filter(|owner| {
            let parts = name.rsplit_once('-');
            parts.is_some_and(|(start, end)| start == owner.name && end.parse::<u32>().is_ok())
        });
        let status = WorkloadStatus {
            wanted: if runs { spec.parallelism.map_or(1, unsigned).min(left) } else { 0 },
            pods,
            ready: pods,
            current: pods,
            is_unobserved: runs && start_time.is_none(),
            failure_reason: failure.and_then(|it| it.reason.clone()).unwrap_or_default(),
            failure_message: message(failure.and_then(|it| it.message.as_deref()).unwrap_or("")),
            run: Some(JobRun {
                job: name,
                start_time,
                is_active,
                is_suspended,
                managed_by: managed_by.unwrap_or_default(),
                has_no_parallelism: spec.parallelism == Some(0),
                has_had_pods: pods + count(said.succeeded) + count(said.failed) > 0,
                deadline_seconds: spec.active_deadline_seconds.map_or(0, |seconds| seconds as u32),
                ..Default::default()
            }),
            ..Default::default()
        };
        let end = said.completion_time.as_ref().map(timestamp);
        Self {
            cron_job: cron_job.map(|owner| owner.name.clone()),
            created: meta.creation_timestamp.as_ref().map(timestamp),
            selector: spec.selector.as_ref().into(),
            status,
            template: template(object.spec.as_ref()),
            length: end.zip(start_time).map(|(end, start)| end - start),
        }
    }
}

impl Schedule {
    pub(crate) fn of(object: &batch::CronJob) -> Self {
        let job = object.spec.as_ref().and_then(|spec| spec.job_template.spec.as_ref());
        Self { run: schedule(object), template: template(job) }
    }
}

fn schedule(object: &batch::CronJob) -> JobRun {
    let last = object.status.as_ref().and_then(|status| status.last_schedule_time.as_ref());
    let schedule = object.spec.as_ref().map(|spec| match &spec.time_zone {
        Some(zone) => format!("\"{}\" in {zone}", spec.schedule),
        None => format!("\"{}\"", spec.schedule),
    });
    JobRun {
        schedule: message(&schedule.unwrap_or_default()),
        last_scheduled: last.map(timestamp),
        starting_deadline_seconds: (object.spec.as_ref())
            .and_then(|spec| spec.starting_deadline_seconds?.try_into().ok()),
        is_suspended: object.spec.as_ref().is_some_and(|spec| spec.suspend == Some(true)),
        ..Default::default()
    }
}
