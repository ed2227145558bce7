//! What a sink is told of, and how often.

use probelight_proto::{Duration, v1::Incident};
use probelight_report::story::{Parts as _, severity_rank};

#[derive(Clone, Debug, Default)]
pub(crate) struct Route {
    pub(super) name: String,
    /// Empty for all. Otherwise it is shown what a reader of only these would be.
    pub(super) namespaces: Vec<String>,
    /// A first cause whose chain stays below this is not opened.
    pub(super) min_severity: String,
    pub(super) log_lines: bool,
    /// The sink pages nobody, so every incident gets its own messages, even a symptom or a muted
    /// one, and a change of pods is sent too.
    pub(super) is_per_incident: bool,
    /// How long an opening or a change waits before it is sent, so that its cause can show.
    pub(super) group_wait: Duration,
    /// How often an open incident is sent again though it has not changed.
    pub(super) repeat: Option<Duration>,
    pub(super) per_second: usize,
}

impl Route {
    /// The name of the sink that writes Kubernetes Events.
    pub(super) const EVENTS: &str = "kubernetes-events";

    pub(super) fn covers(&self, namespace: &str) -> bool {
        self.namespaces.is_empty() || self.namespaces.iter().any(|own| own == namespace)
    }

    /// A storm is in no namespace, so for a sink with namespaces its members stand in for it.
    pub(super) fn shows(&self, incident: &Incident) -> bool {
        let stands =
            incident.merged_into.is_empty() || incident.in_storm && !self.namespaces.is_empty();
        stands && !incident.withdrawn && self.covers(&incident.subject().namespace)
    }

    pub(super) fn is_severe(&self, severity: &str) -> bool {
        severity_rank(severity) >= severity_rank(&self.min_severity)
    }
}
