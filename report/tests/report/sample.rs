//! A made-up outage that fills every field that is shown: a server exits, so its webhook is down.

use probelight_proto::{
    Timestamp,
    upgrade::Upgrade as _,
    v1::{Event, Incident},
};
use probelight_report::{postmortem::Postmortem, story::Index};
use serde_json::{Value, from_value, json};

pub struct Sample {
    pub incidents: Vec<Incident>,
    pub events: Vec<Event>,
}

pub fn at(seconds: i64) -> Timestamp {
    Timestamp::from_secs(1_772_373_720 + seconds)
}

impl Sample {
    pub fn new() -> Self {
        let mut sample = Self {
            incidents: from_value(incidents()).unwrap(),
            events: from_value(events()).unwrap(),
        };
        sample.incidents.iter_mut().for_each(Incident::upgrade);
        sample.events.iter_mut().for_each(Event::upgrade);
        sample
    }

    pub fn postmortem(&self) -> Postmortem<'_> {
        let stories = Index::new(&self.incidents).stories(&self.incidents);
        let events = vec![&self.events[..]; stories.len()];
        Postmortem { stories, events, now: at(120), ..Default::default() }
    }
}

pub fn incidents() -> Value {
    json!([{
        "id": "aaaa11112222",
        "subject": {"kind": "Deployment", "namespace": "acme", "name": "doorman", "container": "guard"},
        "cause": {"code": "app-exited", "confidence": "observed", "summary": "Container \"guard\" ends by itself with exit code 1."},
        "symptom": "restarted 2 times in 40 s",
        "opened": at(10), "lastSeen": at(50),
        "evidence": [
            {"time": at(10), "text": "doorman-7d9-x1 ended by itself after 9 s (exit 1)"},
            {"text": "it listened on 10.244.1.7:9443"},
        ],
        "ruledOut": ["out of memory", "a probe"],
        "fix": {
            "summary": "go back to the image before",
            "command": ["kubectl", "-n", "acme", "patch", "deployment/doorman", "-p", "{\"spec\":{}}"],
            "risk": "Its pods are replaced.",
        },
        "impact": {"restarts": 2},
        "log": {
            "keyLine": "FATAL open /etc/vault/ledger.key: no such file",
            "lines": ["starting", "FATAL open /etc/vault/ledger.key: no such file", "bye"],
            "pod": "doorman-7d9-x1",
        },
        "pods": ["doorman-7d9-x1"], "nodes": ["rack7"], "labels": {"team": "payroll"},
        "eventIds": ["rack7/1", "rack7/2"],
    }, {
        "id": "bbbb33334444",
        "causedBy": "aaaa11112222",
        "subject": {"kind": "Service", "namespace": "acme", "name": "doorman"},
        "cause": {"code": "no-ready-endpoints", "confidence": "observed", "summary": "Service doorman has no ready endpoint."},
        "symptom": "calls to 1 webhook fail",
        "opened": at(11), "lastSeen": at(60), "closed": at(90), "recovery": "The webhook was deleted.",
        "evidence": [{"time": at(12), "text": "API server -> 10.96.4.2:443: refused"}],
        "mitigation": {"summary": "let it fail open", "command": ["kubectl", "patch", "doorman"], "risk": "Nothing is checked."},
        "impact": {
            "failedDials": 3, "blockedCalls": 3, "notes": ["CREATE of pods was blocked."],
            "outages": [{"start": at(11), "end": at(30)}, {"start": at(50)}],
            "blockedWorkloads": [{"kind": "Deployment", "namespace": "shop", "name": "cart"}],
        },
        "amplifiers": ["It has one replica."],
        "blindSpots": ["The agent on rack7 was down for 5 s."],
        "kubernetesSaid": ["failed calling webhook \"pods.acme.example\": secret \"crown-jewels\" not found"],
        "addresses": ["10.96.4.2:443"], "webhooks": ["pods.acme.example"], "nodes": ["rack7"],
    }])
}

