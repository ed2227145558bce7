//! The many shapes that a probe and its pod can take.

use std::{env, fs, path::Path};

use super::*;

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new(
            "probe-redirected",
            "a redirect leads to a path that answers 500",
            redirected,
        ),
        Scenario::new(
            "probe-body-stalls",
            "the status comes, and the body never ends",
            body_stalls,
        ),
        Scenario::new("probe-over-ipv6", "a hostNetwork pod hangs on ::1", over_ipv6),
        Scenario::new(
            "probe-of-static-pod",
            "a static pod is probed on the wrong port",
            static_pod,
        ),
        Scenario::new("probe-of-sidecar", "a native sidecar is probed on the wrong port", sidecar),
        Scenario::new("probe-of-cron-job", "a CronJob's pod is probed on the wrong port", cron_job),
        Scenario::new(
            "probe-through-mesh",
            "a mesh's proxy answers 503 for an app that never listens",
            through_mesh,
        ),
        Scenario::new(
            "probe-through-sidecar",
            "the sidecar that answers the probe crashes",
            sidecar_crashes,
        ),
        Scenario::new(
            "probe-before-pre-stop",
            "it hangs, and then its preStop hook closes the port",
            pre_stop,
        ),
        Scenario::new("probe-at-startup", "a startup probe runs out on status 503", at_startup),
        Scenario::new(
            "probe-of-readiness",
            "readiness answers 503 for a while, and recovers",
            readiness,
        ),
        Scenario::new(
            "probe-of-readiness-no-events",
            "HTTPS readiness fails again once the kubelet has spent its Events",
            readiness_without_events,
        )
        .minutes(4),
        Scenario::new(
            "probe-of-readiness-grpc",
            "gRPC readiness says NOT_SERVING",
            readiness_in_grpc,
        ),
    ]
}

async fn redirected(s: Stage) -> Result<()> {
    let port = own_port();
    let redirect = format!("listen {port} redirect=http://127.0.0.1:{}/deep", port + 1);
    let app = cart(&[&format!("listen {} status=500", port + 1), &redirect]).host_network();
    let probe = with(http_probe(port), json!({"httpGet": {"host": "127.0.0.1"}}));
    killed_for(&s, app.liveness(probe), "http-error-status", &["after a redirect", "/deep"])
        .await
        .map(drop)
}

async fn body_stalls(s: Stage) -> Result<()> {
    s.apply(cart(&["listen 8080 stall-body"]).liveness(http_probe(8080))).await?;
    s.kubernetes_says("probe errored").await?;
    // The kubelet tries three times for each probe, so this is past the threshold.
    let stalls = |seen: &Seen| {
        seen.events.iter().filter_map(failed_dial).map(|dial| dial.count).sum::<u32>()
    };
    s.until("twelve stalled replies", |seen| (stalls(seen) >= 12).then_some(())).await?;
    ensure!(s.running(CART).await?.restarts == 0, "the kubelet counted them as failures");
    warns(&s, "probe-body-stalls").await
}

async fn over_ipv6(s: Stage) -> Result<()> {
    let port = own_port();
    let probe = with(http_probe(port), json!({"httpGet": {"host": "::1"}}));
    let app = cart(&[&format!("listen [::1]:{port} hang")]).host_network().liveness(probe);
    killed_for(&s, app, "app-unresponsive", &[&format!("[::1]:{port}")]).await.map(drop)
}

async fn static_pod(s: Stage) -> Result<()> {
    let app = cart(&["listen 9090"]).kind("Pod").liveness(http_probe(8080));
    let manifest = with(app, json!({"metadata": {"namespace": s.namespace}}));
    let file = Path::new(&env::var("PROBELIGHT_LAB")?)
        .join(format!("worker/manifests/{}.json", s.namespace));
    fs::write(&file, manifest.to_string())?;
    s.afterwards_unless_kept(async move { Ok(fs::remove_file(file)?) });
    let words = ["listens on 9090", "in its manifest on node worker", "killed the container"];
    let incident = s.expect_saying("cart-worker", "port-mismatch", &words).await?;
    s.kubernetes_says("Liveness probe failed").await?;
    ensure!(
        incident.fix.is_some_and(|fix| fix.command.is_empty()),
        "a static pod cannot be patched"
    );
    Ok(())
}

async fn sidecar(s: Stage) -> Result<()> {
    let fields = json!({"restartPolicy": "Always", "livenessProbe": http_probe(15020)});
    let app = cart(&["log up"]).init(with(container("proxy", &["listen 15021"]), fields));
    let incident = killed_for(&s, app, "port-mismatch", &["container \"proxy\""]).await?;
    mend(&s, &incident).await
}

