//! The export format: JSON Lines of `ExportRecord`. Both directions stream in constant memory.

mod reader;
mod writer;

use probelight_proto::{Timestamp, v1::ExportHeader};
pub use reader::{Damage, Item, ReadError, Reader};
pub use writer::Writer;

/// The header's `format`.
pub const FORMAT: &str = "probelight-export";
/// The version that is written, and the newest that is read.
pub const VERSION: u32 = 1;
/// The longest line that is read.
pub const MAX_LINE_BYTES: usize = 4 << 20;

/// The header of an export that `program` writes at `time`.
pub fn header(program: &str, time: Timestamp) -> ExportHeader {
    ExportHeader {
        format: FORMAT.into(),
        version: VERSION,
        writer: format!("{program} {}", env!("CARGO_PKG_VERSION")),
        time: Some(time),
        ..Default::default()
    }
}

/// One header for two exports in one file, whichever of them came first.
fn joined(one: ExportHeader, other: ExportHeader) -> ExportHeader {
    let if_shared = |one: String, other: String| if one == other { one } else { String::new() };
    let (time, writer) = (one.time, one.writer).max((other.time, other.writer));
    ExportHeader {
        format: FORMAT.into(),
        version: one.version.max(other.version),
        writer,
        time,
        anonymized: one.anonymized || other.anonymized,
        incident_id: if_shared(one.incident_id, other.incident_id),
        node: if_shared(one.node, other.node),
        damaged: one.damaged || other.damaged,
        // A window that has no start, or no end, takes in the other's.
        since: one.since.zip(other.since).map(|(one, other)| one.min(other)),
        until: one.until.zip(other.until).map(|(one, other)| one.max(other)),
    }
}
