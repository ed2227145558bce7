//! Incident 4: a controller manager restarts for ever.

use crate::harness::prelude::*;

const APP: &str = "controller-manager";

fn controller_manager(port: u16) -> App {
    let probe = with(http_probe(port), json!({"httpGet": {"host": "127.0.0.1"}}));
    App::new(APP, &[&format!("listen 0.0.0.0:{port}")]).liveness(probe)
}

pub const WORDS_WITHOUT_AGENT: [&str; 2] = ["probe-host-mismatch", "kubectl"];

/// Returns the kubelet's error.
pub async fn stage(s: &Stage) -> Result<String> {
    s.apply(controller_manager(10257)).await?;
    s.restarted(APP, 1).await?;
    s.kubernetes_says("127.0.0.1:10257: connect: connection refused").await
}

pub async fn on_a_worker(s: Stage) -> Result<()> {
    let error = stage(&s).await?;
    let restarted = |incident: &Incident| incident.impact.as_ref().is_some_and(|i| i.restarts >= 1);
    let incident = s.expect_that(APP, "probe-host-mismatch", "with a restart", restarted).await?;
    ensure!(incident.confidence() == "observed");
    // Between a kill and the status that shows it, the API server alone may show no incident.
    s.retry("an answer with no agent", async || {
        s.paste_without_agent(&error, &WORDS_WITHOUT_AGENT).await.map(Some)
    })
    .await?;
    s.paste(&error, &["probe-host-mismatch", "0.0.0.0:10257", "kubectl"]).await?;
    Ok(())
}

/// On a one-node cluster the host's own controller manager answered, so the fault never showed.
pub async fn port_taken(s: Stage) -> Result<()> {
    s.apply(App::new("host-manager", &["listen 127.0.0.1:10258"]).host_network().on("cp")).await?;
    s.ready("host-manager").await?;
    s.apply(controller_manager(10258).on("cp")).await?;
    s.expect_saying(APP, "probe-answered-by-other-process", &["host-manager"]).await?;
    s.why(&format!("deploy/{APP}")).await?;
    Ok(())
}
