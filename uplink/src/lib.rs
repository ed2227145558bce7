//! Spools a node's events and streams them to the aggregator.
//!
//! [`Uplink::send`] numbers an event and puts it in the backlog. From there a thread copies it to
//! the spool while a task sends it, so that neither a bad disk nor a bad network holds up the other.

#![forbid(unsafe_code)]

mod backlog;
mod clock;
mod link;
mod outbox;
mod recover;
mod resend;
mod shared;
pub mod spool;
#[cfg(test)]
mod tests;
mod writer;

use std::{path::PathBuf, pin::Pin, sync::Arc, time::Duration};

use probelight_proto::{
    ingest::v1::WatchList,
    v1::{AgentHealth, Event},
};
use shared::Shared;
pub use spool::read_spool;
use tokio::{sync::watch, task::AbortHandle, time::timeout};

/// How long a shutdown waits for the aggregator, and then for the disk.
const SHUTDOWN_WAIT: Duration = Duration::from_secs(2);

/// Reads the aggregator's CA bundle, in PEM, from the API server.
pub type FetchCa =
    Arc<dyn Fn() -> Pin<Box<dyn Future<Output = Option<String>> + Send>> + Send + Sync>;

/// Where events are kept, and where they go.
pub struct Config {
    /// This node's name.
    pub node: String,
    /// Holds the spool and the watch list.
    pub state_dir: PathBuf,
    /// A folder in memory that outlives the process, such as one under `/dev/shm`. Events are
    /// counted there before `send` returns, which no disk could do without ever blocking.
    pub memory_dir: PathBuf,
    /// The size at which the spool's oldest events go.
    pub spool_max_bytes: u64,
    /// The CAs that vouch for the aggregator. Read on each connect.
    pub ca_file: PathBuf,
    /// The service-account token. Read on each connect and heartbeat.
    pub token_file: PathBuf,
    /// The aggregator's `host:port`, once it is known.
    pub address: watch::Receiver<Option<String>>,
    /// Asked when the aggregator answers and `ca_file` does not vouch for it: the kubelet takes
    /// about a minute to refresh a mounted ConfigMap.
    pub fetch_ca: Option<FetchCa>,
}

/// The agent's end of delivery.
#[derive(Clone)]
pub struct Uplink {
    shared: Arc<Shared>,
    link: AbortHandle,
    writer_running: watch::Receiver<()>,
}

impl Uplink {
    /// Takes up what earlier runs left, and starts delivering. Call it inside a tokio runtime.
    pub fn start(config: Config) -> Self {
        let shared = Arc::new(Shared::recover(&config.node, &config.state_dir, &config.memory_dir));
        let writer_running = writer::start(shared.clone(), config.spool_max_bytes);
        let link = tokio::spawn(link::run(config, shared.clone())).abort_handle();
        Self { shared, link, writer_running }
    }

    /// Queues an event, and gives it its node and, if it has none, the time. Never blocks.
    pub fn send(&self, event: Event) {
        self.shared.push(event);
    }

    /// Sets what the next heartbeat says. The fields about the spool are filled in here.
    pub fn set_health(&self, health: AgentHealth) {
        self.shared.health.send_if_modified(|current| {
            let urgent = current.state != health.state;
            *current = health;
            urgent
        });
    }

    /// The webhook backends to watch: from the aggregator or, until it is heard, from disk.
    pub fn watch_list(&self) -> watch::Receiver<Arc<WatchList>> {
        self.shared.watch_list.subscribe()
    }

    /// How many events wait for an acknowledgement.
    pub fn unacknowledged(&self) -> u64 {
        self.shared.backlog().unacknowledged()
    }

    /// Delivers what it can in a moment, and leaves the rest on disk for the next run.
    pub async fn shutdown(&self) {
        let mut connected = self.shared.connected.subscribe();
        let drained = connected.wait_for(|connected| !connected || self.unacknowledged() == 0);
        let _ = timeout(SHUTDOWN_WAIT, drained).await;
        self.link.abort();
        self.shared.stop_writer();
        let _ = timeout(SHUTDOWN_WAIT, self.writer_running.clone().changed()).await;
    }
}
