//! Nothing listens on the probed port: not yet, no longer, or never.

use probelight_proto::{
    Duration,
    v1::{Fix, Listener, Outcome},
};

use super::Case;
use crate::{
    finding::{Confidence, Finding},
    fixes, spec,
    wire::{self, Attempt, cpu, listeners},
    words,
};

/// With no better knowledge, a start that was cut short is taken to need at least this.
const GUESSED_START: Duration = Duration::from_secs(60);

/// The dial, if it failed because the container has no listener for it.
fn shut<'a>(case: &Case<'a>) -> Option<&'a Attempt<'a>> {
    case.attempt.filter(|attempt| {
        listeners::found_port_shut(attempt) || proxy_found_port_shut(case, attempt)
    })
}

fn proxy_found_port_shut(case: &Case, attempt: &Attempt) -> bool {
    let mut all = attempt.evidence().into_iter().flat_map(|evidence| &evidence.listeners);
    spec::is_rewritten(case.probe)
        && attempt.dial.outcome() == Outcome::BadStatus
        && attempt.dial.status >= 500
        && attempt.sidecar().is_some()
        && !all.any(|listener| attempt.is_own(listener))
}

pub(super) fn never_listened(case: &Case) -> bool {
    shut(case).is_some() && !case.passed_before
}

/// The listener on the probed port that closed in this instance's life.
fn closed_listener<'a>(case: &Case<'a>) -> Option<&'a Listener> {
    let attempt = shut(case)?;
    let on_port = attempt.evidence()?.listeners.iter().filter(|any| any.port == attempt.dial.port);
    let in_this_life = |closed| case.at - case.age <= closed && closed <= case.at;
    on_port
        .filter(|listener| listener.closed.is_some_and(in_this_life))
        .max_by_key(|listener| listener.closed)
}

pub(super) fn listener_closed(case: &Case) -> Option<Finding> {
    let attempt = shut(case)?;
    let port = attempt.dial.port;
    let closed = closed_listener(case);
    let who = match closed.filter(|listener| !attempt.is_own(listener)) {
        Some(listener) => format!("Sidecar \"{}\"", listener.container),
        None => "The container".into(),
    };
    let summary =
        format!("{who} listened on port {port}, then closed it while the process lived on.");
    let mut finding = match closed {
        Some(_) => Finding::observed("listener-closed", summary),
        None if case.passed_before && attempt.dial.redirects == 0 => {
            Finding::inferred("listener-closed", summary)
        }
        None => return None,
    };
    if let Some((listener, when)) = closed.and_then(|listener| Some((listener, listener.closed?))) {
        finding.evidence.push(words::at(when, format!("closed {}", wire::endpoint(listener))));
    }
    let fix = fixes::advice(format!(
        "read the log of {} at the time the port closed; make the program exit when its server stops",
        case.place()
    ));
    Some(finding.rules_out(["a wrong port", "slow start", "the network"]).fix(fix))
}

/// The port closed because the container that served it ended.
pub(super) fn sidecar_went_down(case: &Case) -> Option<Finding> {
    let attempt = case.attempt.filter(|attempt| listeners::found_port_shut(attempt))?;
    let port = attempt.dial.port;
    let served = |name: &&&str| match closed_listener(case) {
        Some(closed) => closed.container == **name,
        // Once it has been restarted, its old listener is no longer listed.
        None => {
            case.passed_before
                || declares(case, name, port) && !declares(case, case.container, port)
        }
    };
    let sidecar = case.neighbours_down.iter().find(served)?;
    let summary = format!(
        "The {} goes to port {port}, which container \"{sidecar}\" served until it ended.",
        case.name()
    );
    let fix = fixes::advice(format!("fix container \"{sidecar}\" first: see its incident"));
    Some(Finding::inferred("not-listening", summary).rules_out(["the network"]).fix(fix))
}

fn declares(case: &Case, container: &str, port: u32) -> bool {
    case.pod.container(container).is_some_and(|spec| spec.ports.iter().any(|any| any.port == port))
}

