//! A bounded set of facts that holds the same ones whatever order they come in.

use std::{collections::HashMap, hash::Hash, ops::Deref};

use probelight_proto::{
    Duration, Timestamp,
    v1::{Event, Pod},
};
use thin_vec::ThinVec;

/// The most keys in a map of windows.
pub(crate) const MAX_KEYS: usize = 10_000;

/// How far back from the newest stored event a new [`crate::Diagnoser`] must be told what happened.
///
/// It also needs the incidents that were open in that time, the events that those rest on, and the
/// latest state of each hook, Service, NetworkPolicy, agent and node.
pub const REPLAY_WINDOW: Duration = Duration::from_secs(30 * 60);

/// What one event said.
#[derive(Clone, Debug)]
pub(crate) struct Fact<T> {
    pub(crate) at: Timestamp,
    pub(crate) id: String,
    pub(crate) what: T,
}

impl<T> Fact<T> {
    pub(crate) fn new(event: &Event, what: T) -> Self {
        Self { at: event.at(), id: event.id.clone(), what }
    }

    fn order(&self) -> (Timestamp, &str) {
        (self.at, &self.id)
    }
}

/// The earliest `FIRST` facts and the latest `LAST`, oldest first. Each pod has some twenty, nearly
/// all empty, and an empty one takes a single word.
#[derive(Clone, Debug)]
pub(crate) struct Window<T, const FIRST: usize, const LAST: usize>(ThinVec<Fact<T>>);

impl<T, const FIRST: usize, const LAST: usize> Default for Window<T, FIRST, LAST> {
    fn default() -> Self {
        Self(ThinVec::new())
    }
}

impl<T, const FIRST: usize, const LAST: usize> Window<T, FIRST, LAST> {
    /// Adds a fact unless it is there already. Returns the one that no longer fits.
    pub(crate) fn insert(&mut self, fact: Fact<T>) -> Option<Fact<T>> {
        let place = self.0.binary_search_by(|held| held.order().cmp(&fact.order())).err()?;
        // Most windows hold one or two facts, and there is one for every failing container.
        self.0.reserve_exact(1);
        self.0.insert(place, fact);
        (self.0.len() > FIRST + LAST).then(|| self.0.remove(FIRST))
    }

    pub(crate) fn keep_latest(&mut self, count: usize) {
        self.0.drain(..self.0.len().saturating_sub(count));
    }
}

impl<T, const FIRST: usize, const LAST: usize> Deref for Window<T, FIRST, LAST> {
    type Target = [Fact<T>];

    fn deref(&self) -> &[Fact<T>] {
        &self.0
    }
}

/// A sentence, and the event that it rests on.
pub(crate) struct Note {
    pub(crate) text: String,
    pub(crate) event_id: String,
}

/// Adds a fact under a key. When the map has [`MAX_KEYS`], its staler half goes.
pub(crate) fn add<K: Eq + Hash, T, const FIRST: usize, const LAST: usize>(
    map: &mut HashMap<K, Window<T, FIRST, LAST>>,
    key: K,
    fact: Fact<T>,
) {
    map.entry(key).or_default().insert(fact);
    if map.len() > MAX_KEYS {
        let latest = |window: &Window<T, FIRST, LAST>| window.last().map(|last| last.at);
        let mut times: Vec<_> = map.values().map(latest).collect();
        let (_, &mut median, _) = times.select_nth_unstable(MAX_KEYS / 2);
        map.retain(|_, window| latest(window) > median);
    }
}

/// An event's detail, with where it was seen.
#[derive(Clone, Debug)]
pub(crate) struct Seen<T> {
    pub(crate) node: String,
    pub(crate) pod: Option<Pod>,
    pub(crate) detail: T,
}

impl<T> Deref for Seen<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.detail
    }
}

pub(crate) fn seen<T>(event: &Event, detail: T) -> Fact<Seen<T>> {
    Fact::new(event, Seen { node: event.node.clone(), pod: event.pod.clone(), detail })
}
