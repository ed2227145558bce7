//! Copies a SQLite history into PostgreSQL.

use std::path::Path;

use super::{
    StoreError, blocking,
    postgres::Postgres,
    schema::Head,
    sql::{Connection, Engine as _, Result},
    sqlite::{FILE, Sqlite},
    upgrade,
};

/// Each table with its primary key, which its columns begin with. `head` is saved apart, and
/// `upgrades` is empty by then.
const TABLES: [(&str, &[&str]); 8] = [
    ("events", &["seq"]),
    ("spans", &["span"]),
    ("gaps", &["seq"]),
    ("marks", &["node", "run"]),
    ("states", &["name"]),
    ("incidents", &["seq"]),
    ("evidence", &["incident_id", "event_id"]),
    ("notes", &["name"]),
];
const PAGE_ROWS: usize = 2048;

/// Copies everything in one transaction, and says how many events and incidents that was. Cursors
/// stay valid. The SQLite file is kept, and no aggregator may be using it.
pub async fn move_to_postgres(dir: &Path, url: &str, ca_file: Option<&Path>) -> Result<(i64, i64)> {
    if !dir.join(FILE).exists() {
        return Err(StoreError::Setting(format!("there is no {}", dir.join(FILE).display())));
    }
    let (dir, postgres) = (dir.to_owned(), Postgres::new(url, ca_file)?);
    blocking(move || {
        let sqlite = Sqlite::open(&dir)?;
        if let Some(cause) = &sqlite.damage {
            return Err(StoreError::Damaged(cause.clone()));
        }
        let (mut from, mut to) = (sqlite.connect()?, postgres.connect()?);
        let head = upgrade::migrate(&mut *from)?;
        upgrade::migrate(&mut *to)?;
        to.begin()?;
        let theirs = Head::lock(&mut *to)?;
        if theirs.last_event > 0 || theirs.term > 0 {
            let taken =
                "PostgreSQL holds a history already; use a database that no aggregator has used";
            return Err(StoreError::Setting(taken.into()));
        }
        TABLES.into_iter().try_for_each(|(table, key)| copy(&mut *from, &mut *to, table, key))?;
        head.save(&mut *to)?;
        let mut count = |table| to.number(&format!("SELECT count(*) FROM {table}"), &[]);
        let counts = (count("events")?, count("incidents")?);
        to.script("COMMIT").map(|()| counts)
    })
    .await
}

fn copy(
    from: &mut dyn Connection,
    to: &mut dyn Connection,
    table: &str,
    key: &[&str],
) -> Result<()> {
    let marks = |count| (1..=count).map(|n| format!("?{n}")).collect::<Vec<_>>().join(", ");
    let order = format!("ORDER BY {} LIMIT {PAGE_ROWS}", key.join(", "));
    let next = format!(
        "SELECT * FROM {table} WHERE ({}) > ({}) {order}",
        key.join(", "),
        marks(key.len())
    );
    let mut page = from.query(&format!("SELECT * FROM {table} {order}"), &[])?;
    while let Some(last) = page.last() {
        let insert = format!("INSERT INTO {table} VALUES ({})", marks(last.0.len()));
        let following = from.query(&next, &last.0[..key.len()])?;
        let rows = std::mem::replace(&mut page, following).into_iter().map(|row| row.0);
        to.execute_each(&insert, &rows.collect::<Vec<_>>())?;
    }
    Ok(())
}

#[cfg(test)]
#[test]
fn every_table_is_copied() {
    let made = super::sqlite::MIGRATIONS.concat().matches("CREATE TABLE").count();
    assert_eq!(made, TABLES.len() + ["head", "upgrades"].len());
}
