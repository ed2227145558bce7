//! Faults between the API server and a backend.

use crate::harness::prelude::*;

#[rustfmt::skip]
pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("webhook-packets-dropped", "the backend's node drops the SYNs", dropped),
        Scenario::new("webhook-one-call-dropped", "the same for one call, with failurePolicy: Ignore", one_call_dropped),
        Scenario::new("webhook-mtu", "the path drops full-size packets", mtu),
        Scenario::new("webhook-stale-connection", "a pod vanishes without a FIN", stale),
        Scenario::new("webhook-node-away", "near miss: the backend's node is cut off", node_away).alone(),
        Scenario::new("webhook-dns", "a URL webhook's name does not resolve", dns),
        Scenario::new("webhook-url-refused", "near miss: a URL webhook refuses", url_refused),
        Scenario::new("webhook-proxy", "the API server has HTTPS_PROXY set", proxy).alone(),
    ]
}

/// Stages a healthy backend behind this rule on the packets for it.
async fn behind(s: &Stage, node: &'static str, hook: &str, rule: &str) -> Result<WebhookRig> {
    let rig = WebhookRig::new(s, "policy").await?.impatient();
    let pod = rig.start(rig.app(&[SERVE]), rig.service()).await?;
    s.firewall(node, hook, &format!("ip daddr {} {rule}", pod.address)).await?;
    rig.register([rig.guard()]).await?;
    rig.refused("failed calling webhook").await?;
    Ok(rig)
}

/// The near miss of both `control-plane-blocked` and `mtu-black-hole`.
async fn dropped(s: Stage) -> Result<()> {
    let rig = behind(&s, "worker", "forward", "drop").await?;
    rig.expect("packets-dropped", &["worker"]).await.map(drop)
}

async fn one_call_dropped(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "policy").await?.impatient();
    let pod = rig.start(rig.app(&["listen 8443 tls=/tls no-keep-alive"]), rig.service()).await?;
    rig.register([with(rig.guard(), json!({"failurePolicy": "Ignore"}))]).await?;
    rig.traced().await?;
    s.firewall("worker", "forward", &format!("ip daddr {} drop", pod.address)).await?;
    ensure!(rig.call().await?.is_none(), "it did not fail open");
    s.expect_saying("policy", "packets-dropped", &["failing open"]).await.map(drop)
}

/// For managed mode, where nothing watches the control plane's side of the wire.
pub async fn firewall(s: Stage) -> Result<()> {
    let rig = behind(&s, "cp", "postrouting", "drop").await?;
    let incident = rig.expect("control-plane-blocked", &["8443"]).await?;
    ensure!(incident.confidence() == "inferred");
    Ok(())
}

async fn node_away(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "policy").await?.impatient();
    rig.install(rig.app(&[SERVE])).await?;
    rig.traced().await?;
    s.firewall("worker", "prerouting", "iifname eth0 drop").await?;
    s.firewall("worker", "postrouting", "oifname eth0 drop").await?;
    rig.refused("deadline exceeded").await?;
    rig.expect("unknown", &["node worker", "missed its heartbeat"]).await?;
    s.stop_if_kept()?;
    // Once the node is back, its agent tells what it saw.
    s.allow("policy", "packets-dropped");
    s.lift_firewall("worker").await?;
    s.agents_are_heard().await
}

async fn mtu(s: Stage) -> Result<()> {
    let rig = behind(&s, "worker", "forward", "meta length > 1000 drop").await?;
    rig.expect("mtu-black-hole", &[]).await.map(drop)
}

async fn stale(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "policy").await?.impatient();
    let old = rig.install(rig.app(&[SERVE])).await?;
    rig.traced().await?;
    s.firewall("worker", "forward", &format!("ip saddr {0} drop; ip daddr {0} drop", old.address))
        .await?;
    s.apply(rig.app(&["log release 2", SERVE])).await?;
    s.until("the old pod to go", |seen| (!seen.pods.contains_key(&old.name)).then_some(())).await?;
    rig.refused("deadline exceeded").await?;
    s.expect_saying("policy", "stale-connection", &[&old.address]).await.map(drop)
}

/// Registers a webhook on pods by URL, and has a Deployment run into it.
async fn by_url(s: &Stage, url: &str) -> Result<String> {
    let rig = WebhookRig::new(s, "policy").await?;
    rig.register([with(
        rig.webhook("pods"),
        json!({"clientConfig": {"service": null, "url": url}}),
    )])
    .await?;
    let cart = App::new("cart", &["sleep 0"]);
    s.retry("the webhook to take effect", async || s.try_create(cart.clone().kind("Pod")).await)
        .await?;
    s.apply(cart).await?;
    s.kubernetes_says("failed calling webhook").await?;
    Ok(rig.webhook_name())
}

async fn dns(s: Stage) -> Result<()> {
    let webhook = by_url(&s, "https://policy.invalid/validate").await?;
    s.expect_saying(&webhook, "dns-failure", &["policy.invalid", "cart"]).await.map(drop)
}

async fn url_refused(s: Stage) -> Result<()> {
    let webhook = by_url(&s, "https://10.77.0.2:18443/validate").await?;
    s.expect_saying(&webhook, "unknown", &["10.77.0.2:18443", "refused"]).await.map(drop)
}

/// Its near miss is the second webhook, which NO_PROXY exempts.
async fn proxy(s: Stage) -> Result<()> {
    let (proxied, direct) =
        (WebhookRig::new(&s, "policy").await?, WebhookRig::new(&s, "direct").await?);
    s.apply(App::new("proxy", &["listen 127.0.0.1:3128 proxy"]).host_network().on("cp")).await?;
    proxied.start(proxied.app(&[SERVE]), proxied.service()).await?;
    direct.start(direct.app(&[SERVE]), direct.service()).await?;
    s.afterwards_unless_kept(lab(&["restart", "cp", "kube-apiserver"]));
    let (proxy, exempt) =
        ("HTTPS_PROXY=http://127.0.0.1:3128", format!("NO_PROXY=10.77.0.0/24,{}", direct.host()));
    lab(&["restart", "cp", "kube-apiserver", "--env", proxy, "--env", &exempt]).await?;
    direct.register([direct.guard()]).await?;
    direct.traced().await?;
    proxied.register([proxied.guard()]).await?;
    proxied.refused("failed calling webhook").await?;
    proxied.expect("proxy-in-path", &["127.0.0.1:3128", "NO_PROXY"]).await.map(drop)
}
