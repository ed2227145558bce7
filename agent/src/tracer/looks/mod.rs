//! Looks inside the next runs of a workload's containers, once one has exited with an error.

mod budget;
mod calls;
mod lookups;

use std::{collections::HashMap, time::Duration};

use aya::programs::tp_btf::BtfTracePointLink;
use probelight_agent_ebpf::records;
use probelight_proto::v1::{Event, Look, ObjectRef, event::Detail};

use self::budget::{Budget, PERIOD};
use super::evidence::NodeView;
use crate::{
    clock::{MILLISECOND, Nanos, SECOND},
    kernel::{Attachment, Counters as _, Feature, Kernel, Side},
    node::containers::Instance,
};

const SIGKILL: u32 = 9;
/// For one revision of one workload, in each [`PERIOD`].
const LOOKS_PER_WORKLOAD: usize = 4;
const MAX_WORKLOADS: usize = 1024;
/// System calls are traced from this long before the age at which the last run ended, to this long after.
const LEAD: Nanos = 3 * SECOND;
const LAG: Nanos = 3 * SECOND;
/// A container starts some tens of milliseconds after its cgroup is made. So while a start is due,
/// which for the first two restarts is this soon, the tracer steps this often.
const START_DUE: Nanos = 20 * SECOND;
const QUICK_STEP: Duration = Duration::from_millis(5);
/// A look ends this long after the age at which the last run ended, if this one lives on.
const OUTLIVED: Nanos = 60 * SECOND;

/// A workload, and the revision of its pods.
type Key = (ObjectRef, Option<String>);

#[derive(Default)]
struct Workload {
    exited: Nanos,
    /// How old the container was, counted from its cgroup.
    lifetime: Nanos,
    /// When its looks began, within the last period.
    looks: Vec<Nanos>,
    /// What the latest found.
    found: Look,
}

struct Open {
    key: Key,
    cgroup: u64,
    /// When its exit is expected.
    due: Nanos,
    /// Once it has exited: whether system calls were being traced then.
    traced_to_exit: Option<bool>,
    _dns: Option<Attachment>,
}

pub struct Looks {
    workloads: HashMap<Key, Workload>,
    /// By container ID. The kernel's map bounds them.
    open: HashMap<String, Open>,
    budget: Budget,
    tracing: Option<BtfTracePointLink>,
}

fn key(node: &NodeView<Kernel>, instance: &Instance) -> Option<Key> {
    let pod = &node.inventory.pods.get(&instance.pod_uid)?.pod;
    let mut labels = ["pod-template-hash", "controller-revision-hash"].into_iter();
    let own = || ObjectRef::new("Pod", &pod.namespace, &pod.name);
    Some((
        pod.owner.clone().unwrap_or_else(own),
        labels.find_map(|label| pod.labels.get(label).cloned()),
    ))
}

impl Looks {
    /// `budget` is for how long system calls may be traced in any ten minutes.
    pub fn new(budget: Nanos) -> Self {
        let (workloads, open) = Default::default();
        Self { workloads, open, budget: Budget::new(budget), tracing: None }
    }

    /// The longest that the tracer should sleep now, if a look is about to begin or end.
    pub fn pause(&self, now: Nanos) -> Option<Duration> {
        let is_due =
            |it: &Workload| now < it.exited + START_DUE && it.looks.len() < LOOKS_PER_WORKLOAD;
        let may_begin = self.budget.has_time(now) && self.workloads.values().any(is_due);
        (may_begin || self.tracing.is_some()).then_some(QUICK_STEP)
    }

    /// Call it before the instance is marked as stopping by this exit.
    pub fn process_exited(&mut self, node: &NodeView<Kernel>, exit: &records::Exit) {
        let instance = node.inventory.containers.by_cgroup(exit.cgroup);
        let Some(instance) = instance.filter(|_| exit.is_init != 0 && exit.started_outside != 0)
        else {
            return;
        };
        if let Some(open) = self.open.get_mut(&instance.id) {
            open.traced_to_exit = Some(self.tracing.is_some());
        }
        let is_own_error =
            exit.status != 0 && exit.status != SIGKILL && instance.stopping.is_none();
        if is_own_error
            && node.kernel.has(Feature::SecondLook)
            && let Some(key) = key(node, instance)
            && (self.workloads.len() < MAX_WORKLOADS || self.workloads.contains_key(&key))
        {
            let workload = self.workloads.entry(key).or_default();
            workload.exited = exit.header.time_ns;
            workload.lifetime =
                workload.exited.saturating_sub(instance.born.unwrap_or(exit.started_ns));
        }
    }

