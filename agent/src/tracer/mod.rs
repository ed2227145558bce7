//! Turns the kernel's records into events. One thread drives it, a step at a time, and it never
//! waits for the network.

mod attachments;
mod attribution;
mod certificates;
mod endings;
mod evidence;
mod inbound;
mod inventory;
mod ledger;
mod listening;
mod upkeep;
mod verdicts;

use std::{collections::HashMap, fs, net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::Context as _;
use probelight_proto::{
    ingest::v1::WatchList,
    v1::{AgentState, Event},
};

use self::{evidence::Scene, inventory::Inventory};
use crate::{
    clock::{Clock, MILLISECOND, Nanos, SECOND},
    dial::Tracker,
    kernel::{
        Feature, Kernel,
        record::{Record, text},
    },
    node::{
        cgroups::Mounts,
        pods::{PodChange, Pods},
        targets::Targets,
    },
};

/// How long to sleep between steps. It bounds how late a failure is noticed.
pub const STEP: Duration = Duration::from_millis(40);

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
    pub without: Vec<Feature>,
}

/// A chore that comes round.
#[derive(Default)]
struct Every(Nanos);

impl Every {
    fn is_due(&mut self, now: Nanos, interval: Nanos) -> bool {
        let is_due = now >= self.0;
        if is_due {
            self.0 = now + interval;
        }
        is_due
    }
}

pub struct Tracer {
    options: Options,
    kernel: Kernel,
    mounts: Mounts,
    has_pressure: bool,
    clock: Clock,
    started: Nanos,
    /// Since when no record has been missed.
    seen_since: Nanos,
    /// How long an exit waits for the API server's facts of its pod.
    facts_wait: Nanos,

    inventory: Inventory,
    tracker: Tracker,
    attachments: attachments::Attachments,
    attribution: attribution::Attribution,
    certificates: certificates::Certificates,
    endings: endings::Endings,
    inbound: inbound::Inbound,
    ledger: ledger::Ledger,
    listener_changes: listening::Changes,
    losses: upkeep::Losses,
    readings: evidence::Readings,
    /// Until when a container's foreign answer on an address is not reported again.
    foreign_answers: HashMap<(String, SocketAddr), Nanos>,
    state: AgentState,
    dials: u64,

    needs_survey: bool,
    needs_listing: bool,
    needs_watching: bool,
    needs_saving: bool,
    naming: Every,
    each_second: Every,
    tidying: Every,
    surveying: Every,

    records: Vec<Record>,
    events: Vec<Event>,
}

impl Tracer {
    /// Loads the programs, and takes stock of the node.
    pub fn start(options: Options) -> anyhow::Result<Self> {
        let kernel = Kernel::load(&options.without)?;
        let mounts = Mounts::find(&options.cgroup_root).context("unsupported node")?;
        let pods = options.state_dir.as_ref().map(|folder| Pods::load(&folder.join("pods")));
        let clock = Clock::read();
        let mut tracer = Self {
            has_pressure: fs::read("/proc/pressure/cpu").is_ok(),
            started: clock.now,
            seen_since: clock.now,
            facts_wait: if options.writes_state { 2 * SECOND } else { 0 },
            inventory: Inventory { pods: pods.unwrap_or_default(), ..Inventory::default() },
            ledger: ledger::Ledger::new(options.summary_interval.as_nanos() as Nanos),
            tracker: Tracker::default(),
            attachments: Default::default(),
            attribution: Default::default(),
            certificates: Default::default(),
            endings: Default::default(),
            inbound: Default::default(),
            listener_changes: Default::default(),
            losses: Default::default(),
            readings: Default::default(),
            foreign_answers: HashMap::new(),
            state: AgentState::default(),
            dials: 0,
            needs_survey: true,
            needs_listing: true,
            needs_watching: true,
            needs_saving: false,
            naming: Every::default(),
            each_second: Every::default(),
            tidying: Every::default(),
            surveying: Every::default(),
            records: Vec::new(),
            events: Vec::new(),
            options,
            kernel,
            mounts,
            clock,
        };
        tracer.do_chores();
        Ok(tracer)
    }

