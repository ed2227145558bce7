//! The command line. Flags follow kubectl.

use std::{collections::BTreeSet, path::PathBuf};

use clap::{Args, ColorChoice, Parser, Subcommand, ValueEnum};
use probelight_diagnosis::cause::{self, Code, Reason};
use probelight_proto::{Duration, delivery::SERVER_NAME};

use crate::{moment::Moment, quoting::Quoting, target::Target};

const EXAMPLES: &str = "\
Examples:
  probelight why                            what is wrong now, first causes first
  probelight why deploy/cart -n shop        why a workload restarts, is not ready or gets no pods
  probelight wait deploy/cart               in place of kubectl rollout status
  helm upgrade ... 2>&1 | probelight why -  explain an error
  probelight top -A --since 7d              what restarted most, and why
  probelight export ID --file report.html   a post-mortem
  helm template ... | probelight check -    find faults before they ship";

/// Says why a Kubernetes pod, probe or webhook call fails
#[derive(Debug, Parser)]
#[command(name = "probelight", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub flags: Flags,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Explain a workload, a webhook, an incident or a pasted error; works with nothing installed
    Why(Why),
    /// Wait for a rollout or a Job, and say why as soon as it cannot succeed; needs nothing installed
    Wait(Wait),
    /// List incidents
    Incidents(Incidents),
    /// List failed dials, exits and the other facts that incidents rest on
    Events(Events),
    /// List the workloads that restarted or were unready most, and why
    Top(View),
    /// Show how each probe fares against its settings, and a patch for those that are too tight
    Probes(View),
    /// Show each webhook's backend, calls, errors, latency and certificate
    Webhooks(View),
    /// List who last wrote which workloads, ConfigMaps and Services [default: in the last hour]
    Changes,
    /// Show the agents, what they cover, what was lost and how far back the data goes
    Status,
    /// Write a post-mortem of an incident with its chain, or of a time window
    Export(Export),
    /// Find faults that manifests or a cluster's objects show; needs nothing installed
    Check(Check),
    /// Open a live page of incidents, workloads, probes, webhooks and agents
    Ui(Ui),
    /// Serve read-only tools to a coding assistant, by the Model Context Protocol on stdio
    Mcp(Mcp),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

impl Command {
    /// Whether it is about something that the user names, which is in one namespace.
    pub fn has_target(&self) -> bool {
        match self {
            Self::Why(why) => !why.target.is_empty(),
            Self::Incidents(Incidents { feed, .. }) | Self::Events(Events { feed, .. }) => {
                feed.target.is_some()
            }
            Self::Top(view) | Self::Probes(view) | Self::Webhooks(view) => view.target.is_some(),
            Self::Export(export) => export.target.is_some(),
            _ => false,
        }
    }
}

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Global options")]
pub struct Flags {
    /// The namespace to look in; may be repeated where no target is named
    #[arg(short, long = "namespace", global = true, value_name = "NAME", value_delimiter = ',')]
    pub namespaces: Vec<String>,
    /// Look in every namespace
    #[arg(short = 'A', long, global = true)]
    pub all_namespaces: bool,
    /// Only pods with these labels, such as app=cart
    #[arg(short = 'l', long, global = true)]
    pub selector: Option<String>,
    /// Nothing older: an age such as 90s, 10m or 2d, or a time such as 2026-03-01T14:00:00Z
    #[arg(long, global = true, value_name = "WHEN", alias = "since-time")]
    pub since: Option<Moment>,
    /// Nothing newer, in the same forms
    #[arg(long, global = true, value_name = "WHEN")]
    pub until: Option<Moment>,
    /// The output format; json is one object a line
    #[arg(short, long, global = true, value_name = "FORMAT", default_value = "table")]
    pub output: Format,
    /// When to use colour; auto respects NO_COLOR and pipes
    #[arg(long, global = true, value_name = "WHEN", default_value = "auto")]
    pub color: ColorChoice,
    /// The shell that printed commands are quoted for [default: posix; on Windows, the one in use]
    #[arg(long = "shell", global = true, value_name = "NAME", env = "PROBELIGHT_SHELL")]
    pub quoting: Option<Quoting>,
    /// Read an export in place of a cluster; - for stdin
    #[arg(long, global = true, value_name = "FILE")]
    pub from: Option<PathBuf>,
    /// Where `why` and `export` get their answer; auto takes the API server if no aggregator answers
    #[arg(
        long,
        global = true,
        value_name = "WHERE",
        default_value = "auto",
        env = "PROBELIGHT_SOURCE"
    )]
    pub source: SourceChoice,
    #[command(flatten)]
    pub connection: Connection,
}

impl Flags {
    /// The namespaces that `-n` names, unless `-A` overrides it.
    pub fn named_namespaces(&self) -> Vec<String> {
        let named = self.namespaces.iter().filter(|name| !name.is_empty() && !self.all_namespaces);
        Vec::from_iter(named.cloned().collect::<BTreeSet<_>>())
    }

