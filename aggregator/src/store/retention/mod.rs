//! Removes what is too old or does not fit.
//!
//! When space is short, old summaries are [`merge`]d first. After that, whoever takes the most gives
//! up some of its [`share`].

mod fits;
mod merge;
mod share;

use std::collections::HashSet;

use probelight_facts::cluster::STATE_KINDS;
use probelight_proto::{Duration, Timestamp};

use super::{
    Store,
    events::{
        Record,
        spans::{Span, stage},
    },
    incidents,
    schema::{DAY, HOUR, Head},
    signature,
    sql::{Connection, Result, Row, values},
};

/// Incidents and their evidence are kept this many times as long as raw events.
const INCIDENT_AGE_FACTOR: i64 = 3;
/// Each step is one transaction, and ingest waits for it.
const SPANS_PER_STEP: i64 = 4;
const SPARSE_SPANS_PER_STEP: usize = 64;
const INCIDENTS_PER_STEP: i64 = 16;
/// Blocks of fewer events than this compress badly.
const SMALL_BLOCK: i64 = 8;
/// Finding out who takes the most is dear, so a full store frees this share of its limit at once.
const SLACK: f64 = 0.03;
const HAS_NO_STATE: &str = "NOT EXISTS (SELECT 1 FROM states WHERE name = 'pod/' || uid)";

/// How much history is kept.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    /// How long raw events are kept after they were stored.
    pub age: Duration,
    /// The most that the store may take. SQLite also keeps below the size of its volume.
    pub max_bytes: Option<u64>,
}

impl Default for Retention {
    fn default() -> Self {
        Self { age: Duration::from_secs(30 * DAY), max_bytes: None }
    }
}

impl Store {
    /// The size at which old events go, if there is one.
    pub fn max_bytes(&self) -> Option<u64> {
        self.retention.max_bytes.into_iter().chain(self.shared.engine.room()).min()
    }

    /// Brings the sums up to date, and applies the retention. It costs little when there is nothing to do.
    pub async fn prune(&self, now: Timestamp) -> Result<()> {
        let age = self.retention.age.seconds;
        let cutoff = now.seconds.saturating_sub(age);
        let incident_cutoff = now.seconds.saturating_sub(age.saturating_mul(INCIDENT_AGE_FACTOR));
        // Only events that the stored sums take in are ever removed.
        self.sum_up(now, false).await?;
        while self.writer.transact(pack).await? {}
        while self.writer.transact(move |db, head| expire(db, head, cutoff)).await? {}
        let expire_incidents = move |db: &mut dyn Connection, head: &mut Head| {
            let sql = "SELECT id, seq FROM incidents WHERE ended < ?1 ORDER BY ended LIMIT ?2";
            let expired = db.query(sql, &values![incident_cutoff, INCIDENTS_PER_STEP])?;
            remove_incidents(db, head, &expired).map(|()| !expired.is_empty())
        };
        while self.writer.transact(expire_incidents).await? {}
        self.make_room(now).await
    }

    /// Removes old events that retention spared and that nothing needs any longer, and what was left
    /// behind by pods, agents and aggregators that are gone.
    pub async fn tidy(&self, now: Timestamp) -> Result<()> {
        let cutoff = now.seconds.saturating_sub(self.retention.age.seconds);
        // Where there is evidence, only a state can have become needless before its incident goes.
        let states = signature::kinds(STATE_KINDS);
        let sql = "SELECT span FROM spans WHERE stage = ?1 \
                   AND ((kinds & ?2) <> 0 OR span NOT IN (SELECT span FROM evidence)) \
                   AND events > (SELECT count(*) FROM states WHERE seq BETWEEN span AND last_seq)";
        let spans = self.read(move |db| db.query(sql, &values![stage::EXPIRED, states])).await?;
        for spans in spans.chunks(SPARSE_SPANS_PER_STEP) {
            let spans: Vec<_> = spans.iter().map(|row| row.int(0)).collect();
            let work = |db: &mut dyn Connection, _: &mut Head| {
                spans.into_iter().try_for_each(|span| sweep_if_expired(db, span))
            };
            self.writer.transact(work).await?;
        }
        // Old evidence gives a pod a track that no deletion ends. Any other pod that has no state now
        // loses its track once the sums have reached its deletion.
        let sql = format!("SELECT uid FROM tracks WHERE {HAS_NO_STATE}");
        let strays = self.read(move |db| db.query(&sql, &[])).await?;
        self.sum_up(now, true).await?;
        let work = move |db: &mut dyn Connection, _: &mut Head| {
            db.execute("DELETE FROM marks WHERE touched < ?1", &values![cutoff])?;
            db.execute("DELETE FROM notes WHERE written < ?1", &values![cutoff])?;
            db.execute("DELETE FROM cuts WHERE latest < ?1", &values![cutoff])?;
            let sql = format!("DELETE FROM tracks WHERE uid = ?1 AND {HAS_NO_STATE}");
            let strays: Vec<_> = strays.iter().map(|row| values![row.text(0)]).collect();
            db.execute_each(&sql, &strays).map(drop)
        };
        self.writer.transact(work).await?;
        self.shared.engine.tidy(Timestamp::from_secs(cutoff));
        // Until something is removed, every pod has its events.
        if self.head().event_floor > 0 { self.sweep_pods().await } else { Ok(()) }
    }

