//! The Service has no ready endpoint, and why.

use super::node;
use crate::{
    facts::{nodes::Absence, pods::StartFailure},
    families::hooks::{
        advice::exempt_own_pods,
        outages::{GRACE, Outage},
        view::{self, View},
    },
    prelude::*,
    window::Seen,
};

/// Kubernetes Events carry whole seconds.
const ROUNDING: Duration = Duration::from_secs(2);
/// A replacement may have been stuck for a while before the last good pod went.
const STUCK_BEFORE: Duration = Duration::from_secs(30 * 60);
const LONGEST_CYCLE: usize = 8;

type Stuck<'a> = (&'a ObjectRef, &'a Fact<Seen<StartFailure>>);

pub(super) fn explain(view: &View, outage: &Outage) -> Finding {
    let (from, to) = (outage.from, outage.to.unwrap_or(view.now));
    let workloads = view.target.workloads(from, to);
    // Restarting a backend that crashes blocks its new pods too, but the crash is still the cause.
    let has_pods = outage.last.what.endpoints.iter().any(|endpoint| !endpoint.terminating);
    node_is_away(view, outage)
        .or_else(|| has_pods.then(|| backend_fails(view, &workloads, outage)).flatten())
        .or_else(|| deadlock(view, from, to))
        .or_else(|| scaled_to_zero(view, outage.last))
        .or_else(|| backend_fails(view, &workloads, outage))
        .or_else(|| Some(stuck(view, latest_start_failure(view, &workloads, outage)?)))
        .or_else(|| selects_nothing(view, outage))
        // Once it is scaled up again, the outage goes on until the new pod is ready.
        .or_else(|| states(view, outage).find_map(|state| scaled_to_zero(view, state)))
        .unwrap_or_else(|| not_ready_yet(view, outage))
}

fn no_endpoints(view: &View, why: &str) -> Finding {
    Finding::observed(
        Code::NoReadyEndpoints,
        format!("{} has no ready endpoint: {why}", view.place()),
    )
}

/// Kubernetes takes the pods of a node that is not ready out of every Service.
fn node_is_away(view: &View, outage: &Outage) -> Option<Finding> {
    let before = view.endpoints_at(outage.from - Duration::from_nanos(1));
    let node = &before.iter().find(|endpoint| endpoint.ready)?.node;
    let (signal, absence) = view.facts.nodes.absence(node, outage.from)?;
    if absence != Absence::NotReady || signal.at > outage.from + ROUNDING {
        return None;
    }
    let finding = no_endpoints(view, &format!("node {node}, where its backend ran, is not ready."));
    node::blame(view, finding, node, outage.from)
}

/// The webhook's Service that keeps one of this subject's workloads from making pods.
fn blocker<'a>(
    view: &View<'a>,
    of: &Subject,
    from: Timestamp,
    to: Timestamp,
) -> Option<(Subject, &'a str, Stuck<'a>)> {
    let target = view.facts.targets.get(of)?;
    // While a pod exists, it may yet come up and let the others in.
    let had_no_pod = |failure: &&Fact<Seen<StartFailure>>| {
        let then = target.states.iter().rfind(|state| state.at <= failure.at + ROUNDING);
        then.is_none_or(|state| !state.what.workloads.iter().any(|workload| workload.has_pods))
    };
    let workloads = target.workloads(from, to);
    workloads.into_iter().find_map(|workload| {
        let start_failures =
            view.facts.pods.start_failures(workload).iter().rev().filter(had_no_pod);
        start_failures.filter(|failure| failure.at >= from - ROUNDING && failure.at <= to).find_map(
            |failure| {
                let StartFailure::NotCreated { message, webhook } = &failure.what.detail else {
                    return None;
                };
                let mut subjects = view.facts.hooks.subjects_named(webhook).into_iter();
                Some((
                    subjects.find(|subject| view::blames(message, subject))?,
                    webhook.as_str(),
                    (workload, failure),
                ))
            },
        )
    })
}

