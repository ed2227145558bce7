//! Starts, rollouts and schedules that do not get on.

use super::cron_job;
use crate::{
    harness::prelude::*,
    shop::{PORT, Shop, real, shell},
};

#[rustfmt::skip]
pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("stuck-quorum", "three etcd members under OrderedReady, beside a StatefulSet with a wrong probe", quorum).minutes(6),
        Scenario::new("stuck-stateful", "one StatefulSet's pod has a finalizer, and another's is of a broken revision", stateful),
        Scenario::new("stuck-rollout", "a readiness gate that nothing sets, and a Deployment that was made paused", rollout),
        Scenario::new("stuck-post-start", "a postStart hook waits for a later container, beside one that ends", post_start).minutes(5),
        Scenario::new("stuck-surge", "old pods keep their new ones out, by a hostPort or by anti-affinity", surge),
        Scenario::new("stuck-old-run", "a CronJob is mended, and its Job from before blocks it under Forbid", old_run).minutes(6),
        Scenario::new("stuck-run", "a CronJob's run waits for a reply, and Forbid skips the next", hanging_run).minutes(6),
        Scenario::new("stuck-job", "a Job passes its deadline", deadline),
        Scenario::new("stuck-both-probes", "both probes are wrong, and so is the change that was to mend them", both_probes),
    ]
}

async fn quorum(s: Stage) -> Result<()> {
    Shop::open(&s, true).await?;
    let headless = json!({"metadata": {"name": "members"}, "spec": {"clusterIP": "None", "publishNotReadyAddresses": true}});
    s.apply(with(service("etcd", 2380, 2380), headless)).await?;
    let members = [0, 1, 2].map(|n| format!("etcd-{n}=http://etcd-{n}.members:2380")).join(",");
    let script = format!(
        "exec etcd --name $HOSTNAME --data-dir /tmp/etcd --logger zap --initial-cluster {members} \
         --listen-peer-urls http://0.0.0.0:2380 --initial-advertise-peer-urls http://$HOSTNAME.members:2380 \
         --listen-client-urls http://0.0.0.0:{PORT} --advertise-client-urls http://$HOSTNAME.members:{PORT}"
    );
    let health = with(http_probe(PORT), json!({"httpGet": {"path": "/health"}}));
    let etcd = real("etcd", "etcd", &[&script]).container(json!({"command": ["sh", "-c"]}));
    let etcd = with(
        etcd.kind("StatefulSet").replicas(3).readiness(health),
        json!({"spec": {"serviceName": "members"}}),
    );
    let ordered = s.apply(etcd.clone()).await?;
    let lists_members = App::new("cache", &["log members: cache-0,cache-1,cache-2", "listen 9090"]);
    s.apply(lists_members.kind("StatefulSet").replicas(3).readiness(http_probe(8080))).await?;

    let other =
        s.expect_saying("cache", "port-mismatch", &["makes cache-1 and cache-2 only once"]).await?;
    ensure!(!other.mentions("Parallel"), "{other:?}");
    for code in ["app-unresponsive", "unknown"] {
        s.allow("etcd", code);
    }
    s.shows("sts/etcd", &["waits-for-later-pods", "podManagementPolicy: Parallel"]).await?;
    s.stop_if_kept()?;
    ordered.delete().await?;
    s.until("its pod to go", |seen| seen.pods.keys().all(|name| name != "etcd-0").then_some(()))
        .await?;
    s.apply(with(etcd, json!({"spec": {"podManagementPolicy": "Parallel"}}))).await?;
    s.ready("etcd").await.map(drop)
}

