//! Hooks that are reached, and answer with an error.

use crate::{
    harness::prelude::*,
    shop::{PORT, Shop},
};

#[rustfmt::skip]
pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("hook-error", "a webhook's path is one that OPA does not serve", wrong_path),
        Scenario::new("hook-error-credentials", "a webhook that fails open answers 401", refused_credentials).ci(),
        Scenario::new("hook-error-malformed", "a webhook answers with no review", malformed),
        Scenario::new("hook-error-api", "an aggregated API refuses its first dials, and then answers 404", api_not_served),
        Scenario::new("hook-error-conversion", "a conversion webhook answers 500", conversion),
        Scenario::new("hook-error-near", "near miss: a webhook denies a Deployment's pods", denial),
        Scenario::new("conversion-misplaced", "a CRD names a Service in a namespace that does not exist, and a like one runs", conversion_misplaced),
    ]
}

/// OPA, behind a webhook on other pods that calls this path.
async fn opa(s: &Stage, path: &str) -> Result<()> {
    let (shop, rig) = (Shop::open(s, true).await?, WebhookRig::new(s, "policy").await?);
    s.apply(rig.authority.secret("tls", &rig.host(), 365)?).await?;
    rig.start(shop.policy(), service("policy", 443, PORT)).await?;
    rig.register([with(rig.pod_webhook(), json!({"clientConfig": {"service": {"path": path}}}))])
        .await
        .map(drop)
}

/// A Deployment whose pods the webhook turns away. Returns the words of its Event.
async fn turned_away(s: &Stage, words: &str) -> Result<String> {
    let app = App::new("forbidden", &["sleep 0"]);
    s.retry("the webhook to take effect", async || s.try_create(app.clone().kind("Pod")).await)
        .await?;
    s.apply(app).await?;
    s.kubernetes_says(words).await
}

async fn wrong_path(s: Stage) -> Result<()> {
    opa(&s, "/v1/admit").await?;
    let error = turned_away(&s, "failed calling webhook").await?;
    s.expect_for("policy", ("hook-error", "path-not-served"), &["404", "/v1/admit"]).await?;
    s.paste_with(&["--source=api-server"], &error, &["path-not-served", "/v1/admit"]).await?;
    ensure!(s.why("deploy/forbidden").await?.contains("path-not-served"));
    Ok(())
}

async fn denial(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "policy").await?;
    rig.start(rig.app(&["listen 8443 tls=/tls deny"]), rig.service()).await?;
    rig.register([rig.pod_webhook()]).await?;
    turned_away(&s, "denied the request").await?;
    s.settled().await
}

/// No request is refused, so only the API server's counters show it.
async fn refused_credentials(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "policy").await?;
    rig.start(
        rig.app(&["log error: no client CA is set", "listen 8443 tls=/tls status=401"]),
        rig.service(),
    )
    .await?;
    rig.register([with(rig.guard(), json!({"failurePolicy": "Ignore"}))]).await?;
    rig.expect("hook-error", &["unauthorized", "status 401", "failing open", "no client CA is set"])
        .await
        .map(drop)
}

async fn malformed(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "policy").await?;
    rig.start(rig.app(&["listen 8443 tls=/tls body=20"]), rig.service()).await?;
    rig.register([rig.pod_webhook()]).await?;
    // Pasted at once, before the aggregator can know of it.
    let pod = App::new("first", &["sleep 0"]).kind("Pod");
    s.paste(
        &s.retry("a refusal", async || s.try_create(pod.clone()).await).await?,
        &["hook-error"],
    )
    .await?;
    turned_away(&s, "failed calling webhook").await?;
    s.expect_for("policy", ("hook-error", "malformed-review"), &["/validate"]).await.map(drop)
}

async fn api_not_served(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "clusters").await?;
    let pod =
        rig.start(rig.app(&["signal", "listen 8443 tls=/tls status=404"]), rig.service()).await?;
    s.apply(rig.api_service()).await?;
    s.event("a refused dial", |event| event.kind() == "dial").await?;
    s.signal(&pod).await?;
    s.allow("clusters", "ready-before-listening");
    let path = format!("/apis/{}/v1", rig.webhook_name());
    s.expect_for("clusters", ("hook-error", "path-not-served"), &[&path]).await.map(drop)
}

async fn conversion_misplaced(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "widgets-translator").await?;
    rig.start(rig.app(&[SERVE]), rig.service()).await?;
    let convert = super::apis::widgets(&s, &rig).await?;
    let definition = format!("customresourcedefinition/widgets.{}", rig.webhook_name());
    // As kubebuilder writes it, before kustomize has put its prefixes in.
    let absent = format!("{}-system", s.namespace);
    // No other scenario has a Service of this name, which would be suggested too.
    let service = json!({"service": {"namespace": absent, "name": "translator"}});
    let patch = json!({"spec": {"conversion": {"webhook": {"clientConfig": service}}}}).to_string();
    s.kubectl(&["patch", &definition, "--type=merge", "-p", &patch]).await?;
    s.retry("a conversion to fail", &convert).await?;
    let found = async || {
        convert().await?;
        Ok(s.incidents_from(&["incidents", "-n", &absent]).await?.pop())
    };
    let incident = s.retry("the incident", found).await?;
    ensure!(incident.code() == "service-missing" && !incident.mentions("delete"), "{incident:?}");
    s.carry_out(incident.fix.as_ref()).await?;
    s.retry("a conversion to work", async || Ok(convert().await?.is_none().then_some(()))).await
}

async fn conversion(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "converter").await?;
    rig.start(rig.app(&["listen 8443 tls=/tls status=500"]), rig.service()).await?;
    let convert = super::apis::widgets(&s, &rig).await?;
    let error = s.retry("a conversion to fail", &convert).await?;
    s.quote(&error);
    let counted = async || {
        convert().await?;
        Ok(s.incidents_from(&["incidents", "-n", &s.namespace]).await?.pop())
    };
    s.retry("the API server's count", counted).await?;
    s.expect_saying("converter", "hook-error", &["widgets."]).await?;
    s.paste(&error, &["hook-error"]).await?;
    s.paste_with(&["--source=api-server"], &error, &["hook-error", "server-error"]).await.map(drop)
}
