use serde_json::{Value, from_value, json};

use super::*;

const NOW: i64 = 10_000;

fn time(seconds: i64) -> Timestamp {
    Timestamp::from_secs(seconds)
}

fn event(at: i64, json: Value) -> Event {
    Event { time: Some(time(at)), ..from_value(json).unwrap() }
}

fn rows<V: View>(since: Option<i64>, incidents: &[Value], events: &[Event]) -> Vec<V::Row> {
    let mut view = V::new(Filter { since: since.map(time), ..Default::default() }, time(NOW));
    incidents.iter().for_each(|it| view.observe_incident(&brief(&from_value(it.clone()).unwrap())));
    events.iter().for_each(|event| view.observe(event));
    view.finish().0
}

fn pod(name: &str, created: i64, probes: Value) -> Value {
    json!({"uid": name, "name": name, "namespace": "shop", "node": "a", "created": time(created),
        "restartPolicy": "Always", "containers": [{"name": "app", "probes": probes}],
        "owner": {"kind": "Deployment", "namespace": "shop", "name": "cart"}})
}

fn state(name: &str, at: i64, ready: bool, restarts: u32) -> Event {
    let state = json!({"ready": ready, "containers": [{"restartCount": restarts}]});
    event(at, json!({"pod": pod(name, 0, json!([])), "podState": state}))
}

#[test]
fn top_counts_only_what_falls_in_the_window_and_keeps_deleted_pods() {
    let mut deleted = state("b", 700, false, 2);
    let Some(Detail::PodState(last)) = &mut deleted.detail else { panic!() };
    last.deleted = true;
    let events = [
        state("a", 0, false, 0),
        state("a", 5, true, 0),
        state("a", 400, false, 3),
        state("b", 450, true, 0),
        state("a", 520, true, 4),
        state("b", 600, false, 2),
        deleted,
    ];
    let brief = |since| {
        let row = &rows::<Top>(since, &[], &events)[0];
        (row.restarts, row.unready.unwrap().seconds, row.times_unready, row.pods)
    };
    assert_eq!(brief(None), (6, 220, 2, 2));
    assert_eq!(brief(Some(500)), (3, 120, 2, 2));
    assert_eq!(rows::<Top>(Some(800), &[], &events), []);
}

#[test]
fn top_leaves_out_an_ordinary_start_but_not_a_pod_that_never_gets_ready() {
    let started = [state("a", 0, false, 0), state("a", 60, true, 0)];
    assert_eq!(rows::<Top>(None, &[], &started), []);
    assert_eq!(rows::<Top>(Some(9_000), &[], &started[..1])[0].unready.unwrap().seconds, 1_000);
}

#[test]
fn top_gives_the_causes_of_a_workload_and_of_the_node_that_took_its_pods() {
    let cart =
        json!({"kind": "Deployment", "namespace": "shop", "name": "cart", "container": "app"});
    let own = |id: &str, more: Value| {
        let mut incident = json!({"id": id, "subject": cart, "cause": {"code": "oom-killed"}, "impact": {"restarts": 1}});
        incident.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        incident
    };
    let incidents = [
        own("1", json!({})),
        own("2", json!({"mergedInto": "storm", "inStorm": true})),
        own("3", json!({"mergedInto": "1"})),
        own("4", json!({"withdrawn": true})),
        json!({"id": "5", "subject": {"kind": "Node", "name": "a"}, "pods": ["a", "b"], "cause": {"code": "node-not-ready"}}),
    ];
    let row = &rows::<Top>(None, &incidents, &[state("a", 1, true, 1), state("b", 1, true, 1)])[0];
    let causes: Vec<_> = row.causes.iter().map(|it| (&*it.code, it.incidents)).collect();
    assert_eq!(causes, [("oom-killed", 2), ("node-not-ready", 1)]);
}

#[test]
fn top_links_to_the_incident_with_most_restarts() {
    let own = |id: &str, restarts: u32, last_seen: &str| {
        json!({"id": id, "subject": {"kind": "Deployment", "namespace": "shop", "name": "cart"},
            "cause": {"code": "oom-killed"}, "impact": {"restarts": restarts}, "lastSeen": last_seen})
    };
    let incidents =
        [own("loop", 9, "1970-01-01T00:00:01Z"), own("blip", 0, "1970-01-01T00:00:02Z")];
    let cause = &rows::<Top>(None, &incidents, &[state("a", 1, true, 1)])[0].causes[0];
    assert_eq!((&*cause.worst_incident, &*cause.latest_incident), ("loop", "blip"));
}

