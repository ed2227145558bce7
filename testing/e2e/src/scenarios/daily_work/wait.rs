//! `probelight wait`.

use std::time::Instant;

use futures::future::try_join_all;
use tokio::process::Command;

use crate::harness::prelude::*;

/// Its exit status, and the JSON of its one target.
async fn wait(s: &Stage, target: &str, flags: &[&str]) -> Result<(Option<i32>, Value)> {
    let mut command = Command::new("probelight");
    command.args(["wait", target, "-n", &s.namespace, "-o=json"]).args(flags).kill_on_drop(true);
    let ended = command.output().await?;
    let progress = String::from_utf8_lossy(&ended.stderr);
    let mut result: Value = serde_json::from_slice(&ended.stdout).context(progress.to_string())?;
    result["progress"] = progress.into();
    Ok((ended.status.code(), result))
}

fn target(manifest: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_lowercase();
    format!("{}/{}", text(&manifest["kind"]), text(&manifest["metadata"]["name"]))
}

fn needing_secret(name: &str) -> App {
    web(name).container(json!({"envFrom": [{"secretRef": {"name": name}}]}))
}

fn bad_rollouts() -> Vec<(Value, &'static str)> {
    let image = json!({"image": "lab.local/workload:2"});
    let huge = json!({"resources": {"requests": {"cpu": "640"}}});
    let job = App::new("migrate", &["log no such table", "exit 4"]).kind("Job");
    let apps = [
        (web("image").container(image), "image-pull-failed"),
        (needing_secret("secret"), "container-config-error"),
        (
            web("volume").mount("/etc/app", json!({"configMap": {"name": "none"}})),
            "volume-unavailable",
        ),
        (web("huge").container(huge), "unschedulable"),
        (web("account").pod(json!({"serviceAccountName": "none"})), "pods-refused"),
        (web("command").container(json!({"command": ["/bin/none"]})), "app-exited"),
        (App::new("crash", &["log bad setting", "exit 3"]), "app-exited"),
        (App::new("memory", &["eat 200"]).limit("memory", "32Mi"), "oom-killed"),
        (web("liveness").liveness(http_probe(8081)), "port-mismatch"),
        (web("named").readiness(http_probe("http")), "named-port-missing"),
        (
            web("agents").kind("DaemonSet").container(json!({"command": ["/bin/none"]})),
            "app-exited",
        ),
    ];
    let job = (with(job, json!({"spec": {"backoffLimit": 0}})), "app-exited");
    apps.into_iter().map(|(app, code)| (app.into(), code)).chain([job]).collect()
}

/// Each Deployment is well first, so that its old pod serves throughout.
pub async fn bad(s: Stage, source: &str) -> Result<()> {
    let source = &format!("--source={source}");
    let roll_out = async |(manifest, code): (Value, &str)| {
        let (name, target) =
            (manifest["metadata"]["name"].as_str().unwrap_or_default(), target(&manifest));
        s.allow(name, code);
        // Only the agent sees where a pod does listen.
        let is_unseen = code == "port-mismatch" && source.ends_with("api-server");
        let code = if is_unseen { "not-listening" } else { code };
        if manifest["kind"] == "Deployment" {
            s.apply(web(name)).await?;
            s.ready(name).await?;
        }
        s.apply(manifest.clone()).await?;
        let began = Instant::now();
        let (status, result) = wait(&s, &target, &[source, "--timeout=100s"]).await?;
        let cause = &result["incidents"][0]["cause"]["code"];
        ensure!(status == Some(1) && result["result"] == "failed" && cause == code, "{result:#}");
        eprintln!(
            "     {target} failed with {code}, {} s after it was applied",
            began.elapsed().as_secs()
        );
        Ok(())
    };
    let mut rollouts = bad_rollouts();
    let later = rollouts.split_off(rollouts.len() / 2);
    try_join_all(rollouts.into_iter().map(roll_out)).await?;
    try_join_all(later.into_iter().map(roll_out)).await.map(drop)
}

