//! The files in an agent's state folder.
//!
//! ```text
//! spool/v1/ledger                       for each run: how far it numbered, how far was acknowledged
//! spool/v1/<order>-<run>-<first>.events one run's events, from the number <first> on
//! watch-list                            the latest list from the aggregator
//! ```
//!
//! Each is a series of checksummed frames. The folder in memory holds a copy of the ledger.

mod export;
pub(crate) mod frame;
pub(crate) mod ledger;
mod segment;
pub(crate) mod watch_list;

use std::path::{Path, PathBuf};

pub use export::read_spool;
pub(crate) use ledger::{Ledger, Run};
pub(crate) use segment::{Record, Segment};
pub use watch_list::load as load_watch_list;

/// The folder of the ledger and the segments.
pub fn folder(state_dir: &Path) -> PathBuf {
    state_dir.join("spool/v1")
}

/// Parses bytes as a segment and as a ledger, and counts what is sound. For fuzzing.
pub fn count_entries(bytes: &[u8]) -> usize {
    frame::decode_all::<Record>(bytes).count() + ledger::decode(bytes).runs.len()
}
