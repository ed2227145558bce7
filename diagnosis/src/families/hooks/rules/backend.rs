//! The call reached a pod, and the pod is at fault or should not have been chosen.

use std::collections::BTreeSet;

use serde_json::json;

use super::{
    api_server_errors::{is_about_dialling, timed_out},
    node, service,
};
use crate::{
    facts::targets::*,
    families::hooks::{advice::patch_hooks, failure_signals::FailureSignal, view::View},
    hook_scope::is_admission,
    prelude::*,
    rules::{
        failed_dial::{FailedDial, is_on_loopback},
        listeners, peers,
        reading::{Onset, Reading},
    },
    tracker::Policy,
};

fn refused_by_pod(call: &Call) -> bool {
    call.what.outcome() == Outcome::Refused && call.what.refusal() != Refusal::LocalReject
}

/// Every listener that the pod is known to have had on the dialled port.
fn listeners_on_port<'a>(
    view: &View<'a>,
    call: &'a Call,
    pod_uid: &str,
) -> Vec<(&'a Listener, Option<&'a String>)> {
    let evidence = view.backend_side(call).and_then(|call| call.what.evidence.as_ref());
    let then = evidence
        .into_iter()
        .flat_map(|evidence| &evidence.listeners)
        .map(|listener| (listener, None));
    let changes =
        view.facts.pods.listeners(pod_uid).iter().map(|change| (&change.what, Some(&change.id)));
    changes.chain(then).filter(|(listener, _)| listener.port == backend_port(&call.what)).collect()
}

fn serves(view: &View, endpoint: &Endpoint, at: Timestamp) -> bool {
    view.check(&endpoint.address, at).is_some_and(|check| is_good(&check.what))
        || view.target.successes().any(|success| success.what.backend == endpoint.address)
}

pub(super) fn selector_too_wide(view: &View, call: &Call) -> Option<Finding> {
    let failing = view.endpoint(backend_address(&call.what), call.at)?;
    let stranger = failing.owner.as_ref()?;
    let does_not_serve = match call.what.outcome() {
        Outcome::Refused => listeners_on_port(view, call, &failing.pod_uid).is_empty(),
        Outcome::WrongProtocol => true,
        Outcome::TlsRejected => {
            view.check(&failing.address, call.at).is_some_and(|check| check.what.name_mismatch)
        }
        _ => false,
    };
    let endpoints = view.endpoints_at(call.at);
    let (its_own, others): (Vec<_>, Vec<_>) =
        endpoints.iter().partition(|e| e.owner.as_ref() == Some(stranger));
    let server = others.into_iter().find(|other| other.ready && serves(view, other, call.at))?;
    if !does_not_serve
        || its_own.iter().any(|sibling| serves(view, sibling, call.at))
        || may_still_open(view, call)
    {
        return None;
    }
    let (stranger_name, server_name) = (object(stranger), server.owner.as_ref().map(object)?);
    let summary = format!(
        "{} also selects the pods of {stranger_name}, which do not serve it on port {}. Calls that \
         land on them fail; those that land on {server_name} work.",
        view.place(),
        backend_port(&call.what),
    );
    let finding = Finding::observed(Code::SelectorTooWide, summary);
    let checks = [&server.address, &failing.address].map(|address| view.check(address, call.at));
    let still_selected =
        view.endpoints_at(view.now).iter().any(|e| e.ready && e.owner.as_ref() == Some(stranger));
    let finding = Finding {
        persists: still_selected,
        ..finding.fix(narrow_selector(view, call, server, &server_name))
    };
    let success = view.target.successes().find(|success| success.what.backend == server.address);
    Some(finding.resting_on(
        checks.into_iter().flatten().map(|check| &check.id).chain(success.map(|s| &s.id)),
    ))
}

fn narrow_selector(view: &View, call: &Call, server: &Endpoint, server_name: &str) -> Advice {
    let labels_of = |address: &str| {
        view.check(address, call.at)
            .and_then(|check| check.what.pod.as_ref())
            .map(|pod| &pod.labels)
    };
    let strangers =
        view.backend_side(call).and_then(|call| call.what.pod.as_ref()).map(|pod| &pod.labels);
    let telling = labels_of(&server.address)
        .zip(strangers.or(labels_of(backend_address(&call.what))))
        .and_then(|(own, other)| {
            // Labels that change with each rollout or pod would empty the Service at the next.
            let stable = |key: &str| {
                !["hash", "version", "pod-name", "index", "chart", "generation"]
                    .iter()
                    .any(|word| key.contains(word))
            };
            own.iter().find(|(key, value)| stable(key) && other.get(*key) != Some(value))
        });
    let Some((key, value)) = telling else {
        return remedy(format!(
            "add to the Service's selector a label that only the pods of {server_name} have"
        ));
    };
    let summary = format!(
        "add {key}={value} to the Service's selector, which only the pods of {server_name} have"
    );
    let (service, patch) =
        (format!("service/{}", view.subject.name), json!({"spec": {"selector": {key: value}}}));
    let fix = fixes::kubectl(
        remedy(summary),
        &["-n", &view.subject.namespace, "patch", &service, "-p", &patch.to_string()],
    );
    fixes::risking("The other pods lose every port of this Service.", fix)
}

