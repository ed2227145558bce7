//! One suite for both engines, and then what is true of each alone.

mod postgres_only;
mod sqlite_only;
mod suite;
mod upgrades;

use probelight_facts::Matcher;
use probelight_proto::v1::{Event, Filter, GapReason, Incident, event::Detail};
use serde_json::{Value, json};

use super::*;

macro_rules! for_both_engines {
    ($($test:ident,)*) => {
        mod on_sqlite {$(
            #[tokio::test]
            async fn $test() {
                let dir = tempfile::tempdir().unwrap();
                let store = super::Store::open_sqlite(dir.path(), Default::default()).await;
                super::suite::$test(store.unwrap()).await;
            }
        )*}
        mod on_postgres {$(
            #[tokio::test]
            async fn $test() {
                let Some(server) = probelight_rig::postgres::Postgres::start() else { return };
                let store = super::Store::open_postgres(&server.url(), None, Default::default()).await;
                super::suite::$test(store.unwrap()).await;
            }
        )*}
    };
}

for_both_engines! {
    an_event_is_stored_once_and_a_mark_only_rises,
    a_scan_finds_what_the_filter_passes_in_either_direction,
    incidents_come_back_in_their_latest_revision_with_their_evidence,
    age_takes_raw_events_first_and_incidents_with_their_evidence_later,
    size_takes_the_oldest_events_and_spares_the_newest,
    a_deposed_leader_can_write_nothing,
    a_loss_is_recorded_once_and_refuses_what_follows_on_from_it,
}

fn event(id: &str, fields: Value) -> Event {
    let event: Event = serde_json::from_value(fields).unwrap();
    Event { id: id.into(), time: event.time.or(Some(Timestamp::now())), ..event }
}

fn dials(prefix: &str, count: usize) -> Vec<Event> {
    let dial = event("", json!({"namespace": "shop", "dial": {"address": "10.0.0.1"}}));
    (0..count).map(|n| Event { id: format!("{prefix}{n}"), ..dial.clone() }).collect()
}

fn incident(id: &str, revision: u32, evidence: &[&str]) -> Incident {
    let event_ids = evidence.iter().map(|id| id.to_string()).collect();
    Incident {
        id: id.into(),
        revision,
        event_ids,
        opened: Some(Timestamp::now()),
        ..Default::default()
    }
}

async fn append(store: &Store, events: Vec<Event>) {
    store.append(Append { events, ..Default::default() }).await.unwrap();
}

async fn scan(store: &Store, scan: EventScan) -> Vec<String> {
    let mut ids = Vec::new();
    store.each_event(scan, |event| ids.push(event.id)).await.unwrap();
    ids
}

async fn ids(store: &Store) -> Vec<String> {
    scan(store, EventScan::default()).await
}
