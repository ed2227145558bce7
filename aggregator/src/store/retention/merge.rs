//! Merges a container's routine summaries into one for each day. They are nearly all that a healthy
//! cluster stores, and their sum keeps every count and latency.

use std::collections::{BTreeMap, HashMap, HashSet};

use bytes::BytesMut;
use probelight_proto::{
    Histogram, Timestamp,
    v1::{CallTarget, DialCounts, Event, Summary, event::Detail},
};
use prost::Message as _;

use super::Spared;
use crate::store::{
    Head,
    events::{
        Record,
        spans::{Span, stage},
    },
    schema::{DAY, HOUR},
    sql::{Connection, Result, values},
};

/// Diagnosis reads the latest summaries again when it starts.
const YOUNGEST: i64 = 2 * HOUR;
/// One step is one transaction, so that no success is ever counted twice or not at all.
const EVENTS_PER_STEP: i64 = 262_144;

/// Merges the summaries of the oldest spans that have any. Says whether there was anything to do.
pub(super) fn step(db: &mut dyn Connection, head: &mut Head, now: Timestamp) -> Result<bool> {
    let oldest = "WHERE stage < ?1 AND routine_bytes > 0 AND last_stored < ?2 AND last_seq <= ?3 \
                  ORDER BY span LIMIT 1024";
    let latest = now.seconds - YOUNGEST;
    let mut spans = Span::select(db, oldest, &values![stage::MERGED, latest, head.summed])?;
    let Some(day) = spans.first().map(|span| span.first_stored / DAY) else { return Ok(false) };
    spans.retain(|span| span.first_stored / DAY == day);
    let mut events = 0;
    let fitting = spans.iter().take_while(|span| {
        events += span.events;
        events <= EVENTS_PER_STEP
    });
    let (count, is_day_over) = (fitting.count(), (day + 1) * DAY + HOUR <= latest);
    let is_all = count == spans.len();
    if is_all && !is_day_over && spans.iter().all(|span| span.stage == stage::MERGING) {
        return Ok(false);
    }
    // A merged summary takes the place of its last part. So those of running containers are in the
    // last spans, which the next step takes again.
    let done = if is_all && is_day_over { count } else { count / 2 };
    for (place, span) in spans.iter_mut().enumerate() {
        span.stage = if place < done { stage::MERGED } else { stage::MERGING };
    }
    merge(db, head, &spans[..count]).map(|()| true)
}

fn merge(db: &mut dyn Connection, head: &mut Head, spans: &[Span]) -> Result<()> {
    let (mut totals, mut parts) = (HashMap::<Key, Total>::new(), HashSet::new());
    for span in spans {
        let spared = Spared::read(db, span)?;
        for record in span.records(db)? {
            if record.entry.is_routine && !spared.contains(&record) {
                let event = record.event()?;
                parts.insert(record.seq());
                totals.entry(Key::of(&record, &event)).or_default().add(&record, event);
            }
        }
    }
    let (mut merged, mut buffer) = (BTreeMap::new(), BytesMut::new());
    for total in totals.into_values() {
        if total.parts == 1 {
            parts.remove(&total.last.seq());
            continue;
        }
        let record = total.finish(&mut buffer);
        head.thin(record.seq());
        head.merged_until = head.merged_until.max((record.entry.ended / HOUR + 1) * HOUR);
        merged.insert(record.seq(), record);
    }
    for span in spans {
        let old = span.records(db)?;
        let new = old.iter().filter_map(|record| match parts.contains(&record.seq()) {
            true => merged.remove(&record.seq()),
            false => Some(record.clone()),
        });
        span.replace(db, &old, &new.collect::<Vec<_>>())?;
    }
    // No window takes the hours of a merged day one by one.
    let sql = "DELETE FROM sums WHERE seconds = ?1 AND start < ?2";
    db.execute(sql, &values![HOUR, head.merged_until / DAY * DAY]).map(drop)
}

/// What summaries must share to be merged.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    pod: i64,
    day: i64,
    /// These tell apart the summaries of calls.
    node: String,
    namespace: i64,
    target: Option<Vec<u8>>,
}

impl Key {
    fn of(record: &Record, event: &Event) -> Self {
        Self {
            pod: record.digest,
            day: record.entry.ended.div_euclid(DAY),
            node: event.node.clone(),
            namespace: record.namespace,
            target: event.call_target().map(CallTarget::encode_to_vec),
        }
    }
}

#[derive(Default)]
struct Total {
    parts: u32,
    /// The last part's keys and number, and the pods that all parts brought.
    last: Record,
    /// The last part, without its summary.
    event: Event,
    span: Option<(Timestamp, Timestamp)>,
    summary: Summary,
    /// In the order of the summary's `dials`.
    latencies: Vec<Histogram>,
}

impl Total {
    fn add(&mut self, record: &Record, mut event: Event) {
        let Some(Detail::Summary(part)) = event.detail.take() else { return };
        let (began, ended) = (event.at() - part.interval.unwrap_or_default(), event.at());
        let (first, last) = self.span.unwrap_or((began, ended));
        self.span = Some((first.min(began), last.max(ended)));
        self.parts += 1;
        self.event = event;
        // Not the record itself, which would keep its whole block in memory.
        let Record { namespace, signature, digest, .. } = *record;
        let entry = std::mem::take(&mut self.last.entry);
        self.last = Record { namespace, signature, digest, entry, ..Default::default() };
        (self.last.entry.seq, self.last.entry.node) = (record.seq(), record.entry.node);
        self.last.entry.pod_bytes += record.entry.pod_bytes;

        let total = &mut self.summary;
        total.merged = total.merged.saturating_add(part.merged.max(1));
        total.time_to_listen = part.time_to_listen.or(total.time_to_listen);
        for counts in part.dials {
            let is_alike = |it: &DialCounts| {
                (it.dialer, &it.probes, &it.target)
                    == (counts.dialer, &counts.probes, &counts.target)
            };
            let place = total.dials.iter().position(is_alike).unwrap_or_else(|| {
                total.dials.push(DialCounts { successes: 0, ..counts.clone() });
                self.latencies.push(Histogram::default());
                total.dials.len() - 1
            });
            let successes = &mut total.dials[place].successes;
            *successes = successes.saturating_add(counts.successes);
            self.latencies[place].merge(&counts.latencies);
        }
    }

    fn finish(self, buffer: &mut BytesMut) -> Record {
        let Self { last, event, span, mut summary, latencies, .. } = self;
        let (began, ended) = span.unwrap_or_default();
        summary.interval = Some(ended - began);
        for (counts, latencies) in summary.dials.iter_mut().zip(latencies) {
            counts.latencies = latencies.into_buckets();
        }
        // It tells of more than its last part did, so it is another fact.
        let id = format!("{}+{}", event.id.split('+').next().unwrap_or_default(), summary.merged);
        let event =
            Event { id, time: Some(ended), detail: Some(Detail::Summary(summary)), ..event };
        let mut entry = Record::new(event, buffer).entry;
        (entry.seq, entry.node, entry.pod_bytes) =
            (last.seq(), last.entry.node, last.entry.pod_bytes);
        Record { entry, ..last }
    }
}
