//! Nodes on which probelight itself is hindered, or that follow newer rules.

use super::{AGENTS, rolled_out, upgrade_with};
use crate::harness::prelude::*;

pub async fn restart_rule(s: Stage) -> Result<()> {
    let rules = json!([{"action": "Restart", "exitCodes": {"operator": "In", "values": [42]}}]);
    let app = App::new("cart", &["sleep 1", "exit 42"])
        .kind("Pod")
        .pod(json!({"restartPolicy": "Never"}))
        .container(json!({"restartPolicy": "Never", "restartPolicyRules": rules}));
    s.apply(app).await?;
    s.restarted("cart", 2).await?;
    s.expect("cart", "app-exited").await?;
    let restarts = |event: &Event| match &event.detail {
        Some(Detail::Termination(end)) => Some(end.restarts),
        _ => None,
    };
    let first = s.until("a termination", |seen| seen.events.iter().find_map(restarts)).await?;
    ensure!(first, "its first end was taken for its last");
    Ok(())
}

pub async fn blind_agent(s: Stage) -> Result<()> {
    let find = "ls -d /sys/fs/cgroup/unified/system.slice || ls -d /sys/fs/cgroup/system.slice";
    let services = on_node("worker", &["sh", "-c", find]).await?;
    let stage = s.clone();
    s.afterwards(async move {
        upgrade_with("agent.hostPaths.cgroups=/sys/fs/cgroup").await?;
        rolled_out("daemonset/probelight-agent").await?;
        stage.agents_are_heard().await
    });
    upgrade_with(&format!("agent.hostPaths.cgroups={}", services.trim())).await?;
    rolled_out("daemonset/probelight-agent").await?;
    let remedy = "Check that agent.hostPaths.cgroups is the root";
    let says_so = async || {
        let status = probelight(&["status", "-o", "json"]).await?;
        Ok((status.matches(remedy).count() >= 2).then_some(()))
    };
    s.retry("status to say so", says_so).await?;
    let steps = ["listen 8080", "signal", "reply 8080 status=503"];
    s.apply(App::new("cart", &steps).readiness(http_probe(8080))).await?;
    s.signal(&s.ready("cart").await?).await?;
    s.expect_saying("cart", "http-error-status", &[remedy]).await?;
    in_probelight(&["wait", "--for=condition=Ready", "pods", AGENTS]).await.map(drop)
}

pub async fn kubelet_stopped(s: Stage) -> Result<()> {
    let aggregator = "--selector=app.kubernetes.io/component=aggregator";
    let path = "-o=jsonpath={.items[0].spec.nodeName}";
    let node = in_probelight(&["get", "pods", aggregator, path]).await?;
    let (stage, its_node) = (s.clone(), node.clone());
    s.afterwards(async move {
        lab(&["start", &its_node, "kubelet"]).await?;
        stage.node_is_ready(&its_node, true).await?;
        stage.agents_are_heard().await
    });
    lab(&["stop", &node, "kubelet"]).await?;
    let complaint =
        probelight(&["status"]).await.err().context("it needed no kubelet")?.to_string();
    let is_true = complaint.contains("kubelet") && !complaint.contains("cannot reach the API");
    ensure!(is_true, "{complaint}");

    let not_ready = ["wait", "--for=condition=Ready=false", "pods", aggregator, "--timeout=100s"];
    in_probelight(&not_ready).await?;
    let token = s.kubectl(&["create", "token", "default", "--audience=probelight"]).await?;
    let path = "-o=jsonpath={.spec.clusterIP}";
    let server = in_probelight(&["get", "service/probelight", path]).await?;
    let ready = "-o=jsonpath={.items[0].endpoints[0].conditions}";
    let slice = ["get", "endpointslices", "-l=kubernetes.io/service-name=probelight", ready];
    let is_known =
        async || Ok(in_probelight(&slice).await?.contains(r#""serving":false"#).then_some(()));
    s.retry("the Service to know", is_known).await?;
    probelight(&["status", "--server", &server, "--token", token.trim()]).await.map(drop)
}
