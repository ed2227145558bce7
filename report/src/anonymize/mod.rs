//! Replaces names and addresses in an export, the same way throughout, and drops log lines.
//!
//! It walks the protobuf schema, and a string field that is not listed here counts as a name. So a
//! field added later is hidden until someone decides otherwise.

mod aliases;
mod schema;

use probelight_proto::v1::ExportHeader;
use serde_json::Value;

use self::{aliases::Aliases, schema::Schema};
use crate::export::Item;

/// Fields that hold only fixed words of probelight's, Kubernetes' or the kernel's.
const KEPT: &[&str] = &[
    "Availability.reason",
    "Cause.code",
    "Cause.confidence",
    "Cause.reason",
    "CauseCount.code",
    "CauseCount.reason",
    "ClaimState.phase",
    "ClaimState.request",
    "ContainerState.waitingReason",
    "Dial.tlsVersion",
    "FailedCall.call",
    "FailedCall.error",
    "HookCounters.blocked",
    "HookCounters.statuses",
    "HookRule.operations",
    "Incident.ending",
    "Incident.severity",
    "KubernetesEvent.reason",
    "LabelRequirement.operator",
    "Mount.kind",
    "NodeState.pressures",
    "NodeState.reason",
    "OutboundFailure.error",
    "PacketDrop.reason",
    "Pod.restartPolicy",
    "PodState.phase",
    "PodState.reason",
    "ServiceState.type",
    "Termination.reason",
    "Warning.code",
    "WorkloadStatus.failureReason",
];

/// Identifiers. There are too many to remember, so they are hashed with a key that is thrown away.
const HASHED: &[&str] = &[
    "AgentState.bootId",
    "AgentState.previousBootId",
    "CallTarget.backendPodUid",
    "Certificate.fingerprint",
    "ContainerState.containerId",
    "Endpoint.podUid",
    "Event.containerId",
    "Event.id",
    "Incident.eventIds",
    "Listener.containerId",
    "NodeState.bootId",
    "NodeState.previousBootId",
    "Pod.uid",
];

/// Names of objects, which are replaced even where they are common words.
const NAMES: &[&str] = &[
    "Container.name",
    "Event.container",
    "Event.node",
    "ObjectRef.name",
    "ObjectRef.namespace",
    "Pod.name",
    "Pod.namespace",
    "Subject.container",
    "Subject.name",
    "Subject.namespace",
];

/// probelight's own sentences. Only `a/b` names in them go, and those that other fields hold.
const PROSE: &[&str] = &[
    "AgentState.blindSpots",
    "Cause.summary",
    "Evidence.text",
    "Fix.command",
    "Fix.risk",
    "Fix.summary",
    "Gap.detail",
    "Hook.caBundleError",
    "Impact.notes",
    "Incident.amplifiers",
    "Incident.blindSpots",
    "Incident.hiddenCause",
    "Incident.recovery",
    "Incident.ruledOut",
    "Incident.symptom",
    "Warning.summary",
];

/// Show it every item with [`Self::learn`] first, and then each again with [`Self::hide`].
///
/// Its memory grows with the number of distinct names, not of events.
#[derive(Default)]
pub struct Anonymizer {
    schema: Schema,
    aliases: Aliases,
}

impl Anonymizer {
    /// Notes the names in an item.
    pub fn learn(&mut self, item: &Item) -> serde_json::Result<()> {
        let (message, mut json) = without_logs(item.clone())?;
        self.learn_in(message, &mut json);
        Ok(())
    }

    /// The item with its names replaced.
    pub fn hide(&mut self, item: Item) -> serde_json::Result<Item> {
        let (message, mut json) = without_logs(item)?;
        self.hide_in(message, &mut json);
        Ok(match message {
            "Incident" => Item::Incident(serde_json::from_value(json)?),
            _ => Item::Event(serde_json::from_value(json)?),
        })
    }

    /// Notes the names in the JSON of a message that holds no log lines, such as "WorkloadRow".
    pub fn learn_in(&mut self, message: &str, json: &mut Value) {
        self.schema.each_string(message, json, &mut |field, text| {
            if NAMES.contains(&field) {
                self.aliases.learn_name(text, noun(field));
            } else if PROSE.contains(&field) {
                mentions(text).for_each(|name| self.aliases.learn(name, "name"));
            } else if !KEPT.contains(&field) && !HASHED.contains(&field) {
                self.aliases.learn(text, noun(field));
            }
        });
    }

