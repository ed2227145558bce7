//! A history of schema version 1 is upgraded once, whatever interrupts that.

use probelight_proto::upgrade::Upgrade as _;
use probelight_rig::postgres::Postgres as Server;

use super::*;
use crate::store::{
    append::{self as appending, Encoded},
    sql::values,
    upgrade::{PAGE_ROWS, upgrade_page},
};

/// Three pages of events, of which every other one lacks a field.
fn old_events() -> Vec<Event> {
    let kinds = [json!({"exit": {"logLines": ["bye"]}}), json!({"dial": {}})];
    let events = kinds.into_iter().cycle().take(3 * PAGE_ROWS).enumerate();
    let node = event("node", json!({"node": "a", "nodeState": {}}));
    events.map(|(number, fields)| event(&format!("e{number}"), fields)).chain([node]).collect()
}

/// Fills a new database as the first release would have.
fn write_version_1(engine: &dyn Engine, events: Vec<Event>, incident: &Incident) -> Result<()> {
    let db = &mut *engine.connect()?;
    db.begin()?;
    db.migrate(1)?;
    db.execute("INSERT INTO head (id) VALUES (?1)", &values!["old"])?;
    let mut head = Head::lock(db)?;
    let group = [Encoded::from(Append { events, ..Default::default() })];
    appending::write(db, &mut head, &group, Timestamp::now())?;
    incidents::save(db, &mut head, incident)?;
    head.save(db)?;
    db.script("COMMIT")
}

/// A process that is killed leaves its connection as a drop does: with the transaction undone.
fn be_killed_after_one_page(engine: &dyn Engine) -> Result<()> {
    let db = &mut *engine.connect()?;
    schema::migrate_tables(db)?;
    assert!(upgrade_page(db)?);
    assert_eq!(db.number("SELECT max(reached) FROM upgrades", &[])?, PAGE_ROWS as i64);
    db.begin()?;
    db.execute("DELETE FROM upgrades", &[]).map(drop)
}

async fn an_interrupted_upgrade_is_finished_by_the_next_start(engine: Box<dyn Engine>) {
    let (mut events, mut incident) = (old_events(), incident("i", 3, &["e0"]));
    let old = (events.clone(), incident.clone());
    let engine = blocking(move || {
        write_version_1(&*engine, old.0, &old.1)?;
        be_killed_after_one_page(&*engine)?;
        Ok(engine)
    });
    let store = Store::open(engine.await.unwrap(), Retention::default()).await.unwrap();

    let mut stored = Vec::new();
    store.each_event(EventScan::default(), |event| stored.push(event)).await.unwrap();
    assert!(stored != events);
    events.iter_mut().for_each(Event::upgrade);
    assert!(stored == events);
    incident.upgrade();
    assert_eq!(store.all_incidents(&Filter::default()).await.unwrap(), [incident]);
    let head = store.head();
    assert_eq!((&*head.id, head.last_event, head.last_incident), ("old", events.len() as i64, 1));
    assert!(!store.read(upgrade_page).await.unwrap(), "a later start has nothing to do");
}

#[tokio::test]
async fn on_sqlite_an_interrupted_upgrade_is_finished() {
    let dir = tempfile::tempdir().unwrap();
    let engine = Sqlite::open(dir.path()).unwrap();
    an_interrupted_upgrade_is_finished_by_the_next_start(Box::new(engine)).await;
}

#[tokio::test]
async fn on_postgres_an_interrupted_upgrade_is_finished() {
    let Some(server) = Server::start() else { return };
    let engine = Postgres::new(&server.url(), None).unwrap();
    an_interrupted_upgrade_is_finished_by_the_next_start(Box::new(engine)).await;
}

#[tokio::test]
async fn replicas_upgrade_together_and_an_older_one_then_only_reads() {
    let Some(server) = Server::start() else { return };
    let url = server.url();
    let engine = Postgres::new(&url, None).unwrap();
    let older = blocking(move || {
        write_version_1(&engine, old_events(), &incident("i", 1, &[]))?;
        let mut db = engine.connect()?;
        // Earlier releases name no version.
        db.script("RESET probelight.schema_version")?;
        Ok(db)
    });
    let mut older = older.await.unwrap();

    let open = || Store::open_postgres(&url, None, Retention::default());
    let (one, other) = tokio::try_join!(open(), open()).unwrap();
    append(&one, dials("new", 1)).await;
    assert_eq!(other.all_incidents(&Filter::default()).await.unwrap()[0].severity, "warning");

    let write = blocking(move || {
        assert_eq!(Head::read(&mut *older)?.last_event_id, "new0");
        Head::lock(&mut *older)
    });
    let refusal = write.await.unwrap_err().to_string();
    assert!(refusal.contains("a newer release has migrated it"), "{refusal}");
}