async fn cron_job(s: Stage) -> Result<()> {
    let app = cart(&["listen 9090"]).kind("Job").pod(json!({"restartPolicy": "OnFailure"}));
    let job = Value::from(app.liveness(http_probe(8080)));
    let spec =
        json!({"schedule": "0 0 1 1 *", "suspend": true, "jobTemplate": {"spec": job["spec"]}});
    s.apply(json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": CART}, "spec": spec})).await?;
    // The controller names a Job after its CronJob and the minute.
    let minute = probelight_proto::Timestamp::now().seconds / 60;
    let [first, second] = [minute, minute + 1].map(|minute| format!("cart-{minute}"));
    s.kubectl(&["create", "job", &first, "--from=cronjob/cart"]).await?;
    let incident = s.expect_saying(CART, "port-mismatch", &["cronjob/cart"]).await?;
    s.kubernetes_says("Liveness probe failed").await?;
    let old = s.pod(CART, "there", |_| true).await?;
    s.carry_out(incident.fix.as_ref()).await?;
    s.kubectl(&["delete", "job", &first, "--wait=false"]).await?;
    s.kubectl(&["create", "job", &second, "--from=cronjob/cart"]).await?;
    stays_up(&s, &incident, &old).await
}

async fn through_mesh(s: Stage) -> Result<()> {
    let proxy = container("proxy", &["listen 15020 needs=127.0.0.1:8080"]);
    let probe = with(http_probe(15020), json!({"httpGet": {"path": "/app-health/app/livez"}}));
    let app = cart(&["log stuck"]).init(with(proxy, json!({"restartPolicy": "Always"})));
    killed_for(&s, app.liveness(probe), "not-listening", &[]).await.map(drop)
}

async fn sidecar_crashes(s: Stage) -> Result<()> {
    let steps = ["first-run listen 8080", "first-run served 3", "first-run exit 3"];
    s.allow(CART, "app-exited");
    let app = cart(&["log up"]).beside(container("health", &steps)).readiness(http_probe(8080));
    s.apply(app).await?;
    s.kubernetes_says("connection refused").await?;
    s.expect_saying(CART, "not-listening", &["\"health\" served until it ended"]).await.map(drop)
}

async fn pre_stop(s: Stage) -> Result<()> {
    let hook = json!({"exec": {"command": ["sh", "-c", "kill -USR1 1; sleep 8"]}});
    let app = cart(&["listen 8080 hang", "signal", "close 8080"])
        .container(json!({"lifecycle": {"preStop": hook}}))
        .pod(json!({"terminationGracePeriodSeconds": 20}));
    let app = app.liveness(http_probe(8080)).readiness(http_probe(8080));
    killed_for(&s, app, "app-unresponsive", &[]).await?;
    s.kubernetes_says("connection refused").await.map(drop)
}

async fn at_startup(s: Stage) -> Result<()> {
    let app =
        cart(&["listen 8080 status=503"]).startup(http_probe(8080)).liveness(http_probe(8080));
    killed_for(&s, app, "http-error-status", &["killed the container for startup"]).await.map(drop)
}

async fn readiness(s: Stage) -> Result<()> {
    let steps = ["listen 8080", "served 2", "reply 8080 status=503", "signal", "reply 8080"];
    s.apply(cart(&steps).readiness(http_probe(8080))).await?;
    s.kubernetes_says("statuscode: 503").await?;
    let incident = s.expect_saying(CART, "http-error-status", &["not ready"]).await?;
    s.signal(&s.running(CART).await?).await?;
    let closed = s.closed(&incident).await?;
    ensure!(restarts(&closed) == 0 && closed.recovery.contains("passes again"), "{closed:?}");
    Ok(())
}

async fn readiness_without_events(s: Stage) -> Result<()> {
    // The kubelet sends 25 warnings about a pod, and then one every five minutes. The first outage has 40 failures.
    let first_outage = ["served 3", "reply 8443 status=500", "served 40", "reply 8443"];
    let second_outage = ["signal", "reply 8443 status=500"];
    let steps = [&["listen 8443 tls"][..], &first_outage, &second_outage].concat();
    let probe = with(https_probe(8443), json!({"periodSeconds": 1}));
    s.apply(cart(&steps).readiness(probe)).await?;
    let first = s.expect_saying(CART, "http-error-status", &["status 500"]).await?;
    s.closed(&first).await?;

    s.signal(&s.ready(CART).await?).await?;
    s.pod(CART, "not ready again", |pod| !pod.ready).await?;
    let is_failing = |incident: &Incident| incident.outage_end().is_none();
    s.expect_that(CART, "unknown", "for the second outage", is_failing).await?;
    let answer = s.why("deploy/cart").await?;
    ensure!(answer.contains("not ready") && !answer.contains("passes again"), "{answer}");
    Ok(())
}

async fn readiness_in_grpc(s: Stage) -> Result<()> {
    let steps = ["listen 9000 grpc", "served 3", "reply 9000 not-serving"];
    s.apply(cart(&steps).readiness(grpc_probe(9000))).await?;
    s.kubernetes_says("NOT_SERVING").await?;
    s.expect_saying(CART, "grpc-not-serving", &["not ready"]).await.map(drop)
}
