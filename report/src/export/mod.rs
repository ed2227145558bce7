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
