//! Prometheus metrics. Every label has a fixed set of values, or a stated cap.

use std::collections::BTreeMap;

use probelight_proto::v1::{Event, Filter, Incident, event::Detail};
use prometheus_client::{
    encoding::text,
    metrics::{counter::Counter, family::Family, gauge::Gauge, info::Info},
    registry::Registry,
};

use crate::{Hub, cluster::WatchState, lock, query, store::Store};

/// Open incidents that get a series of their own.
const MAX_INCIDENT_SERIES: usize = 200;

type Labels = Vec<(&'static str, String)>;

pub(crate) struct Metrics {
    registry: Registry,
    events: Family<[(&'static str, &'static str); 1], Counter>,
    failed_dials: Family<Labels, Counter>,
    gaps: Family<Labels, Counter>,
    lost: Family<Labels, Counter>,
    incidents: Family<Labels, Counter>,
    refusals: Family<Labels, Counter>,
    pub(crate) subscribers: Gauge,
}

impl Metrics {
    pub(crate) fn new(store: &Store) -> Self {
        let mut registry = Registry::with_prefix("probelight");
        let version = Info::new([("version", env!("CARGO_PKG_VERSION"))]);
        registry.register("build", "The aggregator's version", version);
        registry.register("store_commit_seconds", "Time per write", store.commit_seconds());
        let (events, subscribers) = (Family::default(), Gauge::default());
        registry.register("events", "Events stored", events.clone());
        registry.register("subscribers", "Open subscriptions", subscribers.clone());
        let mut counter = |name, help| {
            let family = Family::default();
            registry.register(name, help, family.clone());
            family
        };
        let metrics = Self {
            events,
            subscribers,
            failed_dials: counter("failed_dials", "Probes and webhook calls that failed"),
            gaps: counter("gaps", "Spans in which something was lost or not watched"),
            lost: counter("lost_events", "Events and kernel records that were lost"),
            incidents: counter("incidents", "Incidents opened, by their first diagnosis"),
            refusals: counter("agent_refusals", "Agents' streams that were refused"),
            registry,
        };
        // `increase()` misses the first loss unless the series was there before it.
        for reason in
            (1..).map_while(|number| probelight_proto::v1::GapReason::try_from(number).ok())
        {
            let labels = vec![("reason", word(reason.as_str_name(), "GAP_REASON_"))];
            drop((metrics.gaps.get_or_create(&labels), metrics.lost.get_or_create(&labels)));
        }
        metrics
    }

    pub(crate) fn count_event(&self, event: &Event) {
        self.events.get_or_create(&[("kind", event.kind())]).inc();
        match &event.detail {
            Some(Detail::Dial(dial)) => {
                let labels = vec![
                    ("dialer", word(dial.dialer().as_str_name(), "DIALER_")),
                    ("outcome", word(dial.outcome().as_str_name(), "OUTCOME_")),
                ];
                self.failed_dials.get_or_create(&labels).inc_by(dial.count.max(1).into());
            }
            Some(Detail::Gap(gap)) => {
                let labels = vec![("reason", word(gap.reason().as_str_name(), "GAP_REASON_"))];
                self.gaps.get_or_create(&labels).inc();
                self.lost.get_or_create(&labels).inc_by(gap.lost);
            }
            _ => {}
        }
    }

    pub(crate) fn count_incident(&self, incident: &Incident) {
        self.incidents.get_or_create(&vec![("cause", code(incident))]).inc();
    }

    pub(crate) fn count_refusal(&self, reason: &'static str) {
        self.refusals.get_or_create(&vec![("reason", reason.into())]).inc();
    }
}

/// Every metric, in the OpenMetrics text format.
pub(crate) async fn render(hub: &Hub) -> Result<String, std::fmt::Error> {
    let mut now = Gauges(Registry::with_prefix("probelight"));
    let watches =
        hub.cluster.watches().into_iter().filter(|(_, state)| *state != WatchState::Starting);
    let watches = watches
        .map(|(of, state)| (vec![("resource", of.plural())], (state == WatchState::Up).into()));
    now.family("watch_up", "Whether a resource is being watched", watches);
    let store = hub.store.status().await;
    let problems = store.as_ref().map_or(1, |store| store.problems.len() as u64);
    now.one("store_problems", "What `probelight status` finds wrong with the store", problems);
    now.one("leader", "Whether this replica diagnoses", hub.term().is_some().into());
    // What is true of the whole cluster comes from one replica, so that sums are right.
    if let (Some(_), Ok(store)) = (hub.term(), store) {
        now.one("store_bytes", "The store's size", store.bytes);
        now.one("store_max_bytes", "The size at which old events go; 0 for none", store.max_bytes);
        now.agents(hub);
        let warnings =
            tally(lock(&hub.warnings).iter().map(|warning| warning.code.clone()), "code");
        now.family("warnings", "What has not failed yet, but is close", warnings);
        let open = Filter { open_only: true, unmerged_only: true, ..Default::default() };
        now.incidents(hub.store.all_incidents(&open).await.unwrap_or_default());
    }
    let mut page = String::new();
    text::encode_registry(&mut page, &hub.metrics.registry)?;
    text::encode(&mut page, &now.0)?;
    Ok(page)
}

/// Gauges that are read afresh for each scrape, so that no series outlives its subject.
struct Gauges(Registry);

impl Gauges {
    fn one(&mut self, name: &str, help: &str, value: u64) {
        let gauge: Gauge = Gauge::default();
        gauge.set(value as i64);
        self.0.register(name, help, gauge);
    }

    fn family(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, i64)>) {
        let family = Family::<Labels, Gauge>::default();
        series.into_iter().for_each(|(labels, value)| _ = family.get_or_create(&labels).set(value));
        self.0.register(name, help, family);
    }

    fn agents(&mut self, hub: &Hub) {
        let nodes = query::coverage(hub);
        let connected = || nodes.iter().filter(|node| node.connected);
        let waiting = connected().filter_map(|node| Some(node.health.as_ref()?.unacknowledged));
        let waiting = waiting.fold(0, u64::saturating_add);
        self.one("nodes", "Nodes in the cluster", nodes.len() as u64);
        self.one("agents_connected", "Nodes whose agent is connected", connected().count() as u64);
        self.one("agent_unacknowledged_events", "Events that wait on nodes", waiting);
    }

    fn incidents(&mut self, mut open: Vec<Incident>) {
        self.family("incidents_open", "Open incidents", tally(open.iter().map(code), "cause"));
        open.sort_by_key(|incident| (!incident.caused_by.is_empty(), incident.opened));
        let series = open.into_iter().take(MAX_INCIDENT_SERIES).map(|incident| {
            let (subject, cause) =
                (incident.subject.unwrap_or_default(), incident.cause.unwrap_or_default());
            let labels = vec![
                ("incident", incident.id),
                ("namespace", subject.namespace),
                ("kind", subject.kind),
                ("name", subject.name),
                ("container", subject.container),
                ("cause", cause.code),
                ("confidence", cause.confidence),
                ("first_cause", incident.caused_by.is_empty().to_string()),
            ];
            (labels, 1)
        });
        self.family("incident_open", "An open incident; at most 200, first causes first", series);
    }
}

