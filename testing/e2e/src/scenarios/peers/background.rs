//! The client checks its peer in the background, so nothing passes between them during a probe.

use super::{after, expect_first_cause, probe, serve_well};
use crate::{
    harness::prelude::*,
    shop::{
        Program::{self, Gunicorn, Node},
        Shop,
    },
};

#[rustfmt::skip]
pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("peer-background-paused", "Redis is paused, and a thread of gunicorn times out on it", paused),
        Scenario::new("peer-background-read-only", "Redis becomes read-only, and a timer of Node finds that", read_only),
    ]
}

async fn shop_with(s: &Stage, program: Program, probed: fn(App) -> App) -> Result<Shop> {
    let shop = Shop::open(s, false).await?;
    let peer = format!("redis://{}", shop.address_of("cache", shop.cache()).await?);
    let api = shop.client("api", program, &peer, &[("HEALTH", "background"), ("TIMEOUT", "1")]);
    serve_well(&shop, "api", probed(api)).await?;
    Ok(shop)
}

async fn paused(s: Stage) -> Result<()> {
    let shop = shop_with(&s, Gunicorn, |api| api.readiness(probe(3, 3))).await?;
    shop.redis(&["client", "pause", "120000"]).await?;
    s.allow("api", "http-error-status");
    let clients = [("api", "dependency-unreachable")];
    expect_first_cause(&s, ("cache", "not-replying"), &clients).await.map(drop)
}

async fn read_only(s: Stage) -> Result<()> {
    let shop = shop_with(&s, Node, |api| api.liveness(after(15, probe(4, 4)))).await?;
    shop.redis(&["replicaof", "127.0.0.1", "1"]).await?;
    expect_first_cause(&s, ("cache", "answers-errors"), &[("api", "http-error-status")])
        .await
        .map(drop)
}
