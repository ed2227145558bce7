//! Puts one Kubernetes Event for each incident on the affected object, for `kubectl describe`.

use std::{
    collections::{HashMap, VecDeque},
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Duration as StdDuration,
};

use backon::{ExponentialBuilder, Retryable as _};
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use kube::{Api, Client, api::Patch};
use probelight_diagnosis::mentions;
use probelight_facts::clip;
use probelight_proto::{
    Duration, Timestamp,
    v1::{Filter, Incident, ObjectRef},
};
use tokio::{
    task::{AbortHandle, JoinSet},
    time::{Instant, sleep, timeout, timeout_at},
};

use crate::{
    cluster::{Cluster, Resource},
    lock,
    state::State,
};

/// Kubernetes drops an Event an hour after its last change.
const REFRESH: StdDuration = StdDuration::from_secs(30 * 60);
/// An incident that ended longer ago is not announced.
const RECENT: Duration = Duration::from_secs(10 * 60);
/// At most five a second, however large the storm.
const PAUSE: StdDuration = StdDuration::from_millis(200);
const RETRY: StdDuration = StdDuration::from_secs(5);
/// A webhook on Events may hold one up for 30 s, and then let it pass.
const WRITE_TIMEOUT: StdDuration = StdDuration::from_secs(35);
const BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(RETRY).with_jitter().without_max_times();
/// Beyond these, the Event that has waited longest is left to the next refresh.
const MAX_WAITING: usize = 128;
const MAX_SUMMARY_BYTES: usize = 850;

/// The Event's name comes from the incident's ID, so a restart or another leader changes the same one.
pub(crate) async fn run(state: &State, client: &Client) -> Infallible {
    state.cluster.tried(&[Resource::Pods, Resource::Deployments, Resource::Services]).await;
    let failures = Failures { cluster: state.cluster.clone(), by_incident: Mutex::default() };
    let mut writer = Writer {
        client: client.clone(),
        failures: failures.into(),
        tasks: JoinSet::new(),
        waiting: VecDeque::new(),
    };
    loop {
        let refresh = Instant::now() + REFRESH;
        let recent = Filter { since: Some(Timestamp::now() - RECENT), ..Default::default() };
        let (mut announced, mut after) = (HashMap::new(), 0);
        while Instant::now() < refresh {
            let Ok(page) = state.store.incidents(&recent, after).await else {
                sleep(RETRY).await;
                continue;
            };
            for (_, incident) in &page.items {
                let verdict = (incident.cause.clone().map(|cause| cause.code), is_over(incident));
                let earlier = announced.get(&incident.id);
                let is_news = earlier.map_or(incident.merged_into.is_empty(), |e| *e != verdict);
                if is_news && let Some((object, uid)) = state.cluster.affected_object(incident) {
                    sleep(PAUSE).await;
                    writer.start(&incident.id, event(incident, object, uid));
                    announced.insert(incident.id.clone(), verdict);
                }
            }
            after = page.rest.start() - 1;
            drop(
                timeout_at(refresh, state.store.wait_for(|head| head.last_incident > after)).await,
            );
        }
    }
}

fn is_over(incident: &Incident) -> bool {
    incident.closed.is_some() || !incident.merged_into.is_empty()
}

/// Writes each Event in a task of its own, so that a namespace that takes none holds up no other.
struct Writer {
    client: Client,
    failures: Arc<Failures>,
    tasks: JoinSet<()>,
    /// By incident ID, oldest first.
    waiting: VecDeque<(String, AbortHandle)>,
}

impl Writer {
    fn start(&mut self, id: &str, event: Event) {
        while self.tasks.try_join_next().is_some() {}
        self.waiting.retain(|(_, task)| !task.is_finished());
        let earlier = self.waiting.iter().position(|(other, _)| other == id);
        let replaced = earlier.or((self.waiting.len() >= MAX_WAITING).then_some(0));
        if let Some((id, task)) = replaced.and_then(|at| self.waiting.remove(at)) {
            task.abort();
            self.failures.set(&id, None);
        }
        let (client, failures, own) = (self.client.clone(), self.failures.clone(), id.to_owned());
        let task = self.tasks.spawn(async move {
            let attempt = || async {
                let failure = match timeout(WRITE_TIMEOUT, write(&client, &event)).await {
                    Ok(Ok(())) => None,
                    // A namespace that is gone, or going, takes no Events.
                    Ok(Err(kube::Error::Api(it)))
                        if it.code == 404 || it.message.contains("being terminated") =>
                    {
                        None
                    }
                    Ok(Err(error)) => Some(probelight_facts::root_cause(&error)),
                    Err(_) => Some("the API server did not answer".into()),
                };
                failures.set(&own, failure.clone());
                failure.map_or(Ok(()), Err)
            };
            attempt.retry(BACKOFF).await.unwrap_or_default();
        });
        self.waiting.push_back((id.into(), task));
    }
}

