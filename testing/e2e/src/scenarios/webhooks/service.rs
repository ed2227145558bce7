//! Faults in the Service that a webhook names.

use crate::harness::prelude::*;

#[rustfmt::skip]
pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("webhook-shared-name", "of two webhooks with one name, one has no Service", shared_name),
        Scenario::new("webhook-crash-loop", "the backend crash-loops", crash_loop).ci(),
        Scenario::new("webhook-scaled-to-zero", "the backend is scaled to zero", scaled_to_zero),
        Scenario::new("webhook-unschedulable", "no node fits the backend", unschedulable),
        Scenario::new("webhook-image-missing", "the backend's image is absent", image_missing),
        Scenario::new("webhook-selector-typo", "the Service selects nothing", selector_typo),
        Scenario::new("webhook-scaled-down", "near miss: one of two replicas goes", scaled_down),
        Scenario::new("webhook-service-misspelt", "the Service's name is misspelt", misspelt),
        Scenario::new("webhook-service-deleted", "the Service is deleted", deleted),
        Scenario::new("webhook-uninstalled", "near miss: Service and webhook both go", uninstalled),
        Scenario::new("webhook-service-port", "the webhook names the pod's port", port_missing),
    ]
}

async fn crash_loop(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "policy").await?;
    s.apply(rig.service()).await?;
    s.apply(rig.app(&["log fatal: no policy bundle", "exit 1"]).readiness(tcp_probe(8443))).await?;
    rig.register([rig.guard()]).await?;
    rig.refused("connection refused").await?;
    let names_the_webhook = |event: &Event| {
        matches!(&event.detail, Some(Detail::Dial(dial)) if dial.verdict() == "refused")
            && event.call_target().is_some_and(|target| target.webhooks == [rig.webhook_name()])
    };
    rig.calling(s.event("a refused dial that names the webhook", names_the_webhook)).await?;
    let restarts = s.expect("policy", "app-exited").await?;
    s.expect_caused("policy", "no-ready-endpoints", &restarts).await?;
    let answer = s.why(&format!("webhook/{}", rig.webhook_name())).await?;
    ensure!(answer.contains("no policy bundle"), "the log line is missing from:\n{answer}");
    Ok(())
}

pub async fn scaled_to_zero(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "policy").await?;
    rig.install(rig.app(&[SERVE])).await?;
    rig.traced().await?;
    // Calls stop while the pod goes, so that none meets a closing listener.
    s.apply(rig.app(&[SERVE, "on-term 2"]).replicas(0)).await?;
    s.until("the pod to go", |seen| seen.pods.is_empty().then_some(())).await?;
    rig.refused("failed calling webhook").await?;
    let incident = rig.expect("no-ready-endpoints", &["scaled to zero"]).await?;
    s.carry_out(incident.fix.as_ref()).await?;
    rig.calling(s.closed(&incident)).await.map(drop)
}

/// Stages a backend that never becomes an endpoint.
async fn never_ready(s: &Stage, spoil: fn(App) -> App, service: Value) -> Result<WebhookRig> {
    let rig = WebhookRig::new(s, "policy").await?;
    s.apply(with(rig.service(), service)).await?;
    s.apply(spoil(rig.app(&[SERVE]))).await?;
    rig.register([rig.guard()]).await?;
    rig.refused("connection refused").await?;
    Ok(rig)
}

async fn does_not_start(s: &Stage, spoil: fn(App) -> App, code: &str, words: &str) -> Result<()> {
    let rig = never_ready(s, spoil, json!({})).await?;
    let (cause, _) = rig.calling(s.expect_saying("policy", code, &[words])).await?;
    rig.calling(s.expect_caused("policy", "no-ready-endpoints", &cause)).await.map(drop)
}

async fn unschedulable(s: Stage) -> Result<()> {
    does_not_start(&s, |app| app.on("retired"), "unschedulable", "hostname=retired").await
}

async fn image_missing(s: Stage) -> Result<()> {
    let spoil = |app: App| app.container(json!({"image": "lab.local/absent:1"}));
    does_not_start(&s, spoil, "image-pull-failed", "lab.local/absent:1").await
}

async fn selector_typo(s: Stage) -> Result<()> {
    let rig = never_ready(&s, |app| app, json!({"spec": {"selector": {"app": "polcy"}}})).await?;
    rig.expect("no-ready-endpoints", &["app=polcy", "matches no"]).await.map(drop)
}

async fn scaled_down(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "policy").await?;
    let app = rig.app(&["on-term 2", SERVE]).readiness(tcp_probe(8443));
    rig.install(app.clone().replicas(2)).await?;
    s.until("two ready pods", |seen| {
        seen.pods_of("policy").filter(|pod| pod.ready).nth(1).cloned()
    })
    .await?;
    rig.traced().await?;
    s.apply(app).await?;
    s.until("one pod to go", |seen| (seen.pods.len() == 1).then_some(())).await?;
    rig.stays_healthy().await
}

async fn misspelt(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "quota-guard").await?;
    s.apply(service("quota-guards", 443, 8443)).await?;
    rig.register([rig.guard()]).await?;
    let error = rig.refused("not found").await?;
    rig.expect("service-missing", &["quota-guards"]).await?;
    s.paste(&error, &["service-missing"]).await.map(drop)
}

async fn deleted(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "policy").await?;
    rig.install(rig.app(&["listen 8443 tls=/tls no-keep-alive"])).await?;
    rig.traced().await?;
    s.object(&rig.service())?.delete().await?;
    rig.refused("not found").await?;
    let incident = rig.expect("service-missing", &["was deleted"]).await?;

    // People end these by deleting the configuration. The post-mortem must outlive it.
    rig.register([rig.guard()]).await?.delete().await?;
    let closed = s.closed(&incident).await?;
    ensure!(
        closed.webhooks == [rig.webhook_name()] && closed.recovery.contains("deleted"),
        "{closed:?}"
    );
    Ok(())
}

async fn uninstalled(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "policy").await?;
    rig.install(rig.app(&[SERVE]).readiness(tcp_probe(8443))).await?;
    rig.traced().await?;
    let configuration = rig.register([rig.guard()]).await?;
    s.object(&rig.service())?.delete().await?;
    configuration.delete().await?;
    s.settled().await
}

async fn port_missing(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "policy").await?.impatient();
    rig.start(rig.app(&[SERVE]), rig.service()).await?;
    rig.register([with(rig.guard(), json!({"clientConfig": {"service": {"port": 8443}}}))]).await?;
    rig.refused("8443").await?;
    let incident = rig.expect("service-port-missing", &["8443", "443"]).await?;
    s.carry_out(incident.fix.as_ref()).await?;
    rig.admitted().await
}

async fn shared_name(s: Stage) -> Result<()> {
    let (gone, healthy) = (WebhookRig::new(&s, "old").await?, WebhookRig::new(&s, "policy").await?);
    healthy.install(healthy.app(&[SERVE])).await?;
    gone.register([with(gone.guard(), json!({"name": healthy.webhook_name()}))]).await?;
    gone.refused("failed calling webhook").await?;
    let counted = |it: &Incident| it.impact.as_ref().is_some_and(|impact| impact.blocked_calls > 0);
    gone.calling(s.expect_that("old", "service-missing", "with a count", counted)).await?;
    gone.calling(s.settled()).await.map(drop)
}