    async fn make_room(&self, now: Timestamp) -> Result<()> {
        let Some(max_bytes) = self.max_bytes() else { return Ok(()) };
        let beyond =
            async |bytes| self.read(move |db| Ok(db.used_bytes()?.saturating_sub(bytes))).await;
        let target = (max_bytes as f64 * (1.0 - SLACK)) as u64;
        if beyond(max_bytes).await? == 0 {
            return Ok(());
        }
        self.sum_up(now, true).await?;
        while beyond(target).await? > 0
            && self.writer.transact(move |db, head| merge::step(db, head, now)).await?
        {}
        let mut spent = HashSet::new();
        while beyond(max_bytes).await? > 0 {
            // Pods that have lost their last event take room too, and are no loss.
            self.sweep_pods().await?;
            // What has come meanwhile must count towards its sender's share.
            self.sum_up(now, true).await?;
            if beyond(max_bytes).await? == 0
                || !self.take_from_largest(beyond(target).await? as i64, &mut spent).await?
            {
                break;
            }
        }
        Ok(())
    }
}

/// Joins the blocks that small commits left. Says whether there was anything to do.
fn pack(db: &mut dyn Connection, _: &mut Head) -> Result<bool> {
    let new = "WHERE stage = ?1 AND span < (SELECT max(span) FROM spans) ORDER BY span LIMIT ?2";
    let spans = Span::select(db, new, &values![stage::NEW, SPANS_PER_STEP])?;
    for span in spans.iter().map(|span| Span { stage: stage::PACKED, ..*span }) {
        if span.blocks * SMALL_BLOCK > span.events {
            let records = span.records(db)?;
            span.replace(db, &records, &records)?;
        } else {
            span.save(db)?;
        }
    }
    Ok(spans.len() as i64 == SPANS_PER_STEP)
}

/// Says whether there was anything to do.
fn expire(db: &mut dyn Connection, head: &mut Head, cutoff: i64) -> Result<bool> {
    let oldest = "WHERE stage < ?1 ORDER BY span LIMIT ?2";
    let spans = Span::select(db, oldest, &values![stage::EXPIRED, SPANS_PER_STEP])?;
    let is_due = |span: &Span| span.last_stored < cutoff && span.last <= head.summed;
    let due: Vec<_> = spans.into_iter().take_while(is_due).collect();
    for &span in &due {
        sweep(db, Span { stage: stage::EXPIRED, ..span })?;
        db.execute("DELETE FROM gaps WHERE seq <= ?1", &values![span.last])?;
        head.event_floor = head.event_floor.max(span.last);
        head.expired_floor = head.expired_floor.max(span.last);
        head.expired_until = head.expired_until.max(span.last_stored);
    }
    if !due.is_empty() {
        for seconds in [HOUR, DAY] {
            let sql = "DELETE FROM sums WHERE seconds = ?1 AND start <= ?2";
            db.execute(sql, &values![seconds, head.expired_until])?;
        }
        db.execute("DELETE FROM troubles WHERE latest <= ?1", &values![head.expired_until])?;
    }
    Ok(!due.is_empty())
}

/// What retention spares of one span.
struct Spared {
    states: HashSet<i64>,
    cited: HashSet<String>,
}

impl Spared {
    fn read(db: &mut dyn Connection, span: &Span) -> Result<Self> {
        let sql = "SELECT seq FROM states WHERE seq BETWEEN ?1 AND ?2";
        let states = db.query(sql, &values![span.first, span.last])?;
        let states = states.iter().map(|row| row.int(0)).collect();
        Ok(Self { states, cited: incidents::cited_with(db, span.first)? })
    }

    fn contains(&self, record: &Record) -> bool {
        self.states.contains(&record.seq()) || self.cited.contains(record.id())
    }
}

/// Deletes those of a span's events that are neither evidence nor a latest state.
fn sweep(db: &mut dyn Connection, span: Span) -> Result<()> {
    let (records, spared) = (span.records(db)?, Spared::read(db, &span)?);
    let kept: Vec<_> = records.iter().filter(|record| spared.contains(record)).cloned().collect();
    if kept.len() < records.len() { span.replace(db, &records, &kept) } else { span.save(db) }
}

fn sweep_if_expired(db: &mut dyn Connection, span: i64) -> Result<()> {
    let expired =
        Span::select(db, "WHERE span = ?1 AND stage = ?2", &values![span, stage::EXPIRED])?;
    expired.into_iter().try_for_each(|span| sweep(db, span))
}

/// Each row has an incident's ID and its number.
fn remove_incidents(db: &mut dyn Connection, head: &mut Head, incidents: &[Row]) -> Result<()> {
    let mut spans = HashSet::new();
    for row in incidents {
        let id = values![row.text(0)];
        let cited = db.query("SELECT span FROM evidence WHERE incident_id = ?1", &id)?;
        spans.extend(cited.iter().map(|row| row.int(0)));
        db.execute("DELETE FROM evidence WHERE incident_id = ?1", &id)?;
        db.execute("DELETE FROM incidents WHERE id = ?1", &id)?;
        head.incident_floor = head.incident_floor.max(row.int(1));
    }
    spans.into_iter().try_for_each(|span| sweep_if_expired(db, span))
}
