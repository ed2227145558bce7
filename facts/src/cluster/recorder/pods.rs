//! Records pods, the ends of their containers, and Kubernetes' Events.

use k8s_openapi::api::core::v1 as core;
use probelight_proto::{
    Duration, Timestamp,
    v1::{Event, ObjectRef, Pod, event::Detail},
};

use super::{Recorder, Step};
use crate::cluster::{
    journal::stamp,
    objects::{Key, PodFacts, Resource},
    pod_events::{Earlier, terminations, within_second},
    pods::state_of,
};

/// The kubelet gives whole seconds, so a smaller offset would only add noise.
const SMALLEST_CORRECTION: Duration = Duration::from_secs(1);
/// Beyond these, the oldest is not compared with its template.
const MAX_EARLY_PODS: usize = 256;

impl Step<'_> {
    fn knows_revision_of(&self, pod: &Pod) -> bool {
        let workload = pod.owner.as_ref().and_then(|owner| self.inventory.workload(owner));
        workload.is_some_and(|workload| workload.is_template_of(pod).is_some())
    }

    fn correction(&self, node: &str) -> Option<Duration> {
        Some((self.clock_offset)(node)).filter(|offset| offset.abs() >= SMALLEST_CORRECTION)
    }

    /// Puts an event whose times the kubelet gave on the aggregator's clock.
    fn on_our_clock(&self, mut event: Event, correction: Option<Duration>) -> Event {
        let by = correction.unwrap_or_default();
        event.time = Some(within_second(event.time, self.now - by) + by);
        shift_starts(&mut event, by);
        Event { clock_correction: correction, ..event }
    }
}

fn shift_starts(event: &mut Event, by: Duration) {
    let shift = |time: &mut Option<Timestamp>| *time = time.map(|time| time + by);
    match &mut event.detail {
        Some(Detail::Termination(end)) => shift(&mut end.start_time),
        Some(Detail::PodState(state)) => {
            state.containers.iter_mut().for_each(|container| shift(&mut container.start_time));
        }
        _ => {}
    }
}

impl Recorder {
    /// Says whether the pod's state changed.
    pub(super) fn take_pod(
        &mut self,
        step: &mut Step,
        PodFacts { mut pod, mut state, ended, secrets, node_terms, admitted, .. }: PodFacts,
        changed: Option<Timestamp>,
        listing: u64,
        deleted: bool,
    ) -> bool {
        state.deleted = deleted;
        let earlier = step.inventory.pods.get(&pod.uid).map(|record| {
            let mut event = record.latest();
            let correction = event.clock_correction.unwrap_or_default();
            shift_starts(&mut event, -correction);
            if let Some(Detail::PodState(state)) = &mut event.detail {
                state.ready_replicas = None;
            }
            event
        });
        let earlier_state = earlier.as_ref().and_then(state_of);
        step.inventory.add_workload_facts(&mut pod);
        if let Some(owner) = pod.owner.as_ref().filter(|_| state.phase == "Pending") {
            state.ready_siblings = step.inventory.pods.ready(owner) as u32;
        }
        let earlier_changes = earlier.iter().flat_map(|event| &event.pod).next();
        pod.admission_changes = (pod.owner.as_ref().zip(admitted))
            .and_then(|(owner, admitted)| {
                step.inventory.workload(owner)?.admission_changes(&pod, &admitted)
            })
            .or(earlier_changes.map(|pod| pod.admission_changes.clone()))
            .unwrap_or_default();
        if let Some(placement) =
            state.placement.as_mut().filter(|_| state.reason == "Unschedulable")
        {
            step.inventory.add_users(placement, &pod, &node_terms);
            let mut claims = placement.claims.iter().map(|name| Key::new(&pod.namespace, name));
            placement.volume_nodes =
                claims.find_map(|claim| step.inventory.volume_nodes(&claim)).unwrap_or_default();
            step.inventory.add_template_classes(placement, &pod);
            if self.is_current(Resource::Nodes) && placement.asks_for_labels() {
                step.inventory.add_node_fit(placement, &node_terms);
            } else if let Some(known) = earlier_state.and_then(|state| state.placement.as_ref()) {
                (placement.matching_nodes, placement.unmet) =
                    (known.matching_nodes, known.unmet.clone());
            }
        }
        // A change of its workload is no news of the pod.
        let mut earlier_pod = earlier.as_ref().and_then(|event| event.pod.clone());
        earlier_pod.iter_mut().for_each(|pod| step.inventory.add_workload_facts(pod));
        let is_news = earlier_state != Some(&state) || earlier_pod.as_ref() != Some(&pod);
        let has_failed = earlier_state.is_some_and(|before| before.ready)
            || state
                .containers
                .iter()
                .any(|container| container.restart_count > 0 || container.is_stuck())
            || state.placement.is_some() && !state.reason.is_empty();
        if is_news && has_failed && !state.ready && pod.terminating_since.is_none() {
            self.follow_services_of(step, &pod);
        }
        if is_news {
            let known = match earlier_state {
                Some(state) => Earlier::Status(state),
                None if self
                    .watched_since
                    .is_some_and(|t| pod.created >= Some(Timestamp::from_secs(t.seconds))) =>
                {
                    Earlier::NewPod
                }
                None => Earlier::Nothing,
            };
            let correction = step.correction(&pod.node);
            for event in terminations(&pod, &ended, &known, step.now) {
                self.journal.push(step.on_our_clock(event, correction));
            }
            let mut event = Event {
                node: pod.node.clone(),
                pod: Some(pod.clone()),
                clock_correction: correction,
                detail: Some(Detail::PodState(state.clone())),
                ..Default::default()
            };
            shift_starts(&mut event, correction.unwrap_or_default());
            self.count_replicas(step, &mut event, earlier.as_ref());
            self.record_pod(step, event, earlier.as_ref(), changed);
        }
        if let Some(record) = step.inventory.pods.get_mut(&pod.uid) {
            (record.secrets, record.listing) = (Some(secrets), listing);
            record.note_instances(&state, &ended);
        }
        is_news
    }

