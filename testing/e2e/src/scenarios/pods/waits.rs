//! Pods that wait for a node, or for an init container.

use crate::{
    harness::prelude::*,
    shop::{Shop, shell},
};

fn greedy(name: &str) -> App {
    web(name).container(json!({"resources": {"requests": {"cpu": "640"}}}))
}

pub async fn unschedulable(s: Stage) -> Result<()> {
    let claim = json!({"storageClassName": "fast", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    s.apply(object("PersistentVolumeClaim", "data", json!({"spec": claim}))).await?;
    s.apply(service("greedy", 80, 8080)).await?;
    s.apply(greedy("greedy").replicas(3)).await?;
    s.apply(web("picky").on("retired")).await?;
    s.apply(
        web("stateful").mount("/data", json!({"persistentVolumeClaim": {"claimName": "data"}})),
    )
    .await?;
    s.kubernetes_says("Insufficient cpu").await?;
    let words = ["640 cpu", "3 of 3 replicas", "Service greedy has no ready endpoint"];
    let incident =
        s.expect_for("greedy", ("unschedulable", "insufficient-resources"), &words).await?;
    s.expect_for(
        "picky",
        ("unschedulable", "no-matching-node"),
        &["kubernetes.io/hostname=retired"],
    )
    .await?;
    s.expect_for("stateful", ("unschedulable", "claim-unbound"), &["\"data\""]).await?;
    s.why("deploy/greedy").await?;
    s.stop_if_kept()?;
    s.apply(web("greedy")).await?;
    s.closed(&incident).await.map(drop)
}

pub async fn ordinary_waits(s: Stage) -> Result<()> {
    s.apply(greedy("queued").kind("Job")).await?;
    s.apply(web("gated").pod(json!({"schedulingGates": [{"name": "example.io/quota"}]}))).await?;
    s.apply(greedy("scaling")).await?;
    let pod = s.pod("scaling", "there", |_| true).await?;
    // The lab has no autoscaler, so this is its Event.
    let about = json!({"kind": "Pod", "namespace": s.namespace, "name": pod.name, "uid": pod.uid});
    let event = json!({"involvedObject": about, "reason": "TriggeredScaleUp", "type": "Normal", "message": "pod triggered scale-up"});
    s.apply(object("Event", "scale-up", event)).await?;
    s.apply(greedy("control")).await?;
    s.expect("control", "unschedulable").await.map(drop)
}

/// A shell whose init container runs this script.
fn behind(name: &str, script: &str) -> App {
    let own = Value::from(shell(name, script))["spec"]["template"]["spec"]["containers"][0].clone();
    web(name).init(with(own, json!({"name": "prepare"})))
}

async fn waiting_for_db(s: &Stage) -> Result<App> {
    s.allow("db", "no-ready-endpoints");
    let service = s.apply(service("db", 5432, 8080)).await?.get().await?;
    let address = service["spec"]["clusterIP"].as_str().unwrap_or_default();
    let dial = format!(
        "require('net').connect(5432, '{address}', () => process.exit()).on('error', () => process.exit(1))"
    );
    Ok(behind("api", &format!("until node -e \"{dial}\"; do sleep 5; done")))
}

async fn second_report(s: &Stage, app: &str) -> Result<()> {
    let is_report =
        |it: &&Event| it.kind() == "log_tail" && it.pod.iter().any(|pod| pod.name.starts_with(app));
    for reports in [1, 2] {
        s.until("a report of the init container", |seen| {
            (seen.events.iter().filter(is_report).count() >= reports).then_some(())
        })
        .await?;
    }
    Ok(())
}

pub async fn init_stalled(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    s.apply(web("db").container(json!({"image": "lab.local/db:17"}))).await?;
    s.apply(waiting_for_db(&s).await?).await?;
    s.apply(behind("worker", "while :; do echo waiting for the queue; sleep 3; done")).await?;
    let cause = s.expect("db", "image-pull-failed").await?;
    second_report(&s, "api").await?;
    let stalled = s.expect_caused("api", "init-stalled", &cause).await?;
    ensure!(stalled.mentions(&format!("Service {}/db", s.namespace)), "{stalled:?}");
    s.expect_saying("worker", "init-stalled", &["waiting for the queue"]).await?;
    s.why("deploy/api").await.map(drop)
}

pub async fn init_at_work(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    s.apply(behind("brief", "for n in 1 2 3 4 5; do echo waiting for the queue; sleep 2; done"))
        .await?;
    s.apply(behind(
        "migrating",
        "for n in $(seq 200); do echo applied migration $n; sleep 3; done",
    ))
    .await?;
    s.ready("brief").await?;
    s.apply(behind("control", "while :; do echo waiting for the queue; sleep 3; done")).await?;
    second_report(&s, "control").await?;
    s.expect("control", "init-stalled").await.map(drop)
}
