//! The nodes on which a DaemonSet makes no pod. Kubernetes says nothing of them.

use std::collections::BTreeMap;

use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::Node};
use kube::Resource as _;
use probelight_facts::{message, why_left_out};
use probelight_report::words;

use super::report::Report;
use crate::{
    cluster::{ApiError, Cluster},
    source::Present,
};

const MOST_SHOWN: usize = 3;

pub(super) async fn find(cluster: &Cluster, present: &Present) -> Report {
    if present.object.kind != "DaemonSet" {
        return Report::default();
    }
    let mut report = Report::default();
    match read(cluster, present).await {
        Ok(lines) if lines.is_empty() => {}
        Ok(lines) => {
            report.note("Left out", lines);
            report.note("To run there", ["Change that in its template, or on those nodes.".into()]);
        }
        Err(error) => return Report::failed("The nodes that it leaves out", &error),
    }
    report
}

async fn read(cluster: &Cluster, present: &Present) -> Result<Vec<String>, ApiError> {
    let all = DaemonSet::url_path(&(), Some(&present.object.namespace));
    let own: DaemonSet = cluster.get(&format!("{all}/{}", present.object.name)).await?;
    let spec = own.spec.and_then(|spec| spec.template.spec).unwrap_or_default();
    let mut by_cause = BTreeMap::<_, Vec<_>>::new();
    for node in cluster.list_in::<Node>("", "").await? {
        if let Some(why) = why_left_out(&spec, &node) {
            by_cause.entry(why).or_default().extend(node.metadata.name);
        }
    }
    let line = |(why, nodes): (String, Vec<String>)| {
        format!("{}: {}", words::list(&nodes, MOST_SHOWN), message(&why))
    };
    Ok(by_cause.into_iter().take(MOST_SHOWN).map(line).collect())
}
