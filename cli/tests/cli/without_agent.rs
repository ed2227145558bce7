//! `why` and `export` where only the API server answers.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::{
    mock,
    support::{Ran, run_with},
};

const THEN: &str = "2026-03-01T14:00:00Z";
pub const ERROR: &str = r#"Internal error occurred: failed calling webhook "pods.gate.example.io": failed to call webhook: Post "https://gate.mine.svc:443/validate?timeout=10s": no endpoints available for service "gate""#;

/// Namespace `mine`, whose Deployment `gate` lacks a Secret and is behind a Service.
pub fn objects(plural: &str) -> Vec<Value> {
    let labels = json!({"app": "gate"});
    let metadata = |name: &str| json!({"namespace": "mine", "name": name, "uid": name, "creationTimestamp": THEN, "labels": labels});
    let spec = json!({"nodeName": "rack7", "containers": [{"name": "app", "image": "gate:1"}]});
    vec![match plural {
        "deployments" => json!({
            "metadata": metadata("gate"),
            "spec": {"replicas": 1, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}},
        }),
        "services" => json!({
            "metadata": metadata("gate"),
            "spec": {"selector": labels, "ports": [{"port": 443}]},
        }),
        "pods" => {
            let mut metadata = metadata("gate-7d9c-x1");
            metadata["labels"]["pod-template-hash"] = "7d9c".into();
            metadata["ownerReferences"] = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "gate-7d9c", "uid": "set", "controller": true}]);
            let waiting = json!({"reason": "CreateContainerConfigError", "message": "secret \"db\" not found"});
            let status = json!({"name": "app", "image": "gate:1", "imageID": "", "ready": false, "restartCount": 0, "state": {"waiting": waiting}});
            json!({"metadata": metadata, "spec": spec, "status": {"phase": "Pending", "containerStatuses": [status]}})
        }
        _ => return Vec::new(),
    }]
}

/// Runs a command as a user who may read these paths. Returns the paths that it asked for, too.
fn ask(line: &str, stdin: &str, may_read: fn(&str) -> bool) -> (Ran, Vec<String>) {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let noted = asked.clone();
    let config = mock::api_server(move |url| {
        noted.lock().unwrap().push(url.to_owned());
        let (path, query) = url.split_once('?').unwrap_or((url, ""));
        let is_other = query.contains("aggregator")
            || query.contains("metadata.name") && !query.contains("gate");
        let items = if is_other { Vec::new() } else { objects(path.rsplit('/').next().unwrap()) };
        if may_read(path) {
            (200, json!({"metadata": {}, "items": items}))
        } else {
            mock::forbidden()
        }
    });
    let ran = run_with(&format!("{line} --kubeconfig {}", config.path().display()), stdin);
    let asked = asked.lock().unwrap().clone();
    (ran, asked)
}

fn anything(_: &str) -> bool {
    true
}

fn one_namespace(path: &str) -> bool {
    path.contains("/namespaces/mine/")
}

fn codes(ran: &Ran) -> Vec<String> {
    ran.objects().iter().map(|it| it["cause"]["code"].as_str().unwrap().into()).collect()
}

#[test]
fn with_no_aggregator_the_api_server_answers_and_it_says_so() {
    for line in ["why deploy/gate", "why gate", "why pod/gate-7d9c-x1", "why"] {
        let (ran, _) = ask(&format!("{line} -o json"), "", anything);
        assert_eq!(codes(&ran), ["container-config-error"], "{line}: {ran:?}");
        assert!(ran.code == 0 && ran.err.contains("Read from the API server"), "{ran:?}");
    }
}

#[test]
fn a_question_about_one_workload_lists_no_other_pods() {
    let (_, asked) = ask("why deploy/gate --source api-server", "", anything);
    let pods: Vec<_> = asked.iter().filter(|url| url.contains("/pods")).collect();
    assert!(pods.len() == 1 && pods[0].contains("labelSelector=app%3Dgate"), "{asked:#?}");
    assert!(asked.iter().all(|url| one_namespace(url) || url.contains("rack7")), "{asked:#?}");
}

#[test]
fn a_user_of_one_namespace_gets_the_cause_and_is_told_what_was_not_read() {
    let (ran, _) = ask("why - -o json", ERROR, one_namespace);
    assert_eq!(codes(&ran), ["no-ready-endpoints", "container-config-error"], "{ran:?}");
    let spots = ran.objects()[0]["blindSpots"].to_string();
    for words in ["You may not list", "validatingwebhookconfigurations", "The agent would add"] {
        assert!(spots.contains(words), "{words:?} in {spots}");
    }
    ask("why", "", |_| false).0.assert_failed("you may not list pods in namespace mine");
}

#[test]
fn a_service_that_could_not_be_read_is_not_said_to_be_missing() {
    let (ran, _) = ask("why - -o json", &ERROR.replace("gate.mine", "gate.theirs"), one_namespace);
    assert_eq!(codes(&ran), ["no-ready-endpoints"], "{ran:?}");
    assert!(format!("{ran:?}").contains("in namespace theirs"), "{ran:?}");
}

#[test]
fn an_errors_own_words_give_its_cause_to_a_user_who_may_read_nothing_of_it() {
    let theirs = ERROR.replace("gate.mine", "gate.theirs");
    let missing =
        theirs.replace("no endpoints available for service \"gate\"", "service \"gate\" not found");
    assert_eq!(codes(&ask("why - -o json", &missing, one_namespace).0), ["service-missing"]);
    let html = format!("{}couldn't get version/kind", theirs.split("Post").next().unwrap());
    let (ran, _) = ask("why -", &html, one_namespace);
    assert!(ran.out.contains("malformed-review") && !ran.out.contains("URL"), "{ran:?}");
}

#[test]
fn a_flag_insists_on_either_source() {
    ask("why --source aggregator", "", anything).0.assert_failed("found no aggregator");
    ask("events --source api-server", "", anything).0.assert_failed("`why` and `export`");
}

#[test]
fn its_export_replays_to_the_same_cause() {
    let (exported, _) = ask("export deploy/gate --format json", "", anything);
    let events: Vec<_> = exported.out.lines().filter(|it| !it.contains("\"incident\":{")).collect();
    let replayed = run_with("why --from - -o json", events.join("\n"));
    assert_eq!(codes(&replayed), ["container-config-error"], "{exported:?}");
}
