//! Follows listeners, and reports those that open or close on a port that matters.

use std::ops::Range;

use probelight_agent_ebpf::records::Listen;
use probelight_proto::v1::{ListenerChange, event::Detail};

use super::{Tracer, inventory::happened};
use crate::{
    clock::{Nanos, SECOND, span},
    kernel::record::text,
    node::{dialers::Duties, listeners::Socket},
};

/// A container listens before its pod's facts, or the Service that selects it, have arrived.
const FACTS_WAIT: Nanos = 10 * SECOND;
const MAX_WAITING: usize = 1024;
/// The ages at which a listener may end a start that had to wait.
const LATE_START: Range<Nanos> = 2 * SECOND..900 * SECOND;

/// Changes that wait to be told apart, each with its container's ID.
#[derive(Default)]
pub struct Changes(Vec<(String, Socket)>);

impl Tracer {
    pub(super) fn listen_changed(&mut self, record: &Listen, is_old: bool) {
        let at = record.header.time_ns;
        let change = if record.closed != 0 {
            self.inventory.listeners.close(record.socket, at)
        } else {
            // Each dialer listens before it dials, so this is how a restart is noticed.
            self.needs_survey |= !is_old
                && Duties::of(&text(&record.process)).is_some()
                && !self.attachments.is_dialer(record.cgroup);
            let owner = self
                .inventory
                .containers
                .by_cgroup(record.cgroup)
                .map(|owner| owner.id.clone())
                .unwrap_or_default();
            self.inventory
                .listeners
                .open(&owner, record, (!is_old).then_some(at))
                .map(|socket| (owner, socket))
        };
        if let Some(change) = change.filter(|(owner, _)| !is_old && !owner.is_empty()) {
            if record.closed == 0 {
                self.note_wait_for_peer(&change.0, at);
            }
            if self.listener_changes.0.len() < MAX_WAITING {
                self.listener_changes.0.push(change);
            } else {
                self.inventory.listeners.overflow += 1;
            }
        }
    }

    fn note_wait_for_peer(&mut self, container_id: &str, at: Nanos) -> Option<()> {
        let instance = self.inventory.containers.get(container_id)?;
        let age = Some(at.checked_sub(instance.born?)?).filter(|age| LATE_START.contains(age))?;
        let instance = instance.clone();
        // With a back-off that doubles, the last failure comes halfway through the wait.
        let late = Some(self.clock.time(at - age / 3 * 2));
        let peers = self.scene().outbound(&instance, at, at);
        let waited = peers.iter().any(|it| it.recovered && it.count > 1 && it.last_time >= late);
        self.inventory.containers.get_mut(container_id)?.waited_for_peer |= waited;
        Some(())
    }

    pub(super) fn report_listeners(&mut self) {
        let (inventory, clock) = (&self.inventory, &self.clock);
        self.listener_changes.0.retain(|(owner, socket)| {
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
            self.events.push(happened(
                inventory.about(instance),
                at,
                clock,
                Detail::ListenerChange(change),
            ));
            false
        });
    }
}
