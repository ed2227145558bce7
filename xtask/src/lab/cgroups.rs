//! The lab's cgroups, kept alike in every hierarchy, be the host hybrid or cgroup v2 only.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::state;
use crate::{files, process};

const CONTROLLERS: [&str; 6] = ["cpu", "cpuset", "memory", "pids", "io", "hugetlb"];

/// Lists the controllers that the lab had to offer to the root's children, to withdraw them later.
const BORROWED_CONTROLLERS: &str = "borrowed-controllers";

#[derive(Debug, PartialEq)]
pub struct Hierarchy {
    pub mount_point: PathBuf,
    /// The mount options of a v1 hierarchy, which name its controllers. None for v2.
    pub v1_options: Option<String>,
}

pub fn hierarchies() -> &'static [Hierarchy] {
    static MOUNTED: LazyLock<Vec<Hierarchy>> =
        LazyLock::new(|| hierarchies_in(&files::read("/proc/mounts").unwrap_or_default()));
    &MOUNTED
}

fn hierarchies_in(mounts: &str) -> Vec<Hierarchy> {
    let mut found = Vec::new();
    for line in mounts.lines() {
        let fields: Vec<_> = line.split(' ').collect();
        let [_, mount_point, kind @ ("cgroup" | "cgroup2"), options, ..] = fields[..] else {
            continue;
        };
        let is_generic = |option: &&str| {
            ["rw", "ro", "nosuid", "nodev", "noexec", "relatime", "seclabel"].contains(option)
                || option.starts_with("release_agent=")
        };
        let options: Vec<_> = options.split(',').filter(|option| !is_generic(option)).collect();
        let v1_options = (kind == "cgroup").then(|| options.join(","));
        let hierarchy = Hierarchy { mount_point: mount_point.into(), v1_options };
        // Programs such as Cilium mount the same hierarchy again elsewhere.
        if mount_point.starts_with("/sys/fs/cgroup") && !found.contains(&hierarchy) {
            found.push(hierarchy);
        }
    }
    found
}

fn unified() -> Option<&'static Path> {
    hierarchies().iter().find(|tree| tree.v1_options.is_none()).map(|tree| &*tree.mount_point)
}

/// A cgroup by its path, which is the same in each hierarchy.
pub struct Cgroup(PathBuf);

impl Cgroup {
    pub fn lab() -> Self {
        Self("probelight-lab".into())
    }

    pub fn child(&self, name: &str) -> Self {
        Self(self.0.join(name))
    }

    fn folders(&self) -> impl Iterator<Item = PathBuf> {
        hierarchies().iter().map(|tree| tree.mount_point.join(&self.0))
    }

    pub fn exists(&self) -> bool {
        self.folders().any(|folder| folder.exists())
    }

    pub fn create(&self) -> Result<()> {
        for tree in hierarchies() {
            let folder = tree.mount_point.join(&self.0);
            files::make_folder(&folder)?;
            // A v1 cpuset starts empty, and takes no process until it is filled.
            for name in ["cpuset.cpus", "cpuset.mems"] {
                let parent = folder.with_file_name(name);
                if tree.v1_options.is_some() && parent.exists() {
                    files::write(folder.join(name), files::read(parent)?)?;
                }
            }
        }
        Ok(())
    }

    /// Offers every controller to the children. Under v2 the cgroup can then hold no process.
    fn delegate(&self) -> Result<()> {
        unified().map_or(Ok(()), |root| offer_controllers(&root.join(&self.0)).map(drop))
    }

    /// Sets the CPU weight to a multiple of the default.
    fn weigh(&self, multiple: u32) -> Result<()> {
        for folder in self.folders() {
            for (name, default) in [("cpu.shares", 1024), ("cpu.weight", 100)] {
                if folder.join(name).exists() {
                    files::write(folder.join(name), (default * multiple).to_string())?;
                }
            }
        }
        Ok(())
    }

    fn admit(&self, pid: i32) -> Result<()> {
        self.folders().try_for_each(|at| files::write(at.join("cgroup.procs"), pid.to_string()))
    }

    /// The start of a command line that runs in this cgroup from its first instruction.
    pub fn command(&self) -> Command {
        let join = r#"while [ "$1" != -- ]; do echo $$ > "$1/cgroup.procs" || exit; shift; done
                      shift; exec "$@""#;
        let mut command = Command::new("sh");
        command.args(["-c", join, "sh"]).args(self.folders()).arg("--");
        command
    }

