//! What the tests of sinks, mutes and lost histories share.

use std::{fs, net::Ipv4Addr};

use probelight_proto::v1::{
    Feed, GetStatusRequest, GetStatusResponse, Incident, SinkStatus, SubscribeRequest,
    subscribe_response::Item,
};
use probelight_rig::{
    aggregator::{Rig, until},
    receiver::Receiver,
};
use serde_json::{Value, json};
use tempfile::TempDir;

/// A receiver, and the Secret that holds its URLs.
pub struct Sinks {
    pub receiver: Receiver,
    pub secret: TempDir,
}

impl Sinks {
    pub fn start() -> Self {
        let receiver = Receiver::start(Ipv4Addr::LOCALHOST.into());
        Self { receiver, secret: TempDir::new().unwrap() }
    }

    /// The value of `--sink` for a sink that hears of everything.
    pub fn options(&self, name: &str, format: &str) -> Value {
        let url_file = self.secret.path().join(name);
        fs::write(&url_file, self.receiver.url(name)).unwrap();
        json!({"name": name, "format": format, "minSeverity": "info", "urlFile": url_file})
    }

    pub fn flag(&self, name: &str, format: &str) -> String {
        format!("--sink={}", self.options(name, format))
    }
}

/// The messages that a `json` sink took, each like "shop opened".
pub fn told(receiver: &Receiver, name: &str) -> Vec<String> {
    let words = receiver.notifications(name).into_iter().map(|message| {
        let subject = message.incident.and_then(|incident| incident.subject).unwrap_or_default();
        format!("{} {}", subject.namespace, message.kind)
    });
    words.collect()
}

/// Waits for the database, if that is away.
pub async fn status(rig: &Rig) -> GetStatusResponse {
    let mut status = None;
    until("the status", async || {
        status = rig.admin().await.get_status(GetStatusRequest::default()).await.ok();
        status.is_some()
    })
    .await;
    status.unwrap().into_inner()
}

pub async fn sink(rig: &Rig, name: &str) -> SinkStatus {
    status(rig).await.sinks.into_iter().find(|sink| sink.name == name).unwrap_or_default()
}

/// What is new since a cursor, from this replica.
pub async fn read(rig: &Rig, feed: Feed, cursor: &mut String) -> Option<Vec<Item>> {
    let request =
        SubscribeRequest { feed: feed.into(), cursor: cursor.clone(), ..Default::default() };
    let mut stream = rig.admin().await.subscribe(request).await.ok()?.into_inner();
    let (mut items, mut reached) = (Vec::new(), cursor.clone());
    while let Some(response) = stream.message().await.ok()? {
        items.extend(response.item);
        reached = response.cursor;
    }
    *cursor = reached;
    Some(items)
}

pub async fn incidents(rig: &Rig) -> Vec<Incident> {
    let items = read(rig, Feed::Incidents, &mut String::new()).await.into_iter().flatten();
    items
        .filter_map(|item| if let Item::Incident(found) = item { Some(found) } else { None })
        .collect()
}

/// Waits until a namespace has an incident.
pub async fn incident_in(rig: &Rig, namespace: &str) -> Incident {
    let is_there = |incident: &Incident| incident.subject.as_ref().unwrap().namespace == namespace;
    let mut found = None;
    until(&format!("an incident in {namespace}"), async || {
        found = incidents(rig).await.into_iter().find(is_there);
        found.is_some()
    })
    .await;
    found.unwrap()
}
