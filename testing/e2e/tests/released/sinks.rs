//! What a release told its sinks, and what it stored of that.

use std::fs;

use anyhow::Result;
use probelight_proto::v1::Notification;
use probelight_rig::{
    aggregator::{ApiServer, Rig, until},
    receiver::Receiver,
};
use serde_json::{Value, json};

use crate::SECOND;

/// The sink `oncall` was told that this incident opened. Its pods are gone from the mock API server.
const TOLD_OPEN: &str = "ffc2b0743d73";

#[test]
fn every_field_of_a_released_message_is_still_one() -> Result<()> {
    let text = fs::read_to_string(SECOND.file("notifications.jsonl"))?;
    assert_eq!(text.lines().count(), 5);
    for line in text.lines() {
        let message: Notification = serde_json::from_str(line)?;
        assert_eq!(json!(message), serde_json::from_str::<Value>(line)?);
    }
    Ok(())
}

/// Starts an aggregator with the sink `oncall` once `prepare` has given it the released history.
async fn assert_sink_carries_on(prepare: impl FnOnce(&mut Rig) -> Result<()>) -> Result<()> {
    let (api_server, receiver) = (ApiServer::start().await, Receiver::start([127, 0, 0, 1].into()));
    api_server.state().pods = Some((0, Box::new(|_| Value::Null)));
    let mut rig = Rig::start_on(api_server, &[]).await;
    rig.kill().await;
    fs::remove_dir_all(rig.path("data"))?;
    fs::create_dir(rig.path("data"))?;
    fs::write(rig.path("url"), receiver.url("oncall"))?;
    let sink = json!({"name": "oncall", "format": "json", "urlFile": rig.path("url")});
    rig.flags.push(format!("--sink={sink}"));
    prepare(&mut rig)?;
    rig.revive().await;

    let told = || {
        let mut all = receiver.notifications("oncall");
        all.retain(|message| message.first_cause_id == TOLD_OPEN);
        all
    };
    until("the closing message", async || told().iter().any(|message| message.kind == "closed"))
        .await;
    let first = &told()[0];
    assert_eq!(first.id, format!("{TOLD_OPEN}-2-{}", first.kind), "its count goes on");
    assert!(told().iter().all(|message| message.kind != "opened"), "{:#?}", told());
    Ok(())
}

#[tokio::test]
async fn a_sink_carries_on_from_the_released_sqlite_history() -> Result<()> {
    assert_sink_carries_on(|rig| {
        fs::copy(SECOND.file("probelight.db"), rig.path("data/probelight.db"))?;
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_sink_carries_on_from_the_released_postgres_history() -> Result<()> {
    let Some(server) = SECOND.postgres().await? else { return Ok(()) };
    assert_sink_carries_on(|rig| {
        rig.flags.push(format!("--database-url={}", server.url()));
        Ok(())
    })
    .await
}
