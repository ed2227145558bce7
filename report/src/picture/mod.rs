//! Swim lanes: probe results and latency, container lifetimes, endpoints and webhook calls on one
//! time axis.

mod lanes;
mod sample;
mod successes;
mod svg;

use probelight_proto::{
    Duration, Timestamp,
    v1::{Event, Incident, Period},
};

pub use self::sample::Sample;
use crate::story::Story;

/// What happened around one story, ready to draw.
#[derive(Clone, Debug)]
pub struct Picture {
    start: Timestamp,
    end: Timestamp,
    lanes: Vec<Lane>,
    lanes_left_out: usize,
}

#[derive(Clone, Debug, Default)]
struct Lane {
    title: String,
    subtitle: String,
    marks: Vec<Mark>,
}

#[derive(Clone, Debug)]
struct Mark {
    from: Timestamp,
    to: Timestamp,
    shape: Shape,
    tone: Tone,
    note: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Shape {
    /// A state that lasted.
    Band,
    /// Dials, as high as they were slow.
    Latency(Duration),
    /// Something that happened at once.
    Tick,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Tone {
    Good,
    Bad,
    Running,
    Muted,
}

/// The span whose events give an incident its context: from a little before it to a little after.
pub fn surroundings(incident: &Incident) -> Period {
    let margin = Duration::from_secs(300);
    Period {
        start: incident.opened.map(|opened| opened - margin),
        end: incident.closed.map(|closed| closed + margin),
    }
}

impl Picture {
    /// Draws those of `events` that bear on the story; nothing if none does.
    pub fn of(story: &Story, events: &[Event], now: Timestamp) -> Option<Self> {
        let opened = story.links.iter().filter_map(|link| link.opened).min()?;
        let ends = story.links.iter().map(|link| {
            link.closed.or(link.outage_end().filter(|_| !link.may_be_failing())).unwrap_or(now)
        });
        let ended = ends.max()?.max(opened);
        let margin = Duration::from_nanos((ended - opened).as_nanos() / 6);
        let margin = margin.clamp(Duration::from_secs(10), Duration::from_secs(300));
        let (start, end) = (opened - margin, (ended + margin).min(now).max(ended));
        let (lanes, lanes_left_out) = lanes::collect(story, events, start, end);
        (!lanes.is_empty() && start < end).then_some(Self { start, end, lanes, lanes_left_out })
    }
}
