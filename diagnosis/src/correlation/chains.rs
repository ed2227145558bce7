//! Links each incident to the one that caused it.

use std::collections::BTreeSet;

use super::apis;
use crate::{
    facts::Facts,
    incidents::{Entry, Incidents, Link},
    prelude::*,
};

const RELINK_EVERY: Duration = Duration::from_secs(1);
const MAX_DEPENDENTS: usize = 2_000;
const LONGEST_CHAIN: usize = 16;

#[derive(Default)]
pub(super) struct Chains {
    /// The incidents of containers that may have failed for want of something else.
    dependents: BTreeSet<String>,
    next_round: Timestamp,
}

impl Chains {
    pub(super) fn link(&mut self, facts: &Facts, incidents: &mut Incidents, now: Timestamp) {
        let (mut named, mut due) = (Vec::new(), Vec::new());
        for entry in incidents.redrafted().filter(|entry| entry.stands()) {
            let (id, draft) = (entry.id().to_owned(), entry.draft());
            let waits = draft.depends_on.is_some() || !apis::errors(draft).is_empty();
            if waits && self.dependents.len() < MAX_DEPENDENTS {
                self.dependents.insert(id.clone());
            }
            if waits || self.dependents.contains(&id) {
                due.push(id);
            } else if draft.incident.caused_by != entry.caused_by() {
                named.push((id, draft.incident.caused_by.clone()));
            }
        }
        // The rule that found the cause has named the incident behind it.
        for (id, caused_by) in named {
            link(incidents, &id, Link { caused_by, ..Default::default() });
        }
        // The cause may be diagnosed after its effect.
        if now >= self.next_round {
            self.next_round = now + RELINK_EVERY;
            self.dependents.retain(|id| incidents.get(id).is_some());
            due.extend(self.dependents.iter().cloned());
        }
        for id in due {
            let Some(entry) = incidents.get(&id) else { continue };
            let found = apis::unavailable(facts, incidents, entry.draft())
                .or_else(|| dependency(facts, incidents, entry));
            // A cause that is no longer held stays the cause.
            let cause = entry.caused_by();
            if found.is_some() || cause.is_empty() || incidents.get(cause).is_some() {
                link(incidents, &id, found.unwrap_or_default());
            }
        }
    }
}

/// A link that would close a cycle is only noted, so that every chain has a first cause.
fn link(incidents: &mut Incidents, id: &str, link: Link) {
    let causes = std::iter::successors(Some(link.caused_by.as_str()), |next| {
        Some(incidents.get(next)?.caused_by())
    });
    let is_cycle = causes.take(LONGEST_CHAIN).any(|cause| cause == id);
    incidents.link(id, Link { is_cycle, ..link });
}

fn dependency(facts: &Facts, incidents: &Incidents, entry: &Entry) -> Option<Link> {
    let (peer, (from, to)) = (entry.draft().depends_on.as_ref()?, entry.draft().span());
    let target = peer.service.as_ref().and_then(|it| facts.targets.get(&subject::of_service(it)));
    let mut objects = target.map(|target| target.workloads(from, to)).unwrap_or_default();
    objects.extend(&peer.workload);
    objects.retain(|object| **object != subject::object(&entry.subject()));
    let cause = incidents.cause_among(&objects, from, to)?;
    let state = target.and_then(|target| target.state_at(to));
    Some(Link {
        caused_by: cause.id().into(),
        event_ids: state.map(|state| state.id.clone()).into_iter().collect(),
        ..Default::default()
    })
}
