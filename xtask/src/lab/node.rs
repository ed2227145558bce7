//! A node: a set of namespaces and a cgroup, held together by an init process.

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use clap::ValueEnum;

use super::cgroups::{self, Cgroup};
use super::{makeup, node_paths, state};
use crate::process::{self, Run};
use crate::{files, paths};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Node {
    Cp,
    Worker,
}

pub const NODES: [Node; 2] = [Node::Cp, Node::Worker];

impl Node {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cp => "cp",
            Self::Worker => "worker",
        }
    }

    /// The part of its addresses that tells it from the other node.
    pub fn number(self) -> u8 {
        self as u8 + 1
    }

    pub fn folder(self) -> PathBuf {
        state::folder().join(self.name())
    }

    pub fn cgroup(self) -> Cgroup {
        Cgroup::lab().child(self.name())
    }

    pub fn init_pid(self) -> Option<i32> {
        self.cgroup().child("init.scope").processes().into_iter().find(|pid| is_init(*pid))
    }

    pub fn running_pid(self) -> Result<i32> {
        let name = self.name();
        self.init_pid().with_context(|| format!("node {name} is not up; run `cargo xtask lab up`"))
    }

    pub fn boot(self) -> Result<()> {
        let (cgroup, log) = (self.cgroup(), self.folder().join("init.log"));
        cgroup.create()?;
        let output = File::create(&log)?;
        // setsid's child is the first process in the new PID namespace, and outlives its parent.
        cgroup
            .command()
            .args(["unshare", "--mount", "--uts", "--ipc", "--net", "--pid", "--cgroup"])
            .args(["setsid", "--fork"])
            .arg(paths::xtask())
            .args(["node-init", self.name()])
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            .run()
            .with_context(|| files::last_lines(&log))?;
        let pid = cgroup.processes().into_iter().find(|pid| is_init(*pid));
        let pid = pid.with_context(|| files::last_lines(&log))?;
        cgroups::lay_out_node(&cgroup, pid)?;
        let ready = PathBuf::from(format!("/proc/{pid}/root{}", node_paths::sign_of_readiness()));
        process::wait_for(&format!("node {}", self.name()), 20, || {
            self.init_pid().with_context(|| files::last_lines(&log))?;
            Ok(ready.exists().then_some(()))
        })
    }

    /// Ends every process at once, as a power cut does.
    pub fn power_off(self) -> Result<()> {
        self.cgroup().destroy()
    }

    /// Runs a program as a user logged in on the node would.
    pub fn command(self, program: impl AsRef<OsStr>) -> Result<Command> {
        let mut command = self.enter(&self.cgroup().child("user.slice"))?;
        // nsenter stays behind as the parent, and passes no signal on.
        command.args(["setpriv", "--pdeathsig", "TERM", "--"]).arg(program);
        Ok(command)
    }

    /// The start of a command line that runs on the node, in the given cgroup.
    pub fn enter(self, cgroup: &Cgroup) -> Result<Command> {
        let of_part =
            |part: &makeup::Part| format!("{}/{}/bin:", node_paths::TOOLS, part.folder().display());
        let parts: String = makeup::current().iter().map(of_part).collect();
        let mut command = cgroup.command();
        command
            .args(["nsenter", "--mount", "--uts", "--ipc", "--net", "--pid", "--cgroup"])
            .arg(format!("--target={}", self.running_pid()?))
            .env_clear()
            .env(
                "PATH",
                format!(
                    "{parts}{}:{}/bin:{}",
                    node_paths::PROGRAMS,
                    node_paths::TOOLS,
                    paths::SYSTEM_PATH
                ),
            )
            .env("KUBECONFIG", state::kubeconfig())
            .env("HOME", state::folder())
            .envs(std::env::var_os("TERM").map(|terminal| ("TERM", terminal)));
        Ok(command)
    }

    /// Runs a program on the node's network, but among the host's files and processes.
    pub fn network_command(self, program: impl AsRef<OsStr>) -> Result<Command> {
        let mut command = Command::new("nsenter");
        command
            .arg(format!("--net=/proc/{}/ns/net", self.running_pid()?))
            .arg(program)
            .env("PATH", paths::search_path()?)
            .env("KUBECONFIG", state::kubeconfig())
            .env("KUBECACHEDIR", state::folder().join("cache"))
            .env("HELM_CACHE_HOME", state::folder().join("cache"))
            .env(state::FOLDER_VARIABLE, state::folder())
            .env("PROBELIGHT_XTASK", paths::xtask());
        // No proxy can be reached from the lab.
        for name in ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"] {
            command.env_remove(name).env_remove(name.to_lowercase());
        }
        Ok(command)
    }
}

pub fn kubectl<const N: usize>(arguments: [&str; N]) -> Result<Command> {
    let mut command = Node::Cp.network_command("kubectl")?;
    command.args(arguments);
    Ok(command)
}

/// Whether a process is PID 1 in its innermost PID namespace.
fn is_init(pid: i32) -> bool {
    let status = files::read(Path::new("/proc").join(pid.to_string()).join("status"));
    status.is_ok_and(|text| text.lines().any(|l| l.starts_with("NSpid:") && l.ends_with("\t1")))
}
