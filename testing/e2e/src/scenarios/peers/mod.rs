//! Real programs with pooled connections that fail because of a peer. Each fault is staged with two
//! programs, and with different probes.

mod background;
mod clusters;
mod databases;
mod errors;
mod near_misses;
mod waits;

use crate::{
    harness::prelude::*,
    shop::{PORT, Shop},
};

pub fn all() -> Vec<Scenario> {
    [
        waits::all(),
        errors::all(),
        background::all(),
        databases::all(),
        clusters::all(),
        near_misses::all(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// An HTTP probe with this period and threshold.
fn probe(period: u32, threshold: u32) -> Value {
    with(http_probe(PORT), json!({"periodSeconds": period, "failureThreshold": threshold}))
}

fn after(seconds: u32, probe: Value) -> Value {
    with(probe, json!({"initialDelaySeconds": seconds}))
}

fn over_tls(probe: Value) -> Value {
    with(probe, json!({"httpGet": {"scheme": "HTTPS"}}))
}

async fn add_certificate(s: &Stage) -> Result<()> {
    s.apply(Authority::new("shop")?.secret("tls", "client", 90)?).await.map(drop)
}

/// Serves it, and lets it be well for long enough that the agent knows how that looks.
async fn serve_well(shop: &Shop, name: &str, app: App) -> Result<String> {
    let address = shop.address_of(name, app).await?;
    for _ in 0..2 {
        shop.stage.settled().await?;
    }
    Ok(address)
}

/// Waits until the peer is the first cause, with each of these clients, by name and code, under it.
async fn expect_first_cause(
    s: &Stage,
    (peer, reason): (&str, &str),
    clients: &[(&str, &str)],
) -> Result<Incident> {
    clients.iter().for_each(|(client, code)| s.allow(client, code));
    let first = s.expect_for(peer, ("clients-not-served", reason), &[]).await?;
    for (client, code) in clients {
        let effect = s.expect_caused(client, code, &first).await?;
        ensure!(!effect.caused_through.is_empty(), "its edge has no evidence: {effect:?}");
    }
    ensure!(first.caused_by.is_empty(), "it is no first cause: {first:?}");
    Ok(first)
}
