//! Sandboxes, evictions, and a warning that meant nothing.

use crate::{
    harness::prelude::*,
    shop::{Shop, shell},
};

pub async fn no_runtime(s: Stage) -> Result<()> {
    s.apply(json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": s.namespace}, "handler": "runsc"})).await?;
    s.apply(web("cart").pod(json!({"runtimeClassName": s.namespace}))).await?;
    s.kubernetes_says("Failed to create pod sandbox").await?;
    s.expect_for("cart", ("sandbox-failed", "setting-refused"), &["runsc", "worker"])
        .await
        .map(drop)
}

/// Has containerd kill the `sandbox` or the `container` of a new pod.
async fn kill(s: &Stage, kind: &str) -> Result<()> {
    s.apply(web("cart")).await?;
    let pod = s.ready("cart").await?;
    let filter = format!(
        "labels.\"io.kubernetes.pod.uid\"=={},labels.\"io.cri-containerd.kind\"=={kind}",
        pod.uid
    );
    let id =
        on_node("worker", &["ctr", "--namespace=k8s.io", "containers", "list", "--quiet", &filter])
            .await?;
    on_node("worker", &["ctr", "--namespace=k8s.io", "tasks", "kill", "--signal=9", id.trim()])
        .await?;
    s.restarted("cart", 1).await.map(drop)
}

pub async fn sandbox_dies(s: Stage) -> Result<()> {
    kill(&s, "sandbox").await?;
    s.kubernetes_says("sandbox changed").await?;
    s.expect_for("cart", ("sandbox-failed", "died"), &["worker"]).await.map(drop)
}

pub async fn container_dies(s: Stage) -> Result<()> {
    kill(&s, "container").await?;
    s.closed(&s.expect("cart", "unknown").await?).await.map(drop)
}

pub async fn evicted(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    let filling =
        |name, file: &str| shell(name, &format!("printf %4000000s x > {file}; sleep 600"));
    s.apply(
        filling("cache", "/cache/big").mount("/cache", json!({"emptyDir": {"sizeLimit": "1Mi"}})),
    )
    .await?;
    s.apply(filling("report", "/big").limit("ephemeral-storage", "2Mi")).await?;
    for (app, words) in [("cache", ["volume-0", "1Mi"]), ("report", ["ephemeral-storage", "2Mi"])] {
        // The kubelet measures volumes every one to two minutes.
        let is_evicted = async || {
            Ok(s.kubectl(&[
                "get",
                "pods",
                "-l",
                &format!("app={app}"),
                "--field-selector=status.phase=Failed",
                "-o=name",
            ])
            .await
            .ok()
            .filter(|it| !it.is_empty()))
        };
        if s.retry("an eviction", is_evicted).await.is_err() {
            s.retry("an eviction", is_evicted).await?;
        }
        s.expect_for(app, ("evicted", "storage-limit"), &words).await?;
    }
    s.kubernetes_says("exceeds the limit").await.map(drop)
}

pub async fn drained(s: Stage) -> Result<()> {
    s.apply(web("cart").liveness(http_probe(8080))).await?;
    let pod = s.ready("cart").await?;
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}});
    let path = format!("--raw=/api/v1/namespaces/{}/pods/{}/eviction", s.namespace, pod.name);
    run("kubectl", &["create", &path, "--filename=-"], &eviction.to_string()).await?;
    s.pod("cart", "replaced", |it| it.ready && it.uid != pod.uid).await?;
    s.settled().await
}

pub async fn harmless_warning(s: Stage) -> Result<()> {
    // No other scenario has this port, so no incident of the address's last holder fits the paste.
    s.apply(App::new("cart", &["signal", "listen 8471"]).readiness(http_probe(8471))).await?;
    let warning = s.kubernetes_says("Readiness probe failed").await?;
    s.signal(&s.running("cart").await?).await?;
    s.ready("cart").await?;
    s.settled().await?;
    for source in ["--source=aggregator", "--source=api-server"] {
        // With no incident it exits with 1, so the answer is in the error.
        let answer = format!(
            "{:#}",
            s.paste_with(&[source], &warning, &[]).await.err().context("it found an incident")?
        );
        ensure!(answer.contains("Harmless") && answer.contains("was still starting"), "{answer}");
    }
    Ok(())
}