pub(super) fn sidecar_not_listening(case: &Case) -> Option<Finding> {
    let attempt = case.attempt.filter(|attempt| listeners::found_port_shut(attempt))?;
    let port = attempt.dial.port;
    let declares = |name: &str| declares(case, name, port);
    let mut names = case.pod.containers.iter().map(|container| container.name.as_str());
    let who = match names.find(|name| declares(name)).filter(|_| !declares(case.container)) {
        Some(sidecar) => format!("container \"{sidecar}\""),
        None if spec::is_rewritten(case.probe) => "the mesh's proxy".into(),
        None => return None,
    };
    let summary = format!(
        "The {} goes to port {port}, which belongs to {who}, and that does not listen.",
        case.name()
    );
    let fix = fixes::advice(format!("find why {who} is not up in these pods"));
    Some(Finding::inferred("not-listening", summary).rules_out(["the network"]).fix(fix))
}

fn allow_start(case: &Case, needs: Duration) -> Fix {
    match case.spec() {
        Some(spec) => fixes::allow_start(case.pod, spec, case.probe, needs),
        None => fixes::advice(format!("give {} a startupProbe", case.place())),
    }
}

pub(super) fn known_slow_start(case: &Case) -> Option<Finding> {
    let port = shut(case)?.dial.port;
    let (confidence, who, needs) = match (case.listened_at, case.usual_start) {
        (Some(age), _) => (Confidence::Observed, "The container", age),
        (None, Some(usual)) if usual > case.age => {
            (Confidence::Inferred, "Another instance", usual)
        }
        _ => return None,
    };
    let summary = format!(
        "{who} took {needs} to open port {port}, but the {} allows only {}.",
        case.name(),
        allowed(case)
    );
    let finding = Finding::new("slow-start", confidence, summary);
    Some(finding.rules_out(["a wrong port", "the network"]).fix(allow_start(case, needs)))
}

fn allowed(case: &Case) -> Duration {
    let budget = Duration::from_secs(spec::budget_seconds(case.probe).into());
    // The first probe comes up to one period after the delay.
    case.age.min(budget + Duration::from_secs(case.probe.period_seconds.into()))
}

pub(super) fn busy_starting(case: &Case) -> Option<Finding> {
    let attempt = shut(case)?;
    let used = attempt.evidence()?.cpu.filter(cpu::is_busy)?;
    // A JVM opens its management port long before the main one. But a busy container that serves a
    // declared port, while the probed one is declared nowhere, has finished starting.
    let is_declared = declares(case, case.container, attempt.dial.port);
    let open = listeners::own_ports(attempt);
    if !open.is_empty() && (!is_declared || attempt.dial.redirects > 0) {
        return None;
    }
    let limit = case.spec().map(|spec| spec.cpu_limit_millis).filter(|_| cpu::is_throttled(&used));
    let summary = format!(
        "The container was still busy starting after {}, when the {} gave up: it had not opened \
         port {} yet.{}",
        allowed(case),
        case.name(),
        attempt.dial.port,
        limit
            .map(|limit| format!(" Its CPU limit of {limit}m slows the start."))
            .unwrap_or_default(),
    );
    let needs = (case.age + case.age + case.age).max(GUESSED_START);
    let finding =
        Finding::inferred("slow-start", summary).fact(cpu::describe_use(&used)).blind_spot(
            "No instance was seen to finish starting, so the time that it needs is a guess.",
        );
    Some(finding.rules_out(["the network"]).fix(allow_start(case, needs)))
}

pub(super) fn not_listening(case: &Case) -> Option<Finding> {
    let attempt = shut(case)?;
    let idle = attempt.evidence()?.cpu;
    let summary = format!(
        "The container runs but does not listen on {} after {}{}.",
        match attempt.sidecar() {
            None if !listeners::own_ports(attempt).is_empty() =>
                format!("port {}", attempt.dial.port),
            _ => "any port".into(),
        },
        case.age,
        if idle.is_some() { ", and it is idle rather than starting" } else { "" },
    );
    let usual = case.usual_start.map(|usual| format!("other instances listened within {usual}"));
    let fix = fixes::advice(format!(
        "check the logs of {} to see what it is waiting for, and check its command; if it serves no port, \
         remove the probe",
        case.place()
    ));
    let finding =
        Finding::observed("not-listening", summary).facts(cpu::describe(attempt)).facts(usual);
    Some(finding.rules_out(["the network"]).fix(fix))
}
