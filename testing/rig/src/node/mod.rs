//! A small node: a network namespace, a cgroup tree, and processes that stand in for its dialers
//! and pods. They are the running program under other names. It needs root.

mod actor;
pub mod part;

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

pub use actor::{Actor, run};
use rustix::thread::UnshareFlags;
use tempfile::TempDir;

pub struct TestPod {
    pub uid: String,
    pub v4: String,
    pub v6: String,
    pub process: Actor,
    pub log: PathBuf,
    pub container_id: String,
}

/// Where the host has the cgroup v2 tree.
pub fn unified_cgroups() -> &'static Path {
    let on_hybrid_hosts = Path::new("/sys/fs/cgroup/unified");
    if on_hybrid_hosts.exists() { on_hybrid_hosts } else { Path::new("/sys/fs/cgroup") }
}

/// Removes the cgroups, after all that ran in them.
pub struct Tree {
    pub cgroups: PathBuf,
    pub folder: TempDir,
    pods: u8,
}

impl Drop for Tree {
    fn drop(&mut self) {
        remove_cgroup(&self.cgroups);
    }
}

fn remove_cgroup(cgroup: &Path) {
    let children = fs::read_dir(cgroup).into_iter().flatten().flatten().map(|entry| entry.path());
    children.filter(|child| child.is_dir()).for_each(|child| remove_cgroup(&child));
    let _ = fs::remove_dir(cgroup);
}

impl Tree {
    /// Moves the calling thread into a new network namespace, which is the node's.
    pub fn enter() -> Self {
        actor::unshare(UnshareFlags::NEWNET);
        run("ip link set lo up");
        // Link-local addresses that are still being checked would hold up the first IPv6 dial.
        fs::write("/proc/sys/net/ipv6/conf/default/accept_dad", "0").unwrap();
        let cgroups = unified_cgroups().join(format!("probelight-rig-{}", std::process::id()));
        Self { cgroups, folder: TempDir::new().unwrap(), pods: 0 }
    }

    /// Starts a process as a node's service, in a cgroup made anew.
    pub fn service(&self, name: &str, unit: &str) -> Actor {
        let cgroup = self.cgroups.join("system.slice").join(unit);
        let _ = fs::remove_dir(&cgroup);
        let mut actor = Actor::start(name, self.folder.path(), &cgroup, UnshareFlags::empty());
        actor.ask(&format!("listen 127.0.0.1:{} 200", 10_000 + actor.pid() % 20_000));
        actor
    }

    /// A pod in namespaces of its own, joined to the node by a veth pair.
    pub fn pod(&mut self) -> TestPod {
        self.pod_in(|pod, id| format!("kubepods.slice/{pod}/cri-containerd-{id}.scope"))
    }

    /// The same, where the kubelet uses the systemd driver and containerd does not.
    pub fn stray_pod(&mut self) -> TestPod {
        self.pod_in(|pod, id| format!("system.slice/{pod}:cri-containerd:{id}"))
    }

    fn pod_in(&mut self, cgroup: fn(&str, &str) -> String) -> TestPod {
        self.pods += 1;
        let n = self.pods;
        let (uid, container_id) = (format!("uid-{n}"), format!("{n:064x}"));
        let log = self.folder.path().join(format!("test_pod-{n}_{uid}/app/0.log"));
        fs::create_dir_all(log.parent().unwrap()).unwrap();
        symlink(&log, self.folder.path().join(format!("pod-{n}_test_app-{container_id}.log")))
            .unwrap();
        let cgroup = cgroup(&format!("kubepods-poduid_{n}.slice"), &container_id);
        let namespaces = UnshareFlags::NEWNET | UnshareFlags::NEWPID;
        let mut process =
            Actor::start("app", self.folder.path(), &self.cgroups.join(cgroup), namespaces);

        run(&format!("ip link add veth{n} type veth peer name eth0 netns {}", process.pid()));
        let wire = |device: &str, host| {
            [
                format!("ip address add 10.9.{n}.{host}/24 dev {device}"),
                format!("ip address add fd09:{n}::{host}/64 dev {device} nodad"),
                format!("ip link set {device} up"),
            ]
        };
        wire(&format!("veth{n}"), 1).iter().for_each(|command| run(command));
        for command in wire("eth0", 2).iter().chain([&"ip link set lo up".to_owned()]) {
            process.ask(&format!("run {command}"));
        }
        TestPod {
            uid,
            v4: format!("10.9.{n}.2"),
            v6: format!("fd09:{n}::2"),
            process,
            log,
            container_id,
        }
    }

    /// Starts a pod's container anew. It has no network but its own loopback, which is down.
    pub fn restart(&mut self, pod: &mut TestPod) {
        pod.container_id.replace_range(..1, "f");
        let (slice, id) = (pod.uid.replace('-', "_"), &pod.container_id);
        let cgroup = format!("kubepods.slice/kubepods-pod{slice}.slice/cri-containerd-{id}.scope");
        let namespaces = UnshareFlags::NEWNET | UnshareFlags::NEWPID;
        pod.process =
            Actor::start("app", self.folder.path(), &self.cgroups.join(cgroup), namespaces);
    }
}
