//! Watches the cluster: its changes become events, and its present state gives names to the
//! addresses in agents' events.

mod counters;
mod hosts;
mod run;
mod scrape;
mod watch;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard},
};

use probelight_diagnosis::cause::Code;
use probelight_facts::cluster::{Inventory, Key, dialled_services};
pub(crate) use probelight_facts::cluster::{Resource, WatchState};
use probelight_proto::{
    Timestamp,
    ingest::v1::WatchList,
    v1::{Event, Incident, ObjectRef},
};
use tokio::sync::{Notify, watch as channel};

pub(crate) use self::{
    run::{WATCH_LIST_NOTE, run},
    scrape::scrape,
};
use crate::lock;

/// How many Services may wait for the recorder to follow them. One that does not fit is queued by
/// its next failed connection.
const MAX_NEWLY_DIALLED: usize = 1024;

/// What the rest of the aggregator may know of the cluster.
#[derive(Default)]
pub(crate) struct Cluster {
    /// The namespace that probelight runs in.
    pub(crate) home: std::sync::OnceLock<String>,
    inventory: RwLock<Inventory>,
    watches: channel::Sender<BTreeMap<Resource, WatchState>>,
    watch_list: channel::Sender<Option<Arc<WatchList>>>,
    dialled: Mutex<BTreeSet<(Key, Option<u32>)>>,
    newly_dialled: Notify,
    /// By the ID of an open incident: a Service whose backends answer calls with errors, and since when.
    answers_errors: Mutex<BTreeMap<String, (Key, Timestamp)>>,
    /// The workloads that other workloads' failures lead to, of which agents are asked for evidence.
    pub(crate) suspects: Mutex<Vec<ObjectRef>>,
    blind_spots: Mutex<BTreeMap<&'static str, String>>,
}

impl Cluster {
    /// Names what is behind the addresses in agents' events, and sets their namespaces.
    pub(crate) fn enrich(&self, events: &mut [Event]) {
        let inventory = self.inventory();
        events.iter_mut().for_each(|event| inventory.enrich(event));
    }

    /// Asks the recorder to follow each Service that a connection in this event failed to reach.
    pub(crate) fn follow_services_in(&self, event: &Event) {
        for (service, port) in dialled_services(event) {
            let mut dialled = lock(&self.dialled);
            if dialled.len() < MAX_NEWLY_DIALLED && dialled.insert((service.into(), port)) {
                self.newly_dialled.notify_one();
            }
        }
    }

    /// Has agents send the log lines of a hook's backends, once for each period in which it answers with errors.
    pub(crate) fn ask_for_logs(&self, incident: &Incident) {
        let code = incident.cause.as_ref().and_then(|cause| Code::parse(&cause.code));
        let is_of_service =
            incident.subject.as_ref().is_some_and(|subject| subject.container.is_empty());
        let is_answer = is_of_service && code.is_some_and(Code::needs_backend_log);
        let service = incident.subject.as_ref().map(|it| Key::new(&it.namespace, &it.name));
        let since = incident.impact.as_ref().and_then(|impact| impact.periods.last()?.start);
        match service.zip(since).filter(|_| is_answer && incident.closed.is_none()) {
            Some(answers) => lock(&self.answers_errors).insert(incident.id.clone(), answers),
            None => lock(&self.answers_errors).remove(&incident.id),
        };
    }

    /// Returns once the first listing of these resources has ended, well or badly.
    pub(crate) async fn tried(&self, resources: &[Resource]) {
        let has_tried = |watches: &BTreeMap<Resource, WatchState>| {
            let mut states = resources.iter().map(|resource| watches.get(resource));
            states.all(|state| state.is_some_and(|state| *state != WatchState::Starting))
        };
        drop(self.watches.subscribe().wait_for(has_tried).await);
    }

    pub(crate) fn watches(&self) -> BTreeMap<Resource, WatchState> {
        self.watches.borrow().clone()
    }

