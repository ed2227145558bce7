//! Each family turns facts into drafts for its kind of subject, and knows no other family.

mod containers;
mod hooks;
mod nodes;
mod pods;
mod services;
#[cfg(test)]
mod tests;
mod workloads;

use crate::{
    facts::Facts,
    incidents::{Author, Drafts, Incidents},
    prelude::*,
};

pub(crate) trait Family: Send + Sync {
    /// For a family that keeps a record of its own, beyond the shared facts.
    fn observe(&mut self, _event: &Event) {}

    /// The subjects to draft again: those with news, and those that time alone may have changed.
    fn due(&mut self, facts: &Facts, now: Timestamp) -> Vec<Subject>;

    /// All of its incidents on a subject. It may look up causes in `incidents`, by object. It
    /// changes `facts` only to drop the failures of drafts that are final.
    fn draft(
        &mut self,
        on: &Subject,
        facts: &mut Facts,
        incidents: &Incidents,
        now: Timestamp,
    ) -> Drafts;

    /// Its incidents on a workload depend on whether the other families have any.
    fn comes_last(&self) -> bool {
        false
    }

    /// The workloads of which it wants log lines and waits, though their pods may be ready.
    fn suspects(&self) -> Vec<ObjectRef> {
        Vec::new()
    }

    fn warnings(&self, _facts: &Facts, _now: Timestamp) -> Vec<Warning> {
        Vec::new()
    }
}

pub(crate) struct Families(Vec<Box<dyn Family>>);

impl Default for Families {
    /// Their order makes no difference.
    fn default() -> Self {
        Self(vec![
            Box::<containers::Containers>::default(),
            Box::<hooks::Hooks>::default(),
            Box::<nodes::Nodes>::default(),
            Box::<pods::Pods>::default(),
            Box::<services::Services>::default(),
            Box::<workloads::Workloads>::default(),
        ])
    }
}

const SERVICES: u8 = 2;

/// Subjects are drafted from the bottom up, so that a cause is there when its effect looks for it.
fn layer(subject: &Subject) -> u8 {
    match subject.kind.as_str() {
        "Node" => 0,
        "Service" | "Webhook" if subject.container.is_empty() => SERVICES,
        _ => 1,
    }
}

impl Families {
    pub(crate) fn observe(&mut self, event: &Event) {
        self.0.iter_mut().for_each(|family| family.observe(event));
    }

    pub(crate) fn draft(&mut self, facts: &mut Facts, incidents: &mut Incidents, now: Timestamp) {
        let mut due = Vec::new();
        for (index, family) in self.0.iter_mut().enumerate() {
            due.extend(family.due(facts, now).into_iter().map(|subject| (index, subject)));
        }
        due.sort_by_cached_key(|(index, subject)| {
            let is_last = self.0[*index].comes_last();
            (layer(subject), is_last, subject.namespace.clone(), subject.name.clone())
        });
        let mut draft = |(index, subject): &(usize, Subject)| {
            let mut new = self.0[*index].draft(subject, facts, incidents, now);
            new.drafts.iter_mut().for_each(|draft| draft.is_from_snapshot = facts.is_snapshot);
            let has_any = new.drafts.iter().any(|draft| !draft.is_final);
            incidents.publish(Author::Family(*index), subject, new, now);
            has_any && layer(subject) == SERVICES
        };
        let mut services = Vec::new();
        for item in &due {
            if draft(item) {
                services.push(item);
            }
        }
        // One Service's outage may be caused by another's, which the first round had yet to draft.
        if services.len() > 1 {
            for item in services {
                draft(item);
            }
        }
    }

    pub(crate) fn suspects(&self) -> impl Iterator<Item = ObjectRef> {
        self.0.iter().flat_map(|family| family.suspects())
    }

    pub(crate) fn warnings(&self, facts: &Facts, now: Timestamp) -> Vec<Warning> {
        self.0.iter().flat_map(|family| family.warnings(facts, now)).collect()
    }
}
