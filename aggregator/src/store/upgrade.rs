//! Rewrites the events and incidents that an earlier release stored, before anything reads them.
//!
//! A history may be larger than its volume's free space, or than one start has time for. So each page
//! of rows is a transaction of its own, which also notes in the table `upgrades` how far it got. After
//! a kill the next start goes on from there, and replicas that start together share the work.

use probelight_proto::{
    upgrade::{EVENT_KINDS, Upgrade},
    v1::{Event, Filter, Incident},
};
use prost::Message;

use super::{
    schema::{self, Head},
    signature,
    sql::{Connection, Result, values},
};

pub(super) const PAGE_ROWS: usize = 1024;

/// Brings the tables and their rows up to date. Numbers and revisions stay, so no subscriber or sink
/// is told anything again.
pub(super) fn migrate(db: &mut dyn Connection) -> Result<Head> {
    schema::migrate_tables(db)?;
    while upgrade_page(db)? {}
    Head::read(db)
}

/// Says whether there was anything left to do.
pub(super) fn upgrade_page(db: &mut dyn Connection) -> Result<bool> {
    // Asked without the lock, which most starts need not wait for.
    if db.number("SELECT count(*) FROM upgrades", &[])? == 0 {
        return Ok(false);
    }
    db.begin()?;
    Head::lock(db)?;
    let kinds = Filter { kinds: EVENT_KINDS.map(String::from).into(), ..Default::default() };
    rewrite_page::<Event>(db, "events", &signature::event_condition(&kinds))?;
    rewrite_page::<Incident>(db, "incidents", "")?;
    db.script("COMMIT")?;
    Ok(true)
}

/// Of the table's next page, it reads the rows that meet `condition`.
fn rewrite_page<M>(db: &mut dyn Connection, table: &str, condition: &str) -> Result<()>
where
    M: Upgrade + Message + Default + Clone + PartialEq,
{
    let progress = db.query("SELECT reached FROM upgrades WHERE name = ?1", &values![table])?;
    let Some(reached) = progress.first().map(|row| row.int(0)) else { return Ok(()) };
    let page = format!("SELECT seq FROM {table} WHERE seq > ?1 ORDER BY seq LIMIT {PAGE_ROWS}");
    let Some(last) = db.query(&page, &values![reached])?.last().map(|row| row.int(0)) else {
        return db.execute("DELETE FROM upgrades WHERE name = ?1", &values![table]).map(drop);
    };

    let select = format!("SELECT seq, body FROM {table} WHERE seq > ?1 AND seq <= ?2 {condition}");
    let mut changed = Vec::new();
    for row in db.query(&select, &values![reached, last])? {
        // A damaged row is reported when it is read. It must not keep the store from opening.
        let Ok(stored) = row.message::<M>(1) else { continue };
        let mut upgraded = stored.clone();
        upgraded.upgrade();
        if upgraded != stored {
            changed.push((row.int(0), upgraded.encode_to_vec()));
        }
    }
    let changed: Vec<_> = changed.iter().map(|(seq, body)| values![*seq, body]).collect();
    db.execute_each(&format!("UPDATE {table} SET body = ?2 WHERE seq = ?1"), &changed)?;
    db.execute("UPDATE upgrades SET reached = ?2 WHERE name = ?1", &values![table, last]).map(drop)
}