    /// For a question that can be about one namespace only.
    pub fn one_namespace(&self) -> anyhow::Result<Option<String>> {
        let mut named = self.named_namespaces();
        anyhow::ensure!(named.len() < 2, "-n names {} namespaces, and this takes one", named.len());
        Ok(named.pop())
    }

    /// The flags with which another command of ours asks the same cluster or export. A token is not
    /// among them.
    pub fn of_source(&self) -> Vec<String> {
        let Self { from, connection, .. } = self;
        let path = |path: &Option<PathBuf>| Some(path.as_ref()?.display().to_string());
        let server_name = &connection.tls_server_name;
        let flags = [
            ("--from", path(from)),
            ("--source", (self.source == SourceChoice::ApiServer).then(|| "api-server".into())),
            ("--kubeconfig", path(&connection.kubeconfig)),
            ("--context", connection.context.clone()),
            ("--probelight-namespace", connection.probelight_namespace.clone()),
            ("--server", connection.server.clone()),
            ("--tls-server-name", (server_name != SERVER_NAME).then(|| server_name.clone())),
            ("--ca-file", path(&connection.ca_file)),
            ("--token-file", path(&connection.token_file)),
        ];
        flags
            .into_iter()
            .filter_map(|(flag, value)| Some([flag.into(), value?]))
            .flatten()
            .collect()
    }
}

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The kubeconfig file
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// Where probelight is installed [default: as its ClusterRoleBinding says]
    #[arg(long, global = true, value_name = "NAME", env = "PROBELIGHT_NAMESPACE")]
    pub probelight_namespace: Option<String>,
    /// Reach the aggregator over the network, with TLS, in place of a port-forward
    #[arg(long, global = true, value_name = "HOST:PORT", env = "PROBELIGHT_SERVER")]
    pub server: Option<String>,
    /// For --server: a service-account token with the audience "probelight"
    #[arg(long, global = true, env = "PROBELIGHT_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
    /// For --server: a file that holds the token, read again on each connection
    #[arg(long, global = true, value_name = "FILE", env = "PROBELIGHT_TOKEN_FILE")]
    pub token_file: Option<PathBuf>,
    /// For --server: the aggregator's CA [default: from ConfigMap probelight-ca]
    #[arg(long, global = true, value_name = "FILE", env = "PROBELIGHT_CA_FILE")]
    #[arg(visible_alias = "certificate-authority")]
    pub ca_file: Option<PathBuf>,
    /// For --server: the name that its certificate must hold
    #[arg(long, global = true, value_name = "NAME", default_value = SERVER_NAME)]
    pub tls_server_name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Format {
    Table,
    Wide,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum SourceChoice {
    Auto,
    Aggregator,
    ApiServer,
}

#[derive(Debug, Args)]
pub struct Why {
    /// pod/NAME, deploy/NAME, webhook/NAME, apiservice/NAME or the like, an incident id, or - for
    /// an error on stdin [default: all that is wrong now]
    pub target: Vec<String>,
    /// Show only what has not failed yet, but is close
    #[arg(long)]
    pub warnings: bool,
}

#[derive(Debug, Args)]
pub struct Wait {
    /// deploy/NAME, sts/NAME, ds/NAME, job/NAME or pod/NAME; at most 50
    #[arg(required = true, num_args = 1..=50)]
    pub target: Vec<Target>,
    /// Give up after this long
    #[arg(long, default_value = "10m", value_name = "AGE", value_parser = length)]
    pub timeout: Duration,
    /// How long the pods must stay well once all are ready
    #[arg(long, default_value = "10s", value_name = "AGE", value_parser = length)]
    pub stable: Duration,
    /// How long a missing Secret, image, node or the like has to appear
    #[arg(long, default_value = "10s", value_name = "AGE", value_parser = length)]
    pub grace: Duration,
    /// Also print a failure as an annotation of GitHub Actions
    #[arg(long)]
    pub github: bool,
}

fn length(text: &str) -> Result<Duration, String> {
    Duration::parse_between(text, "0s", "7d").map(Duration::from)
}

#[derive(Debug, Args)]
pub struct Mcp {
    /// Replace names and addresses in every answer, and leave out log lines
    #[arg(long)]
    pub anonymize: bool,
}

/// Filters that `events`, `incidents` and `export` share.
#[derive(Debug, Default, Args)]
pub struct Places {
    /// Only this pod; may be repeated
    #[arg(long, value_name = "NAME")]
    pub pod: Vec<String>,
    /// Only this node; may be repeated
    #[arg(long, value_name = "NAME")]
    pub node: Vec<String>,
    /// Only this webhook or APIService; may be repeated
    #[arg(long, value_name = "NAME", visible_alias = "apiservice")]
    pub webhook: Vec<String>,
}

#[derive(Debug, Args)]
pub struct Feed {
    /// Only this one, such as deploy/NAME or webhook/NAME
    pub target: Option<Target>,
    /// Go on with what happens next, through lost connections
    #[arg(short, long, short_alias = 'w', alias = "watch")]
    pub follow: bool,
    /// Only the latest so many; 0 for all [default: 100 in a table with no --since, otherwise 0]
    #[arg(long, value_name = "N", alias = "tail", value_parser = clap::value_parser!(u32).range(..=10_000))]
    pub last: Option<u32>,
    #[command(flatten)]
    pub places: Places,
}

#[derive(Debug, Args)]
pub struct Incidents {
    #[command(flatten)]
    pub feed: Feed,
    /// Only those that are still open
    #[arg(long)]
    pub open: bool,
    /// Only these causes, each a code or CODE/REASON
    #[arg(long, value_name = "CODE", value_delimiter = ',', value_parser = known_cause)]
    pub cause: Vec<String>,
}

#[derive(Debug, Args)]
pub struct Events {
    #[command(flatten)]
    pub feed: Feed,
    /// Only these kinds [default: all; -o table leaves out summary and pod_state]
    #[arg(long, value_delimiter = ',', value_parser = KINDS)]
    pub kind: Vec<String>,
    /// Only the events that this incident rests on
    #[arg(long, value_name = "ID")]
    pub incident: Option<String>,
}

#[derive(Debug, Args)]
#[command(
    after_help = "Without --since, the window is the last 24 hours, or the whole of an export."
)]
pub struct View {
    /// Only this one, such as deploy/NAME or webhook/NAME
    pub target: Option<Target>,
}