#[test]
fn top_counts_each_incident_of_a_node_once_however_many_pods_it_took() {
    let outage = |id: &str, at| {
        json!({"id": id, "subject": {"kind": "Node", "name": "a"}, "pods": ["a", "b", "c"],
            "cause": {"code": "node-not-ready"}, "lastSeen": time(at)})
    };
    let states = ["a", "b", "c"].map(|pod| state(pod, 1, true, 1));
    for incidents in [[outage("old", 1), outage("new", 2)], [outage("new", 2), outage("old", 1)]] {
        let cause = &rows::<Top>(None, &incidents, &states)[0].causes[0];
        assert_eq!((cause.incidents, &*cause.latest_incident), (2, "new"));
    }
}

/// A container whose liveness probe has this timeout, in a pod that is newer the longer that is.
struct Probed(u32);

impl Probed {
    fn event(&self, at: i64, instance: i64, kind: &str, detail: Value) -> Event {
        let probe = json!({"kind": "PROBE_KIND_LIVENESS", "protocol": "PROTOCOL_HTTP", "port": 80,
            "timeoutSeconds": self.0, "periodSeconds": 10, "failureThreshold": 3});
        let pod = pod("a", self.0.into(), json!([probe]));
        event(
            at,
            json!({"pod": pod, "container": "app", "containerId": instance.to_string(), kind: detail}),
        )
    }

    fn passes(&self, at: i64, count: u32, millis: u32) -> Event {
        let latencies = json!([{"upperMicros": millis * 1_000, "count": count}]);
        let counts =
            json!({"probes": ["PROBE_KIND_LIVENESS"], "successes": count, "latencies": latencies});
        self.event(at, 0, "summary", json!({"dials": [counts]}))
    }

    fn times_out(&self, at: i64, instance: i64, count: u32) -> Event {
        let dial = json!({"probes": ["PROBE_KIND_LIVENESS"], "outcome": "OUTCOME_TIMEOUT",
            "stage": "STAGE_AWAITING_REPLY", "count": count});
        self.event(at, instance, "dial", dial)
    }

    fn stumbles(&self, at: i64) -> [Event; 2] {
        let recovery = json!({"dial": {"probes": ["PROBE_KIND_LIVENESS"]}, "failures": 1});
        [self.times_out(at, 0, 1), self.event(at + 10, 0, "recovery", recovery)]
    }

    /// An hour of quick answers, and these.
    fn row(&self, more: impl IntoIterator<Item = Event>) -> ContainerRow {
        let mut events: Vec<_> =
            (1..=12).map(|n| self.passes(n * 300, 30, 2)).chain(more).collect();
        events.sort_by_key(Event::at);
        rows::<Probes>(None, &[], &events).remove(0)
    }
}

