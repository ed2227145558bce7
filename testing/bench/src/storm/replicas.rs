//! Two aggregators on one PostgreSQL. Each aggregator, then PostgreSQL, is killed during the storm.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use probelight_rig::{aggregator::Rig, postgres::Postgres};
use tokio::time::sleep;

use super::{Size, cluster, fleet::Fleet, onlookers::standing_incidents};
use crate::figures::{heading, row};

pub async fn run(size: &Size) -> Result<()> {
    heading(&format!("Two aggregators on PostgreSQL: {}", size.describe()));
    let postgres = Postgres::start().context("PostgreSQL is not installed")?;
    let (flags, api_server) =
        (["--database-url", &postgres.url()], cluster::api_server(size).await?);
    let mut rigs =
        [Rig::start_on(api_server.clone(), &flags).await, Rig::start_on(api_server, &flags).await];
    let fleet = Fleet::start(size, &[&rigs[0], &rigs[1]]);
    fleet.connected().await;

    // Each fault has a quarter of the storm, and lasts for half of that.
    let (began, half) = (Instant::now(), Duration::from_secs(size.seconds.into()) / 8);
    let faults = async {
        for rig in &mut rigs {
            sleep(half).await;
            rig.kill().await;
            sleep(half).await;
            rig.revive().await;
        }
        sleep(half).await;
        postgres.crash();
        sleep(half).await;
        postgres.resume();
    };
    tokio::join!(fleet.blow(size.seconds.into()), faults);
    let (seconds, events, took) = (size.seconds, fleet.planned(), began.elapsed());
    row(
        &format!("{seconds} s of storm, with three faults"),
        format!("{events} events acknowledged in {took:.1?}"),
    );
    for rig in &rigs {
        fleet.audit(rig).await?;
    }

    // The storm's incident has every failure once, however often the lead changed hands.
    let counted = loop {
        let incidents = standing_incidents(&rigs[0]).await?;
        let counted: u64 =
            incidents.iter().flat_map(|it| &it.impact).map(|it| it.failed_dials).sum();
        if counted >= events {
            row("incidents that stand", incidents.len());
            break counted;
        }
        sleep(Duration::from_secs(1)).await;
    };
    row("failed dials that they count", counted);
    ensure!(counted == events, "the incidents count some failures twice");
    Ok(())
}
