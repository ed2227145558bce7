//! The metrics that are read off the aggregator's state at each scrape.

use std::{cmp::Reverse, collections::BTreeMap, sync::atomic::AtomicU64};

use probelight_diagnosis::program_text;
use probelight_proto::v1::{AgentState, Filter, Incident, SinkStatus, WebhookRow};
use probelight_report::{
    safe,
    story::{Index, Parts as _, severity_rank},
    words,
};
use prometheus_client::{
    encoding::text,
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::{
    cluster::WatchState,
    lock,
    metrics::{Labels, code},
    mutes, query,
    state::State,
};

/// Open incidents that get a series of their own.
const MAX_INCIDENT_SERIES: usize = 200;
const MAX_SUMMARY_CHARACTERS: usize = 400;

/// Every metric, in the OpenMetrics text format.
pub(crate) async fn render(state: &State) -> Result<String, std::fmt::Error> {
    let mut now = Gauges(Registry::with_prefix("probelight"));
    let watches =
        state.cluster.watches().into_iter().filter(|(_, state)| *state != WatchState::Starting);
    let watches = watches
        .map(|(of, state)| (vec![("resource", of.plural())], (state == WatchState::Up).into()));
    now.family("watch_up", "Whether a resource is being watched", watches);
    let store = state.store.status().await;
    let problems = store.as_ref().map_or(1, |store| store.problems.len() as u64);
    now.one("store_problems", "What `probelight status` finds wrong with the store", problems);
    now.one("leader", "Whether this replica diagnoses", state.term().is_some().into());
    // What is true of the whole cluster comes from one replica, so that sums are right.
    if let (Some(_), Ok(store)) = (state.term(), store) {
        now.one("store_bytes", "The store's size", store.bytes);
        now.one("store_max_bytes", "The size at which old events go; 0 for none", store.max_bytes);
        now.agents(state);
        let warnings =
            tally(lock(&state.warnings).iter().map(|warning| warning.code.clone()), "code");
        now.family("warnings", "What has not failed yet, but is close", warnings);
        let open = Filter { open_only: true, unmerged_only: true, ..Default::default() };
        let mut open = state.store.all_incidents(&open).await.unwrap_or_default();
        for incident in &mut open {
            mutes::mark(state, incident).await;
            // Metrics travel on to dashboards and pagers, whose readers may not read logs.
            program_text::withhold(incident);
        }
        now.incidents(&open);
        now.sinks(&lock(&state.sinks).values().collect::<Vec<_>>());
        now.webhooks(&lock(&state.webhooks));
    }
    let mut page = String::new();
    text::encode_registry(&mut page, &state.metrics.registry)?;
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

    fn agents(&mut self, state: &State) {
        let nodes = query::coverage(state);
        let connected = || nodes.iter().filter(|node| node.connected);
        let waiting = connected().filter_map(|node| Some(node.health.as_ref()?.unacknowledged));
        let waiting = waiting.fold(0, u64::saturating_add);
        let wanted = state.cluster.agents_wanted().map_or(nodes.len() as u64, u64::from);
        self.one("nodes", "Nodes that should run an agent", wanted);
        self.one("agents_connected", "Nodes whose agent is connected", connected().count() as u64);
        self.one("agent_unacknowledged_events", "Events that wait on nodes", waiting);
        let mut blind = BTreeMap::<Labels, i64>::new();
        let states = connected().filter_map(|node| node.health.as_ref()?.state.as_ref());
        for (reason, holds) in states.flat_map(AgentState::blindness) {
            *blind.entry(vec![("reason", reason.into())]).or_default() += i64::from(holds);
        }
        self.family("agents_blind", "Connected agents that miss what runs on their node", blind);
    }

    fn incidents(&mut self, open: &[Incident]) {
        self.family("incidents_open", "Open incidents", tally(open.iter().map(code), "cause"));
        let index = Index::new(open);
        let worst: BTreeMap<_, _> =
            index.stories(open).iter().map(|story| (&story.first().id, story.severity())).collect();
        // A first cause is as severe as the worst that it leads to.
        let severity =
            |it: &Incident| worst.get(&it.id).map_or(it.severity.clone(), |it| it.to_string());
        let mut open: Vec<_> = open.iter().collect();
        open.sort_by_cached_key(|it| {
            (
                !it.caused_by.is_empty(),
                it.muted_until.is_some(),
                Reverse(severity_rank(&severity(it))),
                it.opened,
            )
        });
        open.truncate(MAX_INCIDENT_SERIES);
        let series = open.iter().map(|incident| {
            let (subject, cause) = (incident.subject().clone(), incident.cause().clone());
            let labels = vec![
                ("incident", incident.id.clone()),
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
        // Apart from the series above, which would otherwise start anew whenever one of these changes.
        let details = open.iter().map(|incident| {
            let summary =
                words::shorten(&safe::plain(&incident.cause().summary), MAX_SUMMARY_CHARACTERS);
            let labels = vec![
                ("incident", incident.id.clone()),
                ("severity", severity(incident)),
                ("muted", incident.muted_until.is_some().to_string()),
                ("summary", summary),
            ];
            (labels, 1)
        });
        self.family(
            "incident_details",
            "The severity, mute and summary of each `incident_open`",
            details,
        );
    }

    fn sinks(&mut self, sinks: &[&SinkStatus]) {
        let mut family = |name, help, value: fn(&SinkStatus) -> i64| {
            self.family(
                name,
                help,
                sinks.iter().map(|it| (vec![("sink", it.name.clone())], value(it))),
            );
        };
        family("sink_failing", "Whether a message to a sink is failing", |it| {
            it.failing_since.is_some().into()
        });
        family("sink_waiting", "Messages that are due and not delivered", |it| it.waiting.into());
        family("sink_dropped", "First causes that a sink was never told of", |it| {
            it.dropped as i64
        });
        family("sink_refused", "Messages that a sink refused for good", |sink| sink.refused as i64);
    }

    fn webhooks(&mut self, rows: &[WebhookRow]) {
        let mut family = |name, help, value: fn(&WebhookRow) -> Option<f64>| {
            let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
            for (row, value) in rows.iter().filter_map(|row| Some((row, value(row)?))) {
                let hook = row.hook.clone().unwrap_or_default();
                let (service, configuration) =
                    (hook.service.unwrap_or_default(), hook.configuration.unwrap_or_default());
                let labels = vec![
                    ("webhook", hook.name),
                    ("kind", configuration.kind),
                    ("configuration", configuration.name),
                    ("namespace", service.namespace),
                    ("backend", service.name),
                ];
                family.get_or_create(&labels).set(value);
            }
            self.0.register(name, help, family);
        };
        family("webhook_ready_replicas", "Ready endpoints of a hook's Service", |it| {
            it.ready_replicas.map(f64::from)
        });
        family("webhook_fails_open", "Whether its failurePolicy is Ignore", |it| {
            Some(u8::from(it.hook.as_ref()?.fails_open).into())
        });
        family("webhook_timeout_seconds", "How long the API server waits for it", |it| {
            Some(it.hook.as_ref()?.timeout_seconds.into()).filter(|seconds| *seconds > 0.0)
        });
        family("webhook_recent_calls", "Calls in the last 15 minutes", |it| Some(it.calls as f64));
        family("webhook_recent_errors", "Calls that failed in the last 15 minutes", |it| {
            Some(it.errors as f64)
        });
        family("webhook_recent_p99_seconds", "Latency in the last 15 minutes", |it| {
            Some(it.latency?.p99?.as_secs_f64())
        });
        family(
            "webhook_certificate_expiry_timestamp_seconds",
            "When the certificate that it is served expires",
            |it| Some(it.certificate_expires?.seconds as f64),
        );
    }
}

fn tally(values: impl Iterator<Item = String>, label: &'static str) -> BTreeMap<Labels, i64> {
    let mut counts = BTreeMap::new();
    values.for_each(|value| *counts.entry(vec![(label, value)]).or_default() += 1);
    counts
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::store::Store;

    #[tokio::test]
    async fn a_storm_gets_a_bounded_number_of_series_with_the_first_cause_among_them() {
        let dir = tempfile::tempdir().unwrap();
        let state = State::new(Store::open_sqlite(dir.path(), Default::default()).await.unwrap());
        let incidents = (0..=MAX_INCIDENT_SERIES).rev().map(|n| {
            let caused_by = if n == 0 { "" } else { "0" };
            let (subject, cause) = (json!({"name": "a\"b"}), json!({"code": "unknown"}));
            let id = n.to_string();
            from_value(json!({"id": id, "causedBy": caused_by, "subject": subject, "cause": cause}))
        });
        let term = state.store.lead().await;
        state.store.save_incidents(term, incidents.flatten().collect(), 0).await.unwrap();
        assert!(!render(&state).await.unwrap().contains("incident_open"), "only the leader says");

        state.set_term(Some(term));
        let page = render(&state).await.unwrap();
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