    /// Replaces the names in such a message.
    pub fn hide_in(&mut self, message: &str, json: &mut Value) {
        self.schema.each_string(message, json, &mut |field, text| {
            if HASHED.contains(&field) {
                *text = self.aliases.hash(text);
            } else if !KEPT.contains(&field) {
                *text = self.aliases.replace(text);
            }
        });
    }

    /// Text of unknown origin, with every word replaced that is not one of Kubernetes'.
    pub fn hide_words(&mut self, text: &str) -> String {
        self.aliases.learn(text, "word");
        self.aliases.replace(text)
    }

    /// Text with each alias turned back into its name, for a reader who asks on about what they saw.
    pub fn reveal(&self, text: &str) -> String {
        self.aliases.restore(text)
    }

    /// The header, marked as anonymized.
    pub fn hide_header(&mut self, header: ExportHeader) -> ExportHeader {
        self.aliases.learn(&header.node, "node");
        self.aliases.learn(&header.incident_id, "incident");
        ExportHeader {
            anonymized: true,
            incident_id: self.aliases.replace(&header.incident_id),
            node: self.aliases.replace(&header.node),
            ..header
        }
    }
}

/// Each "namespace/name", "kind/name" and path. The export may hold no event that has it.
fn mentions(sentence: &str) -> impl Iterator<Item = &str> {
    let in_name = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-./".contains(c);
    let words = sentence.split(' ').map(|word| word.trim_matches(['(', ')', ',', ';', ':', '"']));
    words.filter(move |word| {
        word.starts_with('/') || word.contains('/') && word.chars().all(in_name)
    })
}

fn without_logs(item: Item) -> serde_json::Result<(&'static str, Value)> {
    Ok(match item {
        Item::Incident(mut incident) => {
            incident.log = None;
            // The export may hold no event from which such a path or name could be learnt.
            incident.seen.retain(|line| !line.quotes_program);
            incident.evidence.retain(|line| !line.quotes_program);
            ("Incident", serde_json::to_value(incident)?)
        }
        Item::Event(mut event) => {
            event.withhold_log_lines();
            ("Event", serde_json::to_value(event)?)
        }
    })
}

/// What the aliases for a field's words are called, so that the result can still be read.
fn noun(field: &str) -> &'static str {
    match field.split_once('.').unwrap_or_default() {
        ("Incident", "id" | "causedBy" | "mergedInto")
        | (_, "incidentId" | "latestIncident" | "worstIncident") => "incident",
        (_, "namespace") => "namespace",
        (_, "node" | "nodes") => "node",
        ("Pod", "name") | (_, "pod" | "pods") => "pod",
        ("Container" | "ContainerState", "name") | (_, "container") => "container",
        ("Hook", "name") | (_, "webhook" | "webhooks" | "apiServices") => "hook",
        (_, "message" | "waitingMessage" | "kubernetesSaid" | "startError") => "word",
        _ => "name",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_that_only_a_sentence_names_is_hidden() {
        let amplifiers = vec!["HTTP/2 admitted Pod acme/payroll, and job/ledger.".into()];
        let incident = probelight_proto::v1::Incident { amplifiers, ..Default::default() };
        let (item, mut anonymizer) = (Item::Incident(incident.into()), Anonymizer::default());
        anonymizer.learn(&item).unwrap();
        let Item::Incident(hidden) = anonymizer.hide(item).unwrap() else { panic!() };
        assert_eq!(hidden.amplifiers, ["HTTP/2 admitted Pod name-1/name-2, and job/name-3."]);
    }

    #[test]
    fn a_path_that_only_a_sentence_holds_is_hidden() {
        let amplifiers = vec!["The program needs /data/Payroll/smith.csv, which is gone.".into()];
        let incident = probelight_proto::v1::Incident { amplifiers, ..Default::default() };
        let (item, mut anonymizer) = (Item::Incident(incident.into()), Anonymizer::default());
        anonymizer.learn(&item).unwrap();
        let hidden = format!("{:?}", anonymizer.hide(item).unwrap());
        assert!(!hidden.contains("Payroll") && !hidden.contains("smith"), "{hidden}");
    }

    #[test]
    fn every_listed_field_is_a_field_of_the_schema() {
        let schema = Schema::default();
        for field in [KEPT, HASHED, NAMES, PROSE].concat() {
            assert!(schema.has(field), "{field}");
        }
    }
}
