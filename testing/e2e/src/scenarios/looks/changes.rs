//! What changed before the failure, and what sets the failing pods apart.

use probelight_proto::Timestamp;

use super::files;
use crate::{
    harness::prelude::*,
    shop::{Shop, shell},
};

#[rustfmt::skip]
pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("exit-after-change", "kubectl set env makes the new pods crash", after_change),
        Scenario::new("exit-after-config-map", "a mounted ConfigMap is edited, and nginx is restarted", after_config_map),
        Scenario::new("exit-on-one-node", "only the replicas on one node crash", on_one_node),
    ]
}

async fn after_change(s: Stage) -> Result<()> {
    let shop = Shop::open(&s, false).await?;
    shop.serve("search", shop.search(), 1).await?;
    s.kubectl(&["set", "env", "deployment/search", "HOST=192.0.2.77"]).await?;
    let incident = s
        .expect_saying(
            "search",
            "app-exited",
            &[
                "kubectl-set changed variable HOST",
                "No replica is down",
                "only the pods of one revision",
            ],
        )
        .await?;
    s.carry_out(incident.mitigation.as_ref()).await?;
    s.closed(&incident).await.map(drop)
}

async fn after_config_map(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    let map =
        s.object(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "files"}}))?;
    let made: Timestamp =
        map.get().await?["metadata"]["creationTimestamp"].as_str().unwrap_or_default().parse()?;
    let config = |more: &str| json!({"data": {"own.conf": format!("daemon off; user nobody nogroup; pid /tmp/pid; events {{}} {more}")}});
    map.patch(config("")).await?;
    s.apply(shell("front", "exec nginx -e stderr -c /conf/own.conf").mount("/conf", files()))
        .await?;
    let pod = s.ready("front").await?;
    // Kubernetes keeps these times to the second.
    s.retry(
        "the next second",
        async || Ok((Timestamp::now().seconds > made.seconds).then_some(())),
    )
    .await?;
    s.kubectl(&["patch", "configmap", "files", "-p", &config("workers 4;").to_string()]).await?;
    s.kubectl(&["delete", "pod", &pod.name]).await?;
    s.expect_saying("front", "app-exited", &["kubectl-patch edited configmap/files"])
        .await
        .map(drop)
}

async fn on_one_node(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    let node = json!({"env": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}]});
    let spread = json!([{
        "maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "api"}},
    }]);
    let app =
        shell("api", "[ $NODE = cp ] && exec sleep 900; echo 'fatal: no accelerator'; exit 1");
    s.apply(
        app.container(node)
            .pod(json!({"nodeSelector": null, "topologySpreadConstraints": spread}))
            .replicas(4),
    )
    .await?;
    s.expect_saying("api", "app-exited", &["the failing pods are all on node worker"])
        .await
        .map(drop)
}
