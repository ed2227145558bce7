//! The Service has no ready endpoint, and why.

use super::{
    deadlock::{self, Stuck},
    node,
};
use crate::{
    facts::nodes::Absence,
    families::hooks::{
        failure_signals::FailureSignal,
        service_faults::ServiceFault,
        view::{self, View},
    },
    incidents::Symptom,
    prelude::*,
    tracker::Policy,
    wiring::selector,
};

pub(super) fn explain(view: &View, outage: &ServiceFault) -> Finding {
    let (from, to) = (outage.from, outage.to.unwrap_or(view.now));
    let workloads = view.target.workloads(from, to);
    // Restarting a backend that crashes blocks its new pods too, but the crash is still the cause.
    let has_pods = outage.last.what.endpoints.iter().any(|endpoint| !endpoint.terminating);
    node_is_away(view, outage)
        .or_else(|| deadlock::of_other_objects(view, from, to))
        .or_else(|| has_pods.then(|| backend_fails(view, from, to)).flatten())
        .or_else(|| deadlock::of_pods(view, from, to))
        .or_else(|| scaled_to_zero(outage.last))
        .or_else(|| backend_fails(view, from, to))
        .or_else(|| {
            Some(cannot_create_pods(view, latest_failed_creation(view, &workloads, outage)?))
        })
        .or_else(|| selects_nothing(view, outage))
        // Once it is scaled up again, the outage goes on until the new pod is ready.
        .or_else(|| states(view, outage).find_map(scaled_to_zero))
        .unwrap_or_else(|| not_ready_yet(view, outage))
}

fn no_endpoints(view: &View, why: &str) -> Finding {
    Finding::observed(
        Code::NoReadyEndpoints,
        format!("{} has no ready endpoint: {why}", view.place()),
    )
}

/// A backend in a crash loop is ready for moments, and a snapshot may fall into one.
pub(super) fn only_in_words(view: &View, signal: &FailureSignal) -> Option<Finding> {
    signal.message().filter(|words| words.contains("no endpoints available"))?;
    let (from, to) = (signal.at() - Policy::OTHER.longest_hold, signal.at());
    let finding = failing_backend(view, from, to, "often has")?;
    Some(Finding { confidence: Confidence::Inferred, ..finding })
}

/// Kubernetes takes the pods of a node that is not ready out of every Service.
fn node_is_away(view: &View, outage: &ServiceFault) -> Option<Finding> {
    let before = view.endpoints_at(outage.from - Duration::from_nanos(1));
    let node = &before.iter().find(|endpoint| endpoint.ready)?.node;
    let (signal, absence) = view.facts.nodes.absence(node, outage.from)?;
    if absence != Absence::NotReady || signal.at > outage.from + times::KUBERNETES_PRECISION {
        return None;
    }
    let finding = no_endpoints(view, &format!("node {node}, where its backend ran, is not ready."));
    node::blame(view, finding, node, outage.from)
}

fn states<'a>(
    view: &View<'a>,
    outage: &ServiceFault,
) -> impl Iterator<Item = &'a Fact<ServiceState>> + use<'a> {
    let span = outage.first.at..=outage.last.at;
    view.target.states.iter().filter(move |state| span.contains(&state.at))
}

fn scaled_to_zero(state: &Fact<ServiceState>) -> Option<Finding> {
    if !selector::is_scaled_to_zero(&state.what) {
        return None;
    }
    let names = list(state.what.workloads.iter().flat_map(|state| &state.workload).map(object));
    let fix = remedy(format!(
        "scale {names} up or, if it was stopped on purpose, delete the configuration that calls it"
    ));
    // A hook's outage stays one incident while its reason changes, as when the new pod then fails.
    let finding = Finding { reason: None, ..selector::explain_scaled_to_zero(&state.what) };
    Some(finding.fix(selector::scaling_up(&state.what, fix)).resting_on([&state.id]))
}

fn backend_fails(view: &View, from: Timestamp, to: Timestamp) -> Option<Finding> {
    failing_backend(view, from, to, "has")
}

fn failing_backend(view: &View, from: Timestamp, to: Timestamp, has: &str) -> Option<Finding> {
    let cause = view.backend_incident(&view.target.workloads(from, to), from, to)?;
    let workload = object(&subject::object(&cause.subject()));
    let how = match cause.draft().symptom {
        Some(Symptom::NotStarted) => "do not start",
        Some(Symptom::PodsRemoved(..)) => "are removed",
        Some(Symptom::PodsNotMade) => "cannot be created",
        Some(Symptom::PodsLacking) => "are lacking",
        _ if cause.draft().has_ended() => "are being restarted",
        _ => "fail their probes",
    };
    let (place, code) = (view.place(), cause.draft().code);
    let finding = Finding::observed(
        Code::NoReadyEndpoints,
        format!("{place} {has} no ready endpoint: the pods of {workload} {how} ({code})."),
    );
    let finding =
        finding.fix(next_step(format!("fix {workload} first: see incident {}", cause.id())));
    Some(Finding { caused_by: cause.id().into(), ..finding })
}

