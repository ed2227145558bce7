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
    Hub, Options, announce, cluster, diagnose,
    store::{StoreError, Term},
};

const PRUNE_INTERVAL: Duration = Duration::from_secs(5);
const TIDY_INTERVAL: Duration = Duration::from_secs(3600);
const RETRY: Duration = Duration::from_secs(1);

/// Follows until the lead is free, leads until it is taken, and so on. It ends only if a duty panics.
pub(crate) async fn run(hub: Arc<Hub>, client: Client, options: Options) -> anyhow::Error {
    loop {
        let term = tokio::select! {
            term = hub.store.lead() => term,
            never = follow(&hub, &client), if hub.store.is_shared() => match never {},
        };
        if hub.store.is_shared() {
            tracing::info!("this replica leads: it watches the cluster and diagnoses");
        }
        hub.set_term(Some(term));
        let mut duties = lead(&hub, &client, &options, term);
        let ended = duties.join_next().await;
        duties.shutdown().await;
        hub.set_term(None);
        match ended {
            Some(Ok(error)) => tracing::warn!("starting over: {error}"),
            Some(Err(panic)) => return panic.into(),
            None => {}
        }
        drop(hub.store.resign(term).await);
        sleep(RETRY).await;
    }
}

/// A follower watches too, to name the addresses in its own agents' events.
async fn follow(hub: &Arc<Hub>, client: &Client) -> Infallible {
    // Most starts find the lead free, and need not list the cluster twice.
    loop {
        sleep(RETRY).await;
        let Err(error) = cluster::run(hub, client, None).await;
        tracing::warn!("starting over: {error}");
    }
}

/// Each duty ends only with the reason why all must start over.
fn lead(hub: &Arc<Hub>, client: &Client, options: &Options, term: Term) -> JoinSet<StoreError> {
    let mut duties = JoinSet::new();
    macro_rules! spawn {
        (|$hub:ident, $client:ident| $duty:expr) => {{
            let ($hub, $client) = (hub.clone(), client.clone());
            duties.spawn(async move { $duty });
        }};
    }
    spawn!(|hub, _client| (hub.store.keep_lead(term).await, StoreError::Deposed).1);
    spawn!(|hub, client| failure(cluster::run(&hub, &client, Some(term)).await));
    let diagnosing = hub.clone();
    duties.spawn(on_own_thread("diagnosis", async move {
        failure(diagnose::run(&diagnosing, term).await)
    }));
    spawn!(|hub, _client| match apply_retention(&hub).await {});
    if !options.no_api_metrics {
        spawn!(|hub, client| match cluster::scrape(&hub, &client, term).await {});
    }
    if !options.no_kubernetes_events {
        spawn!(|hub, client| match announce::run(&hub, &client).await {});
    }
    duties
}

/// For a duty that works for seconds at a stretch, and whose many small allocations are best kept
/// in one thread's heap. It ends when this is dropped.
async fn on_own_thread(
    name: &str,
    duty: impl Future<Output = StoreError> + Send + 'static,
) -> StoreError {
    let (runtime, (mut ended, end)) = (Handle::current(), oneshot::channel());
    let work = async move {
        tokio::select! {
            error = duty => drop(ended.send(error)),
            () = ended.closed() => {}
        }
    };
    match thread::Builder::new().name(name.into()).spawn(move || runtime.block_on(work)) {
        Ok(_) => end.await.unwrap_or_else(|_| StoreError::Failed(format!("{name} has stopped"))),
        Err(error) => StoreError::Failed(format!("cannot start {name}: {error}")),
    }
}

fn failure(Err(error): Result<Infallible, StoreError>) -> StoreError {
    error
}

/// The store reports its own failures, and the next pass tries again.
async fn apply_retention(hub: &Hub) -> Infallible {
    let mut tidy_due = Instant::now();
    loop {
        drop(hub.store.prune(Timestamp::now()).await);
        if Instant::now() >= tidy_due && hub.store.tidy(Timestamp::now()).await.is_ok() {
            tidy_due = Instant::now() + TIDY_INTERVAL;
        }
        sleep(PRUNE_INTERVAL).await;
    }
}
