//! Tells sinks of incidents: Kubernetes Events, HTTP webhooks and OTLP collectors.
//!
//! Each sink has a runner of its own, so a dead one holds up no other. The runner follows the store
//! from a cursor, its [`outbox`] says which messages are due, and what was delivered is stored before
//! the next message about it goes out. So a message can be repeated after a crash, and never lost.

mod answer;
mod events;
mod failure;
mod http;
mod message;
mod otlp;
mod outbox;
mod record;
mod route;
mod slack;
#[cfg(test)]
mod tests;

use std::{collections::HashSet, convert::Infallible, time::Duration};

use futures::{StreamExt as _, stream::FuturesUnordered};
use probelight_proto::{
    Timestamp,
    v1::{Filter, Incident, Notification},
};
use prost::Message as _;
use tokio::time::{Instant, MissedTickBehavior, interval};

pub(crate) use self::events::Events;
pub use self::http::HttpSink;
use self::{
    failure::{Failure, Fault},
    outbox::{Due, Outbox},
    record::Record,
    route::Route,
};
use crate::{
    cluster::Resource,
    lock, mutes,
    state::State,
    store::{StoreError, patiently},
    storms::may_be_storm,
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

    fn send(&self, message: &Notification) -> impl Future<Output = Result<(), Failure>> + Send;
}

/// Ends only if the store fails for good.
pub(crate) async fn run(state: &State, sink: impl Sink) -> Result<Infallible, StoreError> {
    // Annotations mute incidents, and Events go on objects.
    let objects = [Resource::Pods, Resource::Services, Resource::Namespaces, Resource::Nodes];
    state.cluster.tried(&[&objects[..], &Resource::WORKLOADS, &Resource::BATCH].concat()).await;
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
            let note = Record::note(&route.name);
            lock(&state.sink_records).insert(note.clone(), record.encode_to_vec());
            let saved = state.store.write_note(&note, record).await;
            (runner.outbox.is_unsaved, save_due) = (saved.is_err(), Instant::now() + SAVE_INTERVAL);
        }
    }
}

/// A database that went back has also forgotten what the sinks were told. The runners knew.
pub(crate) async fn save_records_again(state: &State) {
    let records = std::mem::take(&mut *lock(&state.sink_records));
    for (note, bytes) in records {
        if let Ok(record) = Record::decode(&bytes[..]) {
            // If this fails, messages are repeated.
            drop(state.store.write_note(&note, &record).await);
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
        let new = || Record::new(&head.id, head.last_incident, Timestamp::now());
        let mut record = stored.filter(Record::is_readable).unwrap_or_else(new);
        // Once the database has gone back, the cursor's number may have been given out again.
        let is_void = record.history != head.id;
        let lately =
            Filter { since: Some(Timestamp::from_secs(record.horizon)), ..Default::default() };
        record.history = head.id;
        if is_void {
            record.cursor = 0;
        }
        let mut runner =
            Self { state, position: record.cursor, outbox: Outbox::new(route, record) };
        if is_void {
            runner.position = runner.learn(&lately, 0).await?;
        }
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
        let mut muted_storms = HashSet::new();
        let storms: Vec<_> = self.outbox.incidents().filter(|known| may_be_storm(known)).collect();
        for storm in storms {
            if mutes::until(self.state, storm).await?.is_some() {
                muted_storms.insert(storm.id.clone());
            }
        }
        let (inventory, now) = (self.state.cluster.inventory(), Timestamp::now());
        let is_muted = |incident: &Incident| {
            muted_storms.contains(&incident.id)
                || mutes::own(&inventory.mutes, incident, now).is_some()
        };
        Ok(self.outbox.due(now, room, is_muted))
    }

    fn finish(&mut self, due: &Due, outcome: Result<(), Failure>) {
        let before = self.outbox.status();
        match &outcome {
            Err(Failure { fault: Fault::Refused, error }) => {
                tracing::warn!("sink {} refused message {}: {error}", before.name, due.message.id);
            }
            Err(Failure { error, .. }) if *error != before.error => {
                tracing::warn!("cannot notify sink {}: {error}", before.name);
            }
            _ => {}
        }
        self.outbox.finish(due, outcome, Timestamp::now());
    }
}
