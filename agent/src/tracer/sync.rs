//! Keeps the kernel's tables and the inventory in step with the node.

use std::{collections::HashSet, path::Path};

use probelight_agent_ebpf::{
    records::Cgroup,
    tables::{OUTBOUND_KEPT_NS, role},
};

use super::{attachments::Attachments, node_view::NodeView};
use crate::{
    clock::{Every, Nanos, SECOND},
    kernel::{Counters as _, Feature, Kernel, record::text},
    node::{cgroups::Place, dialers, targets::backend_address},
};

#[derive(Default)]
pub struct KernelSync {
    pub attachments: Attachments,
    pub needs_survey: bool,
    pub needs_listing: bool,
    pub needs_watching: bool,
    /// When a pod, a container or the watch list last changed.
    pub changed_at: Nanos,
    surveying: Every,
}

impl KernelSync {
    pub fn catch_up(&mut self, node: &mut NodeView<Kernel>, container_logs: &Path) {
        let interval = if node.kernel.has(Feature::CgroupHooks) { 120 * SECOND } else { SECOND };
        if self.surveying.is_due(node.clock.now, interval) || self.needs_survey {
            self.survey(node, container_logs);
        }
        if self.needs_listing {
            self.list_listeners(node);
        }
        if self.needs_watching {
            self.watch(node);
        }
    }

    pub fn cgroup_made(&mut self, node: &mut NodeView<Kernel>, made: &Cgroup) {
        let containers = &mut node.inventory.containers;
        let path = containers.path(made.parent).and_then(|parent| match &*text(&made.name) {
            "" => Some(node.mounts.children(parent).find(|child| child.id == made.id)?.path),
            name => Some(parent.join(name)),
        });
        let born = Some(made.header.time_ns);
        self.needs_watching |= path.is_some_and(|path| containers.add(made.id, &path, born));
        // A service may be made beside stray containers, and the kernel has taken it for one.
        if containers.path(made.id).is_none() && !self.attachments.is_dialer(made.id) {
            node.kernel.tables.set_roles(made.id, 0);
        }
    }

    /// Reads the cgroup tree and finds the dialers. The hooks keep the picture fresh in between.
    fn survey(&mut self, node: &mut NodeView<Kernel>, container_logs: &Path) {
        self.needs_survey = false;
        let cgroups = node.mounts.walk();
        let present: HashSet<_> = cgroups.iter().map(|cgroup| cgroup.id).collect();
        let gone: Vec<_> =
            node.inventory.containers.live_cgroups().filter(|id| !present.contains(id)).collect();
        for id in gone {
            node.inventory.containers.remove(id, node.clock.now);
            node.kernel.tables.set_roles(id, 0);
        }
        let mut has_news = false;
        for cgroup in &cgroups {
            if node.inventory.containers.add(cgroup.id, &cgroup.path, None) {
                node.kernel.tables.set_roles(cgroup.id, role::POD);
                has_news = true;
                // The kernel tells only of cgroups whose parent it knows.
                if Place::of(&cgroup.path).is_some_and(|place| place.is_stray())
                    && let Some(parent) =
                        cgroups.iter().find(|it| Some(&*it.path) == cgroup.path.parent())
                    && node.inventory.containers.add_parent(parent.id, &parent.path)
                {
                    node.kernel.tables.set_roles(parent.id, role::POD);
                }
            }
        }
        self.attachments.set_dialers(
            dialers::find(&node.mounts, &cgroups),
            &mut node.kernel,
            &node.mounts,
        );
        if has_news {
            node.inventory.name_by_logs(container_logs, node.clock.now, true);
            let uids: Vec<_> =
                node.inventory.pods.all().map(|facts| facts.pod.uid.clone()).collect();
            uids.iter().for_each(|uid| node.inventory.name_by_status(uid, &node.clock));
            self.needs_listing = true;
            self.needs_watching = true;
        }
    }

    /// Learns the listeners whose opening was not seen.
    fn list_listeners(&mut self, node: &mut NodeView<Kernel>) {
        self.needs_listing = false;
        if !node.kernel.has(Feature::ExistingListeners) {
            return;
        }
        match node.kernel.existing_listeners() {
            Ok(listing) => {
                node.inventory.listeners.close_all_but(&listing, node.clock.now);
                for record in &listing {
                    self.needs_watching |= node.inventory.add_listener(record, None).is_some();
                }
            }
            Err(error) => {
                tracing::warn!("{error}");
                node.kernel.missing.push(Feature::ExistingListeners);
            }
        }
    }

    /// Tells the kernel which addresses, ports and backends matter now.
    fn watch(&mut self, node: &mut NodeView<Kernel>) {
        (self.needs_watching, self.changed_at) = (false, node.clock.now);
        let inventory = &node.inventory;
        let pod_ports =
            inventory.pods.all().flat_map(|facts| facts.ports()).map(|(_, port)| port as u16);
        let of_pods = inventory.listeners.all().filter(|(owner, _)| !owner.is_empty());
        let addresses =
            of_pods.map(|(_, socket)| socket.address).chain(inventory.targets.addresses());
        node.kernel.tables.watch_ports(pod_ports.chain(addresses.map(|address| address.port())));
        node.kernel.tables.watch_targets(inventory.targets.addresses().collect());
        let backends =
            inventory.targets.backends().filter(|(_, backend)| backend_address(backend).is_some());
        let pods =
            backends.flat_map(|(_, backend)| inventory.containers.pod_cgroups(&backend.pod_uid));
        self.attachments.set_backends(pods, &mut node.kernel, &node.mounts);
    }
}

/// Removes from the kernel's map the failed connections that are too old to be evidence.
pub fn forget_old_outbound(node: &mut NodeView<Kernel>) {
    for (key, count) in node.kernel.outbound() {
        if node.clock.now >= count.last_ns + OUTBOUND_KEPT_NS {
            node.kernel.tables.forget_outbound(key);
        }
    }
}
