//! The pods that the mock API server lists, and their failing probes.

use std::{net::Ipv4Addr, thread};

use anyhow::Result;
use probelight_proto::{
    Duration, Timestamp,
    v1::{
        Dial, Dialer, Event, Listener, NodeEvidence, Outcome, ProbeKind, Protocol, Stage,
        event::Detail,
    },
};
use probelight_rig::aggregator::ApiServer;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::Size;

/// Replicas of one Deployment.
const REPLICAS: usize = 50;
/// The namespace of the workloads that crash for reasons of their own.
pub const BYSTANDERS: &str = "bystanders";

/// On a thread of its own, so that it notes when each request really came.
pub async fn api_server(size: &Size) -> Result<ApiServer> {
    let (started, server) = oneshot::channel();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    thread::spawn(move || {
        runtime.block_on(async {
            drop(started.send(ApiServer::start().await));
            std::future::pending::<()>().await;
        });
    });
    let (server, nodes) = (server.await?, size.nodes());
    server.state().pods = Some((size.pods(), Box::new(move |index| pod(index, nodes))));
    Ok(server)
}

pub fn node_name(node: usize) -> String {
    format!("node-{node}")
}

/// No packet goes to this address: it is only ever text.
fn address(pod: usize) -> String {
    Ipv4Addr::from_bits(0x0a00_0000 + pod as u32).to_string()
}

fn pod(index: usize, nodes: usize) -> Value {
    let app = format!("app-{}", index / REPLICAS);
    let owner = format!("{app}-5d9c8b7f6");
    let started = "2026-01-01T00:00:00Z";
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {
            "name": format!("{owner}-{index}"),
            "namespace": format!("team-{}", index / REPLICAS / 10),
            "uid": format!("00000000-0000-4000-8000-{index:012}"),
            "creationTimestamp": started,
            "labels": {"app": app, "pod-template-hash": "5d9c8b7f6"},
            "ownerReferences": [{
                "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": owner, "uid": owner, "controller": true,
            }],
        },
        "spec": {
            "nodeName": node_name(index % nodes),
            "containers": [{
                "name": "app", "image": "example.com/app:1.0",
                "readinessProbe": {
                    "httpGet": {"port": 8080, "path": "/healthz"},
                    "periodSeconds": 3, "timeoutSeconds": 1, "failureThreshold": 3,
                },
            }],
        },
        "status": {
            "phase": "Running", "podIP": address(index), "podIPs": [{"ip": address(index)}],
            "conditions": [{"type": "Ready", "status": "True"}],
            "containerStatuses": [{
                "name": "app", "image": "example.com/app:1.0", "imageID": "", "ready": true,
                "restartCount": 0, "containerID": format!("containerd://{index:064x}"),
                "state": {"running": {"startedAt": started}},
            }],
        },
    })
}

/// What each event about a pod begins with.
pub fn subject(index: usize, nodes: usize) -> Event {
    Event {
        pod: Some(probelight_facts::pod(&serde_json::from_value(pod(index, nodes)).unwrap())),
        container: "app".into(),
        container_id: format!("{index:064x}"),
        ..Default::default()
    }
}

/// The rest of the event for one of a pod's probes, whose SYN got no answer.
pub fn failure(index: usize, consecutive: u32, time: Timestamp) -> Event {
    let listener = Listener { address: "0.0.0.0".into(), port: 8080, ..Default::default() };
    let evidence = NodeEvidence {
        listeners_known: true,
        listeners: vec![listener],
        container_age: Some(Duration::from_secs(3_600)),
        ..Default::default()
    };
    let dial = Dial {
        dialer: Dialer::Kubelet.into(),
        stage: Stage::Connect.into(),
        outcome: Outcome::Timeout.into(),
        protocol: Protocol::Http.into(),
        address: address(index),
        port: 8080,
        probes: vec![ProbeKind::Readiness.into()],
        count: 1,
        consecutive,
        elapsed: Some(Duration::from_secs(1)),
        evidence: Some(evidence),
        ..Default::default()
    };
    Event { time: Some(time), detail: Some(Detail::Dial(dial)), ..Default::default() }
}

/// Identifies a failure by its content, since event IDs would not reveal one that was stored twice.
pub fn which_failure(event: &Event) -> Option<(Ipv4Addr, u32)> {
    let Some(Detail::Dial(dial)) = &event.detail else { return None };
    Some((dial.address.parse().ok()?, dial.consecutive))
}

/// A workload that has nothing to do with the storm crashes.
pub fn crash(workload: &str) -> Event {
    let owner = json!({"kind": "Deployment", "namespace": BYSTANDERS, "name": workload});
    let containers = json!([{"name": "app", "role": "CONTAINER_ROLE_APP"}]);
    let event = json!({
        "pod": {"uid": workload, "namespace": BYSTANDERS, "name": workload, "owner": owner,
            "restartPolicy": "Always", "containers": containers},
        "container": "app", "containerId": workload,
        "exit": {"exitCode": 1, "signalsTraced": true, "lifetime": "60s"},
    });
    serde_json::from_value(event).unwrap()
}
