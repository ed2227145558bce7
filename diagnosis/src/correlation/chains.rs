//! Decides when the cause of each incident is searched for, and links the two.

use std::collections::{BTreeSet, HashSet};

use super::{apis, graph, own_webhook, peers, suspects::Suspects};
use crate::{
    facts::Facts,
    incidents::{Incidents, Link},
    prelude::*,
};

/// How many dependents are linked again in one round. The rest have their turn in the next rounds.
const DEPENDENTS_PER_ROUND: usize = 2_000;
/// Through how many peers with no failure of their own a chain is followed in one evaluation.
const DEEPEST_SUSPECT: usize = 4;

#[derive(Default)]
pub(super) struct Chains {
    /// The incidents of containers that may have failed for want of something else.
    dependents: BTreeSet<String>,
    /// The nodes whose incidents changed since the last round.
    changed_nodes: HashSet<String>,
    last_round: Timestamp,
    /// An incident has opened since then, which may be the cause of older ones.
    has_new_incident: bool,
    /// The last dependent of the round before, if that did not reach them all.
    reached: String,
    pub(super) suspects: Suspects,
}

impl Chains {
    pub(super) fn link(&mut self, facts: &Facts, incidents: &mut Incidents, now: Timestamp) {
        let mut due = self.due(incidents, now);
        self.suspects.follow_news(facts);
        for _ in 0..DEEPEST_SUSPECT {
            let mut unexplained = BTreeSet::new();
            for id in due {
                // A stored incident keeps its link until its family has drafted it again.
                let entry = incidents.get(&id).filter(|entry| entry.draft().symptom.is_some());
                let Some(entry) = entry else { continue };
                let found = graph::cause_of(facts, incidents, entry);
                let cause = entry.caused_by();
                let has_cause =
                    found.is_some() || !cause.is_empty() && incidents.get(cause).is_none();
                self.suspects.hear(facts, incidents, entry, has_cause, now);
                match found {
                    None if entry.draft().depends_on.is_some() => drop(unexplained.insert(id)),
                    found => relink(incidents, &id, found, now),
                }
            }
            let drafted = self.suspects.draft(facts, incidents, now);
            for id in unexplained {
                let found = incidents.get(&id).and_then(|entry| {
                    let edge = peers::to_suspect(facts, entry, self.suspects.of_client(&id)?)?;
                    graph::search(vec![edge], incidents)
                });
                relink(incidents, &id, found, now);
            }
            // A suspect may be waiting for a peer in turn.
            self.dependents.extend(drafted.iter().cloned());
            due = drafted;
        }
    }

    fn due(&mut self, incidents: &Incidents, now: Timestamp) -> BTreeSet<String> {
        let mut due = BTreeSet::new();
        for entry in incidents.redrafted() {
            let (id, draft) = (entry.id().to_owned(), entry.draft());
            if entry.subject().kind == "Node" {
                self.changed_nodes.insert(entry.subject().name);
            }
            let waits = draft.depends_on.is_some()
                || draft.refused_by.is_some()
                || !apis::errors(draft).is_empty()
                || own_webhook::may_block(draft);
            if waits {
                self.dependents.insert(id.clone());
            }
            self.has_new_incident |= entry.is_unmerged() && !entry.is_published();
            due.extend(entry.is_unmerged().then_some(id));
        }
        // The cause may be diagnosed after its effect.
        let pause = if self.has_new_incident { times::SECOND } else { times::OFTEN };
        if now >= self.last_round + pause {
            (self.last_round, self.has_new_incident) = (now, false);
            self.dependents.retain(|id| incidents.get(id).is_some());
            let rest = self.dependents.range(std::mem::take(&mut self.reached)..);
            let turn: Vec<_> = rest.take(DEPENDENTS_PER_ROUND).cloned().collect();
            self.reached = turn.get(DEPENDENTS_PER_ROUND - 1).cloned().unwrap_or_default();
            due.extend(turn);
            let changed_nodes = std::mem::take(&mut self.changed_nodes);
            let all = (!changed_nodes.is_empty()).then(|| incidents.all()).into_iter().flatten();
            let on_them = all.filter(|entry| {
                let mut nodes = entry.draft().incident.nodes.iter();
                entry.is_unmerged() && nodes.any(|node| changed_nodes.contains(node))
            });
            due.extend(on_them.map(|entry| entry.id().to_owned()));
        }
        due
    }
}

/// A cause that is no longer held stays the cause, and so does that of a settled incident.
fn relink(incidents: &mut Incidents, id: &str, found: Option<Link>, now: Timestamp) {
    let Some(entry) = incidents.get(id) else { return };
    let cause = entry.caused_by();
    let may_change = found.is_some() || incidents.get(cause).is_some();
    if cause.is_empty() || may_change && !entry.is_settled(now) {
        graph::link(incidents, id, found.unwrap_or_default());
    }
}
