//! A span is a run of events. New events go to the last one, and retention rewrites one at a time.

use std::collections::BTreeMap;

use probelight_proto::Timestamp;

use super::{
    Record,
    blocks::{self, Choice},
    ids, pods,
};
use crate::store::{
    schema::HOUR,
    signature,
    sql::{Connection, Result, Row, Value, values},
};

pub(in crate::store) const MAX_EVENTS: usize = 8_192;
const MAX_BYTES: i64 = 2 << 20;
/// What a row of `ids` takes.
const ID_BYTES: i64 = 28;

/// How far retention has got with a span. The numbers are stored.
pub(in crate::store) mod stage {
    /// Its blocks are as the commits left them.
    pub const NEW: i64 = 0;
    /// No more of its blocks are worth joining.
    pub const PACKED: i64 = 1;
    /// Its routine summaries were merged, and may yet be merged with later ones.
    pub const MERGING: i64 = 2;
    pub const MERGED: i64 = 3;
    /// It holds only what retention spares.
    pub const EXPIRED: i64 = 4;
}

/// A row of `spans`. Times are in seconds.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::store) struct Span {
    pub first: i64,
    pub last: i64,
    pub first_stored: i64,
    pub last_stored: i64,
    pub stage: i64,
    /// When its events began and ended.
    pub earliest: i64,
    pub latest: i64,
    pub kinds: i64,
    pub events: i64,
    pub blocks: i64,
    /// What its blocks and IDs take, how much of that is routine summaries, and the pods that it brought.
    pub bytes: i64,
    pub routine_bytes: i64,
    pub pod_bytes: i64,
}

impl Span {
    /// `clauses` follows the table's name.
    pub fn select(db: &mut dyn Connection, clauses: &str, with: &[Value]) -> Result<Vec<Self>> {
        Ok(db
            .query(&format!("SELECT * FROM spans {clauses}"), with)?
            .iter()
            .map(Self::from)
            .collect())
    }

    /// All its records, without their pods.
    pub fn records(&self, db: &mut dyn Connection) -> Result<Vec<Record>> {
        Ok(blocks::read(db, self.first, &Choice::ALL)?.0)
    }

    /// Adds records that are in order, and later than any that it has.
    pub fn add(&mut self, db: &mut dyn Connection, records: &[Record]) -> Result<()> {
        let blocks = blocks::write(db, self.first, records)?;
        let bytes =
            blocks.iter().sum::<i64>() + ids::add(db, self.first, records)? as i64 * ID_BYTES;
        let (mut size, mut routine_size) = (1, 0);
        for record in records {
            let is_first = self.events == 0;
            self.earliest =
                if is_first { record.began() } else { self.earliest.min(record.began()) };
            self.latest = self.latest.max(record.entry.ended);
            self.last = self.last.max(record.seq());
            self.kinds |= record.kind();
            self.events += 1;
            self.pod_bytes += record.entry.pod_bytes;
            size += record.size();
            routine_size += if record.entry.is_routine { record.size() } else { 0 };
        }
        self.blocks += blocks.len() as i64;
        self.bytes += bytes;
        self.routine_bytes += (bytes * routine_size + size - 1) / size;
        self.save(db)
    }

    /// Puts other records in the place of all that it has. With none, the span is deleted.
    pub fn replace(self, db: &mut dyn Connection, old: &[Record], new: &[Record]) -> Result<()> {
        let Self { first, last, first_stored, last_stored, stage, .. } = self;
        db.execute("DELETE FROM blocks WHERE span = ?1", &values![first])?;
        ids::remove(db, old)?;
        let is_lost_gap = |record: &&Record| {
            record.kind() == signature::kind("gap")
                && new.binary_search_by_key(&record.seq(), Record::seq).is_err()
        };
        let gaps: Vec<_> = old.iter().filter(is_lost_gap).map(|gap| values![gap.seq()]).collect();
        db.execute_each("DELETE FROM gaps WHERE seq = ?1", &gaps)?;
        if new.is_empty() {
            db.execute("DELETE FROM evidence WHERE span = ?1", &values![first])?;
            return db.execute("DELETE FROM spans WHERE span = ?1", &values![first]).map(drop);
        }
        Self { first, last, first_stored, last_stored, stage, ..Self::default() }.add(db, new)
    }

