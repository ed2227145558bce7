//! A month of probes in the chart's default volume, on a simulated clock. It drives the aggregator's
//! diagnosis and store in this process, since a real one reads the real clock.

pub mod cluster;

use std::collections::HashSet;

use anyhow::{Result, ensure};
use clap::value_parser;
use probelight_aggregator::store::{Append, EventScan, Retention, Store};
use probelight_diagnosis::Diagnoser;
use probelight_facts::cluster::state_name;
use probelight_proto::v1::{Filter, event::Detail};

use self::cluster::{Cluster, STEPS_PER_DAY};
use crate::{
    figures::{heading, is_level, mib, row},
    process::Process,
};

/// The chart's limit, and the cluster that its requests are made for.
const DEFAULT_BYTES: u64 = 1_433 << 20;
const DEFAULT_CONTAINERS: u64 = 15_000;
const KEPT_DAYS: i64 = 30;

#[derive(clap::Args)]
pub struct Size {
    /// The volume is in proportion: 15,000 have the default one
    #[arg(long, default_value_t = 1_500, value_parser = value_parser!(u64).range(100..=50_000))]
    containers: u64,
    #[arg(long, default_value_t = 33, value_parser = value_parser!(i64).range(1..=120))]
    days: i64,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(&Size { containers, days }: &Size) -> Result<()> {
    let max_bytes = DEFAULT_BYTES * containers / DEFAULT_CONTAINERS;
    heading(&format!("{containers} containers in {}, of which 1% fail each day", mib(max_bytes)));
    let folder = tempfile::tempdir()?;
    let retention = Retention { max_bytes: Some(max_bytes), ..Default::default() };
    let store = Store::open_sqlite(folder.path(), retention).await?;
    let (term, mut diagnoser) = (store.lead().await, Diagnoser::default());
    let mut cluster = Cluster::new(containers as usize, containers as usize / 100);
    let (mut incidents, mut sizes) = (HashSet::new(), Vec::new());
    for step in 0..days * STEPS_PER_DAY {
        let (events, now) = (cluster.step(step), cluster::time(step + 1));
        let mut forget = Vec::new();
        for (after, event) in (store.head().last_event..).zip(&events) {
            diagnoser.observe(event);
            store.offer(after, after + 1, event);
            if matches!(&event.detail, Some(Detail::PodState(state)) if state.deleted) {
                forget.extend(state_name(event));
            }
        }
        store.append(Append { events, forget, stored: Some(now), ..Default::default() }).await?;
        let revised = diagnoser.evaluate(now);
        incidents.extend(revised.iter().map(|incident| incident.id.clone()));
        store.save_incidents(term, revised, store.head().last_event).await?;
        if (step + 1) % 12 == 0 {
            store.prune(now).await?;
        }
        if (step + 1) % STEPS_PER_DAY == 0 {
            store.tidy(now).await?;
            let status = store.status().await?;
            let size = [Process(std::process::id()).memory("RssAnon")?, status.bytes];
            let ([memory, stored], fits) =
                (size.map(mib), status.fits.unwrap_or_default().seconds / 86_400);
            let figures = format!(
                "{memory} of memory; {} events in {stored}; {fits} days will fit",
                status.events
            );
            row(&format!("day {}", (step + 1) / STEPS_PER_DAY), figures);
            ensure!(status.problems.is_empty(), "{:?}", status.problems);
            sizes.push(size);
        }
    }
    audit(&store, incidents.len(), containers, days).await?;
    if days >= KEPT_DAYS {
        ensure!(is_level(sizes.iter().map(|size| size[0])), "memory still grows");
        ensure!(is_level(sizes.iter().map(|size| size[1])), "the store still grows");
    }
    Ok(())
}

/// Fails unless every incident is there with its evidence, and every success of the last month is counted.
async fn audit(store: &Store, opened: usize, containers: u64, days: i64) -> Result<()> {
    let incidents = store.all_incidents(&Filter::default()).await?;
    let mut missing: HashSet<_> = incidents.iter().flat_map(|it| it.event_ids.clone()).collect();
    let cited = missing.len();
    let since = cluster::time((days - KEPT_DAYS).max(0) * STEPS_PER_DAY);
    let mut successes = 0;
    let scan = EventScan::default();
    store
        .each_event(scan, |event| {
            missing.remove(&event.id);
            if let Some(Detail::Summary(summary)) =
                event.detail.as_ref().filter(|_| event.at() >= since)
            {
                successes += summary.dials.iter().map(|it| u64::from(it.successes)).sum::<u64>();
            }
        })
        .await?;
    row("incidents kept", format!("{} of {opened}", incidents.len()));
    row("events that they rest on", format!("{} of {cited}", cited - missing.len()));
    let passed = containers * 60 * (days.min(KEPT_DAYS) * STEPS_PER_DAY) as u64;
    row("successes of the last 30 days", format!("{successes} of {passed}"));
    ensure!(
        incidents.len() == opened && missing.is_empty() && successes == passed,
        "some were lost"
    );
    Ok(())
}
