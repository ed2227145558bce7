//! The Kubernetes Events that bear on probes, restarts, starts and webhooks.

use std::sync::LazyLock;

use k8s_openapi::api::core::v1 as core;
use probelight_proto::{
    Timestamp,
    v1::{KubernetesEvent, ObjectRef, ProbeKind},
};
use regex_lite::Regex;

use crate::{ProbeSecrets, mask::compile, message, timestamp, unsigned};

const POD_REASONS: [&str; 25] = [
    "Pulling",
    "Started",
    "Unhealthy",
    "ProbeWarning",
    "Killing",
    "BackOff",
    "Failed",
    "FailedPostStartHook",
    "FailedScheduling",
    "TriggeredScaleUp",
    "NotTriggerScaleUp",
    "Nominated",
    "FailedPrepareDynamicResources",
    "FailedCreatePodContainer",
    "NetworkNotReady",
    "FailedMount",
    "FailedMapVolume",
    "FailedAttachVolume",
    "SuccessfulAttachVolume",
    "FailedCreatePodSandBox",
    "SandboxChanged",
    "Evicted",
    "Preempted",
    "Preempting",
    "TaintManagerEviction",
];
const NODE_REASONS: [&str; 3] = ["Rebooted", "SystemOOM", "NodeNotReady"];
const CLAIM_REASONS: [&str; 5] = [
    "ProvisioningFailed",
    "ExternalProvisioning",
    "Provisioning",
    "FailedBinding",
    "VolumeMismatch",
];
/// The reasons of the Events in which a CronJob is told that a run did not start.
pub const SKIPPED_RUN_REASONS: [&str; 3] = ["JobAlreadyActive", "MissSchedule", "FailedCreate"];

/// How the kubelet's own words about a dial begin. Any other output is an exec probe's.
const DIAL_OUTPUTS: [&str; 8] = [
    "Get \"",
    "dial tcp",
    "HTTP probe failed with statuscode",
    "timeout: ",
    "service unhealthy",
    "error: this server does not implement",
    "error: health rpc probe failed",
    "strconv.Atoi",
];

