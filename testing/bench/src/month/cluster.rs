//! What the agents and the watches report of a cluster in which most is well.

use std::net::Ipv4Addr;

use fastrand::Rng;
use probelight_proto::{
    Duration, Histogram, Timestamp,
    delivery::event_id,
    v1::{event::Detail, *},
};
use serde_json::{Value, from_value, json};

/// Agents summarize each container's probes this often.
pub const STEP_SECONDS: i64 = 300;
pub const STEPS_PER_DAY: i64 = 86_400 / STEP_SECONDS;
const REPLICAS: usize = 3;
const NAMESPACES: usize = 300;
const PODS_PER_NODE: usize = 30;
const ROLLOUT_STEPS: i64 = 7 * STEPS_PER_DAY;
/// A failing container crashes twice a step, for half an hour.
const FAILING_STEPS: i64 = 6;

pub fn time(step: i64) -> Timestamp {
    Timestamp::from_secs(1_767_225_600 + step * STEP_SECONDS)
}

/// One pod, which has one container.
#[derive(Default)]
struct Member {
    /// What its events begin with.
    subject: Event,
    restarts: u32,
    failing_until: i64,
}

pub struct Cluster {
    members: Vec<Member>,
    /// The number of each node's last event.
    sequences: Vec<u64>,
    failures_per_day: usize,
    random: Rng,
    /// How many containers have begun to fail.
    failures: usize,
    events: Vec<Event>,
}

impl Cluster {
    pub fn new(containers: usize, failures_per_day: usize) -> Self {
        Self {
            members: (0..containers).map(|_| Member::default()).collect(),
            sequences: vec![0; containers.div_ceil(PODS_PER_NODE)],
            failures_per_day,
            random: Rng::with_seed(1),
            failures: 0,
            events: Vec::new(),
        }
    }

    /// The events up to the next step.
    pub fn step(&mut self, step: i64) -> Vec<Event> {
        let count = self.members.len();
        while self.failures < step as usize * self.failures_per_day / STEPS_PER_DAY as usize {
            // A large prime, so that failures of one workload are far apart.
            self.members[self.failures * 7_919 % count].failing_until = step + FAILING_STEPS;
            self.failures += 1;
        }
        for index in 0..count {
            let at = time(step) + Duration::from_nanos(self.random.i128(0..10_000_000_000));
            if step == 0 || (step + (index / REPLICAS) as i64 * 37) % ROLLOUT_STEPS == 0 {
                self.replace(index, at);
            }
            if step < self.members[index].failing_until {
                for began in [20, 150] {
                    self.crash(index, at + Duration::from_secs(began));
                }
            }
            self.summarize(index, at + Duration::from_secs(STEP_SECONDS - 10));
        }
        self.events.sort_by_cached_key(Event::at);
        let mut events = std::mem::take(&mut self.events);
        for event in events.iter_mut().filter(|event| event.id.is_empty()) {
            let node: usize = event.node.rsplit('-').next().unwrap().parse().unwrap();
            self.sequences[node] += 1;
            event.id =
                event_id(&event.node, 0x5eed_0000_c0de_0000 ^ node as u64, self.sequences[node]);
        }
        events
    }

    fn hex(&mut self, digits: usize) -> String {
        (0..digits).map(|_| self.random.digit(16)).collect()
    }

