//! What is amiss with a pod, a workload or a claim that has no incident. It is read when someone asks,
//! with their own rights.

mod autoscaler;
pub mod budgets;
mod errors;
mod left_out;
mod probes;
mod report;
pub mod rollout;
mod throttling;
pub mod waits;
mod warnings;

use probelight_proto::v1::Event;

pub use self::report::Report;
use crate::{cluster::Cluster, source::Present};

/// `seen` is what the agents saw of it lately, oldest first.
pub async fn find(cluster: &Cluster, present: &Present, seen: &[Event]) -> Report {
    let mut report = waits::find(present);
    report.add(probes::find(present, seen));
    let (left_out, warnings, errors, throttling, budgets, autoscaler) = tokio::join!(
        left_out::find(cluster, present),
        warnings::find(cluster, present),
        errors::find(cluster, present, seen),
        throttling::find(cluster, present),
        budgets::of_pods(cluster, present),
        autoscaler::find(cluster, present),
    );
    [left_out, warnings, throttling, errors, budgets, autoscaler]
        .into_iter()
        .for_each(|part| report.add(part));
    report.not_seen.extend(present.blind_spots.iter().cloned());
    report
}
