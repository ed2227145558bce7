//! A HorizontalPodAutoscaler that cannot do its work.

use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use probelight_facts::message;

use super::report::Report;
use crate::{cluster::Cluster, source::Present};

pub(super) async fn find(cluster: &Cluster, present: &Present) -> Report {
    let (object, mut report) = (&present.object, Report::default());
    if present.workload.as_ref().is_none_or(|workload| workload.replicas.is_none()) {
        return report;
    }
    let all: Vec<HorizontalPodAutoscaler> = match cluster.list_in(&object.namespace, "").await {
        Ok(all) => all,
        Err(error) => return Report::failed("Its autoscaler", &error),
    };
    for HorizontalPodAutoscaler { metadata, spec, status } in all {
        let Some(spec) = spec.filter(|spec| {
            (&spec.scale_target_ref.kind, &spec.scale_target_ref.name)
                == (&object.kind, &object.name)
        }) else {
            continue;
        };
        let name = metadata.name.unwrap_or_default();
        for condition in status.into_iter().flat_map(|status| status.conditions).flatten() {
            let words = message(&condition.message.unwrap_or_default());
            let what = match (&*condition.type_, &*condition.status, condition.reason.as_deref()) {
                ("AbleToScale" | "ScalingActive", "False", _) => "does not scale it".into(),
                ("ScalingLimited", "True", Some("TooManyReplicas")) => {
                    format!("is at its maxReplicas of {}", spec.max_replicas)
                }
                _ => continue,
            };
            report.note(
                "Autoscaler",
                [format!("HorizontalPodAutoscaler \"{name}\" {what}: {words}")],
            );
        }
    }
    report
}
