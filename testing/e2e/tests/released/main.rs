//! What the releases in `testing/released` stored opens whole, and their API still holds.

mod proto;
mod schema;
mod sinks;

use std::{
    fmt::Debug,
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use probelight_agent::node::pods::Pods;
use probelight_aggregator::store::{EventScan, Store};
use probelight_proto::{
    upgrade::Upgrade,
    v1::{Event, Filter, Incident},
};
use probelight_report::export::{Item, Reader};
use probelight_rig::postgres::Postgres;
use serde_json::{Value, json};

/// A release's files, and what they are known to hold.
struct Release {
    commit: &'static str,
    incidents: usize,
    exported_events: usize,
    stored_events: usize,
    states: usize,
    store_id: &'static str,
    last_event: i64,
    /// The run of the agent on node `worker`, and how many of its events were stored.
    run: u64,
    high_water: u64,
    spooled_events: usize,
    /// One of the pods that the agent knew, and how many there were.
    known_pod: &'static str,
    known_pods: usize,
}

const FIRST: Release = Release {
    commit: "6e16b43",
    incidents: 5,
    exported_events: 112,
    stored_events: 114,
    states: 11,
    store_id: "cb59042c9284b015",
    last_event: 129,
    run: 0xd2ec_ec5d_c867_ecfd,
    high_water: 24,
    spooled_events: 27,
    known_pod: "crash",
    known_pods: 2,
};

const SECOND: Release = Release {
    commit: "9b4c468",
    incidents: 5,
    exported_events: 234,
    stored_events: 236,
    states: 12,
    store_id: "c6ba51d63663ee87",
    last_event: 291,
    run: 0xcad9_626a_2ea1_3b63,
    high_water: 52,
    spooled_events: 53,
    known_pod: "cart-745b67d8-zqtdv",
    known_pods: 4,
};

const RELEASES: [Release; 2] = [FIRST, SECOND];

impl Release {
    fn file(&self, name: &str) -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../released").join(self.commit).join(name)
    }

    /// Fails unless every field of every record is read, and the record is upgraded.
    fn read_export(&self, name: &str) -> Result<(Vec<Incident>, Vec<Event>)> {
        let text = fs::read_to_string(self.file(name))?;
        let mut reader = Reader::new(File::open(self.file(name))?)?;
        let (mut incidents, mut events) = (Vec::new(), Vec::new());
        for (item, line) in (&mut reader).zip(text.lines().skip(1)) {
            let read = match item? {
                Item::Incident(incident) => json!({"incident": incidents.push_mut(*incident)}),
                Item::Event(event) => json!({"event": events.push_mut(*event)}),
            };
            let written: Value = serde_json::from_str(line)?;
            assert_eq!(without_added_fields(read, &written), written);
        }
        assert_upgraded(&incidents);
        assert_upgraded(&events);
        ensure!(reader.damage().is_none(), "{:?}", reader.damage());
        Ok((incidents, events))
    }

    /// A server with its history; `None` if PostgreSQL is not installed.
    async fn postgres(&self) -> Result<Option<Postgres>> {
        let Some(server) = Postgres::start() else { return Ok(None) };
        let client = connect(&server).await?;
        client.batch_execute(&fs::read_to_string(self.file("postgres.sql"))?).await?;
        Ok(Some(server))
    }

    async fn assert_whole(&self, store: Store) -> Result<()> {
        let mut events = Vec::new();
        store.each_event(EventScan::default(), |event| events.push(event)).await?;
        let incidents = store.all_incidents(&Filter::default()).await?;
        assert_eq!((incidents.len(), events.len()), (self.incidents, self.stored_events));
        assert_upgraded(&incidents);
        assert_upgraded(&events);
        let (exported_incidents, exported_events) = self.read_export("export.jsonl")?;
        for exported in exported_incidents {
            // A mute is filled in as an incident is read, and is not stored.
            let exported = Incident { muted_until: None, ..exported };
            let stored = incidents.iter().find(|stored| stored.id == exported.id);
            // An open incident may have been revised between the export and the copy.
            let is_revised = stored.is_some_and(|stored| {
                stored.revision > exported.revision && stored.cause.is_some()
            });
            ensure!(is_revised || stored == Some(&exported), "{stored:#?} is not {exported:#?}");
        }
        assert!(exported_events.iter().all(|event| events.contains(event)));

        let mut states = 0;
        store.each_state("", |_, _| states += 1).await?;
        assert_eq!(states, self.states);
        // Cursors name the history, and agents resume from their marks.
        assert_eq!((&*store.head().id, store.head().last_event), (self.store_id, self.last_event));
        assert_eq!(store.high_water("worker", self.run).await?, self.high_water);
        assert_eq!(store.problems(), [""; 0]);
        Ok(())
    }
}

