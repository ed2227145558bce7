//! Turns what the watches report into events.
//!
//! It compares what is with what is on record, so a relist or a restart doubles nothing, and
//! whatever changed unseen comes out as it would have then.

mod pods;
mod replicas;
mod shortages;
mod states;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use k8s_openapi::api::core::v1 as core;
use probelight_proto::{
    Duration, Timestamp,
    v1::{Event, Gap, GapReason, event::Detail},
};

use self::replicas::WorkloadName;
use super::{
    id,
    inventory::{Inventory, SkippedRun},
    journal::Journal,
    objects::{Key, Object, PodFacts, Resource, Seen},
};

/// Services that are recorded only because a connection to them, or a pod of theirs, failed.
const MAX_DIALLED_SERVICES: usize = 5_000;
/// Beyond these, the oldest is recorded without its pod.
const MAX_WAITING_EVENTS: usize = 4_096;
/// A shorter break is no gap worth the name.
const SHORTEST_GAP: Duration = Duration::from_secs(2);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

/// What a watch reports.
pub enum Change {
    /// Every object follows, and then `Listed`.
    Listing,
    Applied(Seen),
    Deleted(Seen),
    /// Whatever did not come since `Listing` is gone.
    Listed,
    /// It goes on from where it was before it went down.
    Resumed,
    Down {
        forbidden: bool,
        cause: String,
    },
}

/// How one watch is doing.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum WatchState {
    #[default]
    Starting,
    Up,
    Down(String),
    Forbidden,
}

/// What the recorder works with while it takes in one change.
pub struct Step<'a> {
    pub inventory: &'a mut Inventory,
    pub now: Timestamp,
    /// The aggregator's clock less a node's.
    pub clock_offset: &'a dyn Fn(&str) -> Duration,
}

#[derive(Default)]
pub struct Recorder {
    pub journal: Journal,
    pub watches: BTreeMap<Resource, WatchState>,
    /// Something that agents are told of may have changed.
    pub watch_list_is_stale: bool,
    /// The Services that are recorded, with the ports on which an API server failed to reach them.
    pub services: BTreeMap<Key, BTreeSet<u32>>,
    named_services: BTreeSet<Key>,
    /// By node: when it was last heard.
    pub silent_agents: BTreeMap<String, Timestamp>,
    listings_begun: BTreeMap<Resource, u64>,
    being_listed: BTreeSet<Resource>,
    /// Kubernetes Events that wait for the pods to be listed, since each is joined to its pod.
    waiting_events: VecDeque<Box<core::Event>>,
    /// Pods with no node that came before their workload said which revision is its latest. Nothing
    /// else may change on them, so they are taken in again once it has.
    early_pods: VecDeque<PodFacts>,
    /// Since when pods have not been watched, unless they are or never were.
    blind_since: Option<Timestamp>,
    /// Every pod made after this is on record from its start.
    pub(super) watched_since: Option<Timestamp>,
    /// Workloads whose ready pods could not be counted during a listing, each with a pod's UID.
    uncounted: BTreeMap<WorkloadName, String>,
    next_sweep: Timestamp,
}

impl Recorder {
    /// `watched_until` is when an earlier process last knew that it saw everything.
    pub fn new(watched_until: Option<Timestamp>) -> Self {
        Self {
            watches: Resource::all().map(|resource| (resource, WatchState::Starting)).collect(),
            blind_since: watched_until,
            watched_since: watched_until,
            ..Self::default()
        }
    }

    /// Takes in a state that an earlier process recorded.
    pub fn restore(&mut self, inventory: &mut Inventory, name: String, event: Event) {
        match &event.detail {
            Some(Detail::PodState(_)) => return inventory.pods.put(&event),
            Some(Detail::AgentState(_)) => return,
            Some(Detail::ServiceState(state)) => {
                inventory.note_addresses(state);
                inventory.service_history.restore(state, event.at());
                self.services.extend(state.service.iter().map(|s| (s.into(), BTreeSet::new())));
            }
            // The Event that showed it may have expired since.
            Some(Detail::WorkloadStatus(status))
                if let Some(run) = &status.run
                    && run.is_behind =>
            {
                let (at, is_for_active_run) = (event.at(), run.is_active);
                let skip = SkippedRun { first: at, at, is_for_active_run };
                inventory
                    .skipped_runs
                    .extend(status.workload.as_ref().map(|own| (own.into(), skip)));
            }
            _ => {}
        }
        self.journal.restore(name, event);
    }

    /// Records this Service from now on.
    pub fn follow(&mut self, step: &mut Step, service: Key, api_server_port: Option<u32>) {
        let is_new = !self.services.contains_key(&service);
        if is_new && self.services.len() >= self.named_services.len() + MAX_DIALLED_SERVICES {
            return;
        }
        let ports = self.services.entry(service.clone()).or_default();
        self.watch_list_is_stale |= api_server_port.is_some_and(|port| ports.insert(port));
        if is_new {
            self.record_services(step, vec![service], false);
        }
    }

