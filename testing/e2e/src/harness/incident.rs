//! Shorthands for reading an incident.

use probelight_proto::v1::Incident;

pub trait Answer {
    fn code(&self) -> &str;
    fn reason(&self) -> &str;
    fn confidence(&self) -> &str;
    /// The subject's name.
    fn about(&self) -> &str;
    /// Whether any of its text holds these words.
    fn mentions(&self, words: &str) -> bool;
}

impl Answer for Incident {
    fn code(&self) -> &str {
        self.cause.as_ref().map_or("", |cause| &cause.code)
    }

    fn reason(&self) -> &str {
        self.cause.as_ref().map_or("", |cause| &cause.reason)
    }

    fn confidence(&self) -> &str {
        self.cause.as_ref().map_or("", |cause| &cause.confidence)
    }

    fn about(&self) -> &str {
        self.subject.as_ref().map_or("", |subject| &subject.name)
    }

    fn mentions(&self, words: &str) -> bool {
        let quoted = serde_json::Value::from(words).to_string();
        serde_json::to_string(self).is_ok_and(|text| text.contains(&quoted[1..quoted.len() - 1]))
    }
}

/// Any scenario that breaks a webhook on pods may leave a workload without them. Kubernetes' own words show that it did.
pub(super) fn is_refused_by_failing_hook(incident: &Incident) -> bool {
    (incident.code(), incident.reason()) == ("pods-refused", "webhook-fails")
        && incident.kubernetes_said.iter().any(|words| words.contains("failed calling webhook"))
}
