//! Thins a long stream of events evenly, so that a picture shows the whole of it in bounded memory.

use std::collections::BTreeMap;

use probelight_proto::v1::{Event, event::Detail};

use super::svg::COLUMNS;

/// Enough for every column of each lane that is drawn.
const MOST_EVENTS: usize = 20 * COLUMNS as usize;
const WIDEST_SLOT_SECONDS: i64 = 1 << 25;

/// Keeps every event until there are too many. Then it keeps the last of those that would be drawn
/// alike within a slot of time, and widens the slots as far as it must.
#[derive(Default)]
pub struct Sample {
    /// 0 while every event is kept.
    slot_seconds: i64,
    events: BTreeMap<(i64, String), Event>,
}

impl Sample {
    /// Takes one event, in any order.
    pub fn add(&mut self, event: Event) {
        self.put(event);
        while self.events.len() > MOST_EVENTS {
            if self.slot_seconds >= WIDEST_SLOT_SECONDS {
                self.events.pop_first();
                continue;
            }
            self.slot_seconds = (self.slot_seconds * 2).max(1);
            std::mem::take(&mut self.events).into_values().for_each(|event| self.put(event));
        }
    }

    fn put(&mut self, event: Event) {
        let key = match self.slot_seconds {
            0 => (event.at().seconds, event.id.clone()),
            width => (event.at().seconds.div_euclid(width), likeness(&event)),
        };
        if self.events.get(&key).is_none_or(|kept| kept.at() < event.at()) {
            self.events.insert(key, event);
        }
    }

    /// What was kept, oldest first.
    pub fn into_events(self) -> Vec<Event> {
        let mut events: Vec<_> = self.events.into_values().collect();
        events.sort_by_key(Event::at);
        events
    }
}

/// The same for events that make the same mark in the same lane.
fn likeness(event: &Event) -> String {
    let is_bad = match &event.detail {
        Some(Detail::ServiceState(state)) => state.endpoints.iter().all(|endpoint| !endpoint.ready),
        Some(Detail::HookCounters(calls)) => calls.failed_open > 0 || !calls.blocked.is_empty(),
        _ => false,
    };
    format!("{} {} {} {is_bad}", event.kind(), crate::event::about(event), event.container)
}

#[cfg(test)]
#[test]
fn a_long_stream_is_kept_evenly_from_its_start_to_its_end() {
    let mut sample = Sample::default();
    for second in 0..100_000 {
        let time = Some(probelight_proto::Timestamp::from_secs(second));
        sample.add(Event { id: second.to_string(), time, ..Default::default() });
    }
    let events = sample.into_events();
    assert!(events.len() <= MOST_EVENTS && events[0].at().seconds < 16);
    assert!(events.windows(2).all(|pair| (pair[1].at() - pair[0].at()).seconds <= 16));
    assert_eq!(events.last().map(|last| last.at().seconds), Some(99_999));
}
