//! Keeps the replicas that share a store in step, through the store alone.

use std::{convert::Infallible, time::Duration as StdDuration};

use probelight_proto::{
    Duration, Timestamp,
    v1::{GetStatusResponse, ListWarningsResponse},
};
use tokio::time::sleep;

use crate::{
    cluster::WATCH_LIST_NOTE,
    lock,
    state::State,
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
const SINKS_NOTE: &str = "sinks";

/// Failures are passed over: the store reports them, and the next round tries again.
pub(crate) async fn run(state: &State) -> Infallible {
    let own_note = format!("{AGENTS_NOTES}{}", random_name());
    tokio::select! {
        never = every(POLL_INTERVAL, || state.store.read_head()) => never,
        never = every(WATCH_LIST_INTERVAL, || take_watch_list(state)) => never,
        never = every(STATUS_INTERVAL, || exchange_status(state, &own_note)) => never,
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

async fn take_watch_list(state: &State) -> Result<(), StoreError> {
    if state.term().is_none()
        && let Some(list) = state.store.note(WATCH_LIST_NOTE).await?
    {
        state.cluster.set_watch_list(list);
    }
    Ok(())
}

async fn exchange_status(state: &State, own_note: &str) -> Result<(), StoreError> {
    let own = GetStatusResponse { nodes: state.agents.own(), ..Default::default() };
    state.store.write_note(own_note, &own).await?;
    let all =
        state.store.notes::<GetStatusResponse>(AGENTS_NOTES, Timestamp::now() - SILENCE).await?;
    state.agents.set_elsewhere(all.into_iter().flat_map(|replica| replica.nodes));

    if state.term().is_some() {
        let sinks = lock(&state.sinks).values().cloned().collect();
        state
            .store
            .write_note(SINKS_NOTE, &GetStatusResponse { sinks, ..Default::default() })
            .await?;
        let warnings = lock(&state.warnings).clone();
        return state.store.write_note(WARNINGS_NOTE, &ListWarningsResponse { warnings }).await;
    }
    let sinks = state.store.note::<GetStatusResponse>(SINKS_NOTE).await?.unwrap_or_default().sinks;
    *lock(&state.sinks) = sinks.into_iter().map(|sink| (sink.name.clone(), sink)).collect();
    let leaders = state.store.note::<ListWarningsResponse>(WARNINGS_NOTE).await?;
    *lock(&state.warnings) = leaders.unwrap_or_default().warnings;
    Ok(())
}
