//! The cluster's events on their way to the store, and the states that are there already.

use std::collections::{BTreeMap, BTreeSet};

use probelight_proto::{
    Duration, Timestamp,
    v1::{Event, ObjectRef, WorkloadStatus, event::Detail},
};
use prost::Message as _;

use super::id;

/// The kinds of event that have a [`state_name`].
pub const STATE_KINDS: [&str; 8] = [
    "pod_state",
    "service_state",
    "hook",
    "network_policy",
    "node_state",
    "agent_state",
    "workload_status",
    "claim_state",
];

/// Names the thing whose whole state an event gives, if it gives one.
pub fn state_name(event: &Event) -> Option<String> {
    let path = |object: &Option<ObjectRef>| {
        object.as_ref().map(|object| format!("{}/{}", object.namespace, object.name))
    };
    Some(match event.detail.as_ref()? {
        Detail::PodState(_) => format!("pod/{}", event.pod.as_ref()?.uid),
        Detail::ServiceState(state) => format!("service/{}", path(&state.service)?),
        Detail::Hook(hook) => {
            format!("hook/{}{}/{}", hook.kind, path(&hook.configuration)?, hook.name)
        }
        Detail::NetworkPolicy(state) => format!("policy/{}", path(&state.policy)?),
        Detail::WorkloadStatus(WorkloadStatus { workload, .. }) => {
            format!("workload/{}/{}", workload.as_ref()?.kind, path(workload)?)
        }
        Detail::ClaimState(state) => format!("claim/{}", path(&state.claim)?),
        Detail::NodeState(_) => format!("node/{}", event.node),
        Detail::AgentState(_) => format!("agent/{}", event.node),
        _ => return None,
    })
}

#[derive(Default)]
pub struct Journal {
    /// The latest event about each object but pods, by its state's name.
    states: BTreeMap<String, Event>,
    events: Vec<Event>,
    forget: BTreeSet<String>,
}

impl Journal {
    /// Takes in a state that an earlier process recorded.
    pub(super) fn restore(&mut self, name: String, event: Event) {
        self.states.insert(name, event);
    }

    /// The recorded states whose names begin with a prefix.
    pub(super) fn states<'a>(
        &'a self,
        prefix: &'a str,
    ) -> impl Iterator<Item = (&'a String, &'a Event)> {
        self.states.range(prefix.to_owned()..).take_while(move |(name, _)| name.starts_with(prefix))
    }

    /// What was last recorded of the object that this event is about.
    pub(super) fn earlier(&self, event: &Event) -> Option<&Event> {
        self.states.get(&state_name(event)?)
    }

    /// Records a state unless it is the one on record. `changed` is given where the change may have
    /// happened a while ago.
    pub(super) fn state(&mut self, mut event: Event, changed: Option<Timestamp>, now: Timestamp) {
        let earlier = self.earlier(&event);
        if earlier.is_some_and(|earlier| earlier.detail == event.detail) {
            return;
        }
        stamp(&mut event, earlier, changed, now);
        self.states.extend(state_name(&event).map(|name| (name, event.clone())));
        self.push(event);
    }

    /// The object that this event is about is gone, so its last state may age out of the store.
    pub(super) fn forget(&mut self, event: &Event) {
        let name = state_name(event).unwrap_or_default();
        self.states.remove(&name);
        self.forget.insert(name);
        if let Some(Detail::NodeState(_)) = event.detail {
            let agent =
                Event { detail: Some(Detail::AgentState(Default::default())), ..event.clone() };
            self.forget.extend(state_name(&agent));
        }
    }

    pub(super) fn push(&mut self, mut event: Event) {
        event.namespace = event.home_namespace().into();
        if let Some(name) = state_name(&event) {
            self.forget.remove(&name);
        }
        self.events.push(event);
    }

    /// The events to store, and the names of the states that need no longer be kept.
    pub fn take(&mut self) -> (Vec<Event>, Vec<String>) {
        (std::mem::take(&mut self.events), std::mem::take(&mut self.forget).into_iter().collect())
    }
}

/// Gives a state's event its time and its ID. The ID follows from the state before, so that a
/// return to an earlier state is a new event.
pub(super) fn stamp(
    event: &mut Event,
    earlier: Option<&Event>,
    changed: Option<Timestamp>,
    now: Timestamp,
) {
    // Readers order states by time, so two of one object never share one.
    let floor = earlier.map(|earlier| earlier.at() + Duration::from_nanos(1_000));
    let changed = changed.filter(|changed| floor.is_none_or(|floor| *changed > floor));
    event.time = Some(changed.unwrap_or(now).min(now)).max(floor);
    let earlier_id = earlier.map_or("", |earlier| &earlier.id);
    event.id = id([earlier_id.as_bytes(), &event.encode_to_vec()]);
}
