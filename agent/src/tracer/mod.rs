//! Turns the kernel's records into events. One thread drives it, a step at a time, and it never
//! waits for the network.

mod asked_logs;
mod attachments;
mod attribution;
mod certificates;
mod coalesce;
mod connection;
mod coverage;
mod deadline;
mod dials;
mod endings;
mod evidence;
mod exec_cadence;
mod execs;
mod failing_connections;
mod held_verdicts;
mod hidden_verdicts;
mod inbound;
mod inventory;
mod listening;
mod listing;
mod looks;
mod moment;
mod node_view;
mod peers;
mod probe_checks;
mod sampling;
mod self_check;
mod suspect_waits;
mod sync;
#[cfg(test)]
mod tests;
mod unready;
mod usual;
mod watches;

use std::{
    mem,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use anyhow::Context as _;
use probelight_proto::{
    ingest::v1::WatchList,
    v1::{AgentHealth, Event},
};

use self::{
    asked_logs::AskedLogs,
    certificates::Certificates,
    coverage::Coverage,
    dials::Dials,
    endings::Endings,
    execs::Execs,
    failing_connections::FailingConnections,
    inbound::Inbound,
    inventory::{Inventory, NAMING_WAIT},
    listening::ListenerChanges,
    looks::Looks,
    node_view::{NodeView, Readings},
    sampling::Sampling,
    suspect_waits::SuspectWaits,
    sync::KernelSync,
    unready::UnreadyLogs,
};
use crate::{
    clock::{Clock, Every, MILLISECOND, Nanos, SECOND},
    kernel::{
        Feature, Kernel,
        record::{Record, text},
    },
    node::{
        cgroups::Mounts,
        dialers::Duties,
        pods::{PodChange, Pods},
        targets::Targets,
    },
};

/// The pause between steps while something is under way or lately failed.
pub const STEP: Duration = Duration::from_millis(40);
/// The pause on a quiet node. It is far shorter than a probe's shortest timeout, and the kernel ends
/// it for a refusal, a reset, an error status, a signal, an exit or a new container.
const QUIET_STEP: Duration = Duration::from_millis(200);
/// It bounds how often a storm of failures can wake the tracer.
const SHORTEST_STEP: Duration = Duration::from_millis(5);
/// A node is quiet this long after the kernel last woke the tracer.
const QUIET_AFTER: Nanos = 2 * SECOND;

/// Where the node's files are, and what to leave out.
#[derive(Clone, Debug)]
pub struct Options {
    pub cgroup_root: PathBuf,
    pub pod_logs: PathBuf,
    pub container_logs: PathBuf,
    /// Holds the pods' facts and the boot ID.
    pub state_dir: Option<PathBuf>,
    /// False beside a running agent, whose state this is.
    pub writes_state: bool,
    pub log_lines: bool,
    pub checks_certificates: bool,
    pub summary_interval: Duration,
    /// For how long system calls may be traced in any ten minutes.
    pub syscall_budget: Duration,
    pub without: Vec<Feature>,
}

impl Options {
    /// The folder of pod logs, unless log lines are turned off.
    fn logs_to_read(&self) -> Option<&Path> {
        self.log_lines.then_some(&*self.pod_logs)
    }
}

/// Hands each record to the part that it is for, and calls each part when it is due. Every part owns
/// its state, and only this, [`KernelSync`] and [`Looks`] need the real kernel.
pub struct Tracer {
    options: Options,
    node: NodeView<Kernel>,
    sync: KernelSync,
    dials: Dials,
    endings: Endings,
    execs: Execs,
    looks: Looks,
    unready: UnreadyLogs,
    asked_logs: AskedLogs,
    failing_connections: FailingConnections,
    sampling: Sampling,
    suspect_waits: SuspectWaits,
    listeners: ListenerChanges,
    inbound: Inbound,
    certificates: Certificates,
    coverage: Coverage,
    /// The ring buffer's losses as last read, and the connections that were given up with them.
    ring_losses: (u64, u64),
    needs_saving: bool,
    woken_at: Nanos,
    /// When the parts that go through all pods last did.
    walked_at: Nanos,
    naming: Every,
    each_second: Every,
    tidying: Every,
}

impl Tracer {
    /// Loads the programs, and takes stock of the node.
    pub fn start(options: Options) -> anyhow::Result<Self> {
        let kernel = Kernel::load(&options.without)?;
        let mounts = Mounts::find(&options.cgroup_root).context("unsupported node")?;
        let pods = options.state_dir.as_ref().map(|folder| Pods::load(&folder.join("pods")));
        let inventory = Inventory { pods: pods.unwrap_or_default(), ..Inventory::default() };
        let (clock, readings, events) = (Clock::read(), Readings::default(), Vec::new());
        let pod_logs = options.logs_to_read().map(Path::to_path_buf);
        let facts_wait = if options.writes_state { 2 * SECOND } else { 0 };

        let mut tracer = Self {
            node: NodeView { clock, mounts, inventory, readings, events, kernel },
            sync: KernelSync::default(),
            dials: Dials::new(
                options.summary_interval.as_nanos() as Nanos,
                options.checks_certificates,
            ),
            execs: Execs::default(),
            endings: Endings::new(pod_logs, facts_wait, clock.now),
            coverage: Coverage::new(&clock, options.state_dir.as_deref(), options.writes_state),
            looks: Looks::new(options.syscall_budget.as_nanos() as Nanos),
            unready: UnreadyLogs::default(),
            asked_logs: AskedLogs::default(),
            failing_connections: FailingConnections::default(),
            sampling: Sampling::default(),
            suspect_waits: SuspectWaits::default(),
            ring_losses: (0, 0),
            needs_saving: false,
            options,
            listeners: ListenerChanges::default(),
            inbound: Inbound::default(),
            certificates: Certificates::default(),
            woken_at: 0,
            walked_at: 0,
            naming: Every::default(),
            each_second: Every::default(),
            tidying: Every::default(),
        };
        (tracer.sync.needs_listing, tracer.sync.needs_watching) = (true, true);
        tracer.do_chores();
        Ok(tracer)
    }

    pub fn change_pod(&mut self, change: PodChange) {
        let uid = match &change {
            PodChange::Applied(facts) => Some(facts.pod.uid.clone()),
            _ => None,
        };
        let NodeView { inventory, clock, .. } = &mut self.node;
        inventory.pods.change(change, clock.now, clock.wall);
        if let Some(uid) = uid {
            inventory.name_by_status(&uid, clock);
        }
        (self.sync.needs_watching, self.needs_saving) = (true, true);
    }

    pub fn set_watch_list(&mut self, list: &WatchList) {
        self.node.inventory.targets = Targets::new(list);
        self.asked_logs.set_suspects(&list.suspects);
        self.sync.needs_watching = true;
    }

    /// Reads what the kernel has recorded, and gives the events that follow from it.
    pub fn step(&mut self) -> Vec<Event> {
        self.node.clock = Clock::read();
        self.read_records();
        self.looks.trace(&mut self.node);
        self.judge(self.node.clock.now);
        peers::report_readable(&mut self.node);
        self.dials.sample_waits(&mut self.node);
        self.execs.sample_due(&mut self.node);
        self.do_chores();
        mem::take(&mut self.node.events)
    }

    /// Waits until the next step is due.
    pub fn wait(&mut self) {
        let is_quiet = self.node.clock.now >= self.woken_at + QUIET_AFTER
            && self.dials.is_idle()
            && self.execs.is_idle()
            && self.looks.is_idle()
            && self.node.readings.held.is_empty();
        if !is_quiet {
            thread::sleep(SHORTEST_STEP);
        }
        if self.node.kernel.tables.wait(if is_quiet { QUIET_STEP } else { STEP - SHORTEST_STEP }) {
            self.woken_at = Clock::read().now;
        }
    }

    /// Gives all that was held back.
    pub fn finish(mut self) -> Vec<Event> {
        self.node.events = self.step();
        self.report_losses();
        peers::report_all(&mut self.node);
        self.dials.settle_all(&mut self.node);
        self.node.events
    }

    pub fn health(&self) -> AgentHealth {
        AgentHealth {
            version: env!("CARGO_PKG_VERSION").into(),
            state: Some(self.coverage.state.clone()),
            pods: self.node.inventory.pods.live_count() as u32,
            dials: self.dials.count,
            kernel_losses: self.coverage.lost,
            skipped_looks: self.looks.skipped
                + self.node.readings.watches.skipped
                + self.node.readings.unlisted
                + self.failing_connections.skipped,
            ..AgentHealth::default()
        }
    }

    fn read_records(&mut self) {
        let mut records = self.node.kernel.tables.drain();
        if !records.is_empty() {
            self.notice_ring_losses_among(&mut records);
        }
        for record in records {
            match record {
                Record::Listen(listen) => {
                    // Each dialer listens before it dials, so this is how a restart is noticed.
                    self.sync.needs_survey |= listen.closed == 0
                        && Duties::of(&text(&listen.process)).is_some()
                        && !self.sync.attachments.is_dialer(listen.cgroup);
                    self.sync.needs_watching |= listen.closed == 0
                        && !self.node.kernel.tables.watches_port(listen.local.port as u16)
                        && self.node.inventory.containers.by_cgroup(listen.cgroup).is_some();
                    self.listeners.note(&mut self.node, &listen);
                }
                Record::Cgroup(cgroup) if cgroup.parent == 0 => {
                    self.node.inventory.containers.remove(cgroup.id, cgroup.header.time_ns);
                }
                Record::Cgroup(cgroup) => {
                    self.sync.cgroup_made(&mut self.node, &cgroup);
                    self.looks.cgroup_made(&mut self.node, cgroup.id);
                    let NodeView { readings, kernel, inventory, clock, .. } = &mut self.node;
                    readings.watches.cgroup_made(kernel, inventory, cgroup.id, clock.now);
                }
                Record::Signal(signal) => {
                    // The failure that brought the signal on may still be without its verdict.
                    self.judge(signal.header.time_ns);
                    self.dials.release(&mut self.node, signal.cgroup);
                    self.endings.signal_sent(&mut self.node, &mut self.dials.coalescer, signal);
                }
                Record::Exit(exit) => {
                    if exit.is_init != 0 {
                        self.dials.release(&mut self.node, exit.cgroup);
                    }
                    self.looks.process_exited(&self.node, &exit);
                    self.execs.process_exited(&mut self.node, &mut self.dials.coalescer, &exit);
                    self.endings.process_exited(&mut self.node, exit);
                }
                _ => self.dials.tracker.record(&record, &self.node.inventory),
            }
        }
    }

    /// If records were lost, drops all that is known of the connections that they may have been about.
    fn notice_ring_losses_among(&mut self, records: &mut Vec<Record>) {
        let lost = self.node.kernel.tables.ring_losses();
        if lost > mem::replace(&mut self.ring_losses.0, lost) {
            let opens = records.extract_if(.., |record| matches!(record, Record::Open(_))).count();
            self.ring_losses.1 += (opens + self.dials.tracker.abandon()) as u64;
            (self.sync.needs_survey, self.sync.needs_listing) = (true, true);
            self.endings.seen_since = self.node.clock.now;
        }
    }

    fn report_losses(&mut self) {
        let in_maps = self.node.kernel.tables.map_losses();
        let in_memory = self.dials.tracker.overflow + self.node.inventory.listeners.overflow;
        let total = self.ring_losses.0 + self.ring_losses.1 + in_maps + in_memory;
        self.coverage.report_losses(&mut self.node, total);
    }

    fn judge(&mut self, now: Nanos) {
        let suspects = self.dials.judge(&mut self.node, &self.sync.attachments, now);
        suspects.into_iter().for_each(|backend| self.certificates.suspect(backend));
        let pod_logs = self.options.logs_to_read();
        for probe in mem::take(&mut self.dials.failed_probes) {
            self.looks.probe_failed(&mut self.node, &probe, pod_logs);
        }
    }

    fn do_chores(&mut self) {
        let (now, node) = (self.node.clock.now, &mut self.node);
        self.sync.catch_up(node, &self.options.container_logs);
        if self.naming.is_due(now, 100 * MILLISECOND) {
            if now < self.sync.changed_at + NAMING_WAIT {
                node.inventory.name_by_logs(&self.options.container_logs, now, false);
                node.inventory.learn_addresses(&node.mounts);
            }
            self.listeners.report(node);
            self.endings.report(node, &mut self.dials.coalescer);
            self.looks.complete(node);
        }
        if self.each_second.is_due(now, SECOND) {
            if self.sync.changed_at > mem::replace(&mut self.walked_at, now) {
                self.sampling.find_well(node);
                self.unready.find_unready(node);
            }
            self.dials.coalescer.send_due(&node.clock, &mut node.events);
            self.inbound.report(node);
            self.failing_connections.report(node);
            self.sampling.sample(node);
            let pod_logs = self.options.logs_to_read();
            self.unready.report(node, pod_logs);
            self.suspect_waits.report(node, self.asked_logs.suspects());
            if let Some(pod_logs) = pod_logs {
                self.asked_logs.report(node, pod_logs);
            }
            self.sync.needs_survey |= self.sync.attachments.misses_a_kubelet(&node.mounts);
            self.coverage.report_state(node, &self.sync.attachments, &self.dials.attribution);
            if self.options.checks_certificates {
                self.certificates.check(node);
            }
            node.kernel.flush_log();
            self.report_losses();
        }
        if self.tidying.is_due(now, 5 * SECOND) {
            self.tidy();
        }
    }

    /// Removes what is over from the kernel's maps and from memory.
    fn tidy(&mut self) {
        // Whatever was in the map before the ring was read has had its `Open` by then.
        let flows = self.node.kernel.tables.flows();
        self.read_records();
        let node = &mut self.node;
        for flow in flows.into_iter().filter(|&flow| !self.dials.tracker.follows(flow)) {
            node.kernel.tables.forget_flow(flow);
        }
        sync::forget_old_outbound(node);
        self.looks.forget_old(node);
        node.inventory.forget_old(node.clock.now);
        let is_known = |id: &str| node.inventory.containers.get(id).is_some();
        self.dials.coalescer.close_ended(&node.clock, is_known, &mut node.events);
        self.dials.forget_old(&node.inventory, node.clock.now);
        self.unready.forget_old(is_known);
        self.endings.forget_old(is_known);
        self.execs.forget_old(is_known);
        self.sampling.forget_old(is_known);
        node.readings.forget_old(&node.inventory, node.clock.now);
        node.readings.watches.forget_old(&mut node.kernel, &node.inventory, node.clock.now);
        if mem::take(&mut self.needs_saving)
            && let Some(folder) =
                self.options.state_dir.as_ref().filter(|_| self.options.writes_state)
            && let Err(error) = node.inventory.pods.save(&folder.join("pods"))
        {
            tracing::debug!("cannot keep the pods' facts on disk: {error}");
        }
    }
}
