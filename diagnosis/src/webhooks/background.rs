//! Facts that do not say which Service they bear on, kept until a case asks for them.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::Hash,
};

use probelight_proto::{
    Timestamp,
    v1::{
        Event, Hook, KubernetesEvent, Listener, ObjectRef, Pod, PodState, Subject, event::Detail,
    },
};

use super::{
    case::{Seen, seen},
    subject_of,
};
use crate::{
    patch,
    window::{Fact, Window},
};

/// The keys of each map. When one is full, its staler half goes.
const MAX_KEYS: usize = 10_000;
const MAX_NEW_PODS: usize = 2_000;

/// A hook's configuration over time.
pub(super) type Versions = Window<Hook, 0, 64>;

/// Why a workload's pod does not run.
#[derive(Clone, Debug)]
pub(super) enum Trouble {
    Unschedulable(String),
    /// The kubelet's reason for a container's wait.
    Waiting(String),
    /// The words of an Event.
    CannotStart(String),
    NotCreated {
        message: String,
        webhook: String,
    },
}

pub(super) struct NewPod {
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) labels: BTreeMap<String, String>,
}

#[derive(Default)]
pub(super) struct Background {
    /// Hooks that found no room.
    pub(super) unheeded: u64,
    /// By name, then by configuration: two configurations may use one name.
    hooks: HashMap<String, BTreeMap<(String, String), Versions>>,
    /// Kubernetes Events that say "failed calling webhook", by its name.
    refusals: HashMap<String, Window<KubernetesEvent, 16, 112>>,
    troubles: HashMap<ObjectRef, Window<Seen<Trouble>, 2, 14>>,
    /// By pod UID.
    listeners: HashMap<String, Window<Listener, 0, 8>>,
    new_pods: BTreeMap<(Timestamp, String), NewPod>,
    /// Whether each node's agent traces the side that dials.
    dialers_traced: HashMap<String, Window<bool, 0, 1>>,
}

impl Background {
    pub(super) fn observe(&mut self, event: &Event) {
        match (&event.detail, &event.pod) {
            (Some(Detail::Hook(hook)), _) => self.add_hook(event, hook),
            (Some(Detail::KubernetesEvent(said)), _) => self.add_kubernetes_event(event, said),
            (Some(Detail::PodState(state)), Some(pod)) => self.add_pod(event, pod, state),
            (Some(Detail::ListenerChange(change)), Some(pod)) => {
                let listener = change.listener.clone().unwrap_or_default();
                add(&mut self.listeners, pod.uid.clone(), Fact::new(event, listener));
            }
            (Some(Detail::AgentState(state)), _) => {
                let traced = state.traces_api_server || state.traces_konnectivity;
                add(&mut self.dialers_traced, event.node.clone(), Fact::new(event, traced));
            }
            _ => {}
        }
    }

    fn add_hook(&mut self, event: &Event, hook: &Hook) {
        if self.hooks.len() >= MAX_KEYS && !self.hooks.contains_key(&hook.name) {
            let exists =
                |versions: &Versions| versions.last().is_some_and(|last| !last.what.deleted);
            self.hooks.retain(|_, configurations| configurations.values().any(exists));
            if self.hooks.len() >= MAX_KEYS {
                self.unheeded += 1;
                return;
            }
        }
        let ObjectRef { kind, name, .. } = hook.configuration.clone().unwrap_or_default();
        let versions = self.hooks.entry(hook.name.clone()).or_default().entry((kind, name));
        let versions = versions.or_default();
        let before = versions.iter().rfind(|version| version.at <= event.at());
        if !before.is_some_and(|before| is_repeat(&before.what, hook)) {
            versions.insert(Fact::new(event, hook.clone()));
        }
    }

