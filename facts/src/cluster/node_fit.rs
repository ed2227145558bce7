//! What the scheduler does not say: which requirement no node meets, and which pod holds a claim.

use probelight_proto::v1::{Placement, Pod};

use super::{
    inventory::Inventory,
    objects::{Key, Object, Resource},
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
        placement.matching_nodes = Some(matching.count() as u32);
        for asked in terms.iter().flat_map(|term| &term.0) {
            let words = Selector(vec![asked.clone()]).to_string();
            if !placement.unmet.contains(&words) && !nodes().any(|node| meets(node, asked)) {
                placement.unmet.push(words);
            }
        }
        placement.unmet.truncate(MOST_LISTED);
    }

    pub(super) fn add_template_classes(&self, placement: &mut Placement, pod: &Pod) {
        let workload = pod.owner.as_ref().and_then(|owner| self.workload(owner));
        let classes = workload.into_iter().flat_map(|workload| &workload.claim_classes);
        let of_claims =
            classes.map(|(name, class)| (format!("{name}-{}", pod.name), class.clone()));
        placement.template_classes = of_claims.take(MOST_LISTED).collect();
    }

    pub(super) fn add_claim_users(&self, placement: &mut Placement, pod: &Pod) {
        for claim in &placement.claims {
            let key = Key::new(&pod.namespace, claim);
            let mut users = self.pods.placed_users_of(&key);
            if let Some(user) = users.find(|user| user.uid != pod.uid) {
                placement.claim_users.insert(claim.clone(), user.name);
            }
        }
    }
}
