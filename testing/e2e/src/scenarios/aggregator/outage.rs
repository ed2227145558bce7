//! The post-mortem is whole although the aggregator, and then the API server, was away.

use std::{cell::Cell, collections::BTreeSet};

use crate::harness::{prelude::*, sinks::aggregator_process};

const AGGREGATOR_PODS: &str = "--selector=app.kubernetes.io/component=aggregator";
const WORKERS_AGENT: [&str; 2] =
    ["--selector=app.kubernetes.io/component=agent", "--field-selector=spec.nodeName=worker"];

pub async fn play(s: Stage) -> Result<()> {
    s.afterwards(async {
        drop(lab(&["start", "cp", "kube-apiserver"]).await);
        scale_aggregator(1).await
    });
    let lasting = App::new("lasting", &["sleep 1", "log out of widgets", "exit 3"]);
    let lasting = s.apply(lasting).await?;
    let incident = s.expect("lasting", "app-exited").await?;

    scale_aggregator(0).await?;
    come_and_go(&s).await?;
    in_probelight(&[&["delete", "pod"], &WORKERS_AGENT[..]].concat()).await?;
    scale_aggregator(1).await?;
    s.expect_saying("brief", "probe-host-mismatch", &["0.0.0.0:10259"]).await?;

    restart_without_the_api_server(&s, &incident).await?;
    let restarts = s.pod("lasting", "there", |_| true).await?.restarts;
    let restarts = Cell::new(s.restarted("lasting", restarts + 1).await?.restarts);
    lasting.delete().await?;
    // The controllers are slow to come back, and the pod goes on restarting until they remove it.
    let gone = |seen: &Seen| {
        let pod = seen.pods.values().find(|pod| pod.app == "lasting");
        pod.inspect(|pod| restarts.set(pod.restarts)).is_none().then_some(())
    };
    s.until("the pod to be gone", gone).await?;
    let closed = s.closed(&incident).await?;
    s.kubectl(&["delete", "events", "--all"]).await?;
    check_export(&s, &closed, restarts.get() as u32).await
}

async fn scale_aggregator(replicas: u32) -> Result<()> {
    let deployment = "deploy/probelight-aggregator";
    in_probelight(&["scale", deployment, &format!("--replicas={replicas}")]).await?;
    match replicas {
        0 => {
            in_probelight(&["wait", "--for=delete", "pod", AGGREGATOR_PODS, "--timeout=60s"]).await
        }
        _ => in_probelight(&["rollout", "status", deployment, "--timeout=120s"]).await,
    }
    .map(drop)
}

/// An incident of which nothing is left in Kubernetes.
async fn come_and_go(s: &Stage) -> Result<()> {
    let probe = with(http_probe(10259), json!({"httpGet": {"host": "127.0.0.1"}}));
    let brief = s.apply(App::new("brief", &["listen 0.0.0.0:10259"]).liveness(probe)).await?;
    s.kubernetes_says("127.0.0.1:10259: connect: connection refused").await?;
    s.restarted("brief", 1).await?;
    brief.delete().await?;
    let gone = |seen: &Seen| seen.pods.values().all(|pod| pod.app != "brief").then_some(());
    s.until("the pod to be gone", gone).await?;
    s.kubectl(&["delete", "events", "--all"]).await.map(drop)
}

/// Kills the aggregator while the API server is stopped, and asks its successor for the incident.
async fn restart_without_the_api_server(s: &Stage, incident: &Incident) -> Result<()> {
    let (node, pid) = aggregator_process().await?;
    let node = node.as_str();
    // The pod's network namespace outlives its container.
    let network = "/run/aggregator-network";
    let keep = format!("touch {network} && mount --bind /proc/{pid}/ns/net {network}");
    on_node(node, &["sh", "-c", &keep]).await?;
    let its_node = node.to_owned();
    s.afterwards(async move { on_node(&its_node, &["umount", network]).await });

    lab(&["stop", "cp", "kube-apiserver"]).await?;
    on_node(node, &["kill", "-9", &pid]).await?;
    let ask = async |method: &str, request: Value| {
        let (enter, request) = (format!("--net={network}"), request.to_string());
        let method = format!("probelight.v1.Query/{method}");
        let grpcurl = ["grpcurl", "-plaintext", "-d", &request, "127.0.0.1:7070", &method];
        on_node(node, &[&["nsenter", &enter], &grpcurl[..]].concat()).await
    };
    let revived = async || {
        let is_gone = on_node(node, &["kill", "-0", &pid]).await.is_err();
        let status = ask("GetStatus", json!({})).await?;
        let has_agents = status.matches("\"lastHeard\"").count() == 2 && all_are_heard(&status)?;
        Ok((is_gone && has_agents && status.contains("the API server does not answer"))
            .then_some(()))
    };
    s.retry("a new aggregator to take its agents back with no API server", revived).await?;
    let by_id = json!({"feed": "FEED_INCIDENTS", "filter": {"incidentIds": [incident.id]}});
    let history = ask("Subscribe", by_id).await?;
    ensure!(history.contains("out of widgets"), "the history lacks the incident: {history}");
    lab(&["start", "cp", "kube-apiserver"]).await.map(drop)
}

async fn check_export(s: &Stage, incident: &Incident, restarts: u32) -> Result<()> {
    let counted = incident.impact.as_ref().map_or(0, |impact| impact.restarts);
    ensure!(counted.abs_diff(restarts) <= 1, "{restarts} restarts were counted as {counted}");
    let incidents = s.probelight(&["incidents", "deploy/lasting", "-o", "json"]).await?;
    ensure!(incidents.lines().count() == 1, "the outage split the incident:\n{incidents}");

    let export = s.probelight(&["export", &incident.id, "--format", "json"]).await?;
    let records = export.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    let events = || records.iter().map(|record| &record["event"]);
    let ids: BTreeSet<_> = events().filter_map(|event| event["id"].as_str()).collect();
    let missing = incident.event_ids.iter().find(|id| !ids.contains(id.as_str()));
    ensure!(missing.is_none(), "the export lacks the event {missing:?}");
    let exits: Vec<_> = events().filter(|event| event["exit"]["exitCode"] == 3).collect();
    let instances: BTreeSet<_> = exits.iter().map(|exit| exit["containerId"].as_str()).collect();
    ensure!(instances.len() == exits.len(), "an exit is in the export twice");
    ensure!(exits.len() + 1 >= restarts as usize, "{} exits for {restarts} restarts", exits.len());

    let markdown = s.probelight(&["export", &incident.id, "--format", "markdown"]).await?;
    for words in ["app-exited", "out of widgets"] {
        ensure!(markdown.contains(words), "the post-mortem lacks {words:?}:\n{markdown}");
    }
    Ok(())
}
