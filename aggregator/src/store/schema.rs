//! The tables, and the one row that orders all writers.

use ring::rand::{SystemRandom, generate};

use super::{
    StoreError,
    sql::{Connection, Result, Row, values},
};

/// Each engine has a file in `migrations` for each version up to this one. Never edit one that was
/// released; add another. Times are whole seconds since 1970, and bodies are Protocol Buffers.
pub(super) const VERSION: usize = 2;

pub(super) const HOUR: i64 = 3_600;
pub(super) const DAY: i64 = 24 * HOUR;

/// How far the store has got.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Head {
    /// Tells this history from any other, as a cursor must.
    pub id: String,
    /// The number of the newest event.
    pub last_event: i64,
    /// That event's ID.
    pub last_event_id: String,
    /// The number of the newest change to an incident.
    pub last_incident: i64,
    /// Retention has removed no event after this number.
    pub event_floor: i64,
    /// The highest number of an incident that retention removed.
    pub incident_floor: i64,
    /// Rises whenever another aggregator takes the lead.
    pub term: i64,
    /// The stored incidents take in every event up to this number.
    pub diagnosed: i64,
    /// The stored sums take in every event up to this number.
    pub summed: i64,
    /// Events that were stored up to this time have expired.
    pub expired_until: i64,
    /// The number of the last of those.
    pub expired_floor: i64,
    /// Rises whenever events are merged or removed for lack of space. Those may lie anywhere up to
    /// `event_floor`.
    pub thinnings: i64,
    /// A whole hour, after which no summary was merged.
    pub merged_until: i64,
    /// Rises whenever pods are deleted.
    pub pod_sweeps: i64,
}

impl Head {
    pub(super) fn read(db: &mut dyn Connection) -> Result<Self> {
        let sql = "SELECT id, last_event, last_incident, event_floor, incident_floor, term, diagnosed, \
                   last_event_id, summed, expired_until, merged_until, pod_sweeps, expired_floor, \
                   thinnings FROM head";
        Self::from_rows(&db.query(sql, &[])?)
    }

    /// Makes every other writer wait until this transaction ends. Numbers are thus committed in
    /// order, and a reader never passes one that is still to come.
    pub(super) fn lock(db: &mut dyn Connection) -> Result<Self> {
        db.execute("UPDATE head SET term = term", &[])?;
        Self::read(db)
    }

    pub(super) fn save(&self, db: &mut dyn Connection) -> Result<()> {
        let sql = "UPDATE head SET id = ?1, last_event = ?2, last_incident = ?3, event_floor = ?4, \
                   incident_floor = ?5, term = ?6, diagnosed = ?7, last_event_id = ?8, summed = ?9, \
                   expired_until = ?10, merged_until = ?11, pod_sweeps = ?12, expired_floor = ?13, \
                   thinnings = ?14";
        let row = [
            values![&self.id, self.last_event, self.last_incident, self.event_floor],
            values![self.incident_floor, self.term, self.diagnosed, &self.last_event_id],
            values![self.summed, self.expired_until, self.merged_until, self.pod_sweeps],
            values![self.expired_floor, self.thinnings],
        ];
        db.execute(sql, &row.concat()).map(drop)
    }

    /// Notes that this event was merged or removed for lack of space.
    pub(super) fn thin(&mut self, seq: i64) {
        self.event_floor = self.event_floor.max(seq);
        self.thinnings += 1;
    }

    fn from_rows(rows: &[Row]) -> Result<Self> {
        let row = rows.first().ok_or_else(no_head)?;
        Ok(Self {
            id: row.text(0).into(),
            last_event: row.int(1),
            last_incident: row.int(2),
            event_floor: row.int(3),
            incident_floor: row.int(4),
            term: row.int(5),
            diagnosed: row.int(6),
            last_event_id: row.text(7).into(),
            summed: row.int(8),
            expired_until: row.int(9),
            merged_until: row.int(10),
            pod_sweeps: row.int(11),
            expired_floor: row.int(12),
            thinnings: row.int(13),
        })
    }
}

pub(super) fn no_head() -> StoreError {
    StoreError::Damaged("it has no head row".into())
}

pub(super) fn check_version(found: usize) -> Result<()> {
    if found > VERSION { Err(StoreError::Newer { found, known: VERSION }) } else { Ok(()) }
}

/// Brings the tables up to date, in one transaction. Their rows are left to `upgrade`.
pub(super) fn migrate_tables(db: &mut dyn Connection) -> Result<()> {
    db.begin()?;
    let found = db.schema_version()?;
    check_version(found)?;
    for version in found + 1..=VERSION {
        db.migrate(version)?;
    }
    if found == 0 {
        db.execute("INSERT INTO head (id) VALUES (?1)", &values![&random_name()])?;
    }
    db.script("COMMIT")
}

/// Sixteen random hex digits.
pub(crate) fn random_name() -> String {
    let bytes = generate(&SystemRandom::new()).expect("the system has a source of randomness");
    format!("{:016x}", u64::from_le_bytes(bytes.expose()))
}
