//! Muted incidents beside one that must page.

use probelight_aggregator::store::Store;
use probelight_proto::{Duration, Timestamp, v1::Incident};
use probelight_rig::aggregator::{ApiServer, Rig, crash, until};
use serde_json::{Value, from_value, json};

use crate::support::{Sinks, incident_in, incidents, sink, told};

const END: &str = "2100-01-01T00:00:00Z";

/// The aggregator sees them when it next starts.
fn set_namespaces(api_server: &ApiServer, muted: &[&str]) {
    let namespace = |name: &&str| {
        let annotations = json!({"probelight/mute": format!("all until {END}")});
        json!({"metadata": {"name": name, "uid": name, "annotations": annotations}})
    };
    let items: Vec<_> = muted.iter().map(namespace).collect();
    let list = json!({"metadata": {"resourceVersion": "1"}, "items": items});
    api_server.state().objects.insert("namespaces".into(), list);
}

fn incident(id: &str, subject: Value, storm: &str) -> Incident {
    let opened = Timestamp::now() - Duration::from_secs(60);
    let fields = json!({
        "id": id, "revision": 1, "subject": subject, "severity": "critical", "opened": opened,
        "lastSeen": opened, "cause": {"code": "app-exited"}, "mergedInto": storm,
        "inStorm": !storm.is_empty(),
    });
    from_value(fields).unwrap()
}

#[tokio::test]
async fn hundreds_of_muted_incidents_and_a_muted_storm_hold_back_no_other_message() {
    let sinks = Sinks::start();
    let mut rig = Rig::start(&[&sinks.flag("pager", "json")]).await;
    rig.kill().await;
    let mut stored = vec![incident("storm", json!({"kind": "Cluster"}), "")];
    for number in 0..800 {
        let name = format!("app-{number}");
        let subject = json!({"kind": "Deployment", "namespace": "staging", "name": name});
        stored.push(incident(&name, subject, if number < 400 { "" } else { "storm" }));
    }
    let store = Store::open_sqlite(&rig.path("data"), Default::default()).await.unwrap();
    store.save_incidents(store.lead().await, stored, 0).await.unwrap();
    drop(store);
    // The store's writer lets go of the directory a moment later.
    std::fs::File::open(rig.path("data/probelight.lock")).unwrap().lock().unwrap();
    set_namespaces(&rig.api_server, &["staging"]);
    rig.revive().await;

    let uplink = rig.uplink("a");
    uplink.send(crash("shop"));
    until("a message", async || !told(&sinks.receiver, "pager").is_empty()).await;
    assert_eq!(told(&sinks.receiver, "pager"), ["shop opened"]);
    until("nothing to wait", async || sink(&rig, "pager").await.waiting == 0).await;
    let muted = incidents(&rig).await.into_iter().filter(|found| found.muted_until.is_some());
    assert_eq!(muted.count(), 801);
}

#[tokio::test]
async fn a_mute_outlives_its_namespace_and_the_aggregator() {
    let (sinks, api_server) = (Sinks::start(), ApiServer::start().await);
    set_namespaces(&api_server, &["staging"]);
    let mut rig = Rig::start_on(api_server, &[&sinks.flag("pager", "json")]).await;
    let uplink = rig.uplink("a");
    uplink.send(crash("staging"));
    uplink.send(crash("first"));
    until("a message", async || told(&sinks.receiver, "pager") == ["first opened"]).await;

    set_namespaces(&rig.api_server, &[]);
    rig.kill().await;
    rig.revive().await;
    uplink.send(crash("second"));
    let has_come = async || told(&sinks.receiver, "pager").contains(&"second opened".into());
    until("the next message", has_come).await;
    assert_eq!(incident_in(&rig, "staging").await.muted_until, END.parse().ok());
    assert!(!told(&sinks.receiver, "pager").contains(&"staging opened".into()));
}
