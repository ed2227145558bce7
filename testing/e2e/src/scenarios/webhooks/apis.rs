//! Aggregated APIs and conversion webhooks, and the controllers that need them.

use crate::harness::prelude::*;

#[rustfmt::skip]
pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("api-unavailable", "a controller needs an aggregated API that is down", unavailable),
        Scenario::new("api-external-name", "an APIService's ExternalName does not resolve", external_name),
        Scenario::new("api-hangs", "an aggregated API takes connections and never answers", hangs),
        Scenario::new("api-healthy", "near miss: an aggregated API that works", healthy),
        Scenario::new("conversion-webhook", "a conversion webhook's backend is gone", conversion),
    ]
}

fn controller(name: &str, group: &str) -> App {
    let step = format!(
        "discover 10.96.0.1:443 {group}/v1 Cluster /var/run/secrets/kubernetes.io/serviceaccount"
    );
    App::new(name, &[&step]).pod(json!({"automountServiceAccountToken": true}))
}

/// Waits for the Available condition to have this reason, and quotes its words.
async fn condition(s: &Stage, api: &Object, reason: &str) -> Result<()> {
    let read = async || {
        let condition = api.get().await?["status"]["conditions"][0].clone();
        Ok((condition["reason"] == reason).then_some(condition))
    };
    s.quote(s.retry(reason, read).await?["message"].as_str().unwrap_or_default());
    Ok(())
}

/// Its near miss is the second controller, whose group nothing ever served.
async fn unavailable(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "clusters").await?;
    s.apply(rig.service()).await?;
    s.apply(rig.app(&[SERVE]).replicas(0)).await?;
    condition(&s, &s.apply(rig.api_service()).await?, "MissingEndpoints").await?;
    s.apply(controller("controller", &rig.webhook_name())).await?;
    s.apply(controller("bystander", "never-installed.example.io")).await?;
    let outage = s.expect("clusters", "no-ready-endpoints").await?;
    s.allow("controller", "app-exited");
    s.expect_caused("controller", "api-unavailable", &outage).await?;
    ensure!(s.expect("bystander", "app-exited").await?.caused_by.is_empty());
    s.why("deploy/controller").await.map(drop)
}

async fn external_name(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "clusters").await?;
    let spec =
        json!({"type": "ExternalName", "externalName": "clusters.invalid", "selector": null});
    s.apply(with(rig.service(), json!({"spec": spec}))).await?;
    condition(&s, &s.apply(rig.api_service()).await?, "FailedDiscoveryCheck").await?;
    s.expect_saying("clusters", "dns-failure", &["clusters.invalid"]).await.map(drop)
}

async fn hangs(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "clusters").await?;
    rig.start(rig.app(&["listen 8443 tls=/tls hang"]), rig.service()).await?;
    condition(&s, &s.apply(rig.api_service()).await?, "FailedDiscoveryCheck").await?;
    s.expect("clusters", "app-unresponsive").await.map(drop)
}

async fn healthy(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "clusters").await?;
    rig.start(rig.app(&[SERVE]).readiness(tcp_probe(8443)), rig.service()).await?;
    condition(&s, &s.apply(rig.api_service()).await?, "Passed").await?;
    s.apply(controller("controller", &rig.webhook_name())).await?;
    s.ready("controller").await?;
    s.settled().await
}

async fn conversion(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "converter").await?;
    s.apply(rig.service()).await?;
    s.apply(rig.app(&[SERVE]).replicas(0)).await?;
    let create = widgets(&s, &rig).await?;
    let error = s.retry("a conversion to fail", create).await?;
    s.quote(&error);
    s.expect_saying("converter", "no-ready-endpoints", &["widgets."]).await?;
    s.paste(&error, &["no-ready-endpoints"]).await.map(drop)
}

/// Defines a kind that the rig converts. Returns a closure that tries to create an object of
/// that kind, and gives the conversion webhook's error, if any.
pub async fn widgets(
    s: &Stage,
    rig: &WebhookRig,
) -> Result<impl AsyncFn() -> Result<Option<String>>> {
    let group = rig.webhook_name();
    let version = |name, storage| json!({"name": name, "served": true, "storage": storage, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": rig.client_config()});
    s.apply(json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("widgets.{group}")},
        "spec": {
            "group": group, "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"},
            "versions": [version("v1", true), version("v2", false)],
            "conversion": {"strategy": "Webhook", "webhook": webhook},
        },
    }))
    .await?;
    let widget =
        json!({"apiVersion": format!("{group}/v2"), "kind": "Widget", "metadata": {"name": "one"}});
    Ok(async move || {
        Ok(s.try_create(widget.clone()).await?.filter(|said| said.contains("conversion webhook")))
    })
}
