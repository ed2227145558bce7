//! Ordinary life, which must give no incident.

use probelight_proto::v1::Expectation;

use super::*;

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("healthy-probes", "none: every type of probe, on both nodes", every_probe)
            .ci(),
        Scenario::new("healthy-shutdown", "none: readiness fails while a pod terminates", shutdown),
        Scenario::new("healthy-hooks", "none: a preStop hook gets status 500", lifecycle_hook),
        Scenario::new("healthy-debugging", "none: a debug container exits with 1", debugging),
    ]
}

async fn every_probe(s: Stage) -> Result<()> {
    let fields = json!({"livenessProbe": grpc_probe(9000), "readinessProbe": https_probe(8443)});
    let other = with(container("other", &["listen 9000 grpc", "listen 8443 tls"]), fields);
    let startup = with(exec_probe(&["true"]), json!({"timeoutSeconds": 10}));
    for node in ["cp", "worker"] {
        let app = App::new(node, &["listen 8080", "listen 8081"]).on(node).beside(other.clone());
        s.apply(app.startup(startup.clone()).liveness(http_probe(8080)).readiness(tcp_probe(8081)))
            .await?;
    }
    for node in ["cp", "worker"] {
        s.ready(node).await?;
        for container in ["app", "other"] {
            let both_probes_pass = |event: &Event| match &event.detail {
                Some(Detail::Summary(summary))
                    if event.node == node && event.container == container =>
                {
                    summary.dials.iter().filter(|counts| counts.successes > 0).count() == 2
                }
                _ => false,
            };
            s.event(&format!("a summary of {container} on {node}"), both_probes_pass).await?;
        }
    }
    s.settled().await?;
    let is_foreign = |event: &&Event| {
        event.pod.as_ref().is_some_and(|pod| !pod.node.is_empty() && pod.node != event.node)
    };
    let from_agent = |event: &&Event| {
        matches!(event.kind(), "dial" | "recovery" | "summary" | "listener_change")
    };
    let foreign = s
        .until("its events", |seen| {
            Some(seen.events.iter().filter(from_agent).find(is_foreign).cloned())
        })
        .await?;
    ensure!(foreign.is_none(), "an agent reported another node's pod: {foreign:?}");
    Ok(())
}

/// Deletes one replica of two; the other goes on being probed.
async fn delete_one(s: &Stage, app: App) -> Result<()> {
    s.apply(app.replicas(2)).await?;
    let both_ready = |seen: &Seen| seen.pods_of(CART).filter(|pod| pod.ready).nth(1).cloned();
    let pod = s.until("both replicas to be ready", both_ready).await?;
    s.kubectl(&["delete", "pod", &pod.name]).await?;
    s.settled().await
}

async fn shutdown(s: Stage) -> Result<()> {
    let app =
        cart(&["on-term 8 close", "listen 8080"]).pod(json!({"terminationGracePeriodSeconds": 10}));
    delete_one(&s, app.readiness(with(http_probe(8080), json!({"periodSeconds": 1})))).await?;
    let expected = |event: &Event| {
        failed_dial(event).is_some_and(|dial| dial.expected() == Expectation::Terminating)
    };
    s.event("a failure that is marked as expected", expected).await.map(drop)
}

async fn lifecycle_hook(s: Stage) -> Result<()> {
    let hook = json!({"lifecycle": {"preStop": {"httpGet": {"port": 8080, "path": "/drain"}}}});
    let app = cart(&["listen 8080 status=500 only=/drain"]).container(hook);
    delete_one(&s, app.readiness(http_probe(8080))).await?;
    let mistaken = s.until("its events", |seen| {
        Some(seen.events.iter().filter_map(failed_dial).any(|dial| dial.status == 500))
    });
    ensure!(!mistaken.await?, "the hook was taken for a probe");
    Ok(())
}

async fn debugging(s: Stage) -> Result<()> {
    s.apply(cart(&["listen 8080"]).readiness(http_probe(8080))).await?;
    let pod = s.ready(CART).await?;
    let patch =
        json!({"spec": {"ephemeralContainers": [container("debug", &["sleep 2", "exit 1"])]}});
    let subresource = "--subresource=ephemeralcontainers";
    s.kubectl(&["patch", "pod", &pod.name, subresource, "-p", &patch.to_string()]).await?;
    s.event("its exit", |event| event.kind() == "exit" && event.container == "debug").await?;
    s.settled().await
}
