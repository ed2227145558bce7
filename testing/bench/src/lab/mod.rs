//! Benchmarks on the lab, where `cargo xtask bench` has installed release builds.

pub mod latency;
pub mod looks;
pub mod node;

use std::{
    io::{BufRead as _, BufReader, Write as _},
    process::{Command, Stdio},
    sync::{Arc, Mutex, MutexGuard},
    thread,
    time::Duration,
};

use anyhow::{Context as _, Result, ensure};
use probelight_proto::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::process::{Running, wait_until};

/// The pause between polls of the API server, so that they do not disturb the measurement.
const PAUSE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Size {
    /// How long each measurement lasts
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(5..=600))]
    seconds: u32,
}

impl Size {
    fn time(&self) -> Duration {
        Duration::from_secs(self.seconds.into())
    }
}

fn kubectl(arguments: &[&str], input: &str) -> Result<String> {
    let mut command = Command::new("kubectl");
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().context("starting kubectl")?;
    child.stdin.take().context("no stdin")?.write_all(input.as_bytes())?;
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "`kubectl {}` failed", arguments.join(" "));
    Ok(String::from_utf8(output.stdout)?)
}

/// A namespace of its own for one measurement, which goes when this is dropped.
struct Namespace(String);

impl Namespace {
    fn make() -> Result<Self> {
        ensure!(
            std::env::var_os("PROBELIGHT_XTASK").is_some(),
            "not in a lab: use `cargo xtask bench`"
        );
        let name = format!("bench-{:06x}", fastrand::u32(..1 << 24));
        kubectl(&["create", "namespace", &name], "")?;
        Ok(Self(name))
    }

    fn deploy(&self, name: &str, replicas: usize, container: Value) -> Result<()> {
        self.deploy_on("worker", name, replicas, container)
    }

    /// Makes a Deployment of the lab's workload.
    fn deploy_on(
        &self,
        node: &str,
        name: &str,
        replicas: usize,
        mut container: Value,
    ) -> Result<()> {
        container["name"] = "app".into();
        container["image"] = "lab.local/workload:1".into();
        container["imagePullPolicy"] = "Never".into();
        let pod = json!({
            "nodeSelector": {"kubernetes.io/hostname": node},
            "terminationGracePeriodSeconds": 1,
            "containers": [container],
        });
        let labels = json!({"app": name});
        let deployment = json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name},
            "spec": {
                "replicas": replicas, "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": pod},
            },
        });
        kubectl(&["-n", &self.0, "apply", "-f", "-"], &deployment.to_string()).map(drop)
    }

    fn wait_for_ready(&self, count: usize) -> Result<()> {
        let each = "-o=jsonpath={.items[*].status.containerStatuses[*].ready}";
        wait_until(&format!("{count} pods to be ready"), PAUSE, || {
            Ok(kubectl(&["-n", &self.0, "get", "pods", each], "")?.matches("true").count() == count)
        })
    }

    fn follow<T: DeserializeOwned + Send + 'static>(&self, feed: &str) -> Result<Feed<T>> {
        follow(feed, &format!("--namespace={}", self.0))
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = kubectl(&["delete", "namespace", &self.0, "--timeout=180s"], "");
    }
}

/// Follows `events` or `incidents` as a user would, through the CLI's own port-forward.
fn follow<T: DeserializeOwned + Send + 'static>(feed: &str, place: &str) -> Result<Feed<T>> {
    let mut command = Command::new(probelight_rig::program("probelight"));
    command.args([feed, "--follow", "--since=1s", "-o", "json", place]).stdout(Stdio::piped());
    let mut cli = Running::start(&mut command)?;
    let lines = BufReader::new(cli.0.stdout.take().context("no stdout")?).lines();
    let items = Arc::<Mutex<Vec<_>>>::default();
    let heard = items.clone();
    thread::spawn(move || {
        for line in lines.map_while(Result::ok) {
            let now = Timestamp::now();
            heard.lock().unwrap().push((now, serde_json::from_str(&line).unwrap()));
        }
    });
    Ok(Feed { items, _cli: cli })
}

struct Feed<T> {
    items: Arc<Mutex<Vec<(Timestamp, T)>>>,
    _cli: Running,
}

impl<T> Feed<T> {
    /// Each item so far, with when it was printed.
    fn items(&self) -> MutexGuard<'_, Vec<(Timestamp, T)>> {
        self.items.lock().unwrap()
    }
}

/// A probe that never gets its container killed.
fn harmless_probe(path: &str, period_seconds: u32) -> Value {
    json!({
        "httpGet": {"port": 8080, "path": path},
        "periodSeconds": period_seconds, "failureThreshold": 100_000,
    })
}
