//! The events that objects which were read once amount to, with no history.

use std::collections::{BTreeSet, HashMap};

use probelight_proto::{
    Duration, Timestamp,
    v1::{Event, HookKind, KubernetesEvent, ObjectRef, event::Detail},
};

use super::{
    id,
    inventory::Inventory,
    objects::{Key, Object, Resource, Seen},
    recorder::{Change, Recorder, Step},
};
use crate::{failed_webhook, hook_in_error, kubernetes_event::is_probe_output, message};

/// A part of a cluster at one moment.
#[derive(Default)]
pub struct Snapshot {
    pub objects: Vec<(Resource, Seen)>,
    /// The Services that were looked for, with their endpoints. Any other may exist unseen.
    pub services: BTreeSet<Key>,
    /// Errors of calls to webhooks that someone was given, and that no Event may hold.
    pub errors: Vec<String>,
    /// The configurations of admission webhooks were read, so one that is not among them is gone.
    pub knows_webhooks: bool,
}

impl Snapshot {
    pub fn into_events(mut self, now: Timestamp) -> Vec<Event> {
        let (mut inventory, mut recorder) = (Inventory::default(), Recorder::new(None));
        // So that each pod's restarts all count.
        recorder.watched_since = Some(Timestamp::default());
        let step = &mut Step { inventory: &mut inventory, now, clock_offset: &|_| Duration::ZERO };
        // A pod is joined to its workload and to its ready siblings, and an Event to its pod.
        self.objects.sort_by_key(|(_, seen)| match &seen.object {
            Object::Event(_) => 3,
            Object::Pod(facts) => 1 + u8::from(!facts.state.ready),
            _ => 0,
        });
        Resource::all().for_each(|resource| recorder.apply(step, resource, Change::Listing));
        for (resource, seen) in self.objects {
            // The recorder holds back only so many Events while pods are being listed.
            if resource == Resource::Events && !recorder.is_current(Resource::Pods) {
                Resource::all().for_each(|resource| recorder.apply(step, resource, Change::Listed));
            }
            recorder.apply(step, resource, Change::Applied(seen));
        }
        Resource::all().for_each(|resource| recorder.apply(step, resource, Change::Listed));
        self.services.iter().for_each(|service| recorder.follow(step, service.clone(), None));

        let (mut events, _) = recorder.journal.take();
        events.extend(self.errors.iter().map(|error| given(&inventory, error, now)));
        let mut newest_pod = HashMap::<ObjectRef, Option<Timestamp>>::new();
        for pod in events.iter().filter_map(|event| event.pod.as_ref()) {
            let newest = newest_pod.entry(pod.owner.clone().unwrap_or_default()).or_default();
            *newest = pod.created.max(*newest);
        }
        events.retain(|event| match &event.detail {
            Some(Detail::ServiceState(state)) => {
                state.service.iter().all(|it| self.services.contains(&it.into()))
            }
            // A workload that has made a pod since, or wants none, is past that error.
            Some(Detail::KubernetesEvent(KubernetesEvent {
                reason,
                object: Some(workload),
                ..
            })) if reason == "FailedCreate" => {
                newest_pod.get(workload).copied().flatten() <= event.time
                    && inventory.workload(workload).is_none_or(|it| it.replicas != Some(0))
            }
            _ => true,
        });
        guess_hooks(&mut events, &inventory, self.knows_webhooks);
        events
    }
}

/// An error that someone was given stands for an Event, and is taken to be new.
fn given(inventory: &Inventory, error: &str, now: Timestamp) -> Event {
    let webhook = failed_webhook(error).unwrap_or_default().into();
    let mut said = KubernetesEvent {
        reason: "Pasted".into(),
        message: message(error),
        count: 1,
        webhook,
        ..Default::default()
    };
    inventory.name_conversion(&mut said);
    Event {
        id: id(["pasted", error]),
        time: Some(now),
        detail: Some(Detail::KubernetesEvent(said)),
        ..Default::default()
    }
}

/// Adds the hooks that errors name, and whose configurations were not read.
fn guess_hooks(events: &mut Vec<Event>, inventory: &Inventory, knows_webhooks: bool) {
    let mut known: BTreeSet<_> =
        inventory.hooks().map(|(facts, _)| facts.hook.name.clone()).collect();
    let mut guessed = Vec::new();
    for event in events.iter_mut() {
        let Some(Detail::KubernetesEvent(said)) = &mut event.detail else { continue };
        let hook = hook_in_error(&said.message)
            .map(|facts| facts.hook)
            .filter(|_| !known.contains(&said.webhook) && !is_probe_output(&said.message));
        let Some(hook) = hook.filter(|it| !knows_webhooks || it.kind() == HookKind::Conversion)
        else {
            continue;
        };
        said.webhook.clone_from(&hook.name);
        if known.insert(hook.name.clone()) {
            guessed.push(Event {
                id: id(["guessed", &hook.name]),
                time: event.time,
                detail: Some(Detail::Hook(hook)),
                ..Default::default()
            });
        }
    }
    events.extend(guessed);
}
