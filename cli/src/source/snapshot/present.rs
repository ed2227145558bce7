//! Reads one pod, workload or claim as it is now, whether or not it is in trouble.

use anyhow::Result;
use probelight_facts::{
    Workload,
    cluster::{Key, Object, Resource, objects::PodFacts},
};
use probelight_proto::{
    Timestamp,
    v1::{Event, Gap, GapReason, ObjectRef, WorkloadStatus, event::Detail},
};

use super::{
    logs,
    plan::{Plan, of_troubled},
    reader::Reader,
};
use crate::{cluster::Cluster, target::Target};

pub(super) const GAP_ID: &str = "not-watched";
pub(super) const NO_HISTORY: &str = "This is the API server at one moment: it keeps only a container's last end, and Events for an hour.";

/// Marks the events beside it as a snapshot.
pub(super) fn gap(now: Timestamp) -> Event {
    let gap = Gap {
        reason: GapReason::NotWatched.into(),
        detail: NO_HISTORY.into(),
        ..Default::default()
    };
    Event {
        id: GAP_ID.into(),
        time: Some(now),
        detail: Some(Detail::Gap(gap)),
        ..Default::default()
    }
}

pub struct Present {
    /// What was asked about or, for a CronJob's Job, that CronJob.
    pub object: ObjectRef,
    /// Present for a Deployment, a StatefulSet or a DaemonSet.
    pub workload: Option<Workload>,
    /// Present for a Job, also for one of a CronJob.
    pub job: Option<WorkloadStatus>,
    /// Its pods that have not ended, the newest first.
    pub pods: Vec<PodFacts>,
    /// It, its pods and whatever those lead to.
    pub events: Vec<Event>,
    /// What could not be read, a sentence each.
    pub blind_spots: Vec<String>,
    pub time: Timestamp,
}

impl Present {
    pub fn can_read(target: &Target) -> bool {
        let is_ours = |resource: Resource| {
            resource.makes_pods()
                || matches!(resource, Resource::Pods | Resource::PersistentVolumeClaims)
        };
        !target.namespace.is_empty() && Resource::of_kind(&target.kind).is_some_and(is_ours)
    }

    /// `None` if there is no such object. Fails if that cannot be told.
    pub async fn read(cluster: &Cluster, target: &Target) -> Result<Option<Self>> {
        let Some(resource) = Resource::of_kind(&target.kind) else { return Ok(None) };
        let key = Key::new(&target.namespace, &target.name);
        let mut reader = Reader::new(cluster, key.namespace.clone());
        let plan = Plan::new(std::slice::from_ref(target), &[], &key.namespace);
        plan.carry_out(&mut reader).await?;
        let (object, workload) = match reader.get(resource, &key) {
            None => return reader.expect_read(resource).map(|()| None),
            Some(Object::Job(job)) if let Some(name) = &job.cron_job => {
                (ObjectRef::new("CronJob", &key.namespace, name), None)
            }
            Some(Object::Workload(workload)) => {
                (key.to_ref(&target.kind), Some((**workload).clone()))
            }
            Some(_) => (key.to_ref(&target.kind), None),
        };
        let job = match reader.get(resource, &key) {
            Some(Object::Job(job)) => Some(job.status.clone()),
            _ => None,
        };
        let is_own = |PodFacts { pod, state, .. }: &&PodFacts| match resource {
            Resource::Pods => pod.name == key.name,
            Resource::PersistentVolumeClaims => state.claims.contains(&key.name),
            _ => {
                pod.owner.as_ref() == Some(&object)
                    && !matches!(&*state.phase, "Succeeded" | "Failed")
            }
        };
        let mut pods: Vec<_> = reader.pods().filter(is_own).cloned().collect();
        pods.sort_by_key(|facts| std::cmp::Reverse(facts.pod.created));
        if !pods.is_empty() {
            reader.read(of_troubled(&key.namespace, &Vec::from_iter(&pods), &reader)).await?;
        }
        let logs = logs::read(cluster, &plan, &reader).await;
        let (blind_spots, time) = (reader.blind_spots(), Timestamp::now());
        let mut events: Vec<_> =
            logs.events.into_iter().map(|event| Event { time: Some(time), ..event }).collect();
        let mut snapshot = plan.snapshot(reader);
        snapshot.asked = Some(object.clone());
        events.extend(snapshot.into_events(time));
        events.push(gap(time));
        events.sort_by_key(Event::at);
        Ok(Some(Self { object, workload, job, pods, events, blind_spots, time }))
    }

    /// Absent for a pod or a claim.
    pub fn status(&self) -> Option<&WorkloadStatus> {
        self.events.iter().rev().find_map(|event| match &event.detail {
            Some(Detail::WorkloadStatus(status)) if event.object() == Some(&self.object) => {
                Some(status)
            }
            _ => None,
        })
    }
}