    pub fn apply(&mut self, step: &mut Step, resource: Resource, change: Change) {
        if step.now >= self.next_sweep {
            self.next_sweep = step.now + SWEEP_INTERVAL;
            self.forget_gone_services(step);
            step.inventory.forget_deleted_services(step.now);
            step.inventory.mutes.forget_ended(step.now);
        }
        match change {
            Change::Listing => {
                *self.listings_begun.entry(resource).or_default() += 1;
                self.being_listed.insert(resource);
                self.early_pods.retain(|_| resource != Resource::Pods);
            }
            Change::Applied(seen) => self.take_object(step, resource, seen, false),
            Change::Deleted(seen) => self.take_object(step, resource, seen, true),
            Change::Listed => self.finish_listing(step, resource),
            Change::Resumed => self.come_up(step, resource),
            Change::Down { forbidden, cause } => {
                let state = if forbidden { WatchState::Forbidden } else { WatchState::Down(cause) };
                let was_up = self.watches.insert(resource, state) == Some(WatchState::Up);
                if was_up && resource == Resource::Pods {
                    self.blind_since = Some(step.now);
                }
                // What waited for this resource must go on without it.
                if forbidden {
                    self.record_everything(step);
                }
            }
        }
        let room = if self.is_settled(Resource::Pods) { 0 } else { MAX_WAITING_EVENTS };
        while self.waiting_events.len() > room
            && let Some(event) = self.waiting_events.pop_front()
        {
            self.take_event(step, &event);
        }
    }

    /// Whether what the inventory holds of this resource is whole and current.
    pub fn is_current(&self, resource: Resource) -> bool {
        self.watches[&resource] == WatchState::Up && !self.being_listed.contains(&resource)
    }

    /// Whether it is current, or there is no use in waiting for that.
    pub fn is_settled(&self, resource: Resource) -> bool {
        self.is_current(resource) || self.watches[&resource] == WatchState::Forbidden
    }

    fn take_object(&mut self, step: &mut Step, resource: Resource, seen: Seen, deleted: bool) {
        let is_live = !self.being_listed.contains(&resource);
        let listing = self.listings_begun.get(&resource).copied().unwrap_or_default();
        let key = seen.key.clone();
        let workload = Resource::WORKLOADS.contains(&resource).then(|| key.to_ref(resource.kind()));
        let wanted = |step: &Step| Some(step.inventory.workload(workload.as_ref()?)?.status.wanted);
        let wanted_before = wanted(step);
        // Once a Job is gone, nothing says whose it was.
        let owner_before = step.inventory.scheduled_by(key.to_ref(resource.kind()));
        let is_news = match seen.object {
            Object::Event(event) => return self.waiting_events.push_back(event),
            Object::Pod(pod) => {
                let changed = seen.changed.filter(|_| !is_live);
                self.hold_if_early(step, &pod, deleted);
                self.take_pod(step, *pod, changed, listing, deleted)
            }
            _ if deleted => {
                step.inventory.remove(resource, &key);
                true
            }
            _ => step.inventory.put(resource, seen, listing, is_live.then_some(step.now)),
        };
        if is_news && is_live {
            self.record_change(step, resource, &key);
            let owner = step.inventory.scheduled_by(owner_before);
            self.record_shortage(step, resource, &owner);
        }
        if let Some(workload) = workload.as_ref().filter(|_| is_news) {
            self.retake_early_pods(step, workload);
        }
        let is_scaled = is_live && !deleted && wanted(step) != wanted_before;
        if let Some(workload) = workload.filter(|_| is_scaled) {
            self.record_scaling(step, &workload);
        }
    }

    fn finish_listing(&mut self, step: &mut Step, resource: Resource) {
        let listing = self.listings_begun.get(&resource).copied().unwrap_or_default();
        self.being_listed.remove(&resource);
        step.inventory.keep_only(resource, listing);
        if resource == Resource::Pods {
            self.record_vanished_pods(step, listing);
        }
        self.come_up(step, resource);
    }

    fn come_up(&mut self, step: &mut Step, resource: Resource) {
        self.watches.insert(resource, WatchState::Up);
        if resource == Resource::Pods {
            self.watched_since.get_or_insert(step.now);
            if let Some(since) = self.blind_since.take().filter(|t| step.now - *t >= SHORTEST_GAP) {
                self.journal.push(watch_gap(since, step.now));
            }
        }
        self.count_listed_workloads(step);
        self.record_shortages(step, resource);
        self.record_everything(step);
    }
}

fn watch_gap(since: Timestamp, now: Timestamp) -> Event {
    let gap = Gap {
        reason: GapReason::WatchDown.into(),
        since: Some(since),
        detail: "A change that came and went meanwhile may be missing.".into(),
        ..Default::default()
    };
    let id = id(["watch-down", &since.to_string(), &now.to_string()]);
    Event { id, time: Some(now), detail: Some(Detail::Gap(gap)), ..Default::default() }
}