fn latest_failed_creation<'a>(
    view: &View<'a>,
    workloads: &[&'a ObjectRef],
    outage: &ServiceFault,
) -> Option<Stuck<'a>> {
    let was_ready_since = |at: Timestamp| {
        let mut states =
            view.target.states.iter().filter(|state| (at..outage.from).contains(&state.at));
        states.any(|state| state.what.endpoints.iter().any(|endpoint| endpoint.ready))
    };
    // A refusal by its own webhook follows from the outage, and cannot be its reason.
    let is_own = |said: &KubernetesEvent| {
        view.target.hook_names.contains(&said.webhook) && view::blames(&said.message, view.subject)
    };
    // A replacement may have been stuck for a while before the last good pod went.
    let span = outage.from - crate::REPLAY_WINDOW..=outage.to.unwrap_or(view.now);
    let all = workloads.iter().flat_map(|&workload| {
        view.facts.pods.failed_creations(workload).iter().map(move |failure| (workload, failure))
    });
    all.filter(|(_, it)| span.contains(&it.at) && !was_ready_since(it.at) && !is_own(&it.what))
        .max_by_key(|(_, failure)| failure.at)
}

fn cannot_create_pods(view: &View, (workload, failure): Stuck) -> Finding {
    let (name, KubernetesEvent { message, webhook, .. }) = (object(workload), &failure.what);
    let services: Vec<_> =
        view.facts.hooks.subjects_named(webhook).iter().map(subject::object).collect();
    let (from, to) =
        (failure.at - times::KUBERNETES_PRECISION, failure.at + times::KUBERNETES_PRECISION);
    let cause = view.incidents.cause_among(&services.iter().collect::<Vec<_>>(), from, to);
    let by = if webhook.is_empty() {
        String::new()
    } else {
        format!(", since calls to webhook \"{webhook}\" fail")
    };
    let finding = no_endpoints(view, &format!("{name} cannot create pods{by}."))
        .fix(next_step(format!("fix the error that stops {name} from creating pods")))
        .at(failure.at, format!("its controller said: {message}"));
    let caused_by = cause.map(|cause| cause.id().into()).unwrap_or_default();
    Finding { caused_by, ..finding.resting_on([&failure.id]) }
}

fn selects_nothing(view: &View, outage: &ServiceFault) -> Option<Finding> {
    let empty =
        states(view, outage).filter(|state| selector::selects_nothing(&state.what)).last()?;
    // Once it is mended, the outage goes on until a pod is ready. An install begins the same way.
    let next = states(view, outage).find(|state| state.at > empty.at);
    if next.is_some_and(|it| {
        it.what.selector == empty.what.selector && it.at - outage.from < times::INSTALL
    }) {
        return None;
    }
    if empty.what.selector.is_empty() || !empty.what.nearly_selected.is_empty() {
        return Some(Finding { reason: None, ..selector::explain_nothing_selected(&empty.what) });
    }
    let selector = words::selector(&empty.what.selector);
    let before = view.target.workloads(outage.from, outage.from);
    let (why, todo) = match &before[..] {
        [] => (
            format!("its selector {selector} matches no pod and no workload."),
            "make the selector match the backend's labels, or install the backend",
        ),
        gone => (
            format!(
                "its selector {selector} matches no pod any more. It used to match {}.",
                list(gone.iter().map(|w| object(w)))
            ),
            "restore the backend or the selector or, if it was removed on purpose, delete the configuration that calls it",
        ),
    };
    Some(no_endpoints(view, &why).fix(remedy(todo)))
}

fn not_ready_yet(view: &View, outage: &ServiceFault) -> Finding {
    let state = &outage.last.what;
    let why = match state.endpoints.iter().filter(|endpoint| !endpoint.terminating).count() {
        0 => "no pod of its backend is running.".into(),
        1 => "its one pod is not ready.".into(),
        pods => format!("none of its {pods} pods is ready."),
    };
    // An empty selector would describe every pod of the namespace.
    let (kind, selector) = match words::selector(&state.selector) {
        own if own.is_empty() => {
            ("endpointslices", format!("kubernetes.io/service-name={}", view.subject.name))
        }
        own => ("pods", own),
    };
    let fix = fixes::kubectl(
        next_step(
            "if they are only starting, run two replicas so that one is always ready; otherwise look at the pods",
        ),
        &["-n", &view.subject.namespace, "describe", kind, "-l", &selector],
    );
    // An outage that was an incident before its backend was installed stays one.
    let installed = states(view, outage).find(|state| !state.what.workloads.is_empty());
    let may_pass = installed.is_none_or(|state| state.at - outage.from < times::INSTALL);
    Finding { may_pass, ..no_endpoints(view, &why).fix(fix) }
}