    /// Begins a look if the cgroup is a new container of such a workload.
    pub fn cgroup_made(&mut self, node: &mut NodeView<Kernel>, cgroup: u64) -> Option<()> {
        let instance =
            node.inventory.containers.by_cgroup(cgroup).filter(|it| it.cgroup_id == cgroup)?;
        if let Some(open) = self.open.get_mut(&instance.id) {
            node.kernel.tables.end_look(std::mem::replace(&mut open.cgroup, cgroup));
            return node.kernel.tables.begin_look(cgroup).then_some(());
        }
        // A pod's first container is its sandbox.
        node.inventory.containers.of_pod(&instance.pod_uid).nth(1)?;
        let (key, now) = (key(node, instance)?, node.clock.now);
        let workload =
            self.workloads.get_mut(&key).filter(|it| it.looks.len() < LOOKS_PER_WORKLOAD)?;
        node.kernel.tables.begin_look(cgroup).then(|| workload.looks.push(now))?;
        let due = instance.born.unwrap_or(now) + workload.lifetime;
        let (id, folder) = (instance.id.clone(), node.mounts.unified.join(&instance.cgroup));
        let _dns = node.kernel.attach(Side::DnsClient, &folder).ok();
        self.open.insert(id, Open { key, cgroup, due, traced_to_exit: None, _dns });
        Some(())
    }

    /// Attaches the program on system calls while an exit is near and the budget lasts, and only then.
    pub fn trace(&mut self, node: &mut NodeView<Kernel>) {
        let now = node.clock.now;
        if self.tracing.is_some() {
            self.budget.spend_until(now);
        }
        let is_near =
            |it: &Open| it.traced_to_exit.is_none() && now + LEAD >= it.due && now < it.due + LAG;
        if !(self.open.values().any(is_near) && self.budget.has_time(now + MILLISECOND)) {
            self.tracing = None;
        } else if self.tracing.is_none() {
            self.budget.begin(now);
            self.tracing =
                node.kernel.trace_calls().inspect_err(|error| tracing::debug!("{error}")).ok();
        }
    }

    /// Adds what was seen to the exits that this step reports.
    pub fn complete(&mut self, node: &mut NodeView<Kernel>) {
        let mut events = std::mem::take(&mut node.events);
        events.iter_mut().for_each(|event| self.add_to(node, event).unwrap_or_default());
        node.events = events;
    }

    fn add_to(&mut self, node: &mut NodeView<Kernel>, event: &mut Event) -> Option<()> {
        let at = node.clock.nanos(event.time?);
        let Some(Detail::Exit(exit)) = &mut event.detail else { return None };
        let open = self.open.remove(&event.container_id)?;
        let notes = node
            .kernel
            .tables
            .end_look(open.cgroup)
            .filter(|_| exit.exit_code != 0 && exit.stop.is_none())?;
        let (pod, workload) = (event.pod.as_ref()?, self.workloads.get_mut(&open.key)?);
        let mut look = Look {
            calls: calls::read(node, &notes.calls, pod, at),
            lookups: lookups::read(&notes.dns, &pod.namespace, at),
            traced_to_exit: open.traced_to_exit?,
        };
        for call in &mut look.calls {
            let mut earlier = workload.found.calls.iter();
            call.repeated = earlier
                .any(|it| (&it.path, it.port, &it.error) == (&call.path, call.port, &call.error));
        }
        for lookup in &mut look.lookups {
            lookup.repeated = workload.found.lookups.iter().any(|it| it.name == lookup.name);
        }
        if look != Look::default() {
            workload.found = look.clone();
        }
        exit.look = Some(look);
        Some(())
    }

    pub fn forget_old(&mut self, node: &mut NodeView<Kernel>) {
        let (now, containers) = (node.clock.now, &node.inventory.containers);
        let is_over = |id: &String, open: &mut Open| {
            now > open.due + OUTLIVED || containers.get(id).is_none()
        };
        for (_, open) in self.open.extract_if(is_over) {
            node.kernel.tables.end_look(open.cgroup);
        }
        self.workloads.retain(|_, workload| {
            workload.looks.retain(|began| now < began + PERIOD);
            now < workload.exited + PERIOD
        });
    }
}
