//! Kubernetes' warnings about the target and its pods that no rule reads.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Event;
use kube::api::ListParams;
use probelight_facts::{bears_on_incidents, event_time, kubernetes_event};
use probelight_proto::Duration;
use probelight_report::words;

use super::report::Report;
use crate::{cluster::Cluster, source::Present};

const MOST_SHOWN: usize = 3;
/// A controller that still fails says so again within this.
const RECENT: Duration = Duration::from_secs(20 * 60);

pub(super) async fn find(cluster: &Cluster, present: &Present) -> Report {
    let object = &present.object;
    let is_about_it = |event: &Event| {
        let about = &event.involved_object;
        let is_pod = present.pods.iter().any(|facts| about.uid.as_ref() == Some(&facts.pod.uid));
        is_pod
            || about.kind.as_ref() == Some(&object.kind)
                && about.name.as_ref() == Some(&object.name)
    };
    let warnings = ListParams::default().fields("type=Warning");
    let events: Vec<Event> = match cluster.select_in(&object.namespace, warnings).await {
        Ok(events) => events,
        Err(error) => return Report::failed("Its other Events", &error),
    };
    let mut latest = BTreeMap::new();
    for event in events.iter().filter(|event| is_about_it(event) && !bears_on_incidents(event)) {
        let is_our_own = event.reporting_component.as_deref() == Some("probelight");
        let Some(at) = event_time(event).filter(|at| present.time - *at < RECENT && !is_our_own)
        else {
            continue;
        };
        let said = kubernetes_event(event, None);
        let known = latest.entry(said.reason).or_default();
        *known = std::cmp::max(std::mem::take(known), (at, said.message));
    }
    let line = |(reason, (at, message))| {
        format!("{reason}, {} ago: {message}", words::span(present.time - at))
    };
    let mut report = Report::default();
    if !latest.is_empty() {
        report.note("Kubernetes", latest.into_iter().take(MOST_SHOWN).map(line));
    }
    report
}
