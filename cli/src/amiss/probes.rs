//! Probes that fail below their threshold, and connections that fail.

use std::collections::BTreeMap;

use probelight_proto::{
    Duration,
    v1::{Event, Expectation, ProbeKind, event::Detail},
};
use probelight_report::{event, words};

use super::report::Report;
use crate::source::Present;

const LATELY: Duration = Duration::from_secs(10 * 60);
const MOST_SHOWN: usize = 4;

pub(super) fn find(present: &Present, seen: &[Event]) -> Report {
    let is_of_a_pod = |event: &&Event| {
        let mut pods = present.pods.iter().filter(|facts| facts.pod.terminating_since.is_none());
        event.at() + LATELY >= present.time
            && pods.any(|facts| event.pod.iter().any(|pod| pod.uid == facts.pod.uid))
    };
    let mut report = Report::default();
    // The agent's account of a probe takes the place of the kubelet's.
    let mut failures = BTreeMap::new();
    for event in present.events.iter().chain(seen).filter(is_of_a_pod) {
        if let Some((kind, words)) = failed_probe(event, present, seen) {
            let threshold = event
                .container_spec()
                .and_then(|spec| spec.probe(kind))
                .map(|probe| probe.failure_threshold);
            let threshold = threshold
                .map(|number| format!("; its failureThreshold is {number}"))
                .unwrap_or_default();
            let ago = words::span(present.time - event.at());
            failures.insert(
                (&event.container, kind),
                format!("{ago} ago, container \"{}\": {words}{threshold}", event.container),
            );
        }
    }
    if !failures.is_empty() {
        report.note("Probes", failures.into_values().take(MOST_SHOWN));
    }

    let mut peers = BTreeMap::new();
    for failure in seen
        .iter()
        .filter(is_of_a_pod)
        .filter_map(Event::evidence)
        .flat_map(|evidence| &evidence.outbound)
    {
        peers.insert(words::endpoint(&failure.address, failure.port), failure);
    }
    peers.retain(|_, failure| !failure.recovered);
    let lines = peers.iter().take(MOST_SHOWN).map(|(address, failure)| {
        let name = failure.service.as_ref().or(failure.workload.as_ref());
        let name = name.map(|object| format!(" ({})", words::object(object))).unwrap_or_default();
        let ago = words::span(present.time - failure.last_time.unwrap_or(present.time));
        format!(
            "{} to {address}{name} failed ({}), the last that was reported {ago} ago",
            words::count(failure.count, "connection"),
            failure.error
        )
    });
    if !peers.is_empty() {
        report.note("Connections", lines);
    }
    report
}

/// Leaves out the failures of a start that has since succeeded.
fn failed_probe(event: &Event, present: &Present, seen: &[Event]) -> Option<(ProbeKind, String)> {
    let uid = &event.pod.as_ref()?.uid;
    let is_of_its_pod = |other: &&Event| other.pod.as_ref().is_some_and(|pod| pod.uid == *uid);
    match event.detail.as_ref()? {
        Detail::Dial(dial) => {
            let kind = dial.probes().next()?;
            let passed_since = seen.iter().filter(is_of_its_pod).any(|later| {
                let passed = matches!(&later.detail, Some(Detail::Recovery(_)));
                passed
                    && later.at() >= event.at()
                    && later.any_dial().is_some_and(|pass| pass.probes == dial.probes)
            });
            let words = event::describe(event);
            let words = words.trim_end_matches(" [expected: starting]");
            (dial.expected() == Expectation::Unspecified || !passed_since)
                .then(|| (kind, words.into()))
        }
        Detail::KubernetesEvent(said) if said.reason == "Unhealthy" => {
            let mut states = present.events.iter().filter(is_of_its_pod);
            let ready_since = states.rfind(
                |state| matches!(&state.detail, Some(Detail::PodState(state)) if state.ready),
            );
            let is_of_start =
                ready_since.is_some_and(|ready| event.at() <= ready.at() + Duration::from_secs(1));
            (!is_of_start).then(|| {
                (
                    said.probe(),
                    format!("{} (the kubelet counts {})", said.message.trim(), said.count),
                )
            })
        }
        _ => None,
    }
}
