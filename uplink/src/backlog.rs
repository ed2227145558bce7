//! What the node still owes the aggregator, and where each part of it is. No I/O.

use std::collections::VecDeque;

use bytes::Bytes;
use probelight_proto::{Duration, Timestamp, ingest::v1::Delivered};

use crate::{
    clock::Moment,
    spool::{Record, Run, Segment},
};

/// Events that are on disk stay in memory up to this size, so that the usual path reads no file.
const CACHE_BYTES: usize = 256 << 10;
/// Beyond this size the oldest events go, on disk or not.
pub const MAX_MEMORY_BYTES: usize = 4 << 20;

pub struct Backlog {
    /// Oldest first.
    pub earlier: Vec<Run>,
    pub current: Run,
    /// Oldest first.
    pub segments: VecDeque<Segment>,
    /// The current run's latest events, without holes.
    memory: VecDeque<Record>,
    memory_bytes: usize,
    /// The current run needs no more writing up to this number.
    written: u64,
    /// Why the spool is not on disk, if it is not.
    pub disk_error: String,
}

impl Backlog {
    pub fn new(earlier: Vec<Run>, current: Run, segments: VecDeque<Segment>) -> Self {
        let (memory, disk_error) = Default::default();
        Self { earlier, current, segments, memory, memory_bytes: 0, written: 0, disk_error }
    }

    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.earlier.iter().chain([&self.current])
    }

    pub fn run_mut(&mut self, id: u64) -> Option<&mut Run> {
        self.earlier.iter_mut().chain([&mut self.current]).find(|run| run.id == id)
    }

    pub fn unacknowledged(&self) -> u64 {
        self.runs().map(Run::unacknowledged).fold(0, u64::saturating_add)
    }

    pub fn delivered(&self) -> Vec<Delivered> {
        let delivered = |run: &Run| Delivered {
            run: run.id,
            sequence: run.acknowledged,
            time: Some(self.corrected(run, run.acknowledged_at)),
        };
        self.runs().filter(|run| run.acknowledged > 0).map(delivered).collect()
    }

    /// Notes that the agent is alive now.
    pub fn touch(&mut self) -> Moment {
        self.current.alive = Moment::now(self.current.alive);
        self.current.alive
    }

    pub fn push(&mut self, event: Bytes, at: Moment) {
        self.current.numbered += 1;
        let record = Record { run: self.current.id, sequence: self.current.numbered, at, event };
        self.memory_bytes += record.weight();
        self.memory.push_back(record);
        self.trim();
    }

    pub fn acknowledge(&mut self, run: u64, sequence: u64, at: Moment) {
        if let Some(run) = self.run_mut(run) {
            (run.acknowledged, run.acknowledged_at) = (sequence, at);
        }
        self.trim();
    }

    pub fn mark_written(&mut self, sequence: u64) {
        self.written = self.written.max(sequence);
        self.trim();
    }

    fn trim(&mut self) {
        while let Some(oldest) = self.memory.front() {
            if oldest.sequence > self.written {
                if self.memory_bytes <= MAX_MEMORY_BYTES {
                    break;
                }
                self.current.dropped = oldest.sequence;
            } else if oldest.sequence > self.current.acknowledged
                && self.memory_bytes <= CACHE_BYTES
            {
                break;
            }
            self.memory_bytes -= oldest.weight();
            self.memory.pop_front();
        }
    }

    /// The current run's events from this number on, as far as they are in memory.
    pub fn in_memory(&self, from: u64) -> impl Iterator<Item = &Record> {
        self.memory.range(self.memory.partition_point(|record| record.sequence < from)..)
    }

    pub fn unwritten(&self) -> impl Iterator<Item = &Record> {
        self.in_memory(self.written + 1)
    }

    /// Takes the oldest segment off the list, and notes that its events went for lack of room.
    pub fn evict(&mut self) -> Option<Segment> {
        let segment = self.segments.pop_front()?;
        let last = self.last_sequence(&segment, self.segments.front());
        if let Some(run) = self.run_mut(segment.run) {
            run.dropped = run.dropped.max(last);
        }
        Some(segment)
    }

    /// The oldest segment holds nothing that is still owed.
    pub fn oldest_is_delivered(&self) -> bool {
        self.segments.front().is_some_and(|segment| {
            let last = self.last_sequence(segment, self.segments.get(1));
            self.runs().all(|run| run.id != segment.run || run.acknowledged >= last)
        })
    }

    fn last_sequence(&self, segment: &Segment, next: Option<&Segment>) -> u64 {
        match next {
            Some(next) if next.run == segment.run => next.first_sequence.saturating_sub(1),
            _ if segment.run == self.current.id => self.written,
            _ => self.runs().find(|run| run.id == segment.run).map_or(0, |run| run.numbered),
        }
    }

    /// What to add to a run's reading of the node's clock to put it on the aggregator's.
    pub fn correction(&self, run: &Run, at: Moment) -> Duration {
        let now = &self.current;
        let same_boot = now.aggregator_epoch.filter(|_| run.boot == now.boot);
        match same_boot.or(run.aggregator_epoch) {
            Some(epoch) => Duration::from_nanos(i128::from(epoch) - i128::from(at.epoch)),
            // That boot never reached the aggregator: today's offset is the best guess.
            None => self.clock_offset().unwrap_or_default(),
        }
    }

    pub fn corrected(&self, run: &Run, at: Moment) -> Timestamp {
        at.time() + self.correction(run, at)
    }

    /// The aggregator's clock less the node's, once measured.
    pub fn clock_offset(&self) -> Option<Duration> {
        let epoch = self.current.aggregator_epoch?;
        Some(Duration::from_nanos(i128::from(epoch) - i128::from(self.current.alive.epoch)))
    }
}
