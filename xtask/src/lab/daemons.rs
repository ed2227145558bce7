//! A node's daemons, each in a leaf cgroup that is named, made and removed as systemd would.

use std::fs::OpenOptions;
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use rustix::process::Signal;

use super::cgroups::{self, Cgroup};
use super::config::API_REQUESTS_PER_SECOND;
use super::makeup::Part;
use super::network;
use super::node::{Node, kubectl};
use super::state::{self, Flag};
use crate::files;
use crate::process::{self, Run};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Daemon {
    Containerd,
    Etcd,
    #[value(alias = "apiserver")]
    KubeApiserver,
    KubeControllerManager,
    KubeScheduler,
    Kubelet,
    KubeProxy,
}

/// Additions that last until the daemon next starts.
#[derive(Args, Default)]
pub struct Extras {
    /// An environment variable for this run of the daemon
    #[arg(long = "env", value_name = "NAME=VALUE", value_parser = parse_variable)]
    variables: Vec<(String, String)>,
    /// A flag for this run of the daemon
    #[arg(long = "flag", value_name = "FLAG", allow_hyphen_values = true)]
    flags: Vec<String>,
}

fn parse_variable(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

impl Daemon {
    pub fn name(self) -> &'static str {
        match self {
            Self::Containerd => "containerd",
            Self::Etcd => "etcd",
            Self::KubeApiserver => "kube-apiserver",
            Self::KubeControllerManager => "kube-controller-manager",
            Self::KubeScheduler => "kube-scheduler",
            Self::Kubelet => "kubelet",
            Self::KubeProxy => "kube-proxy",
        }
    }
}

/// A daemon on a node.
#[derive(Clone, Copy)]
pub struct Service {
    pub node: Node,
    pub daemon: Daemon,
}

pub const API_SERVER: Service = Service { node: Node::Cp, daemon: Daemon::KubeApiserver };

impl Service {
    /// Those of a node, in the order in which they start.
    pub fn all_on(node: Node) -> Vec<Self> {
        let everywhere = [Daemon::Containerd, Daemon::Kubelet, Daemon::KubeProxy];
        let daemons = if node == Node::Cp { Daemon::value_variants() } else { &everywhere };
        daemons.iter().map(|&daemon| Self { node, daemon }).collect()
    }

    pub fn find(node: Node, daemon: Daemon) -> Result<Self> {
        let found = Self::all_on(node).into_iter().find(|service| service.daemon == daemon);
        found.with_context(|| format!("node {} has no {}", node.name(), daemon.name()))
    }

    fn cgroup(self) -> Cgroup {
        self.node.cgroup().child("system.slice").child(&format!("{}.service", self.daemon.name()))
    }

    pub fn log(self) -> PathBuf {
        self.node.folder().join(format!("{}.log", self.daemon.name()))
    }

    /// The daemon itself, as opposed to children such as containerd's shims.
    pub fn pid(self) -> Option<i32> {
        self.cgroup().processes().into_iter().find(|pid| {
            let command = files::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            let program = command.split('\0').next().unwrap_or_default();
            program.rsplit('/').next() == Some(self.daemon.name())
        })
    }

    /// Starts it unless it runs, and waits until it serves.
    pub fn start(self, extras: &Extras) -> Result<()> {
        let what = format!("{} on {}", self.daemon.name(), self.node.name());
        if self.pid().is_none() {
            self.spawn(extras)?;
        }
        process::wait_for(&what, 90, || {
            ensure!(!self.cgroup().processes().is_empty(), "{what} has ended");
            Ok((self.pid().is_some() && self.serves()?).then_some(()))
        })
        .or_else(|error| {
            process::check_interrupt()?;
            bail!("{error:#}\n{}", files::last_lines(&self.log()))
        })
    }

    fn spawn(self, extras: &Extras) -> Result<()> {
        self.node.running_pid()?;
        self.cgroup().create()?;
        let log = OpenOptions::new().create(true).append(true).open(self.log())?;
        self.node
            .enter(&self.cgroup())?
            .args(["setsid", "--fork", self.daemon.name()])
            .args(self.flags().split_whitespace())
            .args(&extras.flags)
            .envs(extras.variables.iter().cloned())
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .run()
    }

