//! What the release in `testing/released` stored opens whole, and its API still holds.

mod proto;

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use probelight_agent::node::pods::Pods;
use probelight_aggregator::store::{EventScan, Store};
use probelight_proto::v1::{Event, Filter, Incident};
use probelight_report::export::{Item, Reader};
use probelight_rig::postgres::Postgres;
use serde_json::{Value, json};

fn released(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../released/6e16b43").join(file)
}

/// Fails unless every field of every record is read.
fn read_export(file: &str) -> Result<(Vec<Incident>, Vec<Event>)> {
    let text = fs::read_to_string(released(file))?;
    let mut reader = Reader::new(File::open(released(file))?)?;
    let (mut incidents, mut events) = (Vec::new(), Vec::new());
    for (item, line) in (&mut reader).zip(text.lines().skip(1)) {
        let read = match item? {
            Item::Incident(incident) => json!({"incident": incidents.push_mut(*incident)}),
            Item::Event(event) => json!({"event": events.push_mut(*event)}),
        };
        assert_eq!(read, serde_json::from_str::<Value>(line)?);
    }
    ensure!(reader.damage().is_none(), "{:?}", reader.damage());
    Ok((incidents, events))
}

async fn assert_whole(store: Store) -> Result<()> {
    let mut events = Vec::new();
    store.each_event(EventScan::default(), |event| events.push(event)).await?;
    let incidents = store.all_incidents(&Filter::default()).await?;
    assert_eq!((incidents.len(), events.len()), (5, 114));
    let (exported_incidents, exported_events) = read_export("export.jsonl")?;
    assert!(exported_incidents.iter().all(|incident| incidents.contains(incident)));
    assert!(exported_events.iter().all(|event| events.contains(event)));

    let mut states = 0;
    store.each_state("", |_, _| states += 1).await?;
    assert_eq!(states, 11);
    // Cursors name the history, and agents resume from their marks.
    assert_eq!((&*store.head().id, store.head().last_event), ("cb59042c9284b015", 129));
    assert_eq!(store.high_water("worker", 0xd2ec_ec5d_c867_ecfd).await?, 24);
    assert_eq!(store.problems(), [""; 0]);
    Ok(())
}

#[test]
fn its_export_opens_whole() -> Result<()> {
    let (incidents, events) = read_export("export.jsonl")?;
    assert_eq!((incidents.len(), events.len()), (5, 112));
    Ok(())
}

#[tokio::test]
async fn its_sqlite_history_opens_whole() -> Result<()> {
    let folder = tempfile::tempdir()?;
    fs::copy(released("probelight.db"), folder.path().join("probelight.db"))?;
    assert_whole(Store::open_sqlite(folder.path(), Default::default()).await?).await
}

#[tokio::test]
async fn its_postgres_history_opens_whole() -> Result<()> {
    let Some(server) = Postgres::start() else { return Ok(()) };
    let url = server.url();
    let (in_plain_text, _) = url.split_once('?').unwrap_or_default();
    let (client, connection) =
        tokio_postgres::connect(in_plain_text, tokio_postgres::NoTls).await?;
    tokio::spawn(connection);
    client.batch_execute(&fs::read_to_string(released("postgres.sql"))?).await?;
    assert_whole(Store::open_postgres(&url, None, Default::default()).await?).await
}

#[test]
fn its_agent_state_opens_whole() -> Result<()> {
    let folder = released("agent-state");
    let spooled = probelight_uplink::read_spool(&folder)?;
    let spooled = spooled.map(|event| Event { namespace: event.home_namespace().into(), ..event });
    let (_, exported) = read_export("agent-state.jsonl")?;
    assert_eq!((spooled.collect::<Vec<_>>(), 27), (exported.clone(), exported.len()));

    let pods = Pods::load(&folder.join("pods"));
    let mut names: Vec<_> = pods.all().map(|facts| facts.pod.name.as_str()).collect();
    names.sort_unstable();
    assert_eq!(names, ["crash", "probelight-agent-7vgx6"]);
    let watched = probelight_uplink::spool::load_watch_list(&folder).targets;
    assert!(watched.iter().any(|target| target.server_name == "ledger.shop.svc"), "{watched:?}");
    Ok(())
}
