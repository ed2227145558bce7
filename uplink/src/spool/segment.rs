//! The files that hold events.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use bytes::Bytes;

use super::{folder, frame};
use crate::clock::Moment;

/// A numbered event.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Record {
    #[prost(fixed64, tag = "1")]
    pub run: u64,
    #[prost(uint64, tag = "2")]
    pub sequence: u64,
    /// When it was numbered.
    #[prost(message, required, tag = "3")]
    pub at: Moment,
    /// An encoded `Event`.
    #[prost(bytes = "bytes", tag = "4")]
    pub event: Bytes,
}

impl Record {
    /// The memory that it takes.
    pub fn weight(&self) -> usize {
        size_of::<Self>() + self.event.len()
    }
}

/// A file of one run's records, in rising order. Segments sort oldest first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Segment {
    /// Its run's place among the runs.
    pub order: u64,
    pub run: u64,
    pub first_sequence: u64,
    pub bytes: u64,
}

impl Segment {
    pub fn list(state_dir: &Path) -> io::Result<Vec<Self>> {
        let entries = fs::read_dir(folder(state_dir))?.flatten();
        let mut segments: Vec<_> = entries
            .filter_map(|entry| {
                Self::from_name(entry.file_name().to_str()?, entry.metadata().ok()?.len())
            })
            .collect();
        segments.sort();
        Ok(segments)
    }

    fn from_name(name: &str, bytes: u64) -> Option<Self> {
        let mut parts = name.strip_suffix(".events")?.split('-');
        let order = parts.next()?.parse().ok()?;
        let run = u64::from_str_radix(parts.next()?, 16).ok()?;
        let segment = Self { order, run, first_sequence: parts.next()?.parse().ok()?, bytes };
        (segment.name() == name).then_some(segment)
    }

    fn name(&self) -> String {
        format!("{:06}-{:016x}-{:012}.events", self.order, self.run, self.first_sequence)
    }

    pub fn path(&self, state_dir: &Path) -> PathBuf {
        folder(state_dir).join(self.name())
    }

    /// Its sound records. Those of another file, which a crash can leave in its blocks, are not.
    pub fn read(&self, state_dir: &Path) -> io::Result<Vec<Record>> {
        let bytes = fs::read(self.path(state_dir))?;
        let mut records: Vec<Record> = frame::decode_all(&bytes).collect();
        records.retain(|record| {
            record.run == self.run && record.sequence >= self.first_sequence.max(1)
        });
        records.sort_by_key(|record| record.sequence);
        records.dedup_by_key(|record| record.sequence);
        Ok(records)
    }
}