    fn add_kubernetes_event(&mut self, event: &Event, said: &KubernetesEvent) {
        if !said.webhook.is_empty() {
            add(&mut self.refusals, said.webhook.clone(), Fact::new(event, said.clone()));
        }
        let (message, webhook) = (said.message.clone(), said.webhook.clone());
        match (said.reason.as_str(), &said.object, &event.pod) {
            ("FailedCreate", Some(workload), _) => {
                let trouble = Trouble::NotCreated { message, webhook };
                add(&mut self.troubles, workload.clone(), seen(event, trouble));
            }
            ("FailedMount" | "FailedCreatePodSandBox", _, Some(pod)) => {
                add(
                    &mut self.troubles,
                    patch::owner(pod),
                    seen(event, Trouble::CannotStart(message)),
                );
            }
            _ => {}
        }
    }

    fn add_pod(&mut self, event: &Event, pod: &Pod, state: &PodState) {
        if let Some(created) = pod.created.filter(|_| !pod.is_static) {
            self.new_pods.entry((created, pod.uid.clone())).or_insert_with(|| NewPod {
                namespace: pod.namespace.clone(),
                name: pod.name.clone(),
                labels: pod.labels.clone(),
            });
            if self.new_pods.len() > MAX_NEW_PODS {
                self.new_pods.pop_first();
            }
        }
        let stuck = state.containers.iter().find(|container| {
            container.waiting_reason.contains("Image")
                || container.waiting_reason.starts_with("CreateContainer")
        });
        let trouble = match stuck {
            _ if state.deleted => return,
            Some(container) => {
                let mut trouble = seen(event, Trouble::Waiting(container.waiting_reason.clone()));
                trouble.what.container.clone_from(&container.name);
                trouble
            }
            None if state.reason == "Unschedulable" => {
                seen(event, Trouble::Unschedulable(state.message.clone()))
            }
            None => return,
        };
        add(&mut self.troubles, patch::owner(pod), trouble);
    }

    pub(super) fn hooks_named(&self, name: &str) -> impl Iterator<Item = &Versions> + use<'_> {
        self.hooks.get(name).into_iter().flat_map(BTreeMap::values)
    }

    pub(super) fn all_hooks(&self) -> impl Iterator<Item = &Versions> {
        self.hooks.values().flat_map(BTreeMap::values)
    }

    /// Everything that a hook of this name has pointed at.
    pub(super) fn subjects_named(&self, name: &str) -> Vec<Subject> {
        let versions = self.hooks_named(name).flat_map(|versions| versions.iter());
        let mut seen = BTreeSet::new();
        let subjects = versions.map(|version| subject_of(&version.what));
        subjects
            .filter(|subject| seen.insert((subject.namespace.clone(), subject.name.clone())))
            .collect()
    }

    pub(super) fn refusals(&self, webhook: &str) -> &[Fact<KubernetesEvent>] {
        self.refusals.get(webhook).map_or(&[], |window| window)
    }

    pub(super) fn troubles(&self, workload: &ObjectRef) -> &[Fact<Seen<Trouble>>] {
        self.troubles.get(workload).map_or(&[], |window| window)
    }

    pub(super) fn listeners(&self, pod_uid: &str) -> &[Fact<Listener>] {
        self.listeners.get(pod_uid).map_or(&[], |window| window)
    }

    /// Creation times are cut to the second, so a pod from the first second is left out.
    pub(super) fn pods_created(
        &self,
        from: Timestamp,
        to: Timestamp,
    ) -> impl Iterator<Item = &NewPod> {
        let since = self.new_pods.range((from, String::new())..);
        since.take_while(move |((created, _), _)| *created <= to).map(|(_, pod)| pod)
    }

    pub(super) fn dialers_are_traced(&self) -> bool {
        self.dialers_traced.values().any(|latest| latest.iter().any(|traced| traced.what))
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

fn add<K: Eq + Hash, T, const FIRST: usize, const LAST: usize>(
    map: &mut HashMap<K, Window<T, FIRST, LAST>>,
    key: K,
    fact: Fact<T>,
) {
    map.entry(key).or_default().insert(fact);
    if map.len() > MAX_KEYS {
        let latest = |window: &Window<T, FIRST, LAST>| window.last().map(|last| last.at);
        let mut times: Vec<_> = map.values().map(latest).collect();
        let (_, &mut median, _) = times.select_nth_unstable(MAX_KEYS / 2);
        map.retain(|_, window| latest(window) > median);
    }
}
