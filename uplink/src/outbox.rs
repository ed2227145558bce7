//! Chooses what to send next: the oldest events that are owed, or word that they are gone.

use std::collections::VecDeque;

use probelight_proto::{
    delivery::{FULL_BATCH_BYTES, MAX_BATCH_EVENTS},
    ingest::v1::{Batch, Loss, report_request::Message},
    v1::GapReason,
};
use tracing::warn;

use crate::{
    backlog::Backlog,
    clock::Moment,
    shared::Shared,
    spool::{Record, Run, Segment},
};

/// A message, and what its acknowledgement settles.
pub struct Parcel {
    pub message: Message,
    pub run: u64,
    pub last_sequence: u64,
    pub last_at: Moment,
}

#[derive(Default)]
pub struct Outbox {
    /// The unsent rest of the segment that was read last.
    loaded: VecDeque<Record>,
}

impl Outbox {
    /// Gives the same events again until they are acknowledged.
    pub async fn next(&mut self, shared: &Shared) -> Option<Parcel> {
        let (run, in_memory, segments) = {
            let backlog = shared.backlog();
            let Some(run) = backlog.runs().find(|run| run.unacknowledged() > 0).cloned() else {
                self.loaded = VecDeque::new();
                return None;
            };
            let next = run.acknowledged + 1;
            self.loaded.retain(|record| record.run == run.id && record.sequence >= next);
            let in_memory = backlog.in_memory(next).next().filter(|record| record.run == run.id);
            if in_memory.is_some_and(|record| record.sequence == next) {
                return batch(&backlog, &run, backlog.in_memory(next));
            }
            let segments = if self.loaded.is_empty() { holding(&backlog, &run) } else { vec![] };
            (run, in_memory.cloned(), segments)
        };

        // Whatever came before `in_memory` was by then either wholly on disk or gone.
        let end = in_memory.as_ref().map_or(run.numbered, |record| record.sequence - 1);
        let owed = run.acknowledged + 1..=end;
        for segment in segments.into_iter().filter(|segment| segment.first_sequence <= end) {
            let state_dir = shared.state_dir.clone();
            match tokio::task::spawn_blocking(move || segment.read(&state_dir)).await.ok()? {
                Ok(records) => self.loaded = records.into(),
                Err(error) => warn!("cannot read back part of the spool: {error}"),
            }
            self.loaded.retain(|record| owed.contains(&record.sequence));
            if !self.loaded.is_empty() {
                break;
            }
        }

        let backlog = shared.backlog();
        match self.loaded.front().or(in_memory.as_ref()) {
            Some(first) if first.sequence == *owed.start() => batch(&backlog, &run, &self.loaded),
            Some(first) => Some(loss(&backlog, &run, first.sequence - 1, first.at)),
            None => Some(loss(&backlog, &run, end, run.alive)),
        }
    }
}

/// The segments that may hold events that this run owes.
fn holding(backlog: &Backlog, run: &Run) -> Vec<Segment> {
    let mut segments: Vec<_> = backlog.segments.iter().filter(|s| s.run == run.id).collect();
    let begun = segments.partition_point(|segment| segment.first_sequence <= run.acknowledged + 1);
    segments.drain(begun.saturating_sub(1)..).cloned().collect()
}

fn batch<'a>(
    backlog: &Backlog,
    run: &Run,
    records: impl IntoIterator<Item = &'a Record>,
) -> Option<Parcel> {
    let mut records = records.into_iter().take(MAX_BATCH_EVENTS);
    let first = records.next()?;
    let (mut last, mut bytes, mut events) = (first, first.event.len(), vec![first.event.to_vec()]);
    for record in records {
        let follows = record.sequence - 1 == last.sequence && record.at.epoch == first.at.epoch;
        bytes += record.event.len();
        if !follows || bytes > FULL_BATCH_BYTES {
            break;
        }
        events.push(record.event.to_vec());
        last = record;
    }
    let message = Message::Batch(Batch {
        run: run.id,
        first_sequence: first.sequence,
        events,
        clock_correction: Some(backlog.correction(run, first.at)),
        compressed: None,
    });
    Some(Parcel { message, run: run.id, last_sequence: last.sequence, last_at: last.at })
}

fn loss(backlog: &Backlog, run: &Run, last_sequence: u64, until: Moment) -> Parcel {
    let first_sequence = run.acknowledged + 1;
    // `run` is a copy from before the read, and a segment may have been evicted since.
    let dropped = backlog.runs().any(|now| now.id == run.id && now.dropped >= first_sequence);
    let reason = if dropped { GapReason::SpoolFull } else { GapReason::SpoolDamaged };
    let message = Message::Loss(Loss {
        run: run.id,
        first_sequence,
        last_sequence,
        reason: reason.into(),
        since: Some(backlog.corrected(run, run.acknowledged_at)),
        until: Some(backlog.corrected(run, until)),
    });
    Parcel { message, run: run.id, last_sequence, last_at: until }
}