/// Why the Events that wait were last not written.
struct Failures {
    cluster: Arc<Cluster>,
    by_incident: Mutex<HashMap<String, String>>,
}

impl Failures {
    fn set(&self, id: &str, failure: Option<String>) {
        let mut all = lock(&self.by_incident);
        match failure {
            Some(why) if all.get(id) != Some(&why) => {
                tracing::warn!("cannot write the Event of incident {id}: {why}");
                all.insert(id.into(), why);
            }
            Some(_) => {}
            None => drop(all.remove(id)),
        }
        // Every reader sees this, and the API server's words may name a namespace.
        let spot = format!(
            "Kubernetes Events cannot be written for {} of the incidents. The aggregator's log says why.",
            all.len()
        );
        self.cluster.set_blind_spot("events", (!all.is_empty()).then_some(spot));
    }
}

async fn write(client: &Client, event: &Event) -> kube::Result<()> {
    let [namespace, name] = [&event.metadata.namespace, &event.metadata.name]
        .map(|field| field.as_deref().unwrap_or_default());
    let api = Api::<Event>::namespaced(client.clone(), namespace);
    match api.create(&Default::default(), event).await {
        Err(kube::Error::Api(status)) if status.code == 409 => {
            api.patch(name, &Default::default(), &Patch::Merge(event)).await.map(drop)
        }
        result => result.map(drop),
    }
}

fn event(incident: &Incident, object: ObjectRef, uid: String) -> Event {
    // Whoever may read this namespace's Events need not know of any other.
    let mut hidden = mentions::namespaces(incident);
    hidden.remove(&object.namespace);
    let mut shown = incident.clone();
    mentions::conceal(&mut shown, &hidden);
    let cause = shown.cause.unwrap_or_default();
    let message = format!(
        "{}{} ({}): {} Run: probelight why {}",
        match incident.merged_into.as_str() {
            "" if is_over(incident) => "Over. ",
            "" => "",
            _ => "Part of another incident. ",
        },
        cause.code,
        cause.confidence,
        clip(&cause.summary, MAX_SUMMARY_BYTES),
        incident.id,
    );
    let time = |time: Option<Timestamp>| time.map(|time| Time(time.to_jiff()));
    let namespace = Some(object.namespace).filter(|namespace| !namespace.is_empty());
    Event {
        metadata: ObjectMeta {
            name: Some(format!("probelight.{}", incident.id.to_lowercase())),
            namespace: namespace.clone().or(Some("default".into())),
            ..Default::default()
        },
        involved_object: ObjectReference {
            api_version: Some(api_version(&object.kind).into()),
            kind: Some(object.kind),
            namespace,
            name: Some(object.name),
            uid: Some(uid),
            ..Default::default()
        },
        type_: Some(if is_over(incident) { "Normal" } else { "Warning" }.into()),
        reason: Some("Diagnosed".into()),
        message: Some(message),
        count: Some(1),
        first_timestamp: time(incident.opened),
        last_timestamp: time(incident.closed.or(incident.last_seen)),
        source: Some(EventSource { component: Some("probelight".into()), host: None }),
        reporting_component: Some("probelight".into()),
        ..Default::default()
    }
}

fn api_version(kind: &str) -> &'static str {
    match kind {
        "Pod" | "Service" | "Node" => "v1",
        "APIService" => "apiregistration.k8s.io/v1",
        "CustomResourceDefinition" => "apiextensions.k8s.io/v1",
        _ if kind.ends_with("WebhookConfiguration") => "admissionregistration.k8s.io/v1",
        _ => "apps/v1",
    }
}

#[cfg(test)]
#[test]
fn an_event_names_no_object_of_another_namespace() {
    let summary = "Did you mean Service bank/db or Service shop/db?";
    let incident = serde_json::json!({"cause": {"summary": summary}});
    let on = ObjectRef::new("Deployment", "shop", "cart");
    let said = event(&serde_json::from_value(incident).unwrap(), on, "uid".into()).message.unwrap();
    assert!(said.contains("a Service in another namespace or Service shop/db"), "{said}");
}
