//! Reads a spool from outside the agent.

use std::{io, path::Path};

use probelight_proto::{
    Duration,
    delivery::{correct_times, event_id},
    v1::{Event, Gap, GapReason, event::Detail},
};
use prost::Message as _;

use super::{Record, Run, Segment, folder, ledger};

/// Every event still on disk, acknowledged or not, oldest first, with the ID that the aggregator
/// gives it. A gap stands for events missing between two others. Safe beside a running agent.
pub fn read_spool(state_dir: &Path) -> io::Result<impl Iterator<Item = Event> + use<>> {
    let segments = Segment::list(state_dir).map_err(|error| {
        let folder = folder(state_dir);
        io::Error::new(error.kind(), format!("cannot read {}: {error}", folder.display()))
    })?;
    let runs = ledger::read(state_dir).runs;
    let state_dir = state_dir.to_owned();
    let records = segments.into_iter().flat_map(move |s| s.read(&state_dir).unwrap_or_default());

    let mut previous: Option<Record> = None;
    Ok(records.flat_map(move |record| {
        let before = previous.take_if(|before| before.run == record.run);
        let repeated = before.as_ref().is_some_and(|before| before.sequence >= record.sequence);
        let event = Event::decode(&*record.event).ok().filter(|_| !repeated);
        let Some(mut event) = event else {
            previous = before;
            return Vec::new();
        };
        event.id = event_id(&event.node, record.run, record.sequence);
        let run = runs.iter().find(|run| run.id == record.run);
        let gap = before.and_then(|before| gap(&before, &record, &event.node, run));
        let mut events: Vec<_> = gap.into_iter().chain([event]).collect();
        if let Some(epoch) = run.and_then(|run| run.aggregator_epoch) {
            let by = Duration::from_nanos(i128::from(epoch) - i128::from(record.at.epoch));
            events.iter_mut().for_each(|event| correct_times(event, by));
        }
        previous = Some(record);
        events
    }))
}

fn gap(before: &Record, after: &Record, node: &str, run: Option<&Run>) -> Option<Event> {
    let lost = Some(after.sequence - before.sequence - 1).filter(|&lost| lost > 0)?;
    let dropped = run.is_some_and(|run| run.dropped > before.sequence);
    let gap = Gap {
        reason: if dropped { GapReason::SpoolFull } else { GapReason::SpoolDamaged }.into(),
        since: Some(before.at.time()),
        lost,
        detail: "These events are not in the node's spool.".into(),
    };
    Some(Event {
        id: format!("{}-gap", event_id(node, after.run, after.sequence - 1)),
        time: Some(after.at.time()),
        node: node.into(),
        detail: Some(Detail::Gap(gap)),
        ..Default::default()
    })
}
