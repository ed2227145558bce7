//! The probe connects, and gets a wrong answer.

use super::*;

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new(
            "scheme-mismatch",
            "plain HTTP against a StatefulSet's TLS port",
            plain_against_tls,
        ),
        Scenario::new(
            "scheme-mismatch-go",
            "plain HTTP against TLS that answers 400, as Go does",
            plain_against_go,
        ),
        Scenario::new("scheme-mismatch-tls", "HTTPS against a plain port", tls_against_plain),
        Scenario::new("scheme-mismatch-grpc", "gRPC against a TLS port", grpc_against_tls),
        Scenario::new("scheme-mismatch-near", "a plain port answers 400", plain_400),
        Scenario::new("http-error-status", "the probed path answers 404", not_found),
        Scenario::new("http-error-status-https", "503 inside TLS", status_inside_tls),
        Scenario::new("http-error-status-near", "a 302 to another host", redirect_elsewhere),
        Scenario::new("grpc-not-serving", "the health service says NOT_SERVING", not_serving),
        Scenario::new("grpc-not-serving-absent", "there is no health service", no_health_service),
        Scenario::new(
            "grpc-not-serving-near",
            "the gRPC port is shut, so the kubelet redials",
            grpc_redials,
        ),
        Scenario::new("connection-reset", "it resets each request", resets),
        Scenario::new(
            "connection-reset-sidecar",
            "a sidecar accepts, and cannot reach the app",
            sidecar_resets,
        ),
        Scenario::new(
            "connection-reset-near",
            "a reset follows a good, long reply",
            reset_after_reply,
        ),
        Scenario::new(
            "port-mismatch-behind-sidecar",
            "a sidecar relays to a closed port",
            sidecar_relays,
        ),
        Scenario::new("exec-probe-failed", "the probe's command exits 1", exec_fails),
        Scenario::new("exec-probe-failed-timeout", "the probe's command hangs", exec_hangs),
        Scenario::new(
            "exec-probe-failed-near",
            "the command passes, and the program exits",
            exec_passes,
        ),
    ]
}

async fn plain_against_tls(s: Stage) -> Result<()> {
    let app = cart(&["listen 8443 tls"]).kind("StatefulSet").liveness(http_probe(8443));
    let incident = killed_for(&s, app, "scheme-mismatch", &["expects TLS"]).await?;
    let old = s.restarted(CART, 1).await?;
    let revision = format!(
        "--selector=controller-revision-hash={}",
        incident.labels["controller-revision-hash"]
    );
    s.carry_out(incident.fix.as_ref()).await?;
    // As the fix says: a StatefulSet may wait for ever for a pod that is not ready.
    // The replacement has the same name, so select the old pod by its revision.
    s.kubectl(&["delete", "pod", &revision, "--wait=false"]).await?;
    stays_up(&s, &incident, &old).await
}

async fn plain_against_go(s: Stage) -> Result<()> {
    let app = cart(&["listen 8443 tls plain-400"]).liveness(http_probe(8443));
    killed_for(&s, app, "scheme-mismatch", &["expects TLS"]).await.map(drop)
}

async fn tls_against_plain(s: Stage) -> Result<()> {
    let app = cart(&["listen 8080"]).liveness(https_probe(8080));
    let incident = killed_for(&s, app, "scheme-mismatch", &["plain HTTP"]).await?;
    mend(&s, &incident).await
}

async fn grpc_against_tls(s: Stage) -> Result<()> {
    let app = cart(&["listen 9000 tls"]).liveness(grpc_probe(9000));
    let incident = killed_for(&s, app, "scheme-mismatch", &["gRPC without TLS"]).await?;
    mend(&s, &incident).await
}

async fn plain_400(s: Stage) -> Result<()> {
    let app = cart(&["listen 8080 status=400"]).liveness(http_probe(8080));
    killed_for(&s, app, "http-error-status", &["status 400"]).await.map(drop)
}

async fn not_found(s: Stage) -> Result<()> {
    let app = cart(&["listen 8080 status=404"]).replicas(2).liveness(http_probe(8080));
    let first = killed_for(&s, app, "http-error-status", &["status 404 for /healthz"]).await?;
    let folded = |incident: &Incident| {
        incident.id == first.id && incident.pods.len() == 2 && restarts(incident) >= 3
    };
    s.expect_that(CART, "http-error-status", "for both replicas' restarts", folded).await?;
    let incidents = s.until("its incidents", |seen| Some(seen.incidents().count())).await?;
    ensure!(incidents == 1, "one fault gave {incidents} incidents");
    Ok(())
}

