//! A month of a cluster in which everything comes and goes, on a simulated clock. It drives the
//! aggregator's recorder, diagnosis and store in this process, since a real one reads the real clock.
//! A real one then serves that history to a month's [`callers`].

mod callers;
mod cluster;

use anyhow::{Result, ensure};
use clap::value_parser;
use probelight_aggregator::store::{Append, EventScan, Retention, Store};
use probelight_diagnosis::Diagnoser;
use probelight_facts::cluster::{Change, Inventory, Recorder, Resource, Step};
use probelight_proto::{Duration, Timestamp, v1::Filter};
use probelight_rig::aggregator::Rig;

use self::cluster::STEP_SECONDS;
use crate::{
    figures::{heading, is_level, mib, row},
    process::Process,
};

const STEPS_PER_HOUR: i64 = 3_600 / STEP_SECONDS;
const STEPS_PER_DAY: i64 = 24 * STEPS_PER_HOUR;
/// Incidents are kept three times as long, so the store is full from the fourth day.
const RETENTION: Duration = Duration::from_secs(24 * 3_600);

#[derive(clap::Args)]
pub struct Size {
    #[arg(long, default_value_t = 30, value_parser = value_parser!(i64).range(6..=60))]
    days: i64,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(size: &Size) -> Result<()> {
    heading(&format!("{} simulated days of churn, with a day's retention", size.days));
    drop(probelight_proto::tls::provider().install_default());
    let folder = tempfile::tempdir()?;
    let retention = Retention { age: RETENTION, max_bytes: None };
    let store = Store::open_sqlite(folder.path(), retention).await?;
    let term = store.lead().await;
    let (mut recorder, mut inventory) = (Recorder::new(None), Inventory::default());
    let (mut diagnoser, mut days) = (Diagnoser::default(), Vec::new());
    for number in 0..=size.days * STEPS_PER_DAY {
        let (now, mut news) = (cluster::time(number), cluster::step(number)?);
        if number == 0 {
            let listings =
                Resource::all().flat_map(|it| [(it, Change::Listing), (it, Change::Listed)]);
            news.changes.splice(..0, listings);
        }
        let mut step = Step { inventory: &mut inventory, now, clock_offset: &|_| Duration::ZERO };
        news.changes.into_iter().for_each(|(of, change)| recorder.apply(&mut step, of, change));
        let (mut events, forget) = recorder.journal.take();
        news.events.iter_mut().for_each(|event| inventory.enrich(event));
        events.append(&mut news.events);
        events.iter().for_each(|event| diagnoser.observe(event));
        store.append(Append { events, forget, stored: Some(now), ..Default::default() }).await?;
        store.save_incidents(term, diagnoser.evaluate(now), store.head().last_event).await?;
        if number % STEPS_PER_HOUR == 0 {
            store.prune(now).await?;
            store.tidy(now).await?;
        }
        if number % STEPS_PER_DAY == 0 && number > 0 {
            days.push(measure(&store, now, number / STEPS_PER_DAY).await?);
        }
    }
    ensure!(is_level(days.iter().map(|day| day[0])), "memory still grows");
    ensure!(is_level(days.iter().map(|day| day[1])), "the store still grows");

    heading("An aggregator on that history, while a day's agents and readers come and go");
    let rig = Rig::start_with(folder.path(), &["--retention=3650d"]).await;
    let aggregator = Process::of(&rig)?;
    let mut memory = Vec::new();
    for day in 1..=size.days {
        callers::day(&rig, day).await?;
        let [anonymous, rss] = [aggregator.memory("RssAnon")?, aggregator.memory("VmRSS")?];
        row(&format!("day {day}"), format!("{} of memory, {} of RSS", mib(anonymous), mib(rss)));
        memory.push(anonymous);
    }
    ensure!(is_level(memory.into_iter()), "the aggregator's memory still grows");
    Ok(())
}

/// Reads everything, as an export does, and returns the bytes of memory and of the store.
async fn measure(store: &Store, now: Timestamp, day: i64) -> Result<[u64; 2]> {
    let (mut events, mut incidents, mut old) = (0, 0, 0);
    store.each_event(EventScan::default(), |_| events += 1).await?;
    let count = |incident: probelight_proto::v1::Incident| {
        incidents += 1;
        old += u64::from(incident.closed.is_none() && incident.opened < Some(now - RETENTION));
    };
    store.each_incident(&Filter::default(), 0, count).await?;
    ensure!(incidents > 0 && old == 0, "of {incidents} incidents, {old} are open after a day");
    let sizes = [Process(std::process::id()).memory("RssAnon")?, store.status().await?.bytes];
    let [memory, stored] = sizes.map(mib);
    let figures =
        format!("{memory} of memory; {events} events and {incidents} incidents in {stored}");
    row(&format!("day {day}"), figures);
    Ok(sizes)
}
