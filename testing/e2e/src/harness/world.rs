//! One watch on pods, one on Events and one on each of probelight's feeds, shared by all scenarios.

use std::{collections::BTreeMap, fmt::Debug, process::Stdio, time::Duration};

use anyhow::{Context, Result};
use futures::StreamExt;
use k8s_openapi::api::core::v1 as core;
use kube::{
    Api, Client, Resource, ResourceExt,
    runtime::{WatchStreamExt, watcher},
};
use probelight_proto::v1::{Event, Incident};
use serde::de::DeserializeOwned;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep},
};

/// What has been seen of one namespace.
#[derive(Default)]
pub struct Seen {
    /// The pods that exist, by name.
    pub pods: BTreeMap<String, Pod>,
    /// The message of each Kubernetes Event.
    pub kubernetes_said: Vec<String>,
    /// probelight's events.
    pub events: Vec<Event>,
    /// Every revision of every incident, oldest first.
    pub revisions: Vec<Incident>,
}

#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub name: String,
    pub uid: String,
    /// Its `app` label.
    pub app: String,
    pub address: String,
    pub running: bool,
    pub ready: bool,
    pub terminating: bool,
    /// Summed over its containers.
    pub restarts: i32,
}

impl Seen {
    /// The latest revision of each incident that was not merged into another.
    pub fn incidents(&self) -> impl Iterator<Item = &Incident> {
        let latest: BTreeMap<_, _> = self.revisions.iter().map(|i| (&i.id, i)).collect();
        latest.into_values().filter(|incident| incident.merged_into.is_empty())
    }

    /// An app's pods, but for those being deleted.
    pub fn pods_of<'a>(&'a self, app: &'a str) -> impl Iterator<Item = &'a Pod> {
        self.pods.values().filter(move |pod| pod.app == app && !pod.terminating)
    }
}

/// By namespace; what has none is under "".
pub type Namespaces = BTreeMap<String, Seen>;

pub struct World {
    pub client: Client,
    pub seen: watch::Sender<Namespaces>,
    _watches: JoinSet<()>,
}

impl World {
    pub async fn watch() -> Result<Self> {
        let client = Client::try_default().await.context("connecting to the lab")?;
        let seen = watch::Sender::new(Namespaces::new());
        let mut watches = JoinSet::new();
        watches.spawn(watch_objects(client.clone(), seen.clone(), note_pod));
        watches.spawn(watch_objects(client.clone(), seen.clone(), note_kubernetes_event));
        watches.spawn(follow("incidents", seen.clone(), note_incident));
        watches.spawn(follow("events", seen.clone(), note_event));
        Ok(Self { client, seen, _watches: watches })
    }
}

async fn watch_objects<K>(
    client: Client,
    seen: watch::Sender<Namespaces>,
    note: fn(&mut Seen, K, bool),
) where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let mut changes =
        watcher(Api::<K>::all(client), watcher::Config::default()).default_backoff().boxed();
    while let Some(change) = changes.next().await {
        let (object, deleted) = match change {
            Ok(watcher::Event::Apply(object) | watcher::Event::InitApply(object)) => {
                (object, false)
            }
            Ok(watcher::Event::Delete(object)) => (object, true),
            // Some scenarios stop the API server; the watch resumes by itself.
            _ => continue,
        };
        let namespace = object.namespace().unwrap_or_default();
        seen.send_modify(|all| note(all.entry(namespace).or_default(), object, deleted));
    }
}

fn note_pod(seen: &mut Seen, pod: core::Pod, deleted: bool) {
    let name = pod.name_any();
    if deleted {
        seen.pods.remove(&name);
        return;
    }
    let status = pod.status.clone().unwrap_or_default();
    let containers = status.container_statuses.unwrap_or_default();
    let all = |test: fn(&core::ContainerStatus) -> bool| {
        !containers.is_empty() && containers.iter().all(test)
    };
    let init = status.init_container_statuses.iter().flatten();
    let pod = Pod {
        name: name.clone(),
        uid: pod.uid().unwrap_or_default(),
        app: pod.labels().get("app").cloned().unwrap_or_default(),
        address: status.pod_ip.unwrap_or_default(),
        running: all(|c| c.state.as_ref().is_some_and(|state| state.running.is_some())),
        ready: all(|c| c.ready),
        terminating: pod.metadata.deletion_timestamp.is_some(),
        restarts: containers.iter().chain(init).map(|c| c.restart_count).sum(),
    };
    seen.pods.insert(name, pod);
}

fn note_kubernetes_event(seen: &mut Seen, event: core::Event, _deleted: bool) {
    let message = event.message.unwrap_or_default();
    if !seen.kubernetes_said.contains(&message) {
        seen.kubernetes_said.push(message);
    }
}

fn note_incident(all: &mut Namespaces, incident: Incident) {
    let namespace = incident.subject.clone().unwrap_or_default().namespace;
    let revisions = &mut all.entry(namespace).or_default().revisions;
    if !revisions.iter().any(|old| old.id == incident.id && old.revision >= incident.revision) {
        revisions.push(incident);
    }
}

fn note_event(all: &mut Namespaces, event: Event) {
    let events = &mut all.entry(event.namespace.clone()).or_default().events;
    if !events.iter().any(|old| old.id == event.id) {
        events.push(event);
    }
}

/// Starts the CLI again whenever it ends, as it may when a scenario stops the aggregator.
async fn follow<T: DeserializeOwned>(
    feed: &'static str,
    seen: watch::Sender<Namespaces>,
    note: fn(&mut Namespaces, T),
) {
    let start = Instant::now();
    loop {
        let since = format!("{}s", start.elapsed().as_secs() + 2);
        let read = async {
            let mut cli = Command::new("probelight")
                .args([feed, "-A", "-f", "-o", "json", "--since", &since])
                .stdout(Stdio::piped())
                // It complains whenever a scenario takes the API server away.
                .stderr(Stdio::null())
                .kill_on_drop(true)
                .spawn()?;
            let mut lines = BufReader::new(cli.stdout.take().context("no output")?).lines();
            while let Some(line) = lines.next_line().await? {
                let item =
                    serde_json::from_str(&line).with_context(|| format!("reading {line}"))?;
                seen.send_modify(|all| note(all, item));
            }
            anyhow::Ok(())
        };
        if let Err(error) = read.await {
            eprintln!("probelight {feed}: {error:#}");
        }
        sleep(Duration::from_secs(2)).await;
    }
}
