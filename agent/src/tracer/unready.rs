//! Reports the latest log lines of containers that run and are not ready, and what an init container waits for.

use std::{collections::HashMap, path::Path};

use probelight_proto::{
    evidence::ORDINARY_START,
    v1::{ContainerRole, LogTail, event::Detail},
};

use super::node_view::NodeView;
use crate::clock::{Nanos, SECOND};

pub const RECENT_LOG: Nanos = 60 * SECOND;
/// A container that flaps has its log read no more often than this.
const PAUSE: Nanos = 60 * SECOND;

#[derive(Default)]
struct Seen {
    was_ready: bool,
    is_reported: bool,
    not_before: Nanos,
}

/// By container ID.
#[derive(Default)]
pub struct UnreadyLogs(HashMap<String, Seen>);

impl UnreadyLogs {
    pub fn report(&mut self, node: &mut NodeView, pod_logs: Option<&Path>) {
        let (now, inventory, mut due) = (node.clock.now, &node.inventory, Vec::new());
        self.0.retain(|id, _| inventory.containers.get(id).is_some());
        for facts in inventory.pods.all().filter(|facts| facts.pod.terminating_since.is_none()) {
            for status in facts.state.containers.iter().filter(|status| status.running) {
                let instance = inventory.containers.get(&status.container_id);
                let Some(instance) = instance.filter(|it| it.stopping.is_none()) else { continue };
                let seen = self.0.entry(instance.id.clone()).or_default();
                seen.was_ready |= status.ready;
                seen.is_reported &= !status.ready;
                let is_late = instance
                    .born
                    .is_none_or(|born| now >= born + ORDINARY_START.as_nanos() as Nanos);
                let is_init = facts
                    .pod
                    .container(&status.name)
                    .is_some_and(|it| it.role() == ContainerRole::Init);
                // Only a later report tells an init container that waits from one that has gone on.
                let is_due = !status.ready
                    && (!seen.is_reported || is_init)
                    && now >= seen.not_before
                    && (seen.was_ready || is_late);
                if is_due && instance.log_file.is_some() {
                    (seen.is_reported, seen.not_before) = (true, now + PAUSE);
                    due.push((instance.clone(), is_init));
                }
            }
        }
        for (instance, is_init) in due {
            let since = node.clock.time(now.saturating_sub(RECENT_LOG));
            let failed = if is_init { node.outbound(&instance, now, now) } else { Vec::new() };
            let failing = failed.iter().filter(|it| !it.recovered && it.count > 1);
            let awaited = failing.max_by_key(|it| it.count).map(|it| it.peer());
            let tail = LogTail { awaited, ..node.inventory.log_tail(pod_logs, &instance, since) };
            if tail.recent > 0 || is_init {
                node.report(node.inventory.about(&instance), now, Detail::LogTail(tail));
            }
        }
    }
}
