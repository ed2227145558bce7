//! One line for each recording, with its causes and links and none of their wording. A change of
//! words rewrites many snapshots, and must not hide a changed cause among them.

use expect_test::expect_file;
use probelight_e2e::harness::{prelude::Answer, recording};
use probelight_proto::v1::Incident;
use probelight_report::story::Parts as _;

use crate::{REPLAYS, Replay};

fn verdict(incident: &Incident, all: &[&Incident]) -> String {
    let cause = incident.cause();
    let reason = if cause.reason.is_empty() { String::new() } else { format!("/{}", cause.reason) };
    let mut words = format!("{} {}{reason} {}", incident.about(), cause.code, cause.confidence);
    for (link, id) in [("from", &incident.caused_by), ("in", &incident.merged_into)] {
        if let Some(other) = all.iter().find(|other| other.id == *id) {
            words += &format!(" {link} {} {}", other.about(), other.code());
        }
    }
    if incident.withdrawn { words + " withdrawn" } else { words }
}

#[test]
fn every_recording_keeps_its_verdict() {
    let line = |Replay { name, recording, timeline }: &Replay| {
        let incidents = timeline.as_of(recording.time());
        let mut verdicts: Vec<_> = incidents.iter().map(|one| verdict(one, &incidents)).collect();
        verdicts.sort();
        format!(
            "{name}: {}\n",
            if verdicts.is_empty() { "none".into() } else { verdicts.join("; ") }
        )
    };
    let mut lines: Vec<_> = REPLAYS.iter().map(line).collect();
    lines.sort();
    expect_file![recording::folder().with_file_name("verdicts.txt")].assert_eq(&lines.concat());
}
