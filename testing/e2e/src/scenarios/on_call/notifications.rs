//! Each format, the routes, a mute that ends, and a receiver that is away.

use base64::{Engine as _, prelude::BASE64_STANDARD};
use probelight_proto::{Duration, Timestamp};

use super::crasher::crasher;
use crate::harness::prelude::*;

/// Prints a request as JSON, and fails on any field that OTLP does not define.
const DECODE: &str = "
import base64, sys
from google.protobuf.json_format import MessageToJson
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
request = ExportLogsServiceRequest.FromString(base64.b64decode(sys.stdin.read()))
size = request.ByteSize()
request.DiscardUnknownFields()
assert request.ByteSize() == size
print(MessageToJson(request))
";

pub async fn play(s: Stage) -> Result<()> {
    let own = [&s.namespace];
    let receiver = s
        .notify(json!([
            {"name": "json", "format": "json", "namespaces": own},
            {"name": "slack", "format": "slack", "namespaces": own, "logLines": true},
            {"name": "otlp", "format": "otlp", "namespaces": own},
            {"name": "elsewhere", "format": "json", "namespaces": ["no-such-namespace"]},
        ]))
        .await?;
    let told = || {
        let all = receiver.notifications("json").into_iter().filter(|it| it.kind != "changed");
        all.map(|it| format!("{} {}", it.incident.unwrap_or_default().about(), it.kind))
            .collect::<Vec<_>>()
    };
    let has_told = async |expected: &[&str]| {
        let attempt = async || {
            ensure!(told() == expected, "the receiver has {:?}", told());
            Ok(Some(()))
        };
        s.retry(&format!("{expected:?}"), attempt).await
    };
    let tomorrow = Timestamp::now() + Duration::from_secs(86_400);
    s.apply(crasher("known", &format!("app-exited until {tomorrow}"))).await?;
    s.expect("known", "app-exited").await?;
    receiver.set_away(true);
    let new = s.apply(crasher("new", &format!("oom-kiled until {tomorrow}"))).await?;
    let incident = s.expect("new", "app-exited").await?;
    let says_so =
        async || Ok(s.probelight(&["status"]).await?.contains("json: FAILING").then_some(()));
    s.retry("status to show the dead sink", says_so).await?;
    receiver.set_away(false);
    has_told(&["new opened"]).await?;

    let listed = s.probelight(&["incidents"]).await?;
    ensure!(listed.lines().any(|it| it.contains("muted") && it.contains("known")), "{listed}");
    let warnings = s.probelight(&["why", "--warnings"]).await?;
    ensure!(warnings.contains("there is no cause \"oom-kiled\""), "{warnings}");
    let pod = s.kubectl(&["describe", "pod", &s.pod("new", "there", |_| true).await?.name]).await?;
    ensure!(pod.contains(&format!("probelight why {}", incident.id)), "{pod}");

    let first = async |name: &str| {
        s.retry(name, async || Ok(receiver.received(name).first().cloned())).await
    };
    let slack = String::from_utf8(first("slack").await?.body.into())?;
    ensure!(slack.contains("out of widgets") && slack.contains("[lab]"), "{slack}");
    let python = in_repository("target/tools/python/bin/python");
    let decoded =
        run(&python, &["-c", DECODE], &BASE64_STANDARD.encode(first("otlp").await?.body)).await?;
    let record =
        serde_json::from_str::<Value>(&decoded)?["resourceLogs"][0]["scopeLogs"][0]["logRecords"]
            [0]
        .take();
    let has = |key: &str, value: &str| {
        let pair = json!({"key": key, "value": {"stringValue": value}});
        record["attributes"].as_array().is_some_and(|all| all.contains(&pair))
    };
    ensure!(record["eventName"] == "probelight.incident.opened", "{decoded}");
    ensure!(
        has("k8s.deployment.name", "new") && has("probelight.cause.code", "app-exited"),
        "{decoded}"
    );

    let soon = Timestamp::now() + Duration::from_secs(3);
    s.apply(crasher("known", &format!("app-exited until {soon}"))).await?;
    has_told(&["new opened", "known opened"]).await?;
    new.delete().await?;
    has_told(&["new opened", "known opened", "new closed"]).await?;
    let sent = format!("{:?}{decoded}", receiver.notifications("json"));
    ensure!(!sent.contains("widgets"), "log text went out unasked: {sent}");
    ensure!(receiver.received("elsewhere").is_empty(), "another namespace's sink was told");
    Ok(())
}