fn tally(values: impl Iterator<Item = String>, label: &'static str) -> BTreeMap<Labels, i64> {
    let mut counts = BTreeMap::new();
    values.for_each(|value| *counts.entry(vec![(label, value)]).or_default() += 1);
    counts
}

fn code(incident: &Incident) -> String {
    incident.cause.as_ref().map(|cause| cause.code.clone()).unwrap_or_default()
}

fn word(constant: &str, prefix: &str) -> String {
    constant.trim_start_matches(prefix).to_lowercase()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[tokio::test]
    async fn a_storm_gets_a_bounded_number_of_series_with_the_first_cause_among_them() {
        let dir = tempfile::tempdir().unwrap();
        let hub = Hub::new(Store::open_sqlite(dir.path(), Default::default()).await.unwrap());
        let incidents = (0..=MAX_INCIDENT_SERIES).rev().map(|n| {
            let caused_by = if n == 0 { "" } else { "0" };
            let (subject, cause) = (json!({"name": "a\"b"}), json!({"code": "unknown"}));
            let id = n.to_string();
            from_value(json!({"id": id, "causedBy": caused_by, "subject": subject, "cause": cause}))
        });
        let term = hub.store.lead().await;
        hub.store.save_incidents(term, incidents.flatten().collect(), 0).await.unwrap();
        assert!(!render(&hub).await.unwrap().contains("incident_open"), "only the leader says");

        hub.set_term(Some(term));
        let page = render(&hub).await.unwrap();
        assert_eq!(page.matches("probelight_incident_open{").count(), MAX_INCIDENT_SERIES);
        for line in [
            r#"incident_open{incident="0",namespace="",kind="",name="a\"b","#,
            r#"probelight_incidents_open{cause="unknown"} 201"#,
            r#"probelight_lost_events_total{reason="spool_full"} 0"#,
        ] {
            assert!(page.contains(line), "{line}");
        }
    }
}