async fn status_inside_tls(s: Stage) -> Result<()> {
    let app = cart(&["listen 8443 tls status=503"]).liveness(https_probe(8443));
    killed_for(&s, app, "http-error-status", &["status 503"]).await.map(drop)
}

async fn redirect_elsewhere(s: Stage) -> Result<()> {
    let app = cart(&["listen 8080 redirect=http://login.invalid/"]);
    stays_healthy(&s, app.liveness(http_probe(8080))).await
}

async fn not_serving(s: Stage) -> Result<()> {
    let app = cart(&["listen 9000 grpc not-serving"]).liveness(grpc_probe(9000));
    killed_for(&s, app, "grpc-not-serving", &["answers NOT_SERVING"]).await.map(drop)
}

async fn no_health_service(s: Stage) -> Result<()> {
    let app = cart(&["listen 9000 grpc no-health"]).liveness(grpc_probe(9000));
    let incident =
        killed_for(&s, app, "grpc-not-serving", &["lacks grpc.health.v1.Health"]).await?;
    mend(&s, &incident).await
}

async fn grpc_redials(s: Stage) -> Result<()> {
    let probe = with(
        grpc_probe(9000),
        json!({"timeoutSeconds": 3, "periodSeconds": 4, "failureThreshold": 2}),
    );
    let incident =
        killed_for(&s, cart(&["listen 9001 grpc"]).liveness(probe), "port-mismatch", &["9001"])
            .await?;
    let impact = incident.impact.unwrap_or_default();
    ensure!(
        impact.failed_dials <= 2 * u64::from(impact.restarts),
        "redials were counted as probes: {impact:?}"
    );
    Ok(())
}

async fn resets(s: Stage) -> Result<()> {
    let app = cart(&["listen 8080 reset"]).liveness(http_probe(8080));
    killed_for(&s, app, "connection-reset", &["resets it"]).await.map(drop)
}

async fn sidecar_resets(s: Stage) -> Result<()> {
    let proxy = container("proxy", &["listen 15006 reset"]);
    let app = cart(&["listen 8080"]).init(with(proxy, json!({"restartPolicy": "Always"})));
    killed_for(&s, app.liveness(http_probe(15006)), "connection-reset", &["Sidecar \"proxy\""])
        .await
        .map(drop)
}

async fn sidecar_relays(s: Stage) -> Result<()> {
    let proxy = container("proxy", &["listen 15006 forward=127.0.0.1:1"]);
    let app = cart(&["listen 8080"]).init(with(proxy, json!({"restartPolicy": "Always"})));
    killed_for(&s, app.liveness(http_probe(15006)), "port-mismatch", &["goes to port 1,"])
        .await
        .map(drop)
}

/// The kubelet reads 10 KiB and closes with the rest unread, which sends a reset.
async fn reset_after_reply(s: Stage) -> Result<()> {
    stays_healthy(&s, cart(&["listen 8080 body=200000"]).liveness(http_probe(8080))).await?;
    let failures = s.until("its events", |seen| {
        Some(
            seen.events
                .iter()
                .filter_map(failed_dial)
                .filter(|dial| dial.connect_time.is_some())
                .count(),
        )
    });
    ensure!(failures.await? == 0, "a good reply was taken for a failure");
    Ok(())
}

async fn exec_fails(s: Stage) -> Result<()> {
    let app =
        cart(&["log up"]).liveness(with(exec_probe(&["false"]), json!({"timeoutSeconds": 10})));
    killed_for(&s, app, "exec-probe-failed", &["(false)"]).await.map(drop)
}

async fn exec_hangs(s: Stage) -> Result<()> {
    let app = cart(&["log up"]).liveness(exec_probe(&["sleep", "5"]));
    killed_for(&s, app, "exec-probe-failed", &["does not finish within 1 s"]).await.map(drop)
}

async fn exec_passes(s: Stage) -> Result<()> {
    let probe = with(exec_probe(&["true"]), json!({"timeoutSeconds": 10}));
    restarts_for(&s, cart(&["sleep 5", "exit 2"]).liveness(probe), "app-exited", &["code 2"])
        .await
        .map(drop)
}
