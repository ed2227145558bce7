//! Real programs that run, and fail their probes for a reason that the probe's error does not give.

use crate::{
    harness::prelude::*,
    shop::{PORT, Shop, python, real, shell},
};

#[rustfmt::skip]
pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("wait-unanswered", "the packets of gunicorn's handler to Redis are dropped", |s| handler_waits(s, false)).ci(),
        Scenario::new("wait-not-replying", "gunicorn's handler asks a Redis that is paused", |s| handler_waits(s, true)),
        Scenario::new("wait-for-nothing", "near miss: Python hangs while it sends to a peer that never replies", sends_while_it_hangs),
        Scenario::new("hang-busy", "Node computes for ever in its handler", busy).alone(),
        Scenario::new("hang-on-disk", "Python syncs files in its handler, and another as it starts", on_disk).alone(),
        Scenario::new("inner-exec-port", "an exec probe's wget asks Node on the wrong port", exec_port),
        Scenario::new("inner-slow-start", "Python starts slowly behind HAProxy", behind_sidecar).alone(),
    ]
}

async fn handler_waits(s: Stage, is_paused: bool) -> Result<()> {
    let shop = Shop::open(&s, false).await?;
    shop.serve("cache", shop.cache(), 1).await?;
    let address = s.kubectl(&["get", "service", "cache", "-o=jsonpath={.spec.clusterIP}"]).await?;
    let env = json!({"env": [{"name": "NEEDS", "value": ""}, {"name": "REDIS", "value": address}]});
    shop.serve("api", shop.api("").on("worker").container(env), 1).await?;
    let cache = s.ready("cache").await?;
    match is_paused {
        true => drop(
            s.kubectl(&[
                "exec",
                &cache.name,
                "--",
                "redis-cli",
                "-p",
                "8080",
                "client",
                "pause",
                "90000",
            ])
            .await?,
        ),
        false => {
            s.firewall("worker", "forward", &format!("ip daddr {} drop", cache.address)).await?
        }
    }
    let reason = if is_paused { "not-replying" } else { "unanswered" };
    let is_it = |it: &Incident| {
        let has_log = it.log.as_ref().is_some_and(|log| !log.lines.is_empty());
        it.reason() == reason
            && it.mentions(&format!("waits for Service {}/cache", s.namespace))
            && has_log
    };
    s.expect_that("api", "dependency-unreachable", reason, is_it).await.map(drop)
}

async fn sends_while_it_hangs(s: Stage) -> Result<()> {
    let shop = Shop::open(&s, false).await?;
    let sink = python(
        "sink",
        &[
            "import socket",
            "own, _ = socket.create_server(('', 8080)).accept()",
            "while own.recv(99): pass",
        ],
    );
    shop.serve("sink", sink, 1).await?;
    let send =
        format!("out = socket.create_connection(('{}', 8080))", s.ready("sink").await?.address);
    let lines = [
        "import socket, time",
        "time.sleep(2)",
        &send,
        "own = socket.create_server(('', 8080))",
        "for _ in range(900): out.send(b'metric'); time.sleep(1)",
    ];
    s.apply(
        python("api", &lines).liveness(with(http_probe(PORT), json!({"initialDelaySeconds": 10}))),
    )
    .await?;
    let restarted = |it: &Incident| it.impact.as_ref().is_some_and(|impact| impact.restarts > 0);
    s.expect_that("api", "app-unresponsive", "to be restarted", restarted).await.map(drop)
}

fn is_for(reason: &str) -> impl Fn(&Incident) -> bool {
    move |incident| incident.reason() == reason
}

fn late_liveness() -> Value {
    with(http_probe(PORT), json!({"initialDelaySeconds": 3}))
}

async fn busy(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    let script = "require('http').createServer(() => { for (const end = Date.now() + 60000; Date.now() < end;); }).listen(8080)";
    let app = real("search", "node", &["-e", script])
        .container(json!({"resources": {"requests": {"cpu": "1"}}}));
    s.apply(app.liveness(late_liveness())).await?;
    s.expect_that("search", "app-unresponsive", "to be busy", is_for("busy")).await.map(drop)
}

async fn on_disk(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    let sync = "for _ in range(20000): os.pwrite(file, bytes(4096), 0)";
    let open = "file = os.open('/data', os.O_CREAT | os.O_WRONLY | os.O_SYNC)";
    s.allow("db", "slow-start");
    s.apply(python("db", &["import os", open, sync, sync]).liveness(late_liveness())).await?;
    s.apply(
        python(
            "api",
            &["import os, socket", open, "own = socket.create_server(('', 8080))", sync, sync],
        )
        .liveness(late_liveness()),
    )
    .await?;
    s.expect_that("api", "app-unresponsive", "to wait on disk", is_for("waiting-on-disk")).await?;
    s.expect_saying("db", "slow-start", &["for its disk"]).await.map(drop)
}

async fn exec_port(s: Stage) -> Result<()> {
    let shop = Shop::open(&s, false).await?;
    let probe =
        exec_probe(&["sh", "-c", "wget -q -O /dev/null http://127.0.0.1:8081/ 2> /dev/null"]);
    s.allow("search", "exec-probe-failed");
    s.apply(
        shop.search()
            .container(json!({"ports": [{"containerPort": PORT}]}))
            .liveness(with(probe, json!({"initialDelaySeconds": 8, "timeoutSeconds": 3}))),
    )
    .await?;
    s.expect_saying("search", "port-mismatch", &["dials port 8081", "listens on 8080"])
        .await
        .map(drop)
}

async fn behind_sidecar(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    let config = "global\n maxconn 50\nlisten app\n bind :8080\n retries 0\n timeout connect 1s\n timeout client 5s\n timeout server 5s\n server app 127.0.0.1:9000";
    let proxy = Value::from(shell(
        "proxy",
        &format!("echo '{config}' > /haproxy.cfg; exec haproxy -f /haproxy.cfg"),
    ));
    let proxy =
        with(proxy["spec"]["template"]["spec"]["containers"][0].clone(), json!({"name": "proxy"}));
    let app = python("api", &["import time", "while time.process_time() < 40: pass"]);
    s.apply(
        app.container(json!({"ports": [{"containerPort": 9000}]}))
            .liveness(late_liveness())
            .beside(proxy),
    )
    .await?;
    s.expect_saying("api", "slow-start", &["sidecar \"proxy\"", "initialDelaySeconds"])
        .await
        .map(drop)
}
