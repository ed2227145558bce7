//! The state in which each object and each agent entered a window.
//!
//! States are recorded only when they change. Without these, an export would lack every object that
//! stayed the same throughout its window, and the count from which a pod's restarts rose.

use std::collections::BTreeMap;

use anyhow::Result;
use probelight_facts::cluster::{STATE_KINDS, state_name};
use probelight_proto::{
    Timestamp,
    v1::{Event, Feed, Filter, event::Detail, subscribe_response::Item},
};
use prost::Message as _;

use crate::source::{Source, history};

/// By the state's name. It holds one entry for each object in the history.
#[derive(Default)]
pub struct OpeningStates(BTreeMap<String, Latest>);

struct Latest {
    time: Timestamp,
    /// An event takes several times less memory encoded. `None` if the object was deleted.
    encoded: Option<Vec<u8>>,
}

impl OpeningStates {
    pub async fn read(source: &Source, window: &Filter) -> Result<Self> {
        let mut states = Self::default();
        if window.since.is_none() {
            return Ok(states);
        }
        let kinds = STATE_KINDS.map(String::from).into();
        let before = Filter { since: None, until: window.since, kinds, ..window.clone() };
        let take = |item| {
            if let Item::Event(event) = item {
                states.observe(&event);
            }
            Ok(())
        };
        source.stream(history(Feed::Events, before, 0), take).await?;
        Ok(states)
    }

    fn observe(&mut self, event: &Event) {
        let Some(name) = state_name(event) else { return };
        if self.0.get(&name).is_none_or(|known| known.time <= event.at()) {
            let encoded = (!is_deletion(event)).then(|| event.encode_to_vec());
            self.0.insert(name, Latest { time: event.at(), encoded });
        }
    }

    pub fn into_events(self) -> impl Iterator<Item = Result<Event>> {
        let is_deleted = |name: &str| self.0.get(name).is_some_and(|state| state.encoded.is_none());
        // An agent has no event for its own end: it goes with its node.
        let outlives_node = |name: &str| {
            name.strip_prefix("agent/").is_some_and(|node| is_deleted(&format!("node/{node}")))
        };
        let is_wanted: Vec<_> = self.0.keys().map(|name| !outlives_node(name)).collect();
        let wanted = self.0.into_values().zip(is_wanted).filter(|(_, is_wanted)| *is_wanted);
        wanted.filter_map(|(state, _)| state.encoded).map(|bytes| Ok(Event::decode(&bytes[..])?))
    }
}

fn is_deletion(event: &Event) -> bool {
    match &event.detail {
        Some(Detail::PodState(state)) => state.deleted,
        Some(Detail::Hook(hook)) => hook.deleted,
        Some(Detail::NetworkPolicy(state)) => state.deleted,
        Some(Detail::NodeState(state)) => state.deleted,
        Some(Detail::WorkloadStatus(status)) => status.is_complete(),
        Some(Detail::ClaimState(state)) => state.is_settled(),
        // A hook may still call a Service that does not exist, so that state is news too.
        _ => false,
    }
}
