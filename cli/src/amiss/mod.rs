//! What is amiss with a pod, a workload or a claim that has no incident. It is read when someone asks,
//! with their own rights.

mod autoscaler;
pub mod budgets;
mod errors;
mod probes;
mod report;
pub mod rollout;
mod throttling;
pub mod waits;

use probelight_proto::v1::Event;

pub use self::report::Report;
use crate::{cluster::Cluster, source::Present};

/// `seen` is what the agents saw of it lately, oldest first.
pub async fn find(cluster: &Cluster, present: &Present, seen: &[Event]) -> Report {
    let mut report = waits::find(present);
    report.add(probes::find(present, seen));
    let (errors, throttling, budgets, autoscaler) = tokio::join!(
        errors::find(cluster, present, seen),
        throttling::find(cluster, present),
        budgets::of_pods(cluster, present),
        autoscaler::find(cluster, present),
    );
    [throttling, errors, budgets, autoscaler].into_iter().for_each(|part| report.add(part));
    report.not_seen.extend(present.blind_spots.iter().cloned());
    report
}