/// The pod is so new that a shut port may only be one that it has yet to open.
fn may_still_open(view: &View, call: &Call) -> bool {
    let Some(seen) = view.backend_side(call).filter(|_| refused_by_pod(call)) else {
        return refused_by_pod(call) && view.now - call.at < times::EVIDENCE_DELAY;
    };
    let pod = seen.what.pod.as_ref();
    let age = seen.what.evidence.as_ref().and_then(|evidence| evidence.container_age);
    let Some(started) = age.map(|age| seen.at - age).or(pod.and_then(|pod| pod.created)) else {
        return false;
    };
    let mut declared =
        pod.into_iter().flat_map(|pod| &pod.containers).flat_map(|container| &container.ports);
    // A program may open its ports one after another. One that it declares gets longer.
    let opening = if declared.any(|declared| declared.port == seen.what.port) {
        times::ORDINARY_START
    } else {
        times::PORTS_SETTLE
    };
    // A pod that went away before it had the time says nothing about its ports.
    let is_gone = |at: Timestamp| {
        !view.endpoints_at(at).iter().any(|e| e.ready && e.address == seen.what.address)
    };
    let left_early = view
        .target
        .states
        .iter()
        .any(|state| state.at > seen.at && state.at < started + opening && is_gone(state.at));
    view.now - started < opening || left_early
}

/// The call went to the Service's only ready endpoint, which had closed its port.
pub(in crate::families::hooks) fn last_has_closed(view: &View, call: &Call) -> bool {
    let address = backend_address(&call.what);
    let is_last = view.endpoints_at(call.at).iter().all(|it| !it.ready || it.address == address);
    is_last
        && view.endpoint(address, call.at).is_some_and(|endpoint| {
            let listeners = listeners_on_port(view, call, &endpoint.pod_uid);
            listeners.iter().any(|(it, _)| it.closed.is_some_and(|closed| closed <= call.at))
        })
}

pub(super) fn ready_before_listening(view: &View, call: &Call) -> Option<Finding> {
    let endpoint =
        view.endpoint(backend_address(&call.what), call.at).filter(|_| refused_by_pod(call))?;
    let listeners = listeners_on_port(view, call, &endpoint.pod_uid);
    let (port, pod, start) = (backend_port(&call.what), &endpoint.pod, began(call));
    let closed = listeners
        .iter()
        .filter_map(|(l, id)| Some((l.closed.filter(|&closed| closed <= call.at)?, *id)))
        .max();
    let opened = listeners
        .iter()
        .filter_map(|(l, id)| Some((l.opened.filter(|&opened| opened > start)?, *id)))
        .min();
    let was_open = |listener: &Listener| {
        listener.opened.is_none_or(|opened| opened <= start) && listener.closed.is_none()
    };
    let open_then = listeners
        .iter()
        .any(|(l, _)| was_open(l) && closed.is_none_or(|(closed, _)| l.opened > Some(closed)));
    if open_then {
        return None;
    }
    let owner = endpoint
        .owner
        .clone()
        .unwrap_or_else(|| ObjectRef::new("Pod", &view.subject.namespace, pod));
    let probe = format!("give {} a readinessProbe on port {port} itself", object(&owner));
    let cause = view.backend_incident(&[&owner], start, call.at);
    let died = cause.filter(|it| it.draft().incident.pods.contains(pod) && it.draft().has_ended());
    let (summary, line, id, fix) = match (closed, opened) {
        (Some((closed, id)), _) if let Some(died) = died => (
            format!(
                "Pod {pod} went down ({}) while it was a ready endpoint, so calls to it were refused.",
                died.draft().code
            ),
            words::at(closed, format!("pod {pod} closed port {port}")),
            id,
            next_step(format!("fix {} first: see incident {}", object(&owner), died.id())),
        ),
        (Some((closed, id)), _) => (
            format!(
                "Pod {pod} closed port {port} while it was still a ready endpoint, so calls to it were refused."
            ),
            words::at(closed, format!("pod {pod} closed port {port}")),
            id,
            remedy(format!(
                "{probe}, and keep it listening for some seconds after SIGTERM (a preStop sleep does that)"
            )),
        ),
        (None, Some((opened, id))) if opened - call.at < times::LONGEST_START => (
            format!("Pod {pod} was Ready, and so got calls, before it listened on port {port}."),
            words::at(opened, format!("pod {pod} began to listen on port {port}")),
            id,
            remedy(probe),
        ),
        _ => return None,
    };
    let mut finding = Finding::observed(Code::ReadyBeforeListening, summary).fix(fix);
    finding.evidence.push(line);
    let caused_by = cause.map(|cause| cause.id().into()).unwrap_or_default();
    Some(Finding { caused_by, ..finding.resting_on(id) })
}

