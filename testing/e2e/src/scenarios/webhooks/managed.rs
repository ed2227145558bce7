//! The same faults with no agent beside the API server, which dials pods directly.

use super::{backend, certificates, path, service};
use crate::harness::prelude::*;

#[rustfmt::skip]
pub fn all() -> Vec<Scenario> {
    vec![
        managed("managed-no-endpoints", "the backend is scaled to zero", service::scaled_to_zero),
        managed("managed-target-port", "the Service's targetPort is wrong", backend::target_port),
        managed("managed-cert-untrusted", "the caBundle holds another CA", certificates::untrusted),
        managed("managed-slow", "the backend hangs", backend::slow),
        managed("managed-firewall", "a firewall before the backend's node", path::firewall),
        managed("managed-fails-open", "the backend hangs, failurePolicy: Ignore", backend::fails_open),
        managed("managed-server-error", "calls arrive and get a 500", server_error),
    ]
}

fn managed<F>(name: &'static str, fault: &'static str, play: fn(Stage) -> F) -> Scenario
where
    F: Future<Output = Result<()>> + 'static,
{
    let play = move |s: Stage| async move {
        play(s.clone()).await?;
        let states_it = |incident: &Incident| {
            incident.blind_spots.iter().any(|spot| spot.contains("API server"))
        };
        s.until("each incident to state its blind spots", |seen| {
            seen.incidents().all(states_it).then_some(())
        })
        .await
    };
    Scenario::new(name, fault, play).managed()
}

/// TLS hides the status, so the node sees nothing wrong. That silence is no firewall.
async fn server_error(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "policy").await?;
    rig.install(rig.app(&["listen 8443 tls=/tls status=500"])).await?;
    rig.refused("failed calling webhook").await?;
    rig.expect("hook-error", &["server-error"]).await?;
    rig.calling(s.settled()).await.map(drop)
}
