//! Records hooks, Services, nodes and NetworkPolicies.

use std::collections::{BTreeMap, BTreeSet};

use probelight_proto::{
    Duration, Timestamp,
    v1::{Event, NetworkPolicyState, NodeState, ServiceState, event::Detail},
};

use super::{Recorder, Step};
use crate::cluster::{
    journal::state_name,
    objects::{Key, Object, Resource},
};

/// Clients go on dialling a deleted Service for a while, and each failure would record its end anew.
const KEEP_GONE_SERVICE: Duration = Duration::from_secs(3600);

fn event(detail: Detail) -> Event {
    Event { detail: Some(detail), ..Default::default() }
}

impl Recorder {
    /// Records what follows from one object's change, which happened just now.
    pub(super) fn record_change(&mut self, step: &mut Step, resource: Resource, key: &Key) {
        let services = self.services.keys();
        let services: Vec<_> = match resource {
            Resource::Nodes | Resource::NetworkPolicies => {
                return self.record_object(step, resource, key, true);
            }
            _ if resource == Resource::Namespaces || Resource::HOOKS.contains(&resource) => {
                return self.record_hooks(step, true);
            }
            Resource::ConfigMaps
            | Resource::Jobs
            | Resource::CronJobs
            | Resource::PersistentVolumeClaims
            | Resource::PersistentVolumes
            | Resource::StorageClasses => return,
            Resource::EndpointSlices => {
                let name = key.name.split('/').next().unwrap_or_default();
                let service = Key::new(&key.namespace, name);
                if self.services.contains_key(&service) { vec![service] } else { Vec::new() }
            }
            // Any Service may be the one that a missing one resembles.
            Resource::Services => {
                let is_missing = |service| step.inventory.get(resource, service).is_none();
                services.filter(|service| *service == key || is_missing(service)).cloned().collect()
            }
            _ => {
                let from = self.services.range(Key::new(&key.namespace, "")..).map(|(key, _)| key);
                from.take_while(|service| service.namespace == key.namespace).cloned().collect()
            }
        };
        self.record_services(step, services, true);
    }

    /// Records whatever differs from the record, as after a listing.
    pub(super) fn record_everything(&mut self, step: &mut Step) {
        self.watch_list_is_stale = true;
        self.record_hooks(step, false);
        self.record_services(step, self.services.keys().cloned().collect(), false);
        for (resource, prefix) in
            [(Resource::Nodes, "node/"), (Resource::NetworkPolicies, "policy/")]
        {
            if !self.is_current(resource) {
                continue;
            }
            let recorded = self.journal.states(prefix).map(|(_, event)| match &event.detail {
                Some(Detail::NetworkPolicy(state)) => {
                    state.policy.as_ref().map(Key::from).unwrap_or_default()
                }
                _ => Key::new("", &event.node),
            });
            let present = step.inventory.all(resource).map(|(key, _)| key.clone());
            for key in recorded.chain(present).collect::<BTreeSet<_>>() {
                self.record_object(step, resource, &key, false);
            }
        }
    }

    pub fn set_silent_agents(&mut self, step: &mut Step, nodes: BTreeMap<String, Timestamp>) {
        let before = std::mem::replace(&mut self.silent_agents, nodes.clone());
        let changed =
            before.keys().chain(nodes.keys()).filter(|it| before.get(*it) != nodes.get(*it));
        for node in changed.map(|node| Key::new("", node)) {
            // While the API server is away, a node that is not in the inventory may still exist.
            if step.inventory.get(Resource::Nodes, &node).is_some() {
                self.record_object(step, Resource::Nodes, &node, true);
            }
        }
    }

    fn record_hooks(&mut self, step: &mut Step, is_live: bool) {
        if !self.is_settled(Resource::Namespaces) {
            return;
        }
        let is_current = |recorder: &Self, event: &Event| match &event.detail {
            Some(Detail::Hook(hook)) => (hook.configuration.as_ref())
                .and_then(|configuration| Resource::of_kind(&configuration.kind))
                .is_some_and(|resource| recorder.is_current(resource)),
            _ => false,
        };
        let (mut present, mut named) = (BTreeSet::new(), BTreeSet::new());
        for (facts, entry) in step.inventory.hooks() {
            let mut facts = facts.clone();
            if let Some(service) = facts.hook.service.as_ref().map(Key::from) {
                let home =
                    step.inventory.get(Resource::Namespaces, &Key::new("", &service.namespace));
                if let Some(Object::Namespace(labels)) = home.map(|entry| &entry.object) {
                    facts.set_namespace_labels(labels);
                }
                named.insert(service);
            }
            let event = event(Detail::Hook(facts.hook));
            present.extend(state_name(&event));
            if is_current(self, &event) {
                self.journal.state(event, entry.changed.filter(|_| !is_live), step.now);
            }
        }
        let gone = self.journal.states("hook/").filter(|(name, _)| !present.contains(*name));
        let gone: Vec<_> =
            gone.filter(|(_, e)| is_current(self, e)).map(|(_, e)| e.clone()).collect();
        gone.into_iter().for_each(|event| self.record_deletion(step, event));

        let newly_named = named.difference(&self.named_services).cloned().collect();
        for service in &named {
            self.services.entry(service.clone()).or_default();
        }
        self.named_services = named;
        self.watch_list_is_stale = true;
        self.record_services(step, newly_named, false);
    }

