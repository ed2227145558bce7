//! Keeps the kernel's tables in step with the node, and accounts for what was lost.

use std::{collections::HashSet, fs};

use probelight_agent_ebpf::tables::{OUTBOUND_KEPT_NS, role};
use probelight_proto::v1::{AgentHealth, AgentState, Dialer, Event, Gap, GapReason, event::Detail};

use super::{Tracer, inventory::happened};
use crate::{
    clock::{Nanos, SECOND},
    kernel::{Feature, preflight, record::Record},
    node::{dialers, procfs, targets::backend_address},
};

/// A storm of losses is one gap this often.
const GAP_INTERVAL: Nanos = SECOND;

/// The loss counters as last read, and what has not been reported yet.
#[derive(Default)]
pub struct Losses {
    ring: u64,
    others: u64,
    unreported: u64,
    since: Nanos,
    total: u64,
}

impl Tracer {
    /// Reads the cgroup tree and finds the dialers. The hooks keep the picture fresh in between.
    pub(super) fn survey(&mut self) {
        self.needs_survey = false;
        let cgroups = self.mounts.walk();
        let present: HashSet<_> = cgroups.iter().map(|cgroup| cgroup.id).collect();
        let gone: Vec<_> =
            self.inventory.containers.live_cgroups().filter(|id| !present.contains(id)).collect();
        for id in gone {
            self.inventory.containers.remove(id, self.clock.now);
            self.kernel.tables.set_roles(id, 0);
        }
        let mut has_news = false;
        for cgroup in &cgroups {
            if self.inventory.containers.add(cgroup.id, &cgroup.path, None) {
                self.kernel.tables.set_roles(cgroup.id, role::POD);
                has_news = true;
            }
        }
        self.attachments.set_dialers(
            dialers::find(&self.mounts, &cgroups),
            &mut self.kernel,
            &self.mounts,
        );
        if has_news {
            self.inventory.name_by_logs(&self.options.container_logs, self.clock.now, true);
            let uids: Vec<_> =
                self.inventory.pods.all().map(|facts| facts.pod.uid.clone()).collect();
            uids.iter().for_each(|uid| self.inventory.name_by_status(uid, &self.clock));
            self.needs_listing = true;
            self.needs_watching = true;
        }
    }

    /// Learns the listeners whose opening was not seen.
    pub(super) fn list_listeners(&mut self) {
        self.needs_listing = false;
        if !self.kernel.has(Feature::ExistingListeners) {
            return;
        }
        match self.kernel.existing_listeners() {
            Ok(listing) => {
                self.inventory.listeners.close_all_but(&listing, self.clock.now);
                listing.iter().for_each(|record| self.listen_changed(record, true));
            }
            Err(error) => {
                tracing::warn!("{error}");
                self.kernel.missing.push(Feature::ExistingListeners);
            }
        }
    }

    /// Tells the kernel which addresses, ports and backends matter now.
    pub(super) fn watch(&mut self) {
        self.needs_watching = false;
        let inventory = &self.inventory;
        let pod_ports =
            inventory.pods.all().flat_map(|facts| facts.ports()).map(|(_, port)| port as u16);
        self.kernel
            .tables
            .watch_ports(pod_ports.chain(inventory.targets.addresses().map(|a| a.port())));
        self.kernel.tables.watch_targets(inventory.targets.addresses().collect());
        let backends =
            inventory.targets.backends().filter(|(_, backend)| backend_address(backend).is_some());
        let pods =
            backends.filter_map(|(_, backend)| inventory.containers.pod_cgroup(&backend.pod_uid));
        self.attachments.set_backends(pods, &mut self.kernel, &self.mounts);
    }

    /// If records were lost, drops all that is known of the connections that they may have been about.
    pub(super) fn notice_ring_losses_among(&mut self, records: &mut Vec<Record>) {
        let ring = self.kernel.tables.ring_losses();
        let lost = ring - std::mem::replace(&mut self.losses.ring, ring);
        if lost > 0 {
            let opens = records.extract_if(.., |record| matches!(record, Record::Open(_))).count();
            self.losses.unreported += lost + (opens + self.tracker.abandon()) as u64;
            (self.needs_survey, self.needs_listing) = (true, true);
            self.seen_since = self.clock.now;
        }
    }