    fn replace(&mut self, index: usize, at: Timestamp) {
        if self.members[index].subject.pod.is_some() {
            self.state(index, at, json!({"phase": "Running", "deleted": true}));
        }
        let (workload, node) = (index / REPLICAS, index % self.sequences.len());
        let (app, revision) =
            (format!("service-{workload}"), format!("{:x}", at.seconds / STEP_SECONDS));
        let probe = |path| json!({"httpGet": {"port": 8080, "path": path}, "periodSeconds": 10});
        let pod = json!({
            "metadata": {
                "name": format!("{app}-{revision}-{}", self.hex(5)), "uid": self.hex(36),
                "namespace": format!("team-{}", workload % NAMESPACES),
                "creationTimestamp": at.to_jiff().strftime("%FT%TZ").to_string(),
                "labels": {"app.kubernetes.io/name": app, "app.kubernetes.io/instance": app,
                    "app.kubernetes.io/managed-by": "Helm", "app.kubernetes.io/version": revision,
                    "helm.sh/chart": format!("{app}-1.4.2"), "pod-template-hash": revision},
                "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet",
                    "name": format!("{app}-{revision}"), "uid": app, "controller": true}],
            },
            "spec": {
                "nodeName": format!("general-pool-west-{node}"), "serviceAccountName": app,
                "volumes": [{"name": "config", "configMap": {"name": app}}],
                "containers": [{
                    "name": "app", "image": format!("registry.example.com/shop/{app}:{revision}"),
                    "ports": [{"name": "http", "containerPort": 8080}],
                    "resources": {"limits": {"memory": "512Mi"}, "requests": {"cpu": "100m"}},
                    "volumeMounts": [{"name": "config", "mountPath": "/etc/app"}],
                    "livenessProbe": probe("/healthz"), "readinessProbe": probe("/ready"),
                }],
            },
            "status": {"podIPs": [{"ip": Ipv4Addr::from_bits(0x0a00_0000 + index as u32)}]},
        });
        let pod = probelight_facts::pod(&from_value(pod).unwrap());
        let subject = Event {
            node: pod.node.clone(),
            namespace: pod.namespace.clone(),
            pod: Some(pod),
            container: "app".into(),
            ..Default::default()
        };
        (self.members[index].subject, self.members[index].restarts) = (subject, 0);
        self.start(index, at + Duration::from_secs(1));
    }

    fn start(&mut self, index: usize, at: Timestamp) {
        self.members[index].subject.container_id = self.hex(64);
        for (after, ready) in [(0, false), (5, true)] {
            let Member { subject, restarts, .. } = &self.members[index];
            let container = json!({"name": "app", "containerId": subject.container_id, "running": true,
                "ready": ready, "started": true, "startTime": at, "restartCount": restarts});
            let state = json!({"phase": "Running", "ready": ready, "containers": [container]});
            self.state(index, at + Duration::from_secs(after), state);
        }
        let dial = json!({"dialer": "DIALER_KUBELET", "outcome": "OUTCOME_OK", "port": 8080,
            "probes": ["PROBE_KIND_LIVENESS", "PROBE_KIND_READINESS"]});
        self.report(index, at + Duration::from_secs(5), json!({"recovery": {"dial": dial}}));
    }

    /// Both probes get errors for a minute, and then it exits with twenty lines in its log.
    fn crash(&mut self, index: usize, began: Timestamp) {
        for failure in 0..12 {
            let at = began + Duration::from_millis(failure * 5_000 + self.random.i64(0..900));
            let probe = ["PROBE_KIND_READINESS", "PROBE_KIND_LIVENESS"][failure as usize % 2];
            let dial = json!({
                "dialer": "DIALER_KUBELET", "stage": "STAGE_AWAITING_REPLY", "outcome": "OUTCOME_BAD_STATUS",
                "protocol": "PROTOCOL_HTTP", "address": Ipv4Addr::from_bits(0x0a00_0000 + index as u32),
                "port": 8080, "sourceAddress": "10.0.0.1", "sourcePort": self.random.u16(32_768..),
                "probes": [probe], "count": 1, "consecutive": failure / 2 + 1, "firstTime": at, "status": 503,
                "elapsed": Duration::from_nanos(self.random.i128(1_000_000..9_000_000)),
                "evidence": {"listenersKnown": true, "listeners": [{"address": "0.0.0.0", "port": 8080}]},
            });
            self.report(index, at, json!({"dial": dial}));
        }
        let at = began + Duration::from_secs(60);
        let line = |_| format!("{at} ERROR request {} failed: the cache is corrupt", self.hex(16));
        let lines: Vec<_> = (0..20).map(line).collect();
        let exit = json!({"exitCode": 1, "signalsTraced": true, "lifetime": "120s",
            "logLines": lines, "recentLogLines": 20});
        self.report(index, at, json!({"exit": exit}));
        self.members[index].restarts += 1;
        self.start(index, at + Duration::from_secs(10));
    }

    /// Each probe passed thirty times, in 1 to 4 ms.
    fn summarize(&mut self, index: usize, at: Timestamp) {
        let counts = |probe: ProbeKind| {
            let mut latencies = Histogram::default();
            for _ in 0..30 {
                latencies.record(Duration::from_nanos(self.random.i128(1_000_000..4_000_000)));
            }
            let (dialer, probes) = (Dialer::Kubelet.into(), vec![probe.into()]);
            DialCounts {
                dialer,
                probes,
                successes: 30,
                latencies: latencies.into_buckets(),
                ..Default::default()
            }
        };
        let summary = Summary {
            dials: [ProbeKind::Liveness, ProbeKind::Readiness].map(counts).into(),
            interval: Some(Duration::from_nanos(
                self.random.i128(300_000_000_000..300_100_000_000),
            )),
            time_to_listen: Some(Duration::from_millis(2_000 + index as i64 % 900)),
            ..Default::default()
        };
        let (time, detail) = (Some(at), Some(Detail::Summary(summary)));
        self.events.push(Event { time, detail, ..self.members[index].subject.clone() });
    }

    fn state(&mut self, index: usize, at: Timestamp, state: Value) {
        let (id, time) = (self.hex(24), Some(at));
        let Event { node, namespace, pod, .. } = self.members[index].subject.clone();
        let detail = Some(Detail::PodState(from_value(state).unwrap()));
        self.events.push(Event { id, time, node, namespace, pod, detail, ..Default::default() });
    }

    fn report(&mut self, index: usize, at: Timestamp, event: Value) {
        let Event { detail, .. } = from_value(event).unwrap();
        self.events.push(Event { time: Some(at), detail, ..self.members[index].subject.clone() });
    }
}
