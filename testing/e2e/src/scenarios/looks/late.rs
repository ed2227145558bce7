//! Real programs that are late for a reason which the state of their threads, queues or files shows.

use super::{expect_and_mend, late_liveness, server, until_it_listens};
use crate::{
    harness::prelude::*,
    shop::{PORT, Shop, python, real, shell},
};

#[rustfmt::skip]
pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("late-pool-full", "users' requests hold all 40 threads of gunicorn", |s| users_queue(s, 40, 44, 60)),
        Scenario::new("late-one-worker", "six users queue on gunicorn's one sync worker", |s| users_queue(s, 1, 6, 2)),
        Scenario::new("late-one-request", "one user's long request holds gunicorn's one sync worker", |s| users_queue(s, 1, 1, 90)),
        Scenario::new("late-pool-near", "near miss: the probe's own handler hangs, while users wait on a long poll", hangs_beside_users),
        Scenario::new("late-handler", "the handlers of Node and Python take longer than their probes wait", slow_handler),
        Scenario::new("late-out-of-files", "Python is out of descriptors, and spins on accept() under a CPU limit", spins_on_accept),
        Scenario::new("late-start-in-bursts", "a start syncs small writes between pauses; another only sleeps", starts_in_bursts).alone(),
        Scenario::new("paste-half-fail", "every second liveness probe fails, and nothing restarts", half_fail),
    ]
}

fn gunicorn(threads: u32, handler: &str) -> App {
    let app = format!(
        "import time\ndef app(request, reply):\n {handler}\n reply(\"200 OK\", [])\n return []"
    );
    let script = format!(
        "echo '{app}' > /tmp/app.py; exec gunicorn --chdir /tmp -b :8080 --threads {threads} --timeout 300 app:app"
    );
    shell("api", &script).startup(until_it_listens())
}

async fn send_users(s: &Stage, users: u32) -> Result<()> {
    let url = format!("http://{}:8080/work", s.ready("api").await?.address);
    let ask = format!("[urllib.request.urlopen('{url}').read() for _ in range(99)]");
    let start = format!("for _ in range({users}): threading.Thread(target=lambda: {ask}).start()");
    s.apply(python("users", &["import threading, urllib.request", &start]).on("cp")).await.map(drop)
}

async fn users_queue(s: Stage, threads: u32, users: u32, seconds: u32) -> Result<()> {
    Shop::open(&s, false).await?;
    let handler = format!("time.sleep({seconds} * (request[\"PATH_INFO\"] == \"/work\"))");
    s.apply(
        gunicorn(threads, &handler).readiness(with(http_probe(PORT), json!({"periodSeconds": 3}))),
    )
    .await?;
    send_users(&s, users).await?;
    s.expect_for("api", ("app-unresponsive", "overloaded"), &["more replicas or workers"])
        .await
        .map(drop)
}

async fn hangs_beside_users(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    let script = "let polls = 0; require('http').createServer((q, r) => q.url == '/work' ? polls++ : polls < 8 && r.end()).listen(8080)";
    s.apply(real("api", "node", &["-e", script]).readiness(http_probe(PORT))).await?;
    send_users(&s, 8).await?;
    let goes_on = |incident: &Incident| {
        incident.impact.as_ref().is_some_and(|impact| impact.failed_dials > 6)
    };
    let incident = s.expect_that("api", "app-unresponsive", "to go on", goes_on).await?;
    ensure!(incident.reason().is_empty(), "{incident:?}");
    Ok(())
}

async fn slow_handler(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    let script =
        "require('http').createServer((_, r) => setTimeout(() => r.end(), 1600)).listen(8080)";
    let probe = with(http_probe(PORT), json!({"periodSeconds": 4}));
    s.apply(real("search", "node", &["-e", script]).startup(until_it_listens()).liveness(probe))
        .await?;
    s.apply(
        server("api", &[], "time.sleep(1.3)")
            .readiness(with(http_probe(PORT), json!({"periodSeconds": 5}))),
    )
    .await?;
    let cause = ("app-unresponsive", "slow-handler");
    expect_and_mend(
        &s,
        &[("search", cause, &["answered the agent after"]), ("api", cause, &["timeoutSeconds"])],
    )
    .await
}

async fn spins_on_accept(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    let leak = [
        "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)); leaked = []",
        "with contextlib.suppress(OSError): [leaked.append(open('/dev/null')) for _ in range(99)]",
    ];
    s.apply(server("api", &leak, "pass").limit("cpu", "200m").liveness(late_liveness())).await?;
    s.expect_for("api", ("app-unresponsive", "limit-reached"), &["64 open files"]).await.map(drop)
}

async fn starts_in_bursts(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    let write =
        "busybox dd if=/dev/zero of=/data/log bs=4k count=8 conv=fsync 2>/dev/null; sleep 0.3";
    let app = shell("db", &format!("for step in $(busybox seq 130); do {write}; done"));
    s.apply(app.mount("/data", json!({"emptyDir": {}})).liveness(late_liveness())).await?;
    s.allow("idle", "not-listening");
    s.apply(shell("idle", "sleep 900").liveness(late_liveness())).await?;
    s.expect_saying("db", "slow-start", &["startupProbe"]).await?;
    s.expect_saying("idle", "not-listening", &["next to no CPU"]).await.map(drop)
}

async fn half_fail(s: Stage) -> Result<()> {
    // On a busy machine, one late answer between two errors would get it killed.
    let probe = with(http_probe(PORT), json!({"periodSeconds": 1, "timeoutSeconds": 10}));
    s.apply(App::new("cart", &["listen 8080 status=500 every=2"]).liveness(probe)).await?;
    let error = s.kubernetes_says("statuscode: 500").await?;
    let pod = s.ready("cart").await?.name;
    let error = format!("Warning Unhealthy pod/{pod} {error}");
    let is_told = async || {
        // With no incident to show, its exit status is not 0.
        let answer = s.paste(&error, &[]).await.unwrap_or_else(|answer| answer.to_string());
        Ok((answer.contains("Recurring") && !answer.contains("Harmless")).then_some(()))
    };
    s.retry("the warning to be told as recurring", is_told).await
}
