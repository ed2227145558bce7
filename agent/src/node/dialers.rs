//! Finds the processes whose dials matter, and the cgroups that they run in.

use std::{collections::HashMap, fs, path::PathBuf};

use probelight_agent_ebpf::tables::role;
use probelight_proto::v1::Dialer;

use super::cgroups::{Found, Mounts, Place};

/// What a program does. One may do several things.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Duties {
    pub probes: bool,
    /// As what it calls webhooks, if it does.
    pub calls_as: Option<Dialer>,
    /// It is an API server and nothing else, so that any dial of its that fails is worth an event.
    pub only_serves_api: bool,
}

impl Duties {
    /// By a process's name, which the kernel cuts to 15 bytes.
    pub fn of(name: &str) -> Option<Self> {
        let (probes, calls_as) = match name {
            "kubelet" => (true, None),
            "kube-apiserver" | "rke2" => (false, Some(Dialer::ApiServer)),
            "k3s" | "k3s-server" | "kubelite" | "microshift" => (true, Some(Dialer::ApiServer)),
            "k3s-agent" => (true, Some(Dialer::Konnectivity)),
            "proxy-agent" | "konnectivity-ag" => (false, Some(Dialer::Konnectivity)),
            _ => return None,
        };
        Some(Self { probes, calls_as, only_serves_api: name == "kube-apiserver" })
    }

    fn and(self, other: Self) -> Self {
        Self {
            probes: self.probes || other.probes,
            calls_as: self.calls_as.or(other.calls_as),
            only_serves_api: self.only_serves_api && other.only_serves_api,
        }
    }

    pub fn roles(self) -> u8 {
        (if self.probes { role::KUBELET } else { 0 }) | self.calls_as.map_or(0, |_| role::CALLER)
    }
}

/// The dialers among these cgroups, by cgroup ID.
pub fn find(mounts: &Mounts, cgroups: &[Found]) -> HashMap<u64, (PathBuf, Duties)> {
    let duties = |pid| Duties::of(fs::read_to_string(format!("/proc/{pid}/comm")).ok()?.trim_end());
    let dialer = |cgroup: &Found| {
        let processes = mounts.processes(&cgroup.path).into_iter();
        let mut duties = processes.filter_map(duties).reduce(Duties::and)?;
        // Any program can take any name, and no kubelet runs among its own pods.
        duties.probes &= Place::of(&cgroup.path).is_none();
        Some((cgroup.id, (cgroup.path.clone(), duties)))
    };
    cgroups.iter().filter_map(dialer).collect()
}
