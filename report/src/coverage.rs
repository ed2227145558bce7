//! Phrases for the status, shared by the terminal and the page. None of them is escaped yet.

use std::collections::BTreeMap;

use probelight_proto::{
    Duration, Timestamp,
    v1::{Event, GapReason, GetStatusResponse, NodeCoverage, SinkStatus, event::Detail},
};

use crate::{event, words};

/// An older gap says nothing of the present.
pub const RECENT_GAP: Duration = Duration::from_secs(3_600);

/// The headings for [`row`], the most useful first.
pub const COLUMNS: [&str; 10] = [
    "NODE",
    "AGENT",
    "TRACES",
    "PODS",
    "DIALS",
    "LOST",
    "KERNEL",
    "VERSION",
    "UNSENT",
    "CLOCK-OFFSET",
];

/// One node's cells.
pub fn row(node: &NodeCoverage, now: Timestamp) -> Vec<String> {
    let mut cells = vec![node.node.clone(), agent(node, now)];
    if let Some(health) = &node.health {
        let state = health.state.clone().unwrap_or_default();
        cells.extend([
            event::traced(&state),
            health.pods.to_string(),
            health.dials.to_string(),
            node.lost.to_string(),
            state.kernel,
            health.version.clone(),
            health.unacknowledged.to_string(),
            node.clock_offset.map(|offset| offset.to_string()).unwrap_or_default(),
        ]);
    }
    cells.resize(COLUMNS.len(), String::new());
    cells
}

/// "connected", "silent for 3 minutes" or "none".
pub fn agent(node: &NodeCoverage, now: Timestamp) -> String {
    match node.last_heard {
        _ if node.connected => "connected".into(),
        Some(heard) => format!("silent for {}", words::span(now - heard)),
        None => "none".into(),
    }
}

/// "2 of 3 nodes connected".
pub fn agents(status: &GetStatusResponse) -> String {
    let connected = status.nodes.iter().filter(|node| node.connected).count();
    format!("{connected} of {} connected", words::count(status.nodes.len(), "node"))
}

/// The events that were counted as lost, and any history that the database lost.
pub fn lost(status: &GetStatusResponse) -> Vec<String> {
    let is_history = |event: &&Event| match &event.detail {
        Some(Detail::Gap(gap)) => gap.reason() == GapReason::StoreDamaged && event.node.is_empty(),
        _ => false,
    };
    let history = status.gaps.iter().find(is_history).map(|gap| {
        let until = words::date_time(gap.at());
        format!("some history before {until}; agents send again what their spools hold")
    });
    let events = status.nodes.iter().fold(0u64, |sum, node| sum.saturating_add(node.lost));
    let has_uncounted = status.gaps.iter().any(|gap| is_uncounted_loss(gap) && !is_history(&gap));
    let events = match (events, has_uncounted) {
        (0, false) => None,
        (0, true) => Some("an unknown number of events".into()),
        (_, false) => Some(words::count(events, "event")),
        (_, true) => Some(format!("at least {}", words::count(events, "event"))),
    };
    let lost: Vec<_> = events.into_iter().chain(history).collect();
    if lost.is_empty() { vec!["no events".into()] } else { lost }
}

/// How each sink of notifications is doing.
pub fn sinks(status: &GetStatusResponse) -> Vec<String> {
    let ago = |time| words::span(status.time.unwrap_or_default() - time);
    let sink = |sink: &SinkStatus| {
        let state = match (sink.failing_since, sink.last_delivered) {
            (Some(since), _) => {
                format!("FAILING for {}, {} waiting: {}", ago(since), sink.waiting, sink.error)
            }
            (None, Some(last)) => format!("last delivered {} ago", ago(last)),
            (None, None) => "nothing sent since the aggregator started".into(),
        };
        let paused = sink.paused_until.filter(|until| Some(*until) > status.time);
        let paused = paused.map(|until| format!("next try at {}", words::date_time(until)));
        let dropped = (sink.dropped > 0)
            .then(|| format!("{} never sent", words::count(sink.dropped, "first cause")));
        let refused = sink.last_refused.map(|last| {
            let count = words::count(sink.refused, "message");
            format!("{count} REFUSED, the last {} ago: {}", ago(last), sink.refusal)
        });
        let parts: Vec<_> = [Some(state), paused, dropped, refused].into_iter().flatten().collect();
        format!("{}: {}", sink.name, parts.join("; "))
    };
    status.sinks.iter().map(sink).collect()
}

/// Whether a gap tells of recorded events that are gone, and could not be counted.
pub fn is_uncounted_loss(event: &Event) -> bool {
    let Some(Detail::Gap(gap)) = &event.detail else { return false };
    let loses_no_record =
        [GapReason::AgentDown, GapReason::WatchDown, GapReason::NotWatched, GapReason::Retention];
    gap.lost == 0 && !loses_no_record.contains(&gap.reason())
}