static WEBHOOK: LazyLock<Regex> =
    LazyLock::new(|| compile(r#"failed calling (?:admission )?webhook \\?"([^"\\]+)"#));
static PROBE: LazyLock<Regex> =
    LazyLock::new(|| compile(r"\b(?i:(liveness|readiness|startup)) probe"));
static OUTPUT: LazyLock<Regex> =
    LazyLock::new(|| compile(r"(?s)^(.*? probe (?:failed|errored|warning)[^:]*:\s*)(.*)$"));
static ECHOED_COMMAND: LazyLock<Regex> = LazyLock::new(|| {
    compile(r#"(?s)(command (?:timed out: )?|exec: )"([^\s"]*)\s.*"( timed out|: )"#)
});
static HOOK_COMMAND: LazyLock<Regex> = LazyLock::new(|| compile(r"(?s)(lifecycle hook) \(.*"));

/// Whether an Event is worth keeping.
pub fn bears_on_incidents(event: &core::Event) -> bool {
    let reason = event.reason.as_deref().unwrap_or_default();
    let words = event.message.as_deref().unwrap_or_default();
    let by_reason = match event.involved_object.kind.as_deref() {
        // Every start has one, which mostly says that the image was there already.
        Some("Pod") if reason == "Pulled" => words.starts_with("Successfully pulled"),
        Some("Pod") => POD_REASONS.contains(&reason),
        Some("Node") => NODE_REASONS.contains(&reason),
        Some("PersistentVolumeClaim") => CLAIM_REASONS.contains(&reason),
        Some("CronJob") => SKIPPED_RUN_REASONS.contains(&reason),
        _ => reason == "FailedCreate",
    };
    let is_our_own = event.reporting_component.as_deref() == Some("probelight");
    let names_a_call =
        words.contains("failed calling ") || words.contains("conversion webhook for");
    !is_our_own && is_beside_its_object(event) && (by_reason || names_a_call)
}

/// The API server lets anyone who may write Events in one namespace make them about an object in
/// another. Those about an object with no namespace are in `default` or `kube-system`.
fn is_beside_its_object(event: &core::Event) -> bool {
    let about = event.involved_object.namespace.as_deref().unwrap_or_default();
    about.is_empty() || event.metadata.namespace.as_deref().is_none_or(|own| own == about)
}

/// Whether these words quote a probe. Its output is its command's, and says nothing of any hook.
pub(crate) fn is_probe_output(words: &str) -> bool {
    OUTPUT.is_match(words)
}

/// Cuts a probe's output off the kubelet's words about it. Nothing in the words tells a dial's
/// error from an exec probe's output, which may begin alike.
pub fn withhold_probe_output(words: &mut String) {
    if let Some(parts) = OUTPUT.captures(words).filter(|parts| !parts[2].is_empty()) {
        *words = format!("{}(output withheld)", &parts[1]);
    }
}

/// What an Event says. `secrets` are those of its pod; where the pod is no longer known, an exec
/// probe's output is dropped, since nothing could find its arguments in it.
pub fn kubernetes_event(event: &core::Event, secrets: Option<&ProbeSecrets>) -> KubernetesEvent {
    let object = &event.involved_object;
    let reason = event.reason.clone().unwrap_or_default();
    let words = event.message.as_deref().unwrap_or_default();
    let probe = match PROBE.captures(words).map(|found| found[1].to_lowercase()).as_deref() {
        Some("liveness") => ProbeKind::Liveness,
        Some("readiness") => ProbeKind::Readiness,
        Some("startup") => ProbeKind::Startup,
        _ => ProbeKind::Unspecified,
    };
    let count = event.series.as_ref().and_then(|series| series.count).or(event.count);
    KubernetesEvent {
        object: Some(ObjectRef::new(
            object.kind.as_deref().unwrap_or_default(),
            object.namespace.as_deref().unwrap_or_default(),
            object.name.as_deref().unwrap_or_default(),
        )),
        reason,
        message: message(&without_probe_secrets(words, secrets)),
        count: count.map_or(1, unsigned).max(1),
        first_time: event.first_timestamp.as_ref().filter(|_| count > Some(1)).map(timestamp),
        probe: probe.into(),
        webhook: failed_webhook(words)
            .filter(|_| !is_probe_output(words))
            .unwrap_or_default()
            .into(),
        ..Default::default()
    }
}

/// The admission webhook that an error says could not be called.
pub fn failed_webhook(error: &str) -> Option<&str> {
    Some(WEBHOOK.captures(error)?.get(1)?.as_str())
}

/// The API group and the kind that an error says could not be converted.
pub fn failed_conversion(error: &str) -> Option<(&str, &str)> {
    let (api, kind) = error.split_once("conversion webhook for ")?.1.split_once(", Kind=")?;
    Some((api.split('/').next()?, kind.split(' ').next()?))
}

/// When an Event last happened.
pub fn event_time(event: &core::Event) -> Option<Timestamp> {
    let series = event.series.as_ref().and_then(|series| series.last_observed_time.as_ref());
    (series.map(|time| time.0.into()))
        .or(event.last_timestamp.as_ref().map(timestamp))
        .or(event.event_time.as_ref().map(|time| time.0.into()))
        .or(event.metadata.creation_timestamp.as_ref().map(timestamp))
}

/// The container that an Event is about, from a field path such as `spec.containers{app}`.
pub fn event_container(event: &core::Event) -> Option<&str> {
    event.involved_object.field_path.as_ref()?.split_once('{')?.1.strip_suffix('}')
}

fn without_probe_secrets(words: &str, secrets: Option<&ProbeSecrets>) -> String {
    let Some(parts) = OUTPUT.captures(words) else {
        return HOOK_COMMAND.replace(words, "$1 failed").into_owned();
    };
    // The runtime quotes a program's name, so it shows that a whole command line stood in its place.
    let shortened = if parts[2].contains("exec: \"") { "$1\"$2 …\"$3" } else { "$1\"$2\"$3" };
    let output = ECHOED_COMMAND.replace(&parts[2], shortened);
    // What follows these is the body of a reply.
    let output = output.split(", Response body:").next().unwrap_or_default();
    let is_about_a_dial = DIAL_OUTPUTS.iter().any(|start| output.starts_with(start));
    let output = if is_about_a_dial { output.lines().next().unwrap_or_default() } else { output };
    let output = match secrets {
        // The kubelet quotes a URL, whose query is masked later, and never a header.
        _ if output.starts_with("Get \"") => output.into(),
        Some(secrets) => secrets.scrub(output),
        None if is_about_a_dial => output.into(),
        None if output.starts_with("command ") && output.contains("timed out") => {
            "command timed out".into()
        }
        None => "(output not kept)".into(),
    };
    format!("{}{output}", &parts[1])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::object;

    fn said(words: &str, secrets: Option<&ProbeSecrets>) -> KubernetesEvent {
        let event = object(json!({"metadata": {}, "involvedObject": {}, "message": words}));
        kubernetes_event(&event, secrets)
    }

    #[test]
    fn an_exec_probes_arguments_leave_its_command_and_its_output() {
        let command = ["sh", "-c", "check -a sesame /tmp/healthy tk-93f1"];
        let secrets = ProbeSecrets::of(&object(json!({"metadata": {}, "spec": {"containers": [
            {"name": "app", "livenessProbe": {"exec": {"command": command}}}]}})));
        for (output, with_pod, without_pod) in [
            (
                r#"command timed out: "sh -c check "x" tk-93f1" timed out after 1s"#,
                r#"command timed out: "sh" timed out after 1s"#,
                "command timed out",
            ),
            ("/usr/lib/sesameql: sesame", "/usr/lib/sesameql: ***", "(output not kept)"),
            (
                "sesame and tk-93f1 refused for /tmp/healthy",
                "*** and *** refused for /tmp/healthy",
                "(output not kept)",
            ),
        ] {
            let whole = |output| format!("Liveness probe failed: {output}");
            assert_eq!(said(&whole(output), Some(&secrets)).message, whole(with_pod));
            assert_eq!(said(&whole(output), None).message, whole(without_pod));
        }
    }

    #[test]
    fn a_dials_words_stay_but_for_the_query_and_the_body() {
        let get = said(r#"Readiness probe failed: Get "http://10.0.0.2:80/z?k=v": EOF"#, None);
        assert_eq!(get.message, r#"Readiness probe failed: Get "http://10.0.0.2:80/z?***": EOF"#);
        assert_eq!(get.probe(), ProbeKind::Readiness);
        let warning = "Startup probe warning: Probe terminated redirects, Response body: private";
        assert!(said(warning, Some(&ProbeSecrets::default())).message.ends_with("redirects"));
    }

    #[test]
    fn a_probes_output_names_no_webhook_and_can_be_withheld() {
        let words = r#"Liveness probe failed: failed calling webhook "a.example.io": EOF"#;
        let mut said = said(words, Some(&ProbeSecrets::default()));
        assert_eq!(said.webhook, "");
        withhold_probe_output(&mut said.message);
        assert_eq!(said.message, "Liveness probe failed: (output withheld)");
    }

    #[test]
    fn an_event_about_another_namespaces_pod_is_not_kept() {
        for (written_in, is_kept) in [("bank", true), ("tenant", false)] {
            let event =
                object(json!({"metadata": {"namespace": written_in}, "reason": "Unhealthy",
                "involvedObject": {"kind": "Pod", "namespace": "bank", "name": "ledger"}}));
            assert_eq!(bears_on_incidents(&event), is_kept, "{written_in}");
        }
    }

    #[test]
    fn a_kill_names_its_probe_and_a_failed_create_its_webhook() {
        let kill = said("Container app failed liveness probe, will be restarted", None);
        assert_eq!(kill.probe(), ProbeKind::Liveness);
        let create = said(r#"Error creating: failed calling webhook "a.example.io": EOF"#, None);
        assert_eq!(create.webhook, "a.example.io");
    }
}
