//! `probes` and `events` never call a probe passed unless its verdict was seen.

use serde_json::{Value, json};

use crate::support::Cluster;

fn event(protocol: &str, minute: u32, kind: &str, detail: Value) -> Value {
    let probe = json!({"kind": "PROBE_KIND_READINESS", "protocol": format!("PROTOCOL_{protocol}"), "port": 80,
        "timeoutSeconds": 1, "periodSeconds": 10, "failureThreshold": 3});
    let pod = json!({"uid": "u", "name": "cart-1", "namespace": "shop", "containers": [{"name": "app", "probes": [probe]}]});
    json!({"id": format!("{kind}-{minute}"), "time": format!("2026-03-01T14:0{minute}:00Z"), "namespace": "shop",
        "pod": pod, "container": "app", "containerId": "c", kind: detail})
}

/// Thirty answers, each close to the timeout.
fn answers(protocol: &str, minute: u32) -> Value {
    let latencies = json!([{"upperMicros": 900_000, "count": 30}]);
    let counts =
        json!({"probes": ["PROBE_KIND_READINESS"], "successes": 30, "latencies": latencies});
    event(protocol, minute, "summary", json!({"dials": [counts]}))
}

fn complaint(protocol: &str, minute: u32, message: &str, count: u32) -> Value {
    let said = json!({"reason": "Unhealthy", "probe": "PROBE_KIND_READINESS", "message": message,
        "count": count, "firstTime": "2026-03-01T14:00:00Z"});
    event(protocol, minute, "kubernetesEvent", said)
}

fn in_one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn an_answer_is_a_pass_only_where_its_status_is_on_the_wire() {
    for (protocol, counts, summary) in [
        ("HTTP", "readiness 30 0 0", "30 ok"),
        ("HTTPS", "readiness not known not known 0", "30 answered"),
        ("GRPC", "readiness not known not known 0", "30 answered"),
    ] {
        let cluster = Cluster::of([], [answers(protocol, 5)]);
        let table = in_one_line(&cluster.run("probes -A").out);
        assert!(table.contains(counts), "{table}");
        assert!(cluster.run("events -A -o wide").out.contains(summary), "{protocol}");
    }
}

#[test]
fn failures_inside_tls_or_grpc_are_those_that_the_kubelet_counts_in_the_window() {
    for (protocol, message) in [
        ("HTTPS", "Readiness probe failed: HTTP probe failed with statuscode: 500"),
        ("GRPC", "Readiness probe failed: service unhealthy (responded with \"NOT_SERVING\")"),
    ] {
        let slow = [answers(protocol, 4), answers(protocol, 9)];
        assert!(Cluster::of([], slow.clone()).run("probes -A").out.contains("probe-near-timeout"));
        let said = [(1, 6), (3, 25), (8, 55)]
            .map(|(minute, count)| complaint(protocol, minute, message, count));
        // An agent counts this one by itself.
        let timeout =
            complaint(protocol, 2, "Readiness probe failed: context deadline exceeded", 4);
        let cluster = Cluster::of([], slow.into_iter().chain(said).chain([timeout]));

        let table = in_one_line(&cluster.run("probes -A").out);
        assert!(
            table.contains("not known 55 or more") && !table.contains("probe-near-timeout"),
            "{table}"
        );
        let row = &cluster.run("probes -A --since 2026-03-01T14:02:30Z -o json").objects()[0]["probes"]
            [0];
        let counts = [&row["successes"], &row["answers"], &row["failures"], &row["verdictsHidden"]];
        assert_eq!(json!(counts), json!([null, "60", "31", true]));
    }
}

#[test]
fn an_exec_probe_with_no_counted_run_is_not_known() {
    let cluster = Cluster::of([], [event("EXEC", 5, "summary", json!({}))]);
    let table = in_one_line(&cluster.run("probes -A").out);
    assert!(table.contains("readiness not known not known"), "{table}");
}
