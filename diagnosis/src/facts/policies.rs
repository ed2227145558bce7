//! The NetworkPolicies of each namespace, over time.

use std::collections::{BTreeMap, HashMap};

use crate::{prelude::*, window::Note};

const POLICIES_PER_NAMESPACE: usize = 1_000;

/// By namespace and name.
#[derive(Default)]
pub(crate) struct Policies(HashMap<String, BTreeMap<String, Window<NetworkPolicyState, 0, 4>>>);

impl Policies {
    /// Returns whether there was room for it.
    pub(super) fn observe(
        &mut self,
        event: &Event,
        policy: &ObjectRef,
        state: &NetworkPolicyState,
    ) -> bool {
        let policies = self.0.entry(policy.namespace.clone()).or_default();
        if policies.len() >= POLICIES_PER_NAMESPACE {
            policies.retain(|_, history| history.last().is_some_and(|last| !last.what.deleted));
        }
        let fits = policies.len() < POLICIES_PER_NAMESPACE || policies.contains_key(&policy.name);
        if fits {
            let history = policies.entry(policy.name.clone()).or_default();
            history.insert(Fact::new(event, state.clone()));
        }
        fits
    }

    pub(super) fn forget_deleted(&mut self, before: Timestamp) {
        self.0.retain(|_, policies| {
            policies.retain(|_, it| !it.last().is_some_and(|it| it.what.deleted && it.at < before));
            !policies.is_empty()
        });
    }

    /// The names of the NetworkPolicies that restricted ingress to this pod at this time.
    pub(crate) fn selecting(&self, pod: &Pod, at: Timestamp) -> Vec<Note> {
        let policies = self.0.get(&pod.namespace).into_iter().flatten();
        policies
            .filter_map(|(name, history)| {
                let then = history.iter().rfind(|state| state.at <= at)?;
                let selects = then.what.pod_selector.iter().all(|term| term.is_met_by(&pod.labels));
                (selects && !then.what.deleted)
                    .then(|| Note { text: name.clone(), event_id: then.id.clone() })
            })
            .collect()
    }
}