    pub(super) fn report_losses(&mut self) {
        let others = self.kernel.tables.map_losses()
            + self.tracker.overflow
            + self.inventory.listeners.overflow;
        let losses = &mut self.losses;
        let lost = std::mem::take(&mut losses.unreported) + others
            - std::mem::replace(&mut losses.others, others);
        let since = std::mem::replace(&mut losses.since, self.clock.now).max(self.started);
        if lost > 0 {
            losses.total += lost;
            let gap = Gap {
                reason: GapReason::KernelFull.into(),
                since: Some(self.clock.time(since.saturating_sub(GAP_INTERVAL))),
                lost,
                detail: "The kernel's buffer or a table of connections was full.".into(),
            };
            self.events.push(happened(
                Event::default(),
                self.clock.now,
                &self.clock,
                Detail::Gap(gap),
            ));
        }
    }

    /// Removes what is over from the kernel's maps and from memory.
    pub(super) fn tidy(&mut self) {
        // Whatever was in the map before the ring was read has had its `Open` by then.
        let flows = self.kernel.tables.flows();
        self.read_records();
        for flow in flows.into_iter().filter(|&flow| !self.tracker.follows(flow)) {
            self.kernel.tables.forget_flow(flow);
        }
        let now = self.clock.now;
        for (key, count) in self.kernel.tables.outbound() {
            if now >= count.last_ns + OUTBOUND_KEPT_NS {
                self.kernel.tables.forget_outbound(key);
            }
        }
        self.inventory.forget_old(now);
        let is_known = |id: &str| self.inventory.containers.get(id).is_some();
        self.attribution.forget_old(is_known);
        self.endings.forget_old(is_known);
        self.foreign_answers.retain(|(id, _), _| is_known(id));
        self.readings.forget_old(&self.inventory);
        if std::mem::take(&mut self.needs_saving)
            && let Some(folder) =
                self.options.state_dir.as_ref().filter(|_| self.options.writes_state)
            && let Err(error) = self.inventory.pods.save(&folder.join("pods"))
        {
            tracing::debug!("cannot keep the pods' facts on disk: {error}");
        }
    }

    /// The boot ID that the last run saw, if the node has booted since.
    pub(super) fn previous_boot(&self) -> String {
        let Some(folder) = &self.options.state_dir else { return String::new() };
        let (file, current) = (folder.join("boot-id"), procfs::boot_id());
        let previous = fs::read_to_string(&file).unwrap_or_default();
        if self.options.writes_state
            && let Err(error) = fs::write(file, &current)
        {
            tracing::warn!("cannot keep the boot ID on disk: {error}");
        }
        if previous == current { String::new() } else { previous }
    }

    /// Reports what the agent can see, if that has changed.
    pub(super) fn report_state(&mut self) {
        let mut state = AgentState { blind_spots: Vec::new(), ..self.state.clone() };
        (state.traces_kubelet, state.traces_api_server, state.traces_konnectivity) =
            (false, false, false);
        for (cgroup, duties) in self.attachments.dialers() {
            let instance = self.inventory.containers.by_cgroup(cgroup);
            let pod = instance.and_then(|instance| self.inventory.pods.get(&instance.pod_uid));
            let is_nodes_own = instance.is_none() || pod.is_some_and(|facts| facts.pod.is_static);
            state.traces_kubelet |= duties.probes && is_nodes_own;
            state.traces_api_server |= duties.calls_as == Some(Dialer::ApiServer) && is_nodes_own;
            // A k3s worker can tunnel calls, but by default the server dials pods itself.
            state.traces_konnectivity |=
                duties.calls_as == Some(Dialer::Konnectivity) && !duties.probes;
        }
        if !state.traces_kubelet {
            state.blind_spots.push("No kubelet process was found, so probes are not seen.".into());
        }
        let missing = self.kernel.missing.iter().filter_map(|feature| feature.blind_spot());
        state.blind_spots.extend(missing.map(String::from).chain(self.attachments.problem.clone()));
        if !self.has_pressure {
            state.blind_spots.push(
                "The kernel keeps no pressure figures (PSI), so a starved CPU is not seen.".into(),
            );
        }
        if state.boot_id.is_empty() {
            (state.boot_id, state.previous_boot_id) = (procfs::boot_id(), self.previous_boot());
            (state.boot_time, state.kernel) = (Some(self.clock.boot_time()), preflight::release());
        }
        if state != self.state {
            self.events.push(happened(
                Event::default(),
                self.clock.now,
                &self.clock,
                Detail::AgentState(state.clone()),
            ));
            // A boot is news once.
            self.state = AgentState { previous_boot_id: String::new(), ..state };
        }
    }

    pub fn health(&self) -> AgentHealth {
        AgentHealth {
            version: env!("CARGO_PKG_VERSION").into(),
            state: Some(self.state.clone()),
            pods: self.inventory.pods.live_count() as u32,
            dials: self.dials,
            kernel_losses: self.losses.total,
            ..AgentHealth::default()
        }
    }
}
