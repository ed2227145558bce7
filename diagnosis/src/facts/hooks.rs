//! The webhooks and APIServices over time, and the errors that Kubernetes reports of them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::{
    prelude::*,
    window::{MAX_KEYS, add},
};

/// A hook's configuration over time.
pub(crate) type Versions = Window<Hook, 0, 64>;

#[derive(Default)]
pub(crate) struct Hooks {
    /// By name, then by configuration: two configurations may use one name.
    hooks: HashMap<String, BTreeMap<(String, String), Versions>>,
    /// Kubernetes Events that say "failed calling webhook", by its name.
    refusals: HashMap<String, Window<KubernetesEvent, 16, 112>>,
}

impl Hooks {
    /// Returns whether there was room for it.
    pub(super) fn add_hook(&mut self, event: &Event, hook: &Hook) -> bool {
        if self.hooks.len() >= MAX_KEYS && !self.hooks.contains_key(&hook.name) {
            let exists =
                |versions: &Versions| versions.last().is_some_and(|last| !last.what.deleted);
            self.hooks.retain(|_, configurations| configurations.values().any(exists));
            if self.hooks.len() >= MAX_KEYS {
                return false;
            }
        }
        let ObjectRef { kind, name, .. } = hook.configuration.clone().unwrap_or_default();
        let versions = self.hooks.entry(hook.name.clone()).or_default().entry((kind, name));
        let versions = versions.or_default();
        let before = versions.iter().rfind(|version| version.at <= event.at());
        if !before.is_some_and(|before| is_repeat(&before.what, hook)) {
            versions.insert(Fact::new(event, hook.clone()));
        }
        true
    }

    pub(super) fn forget_deleted(&mut self, before: Timestamp) {
        self.hooks.retain(|_, configurations| {
            configurations
                .retain(|_, it| !it.last().is_some_and(|it| it.what.deleted && it.at < before));
            !configurations.is_empty()
        });
    }

    pub(super) fn add_refusal(&mut self, event: &Event, said: &KubernetesEvent) {
        add(&mut self.refusals, said.webhook.clone(), Fact::new(event, said.clone()));
    }

    pub(crate) fn hooks_named(&self, name: &str) -> impl Iterator<Item = &Versions> + use<'_> {
        self.hooks.get(name).into_iter().flat_map(BTreeMap::values)
    }

    pub(crate) fn all_hooks(&self) -> impl Iterator<Item = &Versions> {
        self.hooks.values().flat_map(BTreeMap::values)
    }

    /// Everything that a hook of this name has pointed at.
    pub(crate) fn subjects_named(&self, name: &str) -> Vec<Subject> {
        let versions = self.hooks_named(name).flat_map(|versions| versions.iter());
        let mut seen = BTreeSet::new();
        let subjects = versions.map(|version| subject::of_hook(&version.what));
        subjects
            .filter(|subject| seen.insert((subject.namespace.clone(), subject.name.clone())))
            .collect()
    }

    pub(crate) fn refusals(&self, webhook: &str) -> &[Fact<KubernetesEvent>] {
        self.refusals.get(webhook).map_or(&[], |window| window)
    }
}

/// An APIService's failing check may be reworded with each try, which would push out its beginning.
fn is_repeat(before: &Hook, hook: &Hook) -> bool {
    let without_numbers = |hook: &Hook| {
        let mut hook = hook.clone();
        hook.availability.as_mut()?.message.retain(|letter| !letter.is_ascii_digit());
        Some(hook)
    };
    without_numbers(hook).is_some_and(|hook| without_numbers(before) == Some(hook))
}