fn deadlock(view: &View, from: Timestamp, to: Timestamp) -> Option<Finding> {
    let mut cycle = vec![blocker(view, view.subject, from, to)?];
    while let Some((next, ..)) = cycle.last().filter(|(next, ..)| next != view.subject) {
        let link = blocker(view, next, from, to).filter(|_| cycle.len() < LONGEST_CYCLE)?;
        cycle.push(link);
    }
    let (blocking, webhook, (workload, failure)) = &cycle[0];
    let mut mentions = Mentions::default();
    let summary = if cycle.len() == 1 {
        format!(
            "Webhook \"{webhook}\" must admit the pods of {}, but those pods are what serves it. \
             With none running, none can be created.",
            object(workload)
        )
    } else {
        let links = cycle.iter().map(|(service, _, (workload, _))| {
            let service = subject::object(service);
            format!("the pods of {} wait for {}", mentions.name(workload), mentions.name(&service))
        });
        format!("Webhooks that have no pods block each other's: {}.", list(links))
    };
    let hooks = view
        .facts
        .hooks
        .hooks_named(webhook)
        .filter_map(|versions| versions.iter().rfind(|v| !v.what.deleted));
    let hooks: Vec<_> = hooks.filter(|hook| subject::of_hook(&hook.what) == *blocking).collect();
    let finding = Finding::observed(Code::WebhookDeadlock, summary)
        .fix(exempt_own_pods(&hooks, workload))
        .mentioning(mentions)
        .at(failure.at, format!("{} could not create a pod", object(workload)));
    let states = cycle.iter().filter_map(|(service, ..)| {
        view.facts.targets.get(service)?.states.iter().rfind(|state| state.at <= to)
    });
    let ids =
        cycle.iter().map(|(.., (_, failure))| &failure.id).chain(states.map(|state| &state.id));
    Some(finding.resting_on(ids.chain(hooks.iter().map(|hook| &hook.id))))
}

fn states<'a>(
    view: &View<'a>,
    outage: &Outage,
) -> impl Iterator<Item = &'a Fact<ServiceState>> + use<'a> {
    let span = outage.first.at..=outage.last.at;
    view.target.states.iter().filter(move |state| span.contains(&state.at))
}

fn scaled_to_zero(view: &View, state: &Fact<ServiceState>) -> Option<Finding> {
    let selected = &state.what.workloads;
    if selected.is_empty() || selected.iter().any(|workload| workload.replicas != Some(0)) {
        return None;
    }
    let workloads: Vec<_> =
        state.what.workloads.iter().filter_map(|w| w.workload.as_ref()).collect();
    let names = list(workloads.iter().map(|workload| object(workload)));
    let mut fix = advice(format!(
        "scale {names} up or, if it was stopped on purpose, delete the configuration that calls it"
    ));
    if let [only] = workloads[..] {
        fix = fixes::kubectl(
            fix.summary,
            &["-n", &only.namespace, "scale", &object(only), "--replicas=1"],
        );
    }
    let verb = if workloads.len() == 1 { "was" } else { "were" };
    Some(
        no_endpoints(view, &format!("{names} {verb} scaled to zero."))
            .fix(fix)
            .resting_on([&state.id]),
    )
}

fn backend_fails(view: &View, workloads: &[&ObjectRef], outage: &Outage) -> Option<Finding> {
    let cause =
        view.incidents.cause_among(workloads, outage.from, outage.to.unwrap_or(view.now))?;
    let workload = object(&subject::object(&cause.subject()));
    let how = if cause.draft().has_ended() { "are being restarted" } else { "fail their probes" };
    let finding =
        no_endpoints(view, &format!("the pods of {workload} {how} ({}).", cause.draft().code));
    let finding = finding.fix(advice(format!("fix {workload} first: see incident {}", cause.id())));
    Some(Finding { caused_by: cause.id().into(), ..finding })
}

fn latest_start_failure<'a>(
    view: &View<'a>,
    workloads: &[&'a ObjectRef],
    outage: &Outage,
) -> Option<Stuck<'a>> {
    let to = outage.to.unwrap_or(view.now);
    let became_ready = |failure: &Fact<Seen<StartFailure>>| {
        let states = view
            .target
            .states
            .iter()
            .filter(|state| state.at >= failure.at && state.at < outage.from);
        let mut ready =
            states.flat_map(|state| &state.what.endpoints).filter(|endpoint| endpoint.ready);
        ready
            .any(|endpoint| failure.what.pod.as_ref().is_none_or(|pod| pod.uid == endpoint.pod_uid))
    };
    let all = workloads.iter().flat_map(|&workload| {
        view.facts.pods.start_failures(workload).iter().map(move |failure| (workload, failure))
    });
    all.filter(|(_, failure)| {
        failure.at >= outage.from - STUCK_BEFORE && failure.at <= to && !became_ready(failure)
    })
    .filter(|(_, failure)| !is_blocked_by_itself(view, failure))
    .max_by_key(|(_, failure)| failure.at)
}

/// That follows from the outage, and cannot be its reason.
fn is_blocked_by_itself(view: &View, failure: &Fact<Seen<StartFailure>>) -> bool {
    matches!(&failure.what.detail, StartFailure::NotCreated { message, webhook }
        if view.target.hook_names.contains(webhook) && view::blames(message, view.subject))
}

