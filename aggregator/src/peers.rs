//! Keeps the replicas that share a store in step, through the store alone.

use std::{convert::Infallible, time::Duration as StdDuration};

use probelight_proto::{
    Duration, Timestamp,
    v1::{GetStatusResponse, ListWarningsResponse},
};
use tokio::time::sleep;

use crate::{
    Hub,
    cluster::WATCH_LIST_NOTE,
    lock,
    store::{StoreError, random_name},
};

/// How long another replica's write may go unnoticed here.
const POLL_INTERVAL: StdDuration = StdDuration::from_millis(25);
const WATCH_LIST_INTERVAL: StdDuration = StdDuration::from_millis(500);
const STATUS_INTERVAL: StdDuration = StdDuration::from_secs(5);
/// A replica that has written nothing for this long is gone, and its agents with it.
const SILENCE: Duration = Duration::from_secs(20);
const AGENTS_NOTES: &str = "agents/";
const WARNINGS_NOTE: &str = "warnings";

/// Failures are passed over: the store reports them, and the next round tries again.
pub(crate) async fn run(hub: &Hub) -> Infallible {
    let own_note = format!("{AGENTS_NOTES}{}", random_name());
    tokio::select! {
        never = every(POLL_INTERVAL, || hub.store.read_head()) => never,
        never = every(WATCH_LIST_INTERVAL, || take_watch_list(hub)) => never,
        never = every(STATUS_INTERVAL, || exchange_status(hub, &own_note)) => never,
    }
}

async fn every<T, F>(interval: StdDuration, round: impl Fn() -> F) -> Infallible
where
    F: Future<Output = Result<T, StoreError>>,
{
    loop {
        let failed = round().await.is_err();
        sleep(if failed { interval.max(WATCH_LIST_INTERVAL) } else { interval }).await;
    }
}

async fn take_watch_list(hub: &Hub) -> Result<(), StoreError> {
    if hub.term().is_none()
        && let Some(list) = hub.store.note(WATCH_LIST_NOTE).await?
    {
        hub.cluster.set_watch_list(list);
    }
    Ok(())
}

async fn exchange_status(hub: &Hub, own_note: &str) -> Result<(), StoreError> {
    let own = GetStatusResponse { nodes: hub.agents.own(), ..Default::default() };
    hub.store.write_note(own_note, &own).await?;
    let all =
        hub.store.notes::<GetStatusResponse>(AGENTS_NOTES, Timestamp::now() - SILENCE).await?;
    hub.agents.set_elsewhere(all.into_iter().flat_map(|replica| replica.nodes));

    if hub.term().is_some() {
        let warnings = lock(&hub.warnings).clone();
        return hub.store.write_note(WARNINGS_NOTE, &ListWarningsResponse { warnings }).await;
    }
    let leaders = hub.store.note::<ListWarningsResponse>(WARNINGS_NOTE).await?;
    *lock(&hub.warnings) = leaders.unwrap_or_default().warnings;
    Ok(())
}
