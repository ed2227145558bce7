//! One pod fails a probe every second, and each failure is an event of its own.

use std::time::Duration;

use anyhow::{Context as _, Result};
use probelight_proto::{
    Timestamp,
    v1::{Event, Feed, SubscribeRequest, subscribe_response::Item},
};
use probelight_rig::aggregator::Rig;
use tokio::time::interval;

use super::cluster;
use crate::figures::{heading, row};

const SECONDS: u32 = 60;

pub async fn run() -> Result<()> {
    heading(&format!("A steady outage of {SECONDS} s"));
    let rig = Rig::start(&[]).await;
    let request =
        SubscribeRequest { feed: Feed::Incidents.into(), follow: true, ..Default::default() };
    let mut feed = rig.admin().await.subscribe(request).await?.into_inner();
    let (uplink, mut probes) =
        (rig.uplink(&cluster::node_name(0)), interval(Duration::from_secs(1)));
    let (mut sent, mut counted, mut revisions) = (0, 0, 0);
    while counted < u64::from(SECONDS) {
        tokio::select! {
            _ = probes.tick(), if sent < SECONDS => {
                sent += 1;
                let Event { time, detail, .. } = cluster::failure(0, sent, Timestamp::now());
                uplink.send(Event { time, detail, ..cluster::subject(0, 1) });
            }
            response = feed.message() => {
                if let Some(Item::Incident(incident)) = response?.context("the feed ended")?.item {
                    (counted, revisions) = (incident.impact.unwrap_or_default().failed_dials, revisions + 1);
                }
            }
        }
    }
    row("revisions until every failure is counted", revisions);
    Ok(())
}
