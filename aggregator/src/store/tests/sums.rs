//! The running sums may only ever spare work, so each view must agree with a fold of all events.

use std::fmt::Debug;

use fastrand::Rng;
use probelight_diagnosis::views::{Probes, Top, Webhooks};
use probelight_proto::Duration;

use super::*;
use crate::views::{Summed, fold};

const START: i64 = 20_000 * 86_400;
const SECONDS: i64 = 3 * 86_400;
const EVENTS: i64 = 6_000;

pub async fn the_views_from_sums_equal_those_folded_from_events(store: Store) {
    let mut random = Rng::with_seed(4);
    let mut restarts = [0; 64];
    let events = (0..EVENTS).map(|n| random_event(&mut random, n, &mut restarts));
    let events: Vec<_> = hooks().chain(events).collect();
    let incidents: Vec<_> = (0..6).map(|n| random_incident(&mut random, n)).collect();
    store.save_incidents(store.lead().await, incidents.clone(), 0).await.unwrap();

    let (mut stored, mut rows) = (0, [0; 3]);
    while stored < events.len() {
        let batch = events[stored..].iter().take(random.usize(1..300)).cloned().collect::<Vec<_>>();
        stored += batch.len();
        let now = events[stored - 1].at();
        store
            .append(Append { events: batch, stored: Some(now), ..Default::default() })
            .await
            .unwrap();
        // Otherwise the sums stay pending.
        if random.bool() {
            store.prune(now).await.unwrap();
        }
        for _ in 0..3 {
            let asked = (&store, random_filter(&mut random, now), now);
            let known = (&events[..stored], &incidents[..]);
            rows[0] += compare::<Top>(asked.clone(), known).await;
            rows[1] += compare::<Probes>(asked.clone(), known).await;
            rows[2] += compare::<Webhooks>(asked, known).await;
        }
    }
    assert!(rows.iter().all(|rows| *rows > 100) && store.head().summed > 0, "{rows:?}");
}

/// Returns the number of rows.
async fn compare<V: Summed<Row: PartialEq + Debug>>(
    (store, filter, now): (&Store, Filter, Timestamp),
    (events, incidents): (&[Event], &[Incident]),
) -> usize {
    let mut view = V::new(filter.clone(), now);
    events.iter().filter(|event| event.kind() == "hook").for_each(|event| view.observe(event));
    let matcher = Matcher::new(view.needs().incidents.unwrap()).unwrap();
    let needed = incidents.iter().filter(|incident| matcher.incident(incident, true));
    needed.for_each(|incident| view.observe_incident(incident));
    if let Some(matcher) = view.events().map(|filter| Matcher::new(filter).unwrap()) {
        events.iter().filter(|event| matcher.event(event)).for_each(|event| view.observe(event));
    }
    let expected = view.finish();
    assert_eq!(fold::<V>(store, filter.clone(), true, now).await.unwrap(), expected, "{filter:?}");
    expected.0.len()
}

fn service(namespace: &str) -> Value {
    json!({"kind": "Service", "namespace": namespace, "name": "gate"})
}

fn hooks() -> impl Iterator<Item = Event> {
    ["ns0", "ns1"].into_iter().map(|name| {
        let hook = json!({"name": name, "configuration": {"name": name}, "service": service(name)});
        event(name, json!({"time": Timestamp::from_secs(START), "namespace": name, "hook": hook}))
    })
}

