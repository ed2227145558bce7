//! `top`, `probes` and `webhooks`, against what kubectl shows and what their advice does.

use probelight_proto::v1::{ContainerRow, WebhookRow, WorkloadRow};
use serde::de::DeserializeOwned;

use crate::{harness::prelude::*, shop};

async fn rows<Row: DeserializeOwned>(s: &Stage, command: &[&str]) -> Result<Vec<Row>> {
    let printed = s.probelight(&[command, &["-o", "json"]].concat()).await?;
    printed.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
}

/// Waits for a first row that passes the test.
async fn row<Row: DeserializeOwned + std::fmt::Debug>(
    s: &Stage,
    view: &str,
    test: impl Fn(&Row) -> bool,
) -> Result<Row> {
    let attempt = async || {
        let row = rows::<Row>(s, &[view]).await?.into_iter().next().context("no row")?;
        ensure!(test(&row), "{row:?}");
        Ok(Some(row))
    };
    s.retry(&format!("`{view}` to show it"), attempt).await
}

pub async fn top(s: Stage) -> Result<()> {
    lab(&["deploy", "programs"]).await?;
    let twice = "echo x >> /state/runs; set -- $(cat /state/runs); [ $# -gt 2 ] && exec sleep 9999; sleep 1; exit 3";
    s.apply(shop::shell("crasher", twice).replicas(2).mount("/state", json!({"emptyDir": {}})))
        .await?;
    s.apply(
        App::new("closer", &["listen 8080", "signal", "close 8080"]).readiness(http_probe(8080)),
    )
    .await?;
    s.apply(App::new("well", &["listen 8080"]).readiness(http_probe(8080))).await?;
    s.signal(&s.ready("closer").await?).await?;
    s.expect("closer", "listener-closed").await?;
    s.expect("crasher", "app-exited").await?;

    let agree = async || {
        let pods = s.kubectl(&["get", "pods", "-l", "app=crasher", "--no-headers"]).await?;
        let restarts =
            pods.lines().filter_map(|line| line.split_whitespace().nth(3)?.parse::<u32>().ok());
        let (restarts, top) = (restarts.sum::<u32>(), rows::<WorkloadRow>(&s, &["top"]).await?);
        let brief = |row: &WorkloadRow| {
            let causes = row.causes.iter().map(|it| it.code.as_str()).collect::<String>();
            format!(
                "{} {} {} {causes}",
                row.workload.clone().unwrap_or_default().name,
                row.restarts,
                row.pods
            )
        };
        let found: Vec<_> = top.iter().map(brief).collect();
        let expected = [&format!("crasher {restarts} 2 app-exited"), "closer 0 1 listener-closed"];
        ensure!(restarts == 4 && found == expected, "{found:?}, and kubectl has\n{pods}");
        Ok(Some(()))
    };
    s.retry("top to count as kubectl does", agree).await?;

    let file = format!("{}/{}.jsonl", std::env::var("PROBELIGHT_LAB")?, s.namespace);
    s.probelight(&["export", "--file", &file]).await?;
    let replayed = rows::<WorkloadRow>(&s, &["top", "--from", &file]).await?;
    ensure!(replayed.iter().map(|row| row.restarts).eq([4, 0]), "from an export: {replayed:?}");
    Ok(())
}

pub async fn probes(s: Stage) -> Result<()> {
    lab(&["deploy", "programs"]).await?;
    let program = "import itertools, time\ncalls = itertools.count(1)\n\
                   def app(_, respond):\n time.sleep(1.4 if next(calls) % 3 == 0 else 0)\n respond('200 OK', [])\n return []\n";
    s.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "code"}, "data": {"slow.py": program}})).await?;
    let flags =
        ["--chdir=/code", "--bind=0.0.0.0:8080", "--threads=4", "--graceful-timeout=1", "slow:app"];
    let app = shop::real("api", "gunicorn", &flags)
        .mount("/code", json!({"configMap": {"name": "code"}}));
    s.apply(app.readiness(http_probe(8080))).await?;

    let tight = row(&s, "probes", |row: &ContainerRow| !row.advice.is_empty()).await?;
    ensure!(tight.probes[0].timeouts >= 3, "{tight:?}");
    s.carry_out(tight.advice[0].fix.as_ref()).await?;
    let is_patched =
        |row: &ContainerRow| row.probes[0].probe.as_ref().is_some_and(|it| it.timeout_seconds > 1);
    let after = row(&s, "probes", |row| is_patched(row) && row.probes[0].successes >= 12).await?;
    let slowest = after.probes[0].latency.and_then(|it| it.p99).unwrap_or_default();
    ensure!(
        after.probes[0].failures == 0 && after.advice.is_empty() && slowest.seconds >= 1,
        "{after:?}"
    );
    Ok(())
}

pub async fn webhooks(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "gate").await?;
    rig.install(rig.app(&[SERVE])).await?;
    let is_measured = |row: &WebhookRow| {
        row.calls > 2 && row.latency.is_some() && row.certificate_expires.is_some()
    };
    let (well, _) = rig.calling(row(&s, "webhooks", is_measured)).await?;
    let timeout = well.hook.as_ref().map(|hook| hook.timeout_seconds);
    ensure!((well.ready_replicas, well.errors, timeout) == (Some(1), 0, Some(10)), "{well:?}");
    ensure!(matches!(well.certificate_days_left, Some(363..=365)), "{well:?}");

    s.kubectl(&["scale", "deploy/gate", "--replicas=0"]).await?;
    rig.expect("no-ready-endpoints", &[]).await?;
    row(&s, "webhooks", |row: &WebhookRow| row.ready_replicas == Some(0) && row.errors > 0)
        .await
        .map(drop)
}
