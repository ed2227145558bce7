//! What the two ends of the ingest stream must agree on.

use std::hash::Hasher as _;

use fnv::FnvHasher;
use prost::Message as _;
use tonic::{
    Status,
    metadata::{MetadataMap, MetadataValue},
};

use crate::{
    Duration, Timestamp,
    ingest::v1::{Batch, CompressedEvents},
    v1::{Dial, Event, Listener, NodeEvidence, event::Detail},
};

/// The metadata key under which an agent names its node.
pub const NODE_HEADER: &str = "probelight-node";
/// The metadata key under which each end names its [`PROTOCOL`].
const PROTOCOL_HEADER: &str = "probelight-protocol";
/// Ends that differ in this exchange nothing, and the events wait in the spool. Raise it when one
/// end would misread or refuse what the other sends, as with a new kind of event.
const PROTOCOL: &str = "2";
/// The name that agents expect in the aggregator's certificate.
pub const SERVER_NAME: &str = "probelight";
/// A team's service account has this before the team's name.
pub const TEAM_ACCOUNT_PREFIX: &str = "probelight-team-";
/// The metadata in which a member of several teams sends the tokens of all but the first.
pub const OTHER_TEAM_TOKEN: &str = "probelight-team-token";
/// How many teams' tokens one call may carry.
pub const MAX_TEAMS_OF_A_CALL: usize = 16;
/// The protocol to which a request for `/tunnel` on the metrics' port is upgraded.
pub const TUNNEL_PROTOCOL: &str = "probelight";
/// The most that one encoded event may take.
pub const MAX_EVENT_BYTES: usize = 256 << 10;
/// The most events in one batch.
pub const MAX_BATCH_EVENTS: usize = 512;
/// The events of a batch take no more than this before compression, unless there is only one. The
/// aggregator's buffers for each node grow with its messages.
pub const FULL_BATCH_BYTES: usize = 24 << 10;
/// The most that one message from an agent may take.
pub const MAX_REQUEST_BYTES: usize = 512 << 10;
/// The most that one message to an agent may take.
pub const MAX_RESPONSE_BYTES: usize = 4 << 20;

/// Says, in a call or in its answer, which protocol this end speaks.
pub fn name_protocol(metadata: &mut MetadataMap) {
    metadata.insert(PROTOCOL_HEADER, MetadataValue::from_static(PROTOCOL));
}

/// Fails unless the other end has named the same protocol.
pub fn check_protocol(metadata: &MetadataMap) -> Result<(), Status> {
    if metadata.get(PROTOCOL_HEADER).is_some_and(|theirs| theirs == PROTOCOL) {
        return Ok(());
    }
    Err(Status::failed_precondition("the agent and the aggregator are of different releases"))
}

impl Batch {
    /// Moves its events into `compressed`. gRPC's own compression would keep a buffer of a whole
    /// batch for each of thousands of streams.
    pub fn compress(&mut self) {
        let plain = Self { events: std::mem::take(&mut self.events), ..Self::default() };
        let (count, encoded) = (plain.events.len() as u32, plain.encode_to_vec());
        let (size, lz4) = (encoded.len() as u32, lz4_flex::block::compress(&encoded));
        self.compressed = Some(CompressedEvents { count, size, lz4 });
    }

    /// How many events it holds, or says that it does.
    pub fn count(&self) -> usize {
        self.compressed.as_ref().map_or(self.events.len(), |it| it.count as usize)
    }

    /// Its encoded events. Absent if they are not what `compressed` says, or are more than one
    /// message may take.
    pub fn into_events(self) -> Option<Vec<Vec<u8>>> {
        let Some(CompressedEvents { count, size, lz4 }) = self.compressed else {
            return Some(self.events);
        };
        let mut encoded = vec![0; (size as usize).min(MAX_REQUEST_BYTES)];
        let size = lz4_flex::block::decompress_into(&lz4, &mut encoded).ok()?;
        let plain = Self::decode(&encoded[..size]).ok()?;
        Some(plain.events).filter(|events| events.len() == count as usize)
    }
}

/// The ID of an agent's event. The node's name is hashed in, so that no node can take another's IDs.
pub fn event_id(node: &str, run: u64, sequence: u64) -> String {
    let mut hasher = FnvHasher::default();
    hasher.write(node.as_bytes());
    let node = hasher.finish();
    format!("{:08x}{run:016x}-{sequence}", (node ^ (node >> 32)) as u32)
}

/// Moves every time that an agent read from its node's clock. A pod's own times are the API server's.
pub fn correct_times(event: &mut Event, by: Duration) {
    if by == Duration::ZERO {
        return;
    }
    event.clock_correction = Some(event.clock_correction.unwrap_or_default() + by);
    let shift = Shift(by);
    shift.time(&mut event.time);
    match &mut event.detail {
        Some(Detail::Dial(dial)) => shift.dial(Some(dial)),
        Some(Detail::Recovery(recovery)) => shift.dial(recovery.dial.as_mut()),
        Some(Detail::ForeignAnswer(answer)) => {
            shift.dial(answer.dial.as_mut());
            shift.listener(answer.answered_by.as_mut());
        }
        Some(Detail::Exit(exit)) => shift.evidence(exit.evidence.as_mut()),
        Some(Detail::ExecFailure(failure)) => shift.evidence(failure.evidence.as_mut()),
        Some(Detail::PeerReport(report)) => shift.evidence(report.evidence.as_mut()),
        Some(Detail::ListenerChange(change)) => shift.listener(change.listener.as_mut()),
        Some(Detail::InboundFailure(failure)) => shift.evidence(failure.evidence.as_mut()),
        Some(Detail::AgentState(state)) => shift.time(&mut state.boot_time),
        Some(Detail::Gap(gap)) => shift.time(&mut gap.since),
        _ => {}
    }
}

struct Shift(Duration);

impl Shift {
    fn time(&self, time: &mut Option<Timestamp>) {
        *time = time.map(|time| time + self.0);
    }

    fn dial(&self, dial: Option<&mut Dial>) {
        if let Some(dial) = dial {
            self.time(&mut dial.first_time);
            self.evidence(dial.evidence.as_mut());
        }
    }

    fn listener(&self, listener: Option<&mut Listener>) {
        if let Some(listener) = listener {
            self.time(&mut listener.opened);
            self.time(&mut listener.closed);
        }
    }

    fn evidence(&self, evidence: Option<&mut NodeEvidence>) {
        let Some(evidence) = evidence else { return };
        for listener in &mut evidence.listeners {
            self.listener(Some(listener));
        }
        for failure in evidence.outbound.iter_mut().chain(&mut evidence.sidecar_outbound) {
            self.time(&mut failure.first_time);
            self.time(&mut failure.last_time);
        }
        for reply in evidence.replies.iter_mut().chain(&mut evidence.earlier_replies) {
            self.time(&mut reply.time);
        }
    }
}
