//! What an aggregator does in the background, as the leader and while it waits to be.

use std::{convert::Infallible, sync::Arc, thread, time::Duration};

use kube::Client;
use probelight_proto::Timestamp;
use tokio::{
    runtime::Handle,
    sync::oneshot,
    task::JoinSet,
    time::{Instant, sleep},
};

use crate::{
    cluster, diagnose, lock, notify,
    options::Options,
    state::State,
    store::{StoreError, Term},
    views,
};

const PRUNE_INTERVAL: Duration = Duration::from_secs(5);
const TIDY_INTERVAL: Duration = Duration::from_secs(3600);
const RETRY: Duration = Duration::from_secs(1);

/// Follows until the lead is free, leads until it is taken, and so on. It ends only if a task panics.
pub(crate) async fn run(state: Arc<State>, client: Client, options: Options) -> anyhow::Error {
    loop {
        let term = tokio::select! {
            term = state.store.lead() => term,
            never = follow(&state, &client), if state.store.is_shared() => match never {},
        };
        if state.store.is_shared() {
            tracing::info!("this replica leads: it watches the cluster and diagnoses");
        }
        lock(&state.sinks).clear();
        lock(&state.sink_records).clear();
        let history = state.store.head().id;
        state.set_term(Some(term));
        let mut tasks = lead(&state, &client, &options, term);
        let ended = tasks.join_next().await;
        tasks.shutdown().await;
        state.set_term(None);
        match ended {
            Some(Ok(error)) => tracing::warn!("starting over: {error}"),
            Some(Err(panic)) => return panic.into(),
            None => {}
        }
        if state.store.head().id != history {
            notify::save_records_again(&state).await;
        }
        drop(state.store.resign(term).await);
        sleep(RETRY).await;
    }
}

/// A follower watches too, to name the addresses in its own agents' events.
async fn follow(state: &Arc<State>, client: &Client) -> Infallible {
    // Most starts find the lead free, and need not list the cluster twice.
    loop {
        sleep(RETRY).await;
        let Err(error) = watch_cluster(state, client, None).await;
        tracing::warn!("starting over: {error}");
    }
}

/// Each task ends only with the reason why all must start over.
fn lead(state: &Arc<State>, client: &Client, options: &Options, term: Term) -> JoinSet<StoreError> {
    let mut tasks = JoinSet::new();
    macro_rules! spawn {
        (|$state:ident, $client:ident| $task:expr) => {{
            let ($state, $client) = (state.clone(), client.clone());
            tasks.spawn(async move { $task });
        }};
    }
    spawn!(|state, _client| {
        state.store.keep_lead(term).await;
        StoreError::Deposed
    });
    spawn!(|state, client| failure(watch_cluster(&state, &client, Some(term)).await));
    let diagnosing = state.clone();
    tasks.spawn(on_own_thread("diagnosis", async move {
        failure(diagnose::run(&diagnosing, term).await)
    }));
    spawn!(|state, _client| match apply_retention(&state).await {});
    spawn!(|state, _client| match views::measure_webhooks(&state).await {});
    if !options.no_api_metrics {
        spawn!(
            |state, client| match cluster::scrape(&state.store, &state.cluster, &client, term).await {}
        );
    }
    if !options.no_kubernetes_events {
        spawn!(|state, client| failure(
            notify::run(&state, notify::Events::new(&state.cluster, &client)).await
        ));
    }
    for sink in options.sinks.clone() {
        spawn!(|state, _client| failure(notify::run(&state, sink).await));
    }
    tasks
}

/// For a task that works for seconds at a stretch, and whose many small allocations are best kept
/// in one thread's heap. It ends when this is dropped.
async fn on_own_thread(
    name: &str,
    task: impl Future<Output = StoreError> + Send + 'static,
) -> StoreError {
    let (runtime, (mut ended, end)) = (Handle::current(), oneshot::channel());
    let work = async move {
        tokio::select! {
            error = task => drop(ended.send(error)),
            () = ended.closed() => {}
        }
    };
    match thread::Builder::new().name(name.into()).spawn(move || runtime.block_on(work)) {
        Ok(_) => end.await.unwrap_or_else(|_| StoreError::Failed(format!("{name} has stopped"))),
        Err(error) => StoreError::Failed(format!("cannot start {name}: {error}")),
    }
}

async fn watch_cluster(
    state: &State,
    client: &Client,
    term: Option<Term>,
) -> Result<Infallible, StoreError> {
    cluster::run((&state.store, &state.cluster, &state.agents), client, term).await
}

fn failure(Err(error): Result<Infallible, StoreError>) -> StoreError {
    error
}

/// The store reports its own failures, and the next pass tries again.
async fn apply_retention(state: &State) -> Infallible {
    let mut tidy_due = Instant::now();
    loop {
        drop(state.store.prune(Timestamp::now()).await);
        if Instant::now() >= tidy_due && state.store.tidy(Timestamp::now()).await.is_ok() {
            tidy_due = Instant::now() + TIDY_INTERVAL;
        }
        sleep(PRUNE_INTERVAL).await;
    }
}