async fn stateful(s: Stage) -> Result<()> {
    s.apply(web("db").kind("StatefulSet")).await?;
    s.apply(web("queue").kind("StatefulSet").container(json!({"image": "lab.local/absent:1"})))
        .await?;
    s.ready("db").await?;
    let finalizers = |list: &'static str| format!(r#"{{"metadata":{{"finalizers":{list}}}}}"#);
    let (stage, none) = (s.clone(), finalizers("null"));
    s.afterwards_unless_kept(async move {
        Ok(stage.kubectl(&["patch", "pod/db-0", "--type=merge", "-p", &none]).await.ok())
    });
    s.kubectl(&[
        "patch",
        "pod/db-0",
        "--type=merge",
        "-p",
        &finalizers(r#"["example.io/backup"]"#),
    ])
    .await?;
    s.kubectl(&["delete", "pod/db-0", "--wait=false"]).await?;
    s.expect("queue", "image-pull-failed").await?;
    s.apply(web("queue").kind("StatefulSet")).await?;

    let outdated = s
        .expect_also_without_agent(
            "sts/queue",
            ("image-pull-failed", "never-pull"),
            &["of an earlier revision"],
        )
        .await?;
    let held = s
        .expect_also_without_agent(
            "sts/db",
            ("pods-lacking", "pod-not-gone"),
            &["example.io/backup"],
        )
        .await?;
    for incident in [outdated, held] {
        s.carry_out(incident.fix.as_ref()).await?;
        s.closed(&incident).await?;
    }
    Ok(())
}

async fn rollout(s: Stage) -> Result<()> {
    let gated =
        web("cart").pod(json!({"readinessGates": [{"conditionType": "example.io/registered"}]}));
    s.apply(with(gated, json!({"spec": {"progressDeadlineSeconds": 20}}))).await?;
    s.apply(with(web("api"), json!({"spec": {"paused": true}}))).await?;
    s.expect_also_without_agent(
        "deploy/cart",
        ("pods-lacking", "readiness-gate"),
        &["example.io/registered", "timed out progressing"],
    )
    .await?;
    let paused = s.expect_also_without_agent("deploy/api", ("pods-lacking", "paused"), &[]).await?;
    s.carry_out(paused.fix.as_ref()).await?;
    s.closed(&paused).await.map(drop)
}

async fn post_start(s: Stage) -> Result<()> {
    lab(&["deploy", "programs"]).await?;
    let hooked = |name, script: &str| {
        let hook = json!({"postStart": {"exec": {"command": ["sh", "-c", script]}}});
        shell(name, "sleep 900").container(json!({"lifecycle": hook}))
    };
    s.apply(hooked("brief", "sleep 45")).await?;
    let waits = hooked("cart", "until [ -e /tmp/proxied ]; do sleep 1; done");
    s.apply(waits.beside(container("proxy", &["listen 8080"]))).await?;
    let words = ["its postStart hook has not ended", "does not start container \"proxy\""];
    s.shows("deploy/cart", &words).await?;
    s.ready("brief").await?;
    s.expect_also_without_agent("deploy/cart", ("start-stalled", "post-start-running"), &words)
        .await
        .map(drop)
}

async fn surge(s: Stage) -> Result<()> {
    let on_port = |name, port: u16, version: &str| {
        let ports = json!([{"containerPort": 8080, "hostPort": port}]);
        App::new(name, &[version, "listen 8080"]).container(json!({"ports": ports}))
    };
    let surging = json!({"spec": {"updateStrategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}}});
    for version in ["log one", "log two"] {
        s.apply(with(on_port("agent", 19181, version).kind("DaemonSet"), surging.clone())).await?;
        s.apply(on_port("edge", 19182, version)).await?;
        let like = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "apart"}}});
        let apart =
            json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [like]}});
        s.apply(App::new("apart", &[version, "listen 8080"]).pod(json!({"affinity": apart})))
            .await?;
        for name in ["agent", "edge", "apart"] {
            s.ready(name).await?;
            s.allow(name, "unschedulable");
        }
    }
    for (target, reason) in [
        ("ds/agent", "host-port-taken"),
        ("deploy/edge", "host-port-taken"),
        ("deploy/apart", "pod-affinity"),
    ] {
        let cause = ("unschedulable", reason);
        let incident = s.expect_also_without_agent(target, cause, &["is in the way"]).await?;
        s.carry_out(incident.fix.as_ref()).await?;
        s.kubectl(&["rollout", "status", target]).await?;
    }
    Ok(())
}

async fn old_run(s: Stage) -> Result<()> {
    let report = || App::new("report", &["exit 0"]);
    let broken = report().container(json!({"image": "lab.local/absent:1"}));
    s.apply(cron_job(broken, json!({}))).await?;
    s.allow("report", "run-skipped");
    s.expect("report", "image-pull-failed").await?;
    s.apply(cron_job(report(), json!({}))).await?;
    let cause = ("image-pull-failed", "never-pull");
    let incident =
        s.expect_also_without_agent("cj/report", cause, &["an earlier template"]).await?;
    s.carry_out(incident.fix.as_ref()).await?;
    s.closed(&incident).await.map(drop)
}

async fn hanging_run(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    let address =
        s.apply(service("ledger", PORT, PORT)).await?.get().await?["spec"]["clusterIP"].clone();
    s.apply(App::new("ledger", &["listen 8080 hang"])).await?;
    s.ready("ledger").await?;
    let script = format!(
        "echo fetching the ledger; exec node -e 'require(\"http\").get({{host: {address}, port: {PORT}}})'"
    );
    s.apply(cron_job(shell("report", &script), json!({}))).await?;
    s.apply(cron_job(App::new("tidy", &["sleep 5", "exit 0"]), json!({}))).await?;
    s.running("report").await?;
    s.kubernetes_says("concurrency policy is Forbid").await?;
    let cause = ("run-skipped", "run-still-active");
    s.expect_also_without_agent("cj/report", cause, &["fetching the ledger"]).await?;
    let incident = s.expect_for("report", cause, &["waits for a reply from", "/ledger"]).await?;
    s.carry_out(incident.mitigation.as_ref()).await?;
    s.closed(&incident).await.map(drop)
}

async fn deadline(s: Stage) -> Result<()> {
    let job = |name, steps: &[&str]| {
        with(App::new(name, steps).kind("Job"), json!({"spec": {"activeDeadlineSeconds": 20}}))
    };
    s.apply(job("quick", &["sleep 1", "exit 0"])).await?;
    s.apply(job("migrate", &["sleep 600"])).await?;
    s.expect_also_without_agent(
        "job/migrate",
        ("job-failed", "deadline-exceeded"),
        &["activeDeadlineSeconds of 20"],
    )
    .await
    .map(drop)
}

async fn both_probes(s: Stage) -> Result<()> {
    let app = |liveness: u16, readiness: u16| {
        web("cart").liveness(http_probe(liveness)).readiness(http_probe(readiness))
    };
    s.apply(app(8081, 8082)).await?;
    let words = ["8081", "Its readiness probe fails too", "8082"];
    s.expect_saying("cart", "port-mismatch", &words).await?;
    s.shows_from("api-server", "deploy/cart", &words).await?;
    s.apply(app(8083, 8082)).await?;
    let incident = s
        .expect_saying("cart", "port-mismatch", &["8083", "changed the probes", "fails too"])
        .await?;
    ensure!(incident.mitigation.is_none(), "it offers a revision that was broken too");
    s.carry_out(incident.fix.as_ref()).await?;
    s.ready("cart").await.map(drop)
}
