//! A message as one log record of OTLP.
//!
//! The types are the fields of opentelemetry-proto's `ExportLogsServiceRequest`, and of its response,
//! that are used here.

use probelight_proto::v1::Notification;
use probelight_report::{phrases, safe, story::Parts as _};
use prost::Message;

use super::message::title;

#[derive(Message)]
struct Request {
    #[prost(message, required, tag = "1")]
    resource_logs: ResourceLogs,
}

#[derive(Message)]
struct ResourceLogs {
    #[prost(message, required, tag = "1")]
    resource: Resource,
    #[prost(message, required, tag = "2")]
    scope_logs: ScopeLogs,
}

#[derive(Message)]
struct Resource {
    #[prost(message, repeated, tag = "1")]
    attributes: Vec<KeyValue>,
}

#[derive(Message)]
struct ScopeLogs {
    #[prost(message, required, tag = "2")]
    log_record: LogRecord,
}

#[derive(Message)]
struct LogRecord {
    #[prost(fixed64, tag = "1")]
    time_unix_nano: u64,
    #[prost(uint32, tag = "2")]
    severity_number: u32,
    #[prost(string, tag = "3")]
    severity_text: String,
    #[prost(message, required, tag = "5")]
    body: AnyValue,
    #[prost(message, repeated, tag = "6")]
    attributes: Vec<KeyValue>,
    #[prost(fixed64, tag = "11")]
    observed_time_unix_nano: u64,
    #[prost(string, tag = "12")]
    event_name: String,
}

#[derive(Message)]
struct KeyValue {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, required, tag = "2")]
    value: AnyValue,
}

/// One of its fields is set.
#[derive(Message)]
struct AnyValue {
    #[prost(string, optional, tag = "1")]
    string_value: Option<String>,
    #[prost(int64, optional, tag = "3")]
    int_value: Option<i64>,
    #[prost(message, optional, tag = "5")]
    array_value: Option<ArrayValue>,
}

#[derive(Message)]
struct ArrayValue {
    #[prost(message, repeated, tag = "1")]
    values: Vec<AnyValue>,
}

#[derive(Message)]
struct Response {
    #[prost(message, required, tag = "1")]
    partial_success: PartialSuccess,
}

#[derive(Message)]
struct PartialSuccess {
    #[prost(int64, tag = "1")]
    rejected_log_records: i64,
}

/// Whether the body of a successful answer says that the one record was rejected.
pub(super) fn is_rejected(body: &[u8]) -> bool {
    Response::decode(body).is_ok_and(|response| response.partial_success.rejected_log_records > 0)
}

fn string(text: &str) -> AnyValue {
    AnyValue { string_value: Some(text.into()), ..Default::default() }
}

/// Leaves out what is empty.
fn attributes(pairs: &[(&str, &str)]) -> Vec<KeyValue> {
    let filled = pairs.iter().filter(|(_, value)| !value.is_empty());
    filled.map(|(key, value)| KeyValue { key: key.to_string(), value: string(value) }).collect()
}

pub(super) fn request(message: &Notification) -> Vec<u8> {
    let incident = message.incident.clone().unwrap_or_default();
    let (subject, cause) = (incident.subject(), incident.cause());
    let (fix, impact) =
        (incident.fix.clone().unwrap_or_default(), incident.impact.clone().unwrap_or_default());
    let [opened, closed] = [incident.opened, incident.closed]
        .map(|it| it.map(|it| it.to_string()).unwrap_or_default());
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
        ("probelight.fix.command", &safe::shell_command(&fix.command)),
        ("probelight.log.key_line", phrases::key_line(&incident).unwrap_or_default()),
    ]);
    let values = message.symptoms.iter().map(|it| string(&phrases::headline(it))).collect();
    let symptoms = AnyValue { array_value: Some(ArrayValue { values }), ..Default::default() };
    let number = |number: u64| AnyValue { int_value: Some(number as i64), ..Default::default() };
    let more = [
        ("probelight.symptoms", symptoms),
        ("probelight.impact.restarts", number(impact.restarts.into())),
        ("probelight.impact.blocked_calls", number(impact.blocked_calls)),
    ];
    own.extend(more.map(|(key, value)| KeyValue { key: key.into(), value }));

    let (severity_number, severity_text) = match &*message.severity {
        _ if message.kind == "closed" => (9, "INFO"),
        "info" => (9, "INFO"),
        "critical" => (17, "ERROR"),
        _ => (13, "WARN"),
    };
    let nanos = message.time.unwrap_or_default().as_nanos() as u64;
    let log_record = LogRecord {
        time_unix_nano: nanos,
        observed_time_unix_nano: nanos,
        severity_number,
        severity_text: severity_text.into(),
        body: string(&title(message)),
        attributes: own,
        event_name: format!("probelight.incident.{}", message.kind),
    };
    let attributes = attributes(&[
        ("service.name", "probelight"),
        ("service.version", env!("CARGO_PKG_VERSION")),
        ("k8s.cluster.name", &message.cluster),
    ]);
    let (resource, scope_logs) = (Resource { attributes }, ScopeLogs { log_record });
    Request { resource_logs: ResourceLogs { resource, scope_logs } }.encode_to_vec()
}
