//! Pure functions from events to incidents: no I/O and no clock.
//!
//! Each family of causes keeps the facts about its subjects and drafts their incidents. The book
//! gives the drafts their IDs and revisions. Facts are kept in sets ordered by time, so the order
//! in which events arrive, and how often, makes no difference.

#![forbid(unsafe_code)]

mod book;
mod finding;
mod fixes;
pub mod lint;
pub mod mentions;
mod patch;
mod probes;
mod spec;
mod storms;
mod surroundings;
mod timers;
mod webhooks;
mod window;
mod wire;
mod words;

use std::{borrow::Borrow, collections::HashMap};

use probelight_proto::{
    Duration, Timestamp,
    v1::{Event, Incident, Warning},
};

use crate::{
    book::Book, probes::Probes, storms::Storms, surroundings::Surroundings, webhooks::Webhooks,
};

/// How far back from the newest stored event a new [`Diagnoser`] must be told what happened.
///
/// It also needs the incidents that were open in that time, the events that those rest on, and the
/// latest state of each hook, Service, NetworkPolicy, agent and node.
pub const REPLAY_WINDOW: Duration = Duration::from_secs(30 * 60);

/// Turns a stream of events into a stream of incidents.
#[derive(Default)]
pub struct Diagnoser {
    book: Book,
    surroundings: Surroundings,
    probes: Probes,
    storms: Storms,
    webhooks: Webhooks,
}

impl Diagnoser {
    /// Carries on from earlier incidents, which keep their IDs, revisions and counts. Observe all
    /// that is replayed before the first call of [`Self::evaluate`].
    pub fn new(earlier: impl IntoIterator<Item = Incident>) -> Self {
        Self { book: Book::new(earlier), ..Self::default() }
    }

    /// Takes in one event. It may be late, out of order or a duplicate.
    pub fn observe(&mut self, event: &Event) {
        self.surroundings.observe(event);
        self.probes.observe(event);
        self.webhooks.observe(event);
    }

    /// The incidents that are new or changed. It looks only at subjects that had events or whose
    /// timers are due, so it can be called several times a second.
    pub fn evaluate(&mut self, now: Timestamp) -> Vec<Incident> {
        let news = self.surroundings.take_news();
        self.probes.evaluate(now, &news, &self.surroundings, &mut self.book);
        self.storms.evaluate(now, &news, &self.surroundings, &mut self.book);
        self.webhooks.evaluate(now, &self.surroundings, &mut self.book);
        self.book.take_changes(now)
    }

    /// How many events were left out because too many hooks or Services are followed already.
    pub fn unheeded(&self) -> u64 {
        self.webhooks.unheeded()
    }

    /// What has not failed yet, but is close.
    pub fn warnings(&self, now: Timestamp) -> Vec<Warning> {
        let mut warnings = self.probes.warnings(now);
        warnings.extend(self.webhooks.warnings(now));
        warnings.sort_by_cached_key(|warning| {
            let subject = warning.subject.clone().unwrap_or_default();
            (subject.namespace, subject.name, subject.container, warning.code.clone())
        });
        warnings
    }
}

/// Every incident that these events and earlier incidents amount to, oldest first.
pub fn diagnose(
    events: impl IntoIterator<Item = impl Borrow<Event>>,
    earlier: impl IntoIterator<Item = Incident>,
    now: Timestamp,
) -> Vec<Incident> {
    let mut all: HashMap<_, _> =
        earlier.into_iter().map(|incident| (incident.id.clone(), incident)).collect();
    let mut diagnoser = Diagnoser::new(all.values().cloned());
    for event in events {
        diagnoser.observe(event.borrow());
    }
    all.extend(diagnoser.evaluate(now).into_iter().map(|incident| (incident.id.clone(), incident)));
    let mut incidents: Vec<_> = all.into_values().collect();
    incidents.sort_by(|a, b| (a.opened, &a.id).cmp(&(b.opened, &b.id)));
    incidents
}