    /// Its processes and those of the cgroups below it.
    pub fn processes(&self) -> Vec<i32> {
        let folders = unified().map(|root| deepest_first(&root.join(&self.0))).unwrap_or_default();
        let lists = folders.iter().filter_map(|at| files::read(at.join("cgroup.procs")).ok());
        lists.collect::<String>().lines().filter_map(|pid| pid.parse().ok()).collect()
    }

    /// Kills its processes and removes it. An interrupt does not stop this.
    pub fn destroy(&self) -> Result<()> {
        let started = Instant::now();
        while self.exists() {
            self.processes().into_iter().for_each(|pid| signal(pid, Signal::KILL));
            for folder in self.folders().flat_map(|folder| deepest_first(&folder)) {
                // It stays busy until its last process has gone.
                let _ = fs::remove_dir(folder);
            }
            let name = self.0.display();
            ensure!(started.elapsed() < process::limit(60), "cgroup {name} does not empty");
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        Ok(())
    }
}

/// The process may have ended already, which is as good.
pub fn signal(pid: i32, signal: Signal) {
    if let Some(pid) = Pid::from_raw(pid) {
        let _ = kill_process(pid, signal);
    }
}

fn deepest_first(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let children = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    children.flat_map(|child| deepest_first(&child.path())).chain([folder.to_owned()]).collect()
}

/// Returns the controllers that were not on offer before.
fn offer_controllers(folder: &Path) -> Result<Vec<&'static str>> {
    let control = folder.join("cgroup.subtree_control");
    let (available, offered) =
        (files::read(folder.join("cgroup.controllers"))?, files::read(&control)?);
    let names = |list: &str, name: &str| list.split_whitespace().any(|word| word == name);
    let mut added = Vec::from(CONTROLLERS);
    // crun refuses a hybrid host whose v2 tree has any controller.
    added.retain(|_| hierarchies().len() == 1);
    added.retain(|name| names(&available, name) && !names(&offered, name));
    added.iter().try_for_each(|name| files::write(&control, format!("+{name}")))?;
    Ok(added)
}

pub fn create_lab() -> Result<()> {
    let root =
        unified().context("probelight needs cgroup v2, which is not mounted on this host")?;
    let borrowed = offer_controllers(root)?;
    files::write(state::folder().join(BORROWED_CONTROLLERS), borrowed.join(" "))?;
    Cgroup::lab().create()?;
    // Beside a busy build its pods would truly be starved, and every scenario would say so.
    Cgroup::lab().weigh(16)?;
    Cgroup::lab().delegate()
}

pub fn destroy_lab() -> Result<()> {
    Cgroup::lab().destroy()?;
    let borrowed = files::read(state::folder().join(BORROWED_CONTROLLERS)).unwrap_or_default();
    for (root, name) in
        unified().iter().flat_map(|root| borrowed.split(' ').map(move |n| (root, n)))
    {
        // The kernel refuses if another program has come to rely on it, and then it should stay.
        let _ = fs::write(root.join("cgroup.subtree_control"), format!("-{name}"));
    }
    Ok(())
}

/// Gives a node the top-level cgroups that systemd would, and moves its init into its own.
pub fn lay_out_node(node: &Cgroup, init: i32) -> Result<()> {
    for name in ["init.scope", "system.slice", "user.slice"] {
        node.child(name).create()?;
    }
    node.child("init.scope").admit(init)?;
    node.delegate()?;
    node.child("system.slice").delegate()?;
    // Pods that burn CPU on purpose must not starve the daemons that judge them.
    node.child("system.slice").weigh(3)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hybrid_host_has_its_v1_controllers_and_the_unified_tree() {
        let mounts = "tmpfs /sys/fs/cgroup tmpfs ro,mode=755 0 0\n\
             cgroup2 /sys/fs/cgroup/unified cgroup2 rw,nosuid,nsdelegate 0 0\n\
             cgroup /sys/fs/cgroup/cpu,cpuacct cgroup rw,nosuid,relatime,cpu,cpuacct 0 0\n";
        let found = hierarchies_in(mounts);
        let options: Vec<_> = found.iter().map(|tree| tree.v1_options.as_deref()).collect();
        assert_eq!(options, [None, Some("cpu,cpuacct")]);
    }

    #[test]
    fn a_second_mount_of_the_unified_tree_is_left_out() {
        let mounts = "cgroup2 /sys/fs/cgroup cgroup2 rw 0 0\n\
                      none /run/cilium/cgroupv2 cgroup2 rw 0 0\n";
        let only = Hierarchy { mount_point: "/sys/fs/cgroup".into(), v1_options: None };
        assert_eq!(hierarchies_in(mounts), [only]);
    }
}
