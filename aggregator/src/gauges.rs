//! The metrics that are read off the aggregator's state at each scrape.

use std::collections::BTreeMap;

use probelight_proto::v1::{AgentState, Filter, Incident};
use prometheus_client::{
    encoding::text,
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::{
    cluster::WatchState,
    lock,
    metrics::{Labels, code},
    query,
    state::State,
};

/// Open incidents that get a series of their own.
const MAX_INCIDENT_SERIES: usize = 200;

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
        now.incidents(state.store.all_incidents(&open).await.unwrap_or_default());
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
        self.one("nodes", "Nodes in the cluster", nodes.len() as u64);
        self.one("agents_connected", "Nodes whose agent is connected", connected().count() as u64);
        self.one("agent_unacknowledged_events", "Events that wait on nodes", waiting);
        let mut blind = BTreeMap::<Labels, i64>::new();
        let states = connected().filter_map(|node| node.health.as_ref()?.state.as_ref());
        for (reason, holds) in states.flat_map(AgentState::blindness) {
            *blind.entry(vec![("reason", reason.into())]).or_default() += i64::from(holds);
        }
        self.family("agents_blind", "Connected agents that miss what runs on their node", blind);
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