    pub(super) fn hold_if_early(&mut self, step: &Step, facts: &PodFacts, deleted: bool) {
        let pod = &facts.pod;
        self.early_pods.retain(|held| held.pod.uid != pod.uid);
        if !deleted && pod.node.is_empty() && pod.owner.is_some() && !step.knows_revision_of(pod) {
            self.early_pods.push_back(facts.clone());
            self.early_pods.drain(..self.early_pods.len().saturating_sub(MAX_EARLY_PODS));
        }
    }

    pub(super) fn retake_early_pods(&mut self, step: &mut Step, workload: &ObjectRef) {
        let listing = self.listings_begun.get(&Resource::Pods).copied().unwrap_or_default();
        for facts in std::mem::take(&mut self.early_pods) {
            if facts.pod.owner.as_ref() == Some(workload) && step.knows_revision_of(&facts.pod) {
                self.take_pod(step, facts, None, listing, false);
            } else {
                self.early_pods.push_back(facts);
            }
        }
    }

    fn follow_services_of(&mut self, step: &mut Step, pod: &Pod) {
        for service in step.inventory.services_selecting(pod) {
            self.follow(step, service, None);
        }
    }

    pub(super) fn record_vanished_pods(&mut self, step: &mut Step, listing: u64) {
        for uid in step.inventory.pods.missing_from(listing) {
            let Some(earlier) = step.inventory.pods.get(&uid).map(|r| r.latest()) else { continue };
            let mut event = earlier.clone();
            if let Some(Detail::PodState(state)) = &mut event.detail {
                (state.deleted, state.ready) = (true, false);
                state.containers.iter_mut().for_each(|c| (c.running, c.ready) = (false, false));
            }
            self.count_replicas(step, &mut event, Some(&earlier));
            self.record_pod(step, event, Some(&earlier), None);
        }
    }

    pub(super) fn record_pod(
        &mut self,
        step: &mut Step,
        mut event: Event,
        earlier: Option<&Event>,
        changed: Option<Timestamp>,
    ) {
        stamp(&mut event, earlier, changed, step.now);
        step.inventory.pods.put(&event);
        self.journal.push(event.clone());
        if state_of(&event).is_some_and(|state| state.deleted) {
            self.journal.forget(&event);
        }
    }

    pub(super) fn take_event(&mut self, step: &mut Step, source: &core::Event) {
        let event = step.inventory.kubernetes_event(source);
        // The pod's status says the same, unless a postStart hook keeps the kubelet from updating it.
        let has_hook = event.container_spec().is_some_and(|spec| spec.has_post_start);
        if source.reason.as_deref() == Some("Started") && !has_hook {
            return;
        }
        // A pod's status does not show a volume or a sandbox that fails.
        let has_failed = source.reason.as_ref().is_some_and(|it| it.starts_with("Failed"));
        if has_failed && let Some(pod) = &event.pod {
            self.follow_services_of(step, pod);
        }
        let writer = source.source.as_ref().and_then(|source| source.host.as_deref());
        let correction = writer.and_then(|node| step.correction(node));
        let event = step.on_our_clock(event, correction);
        self.note_skipped_run(step, &event);
        self.journal.push(event);
    }
}