async fn connect(server: &Postgres) -> Result<tokio_postgres::Client> {
    let url = server.url();
    let (in_plain_text, _) = url.split_once('?').unwrap_or_default();
    let (client, connection) =
        tokio_postgres::connect(in_plain_text, tokio_postgres::NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

/// What was read, with only the fields that were written.
fn without_added_fields(read: Value, written: &Value) -> Value {
    let fields = match read {
        Value::Object(fields) => fields,
        Value::Array(items) => {
            let kept = |(index, item): (usize, Value)| without_added_fields(item, &written[index]);
            return items.into_iter().enumerate().map(kept).collect();
        }
        _ => return read,
    };
    let kept = fields.into_iter().filter_map(|(name, value)| {
        let value = without_added_fields(value, written.get(&name)?);
        Some((name, value))
    });
    Value::Object(kept.collect())
}

fn assert_upgraded<M: Upgrade + Clone + PartialEq + Debug>(messages: &[M]) {
    for message in messages {
        let mut upgraded = message.clone();
        upgraded.upgrade();
        assert_eq!(*message, upgraded);
    }
}

#[test]
fn each_export_opens_whole() -> Result<()> {
    for release in RELEASES {
        let (incidents, events) = release.read_export("export.jsonl")?;
        assert_eq!((incidents.len(), events.len()), (release.incidents, release.exported_events));
    }
    Ok(())
}

#[tokio::test]
async fn each_sqlite_history_opens_whole() -> Result<()> {
    for release in RELEASES {
        let folder = tempfile::tempdir()?;
        fs::copy(release.file("probelight.db"), folder.path().join("probelight.db"))?;
        release.assert_whole(Store::open_sqlite(folder.path(), Default::default()).await?).await?;
    }
    Ok(())
}

#[tokio::test]
async fn each_postgres_history_opens_whole() -> Result<()> {
    for release in RELEASES {
        let Some(server) = release.postgres().await? else { return Ok(()) };
        let store = Store::open_postgres(&server.url(), None, Default::default()).await?;
        release.assert_whole(store).await?;
    }
    Ok(())
}

#[test]
fn each_agent_state_opens_whole() -> Result<()> {
    for release in RELEASES {
        let folder = release.file("agent-state");
        let mut spooled: Vec<_> = probelight_uplink::read_spool(&folder)?
            .map(|event| Event { namespace: event.home_namespace().into(), ..event })
            .collect();
        spooled.iter_mut().for_each(Event::upgrade);
        let (_, exported) = release.read_export("agent-state.jsonl")?;
        assert_eq!(spooled.len(), release.spooled_events);
        assert_eq!(spooled, exported);

        let pods = Pods::load(&folder.join("pods"));
        let names: Vec<_> = pods.all().map(|facts| facts.pod.name.as_str()).collect();
        assert!(
            names.len() == release.known_pods && names.contains(&release.known_pod),
            "{names:?}"
        );
        let watched = probelight_uplink::spool::load_watch_list(&folder).targets;
        assert!(
            watched.iter().any(|target| target.server_name == "ledger.shop.svc"),
            "{watched:?}"
        );
    }
    Ok(())
}
