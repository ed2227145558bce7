//! One suite for both engines, and then what is true of each alone.

mod postgres_only;
mod short_of_space;
mod sqlite_only;
mod suite;
mod sums;
mod upgrades;

use probelight_facts::Matcher;
use probelight_proto::v1::{Event, Filter, GapReason, Incident, event::Detail};
use serde_json::{Value, json};

use super::*;

macro_rules! for_both_engines {
    ($($file:ident::$test:ident,)*) => {
        mod on_sqlite {$(
            #[tokio::test]
            async fn $test() {
                let dir = tempfile::tempdir().unwrap();
                let store = super::Store::open_sqlite(dir.path(), Default::default()).await;
                super::$file::$test(store.unwrap()).await;
            }
        )*}
        mod on_postgres {$(
            #[tokio::test]
            async fn $test() {
                let Some(server) = probelight_rig::postgres::Postgres::start() else { return };
                let store = super::Store::open_postgres(&server.url(), None, Default::default()).await;
                super::$file::$test(store.unwrap()).await;
            }
        )*}
    };
}

for_both_engines! {
    suite::an_event_is_stored_once_and_a_mark_only_rises,
    suite::a_scan_finds_what_the_filter_passes_in_either_direction,
    suite::incidents_come_back_in_their_latest_revision_with_their_evidence,
    suite::age_takes_raw_events_first_and_incidents_with_their_evidence_later,
    suite::an_id_is_known_however_its_run_was_cut_up,
    short_of_space::the_oldest_events_go_and_evidence_and_the_newest_stay,
    short_of_space::summaries_are_merged_before_anything_is_lost,
    short_of_space::a_noisy_namespace_or_node_shortens_only_its_own_history,
    short_of_space::events_that_diagnosis_has_not_read_stay_and_nobody_else_pays,
    short_of_space::an_incident_that_goes_counts_with_its_evidence,
    short_of_space::a_pod_that_is_still_unready_outlasts_a_cut_and_one_that_is_gone_does_not,
    short_of_space::pods_go_with_their_last_event,
    sums::the_views_from_sums_equal_those_folded_from_events,
    suite::a_deposed_leader_can_write_nothing,
    suite::a_loss_is_recorded_once_and_refuses_what_follows_on_from_it,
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
