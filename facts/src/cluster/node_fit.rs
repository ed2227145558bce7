//! What the scheduler does not say: which requirement no node meets, and which pod holds a claim or a port.

use std::collections::BTreeMap;

use probelight_proto::v1::{Placement, Pod};

use super::{
    inventory::Inventory,
    objects::{Key, Object, Resource},
    pods::{PodRecord, Used},
};
use crate::{
    Selector,
    placement::{MOST_LISTED, NodeTerm, meets, unmet},
};

impl Inventory {
    /// Every node must be known.
    pub(super) fn add_node_fit(&self, placement: &mut Placement, terms: &[NodeTerm]) {
        let nodes = || {
            self.all(Resource::Nodes).filter_map(|(key, entry)| match &entry.object {
                Object::Node(_, labels) => Some((&key.name, labels)),
                _ => None,
            })
        };
        let matching =
            nodes().filter(|node| terms.iter().any(|term| unmet(term, *node).is_empty()));
        placement.matching_nodes =
            Some(matching.count() as u32).filter(|_| !placement.node_selector.is_empty());
        for asked in terms.iter().flat_map(|term| &term.0) {
            let words = Selector(vec![asked.clone()]).to_string();
            if !placement.unmet.contains(&words) && !nodes().any(|node| meets(node, asked)) {
                placement.unmet.push(words);
            }
        }
        placement.unmet.truncate(MOST_LISTED);
        let is_nowhere = |key: &String| nodes().all(|(_, labels)| !labels.contains_key(key));
        if placement.topology_keys.iter().any(is_nowhere) {
            placement.topology_keys.retain(is_nowhere);
        }
    }

    pub(super) fn add_template_classes(&self, placement: &mut Placement, pod: &Pod) {
        let workload = pod.owner.as_ref().and_then(|owner| self.workload(owner));
        let classes = workload.into_iter().flat_map(|workload| &workload.claim_classes);
        let of_claims =
            classes.map(|(name, class)| (format!("{name}-{}", pod.name), class.clone()));
        placement.template_classes = of_claims.take(MOST_LISTED).collect();
    }

    pub(super) fn add_users(&self, placement: &mut Placement, pod: &Pod, terms: &[NodeTerm]) {
        /// Each is unpacked, and a DaemonSet has one on every node.
        const MOST_PORT_USERS: usize = 256;
        let others = |used| self.pods.placed_users_of(&pod.namespace, used);
        let mut users = Vec::new();
        for claim in &placement.claims {
            // One that has ended still keeps a claim from being deleted.
            let user = others(Used::Claim(claim.clone())).min_by_key(|it| it.released.is_some());
            if let Some(user) = user.map(PodRecord::pod) {
                placement.claim_users.insert(claim.clone(), user.name.clone());
                users.push(user);
            }
        }
        let is_in_the_way = |user: &Pod| {
            let node = self.get(Resource::Nodes, &Key::new("", &user.node));
            let labels = match node.map(|entry| &entry.object) {
                Some(Object::Node(_, labels)) => labels,
                _ => &BTreeMap::new(),
            };
            terms.iter().any(|term| unmet(term, (&user.node, labels)).is_empty())
        };
        let on_ports = placement.host_ports.iter().flat_map(|port| others(Used::HostPort(*port)));
        let running = on_ports.filter(|it| it.released.is_none()).take(MOST_PORT_USERS);
        let in_the_way = running.map(PodRecord::pod).filter(is_in_the_way);
        if let Some(user) = in_the_way.min_by_key(|user| user.owner != pod.owner) {
            placement.port_user.clone_from(&user.name);
            users.push(user);
        }
        users.retain(|user| user.owner == pod.owner);
        placement.own_users = users.into_iter().map(|user| user.name).collect();
    }
}
