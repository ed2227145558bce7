//! What is known of nodes, pods, Services and hooks. Every family and correlation read it.
//!
//! Only events add to it. It is the same whatever order they come in, and every part is bounded.

pub(crate) mod hooks;
pub(crate) mod nodes;
mod peers;
pub(crate) mod pods;
pub(crate) mod policies;
pub(crate) mod replicas;
pub(crate) mod targets;
pub(crate) mod workloads;

use std::collections::{BTreeSet, HashMap, HashSet};

use self::{
    hooks::Hooks, nodes::Nodes, pods::Pods, policies::Policies, replicas::ReplicaCounts,
    targets::Target,
};
use crate::prelude::*;

/// Services and URL webhooks that are followed at once.
const MAX_TARGETS: usize = 20_000;
/// What was deleted is remembered for longer than any failure that it may explain.
const KEEP_DELETED: Duration = Duration::from_secs(2 * 3_600);

/// What has changed since the last evaluation.
#[derive(Default)]
pub(crate) struct News {
    /// Nodes with a gap, a new agent or a reboot; the empty name for a cluster-wide gap.
    pub(crate) nodes: HashSet<String>,
    /// Nodes whose conditions changed.
    pub(crate) conditions: HashSet<String>,
    /// Namespaces whose NetworkPolicies changed.
    pub(crate) namespaces: HashSet<String>,
    pub(crate) targets: HashSet<Subject>,
    /// Workloads of which there are new log lines or waits.
    pub(crate) suspects: HashSet<ObjectRef>,
    /// Workloads whose numbers of ready or wanted replicas changed.
    pub(crate) workloads: HashSet<ObjectRef>,
    /// Workloads that lack pods or lately did, and claims, of which anything new is known.
    pub(crate) shortages: HashSet<ObjectRef>,
}

#[derive(Default)]
pub(crate) struct Facts {
    pub(crate) nodes: Nodes,
    pub(crate) peers: peers::Peers,
    pub(crate) pods: Pods,
    pub(crate) policies: Policies,
    pub(crate) replicas: ReplicaCounts,
    pub(crate) workloads: workloads::Workloads,
    pub(crate) hooks: Hooks,
    pub(crate) targets: HashMap<Subject, Target>,
    /// The names of the Services that select each workload.
    services: HashMap<ObjectRef, BTreeSet<String>>,
    pub(crate) news: News,
    /// All of it was read from the API server at one moment: there is no history, and no more is to come.
    pub(crate) is_snapshot: bool,
    /// Every wait of a pod or a workload counts at once, however ordinary it may turn out to be.
    pub(crate) is_impatient: bool,
    /// Events that found no room.
    pub(crate) dropped: u64,
    next_expiry: Timestamp,
}

impl Facts {
    pub(crate) fn observe(&mut self, event: &Event) {
        let Some(detail) = &event.detail else { return };
        if self.nodes.observe(event, detail) {
            self.news.nodes.insert(event.node.clone());
        }
        self.pods.observe(event, detail);
        self.news.suspects.extend(self.peers.observe(event, detail));
        self.news.shortages.extend(self.workloads.observe(event, detail));
        match detail {
            Detail::WorkloadStatus(status) => self.news.workloads.extend(status.workload.clone()),
            Detail::Hook(hook) => self.dropped += u64::from(!self.hooks.add_hook(event, hook)),
            Detail::KubernetesEvent(said) if !said.webhook.is_empty() => {
                self.hooks.add_refusal(event, said);
            }
            // Only the CLI takes snapshots. Whatever names a node came from that node's agent.
            Detail::Gap(gap) if event.node.is_empty() => {
                self.is_snapshot |= gap.reason() == GapReason::NotWatched;
            }
            Detail::NodeState(_) => {
                self.news.conditions.insert(event.node.clone());
            }
            Detail::PodState(state) => {
                self.news.workloads.extend(self.replicas.observe(event, state))
            }
            Detail::ServiceState(state) => note_service(&mut self.services, state),
            Detail::NetworkPolicy(state) if let Some(policy) = &state.policy => {
                self.dropped += u64::from(!self.policies.observe(event, policy, state));
                self.news.namespaces.insert(policy.namespace.clone());
            }
            _ => {}
        }
        for subject in self.targets_of(event) {
            let is_new = !self.targets.contains_key(&subject);
            if is_new && self.targets.len() >= MAX_TARGETS {
                self.targets.retain(|_, target| target.is_needed());
            }
            if is_new && self.targets.len() >= MAX_TARGETS {
                self.dropped += 1;
            } else {
                self.targets.entry(subject.clone()).or_default().observe(event);
                self.news.targets.insert(subject);
            }
        }
    }

