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
    is_unready: bool,
    /// It was ready once, and was not when it was last seen.
    is_out: bool,
    is_init: bool,
    is_reported: bool,
    not_before: Nanos,
}

/// By container ID.
#[derive(Default)]
pub struct UnreadyLogs(HashMap<String, Seen>);

impl UnreadyLogs {
    /// Call it when pods have changed.
    pub fn find_unready(&mut self, node: &mut NodeView) {
        self.0.values_mut().for_each(|seen| seen.is_unready = false);
        let pods = node.inventory.pods.all();
        for facts in pods.filter(|facts| facts.pod.terminating_since.is_none()) {
            for status in facts.state.containers.iter().filter(|status| status.running) {
                let seen = self.0.entry(status.container_id.clone()).or_default();
                let role = facts.pod.container(&status.name).map(|container| container.role());
                (seen.is_unready, seen.is_init) =
                    (!status.ready, role == Some(ContainerRole::Init));
                if status.ready
                    && seen.is_out
                    && let Some(instance) = node.inventory.containers.get_mut(&status.container_id)
                {
                    instance.recovered = Some(node.clock.wall);
                }
                seen.is_out = seen.was_ready && !status.ready;
                seen.was_ready |= status.ready;
                seen.is_reported &= !status.ready;
            }
        }
    }

    pub fn forget_old(&mut self, is_known: impl Fn(&str) -> bool) {
        self.0.retain(|id, _| is_known(id));
    }

    pub fn report(&mut self, node: &mut NodeView, pod_logs: Option<&Path>) {
        let (now, mut due) = (node.clock.now, Vec::new());
        for (id, seen) in self.0.iter_mut().filter(|(_, seen)| seen.is_unready) {
            let instance = node.inventory.containers.get(id);
            let Some(instance) = instance.filter(|found| found.stopping.is_none()) else {
                continue;
            };
            let is_late =
                instance.born.is_none_or(|born| now >= born + ORDINARY_START.as_nanos() as Nanos);
            // Only a later report tells an init container that waits from one that has gone on.
            let is_due = (!seen.is_reported || seen.is_init)
                && now >= seen.not_before
                && (seen.was_ready || is_late);
            if is_due && instance.log_file.is_some() {
                (seen.is_reported, seen.not_before) = (true, now + PAUSE);
                due.push((instance.clone(), seen.is_init));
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
