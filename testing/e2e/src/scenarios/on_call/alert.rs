//! The chart's rules in a real Prometheus, and their alert through a real Alertmanager.

use std::{fs, net::TcpListener, path::Path, process::Stdio};

use tokio::process::{Child, Command};

use super::crasher::crasher;
use crate::harness::{prelude::*, sinks};

/// Debian's Alertmanager reads its templates from /usr/share, wherever it is unpacked. So a program
/// gets the `share` that lies beside it, in a mount namespace of its own.
const WITH_ITS_SHARE: &str = r#"program=$(realpath "$(command -v "$0")")
mount --bind "${program%/*}/../share" /usr/share && exec "$program" "$@""#;

fn start(program: &str, folder: &Path, config: Value, flags: &[String]) -> Result<Child> {
    let file = folder.join(format!("{program}.yaml"));
    fs::write(&file, config.to_string())?;
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", WITH_ITS_SHARE, program]);
    command.arg("--config.file").arg(file).args(flags).current_dir(folder).stdin(Stdio::null());
    command.stderr(fs::File::create(folder.join(format!("{program}.log")))?);
    command.kill_on_drop(true).spawn().with_context(|| format!("starting {program}"))
}

/// The lab has no Prometheus Operator, so it gets all that comes with the ServiceMonitor but that itself.
async fn service_monitors_token(s: &Stage) -> Result<String> {
    let chart = in_repository("deploy/helm/probelight");
    let render =
        ["template", "probelight", &chart, "-n=probelight", "--set=serviceMonitor.enabled=true"];
    let all =
        run("helm", &[&render[..], &["--show-only=templates/scrapers.yaml"]].concat(), "").await?;
    let is_new = |object: &&str| !object.contains("\nkind: ClusterRole\n");
    let objects = all.split("\n---").filter(is_new).collect::<Vec<_>>().join("\n---");
    run("kubectl", &["create", "-f-"], &objects).await?;
    s.afterwards(async move {
        run("kubectl", &["delete", "--ignore-not-found", "-f-"], &objects).await
    });
    let read =
        ["get", "secret/probelight-scraper", "-o=go-template={{.data.token | base64decode}}"];
    s.retry("Kubernetes to fill in the token", async || in_probelight(&read).await.map(Some)).await
}

pub async fn play(s: Stage) -> Result<()> {
    let folder = Path::new(&std::env::var("PROBELIGHT_LAB")?).join(&s.namespace);
    fs::create_dir(&folder)?;
    let ca = in_probelight(&["get", "configmap/probelight-ca", "-o", r"jsonpath={.data.ca\.crt}"])
        .await?;
    fs::write(folder.join("ca.crt"), ca)?;
    let target =
        in_probelight(&["get", "service/probelight", "-o", "jsonpath={.spec.clusterIP}:7464"])
            .await?;
    fs::write(folder.join("token"), service_monitors_token(&s).await?)?;
    let (receiver, alertmanager) =
        (sinks::receiver().await?, TcpListener::bind("127.0.0.1:0")?.local_addr()?);
    let config = json!({
        "route": {"receiver": "pager", "group_by": ["..."], "group_wait": "1s"},
        "receivers": [{"name": "pager", "webhook_configs": [{"url": receiver.url("pager")}]}],
    });
    let flags = [
        format!("--web.listen-address={alertmanager}"),
        "--cluster.listen-address=".into(),
        "--storage.path=alerts".into(),
    ];
    let _alertmanager = start("prometheus-alertmanager", &folder, config, &flags)?;
    let config = json!({
        "global": {"scrape_interval": "5s", "evaluation_interval": "5s"},
        "rule_files": [in_repository("deploy/helm/probelight/files/alerts.yaml")],
        "alerting": {"alertmanagers": [{"static_configs": [{"targets": [alertmanager]}]}]},
        "scrape_configs": [{
            "job_name": "probelight", "scheme": "https", "static_configs": [{"targets": [target]}],
            "tls_config": {"ca_file": "ca.crt", "server_name": "probelight"},
            "authorization": {"credentials_file": "token"},
        }],
    });
    let flags = ["--web.listen-address=127.0.0.1:0".into(), "--storage.tsdb.path=metrics".into()];
    let _prometheus = start("prometheus", &folder, config, &flags)?;

    s.apply(crasher("known", "all until 2999-01-01")).await?;
    s.expect("known", "app-exited").await?;
    s.apply(crasher("new", "")).await?;
    let incident = s.expect("new", "app-exited").await?;
    // The rule waits for two minutes, which is longer than any one wait here may take.
    s.restarted("new", 3).await?;
    s.restarted("new", 4).await?;
    let fired = async || {
        let bodies = receiver
            .received("pager")
            .into_iter()
            .map(|it| serde_json::from_slice::<Value>(&it.body));
        let alerts = bodies.flatten().map(|mut body| body["alerts"][0].take());
        let own: Vec<_> = alerts.filter(|it| it["labels"]["namespace"] == *s.namespace).collect();
        Ok(Some(own).filter(|own| !own.is_empty()))
    };
    let alerts = s.retry("the alert", fired).await?;
    let (labels, description) = (
        &alerts[0]["labels"],
        alerts[0]["annotations"]["description"].as_str().unwrap_or_default(),
    );
    ensure!(
        alerts.len() == 1 && labels["name"] == "new" && labels["severity"] == "critical",
        "{alerts:?}"
    );
    ensure!(
        description.contains("code 3")
            && description.ends_with(&format!("probelight why {}", incident.id)),
        "{description}"
    );
    Ok(())
}