pub fn events() -> Value {
    let service = json!({"kind": "Service", "namespace": "acme", "name": "doorman"});
    let pod = json!({
        "uid": "0b9f3c1e-5555-4aaa-8bbb-123456789abc", "namespace": "acme", "name": "doorman-7d9-x1",
        "node": "rack7", "addresses": ["10.244.1.7", "fd00:10:244::7"], "labels": {"team": "payroll"},
        "owner": {"kind": "Deployment", "namespace": "acme", "name": "doorman"},
        "containers": [{"name": "guard", "image": "registry.acme.example/doorman:nightly"}],
    });
    let probe = json!({
        "dialer": "DIALER_KUBELET", "probes": ["PROBE_KIND_READINESS"], "outcome": "OUTCOME_REFUSED",
        "address": "10.244.1.7", "port": 9443, "count": 1, "consecutive": 2, "elapsed": "0.0002s",
        "evidence": {"listenersKnown": true, "listeners": [{"address": "127.0.0.1", "port": 9443}]},
    });
    let call = json!({
        "dialer": "DIALER_API_SERVER", "outcome": "OUTCOME_TIMEOUT", "stage": "STAGE_CONNECT",
        "address": "10.96.4.2", "port": 443, "count": 3, "firstTime": at(12), "elapsed": "10s",
        "target": {"service": service, "webhooks": ["pods.acme.example"]},
    });
    let counts = json!({
        "dialer": "DIALER_KUBELET", "probes": ["PROBE_KIND_READINESS"], "successes": 9,
        "latencies": [{"upperMicros": 3200, "count": 9}],
    });
    let exit = json!({"exitCode": 1, "lifetime": "9s", "signalsTraced": true, "logLines": ["ledger.key is missing"]});
    let about_pod = [
        (9, "summary", json!({"interval": "8s", "dials": [counts]})),
        (10, "exit", exit),
        (
            11,
            "termination",
            json!({"exitCode": 1, "reason": "Error", "lifetime": "9s", "restarts": true}),
        ),
        (12, "dial", probe.clone()),
        (30, "recovery", json!({"dial": probe, "failures": 2})),
        (31, "foreignAnswer", json!({"dial": probe, "answeredBy": {"process": "nginx"}})),
        (
            32,
            "listenerChange",
            json!({"listener": {"address": "::", "port": 9443}, "containerAge": "0.4s"}),
        ),
        (
            33,
            "inboundFailure",
            json!({"address": "10.244.1.7", "port": 9443, "sources": ["10.0.0.1"], "count": 2}),
        ),
        (
            34,
            "certificateCheck",
            json!({"address": "10.244.1.7", "port": 9443, "result": "HANDSHAKE_RESULT_SERVED", "serverName": "doorman.acme.svc", "nameMismatch": true}),
        ),
        (
            50,
            "podState",
            json!({"phase": "Running", "containers": [{"name": "guard", "waitingReason": "CrashLoopBackOff"}]}),
        ),
    ];
    let others = [
        (
            0,
            "serviceState",
            json!({"service": service, "exists": true, "endpoints": [{"address": "10.244.1.7", "ready": true}]}),
        ),
        (
            1,
            "hook",
            json!({"kind": "HOOK_KIND_VALIDATING", "name": "pods.acme.example", "service": service, "port": 443}),
        ),
        (2, "agentState", json!({"kernel": "6.1", "tracesKubelet": true})),
        (3, "nodeState", json!({"ready": true, "previousBootId": "before"})),
        (
            4,
            "networkPolicy",
            json!({"policy": {"kind": "NetworkPolicy", "namespace": "acme", "name": "moat"}}),
        ),
        (11, "serviceState", json!({"service": service, "exists": true})),
        (40, "dial", call),
        (45, "gap", json!({"reason": "GAP_REASON_AGENT_DOWN", "since": at(40)})),
        (
            55,
            "hookCounters",
            json!({"webhook": "pods.acme.example", "service": service, "calls": 3, "blocked": {"CREATE": 3}}),
        ),
        (
            60,
            "kubernetesEvent",
            json!({"object": {"kind": "Deployment", "namespace": "shop", "name": "cart"}, "reason": "FailedCreate", "message": "failed calling webhook"}),
        ),
    ];
    let about_pod = about_pod.map(|(time, kind, detail)| {
        json!({"time": at(time), kind: detail, "pod": pod, "container": "guard", "containerId": "c0ffee"})
    });
    let others = others.map(|(time, kind, detail)| json!({"time": at(time), kind: detail}));
    let numbered = about_pod.into_iter().chain(others).zip(1..).map(|(mut event, number)| {
        (event["id"], event["node"]) = (format!("rack7/{number}").into(), "rack7".into());
        event
    });
    numbered.collect()
}