    pub fn change_pod(&mut self, change: PodChange) {
        let uid = match &change {
            PodChange::Applied(facts) => Some(facts.pod.uid.clone()),
            _ => None,
        };
        self.inventory.pods.change(change, self.clock.now, self.clock.wall);
        uid.inspect(|uid| self.inventory.name_by_status(uid, &self.clock));
        (self.needs_watching, self.needs_saving) = (true, true);
    }

    pub fn set_watch_list(&mut self, list: &WatchList) {
        self.inventory.targets = Targets::new(list);
        self.needs_watching = true;
    }

    /// Reads what the kernel has recorded, and gives the events that follow from it.
    pub fn step(&mut self) -> Vec<Event> {
        self.clock = Clock::read();
        self.read_records();
        self.judge(self.clock.now);
        self.sample_waits();
        self.do_chores();
        std::mem::take(&mut self.events)
    }

    /// Gives all that was held back.
    pub fn finish(mut self) -> Vec<Event> {
        let mut events = self.step();
        self.report_losses();
        events.append(&mut self.events);
        self.ledger.settle_all(&self.clock, &mut events);
        events
    }

    fn read_records(&mut self) {
        let mut records = std::mem::take(&mut self.records);
        self.kernel.tables.drain(&mut records);
        if !records.is_empty() {
            self.notice_ring_losses_among(&mut records);
        }
        for record in records.drain(..) {
            match record {
                Record::Listen(listen) => self.listen_changed(&listen, false),
                Record::Cgroup(cgroup) => {
                    let (containers, at) = (&mut self.inventory.containers, cgroup.header.time_ns);
                    match cgroup.parent {
                        0 => containers.remove(cgroup.id, at),
                        parent => {
                            self.needs_watching |=
                                containers.add_child(cgroup.id, parent, &text(&cgroup.name), at)
                        }
                    }
                }
                Record::Signal(signal) => {
                    // The failure that brought the signal on may still be without its verdict.
                    self.judge(signal.header.time_ns);
                    self.signal_sent(signal);
                }
                Record::Exit(exit) => self.process_exited(exit),
                _ => self.tracker.record(&record, &self.inventory),
            }
        }
        records.shrink_to(1024);
        self.records = records;
    }

    fn judge(&mut self, now: Nanos) {
        let results = self.tracker.advance(now, &self.inventory);
        self.dials += (results.probes.len() + results.calls.len()) as u64;
        results.probes.into_iter().for_each(|result| self.enter_probe(result));
        results.calls.into_iter().for_each(|result| self.enter_call(result));
    }

    fn do_chores(&mut self) {
        let now = self.clock.now;
        let between_surveys =
            if self.kernel.has(Feature::CgroupHooks) { 120 * SECOND } else { SECOND };
        if self.surveying.is_due(now, between_surveys) || self.needs_survey {
            self.survey();
        }
        if self.needs_listing {
            self.list_listeners();
        }
        if self.needs_watching {
            self.watch();
        }
        if self.naming.is_due(now, 100 * MILLISECOND) {
            self.inventory.name_by_logs(&self.options.container_logs, now, false);
            self.inventory.learn_addresses(&self.mounts);
            self.report_listeners();
            self.report_endings();
        }
        if self.each_second.is_due(now, SECOND) {
            let containers = &self.inventory.containers;
            self.ledger.send_due(&self.clock, |id| containers.get(id).is_some(), &mut self.events);
            self.report_inbound();
            self.report_losses();
            self.report_state();
            if self.options.checks_certificates {
                self.check_certificates();
            }
            self.kernel.flush_log();
        }
        if self.tidying.is_due(now, 5 * SECOND) {
            self.tidy();
        }
    }

    fn scene(&mut self) -> Scene<'_> {
        Scene {
            kernel: &self.kernel,
            mounts: &self.mounts,
            inventory: &self.inventory,
            readings: &mut self.readings,
            clock: &self.clock,
        }
    }
}
