//! The recorder, told of objects as the API server writes them.

mod mutes;
mod pods;
mod replicas;
mod services;

use serde_json::{Value, from_value, json};

use super::*;
use crate::cluster::state_name;

const START: i64 = 1_800_000_000;

fn at(second: i64) -> Timestamp {
    Timestamp::from_secs(START + second)
}

/// A recorder, and the store's part in remembering for it.
struct Rig {
    recorder: Recorder,
    inventory: Inventory,
    now: Timestamp,
    offset: Duration,
    ids: BTreeSet<String>,
    states: BTreeMap<String, Event>,
}

impl Rig {
    /// Has listed a cluster that holds these objects.
    fn new(objects: &[Value]) -> (Self, Vec<Event>) {
        let mut rig = Self {
            recorder: Recorder::new(None),
            inventory: Inventory::default(),
            now: at(0),
            offset: Duration::ZERO,
            ids: BTreeSet::new(),
            states: BTreeMap::new(),
        };
        let events = rig.list(objects);
        (rig, events)
    }

    /// A new process starts at this second, on the same store, and finds these objects.
    fn restart(&mut self, second: i64, objects: &[Value]) -> Vec<Event> {
        let mutes = self.inventory.mutes.to_stored();
        (self.recorder, self.inventory) = (Recorder::new(Some(self.now)), Inventory::default());
        self.inventory.mutes = mutes.into();
        for (name, event) in self.states.clone() {
            self.recorder.restore(&mut self.inventory, name, event);
        }
        self.now = at(second);
        self.list(objects)
    }

    fn list(&mut self, objects: &[Value]) -> Vec<Event> {
        let listings = Resource::all().flat_map(|resource| {
            let own = objects.iter().filter(|object| object["kind"] == resource.kind());
            let applied: Vec<_> = own.map(|object| Change::Applied(cut(object).1)).collect();
            let changes = [Change::Listing].into_iter().chain(applied).chain([Change::Listed]);
            changes.map(move |change| (resource, change))
        });
        self.step(|recorder, step| {
            listings.for_each(|(of, change)| recorder.apply(step, of, change))
        })
    }

    fn apply(&mut self, second: i64, object: &Value) -> Vec<Event> {
        let (resource, seen) = cut(object);
        self.now = at(second);
        self.step(|recorder, step| recorder.apply(step, resource, Change::Applied(seen)))
    }

    fn delete(&mut self, second: i64, object: &Value) -> Vec<Event> {
        let (resource, seen) = cut(object);
        self.now = at(second);
        self.step(|recorder, step| recorder.apply(step, resource, Change::Deleted(seen)))
    }

    /// Returns the events that the store would take as new.
    fn step(&mut self, work: impl FnOnce(&mut Recorder, &mut Step)) -> Vec<Event> {
        let offset = self.offset;
        let mut step =
            Step { inventory: &mut self.inventory, now: self.now, clock_offset: &move |_| offset };
        work(&mut self.recorder, &mut step);
        let (mut events, forget) = self.recorder.journal.take();
        events.retain(|event| self.ids.insert(event.id.clone()));
        self.states.extend(events.iter().filter_map(|e| Some((state_name(e)?, e.clone()))));
        self.states.retain(|name, _| !forget.contains(name));
        events
    }
}

fn cut(object: &Value) -> (Resource, Seen) {
    let resource = Resource::of_kind(object["kind"].as_str().unwrap()).unwrap();
    (resource, resource.read(object.clone()).unwrap())
}

fn object(kind: &str, name: &str, mut fields: Value) -> Value {
    fields["kind"] = kind.into();
    let metadata = &mut fields["metadata"];
    (metadata["name"], metadata["uid"]) = (name.into(), format!("uid-{name}").into());
    metadata["creationTimestamp"] = json!(at(-500));
    if !matches!(kind, "Node" | "ValidatingWebhookConfiguration" | "CustomResourceDefinition") {
        metadata["namespace"] = "shop".into();
    }
    fields
}

/// Its container's instance `restarts` runs, and started ten seconds after the one before.
fn pod(name: &str, restarts: i64) -> Value {
    let id = |instance| format!("containerd://{name}-{instance}");
    let last = json!({"terminated": {"containerID": id(restarts - 1), "exitCode": 1,
        "startedAt": at(restarts * 10 - 10), "finishedAt": at(restarts * 10)}});
    let status = json!({"name": "app", "image": "", "imageID": "", "ready": true, "restartCount": restarts,
        "containerID": id(restarts), "state": {"running": {"startedAt": at(restarts * 10)}},
        "lastState": if restarts > 0 { last } else { json!({}) }});
    object(
        "Pod",
        name,
        json!({
            "metadata": {"labels": {"app": "cart"}},
            "spec": {"nodeName": "a", "containers": [{"name": "app"}]},
            "status": {"phase": "Running", "podIP": "10.0.0.2", "containerStatuses": [status]},
        }),
    )
}

fn kinds(events: &[Event]) -> Vec<&str> {
    events.iter().map(Event::kind).collect()
}

/// One field of an event, by its path in the JSON mapping.
fn field(event: &Event, path: &str) -> Value {
    json!(event).pointer(path).cloned().unwrap_or_default()
}

#[test]
fn a_new_boot_id_is_recorded_with_the_old_one_and_a_heartbeat_is_not() {
    let node = |boot: &str, heartbeat: i64| {
        let info = json!({"bootID": boot});
        let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": at(heartbeat)});
        object("Node", "a", json!({"status": {"nodeInfo": info, "conditions": [ready]}}))
    };
    let (mut rig, _) = Rig::new(&[node("one", 0)]);
    assert_eq!(rig.apply(10, &node("one", 10)), []);
    assert_eq!(field(&rig.apply(20, &node("two", 20))[0], "/nodeState/previousBootId"), "one");
    assert_eq!(rig.restart(21, &[node("two", 21)]), []);
    assert_eq!(field(&rig.restart(22, &[])[0], "/nodeState/deleted"), true);
}

#[test]
fn a_policy_that_stops_restricting_ingress_counts_as_deleted() {
    let policy = |kind| object("NetworkPolicy", "p", json!({"spec": {"policyTypes": [kind]}}));
    let (mut rig, events) = Rig::new(&[policy("Ingress")]);
    assert_eq!((events[0].at(), &*events[0].namespace), (at(-500), "shop"));
    assert_eq!(field(&rig.apply(1, &policy("Egress"))[0], "/networkPolicy/deleted"), true);
    assert!(rig.states.is_empty());
}
