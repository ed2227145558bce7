//! Holds what the agent sees against what the API server says of the node.

use std::collections::HashMap;

use probelight_proto::v1::{Container, ContainerState, ProbeKind, Protocol};

use super::inventory::Inventory;
use crate::{
    clock::{Nanos, SECOND},
    node::pods::PodFacts,
};

/// A status may be this far ahead of the node or behind it.
const PATIENCE: Nanos = 20 * SECOND;

#[derive(Clone, Copy)]
struct Watched {
    /// Since when its cgroup, or else its next probe, is waited for.
    since: Nanos,
    /// It stays so, since a status goes stale while the API server is away.
    was_found: bool,
    has_started: bool,
}

/// The containers that run, by ID.
#[derive(Default)]
pub struct SelfCheck(HashMap<String, Watched>);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Missed {
    pub unfound: u32,
    pub unprobed: u32,
}

impl SelfCheck {
    /// `was_probed` is `None` while no probe can be seen, for a reason that is told already.
    pub fn run(
        &mut self,
        inventory: &Inventory,
        was_probed: Option<impl Fn(&str) -> bool>,
        now: Nanos,
    ) -> Missed {
        let (earlier, mut missed) = (std::mem::take(&mut self.0), Missed::default());
        // Kata's containers have no cgroup on the node, and a finished pod's may be said to run.
        let is_visible = |facts: &&PodFacts| {
            !facts.pod.has_runtime_class && !matches!(&*facts.state.phase, "Failed" | "Succeeded")
        };
        for facts in inventory.pods.current().filter(is_visible) {
            for status in facts.state.containers.iter().filter(|status| status.running) {
                let id = &status.container_id;
                let instance = inventory.containers.get(id);
                let present = Watched {
                    since: now,
                    was_found: instance.is_some(),
                    has_started: status.started,
                };
                let watched = match earlier.get(id) {
                    Some(it) if !it.was_found && instance.is_none() => *it,
                    Some(it) if instance.is_none() => Watched { since: now, ..*it },
                    Some(it) if it.has_started == status.started && was_probed.is_some() => {
                        Watched { since: it.since, ..present }
                    }
                    _ => present,
                };
                let waited = now - watched.since;
                missed.unfound += u32::from(!watched.was_found && waited > PATIENCE);
                let due = facts.pod.container(&status.name).and_then(|it| probe_due(it, status));
                missed.unprobed += u32::from(
                    instance.is_some_and(|it| it.stopping.is_none())
                        && due.is_some_and(|due| waited > due + PATIENCE)
                        && was_probed.as_ref().is_some_and(|was_probed| !was_probed(id)),
                );
                self.0.insert(id.clone(), watched);
            }
        }
        missed
    }
}

/// By when the kubelet has dialled a container twice. A probe with no port, or with a host that
/// does not resolve, dials nothing.
fn probe_due(container: &Container, status: &ContainerState) -> Option<Nanos> {
    let dialled = container.probes.iter().filter(|probe| {
        let is_in_phase = (probe.kind() == ProbeKind::Startup) != status.started;
        is_in_phase
            && probe.protocol() != Protocol::Exec
            && probe.port != 0
            && probe.host.is_empty()
    });
    let seconds = dialled
        .map(|it| Nanos::from(it.initial_delay_seconds) + 2 * Nanos::from(it.period_seconds));
    Some(seconds.min()? * SECOND)
}
