//! A target's latest revision at one moment. The pods that it replaces do not count for or against it.

use std::collections::BTreeMap;

use probelight_diagnosis::outlook;
use probelight_facts::{Hold, cluster::objects::PodFacts};
use probelight_proto::{
    Duration, Timestamp,
    v1::{ContainerState, Event, Incident, Pod, ProbeKind, WorkloadStatus, event::Detail},
};
use probelight_report::{event, story::Parts as _};

use crate::{amiss::waits, source::Present};

/// A liveness probe that first runs later than this is not waited for.
const LATEST_FIRST_PROBE: Duration = Duration::from_secs(75);

pub struct Revision {
    /// With only this revision's pods and their events.
    present: Present,
    /// Pods of the target are on their way out.
    has_leaving_pods: bool,
    /// A StatefulSet's pod of an earlier revision that is not ready.
    blocker: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Underway,
    /// Every pod is ready, and none has had a failure since this time.
    Ready(Timestamp),
    /// A Job or a pod has run to its end.
    Succeeded,
    /// Kubernetes has given up.
    Failed,
}

impl Revision {
    pub fn of(mut present: Present) -> Self {
        let has_leaving_pods = present.pods.iter().any(|it| it.pod.terminating_since.is_some());
        let (object, workload) = (present.object.clone(), present.workload.clone());
        let is_replaced = |pod: &Pod| {
            let is_older =
                workload.as_ref().is_some_and(|it| it.is_template_of(pod) == Some(false));
            pod.owner.as_ref() == Some(&object) && (is_older || pod.terminating_since.is_some())
        };
        let is_blocker = |it: &&PodFacts| {
            object.kind == "StatefulSet"
                && is_replaced(&it.pod)
                && !it.state.ready
                && it.pod.terminating_since.is_none()
        };
        let blocker = present.pods.iter().find(is_blocker).map(|facts| facts.pod.name.clone());
        present.pods.retain(|facts| !is_replaced(&facts.pod));
        present.events.retain(|event| !event.pod.as_ref().is_some_and(is_replaced));
        Self { present, has_leaving_pods, blocker }
    }

    pub fn time(&self) -> Timestamp {
        self.present.time
    }

    fn status(&self) -> Option<&WorkloadStatus> {
        self.present.job.as_ref().or(self.present.status())
    }

    /// Until its controller has seen the latest change, all that is shown is of the revision before.
    fn is_observed(&self) -> bool {
        !self.status().is_some_and(|status| status.is_unobserved)
    }

    fn hold(&self) -> Option<Hold> {
        self.present.workload.as_ref()?.hold
    }

    /// How long Kubernetes itself wants a pod to have been ready.
    pub fn min_ready(&self) -> Duration {
        let seconds = self.present.workload.as_ref().map_or(0, |it| it.min_ready_seconds);
        Duration::from_secs(seconds.into())
    }

    pub fn stage(&self) -> Stage {
        let pods = &self.present.pods;
        let is_ready = match (self.status(), pods.first()) {
            _ if !self.is_observed() || self.hold().is_some() => false,
            (Some(status), _) if !status.failure_reason.is_empty() => return Stage::Failed,
            (Some(WorkloadStatus { run: Some(run), .. }), _) if !run.is_active => {
                return Stage::Succeeded;
            }
            (Some(status), _) => status.run.is_none() && status.is_complete(),
            (None, Some(facts)) if facts.state.phase == "Succeeded" => return Stage::Succeeded,
            (None, Some(facts)) if facts.state.phase == "Failed" => return Stage::Failed,
            // Any other pod is meant to end.
            (None, pod) => pod.is_some_and(|facts| facts.pod.restart_policy == "Always"),
        };
        if !is_ready || pods.iter().any(|facts| !facts.state.ready) {
            return Stage::Underway;
        }
        let containers = pods.iter().flat_map(|facts| &facts.state.containers);
        let starts = containers.filter_map(|container| container.start_time);
        let starts = starts.chain(pods.iter().filter_map(|facts| facts.readiness_changed));
        Stage::Ready(starts.chain(self.next_liveness_probe()).max().unwrap_or_default())
    }

    /// Of all its containers together.
    pub fn restarts(&self) -> u32 {
        let containers = self.present.pods.iter().flat_map(|facts| &facts.state.containers);
        containers.map(|container| container.restart_count).sum()
    }

    /// Whether a liveness probe has not had its first turn, and will have it soon.
    pub fn awaits_liveness_probe(&self) -> bool {
        let awaits = |pod: &Pod, state: &ContainerState| {
            let probe = pod.container(&state.name)?.probe(ProbeKind::Liveness)?;
            let seconds =
                probe.initial_delay_seconds + probe.period_seconds + probe.timeout_seconds;
            let first = Duration::from_secs(seconds.into());
            Some(first <= LATEST_FIRST_PROBE && self.time() < state.start_time? + first)
        };
        self.present.pods.iter().any(|PodFacts { pod, state, .. }| {
            state.containers.iter().any(|container| awaits(pod, container) == Some(true))
        })
    }

