//! Pods whose image, Secret or volume is not to be had.

use crate::harness::prelude::*;

/// containerd speaks plain HTTP to a registry on its node's loopback.
fn from_registry(name: &str, port: u16) -> App {
    let image = format!("127.0.0.1:{port}/shop/{name}:1");
    web(name).container(json!({"image": image, "imagePullPolicy": "IfNotPresent"}))
}

pub async fn images(s: Stage) -> Result<()> {
    let steps = [
        "listen 127.0.0.1:15404 status=404",
        "listen 127.0.0.1:15401 status=401",
        "listen 127.0.0.1:15429 status=429",
    ];
    s.apply(App::new("registry", &steps).host_network()).await?;
    s.ready("registry").await?;
    let cases = [
        ("misspelt", 15404, "image-not-found"),
        ("private", 15401, "unauthorized"),
        ("popular", 15429, "rate-limited"),
        ("remote", 15000, "registry-unreachable"),
    ];
    for (name, port, _) in cases {
        s.apply(from_registry(name, port).replicas(2)).await?;
    }
    s.kubernetes_says("Back-off pulling image").await?;
    for (name, _, reason) in cases {
        s.expect_for(
            name,
            ("image-pull-failed", reason),
            &[&format!("shop/{name}:1"), "2 of 2 replicas"],
        )
        .await?;
    }
    s.why("deploy/private").await.map(drop)
}

/// On the other node, since a kubelet pulls one image at a time.
pub async fn slow_pull(s: Stage) -> Result<()> {
    s.apply(App::new("registry", &["listen 127.0.0.1:15200 hang"]).host_network().on("cp")).await?;
    s.ready("registry").await?;
    s.apply(from_registry("large", 15200).on("cp")).await?;
    s.kubernetes_says("Pulling image").await?;
    s.apply(web("control").container(json!({"image": "lab.local/absent:1"}))).await?;
    s.expect_for("control", ("image-pull-failed", "never-pull"), &["lab.local/absent:1"])
        .await
        .map(drop)
}

pub async fn stuck_rollout(s: Stage) -> Result<()> {
    s.apply(service("cart", 80, 8080)).await?;
    s.apply(web("cart")).await?;
    s.ready("cart").await?;
    s.kubectl(&["set", "image", "deployment/cart", "app=lab.local/workload:2"]).await?;
    let words = ["No replica is down", "changed the image", "still has 1 ready endpoint"];
    let incident = s.expect_saying("cart", "image-pull-failed", &words).await?;
    ensure!(incident.severity == "warning", "{incident:?}");
    s.carry_out(incident.mitigation.as_ref()).await?;
    s.closed(&incident).await.map(drop)
}

fn with_secret(name: &str, secret: &str) -> App {
    let variable =
        json!({"name": "DB_URL", "valueFrom": {"secretKeyRef": {"name": secret, "key": "url"}}});
    web(name).container(json!({"env": [variable]}))
}

pub async fn config(s: Stage) -> Result<()> {
    s.apply(object("Secret", "cache", json!({"stringData": {"host": "cache"}}))).await?;
    let db = s.apply(service("db", 8080, 8080)).await?.get().await?;
    s.apply(with_secret("db", "db-credentials").replicas(2)).await?;
    s.apply(with_secret("keyless", "cache")).await?;
    s.apply(
        web("privileged")
            .container(json!({"securityContext": {"runAsNonRoot": true, "runAsUser": 0}})),
    )
    .await?;
    s.apply(App::new(
        "client",
        &[&format!("require {}:8080", db["spec"]["clusterIP"].as_str().unwrap_or_default())],
    ))
    .await?;
    let error = s.kubernetes_says("\"db-credentials\" not found").await?;
    let code = "container-config-error";
    let incident = s
        .expect_for("db", (code, "secret-missing"), &["db-credentials", "2 of 2 replicas"])
        .await?;
    s.expect_for("keyless", (code, "key-missing"), &["\"url\"", "\"cache\""]).await?;
    s.expect_for("privileged", (code, "setting-refused"), &["runAsNonRoot"]).await?;
    s.expect_caused("client", "dependency-unreachable", &incident).await?;
    s.paste_with(&["--source=api-server"], &error, &["secret-missing", "2 of 2 replicas"]).await?;
    s.paste(&error, &["secret-missing"]).await.map(drop)
}

pub async fn late_secret(s: Stage) -> Result<()> {
    s.apply(with_secret("cart", "late")).await?;
    s.apply(web("mounting").mount("/tls", json!({"secret": {"secretName": "late"}}))).await?;
    s.kubernetes_says("Error: secret \"late\" not found").await?;
    s.apply(object("Secret", "late", json!({"stringData": {"url": "db"}}))).await?;
    s.apply(with_secret("control", "never")).await?;
    s.expect("control", "container-config-error").await?;
    s.ready("cart").await?;
    s.ready("mounting").await.map(drop)
}

fn mounting(name: &str, config_map: &str) -> App {
    web(name).mount("/etc/app", json!({"configMap": {"name": config_map, "items": [{"key": "app.yaml", "path": "app.yaml"}]}}))
}

pub async fn volumes(s: Stage) -> Result<()> {
    s.apply(object("ConfigMap", "other", json!({"data": {"app.yml": ""}}))).await?;
    s.apply(mounting("cart", "settings")).await?;
    s.apply(mounting("keyless", "other")).await?;
    s.apply(
        web("exporter")
            .mount("/data", json!({"hostPath": {"path": "/srv/ledger", "type": "Directory"}})),
    )
    .await?;
    s.kubernetes_says("configmap \"settings\" not found").await?;
    let code = "volume-unavailable";
    let incident = s.expect_for("cart", (code, "config-map-missing"), &["\"settings\""]).await?;
    s.expect_for("keyless", (code, "key-missing"), &["app.yaml", "\"other\""]).await?;
    s.expect_for("exporter", (code, "file-missing"), &["/srv/ledger"]).await?;
    s.stop_if_kept()?;
    s.apply(object("ConfigMap", "settings", json!({"data": {"app.yaml": ""}}))).await?;
    s.closed(&incident).await.map(drop)
}

pub async fn spared_volumes(s: Stage) -> Result<()> {
    let settings =
        s.apply(object("ConfigMap", "settings", json!({"data": {"app.yaml": ""}}))).await?;
    s.apply(
        mounting("cart", "settings")
            .mount("/tls", json!({"secret": {"secretName": "none", "optional": true}})),
    )
    .await?;
    let pod = s.ready("cart").await?;
    settings.delete().await?;
    // Any change to a pod makes the kubelet refresh its volumes.
    s.kubectl(&["annotate", "pod", &pod.name, "touched=yes"]).await?;
    s.kubernetes_says("configmap \"settings\" not found").await?;
    s.apply(mounting("control", "never")).await?;
    s.expect("control", "volume-unavailable").await.map(drop)
}
