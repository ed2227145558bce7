//! The one search for an incident's cause. An incident has edges to what it needs: its node, an API, a
//! peer. Its cause is the incident at the end of the first edge that has one. That may have a cause in
//! turn, and the last of them is the first cause.

use super::{admitted_by, apis, edge::Edge, nodes, own_webhook, peers};
use crate::{
    facts::Facts,
    incidents::{Entry, Incidents, Link},
};

const LONGEST_CHAIN: usize = 16;

pub(super) fn search(edges: Vec<Edge>, incidents: &Incidents) -> Option<Link> {
    edges.iter().find_map(|edge| edge.follow(incidents))
}

/// The link to an incident that some family has found. A fault of its own node makes all its peers
/// look bad too, so that edge comes first.
pub(super) fn cause_of(facts: &Facts, incidents: &Incidents, entry: &Entry) -> Option<Link> {
    let draft = entry.draft();
    // Its family's rules have followed an edge already.
    if !draft.incident.caused_by.is_empty() {
        return Some(Link { caused_by: draft.incident.caused_by.clone(), ..Link::default() });
    }
    let mut edges = vec![nodes::runs_on(facts, entry)];
    edges.extend(own_webhook::edge(facts, entry));
    edges.extend(admitted_by::edge(facts, draft));
    edges.extend(apis::named_in_log(facts, draft));
    edges.extend(peers::talks_to(facts, entry, draft.onset()));
    edges.extend(nodes::follows_boot(entry));
    search(edges, incidents)
}

/// A link that would close a cycle is only noted, so that every chain has a first cause.
pub(super) fn link(incidents: &mut Incidents, id: &str, link: Link) {
    let causes = std::iter::successors(Some(link.caused_by.as_str()), |next| {
        Some(incidents.get(next)?.caused_by())
    });
    let is_cycle = link.is_cycle || causes.take(LONGEST_CHAIN).any(|cause| cause == id);
    incidents.link(id, Link { is_cycle, ..link });
}
