//! Samples the connections of containers that are well, and keeps a sample once no failure has met or followed it.

use std::collections::HashMap;

use probelight_proto::v1::{Container, Probe, ProbeKind};

use super::{
    listing::Scope,
    node_view::NodeView,
    peers,
    usual::{Key, Sample},
};
use crate::{
    clock::{Nanos, SECOND},
    kernel::Feature,
};

/// From a container's first being ready to its first sample.
const FIRST_PAUSE: Nanos = 2 * SECOND;
/// The least pause before each later sample, and the tick that it then falls on. The last is
/// repeated. Ticks are the same for all containers, so that one listing serves them.
const LATER_PAUSES: [(Nanos, Nanos); 3] =
    [(4 * SECOND, 1), (10 * SECOND, 10 * SECOND), (1, 60 * SECOND)];
/// A pool fills before the probe fails, so a sample is kept only after so many periods.
const PERIODS_TO_CONFIRM: u32 = 3;
const CONFIRMED_WITH_NO_PROBE: Nanos = 10 * SECOND;
const LONGEST_TO_CONFIRM: Nanos = 120 * SECOND;
/// A request that was sent during an outage may wait on for this long after it. A watch waits longer.
const LONGEST_LEFT_OVER: Nanos = 60 * SECOND;

struct Schedule {
    taken: usize,
    due: Nanos,
    confirmed_after: Nanos,
    /// Oldest first. The schedule and [`LONGEST_TO_CONFIRM`] bound them.
    unconfirmed: Vec<Sample>,
    is_well: bool,
}

/// By container ID.
#[derive(Default)]
pub struct Sampling(HashMap<String, Schedule>);

/// How long it takes for a fault to show in a container's probes.
fn time_to_confirm(container: &Container) -> Nanos {
    let probes = container.probes.iter().filter(|probe| probe.kind() != ProbeKind::Startup);
    let Some(shortest) = probes.clone().map(|probe| probe.period_seconds).min() else {
        return CONFIRMED_WITH_NO_PROBE;
    };
    let time_to_fail = |probe: &Probe| {
        // A hidden verdict shows only once the kubelet acts on it.
        let runs = if probe.hides_verdict() { probe.failure_threshold.max(1) } else { 1 };
        probe.period_seconds.saturating_mul(runs).saturating_add(probe.timeout_seconds)
    };
    let seconds =
        probes.map(time_to_fail).fold(shortest.saturating_mul(PERIODS_TO_CONFIRM), u32::max);
    (Nanos::from(seconds) * SECOND).min(LONGEST_TO_CONFIRM)
}

impl Sampling {
    /// Call it each second.
    pub fn sample(&mut self, node: &mut NodeView) {
        if !node.kernel.has(Feature::SecondLook) {
            return;
        }
        let now = node.clock.now;
        for (id, schedule) in &mut self.0 {
            if !schedule.is_well {
                schedule.unconfirmed.clear();
                continue;
            }
            schedule.confirm(node, id);
            if now >= schedule.due {
                schedule.take(node, id);
            }
        }
    }

    /// Call it when pods have changed.
    pub fn find_well(&mut self, node: &NodeView) {
        let now = node.clock.now;
        self.0.values_mut().for_each(|schedule| schedule.is_well = false);
        for facts in node.inventory.pods.all().filter(|facts| facts.pod.terminating_since.is_none())
        {
            for status in
                facts.state.containers.iter().filter(|status| status.running && status.ready)
            {
                if let Some(schedule) = self.0.get_mut(&status.container_id) {
                    schedule.is_well = true;
                } else if let Some(container) = facts.pod.container(&status.name)
                    && node.inventory.containers.get(&status.container_id).is_some()
                {
                    let schedule = Schedule {
                        taken: 0,
                        due: now + FIRST_PAUSE,
                        confirmed_after: time_to_confirm(container),
                        unconfirmed: Vec::new(),
                        is_well: true,
                    };
                    self.0.insert(status.container_id.clone(), schedule);
                }
            }
        }
    }

    pub fn forget_old(&mut self, is_known: impl Fn(&str) -> bool) {
        self.0.retain(|id, _| is_known(id));
    }
}

impl Schedule {
    fn confirm(&mut self, node: &mut NodeView, id: &str) -> Option<()> {
        let (now, after) = (node.clock.now, self.confirmed_after);
        let is_over = |sample: &mut Sample| now >= sample.taken + after;
        for sample in self.unconfirmed.extract_if(.., is_over) {
            let instance = node.inventory.containers.get(id)?;
            let began = sample.taken.saturating_sub(sample.longest_wait().min(LONGEST_LEFT_OVER));
            if instance.stopping.is_none() && !node.readings.watches.has_failed_since(id, began) {
                node.readings.usual.add(Key::of(&node.inventory, instance)?, sample);
            }
        }
        Some(())
    }

    /// It stays due while the pause between listings lasts.
    fn take(&mut self, node: &mut NodeView, id: &str) -> Option<()> {
        let now = node.clock.now;
        let instance =
            node.inventory.containers.get(id).filter(|found| found.stopping.is_none())?;
        let (listing, wanted) =
            (&mut node.readings.listing, self.due.max(now.saturating_sub(SECOND / 2)));
        listing.refresh(&mut node.kernel, Scope::Connections, wanted, now);
        if listing.read_at < wanted {
            return None;
        }
        let (pause, tick) = LATER_PAUSES[self.taken.min(LATER_PAUSES.len() - 1)];
        (self.taken, self.due) = (self.taken + 1, (now + pause).next_multiple_of(tick));
        let sockets = listing.connections_of(instance.cgroup_id, wanted)?;
        let connections = peers::dialled(&node.inventory, instance, sockets, now);
        self.unconfirmed.push(Sample::new(&connections, listing.read_at));
        Some(())
    }
}