    pub(super) fn record_services(&mut self, step: &mut Step, services: Vec<Key>, is_live: bool) {
        let is_known = self.is_current(Resource::Services)
            && self.is_current(Resource::EndpointSlices)
            && Resource::WORKLOADS.into_iter().chain([Resource::Pods]).all(|r| self.is_settled(r));
        let hooks_are_known =
            Resource::HOOKS.into_iter().chain([Resource::Namespaces]).all(|r| self.is_settled(r));
        for key in services.into_iter().filter(|_| is_known) {
            let is_unwanted = hooks_are_known
                && !self.named_services.contains(&key)
                && step.inventory.get(Resource::Services, &key).is_none();
            if let Some(gone) = self.recorded_as_gone(&key).filter(|_| is_unwanted).cloned() {
                if step.now - gone.at() > KEEP_GONE_SERVICE {
                    self.journal.forget(&gone);
                    self.services.remove(&key);
                    self.watch_list_is_stale = true;
                }
                continue;
            }
            let (state, changed) = step.inventory.service_state(&key);
            let event = event(Detail::ServiceState(state));
            self.watch_list_is_stale |=
                self.journal.earlier(&event).is_none_or(|e| e.detail != event.detail);
            self.journal.state(event, changed.filter(|_| !is_live), step.now);
        }
    }

    /// No watch speaks of a deleted Service again, so it would hold its place for ever.
    pub(super) fn forget_gone_services(&mut self, step: &mut Step) {
        let unnamed = self.services.keys().filter(|key| !self.named_services.contains(key));
        let gone = unnamed.filter(|key| self.recorded_as_gone(key).is_some()).cloned().collect();
        self.record_services(step, gone, true);
    }

    fn recorded_as_gone(&self, key: &Key) -> Option<&Event> {
        let state = ServiceState { service: Some(key.to_ref("Service")), ..Default::default() };
        let earlier = self.journal.earlier(&event(Detail::ServiceState(state)));
        earlier.filter(|e| matches!(&e.detail, Some(Detail::ServiceState(state)) if !state.exists))
    }

    /// Records one node or NetworkPolicy, or that it is gone.
    fn record_object(&mut self, step: &mut Step, resource: Resource, key: &Key, is_live: bool) {
        let policy =
            NetworkPolicyState { policy: Some(key.to_ref("NetworkPolicy")), ..Default::default() };
        let mut latest = match resource {
            Resource::Nodes => {
                Event { node: key.name.clone(), ..event(Detail::NodeState(Default::default())) }
            }
            _ => event(Detail::NetworkPolicy(policy.clone())),
        };
        let earlier = self.journal.earlier(&latest);
        let entry = step.inventory.get(resource, key);
        let agent_last_heard = self.silent_agents.get(&key.name).copied();
        let agent_silent = agent_last_heard.is_some();
        latest.detail = Some(
            match (entry.map(|entry| &entry.object), earlier.and_then(|e| e.detail.as_ref())) {
                (Some(Object::Node(state, _)), Some(Detail::NodeState(before))) => {
                    let state = NodeState { agent_silent, agent_last_heard, ..(**state).clone() };
                    if state == (NodeState { previous_boot_id: String::new(), ..before.clone() }) {
                        return;
                    }
                    let rebooted = !state.boot_id.is_empty() && state.boot_id != before.boot_id;
                    let previous_boot_id =
                        if rebooted { before.boot_id.clone() } else { String::new() };
                    Detail::NodeState(NodeState { previous_boot_id, ..state })
                }
                (Some(Object::Node(state, _)), _) => Detail::NodeState(NodeState {
                    agent_silent,
                    agent_last_heard,
                    ..(**state).clone()
                }),
                (Some(Object::Policy(state)), _) => Detail::NetworkPolicy(NetworkPolicyState {
                    policy: policy.policy,
                    ..(**state).clone()
                }),
                _ => {
                    if let Some(earlier) = earlier.cloned() {
                        self.record_deletion(step, earlier);
                    }
                    return;
                }
            },
        );
        let changed = entry.and_then(|entry| entry.changed).filter(|_| !is_live);
        self.journal.state(latest, changed, step.now);
    }

    /// Records an object once more as it last was, marked as deleted.
    fn record_deletion(&mut self, step: &Step, mut event: Event) {
        match &mut event.detail {
            Some(Detail::Hook(hook)) => hook.deleted = true,
            Some(Detail::NetworkPolicy(policy)) => policy.deleted = true,
            Some(Detail::NodeState(node)) => {
                node.deleted = true;
                node.previous_boot_id.clear();
            }
            _ => {}
        }
        self.journal.state(event.clone(), None, step.now);
        self.journal.forget(&event);
    }
}
