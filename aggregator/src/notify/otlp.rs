//! A message as one log record of OTLP.

use opentelemetry_proto::tonic::{
    collector::logs::v1::{ExportLogsServiceRequest, ExportLogsServiceResponse},
    common::v1::{AnyValue, ArrayValue, KeyValue, any_value::Value},
    logs::v1::{LogRecord, ResourceLogs, ScopeLogs, SeverityNumber},
    resource::v1::Resource,
};
use probelight_proto::v1::Notification;
use probelight_report::{phrases, shell::shell_command, story::Parts as _};
use prost::Message as _;

use super::message::title;

/// Whether the body of a successful answer says that the one record was rejected.
pub(super) fn is_rejected(body: &[u8]) -> bool {
    let response = ExportLogsServiceResponse::decode(body).unwrap_or_default();
    response.partial_success.is_some_and(|partial| partial.rejected_log_records > 0)
}

fn string(text: &str) -> AnyValue {
    AnyValue { value: Some(Value::StringValue(text.into())) }
}

fn attribute(key: &str, value: AnyValue) -> KeyValue {
    KeyValue { key: key.into(), value: Some(value), ..Default::default() }
}

/// Leaves out what is empty.
fn attributes(pairs: &[(&str, &str)]) -> Vec<KeyValue> {
    let filled = pairs.iter().filter(|(_, value)| !value.is_empty());
    filled.map(|(key, value)| attribute(key, string(value))).collect()
}

pub(super) fn request(message: &Notification) -> Vec<u8> {
    let incident = message.incident.clone().unwrap_or_default();
    let (subject, cause) = (incident.subject(), incident.cause());
    let (fix, impact) =
        (incident.fix.clone().unwrap_or_default(), incident.impact.clone().unwrap_or_default());
    let [opened, closed] = [incident.opened, incident.closed]
        .map(|time| time.map(|time| time.to_string()).unwrap_or_default());
    // OpenTelemetry's conventions have a name for these kinds alone.
    let named =
        ["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Job", "CronJob", "Pod", "Node"];
    let object = if named.contains(&&*subject.kind) { &subject.name } else { "" };
    let mut own = attributes(&[
        ("log.record.uid", &message.id),
        ("k8s.namespace.name", &subject.namespace),
        (&format!("k8s.{}.name", subject.kind.to_lowercase()), object),
        ("k8s.container.name", &subject.container),
        ("probelight.first_cause.id", &message.first_cause_id),
        ("probelight.part_of", &message.part_of),
        ("probelight.incident.id", &incident.id),
        ("probelight.incident.severity", &message.severity),
        ("probelight.incident.opened", &opened),
        ("probelight.incident.closed", &closed),
        ("probelight.subject.kind", &subject.kind),
        ("probelight.subject.name", &subject.name),
        ("probelight.cause.code", &cause.code),
        ("probelight.cause.reason", &cause.reason),
        ("probelight.cause.confidence", &cause.confidence),
        ("probelight.cause.summary", &cause.summary),
        ("probelight.seen", &phrases::seen(&incident).join("; ")),
        ("probelight.fix.kind", incident.fix.as_ref().map_or("", |fix| fix.kind().as_str_name())),
        ("probelight.fix.summary", &fix.summary),
        ("probelight.fix.command", &shell_command(&fix.command)),
        ("probelight.log.key_line", phrases::key_line(&incident).unwrap_or_default()),
    ]);
    let headlines = message.symptoms.iter().map(|symptom| string(&phrases::headline(symptom)));
    let symptoms = Value::ArrayValue(ArrayValue { values: headlines.collect() });
    let number = |number: u64| AnyValue { value: Some(Value::IntValue(number as i64)) };
    own.extend([
        attribute("probelight.symptoms", AnyValue { value: Some(symptoms) }),
        attribute("probelight.impact.restarts", number(impact.restarts.into())),
        attribute("probelight.impact.blocked_calls", number(impact.blocked_calls)),
    ]);

    let (severity_number, severity_text) = match &*message.severity {
        _ if message.kind == "closed" => (SeverityNumber::Info, "INFO"),
        "info" => (SeverityNumber::Info, "INFO"),
        "critical" => (SeverityNumber::Error, "ERROR"),
        _ => (SeverityNumber::Warn, "WARN"),
    };
    let nanos = message.time.unwrap_or_default().as_nanos() as u64;
    let log_record = LogRecord {
        time_unix_nano: nanos,
        observed_time_unix_nano: nanos,
        severity_number: severity_number.into(),
        severity_text: severity_text.into(),
        body: Some(string(&title(message))),
        attributes: own,
        event_name: format!("probelight.incident.{}", message.kind),
        ..Default::default()
    };
    let attributes = attributes(&[
        ("service.name", "probelight"),
        ("service.version", env!("CARGO_PKG_VERSION")),
        ("k8s.cluster.name", &message.cluster),
    ]);
    let logs = ResourceLogs {
        resource: Some(Resource { attributes, ..Default::default() }),
        scope_logs: vec![ScopeLogs { log_records: vec![log_record], ..Default::default() }],
        ..Default::default()
    };
    ExportLogsServiceRequest { resource_logs: vec![logs] }.encode_to_vec()
}
