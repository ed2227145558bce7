//! The tables, and the one row that orders all writers.

use ring::rand::{SystemRandom, generate};

use super::{
    StoreError,
    sql::{Connection, Result, Row, values},
};

/// Each engine has a file in `migrations` for each version up to this one. Never edit one that was
/// released; add another. Times are whole seconds since 1970, and bodies are encoded `probelight.v1` messages.
pub(super) const VERSION: usize = 2;

/// Events are summed up and pruned in spans of this many sequence numbers.
pub(super) const SPAN: i64 = 1024;

/// How far the store has got.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Head {
    /// Tells this history from any other, as a cursor must.
    pub id: String,
    /// The number of the newest event.
    pub last_event: i64,
    /// That event's ID, unless retention has removed it.
    pub last_event_id: String,
    /// The number of the newest change to an incident.
    pub last_incident: i64,
    /// Retention has been over every event up to this number.
    pub event_floor: i64,
    /// The highest number of an incident that retention removed.
    pub incident_floor: i64,
    /// Rises whenever another aggregator takes the lead.
    pub term: i64,
    /// The stored incidents take in every event up to this number.
    pub diagnosed: i64,
}

impl Head {
    pub(super) fn read(db: &mut dyn Connection) -> Result<Self> {
        let sql = "SELECT id, last_event, last_incident, event_floor, incident_floor, term, diagnosed, \
                   coalesce((SELECT events.id FROM events WHERE seq = last_event), '') FROM head";
        Self::from_rows(&db.query(sql, &[])?)
    }

    /// Makes every other writer wait until this transaction ends. Numbers are thus committed in
    /// order, and a reader never passes one that is still to come.
    pub(super) fn lock(db: &mut dyn Connection) -> Result<Self> {
        db.execute("UPDATE head SET term = term", &[])?;
        // A statement of its own, which sees the events of the writer that the lock waited for.
        Self::read(db)
    }

    pub(super) fn save(&self, db: &mut dyn Connection) -> Result<()> {
        let sql = "UPDATE head SET id = ?1, last_event = ?2, last_incident = ?3, event_floor = ?4, \
                   incident_floor = ?5, term = ?6, diagnosed = ?7";
        let Self {
            id,
            last_event,
            last_incident,
            event_floor,
            incident_floor,
            term,
            diagnosed,
            ..
        } = self.clone();
        let row =
            values![&id, last_event, last_incident, event_floor, incident_floor, term, diagnosed];
        db.execute(sql, &row).map(drop)
    }

    fn from_rows(rows: &[Row]) -> Result<Self> {
        let row = rows.first().ok_or_else(|| StoreError::Damaged("it has no head row".into()))?;
        Ok(Self {
            id: row.text(0).into(),
            last_event: row.int(1),
            last_incident: row.int(2),
            event_floor: row.int(3),
            incident_floor: row.int(4),
            term: row.int(5),
            diagnosed: row.int(6),
            last_event_id: row.text(7).into(),
        })
    }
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
