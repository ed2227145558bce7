//! A bounded set of facts that holds the same ones whatever order they come in.

use probelight_proto::{Timestamp, v1::Event};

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

/// The earliest `FIRST` facts and the latest `LAST`, oldest first.
#[derive(Clone, Debug)]
pub(crate) struct Window<T, const FIRST: usize, const LAST: usize>(Vec<Fact<T>>);

impl<T, const FIRST: usize, const LAST: usize> Default for Window<T, FIRST, LAST> {
    fn default() -> Self {
        Self(Vec::new())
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
}

impl<T, const FIRST: usize, const LAST: usize> std::ops::Deref for Window<T, FIRST, LAST> {
    type Target = [Fact<T>];

    fn deref(&self) -> &[Fact<T>] {
        &self.0
    }
}
