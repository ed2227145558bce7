//! A history of schema version 1 is upgraded once, whatever interrupts that.

use probelight_proto::upgrade::Upgrade as _;
use probelight_rig::postgres::Postgres as Server;
use prost::Message as _;

use super::*;
use crate::store::{signature, sql::values, upgrade::upgrade_page};

const PAGE_ROWS: usize = 1_024;
/// Retention had been over the first event, and spared it as evidence.
const FLOOR: i64 = 1;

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
    let (last, now) = (events.len() as i64, Timestamp::now().seconds);
    let sql =
        "INSERT INTO head (id, last_event, last_incident, event_floor) VALUES ('old', ?1, 1, ?2)";
    db.execute(sql, &values![last, FLOOR])?;
    let rows = (1..).zip(&events).map(|(seq, event): (i64, _)| {
        values![seq, signature::namespace(&event.namespace), &event.id, event.encode_to_vec()]
    });
    db.execute_each("INSERT INTO events VALUES (?1, ?2, 0, ?3, ?4)", &Vec::from_iter(rows))?;
    let spans = Vec::from_iter((0..4).map(|span: i64| values![span, now]));
    db.execute_each("INSERT INTO spans VALUES (?1, 0, 0, ?2, ?2, 0, 0, 0)", &spans)?;
    db.execute("INSERT INTO states VALUES ('node/a', 'node')", &[])?;
    let sql = "INSERT INTO incidents VALUES (1, ?1, 0, 0, 0, 0, 0, ?2)";
    db.execute(sql, &values![&incident.id, incident.encode_to_vec()])?;
    db.script("COMMIT")
}

/// Each start moves one page, and is killed in the middle of the next. A process that is killed leaves
/// its connection as a drop does: with the transaction undone.
fn be_killed_again_and_again(engine: &dyn Engine, starts: usize) -> Result<()> {
    for _ in 0..starts {
        let db = &mut *engine.connect()?;
        schema::migrate_tables(db)?;
        assert!(upgrade_page(db, &mut Default::default())?);
        db.begin()?;
        db.script("DELETE FROM old_events; DELETE FROM old_incidents")?;
    }
    Ok(())
}

/// Five starts move the events, and a sixth the incident.
const STARTS: [usize; 3] = [2, 5, 6];

async fn an_interrupted_upgrade_is_finished_by_the_next_start(
    engine: Box<dyn Engine>,
    starts: usize,
) {
    let (mut events, mut incident) = (old_events(), incident("i", 3, &["e0", "e2000"]));
    let old = (events.clone(), incident.clone());
    let engine = blocking(move || {
        write_version_1(&*engine, old.0, &old.1)?;
        be_killed_again_and_again(&*engine, starts)?;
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
    let has_more = store.read(|db| upgrade_page(db, &mut Default::default()));
    assert!(!has_more.await.unwrap(), "a later start has nothing to do");

    append(&store, events.clone()).await;
    assert_eq!(store.head().last_event, head.last_event, "their IDs are still known");
    let later = Timestamp::from_secs(Timestamp::now().seconds + 40 * 86_400);
    store.prune(later).await.unwrap();
    assert_eq!(ids(&store).await, ["e0", "e2000", "node"]);
}

#[tokio::test]
async fn on_sqlite_an_interrupted_upgrade_is_finished() {
    for starts in STARTS {
        let dir = tempfile::tempdir().unwrap();
        let engine = Sqlite::open(dir.path()).unwrap();
        an_interrupted_upgrade_is_finished_by_the_next_start(Box::new(engine), starts).await;
    }
}

#[tokio::test]
async fn on_postgres_an_interrupted_upgrade_is_finished() {
    for starts in STARTS {
        let Some(server) = Server::start() else { return };
        let engine = Postgres::new(&server.url(), None).unwrap();
        an_interrupted_upgrade_is_finished_by_the_next_start(Box::new(engine), starts).await;
    }
}

#[tokio::test]
async fn replicas_upgrade_together_and_an_older_one_then_cannot_write() {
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

    let write = blocking(move || Head::lock(&mut *older));
    let refusal = write.await.unwrap_err().to_string();
    assert!(refusal.contains("a newer release has migrated it"), "{refusal}");
}