    fn targets_of(&self, event: &Event) -> Vec<Subject> {
        let by_url = |webhook: &String| subject::named("Webhook", webhook);
        match (&event.detail, event.service()) {
            // A hook that is pointed elsewhere is news to its old Service too.
            (Some(Detail::Hook(hook)), _) => self.hooks.subjects_named(&hook.name),
            (Some(Detail::KubernetesEvent(said)), _) => self.hooks.subjects_named(&said.webhook),
            (_, Some(service)) => vec![subject::of_service(service)],
            (Some(Detail::HookCounters(counters)), None) => vec![by_url(&counters.webhook)],
            _ if event.has_untrusted_dialer() => Vec::new(),
            _ => event.call_target().iter().flat_map(|it| &it.webhooks).map(by_url).collect(),
        }
    }

    pub(crate) fn end_evaluation(&mut self, now: Timestamp) {
        self.news = News::default();
        if now >= self.next_expiry {
            self.next_expiry = now + times::SELDOM;
            self.nodes.forget_deleted(now - KEEP_DELETED);
            self.policies.forget_deleted(now - KEEP_DELETED);
            self.hooks.forget_deleted(now - KEEP_DELETED);
            // They outlast the incidents that rest on them, which may take long to close.
            self.peers.forget(now - crate::REPLAY_WINDOW - crate::REPLAY_WINDOW);
            self.replicas.forget_complete(now - KEEP_DELETED);
            self.workloads.forget(now - KEEP_DELETED);
            let targets = self.targets.len();
            self.targets.retain(|_, target| !target.is_gone(&self.hooks, now - KEEP_DELETED));
            if self.targets.len() < targets || self.services.len() > MAX_TARGETS {
                self.services.clear();
                let latest = self.targets.values().filter_map(|target| target.states.last());
                latest.for_each(|state| note_service(&mut self.services, &state.what));
            }
        }
    }

    /// The latest failure of something that is still down, and of which no event says so again. Where
    /// more events are to come it moves in steps, so that its incident is not revised at every look.
    pub(crate) fn still_failing_at(&self, now: Timestamp) -> Timestamp {
        let step = if self.is_snapshot { times::SECOND } else { times::SELDOM };
        Timestamp::from_secs(now.seconds - now.seconds % step.seconds)
    }

    /// When [`Self::still_failing_at`] next moves.
    pub(crate) fn next_step(&self, now: Timestamp) -> Timestamp {
        Timestamp::from_secs(now.seconds - now.seconds % times::SELDOM.seconds) + times::SELDOM
    }

    /// The workloads that may have answered for this peer in this span.
    pub(crate) fn behind<'a>(
        &'a self,
        peer: &'a Peer,
        (from, to): (Timestamp, Timestamp),
    ) -> Vec<&'a ObjectRef> {
        let target = self.target_of(peer);
        let mut workloads = target.map(|target| target.workloads(from, to)).unwrap_or_default();
        workloads.extend(
            peer.workload.iter().filter(|own| !workloads.contains(own)).collect::<Vec<_>>(),
        );
        workloads
    }

    pub(crate) fn target_of(&self, peer: &Peer) -> Option<&Target> {
        self.targets.get(&subject::of_service(peer.service.as_ref()?))
    }

    pub(crate) fn services_of(
        &self,
        workload: &ObjectRef,
    ) -> impl Iterator<Item = (ObjectRef, &Target)> {
        self.services.get(workload).into_iter().flatten().filter_map(|name| {
            let service = ObjectRef::new("Service", &workload.namespace, name);
            let target = self.targets.get(&subject::of_service(&service))?;
            Some((service, target))
        })
    }
}

