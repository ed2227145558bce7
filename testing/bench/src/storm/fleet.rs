//! All the simulated agents.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Result, ensure};
use probelight_proto::v1::{Filter, SubscribeRequest, subscribe_response::Item};
use probelight_rig::aggregator::Rig;
use prost::Message as _;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep},
};

use super::{
    Size,
    agent::Agent,
    cluster,
    plan::{Plan, Shared, Tally},
};
use crate::figures::row;

pub struct Fleet {
    pub shared: Arc<Shared>,
    agents: JoinSet<std::convert::Infallible>,
    rate: u64,
}

impl Fleet {
    pub fn start(size: &Size, replicas: &[&Rig]) -> Self {
        let shared = Arc::new(Shared {
            replicas: replicas.iter().map(|rig| rig.endpoint()).collect(),
            plan: watch::Sender::new(Plan { start: Instant::now(), first: 0, end: 0 }),
            tally: Mutex::default(),
        });
        let (nodes, interval) = (size.nodes(), Duration::from_secs(1) / u32::from(size.rate));
        let agent = |node| {
            let own = (node..size.pods()).step_by(nodes);
            Agent {
                shared: shared.clone(),
                node: cluster::node_name(node),
                pods: own.map(|pod| (pod, cluster::subject(pod, nodes).encode_to_vec())).collect(),
                interval,
                phase: interval.mul_f64(fastrand::f64()),
                acknowledged: 0,
            }
        };
        let agents = (0..nodes).map(|node| agent(node).run()).collect();
        Self { shared, agents, rate: size.rate.into() }
    }

    async fn until(&self, holds: impl Fn(&Tally) -> bool) {
        while !holds(&self.shared.tally()) {
            sleep(Duration::from_millis(20)).await;
        }
    }

    pub async fn connected(&self) {
        self.until(|tally| tally.connected == self.agents.len()).await;
    }

    pub async fn disconnected(&self) {
        self.until(|tally| tally.connected == 0).await;
    }

    /// How many events have been due in all.
    pub fn planned(&self) -> u64 {
        self.shared.plan.borrow().end * self.agents.len() as u64
    }

    /// Sends events for this long, and returns when all are acknowledged.
    pub async fn blow(&self, seconds: u64) {
        self.shared.plan.send_modify(|plan| {
            *plan = Plan {
                start: Instant::now(),
                first: plan.end,
                end: plan.end + self.rate * seconds,
            };
        });
        self.until(|tally| tally.acknowledged == self.planned()).await;
    }

    /// Reads every failed dial back, and fails unless each is there once and no agent has a gap.
    pub async fn audit(&self, rig: &Rig) -> Result<()> {
        let filter =
            Some(Filter { kinds: vec!["dial".into(), "gap".into()], ..Default::default() });
        let request = SubscribeRequest { filter, ..Default::default() };
        let mut feed = rig.admin().await.subscribe(request).await?.into_inner();
        let (mut stored, mut distinct) = (0, HashSet::new());
        while let Some(Item::Event(event)) = feed.message().await?.and_then(|it| it.item) {
            match cluster::which_failure(&event) {
                Some(failure) => {
                    stored += 1;
                    distinct.insert(failure);
                }
                None => ensure!(event.node.is_empty(), "there is a gap: {event:?}"),
            }
        }
        let (sent, distinct) = (self.planned(), distinct.len() as u64);
        let (lost, doubled) = (sent.saturating_sub(distinct), stored - distinct);
        row("read back", format!("{stored} of {sent}: {lost} lost, {doubled} doubled"));
        ensure!(stored == sent && distinct == sent, "the store does not hold what was sent");
        Ok(())
    }
}