/// The rules that probes use, on the dialer's account of the call and the backend's of the pod.
pub(super) fn shared_rules(view: &View, call: &Call) -> Option<Finding> {
    let other_end = view.backend_side(call);
    let needs_other_end = matches!(call.what.outcome(), Outcome::Timeout | Outcome::Refused);
    if (other_end.is_none() && needs_other_end && view.now - call.at < times::EVIDENCE_DELAY)
        || node::awaits_heartbeat(view, &FailureSignal::Call(call))
    {
        return None;
    }
    let nearest = other_end.unwrap_or(call);
    let mut dial = Dial { protocol: Protocol::Https.into(), ..call.what.detail.clone() };
    if let Some(other_end) = other_end {
        dial.evidence.clone_from(&other_end.what.evidence);
        (dial.address, dial.port) = (other_end.what.address.clone(), other_end.what.port);
    }
    if is_received(&dial) {
        // What this end sent is the reply, which the rules would take for the request.
        (dial.dialer, dial.transmission) = (Dialer::ApiServer.into(), None);
    }
    let pod = other_end.and_then(|call| call.what.pod.as_ref());
    let policies = pod.map(|pod| view.facts.policies.selecting(pod, call.at)).unwrap_or_default();
    let names = policies.iter().map(|policy| policy.text.clone()).collect();
    let timeouts = timeouts_around(view, nearest);
    let readings: Vec<_> = timeouts.iter().filter_map(Reading::of_dial).collect();
    let awaited = pod.and_then(|pod| {
        let first_failure = readings.iter().map(|reading| reading.began).min()?;
        peers::awaited(pod, &readings, Onset { first_failure, last_pass: None })
    });
    let failed = FailedDial {
        pod,
        policies: names,
        awaited,
        ..FailedDial::new(&dial, nearest.at, &nearest.what.node)
    };
    let mut finding = crate::rules::explain_call(&failed)?;

    let check = view.check(backend_address(&call.what), call.at);
    match finding.code {
        Code::PortMismatch => {
            let candidates = other_webhook_ports(&failed);
            if may_still_open(view, call) || candidates.is_empty() {
                return None;
            }
            finding.summary = format!(
                "{} sends calls to port {} of its pods, where nothing listens. They listen on {}.",
                view.place(),
                dial.port,
                list(listeners::own_ports(&failed))
            )
            .into();
            // With several workloads behind it, the port may be right for the one that matters.
            if let ([only], [_]) = (&candidates[..], &view.target.workloads(call.at, call.at)[..]) {
                finding.fix =
                    service::set_target_port(view, call, dial.port, *only).or(finding.fix);
            }
        }
        // From one end alone, a lost part of the handshake looks like a backend that says nothing.
        Code::AppUnresponsive
            if view.counterpart(call).is_none()
                && dial.stage() == Stage::Tls
                && check.is_some_and(|check| check.what.result() == HandshakeResult::Served) =>
        {
            return None;
        }
        Code::AppUnresponsive if !finding.has_deep_reason() && dial.stage() != Stage::Tls => {
            let took = dial.evidence.as_ref().and_then(|evidence| evidence.late_answer);
            weigh_timeout(&mut finding, &view.hooks_during(began(call), began(call)), took);
        }
        _ => {}
    }
    let owner = view
        .endpoint(backend_address(&call.what), call.at)
        .and_then(|endpoint| endpoint.owner.as_ref());
    let cause = view.backend_incident(owner.as_slice(), began(call), call.at);
    let same = cause.filter(|cause| cause.draft().code == finding.code);
    let finding =
        Finding { caused_by: same.map(|cause| cause.id().into()).unwrap_or_default(), ..finding };
    Some(finding.resting_on(policies.iter().map(|policy| &policy.event_id).chain([&nearest.id])))
}