    pub(crate) fn watch_list(&self) -> channel::Receiver<Option<Arc<WatchList>>> {
        self.watch_list.subscribe()
    }

    /// Returns whether the list changed.
    pub(crate) fn set_watch_list(&self, list: WatchList) -> bool {
        self.watch_list.send_if_modified(|known| {
            let is_new = known.as_deref() != Some(&list);
            if is_new {
                *known = Some(Arc::new(list));
            }
            is_new
        })
    }

    /// The names of the nodes, unless they are not known.
    pub(crate) fn nodes(&self) -> Option<BTreeSet<String>> {
        let inventory = self.inventory();
        let nodes = inventory.all(Resource::Nodes).map(|(key, _)| key.name.clone());
        Some(nodes.collect::<BTreeSet<_>>()).filter(|nodes| !nodes.is_empty())
    }

    /// How many nodes the agents' DaemonSet is meant for. Windows, Fargate and virtual nodes are not
    /// among them, nor any that the chart's values leave out.
    pub(crate) fn agents_wanted(&self) -> Option<u32> {
        let agents = ObjectRef::new("DaemonSet", self.home.get()?, "probelight-agent");
        Some(self.inventory().workload(&agents)?.status.wanted)
    }

    /// What cannot be seen of the cluster, a sentence each.
    pub(crate) fn blind_spots(&self) -> Vec<String> {
        let (mut forbidden, mut down, mut cause) = (Vec::new(), Vec::new(), String::new());
        for (resource, state) in self.watches() {
            match state {
                WatchState::Forbidden => forbidden.push(resource.plural()),
                WatchState::Down(why) => {
                    down.push(resource.plural());
                    cause = why;
                }
                WatchState::Starting | WatchState::Up => {}
            }
        }
        let mut spots = Vec::new();
        if !down.is_empty() {
            let what =
                if down.len() > 3 { "The cluster is".into() } else { down.join(", ") + " are" };
            spots.push(format!(
                "{what} not being watched, as the API server does not answer: {cause}."
            ));
        }
        if !forbidden.is_empty() {
            spots.push(format!("The aggregator may not list and watch {}.", forbidden.join(", ")));
        }
        spots.extend(lock(&self.blind_spots).values().cloned());
        spots
    }

    pub(crate) fn set_blind_spot(&self, topic: &'static str, spot: Option<String>) {
        match spot {
            Some(spot) => lock(&self.blind_spots).insert(topic, spot),
            None => lock(&self.blind_spots).remove(topic),
        };
    }

    fn take_dialled(&self) -> BTreeSet<(Key, Option<u32>)> {
        std::mem::take(&mut lock(&self.dialled))
    }

    pub(crate) fn inventory(&self) -> RwLockReadGuard<'_, Inventory> {
        self.inventory.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn inventory_mut(&self) -> RwLockWriteGuard<'_, Inventory> {
        self.inventory.write().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
#[test]
fn nothing_has_been_tried_before_the_watches_start() {
    use futures::FutureExt as _;
    let cluster = Cluster::default();
    assert_eq!(cluster.tried(&[Resource::Services]).now_or_never(), None);
    cluster.watches.send_replace([(Resource::Services, WatchState::Up)].into());
    assert_eq!(cluster.tried(&[Resource::Services]).now_or_never(), Some(()));
}

#[cfg(test)]
#[test]
fn logs_are_no_longer_asked_for_once_an_incident_has_another_cause() {
    let cluster = Cluster::default();
    for (code, asked) in [(Code::HookError, 1), (Code::Unknown, 0)] {
        let incident = serde_json::json!({
            "id": "a", "subject": {"name": "hook"}, "cause": {"code": code.as_str()},
            "impact": {"periods": [{"start": "2026-01-01T00:00:00Z"}]},
        });
        cluster.ask_for_logs(&serde_json::from_value(incident).unwrap());
        assert_eq!(lock(&cluster.answers_errors).len(), asked);
    }
}
