//! The incident that a row links to.

use std::{collections::HashMap, hash::Hash};

use probelight_proto::{Timestamp, v1::Incident};

use super::MAX_FOLLOWED;

/// For each key, the incident that failed last.
#[derive(Default)]
pub(super) struct Latest<K>(HashMap<K, (Option<Timestamp>, String)>);

impl<K: Eq + Hash> Latest<K> {
    pub(super) fn add(&mut self, key: K, incident: &Incident) {
        if !incident.withdrawn && (self.0.len() < MAX_FOLLOWED || self.0.contains_key(&key)) {
            let known = self.0.entry(key).or_default();
            *known = std::mem::take(known).max((incident.last_seen, incident.id.clone()));
        }
    }

    /// Empty if there is none.
    pub(super) fn id(&self, key: &K) -> String {
        self.0.get(key).map(|(_, id)| id.clone()).unwrap_or_default()
    }
}
