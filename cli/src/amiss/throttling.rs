//! Containers that their CPU limit holds back for much of the time.

use super::report::Report;
use crate::{cluster::Cluster, source::Present, target::is_name};

/// A start alone may be throttled for this many periods, of 100 ms each.
const FEWEST_PERIODS: f64 = 200.0;
const NOTABLE_SHARE: f64 = 0.5;

/// Looks at one pod, the oldest that has a limit.
pub(super) async fn find(cluster: &Cluster, present: &Present) -> Report {
    let mut pods = present
        .pods
        .iter()
        .rev()
        .filter(|facts| facts.state.phase == "Running")
        .map(|facts| &facts.pod);
    let limited = pods.find(|pod| {
        is_name(&pod.node) && pod.containers.iter().any(|spec| spec.cpu_limit_millis > 0)
    });
    let Some(pod) = limited else { return Report::default() };
    let metrics = match cluster.container_metrics(&pod.node).await {
        Ok(metrics) => metrics,
        Err(error) => {
            return Report::failed("Whether it is throttled, which takes nodes/proxy", &error);
        }
    };
    let mut report = Report::default();
    for spec in pod.containers.iter().filter(|spec| spec.cpu_limit_millis > 0) {
        let labels = [("namespace", &pod.namespace), ("pod", &pod.name), ("container", &spec.name)];
        let labels = labels.map(|(key, value)| format!("{key}=\"{value}\""));
        let [all, throttled] =
            ["container_cpu_cfs_periods_total", "container_cpu_cfs_throttled_periods_total"]
                .map(|name| counter(&metrics, name, &labels).unwrap_or(0.0));
        if throttled >= FEWEST_PERIODS && throttled >= all * NOTABLE_SHARE {
            let line = format!(
                "Container \"{}\" of pod {} has reached its CPU limit of {}m in {:.0}% of the periods in which it ran.",
                spec.name,
                pod.name,
                spec.cpu_limit_millis,
                100.0 * throttled / all.max(throttled)
            );
            report.note("Throttled", [line]);
        }
    }
    report
}

fn counter(metrics: &str, name: &str, labels: &[String]) -> Option<f64> {
    let mut series = metrics
        .lines()
        .filter_map(|line| line.strip_prefix(name)?.strip_prefix('{')?.rsplit_once("} "));
    let (_, value) = series
        .find(|(own, _)| labels.iter().all(|label| own.split(',').any(|each| each == label)))?;
    value.split(' ').next()?.parse().ok()
}
