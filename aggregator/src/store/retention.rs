//! Removes what is too old or does not fit: raw events first, incidents and their evidence last.

use probelight_proto::{Duration, Timestamp};

use super::{
    Store,
    incidents::OPEN,
    schema::{Head, SPAN},
    sql::{Connection, Result, values},
};

/// Incidents and their evidence are kept this many times as long as raw events.
const INCIDENT_AGE_FACTOR: i64 = 3;
/// Each step is one transaction, and ingest waits for it.
const SPANS_PER_STEP: i64 = 8;
const INCIDENTS_PER_STEP: i64 = 64;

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
        Self { age: Duration::from_secs(30 * 24 * 3600), max_bytes: None }
    }
}

impl Store {
    /// The size at which old events go, if there is one.
    pub fn max_bytes(&self) -> Option<u64> {
        self.retention.max_bytes.into_iter().chain(self.shared.engine.room()).min()
    }

    /// Applies the retention. It costs little when there is nothing to remove.
    pub async fn prune(&self, now: Timestamp) -> Result<()> {
        let (age, max_bytes) = (self.retention.age.seconds, self.max_bytes().unwrap_or(u64::MAX));
        let cutoff = now.seconds.saturating_sub(age);
        let incident_cutoff = now.seconds.saturating_sub(age.saturating_mul(INCIDENT_AGE_FACTOR));
        let step = move |db: &mut dyn Connection, head: &mut Head| {
            let too_large = db.used_bytes()? > max_bytes;
            prune_events(db, head, cutoff, too_large).map(|pruned| (pruned, too_large))
        };
        loop {
            let (pruned, too_large) = self.writer.transact(step).await?;
            if pruned {
                continue;
            }
            let before = if too_large { OPEN } else { incident_cutoff };
            if !self.writer.transact(move |db, head| prune_incidents(db, head, before)).await? {
                return Ok(());
            }
        }
    }

    /// Removes old events that retention spared and that nothing needs any longer, and what was left
    /// behind by agents and aggregators that are gone.
    pub async fn tidy(&self, now: Timestamp) -> Result<()> {
        let cutoff = now.seconds.saturating_sub(self.retention.age.seconds);
        let sql = format!("SELECT span FROM spans, head WHERE span * {SPAN} <= event_floor");
        let spans = self.read(move |db| db.query(&sql, &[])).await?;
        let spans: Vec<_> = spans.iter().map(|row| row.int(0)).collect();
        for spans in spans.chunks(64).map(Vec::from) {
            let work = move |db: &mut dyn Connection, head: &mut Head| {
                spans.into_iter().try_for_each(|span| sweep(db, head, span))
            };
            self.writer.transact(work).await?;
        }
        let work = move |db: &mut dyn Connection, _: &mut Head| {
            db.execute("DELETE FROM marks WHERE touched < ?1", &values![cutoff])?;
            db.execute("DELETE FROM notes WHERE written < ?1", &values![cutoff]).map(drop)
        };
        self.writer.transact(work).await
    }
}

/// Says whether there was anything to do.
fn prune_events(
    db: &mut dyn Connection,
    head: &mut Head,
    cutoff: i64,
    too_large: bool,
) -> Result<bool> {
    let sql = "SELECT span, last_stored FROM spans WHERE span >= ?1 ORDER BY span LIMIT ?2";
    let floor = head.event_floor;
    let limit = if too_large { 1 } else { SPANS_PER_STEP };
    for row in db.query(sql, &values![(floor + 1) / SPAN, limit])? {
        let end = (row.int(0) + 1) * SPAN - 1;
        // The span being filled is never pruned for size, or nothing new would ever be seen.
        if row.int(1) >= cutoff && !(too_large && end < head.last_event) {
            break;
        }
        head.event_floor = end.min(head.last_event);
        sweep(db, head, row.int(0))?;
    }
    db.execute("DELETE FROM gaps WHERE seq <= ?1", &values![head.event_floor])?;
    Ok(head.event_floor > floor)
}

/// Deletes those of a span's events, up to the floor, that are neither evidence nor a latest state.
fn sweep(db: &mut dyn Connection, head: &Head, span: i64) -> Result<()> {
    let (first, last) = (span * SPAN, (span + 1) * SPAN - 1);
    let sql = "DELETE FROM events WHERE seq BETWEEN ?1 AND ?2 \
               AND NOT EXISTS (SELECT 1 FROM evidence WHERE event_id = events.id) \
               AND NOT EXISTS (SELECT 1 FROM states WHERE event_id = events.id)";
    if db.execute(sql, &values![first, last.min(head.event_floor)])? > 0 {
        let sql = "UPDATE spans SET (events, bytes) = (SELECT count(*), coalesce(sum(length(body)), 0) \
                   FROM events WHERE seq BETWEEN ?1 AND ?2) WHERE span = ?3";
        db.execute(sql, &values![first, last, span])?;
        db.execute("DELETE FROM spans WHERE span = ?1 AND events = 0", &values![span])?;
    }
    Ok(())
}

/// Deletes some of the incidents that ended before a time, oldest first. Says whether there were any.
fn prune_incidents(db: &mut dyn Connection, head: &mut Head, before: i64) -> Result<bool> {
    let sql = "SELECT id, seq FROM incidents WHERE ended < ?1 ORDER BY ended LIMIT ?2";
    let expired = db.query(sql, &values![before, INCIDENTS_PER_STEP])?;
    for row in &expired {
        let id = values![row.text(0)];
        let sql = format!(
            "SELECT DISTINCT seq / {SPAN} FROM evidence JOIN events ON id = event_id WHERE incident_id = ?1"
        );
        let spans = db.query(&sql, &id)?;
        db.execute("DELETE FROM evidence WHERE incident_id = ?1", &id)?;
        db.execute("DELETE FROM incidents WHERE id = ?1", &id)?;
        spans.iter().try_for_each(|span| sweep(db, head, span.int(0)))?;
        head.incident_floor = head.incident_floor.max(row.int(1));
    }
    Ok(!expired.is_empty())
}
