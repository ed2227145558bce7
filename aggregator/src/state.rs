//! What the aggregator's parts share.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use probelight_proto::v1::{Event, SinkStatus, Warning, WebhookRow};
use tokio::{sync::watch, time::timeout};

use crate::{
    agents::Agents,
    cluster::{Cluster, Resource},
    lock,
    metrics::Metrics,
    store::{Append, Mark, Store, StoreError, Term},
    storms::Storms,
};

/// Just after a start, agents' backlogs wait this long for the Services whose addresses they hold.
const WAIT_FOR_SERVICES: Duration = Duration::from_secs(2);
/// Diagnosis that is stuck slows ingest down, and never stops it.
const WAIT_FOR_DIAGNOSIS: Duration = Duration::from_secs(1);

/// The store, and what is known in memory. It works with no API server.
pub(crate) struct State {
    pub(crate) store: Store,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) agents: Agents,
    pub(crate) metrics: Metrics,
    /// As the leader last worked them out.
    pub(crate) warnings: Mutex<Vec<Warning>>,
    /// By name, as the leader last saw them.
    pub(crate) sinks: Mutex<BTreeMap<String, SinkStatus>>,
    /// By the name of their note: the sinks' records as this leader last saved them.
    pub(crate) sink_records: Mutex<BTreeMap<String, Vec<u8>>>,
    pub(crate) storms: Storms,
    /// For the metrics, while this aggregator leads.
    pub(crate) webhooks: Mutex<Vec<WebhookRow>>,
    term: Mutex<Option<Term>>,
    diagnosis_lags: watch::Sender<bool>,
}

impl State {
    /// Starts with nothing in memory.
    pub(crate) fn new(store: Store) -> Self {
        Self {
            metrics: Metrics::new(&store),
            store,
            cluster: Arc::default(),
            agents: Agents::default(),
            warnings: Mutex::default(),
            sinks: Mutex::default(),
            sink_records: Mutex::default(),
            storms: Storms::default(),
            webhooks: Mutex::default(),
            term: Mutex::default(),
            diagnosis_lags: watch::Sender::new(false),
        }
    }

    /// Its term, while this aggregator leads.
    pub(crate) fn term(&self) -> Option<Term> {
        *lock(&self.term)
    }

    pub(crate) fn set_term(&self, term: Option<Term>) {
        *lock(&self.term) = term;
        self.set_diagnosis_lags(false);
    }

    pub(crate) fn set_diagnosis_lags(&self, lags: bool) {
        self.diagnosis_lags.send_if_modified(|known| std::mem::replace(known, lags) != lags);
    }

    /// Leaves the CPU to diagnosis while that is far behind the store.
    pub(crate) async fn let_diagnosis_catch_up(&self) {
        let mut lags = self.diagnosis_lags.subscribe();
        drop(timeout(WAIT_FOR_DIAGNOSIS, lags.wait_for(|lags| !lags)).await);
    }

    /// Stores a node's events and its run's new mark in one durable transaction.
    pub(crate) async fn append(
        &self,
        history: &str,
        mark: Mark,
        mut events: Vec<Event>,
    ) -> Result<(), StoreError> {
        drop(timeout(WAIT_FOR_SERVICES, self.cluster.tried(&[Resource::Services])).await);
        self.cluster.enrich(&mut events);
        let (mark, history) = (Some(mark), Some(history.into()));
        self.store.append(Append { events, mark, history, ..Default::default() }).await
    }
}