fn stuck(view: &View, (workload, failure): Stuck) -> Finding {
    let (name, namespace) = (object(workload), &workload.namespace);
    let pod = failure.what.pod.as_ref();
    let mut caused_by = String::new();
    let (why, said, todo) = match &failure.what.detail {
        StartFailure::Unschedulable(message) => (
            format!("the pod of {name} cannot be scheduled."),
            format!("the scheduler said: {message}"),
            "add node capacity, or relax the pod's requests, affinity or node selector".into(),
        ),
        StartFailure::Waiting(reason) if reason.contains("Image") => {
            let image = pod
                .and_then(|pod| pod.container(&failure.what.container))
                .map_or("", |container| &container.image);
            (
                format!("image {image} of {name} cannot be pulled."),
                format!("the kubelet said: {reason}"),
                "correct the image's name, or the node's access to its registry".into(),
            )
        }
        StartFailure::Waiting(reason) => {
            let why =
                format!("container \"{}\" of {name} cannot be created.", failure.what.container);
            (
                why,
                format!("the kubelet said: {reason}"),
                "create the Secret, ConfigMap or setting that the pod's Events name".into(),
            )
        }
        StartFailure::CannotStart(message) => (
            format!("the pod of {name} cannot start."),
            format!("the kubelet said: {message}"),
            "fix the volume or network error that the kubelet reports".into(),
        ),
        StartFailure::NotCreated { message, webhook } => {
            let blocking = view.facts.hooks.subjects_named(webhook);
            let services: Vec<_> = blocking.iter().map(subject::object).collect();
            let cause = view.incidents.cause_among(
                &services.iter().collect::<Vec<_>>(),
                failure.at - ROUNDING,
                failure.at + ROUNDING,
            );
            caused_by = cause.map(|cause| cause.id().into()).unwrap_or_default();
            let by = if webhook.is_empty() {
                String::new()
            } else {
                format!(", since calls to webhook \"{webhook}\" fail")
            };
            (
                format!("{name} cannot create pods{by}."),
                format!("its controller said: {message}"),
                format!("fix the error that stops {name} from creating pods"),
            )
        }
    };
    let mut fix = advice(todo);
    if let Some(pod) = pod {
        fix = fixes::kubectl(
            fix.summary,
            &["-n", namespace, "describe", &format!("pod/{}", pod.name)],
        );
    }
    let mut finding = no_endpoints(view, &why).fix(fix);
    finding = finding.at(failure.at, said);
    Finding { caused_by, ..finding.resting_on([&failure.id]) }
}

fn selects_nothing(view: &View, outage: &Outage) -> Option<Finding> {
    let is_empty = |state: &&Fact<ServiceState>| {
        state.what.workloads.is_empty() && state.what.endpoints.iter().all(|it| it.terminating)
    };
    let empty = states(view, outage).filter(is_empty).last()?;
    // Once it is mended, the outage goes on until a pod is ready. An install begins the same way.
    let next = states(view, outage).find(|state| state.at > empty.at);
    if next.is_some_and(|it| it.what.selector == empty.what.selector && it.at - outage.from < GRACE)
    {
        return None;
    }
    let state = &empty.what;
    let selector = state.selector.iter().map(|(key, value)| format!("{key}={value}"));
    let selector = selector.collect::<Vec<_>>().join(",");
    let before = view.target.workloads(outage.from, outage.from);
    let (why, todo) = match &before[..] {
        _ if selector.is_empty() => (
            "it has no selector, and nothing fills its EndpointSlices.".into(),
            "give it a selector or an EndpointSlice",
        ),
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
    Some(no_endpoints(view, &why).fix(advice(todo)))
}

fn not_ready_yet(view: &View, outage: &Outage) -> Finding {
    let state = &outage.last.what;
    let why = match state.endpoints.iter().filter(|endpoint| !endpoint.terminating).count() {
        0 => "no pod of its backend is running.".into(),
        1 => "its one pod is not ready.".into(),
        pods => format!("none of its {pods} pods is ready."),
    };
    let mut fix = advice(
        "if they are only starting, run two replicas so that one is always ready; otherwise look at the pods",
    );
    let selector: Vec<_> =
        state.selector.iter().map(|(key, value)| format!("{key}={value}")).collect();
    fix = fixes::kubectl(
        fix.summary,
        &["-n", &view.subject.namespace, "describe", "pods", "-l", &selector.join(",")],
    );
    // An outage that was an incident before its backend was installed stays one.
    let installed = states(view, outage).find(|state| !state.what.workloads.is_empty());
    let may_pass = installed.is_none_or(|state| state.at - outage.from < GRACE);
    Finding { may_pass, ..no_endpoints(view, &why).fix(fix) }
}
