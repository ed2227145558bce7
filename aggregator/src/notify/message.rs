//! A first cause with its symptoms, as one sink may see it, and the message that tells of it.

use std::collections::BTreeMap;

use futures::FutureExt as _;
use probelight_proto::{
    Timestamp,
    v1::{Incident, Notification},
};
use probelight_report::{
    phrases,
    story::{Index, Parts as _, severity_rank},
};
use tonic::Status;

use super::route::Route;
use crate::query::redact::{self, Sight};

const VERSION: u32 = 1;
const MAX_SYMPTOMS: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Opened,
    Changed,
    Closed,
}

#[derive(Default)]
pub(super) struct Story<'a> {
    /// The first cause if the sink may see it, then the rest by age. Empty if retention took them.
    links: Vec<&'a Incident>,
    /// It is no first cause any longer; with an ID, because it follows from that one.
    superseded: Option<&'a str>,
}

impl<'a> Story<'a> {
    /// By the ID of their first cause.
    pub(super) fn all(
        route: &Route,
        index: &Index<'a>,
        incidents: impl Iterator<Item = &'a Incident>,
    ) -> BTreeMap<&'a str, Self> {
        let mut stories = BTreeMap::<&str, Self>::new();
        for incident in incidents.filter(|incident| route.shows(incident)) {
            let first = if route.is_per_incident { incident } else { first_cause(index, incident) };
            stories.entry(&first.id).or_default().links.push(incident);
        }
        for (id, story) in &mut stories {
            story.links.sort_by_key(|link| (link.id != *id, link.opened, &link.id));
        }
        stories
    }

    /// One that a sink holds open, and that no incident leads back to any longer.
    pub(super) fn former(id: &str, shown: Option<&'a Incident>, index: &Index<'a>) -> Self {
        let heir = shown.map(|shown| first_cause(index, shown).id.as_str());
        let heir = heir.filter(|heir| *heir != id).unwrap_or_default();
        Self { links: shown.into_iter().collect(), superseded: Some(heir) }
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = &'a str> {
        self.links.iter().map(|link| link.id.as_str())
    }

    pub(super) fn links(&self) -> &[&'a Incident] {
        &self.links
    }

    pub(super) fn began(&self) -> Option<Timestamp> {
        self.links.iter().filter_map(|link| link.opened).min()
    }

    /// When its last link closed.
    pub(super) fn ended(&self) -> Option<Timestamp> {
        let ends = self.links.iter().map(|link| link.closed).collect::<Option<Vec<_>>>();
        ends.and_then(|ends| ends.into_iter().max())
            .or(self.superseded.map(|_| Timestamp::default()))
    }

    pub(super) fn severity(&self) -> &'a str {
        let all = self.links.iter().map(|link| link.severity.as_str());
        all.max_by_key(|severity| severity_rank(severity)).unwrap_or_default()
    }

    /// Differs whenever the sink should hear of a change.
    pub(super) fn digest(&self, route: &Route) -> String {
        let Some(first) = self.links.first() else { return String::new() };
        let pods = if route.is_per_incident { first.pods.join(" ") } else { String::new() };
        probelight_facts::cluster::id([&first.cause().code, &first.cause().reason, &pods])
    }
}

fn first_cause<'a>(index: &Index<'a>, incident: &'a Incident) -> &'a Incident {
    let chain = index.causes(index.get(&incident.id).unwrap_or(incident));
    chain.into_iter().rfind(|link| !link.withdrawn).unwrap_or(incident)
}

impl Sight for Route {
    async fn objects(&self, namespace: &str) -> Result<bool, Status> {
        Ok(self.covers(namespace))
    }

    async fn logs(&self, _: &str) -> bool {
        self.log_lines
    }

    async fn probe_output(&self, _: &str) -> bool {
        self.log_lines
    }
}

/// The message of this number about a first cause.
pub(super) fn compose(
    route: &Route,
    id: &str,
    story: &Story,
    (kind, number): (Kind, u32),
    now: Timestamp,
) -> Notification {
    let shown = |link: &&Incident| redact::incident(route, (*link).clone()).now_or_never()?.ok()?;
    let mut links = story.links.iter().take(1 + MAX_SYMPTOMS).filter_map(shown);
    let kind = format!("{kind:?}").to_lowercase();
    Notification {
        version: VERSION,
        id: format!("{id}-{number}-{kind}"),
        kind,
        time: Some(now),
        cluster: String::new(),
        first_cause_id: id.into(),
        severity: story.severity().into(),
        incident: links.next(),
        symptoms: links.collect(),
        more_symptoms: story.links.len().saturating_sub(1 + MAX_SYMPTOMS) as u32,
        part_of: story.superseded.unwrap_or_default().into(),
    }
}

/// "critical: shop/cart: restarted 7 times in 9 minutes".
pub(super) fn title(message: &Notification) -> String {
    let headline = message.incident.as_ref().map(phrases::headline);
    let headline = headline.unwrap_or_else(|| format!("incident {}", message.first_cause_id));
    let cluster =
        if message.cluster.is_empty() { String::new() } else { format!("[{}] ", message.cluster) };
    match &*message.kind {
        "opened" => format!("{cluster}{}: {headline}", message.severity),
        "changed" => format!("{cluster}{}, changed: {headline}", message.severity),
        _ if !message.part_of.is_empty() => {
            format!("{cluster}part of incident {}: {headline}", message.part_of)
        }
        _ => format!("{cluster}over: {headline}"),
    }
}
