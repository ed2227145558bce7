//! The events that objects which were read once amount to, with no history.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use probelight_proto::{
    Duration, Timestamp,
    v1::{Event, HookKind, KubernetesEvent, ObjectRef, event::Detail},
};

use super::{
    id,
    inventory::Inventory,
    journal::state_name,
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
    /// A workload or a claim whose state is wanted even if it is well.
    pub asked: Option<ObjectRef>,
    /// Nothing may be concluded from the absence of these.
    pub unread: Vec<Resource>,
}

impl Snapshot {
    pub fn into_events(mut self, now: Timestamp) -> Vec<Event> {
        let (mut inventory, mut recorder) = (Inventory::default(), Recorder::new(None));
        // So that each pod's restarts all count.
        recorder.watched_since = Some(Timestamp::default());
        let step = &mut Step { inventory: &mut inventory, now, clock_offset: &|_| Duration::ZERO };
        // A pod is joined to its workload, its ready siblings and those that hold its claims, and an Event to its pod.
        self.objects.sort_by_key(|(_, seen)| match &seen.object {
            Object::Pod(facts) => (!facts.state.ready, facts.pod.node.is_empty()),
            _ => (false, false),
        });
        let mut listings = BTreeMap::<_, Vec<_>>::new();
        for (resource, seen) in self.objects {
            listings.entry(resource).or_default().push(seen);
        }
        let joined = [Resource::Pods, Resource::Events];
        Resource::all().for_each(|resource| recorder.apply(step, resource, Change::Listing));
        // Each claim is recorded once, so its class must be known by then.
        let others = Resource::all().filter(|resource| !joined.contains(resource));
        for resource in others.collect::<Vec<_>>().into_iter().rev().chain(joined) {
            for seen in listings.remove(&resource).unwrap_or_default() {
                recorder.apply(step, resource, Change::Applied(seen));
            }
            let end = match self.unread.contains(&resource) {
                true => Change::Down { forbidden: true, cause: String::new() },
                false => Change::Listed,
            };
            recorder.apply(step, resource, end);
        }
        self.services.iter().for_each(|service| recorder.follow(step, service.clone(), None));

        let (mut events, _) = recorder.journal.take();
        if let Some(asked) =
            self.asked.filter(|asked| events.iter().all(|event| !is_state_of(event, asked)))
        {
            events.extend(state_of(&inventory, &asked, now));
        }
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

fn is_state_of(event: &Event, object: &ObjectRef) -> bool {
    state_name(event).is_some() && event.object() == Some(object)
}

fn state_of(inventory: &Inventory, object: &ObjectRef, now: Timestamp) -> Option<Event> {
    let detail = match object.kind.as_str() {
        "PersistentVolumeClaim" => {
            Detail::ClaimState(inventory.claim_state(&object.into(), false)?.0)
        }
        _ => Detail::WorkloadStatus(inventory.workload_status(object)?.0),
    };
    let (id, namespace) = (id(["asked"]), object.namespace.clone());
    Some(Event { id, time: Some(now), namespace, detail: Some(detail), ..Default::default() })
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