    /// A liveness probe that has failed shows only by its next run whether it does so again.
    fn next_liveness_probe(&self) -> Option<Timestamp> {
        let after_failure = |event: &Event| match &event.detail {
            Some(Detail::KubernetesEvent(said))
                if said.reason == "Unhealthy" && said.probe() == ProbeKind::Liveness =>
            {
                let period = event.container_spec()?.probe(ProbeKind::Liveness)?.period_seconds;
                Some(event.at() + Duration::from_secs(period.into()))
            }
            _ => None,
        };
        self.own_events().filter_map(after_failure).max()
    }

    /// When Kubernetes last said that it could not make or start a pod.
    pub fn last_failed_try(&self) -> Option<Timestamp> {
        let is_failure = |event: &&Event| matches!(&event.detail, Some(Detail::KubernetesEvent(said)) if said.reason.contains("Failed"));
        let of_controller = self.present.events.iter().filter(|event| event.pod.is_none());
        self.own_events().chain(of_controller).filter(is_failure).map(Event::at).max()
    }

    fn own_events(&self) -> impl Iterator<Item = &Event> {
        let object = &self.present.object;
        let is_own = move |pod: &Pod| {
            pod.owner.as_ref() == Some(object) || object.kind == "Pod" && pod.name == object.name
        };
        self.present.events.iter().filter(move |event| event.pod.as_ref().is_some_and(is_own))
    }

    /// What follows the target's name in a sentence.
    pub fn state(&self) -> String {
        match (self.status(), self.present.pods.first()) {
            _ if !self.is_observed() => "has a change that its controller has not seen yet".into(),
            _ if let Some(hold) = self.hold() => format!("has {}", waits::held_change(hold)),
            (Some(WorkloadStatus { run: Some(run), failure_reason, .. }), _) if !run.is_active => {
                match &**failure_reason {
                    "" => "has completed".into(),
                    reason => format!("has failed: {reason}"),
                }
            }
            (Some(status), _) if status.run.is_none() && !status.failure_reason.is_empty() => {
                format!("{}, and has passed its progress deadline", event::workload_status(status))
            }
            (Some(status), _) => event::workload_status(status),
            (None, Some(facts)) => format!("is {}", event::pod_state(&facts.state)),
            (None, None) => "is being deleted".into(),
        }
    }

    /// What holds a pod that has no failure to show.
    pub fn hold_up(&self) -> Option<String> {
        let of_pod = |facts: &PodFacts| {
            let holds = waits::what_holds(facts, &self.present)?;
            let own =
                self.own_events().filter(|it| it.pod.iter().any(|pod| pod.uid == facts.pod.uid));
            let failures = own.filter_map(|event| match &event.detail {
                Some(Detail::KubernetesEvent(said)) if said.reason == "Unhealthy" => {
                    Some(&said.message)
                }
                _ => None,
            });
            Some(failures.last().map_or(holds.clone(), |words| format!("{holds}. {words}")))
        };
        let is_doubted = self.next_liveness_probe().is_some_and(|next| next > self.time());
        let liveness = is_doubted.then(|| "a liveness probe has just failed".into());
        let first = self.awaits_liveness_probe().then(|| "a liveness probe has yet to run".into());
        let blocker = self.blocker.as_ref().map(|pod| {
            format!("{pod}, of an earlier revision, is not ready. A StatefulSet waits for that, so the pod may have to be deleted")
        });
        self.present.pods.iter().rev().find_map(of_pod).or(blocker).or(liveness).or(first)
    }

    /// As far as the API server shows them.
    pub fn incidents(&self) -> Vec<Incident> {
        if self.is_observed() { waits::incidents(&self.present) } else { Vec::new() }
    }

    /// Whether a pod of this revision is in an incident, and is still not well.
    pub fn fails_in(&self, incident: &Incident) -> bool {
        let is_well = |name: &String| {
            let mut pods = self.present.pods.iter();
            pods.any(|facts| facts.pod.name == *name && facts.state.ready)
        };
        let mut names = self.own_events().flat_map(|event| &event.pod).map(|pod| &pod.name);
        self.is_observed()
            && names.any(|name| {
                incident.pods.contains(name) && (!is_well(name) || self.pods(incident).ends > 0)
            })
    }

    /// What this revision's pods show of an incident. A Job's retries are new pods, of which
    /// those that run side by side are one try.
    pub fn pods(&self, incident: &Incident) -> outlook::Pods {
        let (mut ends, mut await_room) = (BTreeMap::new(), self.has_leaving_pods);
        for event in self.own_events() {
            match (&event.detail, &event.pod) {
                (Some(Detail::Termination(end)), Some(pod))
                    if event.container == incident.subject().container
                        && (end.restarts || end.exit_code != 0) =>
                {
                    let count: &mut u32 = ends.entry(&pod.uid).or_default();
                    *count = (*count).max(end.restart_count + 1);
                }
                (Some(Detail::KubernetesEvent(said)), _) => await_room |= said.promises_a_node(),
                _ => {}
            }
        }
        let (most, all) = (ends.values().copied().max().unwrap_or(0), ends.values().sum::<u32>());
        let ends = match &self.present.job {
            Some(job) => most.max(all / job.wanted.max(1)),
            None => most,
        };
        outlook::Pods { ends, await_room }
    }
}
