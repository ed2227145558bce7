//! Brings what an earlier release wrote to today's form.
//!
//! It runs wherever such data comes in: when a store is opened, when an export is read, and when an
//! agent sends events, which may have waited in its spool through an upgrade. No other code needs to
//! know of an earlier form.
//!
//! Nothing says which release wrote a message, so each step looks for a field that is missing. What
//! today's code writes must therefore have all of these fields.

use std::{collections::HashSet, sync::LazyLock};

use regex_lite::Regex;

use crate::v1::{Event, Incident, Mentions, NodeState, ObjectRef, Period, event::Detail};

impl NodeState {
    /// The reason of a node that is not ready, where Kubernetes' own is not known.
    pub const NO_REASON: &str = "NodeStatusNotRecorded";
}

/// A message that is stored or exported.
pub trait Upgrade {
    /// Fills in what an earlier release left out. It changes nothing in a message of today's form.
    fn upgrade(&mut self);
}

impl Upgrade for Event {
    fn upgrade(&mut self) {
        match &mut self.detail {
            // The first release did not time log lines, and took each to bear on the exit.
            Some(Detail::Exit(exit)) if !exit.log_lines.is_empty() => {
                exit.recent_log_lines.get_or_insert(exit.log_lines.len() as u32);
            }
            Some(Detail::NodeState(node))
                if !node.ready && !node.deleted && node.reason.is_empty() =>
            {
                node.reason = NodeState::NO_REASON.into();
            }
            _ => {}
        }
    }
}

impl Upgrade for Incident {
    fn upgrade(&mut self) {
        if self.severity.is_empty() {
            self.severity = "warning".into();
        }
        let periods = &mut self.impact.get_or_insert_default().periods;
        if periods.is_empty() {
            periods.push(Period { start: self.opened, end: self.closed });
        }
        for line in &mut self.evidence {
            line.quotes_program |= tells_of_failed_path(&line.text);
        }
        if self.mentions.is_none() {
            self.mentions = Some(Mentions { objects: named_in_sentences(self) });
        }
    }
}

/// Whether a line of evidence is like "openat(/etc/key) failed with ENOENT", which no release marked.
fn tells_of_failed_path(text: &str) -> bool {
    let object = text.rsplit_once(") failed with ").and_then(|(call, _)| call.split_once('('));
    object.is_some_and(|(_, object)| {
        let is_port = object.strip_prefix("port ").is_some_and(|port| port.parse::<u16>().is_ok());
        !object.is_empty() && !is_port
    })
}

/// The objects that an incident's sentences name as "Kind namespace/name", each once.
fn named_in_sentences(incident: &Incident) -> Vec<ObjectRef> {
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"([A-Z][A-Za-z0-9]*) ([a-z0-9-]+)/([a-z0-9.-]*[a-z0-9-])").expect("it is valid")
    });
    let fixes = incident.fix.iter().chain(&incident.mitigation);
    let sentences = [&incident.symptom, &incident.recovery]
        .into_iter()
        .chain(incident.cause.iter().map(|cause| &cause.summary))
        .chain(incident.evidence.iter().map(|line| &line.text))
        .chain(incident.impact.iter().flat_map(|impact| &impact.notes))
        .chain(&incident.ruled_out)
        .chain(&incident.amplifiers)
        .chain(&incident.blind_spots)
        .chain(fixes.flat_map(|fix| [&fix.summary, &fix.risk]));
    let mut seen = HashSet::new();
    sentences
        .flat_map(|sentence| NAME.captures_iter(sentence))
        .map(|name| ObjectRef::new(&name[1], &name[2], &name[3]))
        .filter(|object| seen.insert(object.clone()))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde::{Serialize, de::DeserializeOwned};
    use serde_json::{Value, from_value, json};

    use super::*;

    /// Also checks that a second upgrade changes nothing.
    fn upgraded<M: Upgrade + Serialize + DeserializeOwned>(message: &Value) -> Value {
        let mut message: M = from_value(message.clone()).unwrap();
        message.upgrade();
        let once = json!(message);
        message.upgrade();
        assert_eq!(json!(message), once);
        once
    }

    #[test]
    fn an_old_incident_gains_a_severity_a_period_and_its_mentions() {
        let (opened, closed) = ("2026-01-01T10:00:00Z", "2026-01-01T10:05:00Z");
        let old = json!({"opened": opened, "closed": closed,
            "cause": {"summary": "Did you mean Service bank/db?"},
            "fix": {"summary": "name Service bank/db in deployment/cart"},
            "kubernetesSaid": ["Pod quoted/only is not ours to say"]});
        let new = upgraded::<Incident>(&old);
        assert_eq!(new["severity"], "warning");
        assert_eq!(new["impact"]["periods"], json!([{"start": opened, "end": closed}]));
        let database = json!({"kind": "Service", "namespace": "bank", "name": "db"});
        assert_eq!(new["mentions"]["objects"], json!([database]));
    }

    #[test]
    fn an_incident_of_todays_form_is_untouched() {
        let incident = json!({"symptom": "Service bank/db fails", "mentions": {}, "severity": "info",
            "impact": {"periods": [{"start": "2026-01-01T10:00:00Z"}]}});
        assert_eq!(upgraded::<Incident>(&incident), incident);
    }

    #[test]
    fn old_events_gain_what_they_lack() {
        for (old, new) in [
            (
                json!({"exit": {"logLines": ["a", "b"]}}),
                json!({"exit": {"logLines": ["a", "b"], "recentLogLines": 2}}),
            ),
            (json!({"nodeState": {}}), json!({"nodeState": {"reason": NodeState::NO_REASON}})),
        ] {
            assert_eq!(upgraded::<Event>(&old), new);
        }
    }

    #[test]
    fn events_of_todays_form_are_untouched() {
        for event in [
            json!({"exit": {"logLines": ["long ago"], "recentLogLines": 0}}),
            json!({"nodeState": {"ready": true}}),
            json!({"nodeState": {"deleted": true}}),
            json!({"nodeState": {"reason": "KubeletNotReady"}}),
        ] {
            assert_eq!(upgraded::<Event>(&event), event);
        }
    }
}