/// Events come in bursts about one pod, so that a recovery often follows soon on a timeout.
fn random_event(random: &mut Rng, n: i64, restarts: &mut [u32; 64]) -> Event {
    let burst = n / 6;
    let time = Timestamp::from_secs(START + burst * 6 * SECONDS / EVENTS + n % 6 * 40);
    let time = time + Duration::from_millis(random.i64(0..2) * 500);
    // Each pod lives for a part of the time, and a later one has a longer timeout.
    let (workload, age) = (Rng::with_seed(burst as u64).usize(..4), (n * 4 / EVENTS) as usize);
    let (number, namespace) =
        (age * 8 + workload * 2 + burst as usize % 2, format!("ns{}", workload % 2));
    let protocol = ["PROTOCOL_HTTP", "PROTOCOL_HTTP", "PROTOCOL_HTTPS", "PROTOCOL_EXEC"][workload];
    let kinds = ["PROBE_KIND_LIVENESS", "PROBE_KIND_READINESS"];
    let probe = |kind| json!({"kind": kind, "protocol": protocol, "port": 80, "timeoutSeconds": 1 + age / 2});
    let pod = json!({"uid": number.to_string(), "name": format!("pod{number}"), "namespace": namespace,
        "created": Timestamp::from_secs(START + age as i64 * SECONDS / 4), "restartPolicy": "Always",
        "owner": {"kind": "Deployment", "namespace": namespace, "name": format!("app{workload}")},
        "containers": [{"name": "app", "probes": kinds.map(probe)}]});
    let probes = &kinds[..random.usize(1..3)];
    let target = json!({"service": service(&namespace), "webhooks": [namespace]});
    let latencies = json!([{"upperMicros": 100 << random.u32(0..14), "count": 3}]);
    let (kind, detail) = match random.u8(..12) {
        0 | 1 => (
            "summary",
            json!({"timeToListen": format!("{}s", 1 + number),
            "dials": [{"probes": probes, "successes": 3, "failures": random.u8(..3), "latencies": latencies}]}),
        ),
        2 | 3 => (
            "dial",
            json!({"probes": probes, "outcome": "OUTCOME_TIMEOUT", "count": random.u8(1..4),
            "stage": "STAGE_AWAITING_REPLY", "firstTime": time - Duration::from_secs(random.i64(0..30))}),
        ),
        4 | 5 => ("recovery", json!({"dial": {"probes": probes}})),
        6 => ("execFailure", json!({"exitCode": 137, "elapsed": "2s"})),
        7 => (
            "kubernetesEvent",
            json!({"reason": "Unhealthy", "probe": probes[0], "count": n / 7 % 90,
            "message": "statuscode: 500", "firstTime": time - Duration::from_secs(random.i64(0..9_000))}),
        ),
        8 => (
            "summary",
            json!({"dials": [{"dialer": "DIALER_API_SERVER", "target": target,
            "successes": 3, "latencies": latencies}]}),
        ),
        9 => ("dial", json!({"dialer": "DIALER_API_SERVER", "target": target, "count": 2})),
        _ => {
            restarts[number] += random.u32(..2);
            (
                "podState",
                json!({"ready": random.bool(), "deleted": random.u8(..40) == 0,
                "containers": [{"restartCount": restarts[number]}]}),
            )
        }
    };
    let container = if kind == "podState" { "" } else { "app" };
    let fields = json!({"time": time, "namespace": namespace, "pod": pod, "container": container,
        "containerId": number.to_string(), kind: detail});
    event(&format!("e-{n}"), fields)
}

fn random_incident(random: &mut Rng, n: usize) -> Incident {
    let start = Timestamp::from_secs(START + random.i64(0..SECONDS));
    let end = start + Duration::from_secs(random.i64(0..40_000));
    let subject = json!({"kind": "Deployment", "namespace": format!("ns{}", n % 2),
        "name": format!("app{}", n % 4), "container": "app"});
    let incident = json!({"id": n.to_string(), "subject": subject, "opened": start, "lastSeen": end,
        "cause": {"code": "dependency-unreachable"}, "webhooks": ["ns0"],
        "impact": {"restarts": n, "periods": [{"start": start, "end": end}]}});
    serde_json::from_value(incident).unwrap()
}

fn random_filter(random: &mut Rng, now: Timestamp) -> Filter {
    let mut time = || {
        let (seconds, step) = (
            random.i64(START - 9_000..now.seconds + 9_000),
            [1, 1, 3_600, 86_400][random.usize(..4)],
        );
        (random.u8(..4) > 0).then(|| Timestamp::from_secs(seconds / step * step))
    };
    let (since, until) = (time(), time());
    let subjects = match random.u8(..6) {
        0 => json!([{"kind": "deployment", "name": "app1", "container": "app"}]),
        1 => json!([{"kind": "Pod", "name": "pod1"}]),
        _ => json!([]),
    };
    let namespaces = &["ns1"][..random.usize(..3) / 2];
    let until = until.filter(|until| since < Some(*until));
    let filter =
        json!({"since": since, "until": until, "subjects": subjects, "namespaces": namespaces});
    serde_json::from_value(filter).unwrap()
}
