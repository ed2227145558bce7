//! The dial was refused, and the pod's listeners say why.

use std::collections::BTreeSet;

use super::failed_dial::{self, FailedDial};
use crate::prelude::*;

/// It was refused, and it is known that nothing listened where it went.
pub(crate) fn found_port_shut(failed: &FailedDial) -> bool {
    (failed.dial.outcome() == Outcome::Refused || was_intercepted(failed))
        && failed.listeners_known()
        && failed.reached_listener().is_none_or(|listener| may_be_v6_only(failed, listener))
}

/// A gateway's error came from a port that nothing listens on: a mesh took the connection, and
/// was refused itself.
fn was_intercepted(failed: &FailedDial) -> bool {
    let dial = failed.dial;
    let mut listeners = failed.evidence().into_iter().flat_map(|evidence| &evidence.listeners);
    matches!(dial.status, 502..=504)
        && failed.pod.is_some_and(|pod| pod.addresses.contains(&dial.address) && !pod.host_network)
        && listeners.all(|listener| listener.port != dial.port)
        && failed.open_listeners().any(|listener| !failed.is_own(listener))
}

/// A listener on "::" that predates the agent does not say whether it takes IPv4.
fn may_be_v6_only(failed: &FailedDial, listener: &Listener) -> bool {
    listener.address == "::" && listener.v6_only.is_none() && !failed.dial.address.contains(':')
}

pub(crate) fn address_mismatch(failed: &FailedDial) -> Option<Finding> {
    let dial = failed.dial;
    let on_port: Vec<_> = failed.open_listeners().filter(|open| open.port == dial.port).collect();
    let first = on_port.first().filter(|_| found_port_shut(failed))?;
    let dials_v6 = dial.address.contains(':');
    let bound = list(on_port.iter().map(|listener| failed_dial::endpoint(listener)));
    let on_loopback = failed_dial::is_on_loopback(first);
    let which = match (on_loopback, first.address.contains(':'), dials_v6) {
        (true, ..) if spec::is_loopback(&dial.address) => "",
        (true, ..) => ", which is loopback",
        (_, true, false) => ", which takes no IPv4",
        (_, false, true) => ", which takes no IPv6",
        _ => "",
    };
    let summary = format!(
        "{} listens only on {bound}{which}, but {} dials {}.",
        words::capitalized(failed.answerer()),
        failed.dialer(),
        dial.destination(),
    );
    let wildcard = words::endpoint(if dials_v6 { "::" } else { "0.0.0.0" }, dial.port);
    let fix = match failed.patchable() {
        Some((pod, container, probe))
            if pod.host_network
                && probe.protocol() != Protocol::Grpc
                && spec::address(&first.address).is_some_and(|bound| !bound.is_unspecified()) =>
        {
            fixes::set_probe_host(pod, container, probe, &first.address)
        }
        _ => remedy(format!("make {} listen on {wildcard}", failed.place())),
    };
    let sure = failed.reached_listener().is_none();
    let confidence = if sure { Confidence::Observed } else { Confidence::Inferred };
    let finding = Finding::new(Code::ListenerAddressMismatch, confidence, summary);
    Some(finding.fix(fix))
}

/// The ports on which the container itself listens.
pub(crate) fn own_ports(failed: &FailedDial) -> BTreeSet<u32> {
    let own = failed.open_listeners().filter(|listener| failed.is_own(listener));
    own.map(|listener| listener.port).collect()
}

pub(crate) fn port_mismatch(failed: &FailedDial) -> Option<Finding> {
    let dial = failed.dial;
    let ports = own_ports(failed);
    let evidence = failed.evidence()?;
    let started = evidence.container_age.map(|age| failed.at - age);
    let in_this_life =
        |listener: &&Listener| listener.closed.is_none() || listener.closed >= started;
    let ever_on_port =
        evidence.listeners.iter().filter(in_this_life).any(|any| any.port == dial.port);
    if !found_port_shut(failed) || ports.is_empty() || ever_on_port {
        return None;
    }
    let declarer = failed.spec().filter(|it| spec::declares(it, dial.port));
    // An exporter opens its port long before the program that it watches.
    if declarer.is_some_and(|it| ports.iter().all(|port| spec::is_side_port(it, *port))) {
        return None;
    }
    let how = if dial.redirects > 0 { "is redirected to" } else { "goes to" };
    let summary = format!(
        "{} {how} port {}, where nothing listens. {} listens on {}.",
        words::capitalized(&failed.asker()),
        dial.port,
        words::capitalized(failed.answerer()),
        list(&ports),
    );
    let mut fix = match (failed.patchable(), meant_port(failed)) {
        (Some((pod, container, probe)), Some(port))
            if probe.host.is_empty() || pod.host_network =>
        {
            fixes::set_probe_port(pod, container, probe, port)
        }
        _ => remedy(format!(
            "point {} at {} {}, or make {} listen on {}",
            failed.asker(),
            if ports.len() == 1 { "port" } else { "the right one of" },
            list(&ports),
            failed.place(),
            dial.port
        )),
    };
    if declarer.is_some() && !fix.command.is_empty() {
        let doubt = format!(
            "It declares port {}: if it opens that later, it needs a startupProbe instead.",
            dial.port
        );
        fix = fixes::risking(&doubt, fix);
    }
    Some(Finding::observed(Code::PortMismatch, summary).fix(fix))
}

/// The one open port that the dial could have reached, or else the one of those that is declared.
fn meant_port(failed: &FailedDial) -> Option<u32> {
    let reachable = failed
        .open_listeners()
        .filter(|open| failed.is_own(open) && failed_dial::accepts(open, &failed.dial.address));
    let mut ports: BTreeSet<_> = reachable.map(|listener| listener.port).collect();
    if ports.len() > 1 {
        let container = failed.spec()?;
        ports.retain(|port| spec::declares(container, *port));
    }
    ports.first().copied().filter(|_| ports.len() == 1)
}
