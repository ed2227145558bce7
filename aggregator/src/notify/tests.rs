//! The outbox, with a store that is a map and a clock that is a number.

mod sinks_that_fail;

use std::collections::BTreeMap;

use probelight_proto::{
    Duration, Timestamp,
    v1::{Incident, Notification},
};
use prost::Message as _;
use serde_json::{Value, from_value, json};

use super::{failure::Fault, outbox::Outbox, record::Record, route::Route, slack};

const PER_SECOND: usize = 5;

struct Rig {
    route: Route,
    outbox: Outbox,
    /// Each with the number of its last change.
    store: BTreeMap<String, (i64, Incident)>,
    saved: Vec<u8>,
    now: i64,
    position: i64,
    is_away: bool,
    /// How a sink that is not away answers the messages about these first causes.
    faults: BTreeMap<String, Fault>,
    /// Incidents whose ID begins with this are muted.
    muted: Option<&'static str>,
    posts: usize,
    sent: Vec<Notification>,
}

impl Rig {
    fn new(namespaces: &[&str]) -> Self {
        let route = Route {
            namespaces: namespaces.iter().map(|it| it.to_string()).collect(),
            min_severity: "warning".into(),
            group_wait: Duration::from_secs(20),
            ..Default::default()
        };
        let (now, record) = (1_000_000, Record::new("store", 0, Timestamp::from_secs(1_000_000)));
        let (store, sent, is_away, faults, muted, posts) = Default::default();
        let (saved, outbox) = (record.encode_to_vec(), Outbox::new(route.clone(), record));
        Self { route, outbox, store, saved, now, position: 0, is_away, faults, muted, posts, sent }
    }

    /// Opens or revises the incident on workload `id` of namespace `id`.
    fn set(&mut self, id: &str, fields: Value) {
        let fresh = || {
            json!({"id": id, "subject": {"kind": "Deployment", "namespace": id, "name": id}, "severity": "warning",
                "cause": {"code": "app-exited"}, "opened": Timestamp::from_secs(self.now), "log": {"keyLine": "secret"}})
        };
        let mut all = self.store.get(id).map_or_else(fresh, |(_, it)| json!(it));
        for (key, value) in fields.as_object().unwrap() {
            all[key] = value.clone();
        }
        let incident: Incident = from_value(all).unwrap();
        self.position += 1;
        self.store.insert(id.into(), (self.position, incident.clone()));
        self.outbox.learn(incident);
    }

    fn close(&mut self, id: &str) {
        self.set(id, json!({"closed": Timestamp::from_secs(self.now)}));
    }

    /// As a new leader does.
    fn restart(&mut self) {
        let record = Record::decode(&self.saved[..]).unwrap();
        let unread =
            self.store.values().filter(|(seq, it)| it.closed.is_none() || *seq > record.cursor);
        let unread: Vec<_> = unread.map(|(_, incident)| incident.clone()).collect();
        self.outbox = Outbox::new(self.route.clone(), record);
        unread.into_iter().for_each(|incident| self.outbox.learn(incident));
    }

    /// Returns what was delivered in so many seconds, such as "db opened".
    fn run(&mut self, seconds: i64) -> Vec<String> {
        let before = self.sent.len();
        for _ in 0..seconds {
            self.now += 1;
            let now = Timestamp::from_secs(self.now);
            while let ids @ [_, ..] = &self.outbox.missing()[..] {
                let found = ids.iter().filter_map(|id| Some(self.store.get(id)?.1.clone()));
                self.outbox.supply(ids, found.collect());
            }
            let is_muted = |incident: &Incident| {
                self.muted.is_some_and(|start| incident.id.starts_with(start))
            };
            for due in self.outbox.due(now, PER_SECOND, is_muted) {
                let own = self.faults.get(&due.message.first_cause_id).copied();
                let fault = if self.is_away { Some(Fault::SINK) } else { own };
                self.outbox.finish(
                    &due,
                    fault.map_or(Ok(()), |fault| Err(fault.saying("away"))),
                    now,
                );
                self.sent.extend(fault.is_none().then_some(due.message));
                self.posts += 1;
            }
            self.saved = self.outbox.record(self.position, now).encode_to_vec();
        }
        self.sent[before..].iter().map(|it| format!("{} {}", it.first_cause_id, it.kind)).collect()
    }
}

const NOTHING: [&str; 0] = [];

