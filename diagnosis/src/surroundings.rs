//! What bears on many incidents at once: gaps, agents, nodes and NetworkPolicies.

use std::collections::{BTreeMap, HashMap, HashSet};

use probelight_proto::{
    Duration, Timestamp,
    v1::{AgentState, Event, Gap, GapReason, NetworkPolicyState, NodeState, Pod, event::Detail},
};

use crate::{
    window::{Fact, Window},
    words,
};

const POLICIES_PER_NAMESPACE: usize = 1_000;
/// How long before its new boot ID is noticed a node may have gone down.
const DOWNTIME: Duration = Duration::from_secs(15 * 60);
/// How far apart the notice of a reboot and of what it ended may be.
const NOTICE_DELAY: Duration = Duration::from_secs(120);
/// A container may start, and fail, this long before its node's reboot is noticed.
const NOTICE_LAG: Duration = Duration::from_secs(5);
/// What begins to fail this soon after a reboot has failed ever since.
const AFTER_BOOT: Duration = Duration::from_secs(10 * 60);

/// How long after a node's death its agent is missed, and Kubernetes marks it as not ready.
const AGENT_MISSED: Duration = Duration::from_secs(25);
const NODE_MISSED: Duration = Duration::from_secs(60);

/// How a node shows that it is away.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Absence {
    AgentSilent,
    NotReady,
}

impl Absence {
    fn of(state: &NodeState) -> Option<Self> {
        match state {
            NodeState { ready: false, .. } | NodeState { deleted: true, .. } => {
                Some(Self::NotReady)
            }
            NodeState { agent_silent: true, .. } => Some(Self::AgentSilent),
            _ => None,
        }
    }

    fn notice(self) -> Duration {
        match self {
            Self::AgentSilent => AGENT_MISSED,
            Self::NotReady => NODE_MISSED,
        }
    }
}

/// A sentence, and the event that it rests on.
pub(crate) struct Note {
    pub(crate) text: String,
    pub(crate) event_id: String,
}

/// A node's new boot ID, when it was first noticed.
pub(crate) struct Reboot {
    pub(crate) at: Timestamp,
    pub(crate) boot_id: String,
    pub(crate) event_id: String,
}

impl Reboot {
    /// A container that ended then may have gone down with the node.
    pub(crate) fn is_near(&self, time: Timestamp) -> bool {
        self.at - DOWNTIME <= time && time <= self.at + NOTICE_DELAY
    }
}

/// What has changed since the last evaluation.
#[derive(Default)]
pub(crate) struct News {
    /// Nodes with a gap or a reboot; the empty name for a cluster-wide gap.
    pub(crate) nodes: HashSet<String>,
    pub(crate) rebooted: HashSet<String>,
    /// Namespaces whose NetworkPolicies changed.
    pub(crate) namespaces: HashSet<String>,
}

impl News {
    pub(crate) fn is_empty(&self) -> bool {
        self.nodes.is_empty() && self.namespaces.is_empty()
    }
}

#[derive(Default)]
pub(crate) struct Surroundings {
    news: News,
    /// Notices of new boot IDs, by node. The agent and the API server each give one.
    boot_ids: HashMap<String, Window<String, 0, 16>>,
    /// By node; cluster-wide ones under the empty name.
    gaps: HashMap<String, Window<Gap, 0, 16>>,
    agents: HashMap<String, Window<AgentState, 0, 1>>,
    absences: HashMap<String, Window<Option<Absence>, 0, 8>>,
    /// By namespace and name.
    policies: HashMap<String, BTreeMap<String, Window<NetworkPolicyState, 0, 4>>>,
}

impl Surroundings {
    pub(crate) fn observe(&mut self, event: &Event) {
        match &event.detail {
            Some(Detail::Gap(gap)) => {
                let gaps = self.gaps.entry(event.node.clone()).or_default();
                gaps.insert(Fact::new(event, gap.clone()));
                self.news.nodes.insert(event.node.clone());
            }
            Some(Detail::AgentState(state)) => {
                self.agents
                    .entry(event.node.clone())
                    .or_default()
                    .insert(Fact::new(event, state.clone()));
                self.news.nodes.insert(event.node.clone());
                self.observe_boot(event, &state.boot_id, &state.previous_boot_id);
            }
            Some(Detail::NodeState(state)) => {
                let absences = self.absences.entry(event.node.clone()).or_default();
                absences.insert(Fact::new(event, Absence::of(state)));
                self.observe_boot(event, &state.boot_id, &state.previous_boot_id)
            }
            Some(Detail::NetworkPolicy(state)) => self.observe_policy(event, state),
            _ => {}
        }
    }

    pub(crate) fn take_news(&mut self) -> News {
        std::mem::take(&mut self.news)
    }

    fn observe_boot(&mut self, event: &Event, boot_id: &str, previous: &str) {
        if !previous.is_empty() && previous != boot_id {
            self.boot_ids
                .entry(event.node.clone())
                .or_default()
                .insert(Fact::new(event, boot_id.into()));
            self.news.nodes.insert(event.node.clone());
            self.news.rebooted.insert(event.node.clone());
        }
    }

