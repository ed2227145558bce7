//! PID 1 of a node: gives it its own view of the machine, then collects orphans.

use std::ffi::CString;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::process::{WaitOptions, wait};

use super::cgroups::{self, Hierarchy};
use super::node::Node;
use super::node_paths::{MOUNTED, PROGRAMS, TOOLS, uses_systemd};
use crate::{files, paths};

/// The kubelet rewrites these machine-wide settings when it starts, so it is given copies.
pub const SHIELDED_SETTINGS: [&str; 6] = [
    "vm/overcommit_memory",
    "vm/panic_on_oom",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/keys/root_maxkeys",
    "kernel/keys/root_maxbytes",
];

pub const SYSTEMD: &str = "/lib/systemd/systemd";

pub fn run(node: Node) -> Result<()> {
    anyhow::ensure!(std::process::id() == 1, "only `lab up` can start a node");
    rustix::system::sethostname(node.name().as_bytes())?;
    let hierarchies = cgroups::hierarchies();
    mount_new("proc", "/proc", "")?;
    mount_sys(hierarchies)?;
    mount_own_folders(node)?;
    shield_settings()?;
    // Container runtimes need mounts to propagate, though only within the node.
    mount::mount_change("/", MountPropagationFlags::SHARED | MountPropagationFlags::REC)?;
    std::env::set_current_dir("/")?;
    files::write(MOUNTED, "")?;
    if uses_systemd() {
        let mut systemd = Command::new(SYSTEMD);
        systemd.args(["--log-target=console", "--log-level=warning"]).env("container", "lab");
        return Err(systemd.exec()).context("starting systemd");
    }
    loop {
        if wait(WaitOptions::empty()).is_err() {
            std::thread::sleep(Duration::from_millis(200));
        }
    }
}

fn mount_sys(hierarchies: &[Hierarchy]) -> Result<()> {
    mount::unmount("/sys", UnmountFlags::DETACH).context("unmounting /sys")?;
    mount_new("sysfs", "/sys", "")?;
    if hierarchies.iter().all(|tree| tree.mount_point != Path::new("/sys/fs/cgroup")) {
        mount_new("tmpfs", "/sys/fs/cgroup", "mode=755")?;
    }
    for Hierarchy { mount_point, v1_options } in hierarchies {
        let kind = if v1_options.is_some() { "cgroup" } else { "cgroup2" };
        mount_new(kind, mount_point, v1_options.as_deref().unwrap_or_default())?;
        // Controllers that share a hierarchy, like `cpu,cpuacct`, are also looked for by each name.
        let name = mount_point.file_name().unwrap_or_default().to_string_lossy();
        for controller in name.split(',').filter(|part| *part != name) {
            files::symlink(&*name, &mount_point.with_file_name(controller))?;
        }
    }
    Ok(())
}

fn mount_own_folders(node: Node) -> Result<()> {
    // Opened first, since the checkout may lie below a folder that is about to be covered.
    let shared =
        [(File::open(paths::tools())?, TOOLS), (File::open(paths::dev_programs())?, PROGRAMS)];
    mount_new("tmpfs", "/run", "mode=755")?;
    for (folder, inside) in shared {
        files::make_folder(inside)?;
        bind(format!("/proc/self/fd/{}", folder.as_raw_fd()), inside)?;
    }
    for (own, inside) in [("lib", "/var/lib"), ("log", "/var/log")] {
        files::make_folder(node.folder().join(own))?;
        bind(node.folder().join(own), inside)?;
    }
    cover("/etc/hosts", "127.0.0.1 localhost\n::1 localhost\n")?;
    // A node has no DNS, and must not try the host's.
    cover("/etc/resolv.conf", "nameserver 127.0.0.1\n")
}

fn shield_settings() -> Result<()> {
    for setting in SHIELDED_SETTINGS.map(|name| format!("/proc/sys/{name}")) {
        cover(&setting, &files::read(&setting).unwrap_or_default())?;
    }
    // Each boot of a node has an id of its own, as under systemd-nspawn.
    cover("/proc/sys/kernel/random/boot_id", &files::read("/proc/sys/kernel/random/uuid")?)
}

/// Hides a file, if there is one, behind a private copy with this content.
fn cover(path: &str, content: &str) -> Result<()> {
    if !Path::new(path).exists() {
        return Ok(());
    }
    let copy = format!("/run/lab/covers{path}");
    files::write(&copy, content)?;
    bind(copy, path)
}

fn mount_new(kind: &str, at: impl AsRef<Path>, options: &str) -> Result<()> {
    let at = at.as_ref();
    files::make_folder(at)?;
    mount::mount(kind, at, kind, MountFlags::empty(), &*CString::new(options)?)
        .with_context(|| format!("mounting {kind} on {}", at.display()))
}

fn bind(from: impl AsRef<Path>, to: &str) -> Result<()> {
    mount::mount_bind(from.as_ref(), to).with_context(|| format!("mounting over {to}"))
}
