//! What people see without the CLI: the gRPC API by reflection, and `kubectl describe`.

use std::process::Stdio;

use tokio::{
    io::{AsyncBufReadExt as _, BufReader, Lines},
    process::{Child, ChildStdout, Command},
};

use crate::harness::prelude::*;

/// A program that runs until it is dropped.
struct Running {
    lines: Lines<BufReader<ChildStdout>>,
    _child: Child,
}

impl Running {
    fn start(program: &str, arguments: &[&str]) -> Result<Self> {
        let mut command = Command::new(program);
        let mut child =
            command.args(arguments).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let lines = BufReader::new(child.stdout.take().context("no output")?).lines();
        Ok(Self { lines, _child: child })
    }

    async fn line_with(&mut self, words: &str) -> Result<String> {
        loop {
            let line = self.lines.next_line().await?;
            let line = line.with_context(|| format!("it ended before it printed {words:?}"))?;
            if line.contains(words) {
                return Ok(line);
            }
        }
    }
}

pub async fn play(s: Stage) -> Result<()> {
    let forward = ["-n", "probelight", "port-forward", "deploy/probelight-aggregator", ":7070"];
    let mut forward = Running::start("kubectl", &forward)?;
    let forwarding = forward.line_with("127.0.0.1:").await?;
    let address = forwarding.split(' ').nth(2).context("kubectl named no address")?;
    let health =
        run("grpcurl", &["-plaintext", address, "grpc.health.v1.Health/Check"], "").await?;
    ensure!(health.contains("\"SERVING\""), "{health}");

    let request = json!({"follow": true, "filter": {"namespaces": [s.namespace]}}).to_string();
    let subscribe = ["-plaintext", "-d", &request, address, "probelight.v1.Query/Subscribe"];
    let mut grpcurl = Running::start("grpcurl", &subscribe)?;
    grpcurl.line_with("caughtUp").await?;
    s.apply(App::new("crasher", &["sleep 1", "log out of widgets", "exit 3"])).await?;
    grpcurl.line_with("out of widgets").await?;

    let incident = s.expect("crasher", "app-exited").await?;
    s.restarted("crasher", 2).await?;
    let described = async || {
        let described = s.kubectl(&["describe", "deploy/crasher"]).await?;
        Ok(described.contains("app-exited").then_some(described))
    };
    let described = s.retry("kubectl describe to show the cause", described).await?;
    ensure!(
        described.matches(&format!("probelight why {}", incident.id)).count() == 1,
        "{described}"
    );
    let events =
        s.kubectl(&["get", "events", "--field-selector=reason=Diagnosed", "-o", "yaml"]).await?;
    ensure!(!events.contains("widgets"), "log text is in a Kubernetes Event:\n{events}");
    Ok(())
}