pub async fn healthy(s: Stage, source: &str) -> Result<()> {
    s.allow_any_cause();
    let source = &format!("--source={source}");
    let passes = async |manifest: Value| {
        s.apply(manifest.clone()).await?;
        let (status, result) = wait(&s, &target(&manifest), &[source, "--timeout=150s"]).await?;
        ensure!(status == Some(0) && result["result"] == "complete", "{result:#}");
        Ok(())
    };
    let probed =
        |name: &str, steps: &[&str]| Value::from(App::new(name, steps).readiness(http_probe(8080)));
    let mended = async {
        s.apply(App::new("mended", &["exit 3"])).await?;
        s.expect("mended", "app-exited").await?;
        passes(probed("mended", &["sleep 15", "listen 8080"])).await
    };
    let late_secret = async {
        let secret = async {
            s.kubernetes_says("secret \"late\" not found").await?;
            s.apply(object("Secret", "late", json!({}))).await
        };
        tokio::try_join!(passes(needing_secret("late").into()), secret).map(drop)
    };
    let peer = s.apply(service("db", 8080, 8080)).await?.get().await?;
    let needs_db =
        format!("require {}:8080", peer["spec"]["clusterIP"].as_str().unwrap_or_default());
    let steps = [&*needs_db, "listen 8080"];
    let late_peer = async {
        let db = async {
            s.restarted("client", 3).await?;
            s.apply(web("db")).await
        };
        tokio::try_join!(passes(probed("client", &steps)), db).map(drop)
    };
    let retried = App::new("retried", &["first-run exit 1", "sleep 15", "exit 0"]).kind("Job");
    let retried = retried.pod(json!({"restartPolicy": "OnFailure"}));
    tokio::try_join!(
        passes(probed("slow", &["sleep 40", "listen 8080"])),
        passes(probed("once", &["first-run exit 1", "listen 8080"])),
        passes(web("idle").replicas(0).into()),
        passes(App::new("report", &["sleep 15", "exit 0"]).kind("Job").into()),
        passes(with(
            App::new("brief", &["sleep 5", "exit 0"]).kind("Job"),
            json!({"spec": {"ttlSecondsAfterFinished": 0}})
        )),
        passes(with(retried, json!({"spec": {"parallelism": 3, "completions": 3}}))),
        mended,
        late_secret,
        late_peer,
    )
    .map(drop)
}

pub async fn timeout(s: Stage) -> Result<()> {
    s.allow("warming", "http-error-status");
    s.apply(App::new("warming", &["listen 8080 status=503"]).readiness(http_probe(8080))).await?;
    s.running("warming").await?;
    let (status, result) = wait(&s, "deploy/warming", &["--timeout=15s"]).await?;
    let says_what = result["waitsFor"].as_str().is_some_and(|it| it.contains("503"));
    ensure!(status == Some(1) && result["result"] == "timed-out" && says_what, "{result:#}");
    let (status, result) = wait(&s, "deploy/warmign", &["--grace=0s"]).await?;
    ensure!(status == Some(1) && result["state"] == "does not exist", "{result:#}");

    let gate = ["wait", "deploy/warming", "--timeout=0s", "--github"];
    let printed = s.probelight(&gate).await.err().context("it passed")?.to_string();
    ensure!(
        printed.contains("\n::error title=") && printed.contains("::stop-commands::"),
        "{printed}"
    );
    Ok(())
}

/// Each is well for longer than `--stable`, or has not been replaced at all.
pub async fn too_early(s: Stage) -> Result<()> {
    s.allow_any_cause();
    let does_not_pass = async |manifest: Value| {
        s.apply(manifest.clone()).await?;
        let (status, result) = wait(&s, &target(&manifest), &["--timeout=45s"]).await?;
        ensure!(status == Some(1), "{result:#}");
        Ok(result.to_string())
    };
    let lapses = |name| App::new(name, &["sleep 20", "exit 1"]);
    let restarts_at_once = async {
        s.apply(web("brisk").liveness(with(http_probe(8081), json!({"initialDelaySeconds": 12}))))
            .await?;
        let (_, result) = wait(&s, "deploy/brisk", &["--timeout=90s"]).await?;
        ensure!(result["result"] == "failed", "{result:#}");
        Ok(())
    };
    let on_delete = async {
        let set = |app: App| {
            with(app.kind("DaemonSet"), json!({"spec": {"updateStrategy": {"type": "OnDelete"}}}))
        };
        s.apply(set(web("held"))).await?;
        s.ready("held").await?;
        let result = does_not_pass(set(lapses("held"))).await?;
        ensure!(result.contains("under OnDelete"), "{result}");
        Ok(())
    };
    tokio::try_join!(
        does_not_pass(with(lapses("patient"), json!({"spec": {"minReadySeconds": 30}}))),
        does_not_pass(lapses("once").kind("Pod").pod(json!({"restartPolicy": "Never"})).into()),
        does_not_pass(
            web("delayed")
                .liveness(with(http_probe(8081), json!({"initialDelaySeconds": 20})))
                .into()
        ),
        on_delete,
        restarts_at_once,
    )
    .map(drop)
}
