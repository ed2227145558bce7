//! The container ends, and no probe is to blame.

use super::*;

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("app-exited", "it exits on a missing file", exits),
        Scenario::new("app-exited-init", "an init container fails once", init_fails),
        Scenario::new(
            "app-exited-near",
            "liveness kills it, and it exits 0 on SIGTERM",
            killed_cleanly,
        ),
        Scenario::new("oom-killed", "it needs 40 MiB under a 32 MiB limit", out_of_memory),
        Scenario::new(
            "oom-killed-near",
            "liveness kills it with SIGKILL: exit 137",
            killed_with_137,
        ),
        Scenario::new("unknown", "someone on the node sends it SIGKILL", killed_from_outside),
        Scenario::new("unknown-near", "it exits with 137 by itself", exits_with_137),
    ]
}

async fn exits(s: Stage) -> Result<()> {
    let app = cart(&["log starting with password=hunter2secret", "read /etc/cart/config.yaml"]);
    let incident = restarts_for(&s, app, "app-exited", &["(exit 1)"]).await?;
    s.kubernetes_says("Back-off restarting").await?;
    let key_line = incident.log.as_ref().map_or("", |log| &log.key_line);
    ensure!(key_line.contains("/etc/cart/config.yaml"), "the key line is {key_line:?}");
    ensure!(
        incident.mentions("starting with") && !incident.mentions("hunter2"),
        "the password is not masked"
    );
    Ok(())
}

async fn init_fails(s: Stage) -> Result<()> {
    let migrate = container("migrate", &["first-run exit 3", "exit 0"]);
    let incident =
        restarts_for(&s, cart(&["log up"]).init(migrate), "app-exited", &["code 3"]).await?;
    ensure!(incident.subject.as_ref().is_some_and(|subject| subject.container == "migrate"));
    s.closed(&incident).await.map(drop)
}

async fn killed_cleanly(s: Stage) -> Result<()> {
    let app = cart(&["listen 8080 status=500"]).liveness(http_probe(8080));
    killed_for(&s, app, "http-error-status", &["for liveness (exit 0)"]).await.map(drop)
}

async fn out_of_memory(s: Stage) -> Result<()> {
    let app = cart(&["sleep 1", "eat 40"]).limit("memory", "32Mi");
    let incident = restarts_for(&s, app, "oom-killed", &["32Mi"]).await?;
    s.quote("OOMKilled, exit code 137");
    mend(&s, &incident).await
}

async fn killed_with_137(s: Stage) -> Result<()> {
    let app = cart(&["on-term 60", "listen 8080 hang"])
        .limit("memory", "64Mi")
        .liveness(http_probe(8080));
    killed_for(&s, app, "app-unresponsive", &["(exit 137)", "out of memory"]).await.map(drop)
}

async fn killed_from_outside(s: Stage) -> Result<()> {
    let marker = format!("log {}", s.namespace);
    s.apply(cart(&[&marker])).await?;
    s.running(CART).await?;
    let found = on_node(
        "worker",
        &["pgrep", "-f", &format!("^/usr/local/bin/probelight-workload {marker}")],
    )
    .await?;
    on_node("worker", &["sh", "-c", "kill -KILL \"$0\"", found.trim()]).await?;
    s.expect_saying(CART, "unknown", &["outside the container", "SIGKILL", "out of memory"])
        .await
        .map(drop)
}

async fn exits_with_137(s: Stage) -> Result<()> {
    let app = cart(&["sleep 1", "exit 137"]).limit("memory", "64Mi");
    restarts_for(&s, app, "app-exited", &["code 137"]).await.map(drop)
}
