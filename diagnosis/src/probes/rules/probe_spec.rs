//! The probe itself is wrong: it asks the wrong host, or names no port.

use probelight_proto::v1::{ForeignAnswer, ObjectRef, Pod, Probe};

use super::Case;
use crate::{finding::Finding, fixes, mentions, patch, spec, wire, words};

pub(super) fn named_port_missing(case: &Case) -> Option<Finding> {
    let container = case.spec().filter(|_| spec::names_missing_port(case.probe))?;
    let named = container.ports.iter().filter(|port| !port.name.is_empty());
    let declares = match words::list(named.map(|port| format!("\"{}\"", port.name))) {
        names if names.is_empty() => "no named port".into(),
        names => format!("only {names}"),
    };
    let summary = format!(
        "The {} names port \"{}\", but the container declares {declares}. The kubelet dials \
         nothing, and the probe neither passes nor fails.",
        case.name(),
        case.probe.port_name,
    );
    let fix = fixes::name_declared_port(case.pod, container, case.probe, &[]);
    Some(
        Finding::observed("named-port-missing", summary)
            .rules_out(["the application", "the network"])
            .fix(fix),
    )
}

/// The probe's `host` sent this dial somewhere other than the pod.
fn strays(case: &Case) -> bool {
    let Some(attempt) = case.attempt.filter(|_| !case.probe.host.is_empty()) else { return false };
    let dialled = spec::address(&attempt.dial.address);
    let dialled_node = attempt.evidence().is_some_and(|evidence| evidence.dialled_node)
        || spec::is_loopback(&attempt.dial.address);
    let dialled_pod = case.pod.addresses.iter().any(|address| spec::address(address) == dialled);
    !(dialled_pod || case.pod.host_network && dialled_node)
}

pub(super) fn host_mismatch(case: &Case) -> Option<Finding> {
    let attempt = case.attempt.filter(|_| strays(case))?;
    let dial = attempt.dial;
    let on_node = attempt.evidence()?.dialled_node || spec::is_loopback(&dial.address);
    let instead = if on_node { "the node".into() } else { dial.address.clone() };
    let summary = format!(
        "The {} sets host: {}, so the kubelet dials {instead}, not the pod.",
        case.name(),
        case.probe.host
    );
    let on_port: Vec<_> = attempt.open_listeners().filter(|open| open.port == dial.port).collect();
    if on_port.is_empty() {
        // The other rules would hold the pod's listeners against a dial that never came near it.
        return (!on_node || dial.connect_time.is_some()).then(|| {
            Finding::unknown(format!(
                "{summary} It fails there ({}), and why cannot be seen from here.",
                dial.verdict()
            ))
        });
    }
    let on_loopback = |address: &str| spec::address(address).is_some_and(|ip| ip.is_loopback());
    let fix = match case.spec() {
        Some(container) if !on_port.iter().all(|open| on_loopback(&open.address)) => {
            fixes::remove_probe_host(case.pod, container)
        }
        _ => fixes::advice(format!(
            "remove the host from the probes of {}, and make it listen on every address, not only \
             on its own loopback",
            case.place()
        )),
    };
    let finding = Finding::observed("probe-host-mismatch", summary);
    Some(finding.rules_out(["a wrong port", "slow start", "the network"]).fix(fix))
}

/// A second fault: mending only the listener would not help.
pub(super) fn note_stray_host(case: &Case, mut finding: Finding) -> Finding {
    if strays(case) && !matches!(finding.code, "probe-host-mismatch" | "unknown") {
        let host = &case.probe.host;
        finding.summary +=
            &format!(" The probe also sets host: {host}, which leads away from the pod.");
        let first = finding.fix.map(|fix| fix.summary + "; and ").unwrap_or_default();
        finding.fix = Some(fixes::advice(format!("{first}remove the host from its probes")));
    }
    finding
}

pub(crate) fn answered_by_other_process(
    pod: &Pod,
    container: &str,
    probe: &Probe,
    answer: &ForeignAnswer,
) -> Finding {
    let dial = answer.dial.clone().unwrap_or_default();
    let other = match &answer.answered_by {
        Some(listener) => match (&listener.pod, listener.process.as_str()) {
            (Some(owner), _) => mentions::of(&ObjectRef::new("Pod", &owner.namespace, &owner.name)),
            (None, "") => format!("another process on node {}", pod.node),
            (None, process) => format!("{process} on node {}", pod.node),
        },
        None => "something outside this pod".into(),
    };
    let why = match probe.host.as_str() {
        "" => String::new(),
        host => format!("it sets host: {host}, and "),
    };
    let summary = format!(
        "The {} probe passes, but says nothing about this container: {why}what answers on {} is {other}.",
        probe.kind().word(),
        dial.destination(),
    );
    let own = dial.evidence.iter().flat_map(|evidence| &evidence.listeners);
    let own: Vec<_> = own.filter(|listener| listener.closed.is_none()).collect();
    let listens = (!own.is_empty()).then(|| {
        format!(
            "the pod itself listens on {}",
            words::list(own.iter().map(|open| wire::endpoint(open)))
        )
    });
    let fix = match pod.container(container) {
        Some(spec) if !probe.host.is_empty() && !pod.host_network => {
            fixes::remove_probe_host(pod, spec)
        }
        _ => fixes::advice(format!(
            "give {} a port that is free on the node, and probe that",
            patch::place(pod, container)
        )),
    };
    Finding::observed("probe-answered-by-other-process", summary).facts(listens).fix(fix)
}