#[test]
fn a_chain_is_one_message_although_its_symptom_shows_first() {
    let mut rig = Rig::new(&[]);
    rig.set("web", json!({"severity": "critical"}));
    assert_eq!(rig.run(10), NOTHING);
    rig.set("db", json!({}));
    rig.set("web", json!({"causedBy": "db"}));
    assert_eq!(rig.run(30), ["db opened"]);
    let message = &rig.sent[0];
    assert_eq!((&*message.severity, &*message.symptoms[0].id), ("critical", "web"));
    assert!(!json!(message).to_string().contains("secret"));

    rig.set("db", json!({"symptom": "restarted 9 times"}));
    rig.close("db");
    assert_eq!(rig.run(60), NOTHING, "its symptom goes on");
    rig.close("web");
    assert_eq!(rig.run(60), ["db closed"]);
    rig.set("db", json!({"symptom": "a late revision"}));
    assert_eq!(rig.run(60), NOTHING);
}

#[test]
fn another_cause_or_a_higher_severity_is_a_change_and_a_new_outage_opens_again() {
    let mut rig = Rig::new(&[]);
    rig.set("db", json!({"severity": "info"}));
    assert_eq!(rig.run(30), NOTHING);
    for (fields, expected) in [
        (json!({"severity": "warning"}), &["db opened"][..]),
        (json!({"severity": "critical"}), &["db changed"]),
        (json!({"severity": "info"}), &[]),
        (json!({"severity": "critical"}), &[]),
        (json!({"cause": {"code": "oom-killed"}}), &["db changed"]),
    ] {
        rig.set("db", fields);
        assert_eq!(rig.run(30), expected);
    }
    rig.close("db");
    assert_eq!(rig.run(30), ["db closed"]);
    rig.set("db", json!({"closed": null}));
    assert_eq!(rig.run(30), ["db opened"]);
}

#[test]
fn a_storm_is_one_message_and_closes_what_it_takes_in() {
    for (namespaces, shown) in [(&[][..], "storm"), (&["early", "m7"], "early")] {
        let mut rig = Rig::new(namespaces);
        rig.set("early", json!({}));
        assert_eq!(rig.run(30), ["early opened"]);
        rig.set("storm", json!({"subject": {"kind": "Cluster", "name": "private"}}));
        for id in (0..500).map(|n| format!("m{n}")).chain(["early".into()]) {
            rig.set(&id, json!({"mergedInto": "storm", "inStorm": true}));
        }
        assert_eq!(rig.run(60), ["early closed", "storm opened"]);
        assert_eq!(rig.sent[1].part_of, "storm");
        assert_eq!(rig.sent[2].incident.as_ref().unwrap().id, shown);
        assert_eq!(json!(rig.sent).to_string().contains("private"), namespaces.is_empty());
    }
}

#[test]
fn a_sink_with_namespaces_hears_of_its_own_symptom_and_of_nobody_elses() {
    let mut rig = Rig::new(&["web"]);
    rig.set("bank", json!({}));
    rig.set("db", json!({"symptom": "private"}));
    rig.set("web", json!({"causedBy": "db"}));
    assert_eq!(rig.run(30), ["db opened"]);
    assert!(!json!(rig.sent).to_string().contains("private"));
    rig.close("web");
    assert_eq!(rig.run(30), ["db closed"]);
}

#[test]
fn what_came_and_went_while_the_sink_was_away_is_told_but_not_what_was_no_fault() {
    let mut rig = Rig::new(&[]);
    rig.is_away = true;
    rig.set("db", json!({}));
    rig.set("web", json!({}));
    rig.run(60);
    let status = rig.outbox.status();
    assert_eq!((status.waiting, &*status.error, status.failing_since.is_some()), (2, "away", true));
    rig.close("db");
    rig.set("web", json!({"withdrawn": true, "closed": Timestamp::from_secs(rig.now)}));
    rig.run(60);
    rig.restart();
    rig.is_away = false;
    assert_eq!(rig.run(120), ["db opened", "db closed"]);
    assert_eq!(rig.outbox.status().failing_since, None);
}

#[test]
fn what_ended_a_day_before_the_sink_came_back_is_dropped_and_counted() {
    let mut rig = Rig::new(&[]);
    rig.is_away = true;
    rig.set("db", json!({}));
    rig.close("db");
    rig.run(60);
    (rig.now, rig.is_away) = (rig.now + 86_400, false);
    assert_eq!(rig.run(60), NOTHING);
    assert_eq!(rig.outbox.status().dropped, 1);
}

#[test]
fn a_mute_holds_an_opening_back_until_it_ends_and_never_a_closing() {
    let mut rig = Rig::new(&[]);
    rig.set("told", json!({}));
    assert_eq!(rig.run(30), ["told opened"]);
    rig.muted = Some("");
    ["brief", "lasting"].into_iter().for_each(|id| rig.set(id, json!({})));
    assert_eq!(rig.run(30), NOTHING);
    assert_eq!(rig.outbox.status().waiting, 0);
    ["told", "brief"].into_iter().for_each(|id| rig.close(id));
    assert_eq!(rig.run(30), ["told closed"]);
    rig.muted = None;
    assert_eq!(rig.run(30), ["lasting opened"]);
}