    fn observe_policy(&mut self, event: &Event, state: &NetworkPolicyState) {
        let Some(policy) = &state.policy else { return };
        self.news.namespaces.insert(policy.namespace.clone());
        let policies = self.policies.entry(policy.namespace.clone()).or_default();
        if policies.len() >= POLICIES_PER_NAMESPACE {
            policies.retain(|_, history| history.last().is_some_and(|last| !last.what.deleted));
        }
        if policies.len() < POLICIES_PER_NAMESPACE || policies.contains_key(&policy.name) {
            let history = policies.entry(policy.name.clone()).or_default();
            history.insert(Fact::new(event, state.clone()));
        }
    }

    /// The gaps, on these nodes or cluster-wide, that touch this span of time.
    pub(crate) fn gaps<'a>(
        &self,
        nodes: impl IntoIterator<Item = &'a str>,
        from: Timestamp,
        to: Timestamp,
    ) -> Vec<Note> {
        let places = nodes.into_iter().filter(|node| !node.is_empty()).chain([""]);
        let mut notes = Vec::new();
        for node in places {
            let gaps = self.gaps.get(node).into_iter().flat_map(|gaps| gaps.iter());
            let touching =
                gaps.filter(|gap| gap.what.since.unwrap_or(gap.at) <= to && gap.at >= from);
            notes.extend(
                touching.map(|gap| Note { text: describe(node, gap), event_id: gap.id.clone() }),
            );
        }
        notes
    }

    /// What this node's agent last said of itself; `None` if it was never heard.
    pub(crate) fn agent(&self, node: &str) -> Option<&Fact<AgentState>> {
        self.agents.get(node)?.last()
    }

    /// The latest sign that a node was away at this time.
    pub(crate) fn absence(&self, node: &str, at: Timestamp) -> Option<&Fact<Option<Absence>>> {
        let states = self.absences.get(node)?;
        let since = states.iter().rposition(|state| state.at <= at).unwrap_or(0);
        let shows_it = |state: &&Fact<Option<Absence>>| {
            state.what.is_some_and(|it| state.at <= at + it.notice())
        };
        states[since..].iter().rfind(shows_it)
    }

    /// Oldest first.
    pub(crate) fn reboots(&self, node: &str) -> Vec<Reboot> {
        let mut reboots: Vec<Reboot> = Vec::new();
        for notice in self.boot_ids.get(node).into_iter().flat_map(|notices| notices.iter()) {
            if reboots.iter().all(|known| known.boot_id != notice.what) {
                reboots.push(Reboot {
                    at: notice.at,
                    boot_id: notice.what.clone(),
                    event_id: notice.id.clone(),
                });
            }
        }
        reboots
    }

    /// The reboot of this pod's node that came shortly before this time.
    pub(crate) fn reboot_just_before(&self, pod: &Pod, time: Timestamp) -> Option<Reboot> {
        let predates = |reboot: &Reboot| {
            pod.is_static || pod.created.is_none_or(|created| created < reboot.at)
        };
        // An agent with no memory of the boot before still knows when this one was.
        let by_uptime = self.agent(&pod.node).and_then(|agent| {
            let at = agent
                .what
                .boot_time
                .filter(|booted| pod.created.is_some_and(|created| created < *booted))?;
            Some(Reboot { at, boot_id: agent.what.boot_id.clone(), event_id: agent.id.clone() })
        });
        let mut known = self.reboots(&pod.node).into_iter().rev().filter(predates).chain(by_uptime);
        known.find(|reboot| reboot.at - NOTICE_LAG <= time && time <= reboot.at + AFTER_BOOT)
    }

    /// The names of the NetworkPolicies that restricted ingress to this pod at this time.
    pub(crate) fn policies_selecting(&self, pod: &Pod, at: Timestamp) -> Vec<Note> {
        let policies = self.policies.get(&pod.namespace).into_iter().flatten();
        policies
            .filter_map(|(name, history)| {
                let then = history.iter().rfind(|state| state.at <= at)?;
                let selects = then.what.pod_selector.iter().all(|term| term.is_met_by(&pod.labels));
                (selects && !then.what.deleted)
                    .then(|| Note { text: name.clone(), event_id: then.id.clone() })
            })
            .collect()
    }
}

fn describe(node: &str, gap: &Fact<Gap>) -> String {
    let length = gap.at - gap.what.since.unwrap_or(gap.at);
    let until = gap.at.to_jiff().strftime("%H:%M:%S UTC");
    let place = if node.is_empty() { String::new() } else { format!(" on node {node}") };
    let lost = |noun: &str| match gap.what.lost {
        0 => format!("Some {noun}s"),
        lost => words::count(lost, noun),
    };
    let dropped =
        |noun: &str, why: &str| format!("{}{place} went missing up to {until}: {why}.", lost(noun));
    match gap.what.reason() {
        GapReason::AgentDown => format!("No agent ran{place} for {length}, until {until}."),
        GapReason::WatchDown => format!(
            "The API server was not watched for {length}, until {until}: Kubernetes Events and \
             status changes from then may be missing."
        ),
        GapReason::KernelFull => dropped("kernel record", "a buffer was full"),
        GapReason::SpoolFull => dropped("event", "the agent's spool was full"),
        GapReason::SpoolDamaged => dropped("event", "the agent's spool was damaged"),
        GapReason::Retention => dropped("event", "retention removed them"),
        GapReason::StoreDamaged => dropped("event", "the database was damaged"),
        GapReason::Rejected => dropped("event", "the aggregator refused them"),
        GapReason::Unspecified => dropped("event", "the reason is not known"),
    }
}