/// What makes answers less than whole right now, a sentence each.
pub fn alarms(status: &GetStatusResponse) -> Vec<String> {
    let now = status.time.unwrap_or_default();
    let silent = status.nodes.iter().filter(|node| !node.connected && node.last_heard.is_some());
    let silent: Vec<_> =
        silent.map(|node| format!("{} ({})", node.node, agent(node, now))).collect();
    let recent = || status.gaps.iter().filter(|gap| now - gap.at() < RECENT_GAP);
    let lost = recent().map(|gap| match &gap.detail {
        Some(Detail::Gap(gap)) => gap.lost,
        _ => 0,
    });
    let lost = lost.fold(0, u64::saturating_add);
    let uncounted = recent().find(|gap| is_uncounted_loss(gap));
    let failing = status.sinks.iter().filter(|sink| sink.failing_since.is_some());
    let is_recent = |time: Timestamp| now - time < RECENT_GAP;
    let refusing = status.sinks.iter().filter(|sink| sink.last_refused.is_some_and(is_recent));
    let alarms = [
        (!silent.is_empty())
            .then(|| format!("No word from the agent on {}.", words::list(&silent, 3))),
        (lost > 0).then(|| format!("{} lost in the last hour.", words::count(lost, "event"))),
        uncounted
            .map(|gap| format!("Events were lost in the last hour: {}.", event::describe(gap))),
    ];
    (alarms.into_iter().flatten())
        .chain(failing.map(|sink| format!("Notifications to {} fail: {}.", sink.name, sink.error)))
        .chain(
            refusing.map(|sink| format!("Sink {} refused a message: {}.", sink.name, sink.refusal)),
        )
        .chain(status.store.iter().flat_map(|store| store.problems.clone()))
        .collect()
}

/// How far back the data goes, and what is wrong with the store.
pub fn history(status: &GetStatusResponse) -> Vec<String> {
    let Some(store) = &status.store else { return Vec::new() };
    let since = store.oldest.map_or("nothing yet".into(), |oldest| {
        let age = words::span(status.time.unwrap_or_default() - oldest);
        let (events, incidents) =
            (words::count(store.events, "event"), words::count(store.incidents, "incident"));
        format!("since {} ({age}): {events}, {incidents}", words::date_time(oldest))
    });
    let mut room = format!("{} in {}", words::bytes(store.bytes), store.engine);
    if let Some(retention) = store.retention {
        room += &format!(", kept for {retention}");
    }
    if store.max_bytes > 0 {
        room += &format!(" or up to {}", words::bytes(store.max_bytes));
    }
    if let Some(fits) = store.fits {
        room += &match fits.seconds / 3_600 {
            hours @ ..48 => format!("; about {} will fit", words::count(hours as u64, "hour")),
            ..8_760 => format!("; about {} days will fit", fits.seconds / 86_400),
            _ => "; over a year will fit".into(),
        };
    }
    let ephemeral = "The store is on an emptyDir: the history is lost with the aggregator's pod.";
    let problems = store.problems.iter().cloned();
    [since, room]
        .into_iter()
        .chain(store.ephemeral.then(|| ephemeral.into()))
        .chain(problems)
        .collect()
}

/// What cannot be seen, with the nodes that share a blind spot named together.
pub fn blind_spots(status: &GetStatusResponse) -> Vec<String> {
    let mut nodes_by_spot = BTreeMap::<String, Vec<&str>>::new();
    for node in &status.nodes {
        let Some(health) = &node.health else { continue };
        let spots = health.state.iter().flat_map(|state| state.blind_spots.iter().cloned());
        let spool = (!health.spool_error.is_empty())
            .then(|| format!("the spool is not on disk: {}", health.spool_error));
        let skipped = (health.skipped_looks > 0).then(|| {
            format!(
                "{} left out or cut short, for want of room or budget",
                words::count(health.skipped_looks, "second look")
            )
        });
        for spot in spots.chain(spool).chain(skipped) {
            nodes_by_spot.entry(spot).or_default().push(&node.node);
        }
    }
    let on_nodes =
        nodes_by_spot.iter().map(|(spot, nodes)| format!("on {}: {spot}", words::list(nodes, 3)));
    status.blind_spots.iter().cloned().chain(on_nodes).collect()
}

#[cfg(test)]
#[test]
fn a_loss_that_cannot_be_counted_is_an_alarm_and_is_never_no_events() {
    for (reason, is_loss) in [(GapReason::StoreDamaged, true), (GapReason::AgentDown, false)] {
        let gap = probelight_proto::v1::Gap { reason: reason.into(), ..Default::default() };
        let gap = Event { detail: Some(Detail::Gap(gap)), ..Default::default() };
        let status = GetStatusResponse { gaps: vec![gap], ..Default::default() };
        let text = crate::terminal::status(&status, Default::default());
        assert_eq!(alarms(&status).len(), usize::from(is_loss));
        assert_eq!(text.contains("no events"), !is_loss, "{text}");
    }
}
