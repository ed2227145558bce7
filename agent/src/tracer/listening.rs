//! Follows listeners, and reports those that open or close on a port that matters.

use std::ops::Range;

use probelight_agent_ebpf::records::Listen;
use probelight_proto::{
    evidence::LONGEST_START,
    v1::{ListenerChange, event::Detail},
};

use super::{inventory::happened, node_view::NodeView};
use crate::{
    clock::{Nanos, SECOND, span},
    node::listeners::Socket,
};

/// A container listens before its pod's facts, or the Service that selects it, have arrived.
const FACTS_WAIT: Nanos = 10 * SECOND;
const MAX_WAITING: usize = 1024;
/// The ages at which a listener may end a start that had to wait.
const LATE_START: Range<Nanos> = 2 * SECOND..LONGEST_START.as_nanos() as Nanos;

/// Changes that wait until it is known whether their port matters, each with its container's ID.
#[derive(Default)]
pub struct ListenerChanges(Vec<(String, Socket)>);

impl ListenerChanges {
    pub fn note(&mut self, node: &mut NodeView, record: &Listen) {
        let at = record.header.time_ns;
        let change = if record.closed != 0 {
            node.inventory.listeners.close(record.socket, at)
        } else {
            node.inventory.add_listener(record, Some(at))
        };
        if let Some(change) = change.filter(|(owner, _)| !owner.is_empty()) {
            if record.closed == 0 {
                Self::note_wait_for_peer(node, &change.0, at);
            }
            if self.0.len() < MAX_WAITING {
                self.0.push(change);
            } else {
                node.inventory.listeners.overflow += 1;
            }
        }
    }

    fn note_wait_for_peer(node: &mut NodeView, container_id: &str, at: Nanos) -> Option<()> {
        let instance = node.inventory.containers.get(container_id)?;
        let age = Some(at.checked_sub(instance.born?)?).filter(|age| LATE_START.contains(age))?;
        let instance = instance.clone();
        // With a back-off that doubles, the last failure comes halfway through the wait.
        let late = Some(node.clock.time(at - age / 3 * 2));
        let peers = node.outbound(&instance, at, at);
        let waited = peers.iter().any(|it| it.recovered && it.count > 1 && it.last_time >= late);
        node.inventory.containers.get_mut(container_id)?.waited_for_peer |= waited;
        Some(())
    }

    pub fn report(&mut self, node: &mut NodeView) {
        let (inventory, clock) = (&node.inventory, &node.clock);
        self.0.retain(|(owner, socket)| {
            let at = socket.closed.or(socket.opened).unwrap_or(clock.now);
            let Some(instance) = inventory.containers.get(owner) else { return false };
            let port = u32::from(socket.address.port());
            let facts = inventory.pods.get(&instance.pod_uid);
            let is_known_port =
                facts.is_some_and(|facts| facts.ports().any(|(_, known)| known == port));
            let is_backend = || {
                inventory.targets.backends().any(|(_, backend)| backend.pod_uid == instance.pod_uid)
            };
            if instance.name.is_none() || !(is_known_port || is_backend()) {
                return clock.now < at + FACTS_WAIT;
            }
            let change = ListenerChange {
                listener: Some(inventory.describe(Some(instance), socket, at, clock)),
                container_age: instance.born.map(|born| span(born, at)),
                waited_for_peer: instance.waited_for_peer && socket.closed.is_none(),
            };
            node.events.push(happened(
                inventory.about(instance),
                at,
                clock,
                Detail::ListenerChange(change),
            ));
            false
        });
    }
}
