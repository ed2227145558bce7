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

/// Each table with its primary key, which its columns begin with. `head` is saved apart.
const TABLES: [(&str, &[&str]); 14] = [
    ("blocks", &["span", "namespace", "last_seq"]),
    ("pods", &["digest"]),
    ("ids", &["stem", "last_number"]),
    ("sums", &["seconds", "start", "namespace"]),
    ("troubles", &["latest", "namespace", "seq"]),
    ("tracks", &["uid"]),
    ("cuts", &["namespace"]),
    ("spans", &["span"]),
    ("gaps", &["seq"]),
    ("marks", &["node", "run"]),
    ("states", &["name"]),
    ("incidents", &["seq"]),
    ("evidence", &["incident_id", "span"]),
    ("notes", &["name"]),
];
const PAGE_ROWS: usize = 512;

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
        let events = "SELECT CAST(coalesce(sum(events), 0) AS BIGINT) FROM spans";
        let counts = (to.number(events, &[])?, to.number("SELECT count(*) FROM incidents", &[])?);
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
    let db: &mut dyn Connection = &mut rusqlite::Connection::open_in_memory().unwrap();
    upgrade::migrate(db).unwrap();
    let made = db.number("SELECT count(*) FROM sqlite_schema WHERE type = 'table'", &[]).unwrap();
    assert_eq!(made as usize, TABLES.len() + ["head"].len());
}
