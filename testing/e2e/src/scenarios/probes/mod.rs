//! Probes and restarts. Each cause has a scenario of its name, and a near miss whose name ends in `-near`.

mod counts;
mod exits;
mod healthy;
mod listeners;
mod network;
mod node;
mod replies;
mod slowness;
mod soak;
mod variety;

use crate::harness::prelude::*;

pub fn all() -> Vec<Scenario> {
    [
        listeners::all(),
        replies::all(),
        slowness::all(),
        network::all(),
        exits::all(),
        node::all(),
        variety::all(),
        healthy::all(),
        counts::all(),
        soak::all(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// The name of the app at fault.
const CART: &str = "cart";

fn cart(steps: &[&str]) -> App {
    with_cpu_request(App::new(CART, steps))
}

/// Without a CPU request, parallel scenarios really starve the pod, and probelight reports that.
fn with_cpu_request(app: App) -> App {
    app.container(json!({"resources": {"requests": {"cpu": "30m"}}}))
}

/// A random port, so that parallel scenarios do not collide in firewall rules or on the host network.
fn own_port() -> u16 {
    fastrand::u16(20_000..30_000)
}

fn restarts(incident: &Incident) -> u32 {
    incident.impact.as_ref().map_or(0, |impact| impact.restarts)
}

/// Stages the app, and waits until a restart is put down to this cause in these words.
async fn restarts_for(
    s: &Stage,
    app: impl Into<Value>,
    code: &str,
    words: &[&str],
) -> Result<Incident> {
    s.apply(app).await?;
    let explained = |incident: &Incident| {
        restarts(incident) > 0 && words.iter().all(|words| incident.mentions(words))
    };
    s.expect_that(CART, code, &format!("with a restart and {words:?}"), explained).await
}

/// Like [`restarts_for`], and also waits for the kubelet to report a failed probe.
async fn killed_for(
    s: &Stage,
    app: impl Into<Value>,
    code: &str,
    words: &[&str],
) -> Result<Incident> {
    let incident = restarts_for(s, app, code, words).await?;
    s.kubernetes_says(" probe failed").await?;
    Ok(incident)
}

/// Applies the incident's patch, and checks that the restarts stop.
async fn mend(s: &Stage, incident: &Incident) -> Result<()> {
    let old = s.pod(CART, "there", |_| true).await?;
    s.carry_out(incident.fix.as_ref()).await?;
    stays_up(s, incident, &old).await
}

/// An incident closes well after its last pod has gone, which is longer than any probe here needs to kill.
async fn stays_up(s: &Stage, incident: &Incident, old: &Pod) -> Result<()> {
    let new = s.pod(CART, "new and ready", |pod| pod.uid != old.uid && pod.ready).await?;
    s.closed(incident).await?;
    let pod = s.pod(CART, "there", |pod| pod.uid == new.uid).await?;
    ensure!(pod.restarts == 0 && pod.ready, "the fix did not help: {pod:?}");
    Ok(())
}

/// Stages the app, and checks that it is probed for a while with no restart and no incident.
async fn stays_healthy(s: &Stage, app: impl Into<Value>) -> Result<()> {
    s.apply(app).await?;
    s.ready(CART).await?;
    s.settled().await?;
    let pod = s.ready(CART).await?;
    ensure!(pod.restarts == 0, "it was restarted: {pod:?}");
    Ok(())
}

fn failed_dial(event: &Event) -> Option<&Dial> {
    match &event.detail {
        Some(Detail::Dial(dial)) => Some(dial),
        _ => None,
    }
}

/// Waits until `probelight why` warns in these words.
async fn warns(s: &Stage, words: &str) -> Result<()> {
    let warning = async || {
        let warnings = s.probelight(&["why", "deploy/cart", "--warnings", "-o", "json"]).await?;
        Ok(warnings.contains(words).then_some(()))
    };
    s.retry(&format!("a warning of {words}"), warning).await
}
