//! Keeps the per-packet programs on the cgroups of dialers and webhook backends, and nowhere else.

use std::{
    collections::HashMap,
    fs,
    os::unix::fs::MetadataExt as _,
    path::{Path, PathBuf},
};

use probelight_agent_ebpf::tables::role;

use crate::{
    kernel::{Attachment, Counters as _, Feature, Kernel, Side},
    node::{
        cgroups::{Mounts, Place},
        dialers::Duties,
    },
};

#[derive(Default)]
pub struct Attachments {
    dialers: HashMap<u64, (PathBuf, Duties)>,
    /// By cgroup ID, since a restarted service has a new cgroup at the old path.
    attached: HashMap<(Side, u64), (PathBuf, Attachment)>,
    /// Why attaching last failed, if it did.
    pub problem: Option<String>,
}

impl Attachments {
    pub fn duties(&self, cgroup: u64) -> Duties {
        self.dialers.get(&cgroup).map(|(_, duties)| *duties).unwrap_or_default()
    }

    pub fn is_dialer(&self, cgroup: u64) -> bool {
        self.dialers.contains_key(&cgroup)
    }

    pub fn dialers(&self) -> impl Iterator<Item = (u64, Duties)> {
        self.dialers.iter().map(|(id, (_, duties))| (*id, *duties))
    }

    /// Whether a kubelet has ended since the dialers were found.
    pub fn misses_a_kubelet(&self, mounts: &Mounts) -> bool {
        self.dialers.values().any(|(path, duties)| duties.probes && !mounts.is_populated(path))
    }

    pub fn set_dialers(
        &mut self,
        dialers: HashMap<u64, (PathBuf, Duties)>,
        kernel: &mut Kernel,
        mounts: &Mounts,
    ) {
        let pod_role = |path: &Path| Place::of(path).map_or(0, |_| role::POD);
        for (id, (path, _)) in self.dialers.iter().filter(|(id, _)| !dialers.contains_key(id)) {
            let exists =
                fs::metadata(mounts.unified.join(path)).is_ok_and(|found| found.ino() == *id);
            kernel.tables.set_roles(*id, if exists { pod_role(path) } else { 0 });
        }
        // A program covers its cgroup's descendants, and must not see a packet twice.
        let is_outermost = |path: &Path| {
            !dialers.values().any(|(other, _)| other != path && path.starts_with(other))
        };
        let outermost = dialers.iter().filter(|(_, (path, _))| is_outermost(path));
        self.keep(
            Side::Dialer,
            outermost.map(|(id, (path, _))| (*id, path.clone())).collect(),
            kernel,
            mounts,
        );
        for (id, (path, duties)) in &dialers {
            let mut attached = self.attached.iter().filter(|((side, _), _)| *side == Side::Dialer);
            let packets = if attached.any(|(_, (above, _))| path.starts_with(above)) {
                role::PACKETS
            } else {
                0
            };
            kernel.tables.set_roles(*id, duties.roles() | pod_role(path) | packets);
        }
        self.dialers = dialers;
    }

    pub fn set_backends<'a>(
        &mut self,
        pods: impl Iterator<Item = &'a Path>,
        kernel: &mut Kernel,
        mounts: &Mounts,
    ) {
        let identified = |path: &Path| {
            Some((fs::metadata(mounts.unified.join(path)).ok()?.ino(), path.to_owned()))
        };
        self.keep(Side::Backend, pods.filter_map(identified).collect(), kernel, mounts);
    }

    fn keep(
        &mut self,
        side: Side,
        wanted: HashMap<u64, PathBuf>,
        kernel: &mut Kernel,
        mounts: &Mounts,
    ) {
        self.attached.retain(|(attached, id), _| *attached != side || wanted.contains_key(id));
        for (id, path) in wanted {
            if self.attached.contains_key(&(side, id)) || !kernel.has(Feature::Packets) {
                continue;
            }
            let folder = mounts.unified.join(&path);
            match kernel.attach(side, &folder) {
                Ok(attachment) => drop(self.attached.insert((side, id), (path, attachment))),
                Err(error) if folder.exists() => {
                    tracing::warn!("{error}");
                    self.problem = Some(format!("Replies are not seen everywhere: {error}."));
                }
                Err(_) => {}
            }
        }
    }
}
