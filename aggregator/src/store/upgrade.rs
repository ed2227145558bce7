//! Moves the events and incidents that an earlier release stored into today's tables, before anything
//! reads them.
//!
//! A history may be larger than its volume's free space, or than one start has time for. So each page
//! of rows is moved in a transaction of its own, and frees its space for the next. After a kill the
//! next start goes on with the rows that are left, and replicas that start together share the work.

use bytes::BytesMut;
use probelight_proto::{
    upgrade::Upgrade as _,
    v1::{Event, Incident},
};

use super::{
    events::{
        Record,
        pods::KnownPods,
        spans::{Span, stage},
    },
    incidents,
    schema::{self, Head},
    sql::{Connection, Result, values},
};

/// A row of `old_spans` tells of the events whose `seq`, divided by this, is its `span`.
const OLD_SPAN: i64 = 1024;
const PAGE_INCIDENTS: i64 = 64;

/// Brings the tables and their rows up to date. Numbers and revisions stay, so no subscriber or sink
/// is told anything again.
pub(super) fn migrate(db: &mut dyn Connection) -> Result<Head> {
    schema::migrate_tables(db)?;
    let mut pods = KnownPods::default();
    while upgrade_page(db, &mut pods)? {}
    Head::read(db)
}

/// Says whether there was anything left to do.
pub(super) fn upgrade_page(db: &mut dyn Connection, pods: &mut KnownPods) -> Result<bool> {
    let is_upgrading = |db: &mut dyn Connection| db.number("SELECT upgrading FROM head", &[]);
    // Asked without the lock, which most starts need not wait for.
    if is_upgrading(db)? == 0 {
        return Ok(false);
    }
    db.begin()?;
    let mut head = Head::lock(db)?;
    // Events go first, since an incident notes the spans of its evidence.
    if is_upgrading(db)? == 1 && !move_events(db, &mut head, pods)? && !move_incidents(db)? {
        db.script(
            "DROP TABLE old_events; DROP TABLE old_spans; DROP TABLE old_incidents; \
             UPDATE head SET upgrading = 0",
        )?;
    }
    head.save(db)?;
    db.script("COMMIT").map(|()| true)
}

fn move_events(db: &mut dyn Connection, head: &mut Head, pods: &mut KnownPods) -> Result<bool> {
    let first = db.number("SELECT seq FROM old_events ORDER BY seq LIMIT 1", &[])?;
    if first == 0 {
        return Ok(false);
    }
    // What retention had been over becomes a span of its own.
    let (has_expired, end) = (first <= head.event_floor, (first / OLD_SPAN + 1) * OLD_SPAN - 1);
    let page = values![first, if has_expired { end.min(head.event_floor) } else { end }];
    let sql = "SELECT seq, id, body FROM old_events WHERE seq BETWEEN ?1 AND ?2 ORDER BY seq";
    let (mut records, mut buffer) = (Vec::new(), BytesMut::new());
    for row in db.query(sql, &page)? {
        // A damaged row is reported when it is read. It must not keep the store from opening.
        let mut record = match row.message::<Event>(2) {
            Ok(mut event) => {
                event.upgrade();
                Record::new(event, &mut buffer)
            }
            Err(_) => Record::damaged(row.text(1), row.bytes(2)),
        };
        record.entry.seq = row.int(0);
        records.push(record);
    }
    db.execute("DELETE FROM old_events WHERE seq BETWEEN ?1 AND ?2", &page)?;

    let sql = "SELECT first_stored, last_stored FROM old_spans WHERE span = ?1";
    let stored = db.query(sql, &values![first / OLD_SPAN])?;
    let [first_stored, last_stored] = [0, 1].map(|at| stored.first().map_or(0, |row| row.int(at)));
    let stage = if has_expired { stage::EXPIRED } else { stage::PACKED };
    if has_expired {
        head.expired_until = head.expired_until.max(first_stored);
    }
    pods.store(db, head, &mut records)?;
    Span { first, first_stored, last_stored, stage, ..Default::default() }.add(db, &records)?;
    Ok(true)
}

fn move_incidents(db: &mut dyn Connection) -> Result<bool> {
    let sql = "SELECT seq, body FROM old_incidents ORDER BY seq LIMIT ?1";
    let rows = db.query(sql, &values![PAGE_INCIDENTS])?;
    for row in &rows {
        match row.message::<Incident>(1) {
            Ok(mut incident) => {
                incident.upgrade();
                incidents::write(db, row.int(0), &incident, &[])?;
            }
            Err(_) => {
                let sql = "INSERT INTO incidents SELECT seq, id, opened, ended, merged, signature, \
                           members, 0, body, body FROM old_incidents WHERE seq = ?1";
                db.execute(sql, &values![row.int(0)])?;
            }
        }
        db.execute("DELETE FROM old_incidents WHERE seq = ?1", &values![row.int(0)])?;
    }
    Ok(!rows.is_empty())
}