fn note_service(services: &mut HashMap<ObjectRef, BTreeSet<String>>, state: &ServiceState) {
    for workload in state.workloads.iter().filter_map(|it| it.workload.clone()) {
        services
            .entry(workload)
            .or_default()
            .extend(state.service.iter().map(|it| it.name.clone()));
    }
}

#[cfg(test)]
mod tests {
    use probelight_proto::v1::{AgentState, NetworkPolicyState, NodeState, ObjectRef, Pod};

    use super::*;

    #[test]
    fn no_node_can_declare_all_events_a_snapshot() {
        for (node, is_snapshot) in [("worker", false), ("", true)] {
            let gap = Gap { reason: GapReason::NotWatched.into(), ..Default::default() };
            let (mut facts, detail) = (Facts::default(), Some(Detail::Gap(gap)));
            facts.observe(&Event { node: node.into(), detail, ..Default::default() });
            assert_eq!(facts.is_snapshot, is_snapshot, "{node:?}");
        }
    }

    #[test]
    fn a_deleted_service_is_forgotten_unless_a_hook_still_names_it() {
        let mut facts = Facts::default();
        for (name, exists, hook_is_deleted) in
            [("there", true, true), ("missed", false, false), ("gone", false, true)]
        {
            let service = Some(ObjectRef::new("Service", "shop", name));
            let state = ServiceState { service: service.clone(), exists, ..Default::default() };
            let hook =
                Hook { name: name.into(), service, deleted: hook_is_deleted, ..Default::default() };
            for detail in [Detail::ServiceState(state), Detail::Hook(hook)] {
                facts.observe(&Event { detail: Some(detail), ..Default::default() });
            }
        }
        let mut left_after = |seconds| {
            facts.end_evaluation(Timestamp::from_secs(seconds));
            let names: BTreeSet<_> = facts.targets.keys().map(|it| it.name.clone()).collect();
            (Vec::from_iter(names).join(" "), facts.hooks.all_hooks().count())
        };
        assert_eq!(left_after(3_600), ("gone missed there".into(), 3));
        assert_eq!(left_after(86_400), ("missed there".into(), 1));
    }

    #[test]
    fn deleted_nodes_and_policies_are_forgotten_and_the_others_kept() {
        let mut facts = Facts::default();
        let at = Timestamp::from_secs;
        for (name, deleted) in [("gone", true), ("there", false)] {
            let policy = |deleted| NetworkPolicyState {
                policy: Some(ObjectRef::new("NetworkPolicy", name, "deny")),
                deleted,
                ..Default::default()
            };
            for (second, detail) in [
                (0, Detail::AgentState(AgentState::default())),
                (0, Detail::NetworkPolicy(policy(false))),
                (9, Detail::NodeState(NodeState { deleted, ..Default::default() })),
                (9, Detail::NetworkPolicy(policy(deleted))),
            ] {
                let (node, time, detail) = (name.into(), Some(at(second)), Some(detail));
                facts.observe(&Event { node, time, detail, ..Default::default() });
            }
        }
        let known = |facts: &Facts, name: &str| {
            let pod = Pod { namespace: name.into(), ..Default::default() };
            (facts.nodes.agent(name).is_some(), !facts.policies.selecting(&pod, at(5)).is_empty())
        };
        facts.end_evaluation(at(3_600));
        assert_eq!(known(&facts, "gone"), (true, true));
        facts.end_evaluation(at(86_400));
        assert_eq!([known(&facts, "gone"), known(&facts, "there")], [(false, false), (true, true)]);
    }
}
