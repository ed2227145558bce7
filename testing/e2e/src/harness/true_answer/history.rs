//! The rules that compare an incident's revisions with each other, and those on how it ends.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use probelight_proto::{Timestamp, v1::Incident};

use crate::harness::incident::Answer;

/// What an incident's earlier revisions have said.
#[derive(Default)]
struct Past<'a> {
    previous: Option<&'a Incident>,
    /// Its latest closed revision, unless it has failed again or got new evidence since.
    closed: Option<&'a Incident>,
    event_ids: HashSet<&'a String>,
}

/// Checks rules 8 and 9 on revisions in the order in which they were published.
pub fn check_history<'a>(revisions: impl IntoIterator<Item = &'a Incident>) -> Result<()> {
    let mut pasts: HashMap<_, Past> = HashMap::new();
    for incident in revisions {
        let past = pasts.entry(&incident.id).or_default();
        past.add(incident).and_then(|()| recovery_was_seen(incident)).with_context(|| {
            format!("{} on {}, revision {}", incident.code(), incident.about(), incident.revision)
        })?;
    }
    Ok(())
}

impl<'a> Past<'a> {
    fn add(&mut self, incident: &'a Incident) -> Result<()> {
        let has_new_event = incident.event_ids.iter().any(|id| !self.event_ids.contains(id));
        self.closed =
            self.closed.filter(|closed| closed.last_seen == incident.last_seen && !has_new_event);
        if let Some(closed) = self.closed {
            let (then, now) = (story(closed), story(incident));
            ensure!(then == now, "rule 8: it had ended as {then:?}, and is now {now:?}");
        }
        if let Some(previous) = self.previous {
            let (then, now) = (previous.reason(), incident.reason());
            let has_later_period = onset(incident) > onset(previous).max(previous.last_seen);
            ensure!(
                then == now || then.is_empty() || now.is_empty() || !has_later_period,
                "rule 8: a later outage changed its reason from {then} to {now}"
            );
        }
        self.previous = Some(incident);
        self.closed = incident.closed.map(|_| incident).or(self.closed);
        self.event_ids.extend(&incident.event_ids);
        Ok(())
    }
}

/// What must not change once it has ended.
fn story(incident: &Incident) -> [&str; 4] {
    let key_line = incident.log.as_ref().map_or("", |log| &log.key_line);
    [incident.code(), incident.reason(), &incident.severity, key_line]
}

/// When its latest period began.
fn onset(incident: &Incident) -> Option<Timestamp> {
    incident.impact.as_ref()?.periods.last()?.start
}

fn recovery_was_seen(incident: &Incident) -> Result<()> {
    let Incident { recovery, ending, .. } = incident;
    // One that was withdrawn or merged did not end: it was never an incident of its own.
    let has_ended =
        incident.closed.is_some() && !incident.withdrawn && incident.merged_into.is_empty();
    ensure!(
        !has_ended || !ending.is_empty(),
        "rule 9: it is closed, and does not say how it ended"
    );
    let claims_health =
        ["passes again", "ready again", "run well"].iter().any(|words| recovery.contains(words));
    ensure!(
        !claims_health || ending == "recovered",
        "rule 9: it says {recovery:?}, though its ending is {ending:?}"
    );
    Ok(())
}
