//! The data model and gRPC API of probelight.
//!
//! [`v1`] is the public interface. Its types serialize with serde in the proto3 JSON mapping.

#![forbid(unsafe_code)]

mod codec;
pub mod delivery;
mod event;
#[doc(hidden)]
pub mod evidence;
mod failing_time;
mod histogram;
mod labels;
#[doc(hidden)]
pub mod names;
mod time;
#[doc(hidden)]
pub mod tls;
#[doc(hidden)]
pub mod upgrade;

pub use failing_time::Standing;
pub use histogram::Histogram;
pub use time::{Duration, Timestamp};

/// The encoded `FileDescriptorSet` of both packages, for server reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// `probelight.v1`: the data model and the query API.
#[allow(clippy::all, clippy::unwrap_used, unused_qualifications, reason = "generated")]
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/probelight.v1.rs"));
    include!(concat!(env!("OUT_DIR"), "/probelight.v1.serde.rs"));
}

/// The protocol between agents and the aggregator. It is not for other programs.
pub mod ingest {
    /// `probelight.ingest.v1`.
    #[allow(clippy::all, unused_qualifications, reason = "generated")]
    pub mod v1 {
        include!(concat!(env!("OUT_DIR"), "/probelight.ingest.v1.rs"));
    }
}
