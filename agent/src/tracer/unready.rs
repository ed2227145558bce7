//! Reports the latest log lines of containers that run and are not ready.

use std::{collections::HashMap, path::Path};

use probelight_proto::{evidence::ORDINARY_START, v1::event::Detail};

use super::evidence::NodeView;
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
    pub fn report(&mut self, node: &mut NodeView, pod_logs: &Path) {
        let (now, inventory, mut tails) = (node.clock.now, &node.inventory, Vec::new());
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
                let is_due = !status.ready
                    && !seen.is_reported
                    && now >= seen.not_before
                    && (seen.was_ready || is_late);
                if is_due && instance.log_file.is_some() {
                    (seen.is_reported, seen.not_before) = (true, now + PAUSE);
                    let tail = inventory.log_tail(
                        Some(pod_logs),
                        instance,
                        node.clock.time(now.saturating_sub(RECENT_LOG)),
                    );
                    tails.extend((tail.recent > 0).then(|| (inventory.about(instance), tail)));
                }
            }
        }
        tails.into_iter().for_each(|(about, tail)| node.report(about, now, Detail::LogTail(tail)));
    }
}
