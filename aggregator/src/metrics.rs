//! The Prometheus metrics that last from scrape to scrape; `gauges` has the rest. Every label here
//! has a fixed set of values.

use probelight_proto::v1::{Event, Incident, event::Detail};
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, info::Info},
    registry::Registry,
};

use crate::store::Store;

pub(crate) type Labels = Vec<(&'static str, String)>;

pub(crate) struct Metrics {
    pub(crate) registry: Registry,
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

pub(crate) fn code(incident: &Incident) -> String {
    incident.cause.as_ref().map(|cause| cause.code.clone()).unwrap_or_default()
}

fn word(constant: &str, prefix: &str) -> String {
    constant.trim_start_matches(prefix).to_lowercase()
}
