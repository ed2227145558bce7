//! Feeds a recording to the diagnosis as the aggregator does: a little at a time.

use std::collections::BTreeMap;

use probelight_diagnosis::Diagnoser;
use probelight_proto::{
    Duration, Timestamp,
    v1::{Event, Incident, Warning},
};

/// How often the aggregator evaluates.
const TICK: Duration = Duration::from_millis(200);
/// Evaluations slow down to this once nothing has happened for [`BUSY`], to keep the test quick.
const IDLE_TICK: Duration = Duration::from_secs(5);
const BUSY: Duration = Duration::from_secs(60);
/// Long enough for whatever can close, or be forgotten, by itself to do so.
const AFTERMATH: Duration = Duration::from_secs(3_600);

pub struct Timeline {
    /// Every revision, with the time of its publication.
    pub revisions: Vec<(Timestamp, Incident)>,
    /// As they stood when the recording ended.
    pub warnings: Vec<Warning>,
}

impl Timeline {
    /// `events` are in order of time.
    pub fn of(events: &[Event], end: Timestamp) -> Self {
        let mut timeline = Self { revisions: Vec::new(), warnings: Vec::new() };
        let (mut diagnoser, mut unread) = (Diagnoser::default(), events.iter().peekable());
        let mut now = events.first().map_or(end, Event::at);
        let mut busy_until = now;
        while now <= end + AFTERMATH {
            while let Some(event) = unread.next_if(|event| event.at() <= now) {
                diagnoser.observe(event);
                busy_until = now + BUSY;
            }
            timeline.revisions.extend(diagnoser.evaluate(now).into_iter().map(|it| (now, it)));
            if now == end {
                timeline.warnings = diagnoser.warnings(now);
            }
            let next_event = unread.peek().map(|event| event.at().max(now + TICK));
            let tick = now + if now < busy_until { TICK } else { IDLE_TICK };
            let stops = [next_event, Some(end).filter(|end| *end > now)];
            now = stops.into_iter().flatten().fold(tick, Timestamp::min);
        }
        timeline
    }

    /// The latest revision of each incident by this time, oldest incident first.
    pub fn as_of(&self, time: Timestamp) -> Vec<&Incident> {
        let published = self.revisions.iter().filter(|(at, _)| *at <= time);
        let by_id: BTreeMap<_, _> = published.map(|(_, it)| (&it.id, it)).collect();
        let mut latest: Vec<_> = by_id.into_values().collect();
        latest.sort_by_key(|incident| incident.opened);
        latest
    }
}
