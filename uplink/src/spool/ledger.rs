//! How far each run got. The file has a fixed size and is written in place, so that losses can
//! still be counted when the disk is full.

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt as _, FileExt as _, OpenOptionsExt as _},
    path::Path,
};

use super::{folder, frame};
use crate::clock::Moment;

/// The most runs that are remembered.
pub const SLOTS: usize = 256;
const SLOT_BYTES: usize = 256;
const FILE_NAME: &str = "ledger";

/// One life of the agent's process.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Run {
    /// Random.
    #[prost(fixed64, tag = "1")]
    pub id: u64,
    /// Higher for each later run.
    #[prost(uint64, tag = "2")]
    pub order: u64,
    /// From the kernel's boot ID.
    #[prost(fixed64, tag = "3")]
    pub boot: u64,
    /// The last number given to an event.
    #[prost(uint64, tag = "4")]
    pub numbered: u64,
    #[prost(uint64, tag = "5")]
    pub acknowledged: u64,
    /// The last number that went for lack of room.
    #[prost(uint64, tag = "6")]
    pub dropped: u64,
    /// No event after `acknowledged` is older than this.
    #[prost(message, required, tag = "7")]
    pub acknowledged_at: Moment,
    /// When the run was last known to be alive.
    #[prost(message, required, tag = "8")]
    pub alive: Moment,
    /// What the aggregator's clock would have read when this boot began.
    #[prost(sfixed64, optional, tag = "9")]
    pub aggregator_epoch: Option<i64>,
}

impl Run {
    pub fn unacknowledged(&self) -> u64 {
        self.numbered.saturating_sub(self.acknowledged)
    }
}

#[derive(Default)]
pub struct Contents {
    pub runs: Vec<Run>,
    pub damaged: bool,
}

pub fn decode(bytes: &[u8]) -> Contents {
    let mut contents = Contents::default();
    for slot in bytes.chunks(SLOT_BYTES).take(SLOTS) {
        match frame::decode_all::<Run>(slot).next() {
            // A kill in the middle of a rewrite can leave a run in two slots.
            Some(run) if contents.runs.iter().any(|known| known.id == run.id) => {}
            Some(run) => contents.runs.push(run),
            None => contents.damaged |= slot.iter().any(|&byte| byte != 0),
        }
    }
    contents
}

pub fn read(state_dir: &Path) -> Contents {
    match fs::read(folder(state_dir).join(FILE_NAME)) {
        Ok(bytes) => decode(&bytes),
        Err(_) => Contents::default(),
    }
}

/// When the spool was made, in nanoseconds since 1970, if the file system knows.
pub fn created(state_dir: &Path) -> Option<i64> {
    let created = fs::metadata(folder(state_dir)).ok()?.created().ok()?;
    created.duration_since(std::time::UNIX_EPOCH).ok()?.as_nanos().try_into().ok()
}

/// The ledger, open for writing. It is locked, so that a spool has one writer.
pub struct Ledger {
    file: File,
    written: Vec<Run>,
}

impl Ledger {
    pub fn open(state_dir: &Path, runs: &[Run]) -> io::Result<Self> {
        let folder = folder(state_dir);
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let mut options = File::options();
        let file = options.write(true).create(true).mode(0o600).open(folder.join(FILE_NAME))?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("another agent is writing to it"),
            TryLockError::Error(error) => error,
        })?;
        let mut bytes: Vec<u8> = runs.iter().flat_map(slot).collect();
        bytes.resize(SLOTS * SLOT_BYTES, 0);
        file.write_all_at(&bytes, 0)?;
        file.sync_data()?;
        Ok(Self { file, written: runs.to_vec() })
    }

    /// Writes the runs that changed. They are the same runs as at `open`, in the same order.
    pub fn update<'a>(&mut self, runs: impl IntoIterator<Item = &'a Run>) -> io::Result<()> {
        for (index, (run, written)) in runs.into_iter().zip(&mut self.written).enumerate() {
            if run != written {
                self.file.write_all_at(&slot(run), (index * SLOT_BYTES) as u64)?;
                written.clone_from(run);
            }
        }
        Ok(())
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }
}

fn slot(run: &Run) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(SLOT_BYTES);
    frame::encode(run, &mut bytes);
    bytes.resize(SLOT_BYTES, 0);
    bytes
}
