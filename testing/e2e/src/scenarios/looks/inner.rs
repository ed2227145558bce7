//! The fault is behind an exec probe, a sidecar, or a TLS server that says nothing.

use super::{WITH_TLS, late_liveness, mend, server, until_it_listens};
use crate::{
    harness::prelude::*,
    shop::{PORT, Shop, python, shell},
};

#[rustfmt::skip]
pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("inner-exec-port", "an exec probe's wget asks Node on the wrong port", exec_port).ci(),
        Scenario::new("inner-exec-start", "Python starts slowly behind an exec probe", exec_start).alone(),
        Scenario::new("inner-exec-throttled", "an exec probe starts Node within a CPU limit of 50m", exec_throttled).alone(),
        Scenario::new("inner-exec-near", "near miss: an exec probe fails while Python dials a closed local port", exec_beside_noise),
        Scenario::new("inner-slow-start", "Python starts slowly behind HAProxy", behind_sidecar).alone(),
        Scenario::new("inner-mesh", "HAProxy takes a rewritten probe to a wrong port, and past a loopback listener", mesh),
        Scenario::new("silent-tls", "a plain probe asks Python's TLS server, which only hangs up", silent_tls),
    ]
}

fn wget(port: u16, delay_seconds: u32) -> Value {
    let command = format!("wget -q -O /dev/null http://127.0.0.1:{port}/ 2> /dev/null");
    with(
        exec_probe(&["sh", "-c", &command]),
        json!({"initialDelaySeconds": delay_seconds, "timeoutSeconds": 3}),
    )
}

/// HAProxy, which passes requests from one port on to an address.
fn proxy(port: u16, to: &str) -> Value {
    let config = format!(
        "global\n maxconn 50\nlisten app\n mode http\n bind :{port}\n retries 0\n timeout connect 1s\n timeout client 5s\n timeout server 5s\n server app {to}"
    );
    let pod = Value::from(shell(
        "proxy",
        &format!("echo \"{config}\" > /haproxy.cfg; exec haproxy -f /haproxy.cfg"),
    ));
    let address =
        json!([{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}]);
    with(
        pod["spec"]["template"]["spec"]["containers"][0].clone(),
        json!({"name": "proxy", "env": address}),
    )
}

fn slow_starter(port: u16) -> App {
    let serve =
        format!("server.test(server.SimpleHTTPRequestHandler, port={port}, bind='0.0.0.0')");
    python(
        "api",
        &["import time; from http import server", "while time.process_time() < 14: pass", &serve],
    )
    .container(json!({"ports": [{"containerPort": port}]}))
}

async fn exec_port(s: Stage) -> Result<()> {
    // On a busy lab a run may be too long to tell its connection from the program's.
    s.allow("search", "exec-probe-failed");
    let shop = Shop::open(&s, false).await?;
    s.apply(shop.search().startup(until_it_listens()).liveness(wget(8081, 0))).await?;
    let words = ["command goes to port 8081", "listens on 8080"];
    s.expect_saying("search", "port-mismatch", &words).await.map(drop)
}

async fn exec_start(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    s.apply(slow_starter(PORT).liveness(wget(PORT, 1))).await?;
    let incident =
        s.expect_saying("api", "slow-start", &["port 8080", "initialDelaySeconds"]).await?;
    s.carry_out(incident.fix.as_ref()).await?;
    let opens = |event: &Event| event.kind() == "listener_change";
    s.event("it to finish its start", opens).await.map(drop)
}

async fn exec_throttled(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    s.allow("job", "exec-probe-failed");
    let probe = with(
        exec_probe(&["node", "-e", "for (let i = 0; i < 1e8; i++);"]),
        json!({"periodSeconds": 3}),
    );
    s.apply(shell("job", "exec sleep 900").limit("cpu", "50m").liveness(probe)).await?;
    s.expect_saying("job", "cpu-throttled", &["CPU limit of 50m"]).await.map(drop)
}

async fn exec_beside_noise(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    let lines = [
        "import socket, time",
        "own = socket.create_server(('', 8080))",
        "for _ in range(9000): socket.socket().connect_ex(('127.0.0.1', 9999)); time.sleep(0.02)",
    ];
    // It passes three times, since the first run may come before the agent knows the pod.
    let script =
        "sleep 0.1; [ -f /3 ] && exit 3; [ -f /2 ] && touch /3; [ -f /1 ] && touch /2; touch /1";
    let passes_at_first = exec_probe(&["sh", "-c", script]);
    s.apply(python("api", &lines).readiness(with(passes_at_first, json!({"timeoutSeconds": 3}))))
        .await?;
    s.expect_saying("api", "exec-probe-failed", &["exits with code 3 after"]).await?;
    let is_timed = |event: &Event| matches!(&event.detail, Some(Detail::Summary(it)) if it.dials.iter().any(|it| !it.latencies.is_empty()));
    s.event("a summary that times the probe", is_timed).await.map(drop)
}

async fn behind_sidecar(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    s.apply(slow_starter(9000).liveness(late_liveness()).beside(proxy(PORT, "127.0.0.1:9000")))
        .await?;
    s.expect_saying("api", "slow-start", &["sidecar \"proxy\"", "port 9000", "initialDelaySeconds"])
        .await
        .map(drop)
}

async fn mesh(s: Stage) -> Result<()> {
    let shop = Shop::open(&s, false).await?;
    let rewritten = with(
        http_probe(15020),
        json!({"httpGet": {"path": "/app-health/app/livez"}, "initialDelaySeconds": 10}),
    );
    s.allow("search", "listener-address-mismatch");
    s.apply(
        server("api", &[], "pass").liveness(rewritten.clone()).beside(proxy(15020, "$POD:8081")),
    )
    .await?;
    let loopback = json!({"env": [{"name": "HOST", "value": "127.0.0.1"}], "readinessProbe": null});
    s.apply(
        shop.search().container(loopback).liveness(rewritten).beside(proxy(15020, "$POD:8080")),
    )
    .await?;
    s.expect_saying("api", "port-mismatch", &["\"proxy\" goes to port 8081", "listens on 8080"])
        .await?;
    s.expect_saying("search", "listener-address-mismatch", &["only on 127.0.0.1:8080"])
        .await
        .map(drop)
}

async fn silent_tls(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    s.apply(Authority::new("own")?.secret("tls", "api", 1)?).await?;
    let app =
        server("api", &WITH_TLS, "pass").mount("/tls", json!({"secret": {"secretName": "tls"}}));
    s.apply(app.liveness(with(http_probe(PORT), json!({"initialDelaySeconds": 8})))).await?;
    mend(&s, &s.expect_saying("api", "scheme-mismatch", &["expects TLS"]).await?).await
}