    pub fn stop(self) -> Result<()> {
        self.node.running_pid()?;
        if let Some(pid) = self.pid() {
            let has_ended = || self.pid().is_none();
            cgroups::signal(pid, Signal::TERM);
            // The API server would wait a minute for its watches to end.
            if process::wait_until("a clean exit", 2, has_ended).is_err() {
                cgroups::signal(pid, Signal::KILL);
                process::wait_until(&format!("{} to end", self.daemon.name()), 30, has_ended)?;
            }
        }
        // Like its systemd unit, containerd leaves the shims running, and so keeps its cgroup.
        if self.daemon == Daemon::Containerd { Ok(()) } else { self.cgroup().destroy() }
    }

    pub fn restart(self, extras: &Extras) -> Result<()> {
        self.stop()?;
        self.start(extras)
    }

    fn serves(self) -> Result<bool> {
        let answers = |url: &str| -> Result<bool> {
            let mut wget = self.node.network_command("busybox")?;
            Ok(wget.args(["wget", "-q", "-O", "-", url]).succeeds())
        };
        match self.daemon {
            Daemon::Containerd => Ok(self.node.command("ctr")?.arg("version").succeeds()),
            Daemon::Etcd => answers("http://127.0.0.1:2379/health"),
            Daemon::KubeApiserver => Ok(kubectl(["get", "--raw", "/readyz"])?.succeeds()),
            Daemon::Kubelet => answers("http://127.0.0.1:10248/healthz"),
            Daemon::KubeControllerManager | Daemon::KubeScheduler | Daemon::KubeProxy => Ok(true),
        }
    }

    fn flags(self) -> String {
        let (lab, node) = (state::folder(), self.node.folder());
        let (lab, node) = (lab.display(), node.display());
        let client = format!("--kubeconfig={}", state::kubeconfig().display());
        // They open no port: scenarios stage what happens when 10257 is taken, and when it is not.
        let controller = format!(
            "{client} --leader-elect=false --secure-port=0
             --kube-api-qps={API_REQUESTS_PER_SECOND} --kube-api-burst={API_REQUESTS_PER_SECOND}"
        );
        match self.daemon {
            Daemon::Containerd => format!("--config={node}/containerd.toml"),
            Daemon::Etcd => "--data-dir=/var/lib/etcd --unsafe-no-fsync".to_owned(),
            Daemon::KubeApiserver => format!(
                "--etcd-servers=http://127.0.0.1:2379 --advertise-address={}
                 --service-cluster-ip-range={} --enable-aggregator-routing={}
                 --tls-cert-file={lab}/api.crt --tls-private-key-file={lab}/api.key
                 --token-auth-file={lab}/tokens.csv --authorization-mode=RBAC --allow-privileged
                 --service-account-key-file={lab}/sa.key
                 --service-account-signing-key-file={lab}/sa.key
                 --service-account-issuer=https://kubernetes.default.svc
                 --kubelet-preferred-address-types=InternalIP {}",
                network::API_SERVER,
                network::SERVICE_RANGES.join(","),
                Flag::Managed.is_set(),
                if Part::OldestKubernetes.is_used() { "" } else { "--feature-gates=ContainerRestartRules=true" },
            ),
            Daemon::KubeControllerManager => format!(
                "{controller} --root-ca-file={lab}/ca.crt --flex-volume-plugin-dir=/run/volume-plugins
                 --service-account-private-key-file={lab}/sa.key"
            ),
            Daemon::KubeScheduler => controller,
            Daemon::Kubelet => format!(
                "{client} --config={node}/kubelet.json --node-ip={}",
                network::addresses(self.node).join(","),
            ),
            // A conntrack limit of 0 leaves that machine-wide setting alone.
            Daemon::KubeProxy => format!(
                "{client} --proxy-mode={} --cluster-cidr={} --masquerade-all={}
                 --oom-score-adj=0 --conntrack-max-per-core=0",
                if Part::Iptables.is_used() { "iptables" } else { "nftables" },
                network::POD_RANGES,
                !network::bridges_are_filtered(),
            ),
        }
    }
}