#[test]
fn timeouts_count_as_latency_and_a_pattern_of_them_gets_a_patch() {
    let row = Probed(1).row((1..=6).flat_map(|n| Probed(1).stumbles(n * 500)));
    let probe = &row.probes[0];
    assert_eq!((probe.successes, probe.failures, probe.timeouts), (360, 6, 6));
    assert_eq!(probe.latency.unwrap().p99, Some(Duration::from_secs(1)));
    let command = row.advice[0].fix.as_ref().unwrap().command.join(" ");
    assert!(command.contains(r#""livenessProbe":{"timeoutSeconds":3}"#), "{command}");
}

#[test]
fn neither_one_spike_nor_hangs_that_end_in_restarts_set_the_advice() {
    let tight = Probed(1);
    let spike = (0..10).flat_map(|n| tight.stumbles(1_000 + n * 20));
    assert_eq!(tight.row(spike.chain([tight.passes(1_200, 10, 900)])).advice, []);
    let hangs = (1..=6).map(|n| tight.times_out(n * 500, n, 3));
    assert_eq!(tight.row(hangs).advice, []);
}

#[test]
fn timeouts_that_an_incident_explains_get_no_advice_but_a_link_to_it() {
    let starts = (1..=6).map(|round| round * 500);
    let periods: Vec<_> =
        starts.clone().map(|at| json!({"start": time(at - 1), "end": time(at + 10)})).collect();
    let mut stumbles: Vec<_> = (1..=12).map(|round| Probed(1).passes(round * 300, 30, 2)).collect();
    stumbles.extend(starts.clone().flat_map(|at| Probed(1).stumbles(at)));
    stumbles.sort_by_key(Event::at);
    let hangs: Vec<_> = starts.map(|at| Probed(1).times_out(at, at, 3)).collect();
    for (events, code, reason, is_explained) in [
        (&stumbles, "dependency-unreachable", "not-replying", true),
        (&stumbles, "app-unresponsive", "busy", false),
        (&hangs, "app-unresponsive", "blocked", true),
        (&hangs, "app-unresponsive", "", false),
    ] {
        let incident = json!({"id": "it", "cause": {"code": code, "reason": reason}, "impact": {"periods": periods},
            "subject": {"kind": "Deployment", "namespace": "shop", "name": "cart", "container": "app"}});
        let row = rows::<Probes>(None, &[incident], events).remove(0);
        assert_eq!(
            (row.advice.is_empty(), row.incident_id == "it"),
            (is_explained, is_explained),
            "{row:?}"
        );
    }
}

#[test]
fn slow_answers_get_advice_before_any_times_out() {
    let row = Probed(2).row((1..=6).map(|n| Probed(2).passes(n * 600, 2, 1_600)));
    assert!(row.advice[0].fix.as_ref().unwrap().summary.contains("timeoutSeconds to 5"), "{row:?}");
}

#[test]
fn only_the_newest_settings_are_judged() {
    let row = Probed(3).row((1..=6).flat_map(|n| Probed(1).stumbles(n * 500)));
    assert_eq!((row.probes[0].timeouts, row.advice.len()), (0, 0));
}

#[test]
fn one_slow_start_among_several_does_not_set_the_advice() {
    let row = |seconds: [i64; 3]| {
        let start = |(instance, took): (i64, i64)| {
            Probed(1).event(100, instance, "summary", json!({"timeToListen": format!("{took}s")}))
        };
        Probed(1).row((1..).zip(seconds).map(start))
    };
    assert_eq!(row([2, 19, 3]).advice, []);
    let slow = row([2, 19, 17]);
    assert_eq!((slow.start_time.unwrap().seconds, slow.start_budget.unwrap().seconds), (17, 20));
    assert_eq!(slow.advice[0].code, "start-near-budget");
}

#[test]
fn a_start_that_is_cut_short_gets_its_incidents_fix_while_the_same_pod_is_the_newest() {
    for (pod, advice) in [("a", 1), ("replaced", 0)] {
        let subject =
            json!({"kind": "Deployment", "namespace": "shop", "name": "cart", "container": "app"});
        let incident =
            json!({"subject": subject, "cause": {"code": "slow-start"}, "fix": {}, "pods": [pod]});
        let row = &rows::<Probes>(None, &[incident], &[Probed(1).times_out(5, 0, 1)])[0];
        assert_eq!(row.advice.len(), advice);
    }
}

#[test]
fn a_hook_gets_each_call_once_the_errors_that_tls_hides_and_its_living_backends_certificate() {
    let service = json!({"kind": "Service", "namespace": "policy", "name": "gate"});
    let hook = |name: &str, deleted: bool| {
        let hook = json!({"name": name, "configuration": {"name": "gate"}, "service": service, "port": 443, "deleted": deleted});
        event(0, json!({"hook": hook}))
    };
    let calls = |dialer: &str, successes: u32| {
        let target = json!({"service": service, "webhooks": ["a"]});
        event(
            9_000,
            json!({"summary": {"dials": [{"dialer": dialer, "target": target, "successes": successes}]}}),
        )
    };
    let served = |address: &str, days: i64| {
        let served = json!({"notAfter": time(NOW + days * 86_400 + 60)});
        let check = json!({"service": service, "address": address, "port": 8443, "served": served});
        event(100, json!({"certificateCheck": check}))
    };
    let endpoint =
        |address, ready| json!({"address": address, "ready": ready, "ports": {"": 8443}});
    let endpoints = [endpoint("10.0.0.2", true), endpoint("10.0.0.3", false)];
    let events = [
        hook("a", false),
        hook("b", false),
        hook("b", true),
        event(
            0,
            json!({"serviceState": {"service": service, "ports": [{"port": 443}], "endpoints": endpoints}}),
        ),
        served("10.0.0.1", 1),
        served("10.0.0.2", 30),
        served("10.0.0.3", 20),
        calls("DIALER_API_SERVER", 50),
        calls("DIALER_PEER", 48),
        event(
            9_000,
            json!({"hookCounters": {"webhook": "a", "service": service, "blocked": {"CREATE": 7}}}),
        ),
    ];
    let [row] = &rows::<Webhooks>(Some(8_000), &[], &events)[..] else { panic!() };
    assert_eq!((row.ready_replicas, row.replicas, row.calls, row.errors), (Some(1), 2, 50, 7));
    assert_eq!(row.certificate_days_left, Some(20));
}
