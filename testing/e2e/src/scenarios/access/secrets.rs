//! Secrets: those of workloads stay out of the store, and the aggregator's own can be replaced.

use probelight_proto::Timestamp;

use super::door::ca_bundle;
use crate::harness::prelude::*;

/// How many files under a node's folder hold this text.
async fn files_holding(node: &str, folder: &str, text: &str) -> Result<usize> {
    let grep = r#"grep -rlF -e "$0" "$1" || [ $? = 1 ]"#;
    Ok(on_node(node, &["sh", "-c", grep, text, folder]).await?.lines().count())
}

pub async fn stay_out(s: Stage) -> Result<()> {
    let word = || std::iter::repeat_with(fastrand::lowercase).take(12).collect::<String>();
    let (secret, path) = (word(), format!("/{}", word()));
    let request = json!({"httpGet": {
        "path": format!("{path}?k={secret}"),
        "httpHeaders": [{"name": "X-Key", "value": secret}],
    }});
    // On a timeout the kubelet quotes the whole URL in its Event.
    s.apply(App::new("web", &["listen 8080 hang"]).liveness(with(http_probe(8080), request)))
        .await?;
    s.apply(App::new("tool", &["signal"]).liveness(exec_probe(&["false", &secret]))).await?;
    s.allow("tool", "exec-probe-failed");
    s.kubernetes_says(&secret).await?;
    s.expect("web", "app-unresponsive").await?;
    for app in ["web", "tool"] {
        let of_app = |event: &Event| event.pod.as_ref().is_some_and(|p| p.name.starts_with(app));
        s.event("a termination", |event| event.kind() == "termination" && of_app(event)).await?;
    }

    for (node, folder) in [("cp", "/var/lib/volumes"), ("worker", "/var/lib/probelight")] {
        ensure!(files_holding(node, folder, &path).await? > 0, "{folder} lacks the probe's path");
        ensure!(files_holding(node, folder, &secret).await? == 0, "{folder} holds the secret");
    }
    ensure!(!s.probelight(&["export", "--format", "json"]).await?.contains(&secret));
    Ok(())
}

pub async fn ca_replaced(s: Stage) -> Result<()> {
    s.apply(App::new("web", &["listen 8080"]).readiness(http_probe(8080))).await?;
    s.ready("web").await?;
    let (before, began) = (ca_bundle().await?, Timestamp::now());
    in_probelight(&["delete", "secret/probelight-ca"]).await?;
    s.retry("a new CA", async || Ok((ca_bundle().await? != before).then_some(()))).await?;
    // The agents must now shake hands again, well before the kubelet has refreshed their mounts.
    in_probelight(&["delete", "pods", "-l", "app.kubernetes.io/component=aggregator"]).await?;
    let restarted = Timestamp::now();

    let events = async |arguments: &[&str]| -> Result<Vec<Event>> {
        let lines = s.probelight(&[&["events", "-o", "json"], arguments].concat()).await?;
        Ok(lines.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
    };
    s.retry("a summary from after the restart", async || {
        Ok(events(&["--kind", "summary"]).await?.into_iter().find(|event| event.at() > restarted))
    })
    .await?;
    let gaps = events(&["--kind", "gap"]).await?;
    let lost: Vec<_> = gaps.iter().filter(|gap| gap.at() > began && !gap.node.is_empty()).collect();
    ensure!(lost.is_empty(), "an agent lost events: {lost:?}");
    Ok(())
}
