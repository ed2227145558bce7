//! What an export's events show of the nodes, their agents and what was lost.

use std::collections::BTreeMap;

use probelight_proto::v1::{AgentState, Event, Incident, event::Detail};
use serde::Serialize;

#[derive(Default)]
pub struct Coverage {
    /// Every node that an event or an incident names.
    pub nodes: BTreeMap<String, Node>,
    /// Oldest first.
    pub gaps: Vec<Event>,
    /// The sum of the gaps' counts.
    pub lost: u64,
}

#[derive(Default)]
pub struct Node {
    pub agent: Agent,
    /// What its agent last said of itself.
    pub state: Option<AgentState>,
    pub gaps: u64,
    pub lost: u64,
    pub is_deleted: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Agent {
    /// The node has none, or the export was narrowed to things that its agent told nothing about.
    #[default]
    NotSeen,
    Seen,
    /// The aggregator last said that its heartbeat was overdue.
    Silent,
}

impl Coverage {
    /// Takes each event once, oldest first.
    pub fn observe(&mut self, event: &Event) {
        if let Some(Detail::Gap(gap)) = &event.detail {
            self.lost = self.lost.saturating_add(gap.lost);
            self.gaps.push(event.clone());
        }
        if let Some(pod) = &event.pod {
            self.node(&pod.node);
        }
        let Some((node, detail)) = self.node(&event.node).zip(event.detail.as_ref()) else {
            return;
        };
        if comes_from_agent(detail) && node.agent == Agent::NotSeen {
            node.agent = Agent::Seen;
        }
        match detail {
            Detail::Gap(gap) => {
                node.gaps += 1;
                node.lost = node.lost.saturating_add(gap.lost);
            }
            Detail::AgentState(state) => node.state = Some(state.clone()),
            Detail::NodeState(state) => {
                node.is_deleted = state.deleted;
                if state.agent_silent {
                    node.agent = Agent::Silent;
                } else if node.agent == Agent::Silent {
                    node.agent = Agent::Seen;
                }
            }
            _ => {}
        }
    }

    pub fn observe_incident(&mut self, incident: &Incident) {
        for name in &incident.nodes {
            self.node(name);
        }
    }

    /// The node of this name, which is listed from now on.
    fn node(&mut self, name: &str) -> Option<&mut Node> {
        (!name.is_empty()).then(|| self.nodes.entry(name.into()).or_default())
    }
}

/// The aggregator also writes gaps for a node, so a gap shows no agent.
fn comes_from_agent(detail: &Detail) -> bool {
    match detail {
        Detail::Dial(_)
        | Detail::Recovery(_)
        | Detail::ForeignAnswer(_)
        | Detail::Summary(_)
        | Detail::Exit(_)
        | Detail::ListenerChange(_)
        | Detail::InboundFailure(_)
        | Detail::CertificateCheck(_)
        | Detail::AgentState(_)
        | Detail::OomKill(_)
        | Detail::PeerReport(_)
        | Detail::ExecFailure(_) => true,
        // A snapshot has logs too, which it reads through the API server.
        Detail::LogTail(_)
        | Detail::Gap(_)
        | Detail::Termination(_)
        | Detail::PodState(_)
        | Detail::KubernetesEvent(_)
        | Detail::ServiceState(_)
        | Detail::Hook(_)
        | Detail::HookCounters(_)
        | Detail::NodeState(_)
        | Detail::WorkloadStatus(_)
        | Detail::ClaimState(_)
        | Detail::NetworkPolicy(_) => false,
    }
}
