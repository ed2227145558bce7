//! Decides what an agent's message adds to the store. No I/O.

use probelight_proto::{
    Duration, Timestamp,
    delivery::{MAX_BATCH_EVENTS, MAX_EVENT_BYTES, correct_times, event_id},
    evidence::{MAX_OUTBOUND, MAX_PEERS, MAX_WAITS},
    ingest::v1::{Batch, Loss},
    upgrade::Upgrade as _,
    v1::{Event, Gap, GapReason, event::Detail},
};
use prost::Message as _;
use tonic::Status;

/// Far beyond any real run, and small enough that no count overflows.
pub(super) const MAX_SEQUENCE: u64 = 1 << 48;
/// An event further in the future than this is moved back to the present.
const FUTURE_TOLERANCE: Duration = Duration::from_secs(5);

/// Consecutive numbers of one run, and what became of their events.
pub struct Report {
    pub run: u64,
    pub first: u64,
    pub last: u64,
    content: Content,
}

enum Content {
    Events(Batch),
    Lost(Loss),
}

impl TryFrom<Batch> for Report {
    type Error = Status;

    fn try_from(batch: Batch) -> Result<Self, Status> {
        let count = batch.count();
        if !(1..=MAX_BATCH_EVENTS).contains(&count) {
            let why = format!("a batch holds 1 to {MAX_BATCH_EVENTS} events, not {count}");
            return Err(Status::invalid_argument(why));
        }
        let last = batch.first_sequence.saturating_add(count as u64 - 1);
        Self::new(batch.run, batch.first_sequence, last, Content::Events(batch))
    }
}

impl TryFrom<Loss> for Report {
    type Error = Status;

    fn try_from(loss: Loss) -> Result<Self, Status> {
        Self::new(loss.run, loss.first_sequence, loss.last_sequence, Content::Lost(loss))
    }
}

impl Report {
    fn new(run: u64, first: u64, last: u64, content: Content) -> Result<Self, Status> {
        if first == 0 || first > last || last > MAX_SEQUENCE {
            let why = format!("{first} to {last} are not numbers of events");
            return Err(Status::invalid_argument(why));
        }
        Ok(Self { run, first, last, content })
    }

    /// What to store, given that the run is stored up to `stored`.
    pub fn into_events(self, node: &str, stored: u64, now: Timestamp) -> Vec<Event> {
        let Self { run, first, last, content } = self;
        let gap = |last, time, what| gap(node, run, last, time, what);
        let mut events = Vec::new();
        match content {
            _ if last <= stored => {}
            Content::Lost(loss) => {
                let until = loss.until.unwrap_or(now).min(now) + Duration::ZERO;
                let since = loss.since.unwrap_or(until).min(until) + Duration::ZERO;
                let (reason, detail) = match loss.reason() {
                    GapReason::SpoolFull => {
                        (GapReason::SpoolFull, "The spool had no room for them.")
                    }
                    _ => (GapReason::SpoolDamaged, "The agent could not read them back."),
                };
                let count = last - stored.max(first - 1);
                events.push(gap(last, until, counted(reason, since, count, detail)));
            }
            Content::Events(batch) => {
                let correction = batch.clock_correction.unwrap_or_default();
                let (mut refused, mut first_reason) = (0, None);
                let encoded = batch.into_events().unwrap_or_default();
                events.reserve_exact(encoded.len());
                for sequence in first.max(stored + 1)..=last {
                    let bytes = encoded.get((sequence - first) as usize);
                    let bytes = bytes.ok_or("A batch could not be decompressed.");
                    match bytes.and_then(|bytes| accept(bytes, node, correction, now)) {
                        Ok(event) => {
                            events.push(Event { id: event_id(node, run, sequence), ..event })
                        }
                        Err(why) => {
                            (refused, first_reason) = (refused + 1, first_reason.or(Some(why)))
                        }
                    }
                }
                if let Some(why) = first_reason {
                    events.push(gap(last, now, counted(GapReason::Rejected, now, refused, why)));
                }
            }
        }
        events
    }
}

/// The gap that stands for a run's numbers up to `last`.
pub(super) fn gap(node: &str, run: u64, last: u64, time: Timestamp, gap: Gap) -> Event {
    Event {
        id: format!("{}-gap", event_id(node, run, last)),
        time: Some(time),
        node: node.into(),
        detail: Some(Detail::Gap(gap)),
        ..Default::default()
    }
}

pub(super) fn counted(reason: GapReason, since: Timestamp, lost: u64, detail: &str) -> Gap {
    Gap { reason: reason.into(), since: Some(since), lost, detail: detail.into() }
}

fn accept(
    bytes: &[u8],
    node: &str,
    correction: Duration,
    now: Timestamp,
) -> Result<Event, &'static str> {
    if bytes.len() > MAX_EVENT_BYTES {
        return Err("An event was too large.");
    }
    let mut event = Event::decode(bytes).map_err(|_| "An event could not be decoded.")?;
    let is_foreign = |name: &str| !name.is_empty() && name != node;
    if is_foreign(&event.node) || event.pod.as_ref().is_some_and(|pod| is_foreign(&pod.node)) {
        return Err("An event was about another node.");
    }
    match &mut event.detail {
        Some(Detail::Gap(gap)) if is_agents_to_tell(gap.reason()) => {
            gap.lost = gap.lost.min(MAX_SEQUENCE);
        }
        Some(Detail::Gap(_)) => {
            return Err("A gap had a reason that only the aggregator may give.");
        }
        Some(
            Detail::Dial(_)
            | Detail::Recovery(_)
            | Detail::ForeignAnswer(_)
            | Detail::OomKill(_)
            | Detail::LogTail(_)
            | Detail::ExecFailure(_)
            | Detail::PeerReport(_)
            | Detail::Summary(_)
            | Detail::Exit(_)
            | Detail::ListenerChange(_)
            | Detail::InboundFailure(_)
            | Detail::CertificateCheck(_)
            | Detail::AgentState(_),
        ) => {}
        Some(_) => return Err("An event was of a kind that only the API server may tell."),
        None => return Err("An event was of a kind that this aggregator does not know."),
    }
    // Each peer is looked up, and may have its Service followed.
    if let Some(evidence) = event.evidence_mut() {
        evidence.waits.truncate(MAX_WAITS);
        evidence.replies.truncate(MAX_PEERS);
        evidence.earlier_waits.truncate(MAX_PEERS);
        evidence.earlier_replies.truncate(MAX_PEERS);
        evidence.outbound.truncate(MAX_OUTBOUND);
    }
    // Adding zero brings the nanoseconds into range.
    let time = event.time.ok_or("An event had no time.")? + Duration::ZERO;
    let correction =
        if time + correction > now + FUTURE_TOLERANCE { now - time } else { correction };
    (event.time, event.node, event.clock_correction) = (Some(time), node.into(), None);
    correct_times(&mut event, correction);
    // An earlier release may have left it in the spool.
    event.upgrade();
    Ok(event)
}

/// A reason that this release does not know reads as unspecified, and is kept.
fn is_agents_to_tell(reason: GapReason) -> bool {
    use GapReason::*;
    matches!(reason, Unspecified | KernelFull | AgentDown | SpoolFull | SpoolDamaged | Rejected)
}

#[cfg(test)]
mod tests;
