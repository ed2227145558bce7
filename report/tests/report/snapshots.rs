//! What people read. `UPDATE_EXPECT=1 cargo test` rewrites the files.

use expect_test::expect_file;
use probelight_report::{
    event, html, markdown,
    terminal::{self, Look, Table},
};
use serde_json::{from_value, json};

use crate::sample::{Sample, at};

#[test]
fn a_chain_leads_with_its_first_cause_and_that_with_its_key_log_line() {
    let sample = Sample::new();
    let story = &sample.postmortem().stories[0];
    let look = Look { width: Some(80), ..Look::default() };
    expect_file!["snapshots/chain.txt"].assert_eq(&terminal::story(
        story,
        &story.links,
        at(120),
        look,
    ));
}

#[test]
fn incidents_line_up_in_a_table() {
    let look = Look { wide: true, ..Look::default() };
    let rows = Sample::new()
        .incidents
        .iter()
        .map(|it| terminal::incident_row(it, at(120), look))
        .collect::<Vec<_>>();
    let table = Table::render(look, &terminal::incident_columns(look), &rows);
    expect_file!["snapshots/table.txt"].assert_eq(&table);
}

#[test]
fn every_kind_of_event_fits_one_line() {
    let lines: String = Sample::new().events.iter().map(|it| event::line(it) + "\n").collect();
    expect_file!["snapshots/events.txt"].assert_eq(&lines);
}

#[test]
fn the_status_names_what_is_lost_and_unwatched() {
    let health = json!({"pods": 12, "dials": 900, "state": {"kernel": "5.10", "tracesKubelet": true, "blindSpots": ["Drop reasons need Linux 5.17."]}});
    let status = json!({
        "version": "0.1.0", "time": at(120), "openIncidents": 1,
        "nodes": [
            {"node": "a", "connected": true, "health": health},
            {"node": "b", "lastHeard": at(20), "health": health, "lost": 40},
            {"node": "c"},
        ],
        "store": {"engine": "sqlite", "ephemeral": true, "oldest": at(-7200), "events": 5000, "incidents": 2, "bytes": 3 << 20, "retention": "2592000s"},
        "gaps": [{"time": at(10), "node": "b", "gap": {"reason": "GAP_REASON_KERNEL_FULL", "lost": 40}}],
    });
    let text = terminal::status(&from_value(status).unwrap(), Look::default());
    expect_file!["snapshots/status.txt"].assert_eq(&text);
}

#[test]
fn the_status_names_a_lost_history_a_pause_and_refusals() {
    let status = json!({
        "time": at(120), "gaps": [{"time": at(10), "gap": {"reason": "GAP_REASON_STORE_DAMAGED"}}],
        "sinks": [{
            "name": "chat", "waiting": 3, "failingSince": at(60), "error": "it answered 429",
            "pausedUntil": at(180), "refused": 2, "lastRefused": at(30), "refusal": "it answered 400",
        }],
    });
    let text = terminal::status(&from_value(status).unwrap(), Look::default());
    for words in [
        "Lost         some history before 2026-03-01 14:02:10 UTC",
        "3 waiting: it answered 429; next try at 2026-03-01 14:05:00 UTC",
        "2 messages REFUSED, the last 90 s ago: it answered 400",
    ] {
        assert!(text.contains(words), "{text}");
    }
}

#[test]
fn a_postmortem_has_one_timeline_for_the_whole_chain() {
    let text = markdown::document(&Sample::new().postmortem());
    expect_file!["snapshots/postmortem.md"]
        .assert_eq(&text.replace(env!("CARGO_PKG_VERSION"), "VERSION"));
}

#[test]
fn the_picture_has_a_lane_for_lifetimes_probes_endpoints_and_calls() {
    let page = html::document(&Sample::new().postmortem());
    let picture = &page[page.find("<figure").unwrap()..page.find("<figcaption").unwrap()];
    let picture =
        picture.replace("<div class", "\n<div class").replace("<rect", "\n  <rect") + "\n";
    expect_file!["snapshots/picture.html"].assert_eq(&picture);
}