    pub fn save(&self, db: &mut dyn Connection) -> Result<()> {
        let sql = "INSERT INTO spans VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13) \
                   ON CONFLICT (span) DO UPDATE SET last_seq = ?2, last_stored = ?4, stage = ?5, \
                   earliest = ?6, latest = ?7, kinds = ?8, events = ?9, blocks = ?10, bytes = ?11, \
                   routine_bytes = ?12, pod_bytes = ?13";
        let Self { first, last, first_stored, last_stored, stage, .. } = *self;
        let Self { earliest, latest, kinds, events, blocks, .. } = *self;
        let row = [
            values![first, last, first_stored, last_stored, stage],
            values![earliest, latest, kinds, events, blocks],
            values![self.bytes, self.routine_bytes, self.pod_bytes],
        ];
        db.execute(sql, &row.concat()).map(drop)
    }

    /// Retention goes by whole spans, so one takes events for no more than an hour.
    fn has_room(&self, now: Timestamp) -> bool {
        self.stage == stage::NEW
            && (self.events as usize) < MAX_EVENTS
            && self.bytes < MAX_BYTES
            && (now.seconds - self.first_stored).abs() < HOUR
    }
}

impl From<&Row> for Span {
    fn from(row: &Row) -> Self {
        let [first, last, first_stored, last_stored, stage] = [0, 1, 2, 3, 4].map(|at| row.int(at));
        let [earliest, latest, kinds, events, blocks] = [5, 6, 7, 8, 9].map(|at| row.int(at));
        let [bytes, routine_bytes, pod_bytes] = [10, 11, 12].map(|at| row.int(at));
        Self {
            first,
            last,
            first_stored,
            last_stored,
            stage,
            earliest,
            latest,
            kinds,
            events,
            blocks,
            bytes,
            routine_bytes,
            pod_bytes,
        }
    }
}

/// Adds new records to the last span, and to as many more as they need.
pub(in crate::store) fn append(
    db: &mut dyn Connection,
    mut records: &[Record],
    now: Timestamp,
) -> Result<()> {
    while let Some(next) = records.first() {
        let last = Span::select(db, "ORDER BY span DESC LIMIT 1", &[])?.pop();
        let new = Span { first: next.seq(), first_stored: now.seconds, ..Default::default() };
        let mut span = last.filter(|last| last.has_room(now)).unwrap_or(new);
        let fitting;
        (fitting, records) = records.split_at(records.len().min(MAX_EVENTS - span.events as usize));
        span.last_stored = now.seconds;
        span.add(db, fitting)?;
    }
    Ok(())
}

/// The span that would hold this number, or 0.
pub(in crate::store) fn holding(db: &mut dyn Connection, seq: i64) -> Result<i64> {
    db.number("SELECT span FROM spans WHERE span <= ?1 ORDER BY span DESC LIMIT 1", &values![seq])
}

/// The records that have these numbers and namespaces, with their pods and in order.
pub(in crate::store) fn fetch(
    db: &mut dyn Connection,
    wanted: &[(i64, i64)],
) -> Result<Vec<Record>> {
    let (mut wanted, mut records) = (BTreeMap::from_iter(wanted.iter().copied()), Vec::new());
    while let Some((&last, _)) = wanted.last_key_value() {
        let span = holding(db, last)?;
        let in_span = wanted.split_off(&span);
        let condition = signature::namespace_condition(in_span.values().copied());
        let choice = Choice { numbers: span..=last, condition: &condition, ..Choice::ALL };
        let found = blocks::read(db, span, &choice)?.0.into_iter().rev();
        records.extend(found.filter(|record| in_span.contains_key(&record.seq())));
    }
    records.reverse();
    pods::look_up(db, &mut records)?;
    Ok(records)
}

/// The records that have these IDs, without their pods.
pub(in crate::store) fn find(db: &mut dyn Connection, wanted: &[String]) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    for span in ids::spans(db, wanted.iter().map(String::as_str))? {
        let found = blocks::read(db, span, &Choice::ALL)?.0.into_iter();
        records.extend(found.filter(|record| wanted.iter().any(|id| id == record.id())));
    }
    Ok(records)
}
