//! Compares what the receiver of notifications got with the day's first causes.

use std::collections::{BTreeMap, BTreeSet};

use probelight_proto::{Timestamp, v1::Notification};
use probelight_rig::receiver::Receiver;

use super::score::periods;
use crate::harness::prelude::*;

/// An incident with no sign of recovery closes after 15 minutes, which takes this many waits.
const WAITS: usize = 10;

/// Waits for the day's incidents to close and for their messages, and sums them up.
pub async fn check(s: &Stage, receiver: &Receiver, day_began: Timestamp) -> Result<String> {
    let attempt = async || {
        let incidents =
            s.incidents_from(&["incidents", "-A", "--since", &day_began.to_string()]).await?;
        compare(&incidents, &receiver.notifications("pager")).map(Some)
    };
    for _ in 1..WAITS {
        match s.retry("the last message", attempt).await {
            Ok(summary) => return Ok(summary),
            Err(error) => eprintln!("     still waiting: {}", error.root_cause()),
        }
    }
    s.retry("the last message", attempt).await
}

fn compare(incidents: &[Incident], messages: &[Notification]) -> Result<String> {
    let (mut ids, mut told) = (BTreeSet::new(), BTreeMap::<&str, Vec<&str>>::new());
    for message in messages.iter().filter(|it| ids.insert(&it.id) && it.kind != "changed") {
        told.entry(&message.first_cause_id).or_default().push(&message.kind);
    }
    for (id, kinds) in &told {
        ensure!(kinds.chunks(2).all(|pair| pair == ["opened", "closed"]), "{id} got {kinds:?}");
    }
    let firsts: Vec<_> =
        incidents.iter().filter(|it| it.caused_by.is_empty() && !it.withdrawn).collect();
    let mut reopened = 0;
    for first in &firsts {
        let pairs = told.remove(&*first.id).unwrap_or_default().len() / 2;
        // One that fails again after it has closed is opened again.
        let most = periods(first).len().max(1);
        ensure!(
            (1..=most).contains(&pairs),
            "{} on {} was told {pairs} times",
            first.code(),
            first.about()
        );
        reopened += usize::from(pairs > 1);
    }
    Ok(format!(
        "{} messages for {} first causes: {} opened and closed once, {reopened} once for each of several outages; \
         {} were sent twice; {} others were opened before they turned out to be symptoms",
        messages.len(),
        firsts.len(),
        firsts.len() - reopened,
        messages.len() - ids.len(),
        told.len(),
    ))
}
