//! Faults in the pods behind a webhook.

use futures::future::try_join_all;

use crate::harness::prelude::*;

#[rustfmt::skip]
pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("webhook-target-port", "the Service's targetPort is wrong", target_port),
        Scenario::new("webhook-target-port-name", "no pod has the targetPort's name", target_port_name),
        Scenario::new("webhook-loopback", "the backend listens on loopback", loopback),
        Scenario::new("webhook-plain-http", "the backend speaks plain HTTP", plain_http),
        Scenario::new("webhook-slow", "the backend hangs on a pooled connection", slow),
        Scenario::new("webhook-handshake-stalls", "the backend accepts and says nothing", mute),
        Scenario::new("webhook-reset", "the backend resets each request", reset),
        Scenario::new("webhook-throttled", "a CPU limit starves the backend", throttled),
        Scenario::new("webhook-selector-too-wide", "the Service also selects a worker", too_wide),
        Scenario::new("webhook-two-workloads", "near miss: both selected workloads serve", both_serve),
        Scenario::new("webhook-listens-late", "Ready before the port is open", listens_late),
        Scenario::new("webhook-listens-late-probed", "near miss: the same, with a probe", probed),
        Scenario::new("webhook-fails-open", "the backend hangs, failurePolicy: Ignore", fails_open),
        Scenario::new("webhook-denies", "near miss: the webhook says no", denies),
        Scenario::new("webhook-healthy", "near miss: load, idle closes, a rollout", healthy),
    ]
}

pub async fn target_port(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "policy").await?;
    rig.install(rig.app(&["listen 9443 tls=/tls"])).await?;
    rig.refused("connection refused").await?;
    let incident = rig.expect("port-mismatch", &["8443", "9443"]).await?;
    s.carry_out(incident.fix.as_ref()).await?;
    rig.admitted().await
}

async fn target_port_name(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "policy").await?;
    s.apply(service("policy", 443, "webhook")).await?;
    s.apply(rig.app(&[SERVE])).await?;
    s.ready("policy").await?;
    rig.register([rig.guard()]).await?;
    rig.refused("connection refused").await?;
    rig.expect("port-mismatch", &["\"webhook\""]).await.map(drop)
}

/// Stages a backend that is broken from the start.
async fn broken(s: Stage, step: &str, error: &str, code: &str) -> Result<()> {
    let rig = WebhookRig::new(&s, "policy").await?.impatient();
    rig.install(rig.app(&[step])).await?;
    rig.refused(error).await?;
    rig.expect(code, &[]).await.map(drop)
}

async fn loopback(s: Stage) -> Result<()> {
    broken(s, "listen 127.0.0.1:8443 tls=/tls", "connection refused", "listener-address-mismatch")
        .await
}

async fn plain_http(s: Stage) -> Result<()> {
    broken(s, "listen 8443", "HTTP response to HTTPS client", "scheme-mismatch").await
}

async fn mute(s: Stage) -> Result<()> {
    broken(s, "listen 8443 mute", "failed calling webhook", "app-unresponsive").await
}

async fn reset(s: Stage) -> Result<()> {
    broken(s, "listen 8443 tls=/tls reset", "connection reset", "connection-reset").await
}

/// Also the near miss of `stale-connection`: the connection is old, but its peer is alive.
pub async fn slow(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "policy").await?.impatient();
    let pod =
        rig.install(rig.app(&[SERVE, "signal", "reply 8443 hang", "signal", "reply 8443"])).await?;
    rig.traced().await?;
    s.signal(&pod).await?;
    rig.refused("deadline exceeded").await?;
    let pooled = |event: &Event| matches!(&event.detail, Some(Detail::Dial(dial)) if dial.pooled);
    s.event("a failure on the pooled connection", pooled).await?;
    let incident = s.expect("policy", "app-unresponsive").await?;

    s.signal(&pod).await?;
    let (closed, _) = rig.calling(s.closed(&incident)).await?;
    let failed = closed.impact.unwrap_or_default().failed_dials;
    ensure!(failed == 1, "one call failed, seen from both ends, and {failed} were counted");
    Ok(())
}

async fn throttled(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "policy").await?.impatient();
    let steps = [SERVE, "signal", "reply 8443 work=0.3"];
    let pod = rig.install(rig.app(&steps).limit("cpu", "50m")).await?;
    rig.traced().await?;
    s.signal(&pod).await?;
    rig.refused("deadline exceeded").await?;
    rig.expect("cpu-throttled", &["50m"]).await.map(drop)
}

