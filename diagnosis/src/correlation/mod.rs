//! Relates the drafts of all families to each other, once all are in.

mod admitted_by;
mod apis;
mod chains;
mod edge;
mod graph;
mod nodes;
mod own_webhook;
mod peers;
mod storms;
mod suspects;

use self::{chains::Chains, storms::Storms};
use crate::{facts::Facts, incidents::Incidents, prelude::*};

#[derive(Default)]
pub(crate) struct Correlation {
    storms: Storms,
    chains: Chains,
}

impl Correlation {
    /// A storm can have a cause too, so storms come first.
    pub(crate) fn run(&mut self, facts: &Facts, incidents: &mut Incidents, now: Timestamp) {
        self.storms.merge(facts, incidents, now);
        self.chains.link(facts, incidents, now);
    }

    pub(crate) fn suspects(&self) -> Vec<ObjectRef> {
        self.chains.suspects.workloads()
    }
}
