//! Reports the latest log lines of a hook's backend, when the aggregator says that it answers with errors.
//! TLS hides that from the node.

use std::{collections::HashMap, path::Path};

use probelight_proto::{
    Timestamp,
    v1::{LogTail, event::Detail},
};

use super::{certificates::dialable, node_view::NodeView, unready::RECENT_LOG};

/// By container ID: the start of the errors for which its log was reported.
#[derive(Default)]
pub struct BackendLogs(HashMap<String, Timestamp>);

impl BackendLogs {
    pub fn report(&mut self, node: &mut NodeView, pod_logs: &Path) {
        let (now, inventory, mut tails) = (node.clock.now, &node.inventory, Vec::new());
        if inventory.targets.backends().all(|(target, _)| target.errors_since.is_none()) {
            return self.0.clear();
        }
        self.0.retain(|id, _| inventory.containers.get(id).is_some());
        for (_, target, instance) in dialable(inventory, now) {
            let Some(since) = target.errors_since else { continue };
            if self.0.insert(instance.id.clone(), since) != Some(since) {
                let recent = node.clock.time(now.saturating_sub(RECENT_LOG));
                let tail = inventory.log_tail(Some(pod_logs), instance, recent);
                tails.push((
                    inventory.about(instance),
                    LogTail { service: target.service.clone(), ..tail },
                ));
            }
        }
        tails.into_iter().for_each(|(about, tail)| node.report(about, now, Detail::LogTail(tail)));
    }
}
