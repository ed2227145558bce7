//! The cluster's events on their way to the store, and the states that are there already.

use std::collections::{BTreeMap, BTreeSet};

use probelight_proto::{
    Duration, Timestamp,
    v1::{Event, event::Detail},
};
use prost::Message as _;

use super::id;
use crate::store::{Append, state_name};

#[derive(Default)]
pub(super) struct Journal {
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
        state_name(&event).inspect(|name| _ = self.forget.remove(name));
        self.events.push(event);
    }

    /// What there is to store.
    pub(super) fn take(&mut self) -> Append {
        let forget = std::mem::take(&mut self.forget).into_iter().collect();
        Append { events: std::mem::take(&mut self.events), forget, ..Default::default() }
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
