//! PodDisruptionBudgets that let no pod be evicted, and why they have no room.

use k8s_openapi::{
    api::policy::v1::PodDisruptionBudget as Budget, apimachinery::pkg::util::intstr::IntOrString,
};
use probelight_facts::{Selector, message};
use probelight_report::words;

use super::report::Report;
use crate::{cluster::Cluster, source::Present};

const MOST_SHOWN: usize = 5;

/// Those that select a pod of the target.
pub async fn of_pods(cluster: &Cluster, present: &Present) -> Report {
    let Some(newest) = present.pods.first().map(|facts| &facts.pod) else {
        return Report::default();
    };
    let mut budgets: Vec<Budget> = match cluster.list_in(&newest.namespace, "").await {
        Ok(budgets) => budgets,
        Err(error) => return Report::failed("Its disruption budgets", &error),
    };
    budgets.retain(|budget| {
        let selector = budget.spec.as_ref().and_then(|spec| spec.selector.as_ref());
        selector.is_some() && Selector::from(selector).matches(&newest.labels)
    });
    let mut report = describe(&budgets);
    if budgets.len() > 1 {
        let names: Vec<_> =
            budgets.iter().filter_map(|budget| budget.metadata.name.as_ref()).collect();
        let line = format!(
            "PodDisruptionBudgets {} all select pod {}, and the API server evicts no pod that has more than one. Keep one of them.",
            words::list(&names, MOST_SHOWN),
            newest.name
        );
        report.note("Budget", [line]);
    }
    report
}

/// Those of a namespace, or of all if it is empty. With a name, only that one. `None` if there is none.
pub async fn within(cluster: &Cluster, namespace: &str, name: Option<&str>) -> Option<Report> {
    let mut budgets: Vec<Budget> = match cluster.list_in(namespace, "").await {
        Ok(budgets) => budgets,
        Err(error) => return Some(Report::failed("The disruption budgets", &error)),
    };
    budgets.retain(|budget| name.is_none() || budget.metadata.name.as_deref() == name);
    (!budgets.is_empty()).then(|| describe(&budgets))
}

fn describe(budgets: &[Budget]) -> Report {
    let mut report = Report::default();
    budgets
        .iter()
        .filter_map(why_no_room)
        .take(MOST_SHOWN)
        .for_each(|lines| report.note("Budget", lines));
    report
}

/// Why, and what would make room. `None` if it has room, or selects no pod.
fn why_no_room(Budget { metadata, spec, status }: &Budget) -> Option<[String; 2]> {
    let (spec, status) =
        spec.as_ref().zip(status.as_ref()).filter(|(_, status)| status.disruptions_allowed == 0)?;
    let name = words::qualified(metadata.namespace.as_deref()?, metadata.name.as_deref()?);
    let start = format!("PodDisruptionBudget {name} lets no ready pod be evicted");
    let mut conditions = status.conditions.iter().flatten();
    if let Some(failure) = conditions.find(|condition| condition.reason == "SyncFailed") {
        let fix = "For pods with no workload that can be scaled, it needs a whole number as minAvailable.";
        return Some([
            format!("{start}, since its controller fails: {}.", message(&failure.message)),
            fix.into(),
        ]);
    }
    let (all, ready, needed) =
        (status.expected_pods, status.current_healthy, status.desired_healthy);
    let amount = |value: &IntOrString| match value {
        IntOrString::Int(number) => number.to_string(),
        IntOrString::String(share) => share.clone(),
    };
    let rule = match (&spec.min_available, &spec.max_unavailable) {
        (Some(least), _) => format!("minAvailable: {}", amount(least)),
        (_, Some(most)) => format!("maxUnavailable: {}", amount(most)),
        _ => return None,
    };
    let why = format!(
        "{start}: with {rule} it needs {needed} ready, and {ready} of its {} {}.",
        words::count(all.unsigned_abs(), "pod"),
        if ready == 1 { "is" } else { "are" }
    );
    let fix = match needed >= all {
        true => {
            "It has no room even when all are ready, so it blocks every drain. Let it allow one pod to be away, as with maxUnavailable: 1."
        }
        false => "It has room again once more of its pods are ready.",
    };
    (all > 0).then(|| [why, fix.into()])
}