#[derive(Debug, Args)]
pub struct Export {
    /// An incident id, or a target as `why` takes it [default: all that the filters select]
    #[arg(value_name = "ID")]
    pub target: Option<Target>,
    /// json is what --from reads [default: by the file's extension, otherwise markdown]
    #[arg(long)]
    pub format: Option<ExportFormat>,
    /// Write here in place of stdout
    #[arg(long)]
    pub file: Option<PathBuf>,
    /// Replace names and addresses and leave out log lines, for a public bug report
    #[arg(long)]
    pub anonymize: bool,
    #[command(flatten)]
    pub places: Places,
    /// Only incidents with these causes, each a code or CODE/REASON
    #[arg(long, value_name = "CODE", value_delimiter = ',', value_parser = known_cause)]
    pub cause: Vec<String>,
}

#[derive(Debug, Args)]
pub struct Check {
    /// YAML or JSON files, folders of them, or - for stdin [default: the cluster]
    #[arg(value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// The same, as kubectl takes it
    #[arg(short, long, value_name = "PATH")]
    pub filename: Vec<PathBuf>,
    /// Pass over these files and folders, written as in .gitignore
    #[arg(long, value_name = "PATTERN")]
    pub exclude: Vec<String>,
    /// Do not report this code, on any object or on that of this name
    #[arg(long, value_name = "CODE[:NAME]")]
    pub accept: Vec<String>,
    /// Print findings as the annotations that GitHub Actions shows on a pull request
    #[arg(long)]
    pub github: bool,
    /// Exit with 1 for warnings too
    #[arg(long)]
    pub strict: bool,
}

#[derive(Debug, Args)]
pub struct Ui {
    /// The port on 127.0.0.1; 0 for any free one
    #[arg(long, default_value_t = 0)]
    pub port: u16,
    /// Print the address and start no browser
    #[arg(long)]
    pub no_open: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum ExportFormat {
    #[value(alias = "md")]
    Markdown,
    Html,
    #[value(alias = "jsonl")]
    Json,
}

/// A misspelt code would find nothing, and so look like good news.
fn known_cause(name: &str) -> Result<String, String> {
    if cause::is_named(name) {
        return Ok(name.into());
    }
    let (what, word, all): (_, _, Vec<_>) = match name.split_once('/') {
        Some((code, reason)) if Code::parse(code).is_some() => {
            ("reason", reason, Reason::ALL.iter().map(|it| it.as_str()).collect())
        }
        _ => ("code", name, Code::ALL.iter().map(|it| it.as_str()).collect()),
    };
    let closest = all.into_iter().min_by_key(|known| strsim::levenshtein(known, word));
    Err(format!("there is no such {what}; the closest is {}", closest.unwrap_or_default()))
}

/// The values of `--kind`. The first two are routine.
pub const KINDS: [&str; 24] = [
    "summary",
    "pod_state",
    "dial",
    "recovery",
    "foreign_answer",
    "exit",
    "oom_kill",
    "log_tail",
    "exec_failure",
    "peer_report",
    "listener_change",
    "inbound_failure",
    "certificate_check",
    "agent_state",
    "gap",
    "termination",
    "kubernetes_event",
    "service_state",
    "hook",
    "hook_counters",
    "node_state",
    "network_policy",
    "workload_status",
    "claim_state",
];
