//! Everything that the diagnosis says of a recording, as text to compare.

use probelight_e2e::harness::prelude::Answer;
use probelight_proto::{Timestamp, v1::Incident};
use probelight_report::{
    story::{Parts, Story},
    terminal::{self, Look},
};

use crate::timeline::Timeline;

const WHOLE: Look = Look { width: None, colour: false, wide: true };

/// Each change of an incident's cause, links or state; then each answer as the recording ended.
pub fn render(timeline: &Timeline, end: Timestamp) -> String {
    let mut lines = Vec::new();
    for (index, (at, incident)) in timeline.revisions.iter().enumerate() {
        let before = timeline.revisions[..index].iter().rfind(|(_, it)| it.id == incident.id);
        if before.is_none_or(|(_, before)| state(before) != state(incident)) {
            lines.push(format!("{} {} {}", clock(Some(*at)), incident.id, state(incident)));
        }
    }
    for incident in timeline.as_of(end) {
        let alone = Story { links: vec![incident], unseen_cause: None };
        lines.push(format!("\n{}", "=".repeat(100)));
        lines.push(terminal::story(&alone, &[incident], end, WHOLE));
        lines.push(format!(
            "revision {}, from {} to {}, resting on {} events",
            incident.revision,
            clock(incident.opened),
            clock(incident.last_seen),
            incident.event_ids.len(),
        ));
    }
    lines.extend(timeline.warnings.iter().map(|warning| terminal::warning(warning, WHOLE)));
    if lines.is_empty() { "No incident and no warning.\n".into() } else { lines.join("\n") + "\n" }
}

fn state(incident: &Incident) -> String {
    let mut words = format!("{}: {}", incident.about(), incident.verdict());
    for (link, id) in [("caused by", &incident.caused_by), ("part of", &incident.merged_into)] {
        if !id.is_empty() {
            words += &format!(", {link} {id}");
        }
    }
    if incident.closed.is_some() {
        words += &format!(", closed at {}: {}", clock(incident.closed), incident.recovery);
    }
    words
}

fn clock(time: Option<Timestamp>) -> String {
    time.unwrap_or_default().to_jiff().strftime("%H:%M:%S%.1f").to_string()
}