/// A Service that selects the backend and another workload, whose pods take these steps.
async fn shared_selector(s: &Stage, steps: &[&str]) -> Result<WebhookRig> {
    let rig = WebhookRig::new(s, "policy").await?;
    let labelled = |app: App| {
        with(app, json!({"spec": {"template": {"metadata": {"labels": {"part-of": "suite"}}}}}))
    };
    let other =
        App::new("indexer", steps).mount("/tls", json!({"secret": {"secretName": "policy"}}));
    s.apply(labelled(other)).await?;
    let service =
        with(rig.service(), json!({"spec": {"selector": {"app": null, "part-of": "suite"}}}));
    // Without keep-alive every call is a new dial, to either workload.
    rig.start(labelled(rig.app(&["listen 8443 tls=/tls no-keep-alive"])), service).await?;
    s.ready("indexer").await?;
    rig.register([rig.guard()]).await?;
    Ok(rig)
}

async fn too_wide(s: Stage) -> Result<()> {
    let rig = shared_selector(&s, &["listen 9090"]).await?;
    rig.refused("connection refused").await?;
    let incident = rig.expect("selector-too-wide", &["deployment/indexer"]).await?;
    s.carry_out(incident.fix.as_ref()).await?;
    rig.calling(s.closed(&incident)).await.map(drop)
}

async fn both_serve(s: Stage) -> Result<()> {
    shared_selector(&s, &[SERVE]).await?.stays_healthy().await
}

/// The health port opens first, which must not be taken for a wrong targetPort.
const LISTEN_LATE: [&str; 3] = ["listen 8081", "signal", SERVE];

async fn listens_late(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "policy").await?;
    let ports = json!({"ports": [{"containerPort": 8443}]});
    let pod =
        rig.install(rig.app(&LISTEN_LATE).container(ports).readiness(http_probe(8081))).await?;
    rig.refused("connection refused").await?;
    rig.calling(s.event("a refusal at the pod", |event| event.kind() == "inbound_failure")).await?;
    s.signal(&pod).await?;
    rig.expect("ready-before-listening", &["readinessProbe"]).await.map(drop)
}

async fn probed(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "policy").await?;
    let serving = ["on-term 2", "listen 8443 tls=/tls no-keep-alive"];
    rig.install(rig.app(&serving).readiness(tcp_probe(8443))).await?;
    rig.traced().await?;
    let late = ["listen 8081", "sleep 4", SERVE];
    s.apply(with(
        rig.app(&late).readiness(tcp_probe(8443)),
        json!({"metadata": {"name": "policy-next"}}),
    ))
    .await?;
    let both = s.until("two ready pods", |seen| {
        seen.pods_of("policy").filter(|pod| pod.ready).nth(1).cloned()
    });
    let (_, refusals) = rig.calling(both).await?;
    ensure!(refusals.is_empty(), "calls failed: {refusals:?}");
    rig.stays_healthy().await
}

pub async fn fails_open(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "injector").await?.impatient();
    rig.start(rig.app(&["listen 8443 tls=/tls hang"]), rig.service()).await?;
    let ignore = |webhook| with(webhook, json!({"failurePolicy": "Ignore"}));
    let for_pods = with(rig.pod_webhook(), json!({"name": format!("pods.{}", rig.webhook_name())}));
    rig.register_as("MutatingWebhookConfiguration", [ignore(rig.guard()), ignore(for_pods)])
        .await?;
    rig.expect("app-unresponsive", &["failing open"]).await?;
    s.apply(App::new("unpatched", &["sleep 0"]).kind("Pod")).await?;
    let counted = |incident: &Incident| {
        incident.mentions("unpatched")
            && incident.impact.as_ref().is_some_and(|i| i.failed_open_calls > 0)
    };
    rig.calling(s.expect_that("injector", "app-unresponsive", "to name the pod let in", counted))
        .await
        .map(drop)
}

async fn denies(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "policy").await?;
    rig.install(rig.app(&["listen 8443 tls=/tls deny"])).await?;
    rig.refused("denied the request").await?;
    rig.calling(s.settled()).await.map(drop)
}

async fn healthy(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "policy").await?;
    // The pod outlives its endpoint, and its idle connections close before it ends.
    let app = |release| {
        let app = rig.app(&[release, "on-term 9", "listen 8443 tls=/tls idle=5"]);
        app.readiness(with(https_probe(8443), json!({"timeoutSeconds": 5})))
            .pod(json!({"terminationGracePeriodSeconds": 15}))
    };
    let first = rig.install(app("log release 1")).await?;
    rig.traced().await?;
    let bursts = async {
        loop {
            for _ in 0..4 {
                let refusals = try_join_all((0..8).map(|_| rig.call())).await?;
                ensure!(refusals.iter().all(Option::is_none), "calls failed: {refusals:?}");
            }
            // Long enough for the backend to close every idle connection.
            tokio::time::sleep(std::time::Duration::from_secs(6)).await;
        }
    };
    let rollout = async {
        s.apply(app("log release 2")).await?;
        s.until("the old pod to go", |seen| (!seen.pods.contains_key(&first.name)).then_some(()))
            .await?;
        s.settled().await
    };
    tokio::select! {
        failed = bursts => failed,
        done = rollout => done,
    }
}
