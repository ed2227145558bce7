//! What the aggregator's parts share.

use std::{
    sync::{Arc, Mutex},
    time::Duration as StdDuration,
};

use probelight_proto::{
    Duration,
    ingest::v1::WatchList,
    v1::{AgentHealth, Event, Warning},
};
use tokio::{sync::watch, time::timeout};

use crate::{
    agents::Agents,
    cluster::{Cluster, Resource},
    ingest::Sink,
    lock,
    metrics::Metrics,
    store::{Append, Mark, Store, Term},
};

/// Just after a start, agents' backlogs wait this long for the Services whose addresses they hold.
const WAIT_FOR_SERVICES: StdDuration = StdDuration::from_secs(2);

/// The store, and what is known in memory. It works with no API server.
pub struct Hub {
    pub(crate) store: Store,
    pub(crate) cluster: Cluster,
    pub(crate) agents: Agents,
    pub(crate) metrics: Metrics,
    /// As the leader last worked them out.
    pub(crate) warnings: Mutex<Vec<Warning>>,
    term: Mutex<Option<Term>>,
}

impl Hub {
    /// Starts with nothing in memory.
    pub fn new(store: Store) -> Self {
        Self {
            metrics: Metrics::new(&store),
            store,
            cluster: Cluster::default(),
            agents: Agents::default(),
            warnings: Mutex::default(),
            term: Mutex::default(),
        }
    }

    /// Its term, while this aggregator leads.
    pub(crate) fn term(&self) -> Option<Term> {
        *lock(&self.term)
    }

    pub(crate) fn set_term(&self, term: Option<Term>) {
        *lock(&self.term) = term;
    }
}

impl Sink for Hub {
    async fn high_water(&self, node: &str, run: u64) -> anyhow::Result<u64> {
        Ok(self.store.high_water(node, run).await?)
    }

    async fn append(
        &self,
        node: &str,
        run: u64,
        high_water: u64,
        mut events: Vec<Event>,
    ) -> anyhow::Result<()> {
        drop(timeout(WAIT_FOR_SERVICES, self.cluster.tried(&[Resource::Services])).await);
        self.cluster.enrich(&mut events);
        let mark = Some(Mark { node: node.into(), run, high_water });
        Ok(self.store.append(Append { events, mark, ..Default::default() }).await?)
    }

    fn watch_list(&self) -> watch::Receiver<Option<Arc<WatchList>>> {
        self.cluster.watch_list()
    }

    fn heard(&self, node: &str, health: AgentHealth, clock_offset: Option<Duration>) {
        self.agents.heard(node, health, clock_offset);
    }

    fn disconnected(&self, node: &str) {
        self.agents.disconnected(node);
    }

    fn refused(&self, reason: &'static str) {
        self.metrics.count_refusal(reason);
    }
}
