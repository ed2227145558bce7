//! What `why` shows of a target that has no incident.

use crate::{
    harness::prelude::*,
    shop::{Shop, shell},
};

#[rustfmt::skip]
pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("amiss-ready", "Ready pods that log a refusal, fail every probe, or cannot reach a peer", while_ready).ci(),
        Scenario::new("amiss-throttled", "a Ready pod is throttled all the time", throttled),
        Scenario::new("amiss-release", "a release passes its probes, and logs an error for every request", release),
        Scenario::new("amiss-eviction", "a budget with no room refuses an eviction", eviction),
    ]
}

const WELL: &str = "nothing was seen to be amiss";

async fn while_ready(s: Stage) -> Result<()> {
    let refusal = "log configmaps is forbidden: User \"system:serviceaccount:shop:default\" cannot list resource \"configmaps\"";
    let steps: Vec<_> =
        ["listen 8080"].into_iter().chain([refusal, "sleep 1"].repeat(200)).collect();
    s.apply(App::new("operator", &steps)).await?;
    let patient = with(http_probe(8080), json!({"failureThreshold": 1_000}));
    s.apply(App::new("patient", &["listen 8080 status=500"]).liveness(patient)).await?;
    s.apply(App::new("lonely", &["listen 8080", "dial 10.244.0.1:15999 1"])).await?;
    s.apply(web("starting").readiness(http_probe(8081))).await?;
    s.apply(
        App::new("sound", &["log ERROR the cache is cold", "sleep 3", "listen 8080"])
            .readiness(http_probe(8080)),
    )
    .await?;

    s.allow("starting", "port-mismatch");
    s.shows_from("auto", "deploy/starting", &["0 of 1 pod ready", ":8081", "the pod listens on"])
        .await?;
    s.shows_from("api-server", "deploy/starting", &["0 of 1 pod ready", ":8081"]).await?;
    s.shows("deploy/operator", &["No incident on", "cannot list resource", "logged that at least"])
        .await?;
    s.shows("deploy/patient", &["No incident on", "500", "failureThreshold is 1000"]).await?;
    s.shows_from("auto", "deploy/lonely", &["No incident on", "10.244.0.1:15999"]).await?;
    let answer = s.shows("deploy/sound", &[WELL]).await?;
    ensure!(answer.lines().count() <= 5, "the all-clear is long:\n{answer}");
    Ok(())
}

async fn throttled(s: Stage) -> Result<()> {
    s.apply(App::new("busy", &["listen 8080", "burn 1 200"]).limit("cpu", "20m")).await?;
    s.apply(web("idle").limit("cpu", "20m")).await?;
    s.shows("deploy/busy", &["No incident on", "CPU limit of 20m"]).await?;
    s.shows("deploy/idle", &[WELL]).await.map(drop)
}

async fn release(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    let script = r#"n=0; while :; do n=$((n+1)); echo "$OUTCOME request $n"; sleep 1; done"#;
    let variable = |value: &str| json!({"env": [{"name": "OUTCOME", "value": value}]});
    s.apply(shell("cart", script).container(variable("INFO served"))).await?;
    s.shows("deploy/cart", &[WELL]).await?;
    s.apply(shell("cart", script).container(variable("ERROR column tax does not exist, in")))
        .await?;
    s.shows(
        "deploy/cart",
        &["No incident on", "column tax", "began with its rollout", "changed variable OUTCOME"],
    )
    .await
    .map(drop)
}

async fn eviction(s: Stage) -> Result<()> {
    for (name, least) in [("cart", 2), ("api", 1)] {
        s.apply(web(name).replicas(2)).await?;
        s.kubectl(&["rollout", "status", "deployment", name]).await?;
        let spec = json!({"minAvailable": least, "selector": {"matchLabels": {"app": name}}});
        s.apply(object(
            "PodDisruptionBudget",
            name,
            json!({"apiVersion": "policy/v1", "spec": spec}),
        ))
        .await?;
    }
    let words = ["minAvailable: 2 it needs 2 ready", "blocks every drain"];
    s.shows("deploy/cart", &words).await?;
    s.shows("deploy/api", &[WELL]).await?;
    let pod = s.ready("cart").await?;
    let request =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}});
    let path = format!("/api/v1/namespaces/{}/pods/{}/eviction", s.namespace, pod.name);
    let refusal = run("kubectl", &["create", "--raw", &path, "-f", "-"], &request.to_string())
        .await
        .err()
        .context("it was evicted")?;
    let as_in_drain = format!(
        "error when evicting pods/\"{}\" -n \"{}\" (will retry after 5s): {refusal}",
        pod.name, s.namespace
    );
    s.paste(&as_in_drain, &words).await?;
    s.paste_with(
        &["--source=api-server", "-n", &s.namespace],
        "Cannot evict pod as it would violate the pod's disruption budget.",
        &words,
    )
    .await
    .map(drop)
}