#[test]
fn thousands_of_muted_incidents_neither_delay_another_nor_push_it_out_as_they_end() {
    let mut rig = Rig::new(&[]);
    rig.muted = Some("muted");
    let muted: Vec<_> = (0..2_100).map(|number| format!("muted-{number}")).collect();
    muted.iter().for_each(|id| rig.set(id, json!({"severity": "critical"})));
    assert_eq!(rig.run(1), NOTHING);
    rig.set("new", json!({}));
    assert_eq!(rig.run(21), ["new opened"]);

    rig.set("brief", json!({}));
    rig.close("brief");
    rig.run(1);
    muted.iter().for_each(|id| rig.close(id));
    assert_eq!(rig.run(21), ["brief opened", "brief closed"]);
    assert_eq!(rig.outbox.status().dropped, 0);
}

#[test]
fn an_incident_that_the_store_lost_is_closed_only_if_it_does_not_come_back() {
    let mut rig = Rig::new(&[]);
    ["back", "gone"].into_iter().for_each(|id| rig.set(id, json!({})));
    rig.run(30);
    rig.store.clear();
    rig.restart();
    assert_eq!(rig.run(30), NOTHING);
    rig.set("back", json!({}));
    assert_eq!(rig.run(60), ["gone closed"]);
}

#[test]
fn each_first_cause_opens_and_closes_once_through_any_restarts_and_outages() {
    for seed in 0..100 {
        let (mut dice, mut rig, mut open) =
            (fastrand::Rng::with_seed(seed), Rig::new(&[]), Vec::new());
        let mut ids = Vec::new();
        for step in 0..40 {
            match dice.u8(..5) {
                0 | 1 => {
                    let (cause, symptom) = (format!("c{step}"), format!("s{step}"));
                    rig.set(&cause, json!({}));
                    rig.set(&symptom, json!({"causedBy": cause}));
                    ids.push(cause.clone());
                    open.extend([cause, symptom]);
                }
                2 if !open.is_empty() => rig.close(&open.swap_remove(dice.usize(..open.len()))),
                3 => rig.restart(),
                _ => rig.is_away ^= true,
            }
            rig.run(dice.i64(0..25));
        }
        open.iter().for_each(|id| rig.close(id));
        rig.is_away = false;
        rig.run(120);
        assert_eq!(rig.sent.len(), 2 * ids.len(), "seed {seed}");
        for id in ids {
            let kinds: Vec<_> =
                rig.sent.iter().filter(|it| it.first_cause_id == id).map(|it| &it.kind).collect();
            assert_eq!(kinds, ["opened", "closed"], "seed {seed}, {id}");
        }
        assert_eq!(Record::decode(&rig.saved[..]).unwrap().cursor, rig.position);
    }
}

#[test]
fn text_from_the_cluster_is_no_markup_in_slack() {
    let hostile = "<!channel> <https://example.com|*here*>";
    let incident = json!({"id": "a", "symptom": hostile, "cause": {"summary": hostile}, "fix": {"command": [hostile]}});
    let mut payload =
        slack::payload(&from_value(json!({"kind": "opened", "incident": incident})).unwrap());
    assert!(!payload["text"].take().to_string().contains('<'));
    let parts = payload["blocks"][0]["elements"].as_array().unwrap();
    let leaves: Vec<_> =
        parts.iter().flat_map(|part| part["elements"].as_array().unwrap()).collect();
    assert!(leaves.iter().all(|leaf| leaf["type"] == "text" || leaf["type"] == "emoji"));
    assert_eq!(leaves.iter().filter(|leaf| leaf["text"].to_string().contains(hostile)).count(), 3);
}

#[test]
fn slack_gets_the_last_log_lines_and_the_one_that_matters() {
    let log = json!({"keyLine": "FATAL", "lines": ["FATAL", "1", "2", "3", "4", "5", "6"]});
    let message = from_value(json!({"kind": "opened", "incident": {"log": log}})).unwrap();
    assert!(slack::payload(&message).to_string().contains(r"FATAL\n2\n3\n4\n5\n6"));
}

#[test]
fn slack_tells_a_next_step_from_a_fix_and_shows_what_was_seen() {
    let fix = json!({"summary": "read the log", "kind": "FIX_KIND_NEXT_STEP"});
    let incident = json!({"fix": fix, "seen": [{"text": "a long wait"}]});
    let message = from_value(json!({"kind": "opened", "incident": incident})).unwrap();
    let text = slack::payload(&message).to_string();
    for words in
        ["Next step: ", "the reason is not known; read the log", "Seen, but", "a long wait"]
    {
        assert!(text.contains(words) && !text.contains("Fix"), "{words} in {text}");
    }
}
