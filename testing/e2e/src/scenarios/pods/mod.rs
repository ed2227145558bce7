//! Pods that do not start, and pods that are evicted.
//!
//! A near miss runs beside a real fault that began no sooner. Once that fault has an incident, the
//! near miss has had time to open one too.

mod ends;
mod objects;
mod waits;

use crate::harness::prelude::*;

#[rustfmt::skip]
pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("unschedulable", "requests, a selector and a claim that no node fits", waits::unschedulable),
        Scenario::new("unschedulable-near", "near miss: a Job's queue, a scale-up and a scheduling gate", waits::ordinary_waits),
        Scenario::new("init-stalled", "an init container waits for a database that has no image", waits::init_stalled).minutes(6),
        Scenario::new("init-stalled-near", "near miss: a long migration, and a short wait", waits::init_at_work).minutes(6),
        Scenario::new("image-pull-failed", "registries that say 404, 401 and 429, and one that is down", objects::images),
        Scenario::new("image-pull-failed-near", "near miss: a pull that takes long", objects::slow_pull),
        Scenario::new("image-after-change", "a rollout to an image that is not there", objects::stuck_rollout),
        Scenario::new("container-config-error", "a Secret, a key and a user are missing", objects::config).ci(),
        Scenario::new("container-config-error-near", "near miss: the Secret comes a moment later", objects::late_secret),
        Scenario::new("volume-unavailable", "a ConfigMap, a key and a host's folder are missing", objects::volumes),
        Scenario::new("volume-unavailable-near", "near miss: an optional Secret, and one that is deleted later", objects::spared_volumes),
        Scenario::new("sandbox-failed", "a RuntimeClass names a runtime that the node lacks", ends::no_runtime),
        Scenario::new("sandbox-failed-died", "the sandbox's process is killed", ends::sandbox_dies),
        Scenario::new("sandbox-failed-near", "near miss: the container's own process is killed", ends::container_dies),
        Scenario::new("evicted", "an emptyDir and a container's files outgrow their limits", ends::evicted).minutes(6),
        Scenario::new("evicted-near", "near miss: a drain", ends::drained),
        Scenario::new("paste-harmless", "near miss: a probe's warning from an ordinary start", ends::harmless_warning),
    ]
}
