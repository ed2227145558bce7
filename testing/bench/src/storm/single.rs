//! One aggregator on SQLite.

use std::time::{Duration, Instant};

use anyhow::Result;
use probelight_proto::v1::{GetStatusRequest, StoreStatus};
use probelight_rig::aggregator::Rig;

use super::{
    Size, cluster,
    fleet::Fleet,
    onlookers::{Asker, Follower, LOOKUPS, VIEWS, standing_incidents},
};
use crate::{
    figures::{heading, mib, row},
    process::Process,
};

pub async fn run(size: &Size) -> Result<()> {
    heading(&format!("One aggregator on SQLite: {}", size.describe()));
    let mut rig = Rig::start_on(cluster::api_server(size).await?, &[]).await;
    let fleet = Fleet::start(size, &[&rig]);
    connect("all agents connect at once", &fleet, &rig).await;
    rig.tokens_saved(size.nodes()).await;
    rig.kill().await;
    fleet.disconnected().await;
    rig.revive().await;
    connect("and again, after kill -9 of the aggregator", &fleet, &rig).await;

    let aggregator = Process::of(&rig)?;
    row("aggregator's RSS before the storm", mib(aggregator.memory("VmRSS")?));
    let empty = store_status(&rig).await?.bytes;
    let mut follower = Follower::default();
    tokio::select! {
        blown = blow(&fleet, size.seconds.into(), aggregator) => blown?,
        Err(error) = follower.follow(&rig) => return Err(error),
    }
    follower.report();
    let grown = store_status(&rig).await?.bytes - empty;
    row("disk for a failed dial", format!("{} bytes", grown / fleet.planned()));
    row("incidents that stand", standing_incidents(&rig).await?.len());
    row("Kubernetes Events written", rig.api_server.state().events.len());
    fleet.audit(&rig).await?;

    let Some(events) = size.queries_at else { return Ok(()) };
    let per_second = u64::from(size.agents) * u64::from(size.rate);
    fleet.blow(u64::from(events).saturating_sub(fleet.planned()).div_ceil(per_second)).await;
    let store = store_status(&rig).await?;
    heading(&format!(
        "The CLI over {} events in {}, as the storm goes on",
        store.events,
        mib(store.bytes)
    ));
    for mut asker in [LOOKUPS, VIEWS].map(Asker::new) {
        tokio::select! {
            blown = blow(&fleet, size.seconds.into(), aggregator) => blown?,
            Err(error) = asker.ask(&rig) => return Err(error),
        }
        asker.report();
    }
    Ok(())
}

async fn store_status(rig: &Rig) -> Result<StoreStatus> {
    let status = rig.admin().await.get_status(GetStatusRequest {}).await?;
    Ok(status.into_inner().store.unwrap_or_default())
}

async fn connect(what: &str, fleet: &Fleet, rig: &Rig) {
    let began = Instant::now();
    fleet.connected().await;
    let reviews = std::mem::take(&mut rig.api_server.state().token_reviews);
    let in_the_second_from = |first: usize| {
        reviews[first..].partition_point(|at| *at < reviews[first] + Duration::from_secs(1))
    };
    let busiest = (0..reviews.len()).map(in_the_second_from).max().unwrap_or(0);
    let (took, reviews) = (began.elapsed(), reviews.len());
    row(what, format!("{took:.1?}; {reviews} token reviews, at most {busiest} in a second"));
}

async fn blow(fleet: &Fleet, seconds: u64, aggregator: Process) -> Result<()> {
    let generator = Process(std::process::id());
    let before = (Instant::now(), fleet.planned(), aggregator.cpu()?, generator.cpu()?);
    fleet.shared.tally().delays = Default::default();
    fleet.blow(seconds).await;
    let (took, events) = (before.0.elapsed(), fleet.planned() - before.1);
    row(&format!("{seconds} s of storm"), format!("{events} events acknowledged in {took:.1?}"));
    row("from when due to acknowledged", fleet.shared.tally().delays.tail());
    let cpu = aggregator.cpu()? - before.2;
    row("aggregator's CPU", format!("{cpu:.1?}, or {:.1?} an event", cpu / events as u32));
    row("generator's CPU", format!("{:.1?}", generator.cpu()? - before.3));
    row("aggregator's peak RSS", mib(aggregator.memory("VmHWM")?));
    Ok(())
}
