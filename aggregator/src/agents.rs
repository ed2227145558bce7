//! Which agents are connected, and what they last said of themselves.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Mutex,
};

use probelight_proto::{
    Duration, Timestamp,
    v1::{AgentHealth, NodeCoverage},
};

use crate::lock;

/// An agent that has been silent this long is forgotten, since nodes come and go.
const KEEP_SILENT: Duration = Duration::from_secs(24 * 3600);
/// Heartbeats come every ten seconds.
const OVERDUE: Duration = Duration::from_secs(13);
/// A heartbeat that another replica took needs up to ten seconds more to be known here.
const OVERDUE_ELSEWHERE: Duration = Duration::from_secs(24);

#[derive(Default)]
pub(crate) struct Agents {
    own: Mutex<HashMap<String, NodeCoverage>>,
    /// Those that report to other aggregators on the same store.
    elsewhere: Mutex<HashMap<String, NodeCoverage>>,
}

impl Agents {
    pub(crate) fn heard(&self, node: &str, health: AgentHealth, clock_offset: Option<Duration>) {
        let now = Timestamp::now();
        let mut own = lock(&self.own);
        let earlier = own.remove(node);
        let coverage = NodeCoverage {
            node: node.into(),
            connected: true,
            last_heard: Some(now),
            health: Some(health),
            clock_offset: clock_offset.or(earlier.and_then(|earlier| earlier.clock_offset)),
            ..Default::default()
        };
        own.insert(node.into(), coverage);
    }

    pub(crate) fn forget_departed(&self, now: Timestamp) {
        lock(&self.own).retain(|_, agent| agent.last_heard > Some(now - KEEP_SILENT));
    }

    pub(crate) fn disconnected(&self, node: &str) {
        if let Some(agent) = lock(&self.own).get_mut(node) {
            agent.connected = false;
        }
    }

    /// The aggregator's clock less this node's; zero if it is not known.
    pub(crate) fn clock_offset(&self, node: &str) -> Duration {
        let among =
            |agents: &Mutex<HashMap<String, NodeCoverage>>| lock(agents).get(node)?.clock_offset;
        among(&self.own).or_else(|| among(&self.elsewhere)).unwrap_or_default()
    }

    /// The agents that have been heard and are overdue, by node, each with when it was last heard.
    pub(crate) fn silent(&self, now: Timestamp) -> BTreeMap<String, Timestamp> {
        let mut all = BTreeMap::<_, (Timestamp, Timestamp)>::new();
        for (agents, within) in [(&self.own, OVERDUE), (&self.elsewhere, OVERDUE_ELSEWHERE)] {
            for (node, agent) in lock(agents).iter() {
                let Some(heard) = agent.last_heard else { continue };
                let latest = all.entry(node.clone()).or_default();
                *latest = (heard + within, heard).max(*latest);
            }
        }
        let overdue = all.into_iter().filter(|(_, (due, _))| *due < now);
        overdue.map(|(node, (_, heard))| (node, heard)).collect()
    }

    /// Those that report to this aggregator, or did.
    pub(crate) fn own(&self) -> Vec<NodeCoverage> {
        lock(&self.own).values().cloned().collect()
    }

    pub(crate) fn set_elsewhere(&self, agents: impl IntoIterator<Item = NodeCoverage>) {
        *lock(&self.elsewhere) = latest(agents);
    }

    /// Every agent, by node.
    pub(crate) fn all(&self) -> HashMap<String, NodeCoverage> {
        let elsewhere: Vec<_> = lock(&self.elsewhere).values().cloned().collect();
        latest(elsewhere.into_iter().chain(self.own()))
    }
}

/// For each node, the entry with the latest heartbeat. In a tie the later entry wins.
fn latest(agents: impl IntoIterator<Item = NodeCoverage>) -> HashMap<String, NodeCoverage> {
    let mut agents: Vec<_> = agents.into_iter().collect();
    agents.sort_by_key(|agent| agent.last_heard);
    agents.into_iter().map(|agent| (agent.node.clone(), agent)).collect()
}