/// `took` is how long the backend was seen to need for a call that had been given up.
fn weigh_timeout(finding: &mut Finding, hooks: &[&Fact<Hook>], took: Option<Duration>) {
    const LONGEST_TIMEOUT: u32 = 30;
    let needs = took.map(|took| took.as_secs_f64().ceil() as u32);
    let seconds =
        needs.map_or(LONGEST_TIMEOUT, |needs| needs.saturating_mul(2).min(LONGEST_TIMEOUT));
    let is_short =
        |hook: &&Fact<Hook>| is_admission(&hook.what) && hook.what.timeout_seconds < seconds;
    let short: Vec<_> = hooks.iter().copied().filter(is_short).collect();
    let raise = patch_hooks(
        &short,
        format!("raise timeoutSeconds to {seconds}"),
        &json!({"timeoutSeconds": seconds}),
    );
    let raise = fixes::risking("Each request that the webhook covers may wait that long.", raise);
    match took {
        Some(took) => {
            finding.remark(format!("It answered one such call after {took}."));
            finding.reason = Some(Reason::SlowHandler);
            finding.fix = Some(match needs < Some(LONGEST_TIMEOUT) && !short.is_empty() {
                true => raise,
                false => remedy(format!(
                    "make its handler faster: the API server waits {LONGEST_TIMEOUT} s at most"
                )),
            });
        }
        None if finding.reason.is_none() && !short.is_empty() => {
            let summary = text![
                "read the backend's log, or take a stack dump, to see what its handler waits for; if it is merely slow, ",
                &raise.summary
            ];
            finding.fix = Some(Advice { summary, kind: FixKind::NextStep, ..raise });
        }
        None => {}
    }
}

/// This call, and a few others that timed out on the same backend with some connection waiting.
fn timeouts_around(view: &View, call: &Call) -> Vec<(Timestamp, Dial)> {
    let waits = |it: &Call| it.what.evidence.as_ref().is_some_and(|seen| !seen.waits.is_empty());
    let others = view.target.calls.iter().filter(|it| {
        waits(call) && waits(it) && it.id != call.id && it.what.address == call.what.address
    });
    let near = others.filter(|it| (it.at - call.at).abs() <= Policy::OTHER.longest_hold).take(3);
    [call].into_iter().chain(near).map(|it| (it.at, it.what.detail.clone())).collect()
}

/// A port on loopback, for metrics, or probed without TLS is not where the webhook has moved to.
fn other_webhook_ports(failed: &FailedDial) -> Vec<u32> {
    let containers = failed.pod.into_iter().flat_map(|pod| &pod.containers);
    let probes = containers.clone().flat_map(|container| &container.probes);
    let plain = probes.filter(|probe| matches!(probe.protocol(), Protocol::Http | Protocol::Grpc));
    let candidates = failed.open_listeners().filter(|open| {
        !is_on_loopback(open)
            && plain.clone().all(|probe| probe.port != open.port)
            && !containers.clone().any(|container| spec::is_side_port(container, open.port))
    });
    candidates.map(|open| open.port).collect::<BTreeSet<_>>().into_iter().collect()
}

/// An aggregated API's checks time out on a connection whose packets still get through.
pub(super) fn api_hangs(view: &View, signal: &FailureSignal) -> Option<Finding> {
    let FailureSignal::Check { at, message, .. } = *signal else { return None };
    if !timed_out(view, signal) || is_about_dialling(message) {
        return None;
    }
    // The API server's agent reports a request that is not acknowledged, and has reported none.
    let success = view.last_success(at, |success| success.is_dialled)?;
    let check = view.check(&success.what.backend, at)?;
    let containers = &check.what.pod.as_ref()?.containers;
    let may_be_throttled = containers.iter().any(|container| container.cpu_limit_millis > 0);
    let summary = format!(
        "The API server is connected to {}, but its backend does not answer the availability check \
         in time.",
        view.place()
    );
    let finding = match may_be_throttled {
        true => Finding::unknown(summary + " Its handler may hang, or its CPU limit hold it back."),
        false => Finding::inferred(Code::AppUnresponsive, summary),
    };
    let finding = finding
        .blind_spot("HTTP/2 hides single requests, so the backend's use of the CPU was not read.")
        .fix(next_step(
            "read the backend's log, and take a stack dump to see what discovery waits for",
        ));
    Some(finding.resting_on([&success.id, &check.id]))
}
