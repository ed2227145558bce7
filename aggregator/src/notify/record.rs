//! What a sink has been told, as it is stored for the next leader.

use std::collections::BTreeMap;

use probelight_proto::Timestamp;

const VERSION: u32 = 1;

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Record {
    #[prost(uint32, tag = "1")]
    version: u32,
    /// Every incident that changed up to this number is open, or has been dealt with.
    #[prost(int64, tag = "2")]
    pub(super) cursor: i64,
    /// What ended before this second is no longer sent.
    #[prost(int64, tag = "3")]
    pub(super) horizon: i64,
    /// By the first cause's ID.
    #[prost(btree_map = "string, message", tag = "4")]
    pub(super) told: BTreeMap<String, Told>,
    #[prost(uint64, tag = "5")]
    pub(super) dropped: u64,
    /// The ID of the store that `cursor` counts in.
    #[prost(string, tag = "6")]
    pub(super) history: String,
    #[prost(message, optional, tag = "7")]
    pub(super) refusals: Option<Refusals>,
}

/// The messages that the sink refused for good.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Refusals {
    #[prost(uint64, tag = "1")]
    pub(super) count: u64,
    #[prost(message, required, tag = "2")]
    pub(super) latest: Timestamp,
    /// How it refused the latest.
    #[prost(string, tag = "3")]
    pub(super) error: String,
}

/// The last message about one first cause.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Told {
    /// How many messages there have been.
    #[prost(uint32, tag = "1")]
    pub(super) messages: u32,
    #[prost(bool, tag = "2")]
    pub(super) is_open: bool,
    /// Stands for all that counts as a change.
    #[prost(string, tag = "3")]
    pub(super) digest: String,
    /// The rank of the highest severity since it opened.
    #[prost(uint32, tag = "4")]
    pub(super) severity: u32,
    /// The second in which it was sent.
    #[prost(int64, tag = "5")]
    pub(super) sent: i64,
    /// The incident that it showed, which is the first cause if the sink may see that.
    #[prost(string, tag = "6")]
    pub(super) shown: String,
}

impl Record {
    pub(super) fn new(history: &str, cursor: i64, now: Timestamp) -> Self {
        let history = history.into();
        Self { version: VERSION, history, cursor, horizon: now.seconds, ..Default::default() }
    }

    /// The name of the note that holds it.
    pub(super) fn note(sink: &str) -> String {
        format!("sink/{sink}")
    }

    /// One that a later release wrote is begun afresh, which repeats the open incidents.
    pub(super) fn is_readable(&self) -> bool {
        self.version == VERSION
    }
}
