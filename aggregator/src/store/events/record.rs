//! One event, encoded, with what the store must know of it without decoding it.

use bytes::{Bytes, BytesMut};
use probelight_proto::v1::{Event, Summary, event::Detail};
use prost::Message as _;

use crate::store::{signature, sql::Result};

/// No probe's timeout is under a second, so an answer in less than this is close to none.
const QUICK_MICROS: u32 = 750_000;

#[derive(Clone, Default)]
pub(crate) struct Record {
    pub(in crate::store) entry: Entry,
    pub(in crate::store) namespace: i64,
    pub(in crate::store) signature: i64,
    /// The digest of `pod`, or 0 if the event is about none.
    pub(in crate::store) digest: i64,
    /// The event's node, namespace, pod and container. Empty until it is looked up.
    pub(in crate::store) pod: Bytes,
}

/// The part of a record that is compressed.
#[derive(Clone, prost::Message)]
pub(in crate::store) struct Entry {
    #[prost(int64, tag = "1")]
    pub(in crate::store) seq: i64,
    #[prost(bytes = "bytes", tag = "2")]
    pub(in crate::store) id: Bytes,
    /// The event without its ID and without `pod`.
    #[prost(bytes = "bytes", tag = "3")]
    pub(in crate::store) body: Bytes,
    /// The place of its kind's bit.
    #[prost(uint32, tag = "4")]
    pub(in crate::store) kind: u32,
    #[prost(int64, tag = "5")]
    pub(in crate::store) ended: i64,
    #[prost(int64, tag = "6")]
    pub(in crate::store) lasted: i64,
    /// A hash of its node.
    #[prost(int64, tag = "7")]
    pub(in crate::store) node: i64,
    /// It is a summary of quick successes and nothing else, so retention may merge it.
    #[prost(bool, tag = "8")]
    pub(in crate::store) is_routine: bool,
    /// The size of `pod`, if this event was the first to bring it.
    #[prost(int64, tag = "9")]
    pub(in crate::store) pod_bytes: i64,
}

impl Record {
    /// Records that share a buffer share one allocation.
    pub(in crate::store) fn new(mut event: Event, buffer: &mut BytesMut) -> Self {
        let is_gap = matches!(event.detail, Some(Detail::Gap(_)));
        let ended = event.at().seconds;
        let mut record = Self {
            namespace: signature::namespace(if is_gap { "" } else { &event.namespace }),
            signature: signature::of_event(&event),
            entry: Entry {
                kind: signature::kind(event.kind()).trailing_zeros(),
                ended,
                lasted: ended.saturating_sub(probelight_facts::began(&event).seconds),
                node: signature::namespace(&event.node),
                is_routine: matches!(&event.detail, Some(Detail::Summary(it)) if is_routine(it)),
                ..Default::default()
            },
            ..Default::default()
        };
        buffer.extend_from_slice(std::mem::take(&mut event.id).as_bytes());
        record.entry.id = buffer.split().freeze();
        let mut encode = |event: &Event| {
            event.encode_raw(buffer);
            buffer.split().freeze()
        };
        if event.pod.is_some() {
            let (time, clock_correction) = (event.time.take(), event.clock_correction.take());
            let rest =
                Event { time, clock_correction, detail: event.detail.take(), ..Default::default() };
            record.pod = encode(&std::mem::replace(&mut event, rest));
            record.digest = signature::digest(&record.pod);
        }
        record.entry.body = encode(&event);
        record
    }

    /// Keeps bytes that are no event, so that the damage is reported when they are read.
    pub(in crate::store) fn damaged(id: &str, body: &[u8]) -> Self {
        let (id, body) = (Bytes::copy_from_slice(id.as_bytes()), Bytes::copy_from_slice(body));
        Self { entry: Entry { id, body, ..Default::default() }, ..Default::default() }
    }

    pub(crate) fn seq(&self) -> i64 {
        self.entry.seq
    }

    pub(in crate::store) fn id(&self) -> &str {
        str::from_utf8(&self.entry.id).unwrap_or_default()
    }

    pub(in crate::store) fn kind(&self) -> i64 {
        1 << (self.entry.kind % 64)
    }

    pub(in crate::store) fn began(&self) -> i64 {
        self.entry.ended.saturating_sub(self.entry.lasted)
    }

    /// Its size before compression.
    pub(in crate::store) fn size(&self) -> i64 {
        (self.entry.id.len() + self.entry.body.len()) as i64
    }

    /// The event, which lacks its pod unless that was looked up.
    pub(in crate::store) fn event(&self) -> Result<Event> {
        let mut event = Event::decode(&*self.pod)?;
        event.merge(&*self.entry.body)?;
        event.id = self.id().into();
        Ok(event)
    }
}

fn is_routine(summary: &Summary) -> bool {
    summary.dials.iter().all(|counts| {
        counts.failures == 0 && counts.latencies.iter().all(|it| it.upper_micros < QUICK_MICROS)
    })
}
