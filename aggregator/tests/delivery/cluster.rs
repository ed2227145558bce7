//! The aggregator beside an API server that is only partly well.

use probelight_proto::v1::GetStatusRequest;
use probelight_rig::aggregator::{ApiServer, Rig, crash, until};
use serde_json::json;

const NAMESPACES: [&str; 2] = ["walled", "open"];

/// It has a pod named "pod" in each of the namespaces.
async fn with_pods() -> ApiServer {
    let api_server = ApiServer::start().await;
    let pod = |n: usize| json!({"metadata": {"name": "pod", "namespace": NAMESPACES[n], "uid": NAMESPACES[n]}});
    api_server.state().pods = Some((NAMESPACES.len(), Box::new(pod)));
    api_server
}

#[tokio::test]
async fn a_broken_watch_is_resumed_with_no_new_list() {
    let api_server = with_pods().await;
    api_server.state().broken_watches = 3;
    let rig = Rig::start_on(api_server, &[]).await;
    until("three watches to break", async || rig.api_server.state().broken_watches == 0).await;
    assert_eq!(rig.api_server.state().pod_lists, 1);
}

#[tokio::test]
async fn a_namespace_that_takes_no_events_holds_up_no_other_and_status_says_so() {
    let api_server = with_pods().await;
    api_server.state().without_events = Some("walled");
    let rig = Rig::start_on(api_server, &[]).await;
    let uplink = rig.uplink("a");
    let crash = |namespace| uplink.send(crash(namespace));
    let is_told = async || {
        let status = rig.admin().await.get_status(GetStatusRequest::default()).await.unwrap();
        status.into_inner().sinks.iter().any(|sink| sink.error.contains("took no Event"))
    };
    crash("walled");
    until("status to say so", is_told).await;
    crash("open");
    until("the other's Event", async || rig.api_server.state().events.len() == 1).await;
    rig.api_server.state().without_events = None;
    until("both Events", async || rig.api_server.state().events.len() == 2 && !is_told().await)
        .await;
}
