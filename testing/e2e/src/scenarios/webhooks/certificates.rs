//! Certificates that the API server rejects.

use crate::harness::prelude::*;

#[rustfmt::skip]
pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("cert-untrusted", "the caBundle holds another CA", untrusted),
        Scenario::new("cert-expired", "the certificate ran out (TLS 1.2)", expired),
        Scenario::new("cert-name-mismatch", "the certificate is for another Service", wrong_name),
        Scenario::new("cert-one-replica", "one replica still serves an old certificate", one_replica),
        Scenario::new("cert-expires-soon", "near miss: three days are left", expires_soon),
    ]
}

pub async fn untrusted(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "policy").await?;
    s.apply(Authority::new("rotated-ca")?.secret("policy", &rig.host(), 365)?).await?;
    rig.install(rig.app(&[SERVE])).await?;
    let error = rig.refused("unknown authority").await?;
    rig.expect("cert-untrusted", &["rotated-ca", "webhook-ca", "TLS 1.3"]).await?;
    s.paste(&error, &["cert-untrusted"]).await.map(drop)
}

async fn expired(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "policy").await?;
    s.apply(rig.authority.secret("policy", &rig.host(), -2)?).await?;
    rig.install(rig.app(&["listen 8443 tls=/tls tls12"])).await?;
    rig.refused("has expired").await?;
    rig.expect("cert-expired", &["TLS 1.2"]).await.map(drop)
}

async fn wrong_name(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "policy").await?;
    s.apply(rig.authority.secret("policy", "policy.default.svc", 365)?).await?;
    rig.install(rig.app(&[SERVE])).await?;
    rig.refused("certificate is valid for").await?;
    rig.expect("cert-name-mismatch", &["policy.default.svc", &rig.host()]).await.map(drop)
}

async fn one_replica(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "policy").await?;
    let app = rig.app(&["listen 8443 tls=/tls no-keep-alive"]);
    s.apply(rig.authority.secret("policy", &rig.host(), -1)?).await?;
    let old = rig.start(app.clone().readiness(tcp_probe(8443)), rig.service()).await?;
    s.apply(rig.authority.secret("policy", &rig.host(), 365)?).await?;
    s.apply(app.readiness(tcp_probe(8443)).replicas(2)).await?;
    s.pod("policy", "new and ready", |pod| pod.ready && pod.name != old.name).await?;
    rig.register([rig.guard()]).await?;
    rig.refused("has expired").await?;
    let incident = rig.expect("cert-expired", &[&old.name, "a good one"]).await?;
    s.carry_out(incident.fix.as_ref()).await?;
    s.until("the old pod to go", |seen| (!seen.pods.contains_key(&old.name)).then_some(())).await?;
    rig.admitted().await
}

async fn expires_soon(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "policy").await?;
    s.apply(rig.authority.secret("policy", &rig.host(), 3)?).await?;
    rig.install(rig.app(&[SERVE])).await?;
    rig.stays_healthy().await?;
    let target = format!("webhook/{}", rig.webhook_name());
    let warned = async || Ok(s.why(&target).await?.contains("cert-expires-soon").then_some(()));
    s.retry("a warning", warned).await
}
