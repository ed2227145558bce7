//! Puts a Kubernetes Event for each incident on the affected object and its pods, for `kubectl describe`.

use std::time::Duration as StdDuration;

use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use kube::{Api, Client, api::Patch};
use probelight_diagnosis::{mentions, program_text};
use probelight_facts::{clip, cluster::id, root_cause};
use probelight_proto::{
    Duration, Timestamp,
    v1::{Incident, Notification, ObjectRef},
};
use tokio::{
    sync::Mutex,
    time::{Interval, MissedTickBehavior, interval, timeout},
};

use super::{
    Sink,
    failure::{Failure, Fault},
    route::Route,
};
use crate::cluster::Cluster;

/// At most five a second, however large the storm.
const PAUSE: StdDuration = StdDuration::from_millis(200);
/// A webhook on Events may hold one up for 30 s, and then let it pass.
const WRITE_TIMEOUT: StdDuration = StdDuration::from_secs(35);
const MAX_SUMMARY_BYTES: usize = 850;

pub(crate) struct Events<'a> {
    cluster: &'a Cluster,
    client: &'a Client,
    turns: Mutex<Interval>,
}

impl<'a> Events<'a> {
    pub(crate) fn new(cluster: &'a Cluster, client: &'a Client) -> Self {
        let mut turns = interval(PAUSE);
        turns.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self { cluster, client, turns: turns.into() }
    }
}

impl Sink for Events<'_> {
    fn route(&self) -> Route {
        Route {
            name: Route::EVENTS.into(),
            min_severity: "info".into(),
            is_per_incident: true,
            group_wait: Duration::from_secs(1),
            // Kubernetes drops an Event an hour after its last change.
            repeat: Some(Duration::from_secs(30 * 60)),
            per_second: 5,
            ..Default::default()
        }
    }

    async fn send(&self, message: &Notification) -> Result<(), Failure> {
        let Some(incident) = &message.incident else { return Ok(()) };
        let objects = self.cluster.inventory().affected_objects(incident);
        for (object, uid) in objects {
            self.turns.lock().await.tick().await;
            match timeout(WRITE_TIMEOUT, write(self.client, &event(incident, object, uid))).await {
                Ok(Ok(())) => {}
                // A namespace that is gone, or going, takes no Events.
                Ok(Err(kube::Error::Api(it)))
                    if it.code == 404 || it.message.contains("being terminated") => {}
                // Every reader sees the error, and the API server's words may name a namespace.
                Ok(Err(error)) => {
                    tracing::warn!(
                        "cannot write the Event of incident {}: {}",
                        incident.id,
                        root_cause(&error)
                    );
                    let words = "the API server took no Event; the aggregator's log says why";
                    return Err(fault(&error).saying(words));
                }
                Err(_) => return Err(Fault::Unclear.saying("the API server did not answer")),
            }
        }
        Ok(())
    }
}

/// A quota or a webhook may refuse the Events of one namespace, which must not hold up the others.
fn fault(error: &kube::Error) -> Fault {
    match error {
        kube::Error::Api(status) if !matches!(status.code, 401 | 429 | 503) => Fault::Message,
        _ => Fault::SINK,
    }
}

fn is_over(incident: &Incident) -> bool {
    incident.closed.is_some() || !incident.merged_into.is_empty()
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

/// Its name comes from the incident's ID, so a restart or another leader changes the same one.
fn event(incident: &Incident, object: ObjectRef, uid: String) -> Event {
    // Whoever may read this namespace's Events need not know of any other, nor read its logs.
    let mut hidden = mentions::namespaces(incident);
    hidden.remove(&object.namespace);
    let mut shown = incident.clone();
    program_text::withhold(&mut shown);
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
    let which = if object.kind == "Pod" { format!(".{:.8}", id([&uid])) } else { String::new() };
    Event {
        metadata: ObjectMeta {
            name: Some(format!("probelight.{}{which}", incident.id.to_lowercase())),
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
    let objects = ["bank", "shop"].map(|namespace| ObjectRef::new("Service", namespace, "db"));
    let incident =
        serde_json::json!({"cause": {"summary": summary}, "mentions": {"objects": objects}});
    let on = ObjectRef::new("Deployment", "shop", "cart");
    let said = event(&serde_json::from_value(incident).unwrap(), on, "uid".into()).message.unwrap();
    assert!(said.contains("a Service in another namespace or Service shop/db"), "{said}");
}
