//! Gathers the tools in `target/tools/bin`: links to what the machine has, and the rest fetched.

pub mod arm64;
pub mod conda;
pub mod debian;
pub mod kernels;
pub mod postgres;
pub mod python;
mod releases;
pub mod rust;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::{Run, in_parallel};
use crate::{files, paths, progress};

pub const KUBERNETES_VERSION: &str = "1.34.3";
const HELM_VERSION: &str = "4.2.0";
const CARGO_DENY_VERSION: &str = "0.19.0";
const GRPCURL_VERSION: &str = "1.9.3";

#[derive(Clone, Copy)]
pub struct Tool {
    pub name: &'static str,
    source: Source,
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    /// The first of these Debian packages that the machine's release has.
    Debian(&'static [&'static str]),
    /// With the conda-forge package that holds it.
    Kubernetes(&'static str),
    Helm,
    Grpcurl,
    CargoDeny,
}

const fn debian(name: &'static str, packages: &'static [&'static str]) -> Tool {
    Tool { name, source: Source::Debian(packages) }
}

const fn kubernetes(name: &'static str, package: &'static str) -> Tool {
    Tool { name, source: Source::Kubernetes(package) }
}

/// A folder, not a program: one plugin is called `bridge`, like a program of iproute2.
pub const CNI_PLUGINS: &str = "cni";

pub const HELM: Tool = Tool { name: "helm", source: Source::Helm };
pub const CARGO_DENY: Tool = Tool { name: "cargo-deny", source: Source::CargoDeny };
pub const SYSTEMD: Tool = debian("systemd", &["systemd"]);
pub const CHROMIUM: Tool = debian("chromium-headless-shell", &["chromium-headless-shell"]);
pub const TCPSTATES: Tool = debian("tcpstates", &["libbpf-tools"]);
pub const QEMU_ARM: Tool = debian("qemu-system-aarch64", &["qemu-system-arm"]);
const BUSYBOX: Tool = debian("busybox", &["busybox-static"]);
const IP: Tool = debian("ip", &["iproute2"]);
const NFT: Tool = debian("nft", &["nftables"]);

pub const LAB: &[Tool] = &[
    kubernetes("kube-apiserver", "kubernetes-server"),
    kubernetes("kube-controller-manager", "kubernetes-server"),
    kubernetes("kube-scheduler", "kubernetes-server"),
    kubernetes("kubelet", "kubernetes-node"),
    kubernetes("kube-proxy", "kubernetes-node"),
    kubernetes("kubectl", "kubernetes-client"),
    HELM,
    Tool { name: "grpcurl", source: Source::Grpcurl },
    debian("containerd", &["containerd"]),
    debian("containerd-shim-runc-v2", &["containerd"]),
    debian("ctr", &["containerd"]),
    debian("runc", &["runc"]),
    debian(CNI_PLUGINS, &["containernetworking-plugins"]),
    debian("etcd", &["etcd-server"]),
    debian("conntrack", &["conntrack"]),
    debian("openssl", &["openssl"]),
    BUSYBOX,
    IP,
    NFT,
];

pub const KERNEL_TESTS: &[Tool] = &[IP, NFT];

pub const VM: &[Tool] = &[debian("qemu-system-x86_64", &["qemu-system-x86"]), BUSYBOX];

pub const LINTERS: &[Tool] =
    &[HELM, debian("promtool", &["promtool", "prometheus"]), debian("shellcheck", &["shellcheck"])];

/// For the one scenario that fires an alert.
pub const MONITORING: &[Tool] = &[
    debian("prometheus", &["prometheus"]),
    debian("prometheus-alertmanager", &["prometheus-alertmanager"]),
];

/// Everything that `cargo xtask test` needs.
pub fn everything() -> Result<()> {
    let jobs: [fn() -> Result<()>; 2] = [rust::ensure, downloads];
    in_parallel(&jobs, |job| job())
}

/// The part of the setup that no build waits for.
pub fn downloads() -> Result<()> {
    ensure(&[LAB, VM, LINTERS, &[CHROMIUM, CARGO_DENY]].concat())?;
    postgres::ensure()?;
    kernels::ensure()?;
    python::ensure()
}

/// A few scenarios run Python. The others must not fail for want of Python.
pub fn for_scenarios() -> Result<()> {
    ensure(LAB)?;
    if let Err(error) = python::ensure() {
        progress::say(format!("scenarios that need Python will fail: {error:#}"));
    }
    Ok(())
}

pub fn ensure(tools: &[Tool]) -> Result<()> {
    let is_missing = |tool: &Tool| !paths::tool(tool.name).exists();
    if !tools.iter().any(is_missing) {
        return Ok(());
    }
    let _lock = files::lock(&paths::tools().join("bin"))?;
    let mut wanted = Vec::new();
    let missing: BTreeMap<_, _> = tools.iter().map(|tool| (tool.name, *tool)).collect();
    for tool in missing.into_values().filter(is_missing) {
        match already_installed(tool) {
            Some(path) => {
                progress::say(format!("using {}", path.display()));
                files::symlink(path, &paths::tool(tool.name))?;
            }
            None => wanted.push(tool),
        }
    }
    let (packaged, released): (Vec<_>, Vec<_>) =
        wanted.into_iter().partition(|tool| matches!(tool.source, Source::Debian(_)));
    type Installer = fn(&[Tool]) -> Result<()>;
    let upstream: Installer =
        if conda::is_available() { conda::install } else { releases::install };
    let jobs = [(debian::install as Installer, packaged), (upstream, released)];
    in_parallel(&jobs, |(install, tools)| if tools.is_empty() { Ok(()) } else { install(tools) })
}

fn already_installed(tool: Tool) -> Option<PathBuf> {
    if tool.name == CNI_PLUGINS {
        let folders = ["/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin"].map(PathBuf::from);
        return folders.into_iter().find(|folder| folder.join("bridge").exists());
    }
    let path = paths::on_path(tool.name)?;
    let fits = match tool.source {
        Source::Kubernetes(_) => is_our_kubernetes(tool.name, &path),
        _ => true,
    };
    fits.then_some(path)
}

/// The lab's flags and feature gates are those of one minor version.
fn is_our_kubernetes(name: &str, path: &Path) -> bool {
    let arguments: &[&str] =
        if name == "kubectl" { &["version", "--client"] } else { &["--version"] };
    let minor = KUBERNETES_VERSION.rsplit_once('.').map_or(KUBERNETES_VERSION, |(minor, _)| minor);
    let version = Command::new(path).args(arguments).env("KUBECONFIG", "/dev/null").read();
    version.is_ok_and(|text| text.contains(&format!(" v{minor}.")))
}

/// Links a file below `target/tools` into its `bin`, so that the folder can be moved as a whole.
fn link(name: &str, file: &Path) -> Result<()> {
    files::symlink(Path::new("..").join(file.strip_prefix(paths::tools())?), &paths::tool(name))
}

/// The tool's own file, behind any link or wrapper.
pub fn real_file(name: &str) -> Result<PathBuf> {
    let path = debian::unpacked(name).unwrap_or_else(|| paths::tool(name));
    path.canonicalize().with_context(|| format!("{name} is missing; run `cargo xtask setup`"))
}
