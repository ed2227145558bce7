//! Tells sinks of incidents: Kubernetes Events, HTTP webhooks and OTLP collectors.
//!
//! Each sink has a runner of its own, so a dead one holds up no other. The runner follows the store
//! from a cursor, its [`outbox`] says which messages are due, and what was delivered is stored before
//! the next message about it goes out. So a message can be repeated after a crash, and never lost.

mod events;
mod http;
mod message;
mod otlp;
mod outbox;
mod record;
mod route;
mod slack;
#[cfg(test)]
mod tests;

use std::{convert::Infallible, time::Duration};

use futures::{StreamExt as _, stream::FuturesUnordered};
use probelight_proto::{
    Timestamp,
    v1::{Filter, Notification},
};
use tokio::time::{Instant, MissedTickBehavior, interval};

pub(crate) use self::events::Events;
pub use self::http::HttpSink;
use self::{
    outbox::{Due, Outbox},
    record::Record,
    route::Route,
};
use crate::{
    cluster::Resource,
    lock, mutes,
    state::State,
    store::{StoreError, patiently},
};

const TICK: Duration = Duration::from_secs(1);
/// The record is saved this often even if unchanged, or retention would remove its note.
const SAVE_INTERVAL: Duration = Duration::from_secs(60);
/// How many messages to one sink may wait for an answer at once.
const MAX_IN_FLIGHT: usize = 64;
const IDS_PER_QUERY: usize = 200;

/// Somewhere that messages go.
pub(crate) trait Sink: Sync {
    fn route(&self) -> Route;

    /// An error is shown to every reader of the status.
    fn send(&self, message: &Notification) -> impl Future<Output = Result<(), String>> + Send;
}

/// Ends only if the store fails for good.
pub(crate) async fn run(state: &State, sink: impl Sink) -> Result<Infallible, StoreError> {
    // Annotations mute incidents, and Events go on objects.
    let objects = [Resource::Pods, Resource::Services, Resource::Namespaces, Resource::Nodes];
    state.cluster.tried(&[&objects[..], &Resource::WORKLOADS].concat()).await;
    let route = sink.route();
    let mut runner = patiently(|| Runner::start(state, route.clone())).await?;
    let (mut tick, mut in_flight) = (interval(TICK), FuturesUnordered::new());
    tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (sink, mut save_due) = (&sink, Instant::now());
    loop {
        tokio::select! {
            _ = tick.tick() => {
                // The store reports its own failures, and the next tick tries again.
                let room = route.per_second.min(MAX_IN_FLIGHT - in_flight.len());
                for due in runner.next(room).await.unwrap_or_default() {
                    in_flight.push(async move { (sink.send(&due.message).await, due) });
                }
            }
            Some((outcome, due)) = in_flight.next() => runner.finish(&due, outcome),
        }
        lock(&state.sinks).insert(route.name.clone(), runner.outbox.status());
        if runner.outbox.is_unsaved || Instant::now() >= save_due {
            let record = runner.outbox.record(runner.position, Timestamp::now());
            let saved = state.store.write_note(&Record::note(&route.name), record).await;
            (runner.outbox.is_unsaved, save_due) = (saved.is_err(), Instant::now() + SAVE_INTERVAL);
        }
    }
}

struct Runner<'a> {
    state: &'a State,
    outbox: Outbox,
    /// The number of the last change to an incident that the outbox has learnt.
    position: i64,
}

impl<'a> Runner<'a> {
    async fn start(state: &'a State, route: Route) -> Result<Self, StoreError> {
        let head = state.store.read_head().await?;
        let stored = state.store.note::<Record>(&Record::note(&route.name)).await?;
        // A new sink is told of what is open, and not of the past.
        let record = stored
            .filter(Record::is_readable)
            .unwrap_or_else(|| Record::new(head.last_incident, Timestamp::now()));
        let mut runner =
            Self { state, position: record.cursor, outbox: Outbox::new(route, record) };
        runner.learn(&Filter { open_only: true, ..Default::default() }, 0).await?;
        Ok(runner)
    }

    /// Shows the outbox every incident that changed after a number, and returns the number reached.
    async fn learn(&mut self, filter: &Filter, after: i64) -> Result<i64, StoreError> {
        self.state.store.each_incident(filter, after, |incident| self.outbox.learn(incident)).await
    }

    /// Reads on, and takes at most so many of the messages that are due.
    async fn next(&mut self, room: usize) -> Result<Vec<Due>, StoreError> {
        if self.state.store.head().last_incident > self.position {
            self.position = self.learn(&Filter::default(), self.position).await?;
        }
        while let missing @ [_, ..] = &self.outbox.missing()[..] {
            for ids in missing.chunks(IDS_PER_QUERY) {
                let named = Filter { incident_ids: ids.to_vec(), ..Default::default() };
                let found = self.state.store.all_incidents(&named).await?;
                self.outbox.supply(ids, found);
            }
        }
        let (now, mut taken) = (Timestamp::now(), Vec::new());
        for due in self.outbox.due(now) {
            if due.may_be_muted && self.is_muted(&due).await {
                self.outbox.mute(&due, now);
            } else if taken.len() < room {
                self.outbox.begin(&due);
                taken.push(due);
            }
        }
        Ok(taken)
    }

    /// Its first cause is muted, or else all that the sink would be shown of it is.
    async fn is_muted(&self, due: &Due) -> bool {
        let first_cause = self.outbox.incident(&due.message.first_cause_id);
        if let Some(first_cause) = first_cause
            && mutes::until(self.state, first_cause).await.is_some()
        {
            return true;
        }
        let (inventory, now) = (self.state.cluster.inventory(), Timestamp::now());
        let mut shown = due.message.incident.iter().chain(&due.message.symptoms);
        due.message.more_symptoms == 0 && shown.all(|it| inventory.muted_until(it, now).is_some())
    }

    fn finish(&mut self, due: &Due, outcome: Result<(), String>) {
        let before = self.outbox.status();
        match &outcome {
            Err(error) if *error != before.error => {
                tracing::warn!("cannot notify sink {}: {error}", before.name);
            }
            _ => {}
        }
        self.outbox.finish(due, outcome, Timestamp::now());
    }
}
