//! The command line.

mod local;
mod run;

use std::{path::PathBuf, time::Duration};

use clap::{Args, Parser, Subcommand};

use crate::{kernel::Feature, tracer::Options};

/// Traces a node's probes and webhook calls with eBPF.
#[derive(Parser)]
#[command(name = "probelight-agent", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Log more, the verifier's listing included.
    #[arg(long, short, global = true)]
    pub verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Trace, and stream events to the aggregator. This is what the DaemonSet runs.
    Run(run::Run),
    /// Print failed probes and webhook calls, refused connections and container exits as they
    /// happen. Needs no aggregator and no API server.
    Trace(local::Trace),
    /// Write what this node knows as an export, for `probelight --from`. Needs no aggregator and
    /// no API server.
    Export(local::Export),
}

impl Cli {
    pub async fn execute(self) -> anyhow::Result<()> {
        match self.command {
            Command::Run(command) => command.execute().await,
            Command::Trace(command) => command.execute().await,
            Command::Export(command) => command.execute().await,
        }
    }
}

#[derive(Args)]
struct NodeArgs {
    /// This node's name [default: its host name]
    #[arg(long, env = "NODE_NAME")]
    node_name: Option<String>,
    /// Holds the spool and the last known facts.
    #[arg(long, default_value = "/var/lib/probelight")]
    state_dir: PathBuf,
    /// The node's /sys/fs/cgroup [default: /host/cgroup if there is one, else /sys/fs/cgroup]
    #[arg(long)]
    cgroup_root: Option<PathBuf>,
    /// The kubelet's folder of pod logs.
    #[arg(long, default_value = "/var/log/pods")]
    pod_logs: PathBuf,
    /// The kubelet's folder of links to them, which says which container an ID is.
    #[arg(long, default_value = "/var/log/containers")]
    container_logs: PathBuf,
    /// Do not read the last log lines of containers that end.
    #[arg(long)]
    no_log_lines: bool,
    /// Do without a kernel feature, as on a kernel that lacks it.
    #[arg(long, value_delimiter = ',', value_name = "FEATURE")]
    without: Vec<Feature>,
}

impl NodeArgs {
    fn node_name(&self) -> String {
        let host_name = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        self.node_name.clone().unwrap_or_else(host_name)
    }

    /// Options for a tracer that only reads.
    fn options(&self) -> Options {
        let mounted = Some(PathBuf::from("/host/cgroup")).filter(|path| path.is_dir());
        Options {
            cgroup_root: self.cgroup_root.clone().or(mounted).unwrap_or("/sys/fs/cgroup".into()),
            pod_logs: self.pod_logs.clone(),
            container_logs: self.container_logs.clone(),
            state_dir: Some(self.state_dir.clone()),
            writes_state: false,
            log_lines: !self.no_log_lines,
            checks_certificates: false,
            summary_interval: Duration::from_secs(300),
            syscall_budget: Duration::from_secs(10),
            without: self.without.clone(),
        }
    }
}

fn duration(text: &str) -> Result<Duration, String> {
    probelight_proto::Duration::parse_between(text, "1s", "24h")
}

/// Ends on Ctrl-C or SIGTERM.
fn interrupted() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
