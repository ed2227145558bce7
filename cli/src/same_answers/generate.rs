//! A large export: copies of a recorded outage, and some thousands of pods that restart.

use probelight_proto::{
    Duration, Timestamp,
    v1::{event::Detail, export_record::Record, *},
};
use probelight_report::export::{self, Writer};

pub const EVENTS: usize = 50_000;
/// Recorded on the lab: a CPU limit gets a webhook's server killed, again and again.
const RECORDED: &str = include_str!("../../tests/data/webhook-outage.jsonl");
const RECORDED_AT: &str = "2026-12-25T04:46:42Z";
const COPIES: usize = 4;
const WORKLOADS: usize = 600;
const NODES: usize = 40;

pub struct Generated {
    events: Vec<Event>,
    /// Each with its line break.
    pub lines: Vec<String>,
    /// Of the workloads whose names begin with "app-".
    pub restarts: u64,
}

fn now() -> Timestamp {
    RECORDED_AT.parse().unwrap()
}

impl Generated {
    pub fn new(random: &mut fastrand::Rng) -> Self {
        let mut export = Self { events: Vec::new(), lines: Vec::new(), restarts: 0 };
        (0..COPIES).for_each(|copy| export.add_outage(copy));
        // A pod has fewer than a hundred events, and gaps make up the rest.
        for number in 0.. {
            if export.events.len() + 100 > EVENTS {
                break;
            }
            export.add_pod(number, random);
        }
        while export.events.len() < EVENTS {
            let gap = Gap { reason: GapReason::SpoolFull.into(), lost: 7, ..Default::default() };
            let node = format!("node-{}", random.usize(..NODES));
            let time = now() - Duration::from_secs(random.i64(0..3_600));
            export.add(Event { node, ..Default::default() }, time, Detail::Gap(gap));
        }
        export.written(Vec::new())
    }

    /// As an aggregator would have exported it.
    pub fn with_incidents(self) -> Self {
        let incidents = probelight_diagnosis::diagnose(&self.events, [], now());
        assert!(incidents.len() > 100, "{}", incidents.len());
        self.written(incidents)
    }

    fn written(self, incidents: Vec<Incident>) -> Self {
        let mut writer = Writer::new(Vec::new(), export::header("test", now())).unwrap();
        incidents.into_iter().for_each(|incident| writer.incident(incident).unwrap());
        self.events.iter().for_each(|event| writer.event(event.clone()).unwrap());
        let text = String::from_utf8(writer.finish().unwrap()).unwrap();
        Self { lines: text.split_inclusive('\n').map(String::from).collect(), ..self }
    }

    fn add(&mut self, about: Event, time: Timestamp, detail: Detail) {
        let id = self.events.len().to_string();
        self.events.push(Event { id, time: Some(time), detail: Some(detail), ..about });
    }

    /// The recording, in a namespace of its own.
    fn add_outage(&mut self, copy: usize) {
        let renamed = RECORDED
            .replace("\"admission\"", &format!("\"admission-{copy}\""))
            .replace("images.example.io", &format!("images-{copy}.example.io"))
            .replace("\"id\":\"", &format!("\"id\":\"{copy}"))
            .replace("\"uid\":\"", &format!("\"uid\":\"{copy}"))
            .replace("\"podUid\":\"", &format!("\"podUid\":\"{copy}"));
        for line in renamed.lines() {
            if let Some(Record::Event(event)) =
                serde_json::from_str::<ExportRecord>(line).unwrap().record
            {
                self.events.push(event);
            }
        }
    }

    /// Times are whole seconds, so that many events share one.
    fn add_pod(&mut self, number: usize, random: &mut fastrand::Rng) {
        let workload = number % WORKLOADS;
        let namespace = format!("team-{}", workload % 30);
        let mut time = now() - Duration::from_secs(random.i64(2_400..3_600));
        let pod = Pod {
            uid: number.to_string(),
            name: format!("app-{workload}-{number}"),
            owner: Some(ObjectRef::new("Deployment", &namespace, &format!("app-{workload}"))),
            namespace,
            created: Some(time),
            restart_policy: "Always".into(),
            ..Default::default()
        };
        let node = format!("node-{}", random.usize(..NODES));
        let about = Event { node, pod: Some(pod), ..Default::default() };
        let crashes = workload % 4 == 3;
        let mut restart_count = 0;
        for change in 0..random.u32(8..20) {
            time = time + Duration::from_secs(random.i64(1..120));
            let ready = change % 2 == 0;
            let container_id = format!("{number}-{restart_count}");
            if !ready && random.bool() {
                restart_count += 1;
                self.restarts += 1;
                if crashes {
                    let end = Termination { exit_code: 1, restarts: true, ..Default::default() };
                    let container = "app".into();
                    let instance = Event { container, container_id, ..about.clone() };
                    self.add(instance, time, Detail::Termination(end));
                }
            }
            let containers = vec![ContainerState { restart_count, ..Default::default() }];
            let state = PodState { ready, containers, ..Default::default() };
            self.add(about.clone(), time, Detail::PodState(state));
        }
    }
}
