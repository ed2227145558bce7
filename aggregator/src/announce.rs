//! Puts one Kubernetes Event for each incident on the affected object, for `kubectl describe`.

use std::{collections::HashMap, convert::Infallible, time::Duration as StdDuration};

use backon::{ConstantBuilder, Retryable as _};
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
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::{cluster::Resource, state::State};

/// Kubernetes drops an Event an hour after its last change.
const REFRESH: StdDuration = StdDuration::from_secs(30 * 60);
/// An incident that ended longer ago is not announced.
const RECENT: Duration = Duration::from_secs(10 * 60);
/// At most five a second, however large the storm.
const PAUSE: StdDuration = StdDuration::from_millis(200);
const RETRY: StdDuration = StdDuration::from_secs(5);
const MAX_SUMMARY_BYTES: usize = 850;

/// The Event's name comes from the incident's ID, so a restart or another leader changes the same one.
pub(crate) async fn run(state: &State, client: &Client) -> Infallible {
    state.cluster.tried(&[Resource::Pods, Resource::Deployments, Resource::Services]).await;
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
                if is_news && announce(state, client, incident).await {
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

/// Says whether there was an object to put it on.
async fn announce(state: &State, client: &Client, incident: &Incident) -> bool {
    let Some((object, uid)) = state.cluster.affected_object(incident) else { return false };
    let event = event(incident, object, uid);
    sleep(PAUSE).await;
    let attempt = || async {
        match timeout(6 * RETRY, write(client, &event)).await {
            Ok(Ok(())) => Ok(None),
            Ok(Err(kube::Error::Api(it))) if it.code < 500 && it.code != 429 => Ok(Some(it)),
            _ => Err(()),
        }
    };
    let pauses = ConstantBuilder::new().with_delay(RETRY).without_max_times();
    let refusal = attempt.retry(pauses).await.unwrap_or_default();
    // A namespace that is being deleted takes no Events either.
    let refusal = refusal.filter(|r| r.code != 404 && !r.message.contains("being terminated"));
    let spot = refusal.map(|r| format!("Kubernetes Events cannot be written: {}.", r.message));
    state.cluster.set_blind_spot("events", spot);
    true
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
