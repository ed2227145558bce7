//! The probe goes to a sidecar or runs a command, and it is their connection to the container that fails.

use std::collections::BTreeSet;

use probelight_proto::evidence::connect_error;
use serde_json::json;

use super::{cpu, failing_probe::FailingProbe};
use crate::prelude::*;

/// The times of the kubelet's Events are cut to the second.
const SLACK: Duration = Duration::from_secs(2);

const LONGEST_START: Duration = Duration::from_secs(300);

/// Its connections are the container's, so they are told apart by coming as often as the probe.
pub(super) fn exec_dials_closed_port(failing: &FailingProbe) -> Option<Finding> {
    let seen = failing
        .at_exit
        .filter(|it| it.listeners_known && failing.probe.protocol() == Protocol::Exec)?;
    let period = Duration::from_secs(failing.probe.period_seconds.into());
    let dialled = seen.outbound.iter().find(|peer| {
        let (first, last) =
            (peer.first_time.unwrap_or_default(), peer.last_time.unwrap_or_default());
        let probes = (last - first).as_secs_f64() / period.as_secs_f64() + 1.0;
        (spec::is_loopback(&peer.address) || failing.pod.addresses.contains(&peer.address))
            && peer.error == connect_error::REFUSED
            && (first - failing.began).abs() <= SLACK
            && peer.count >= failing.probe.failure_threshold.max(2)
            && (f64::from(peer.count) - probes).abs() <= 1.0
            && seen.listeners.iter().all(|listener| listener.port != peer.port)
            && !failing.pod.containers.iter().any(|container| spec::declares(container, peer.port))
    })?;
    let own = seen.listeners.iter().filter(|listener| listener.container == failing.container);
    let ports: BTreeSet<_> = own.map(|listener| listener.port).collect();
    // A JVM opens its management port long before the main one.
    let spec = failing.spec()?;
    let has_started =
        ports.iter().any(|port| spec::declares(spec, *port) && !spec::is_side_port(spec, *port));
    let (code, open) =
        (if has_started { Code::PortMismatch } else { Code::ExecProbeFailed }, list(ports));
    let summary = format!(
        "The {}'s command dials port {}, where nothing listens. The container listens on {open}.",
        failing.name(),
        dialled.port
    );
    let fix = advice(format!(
        "change the port in the command of the {} of {}; if the program opens that port later, it needs a startupProbe",
        failing.name(),
        failing.place()
    ));
    (!open.is_empty()).then(|| Finding::inferred(code, summary).fix(fix))
}

/// A proxy takes the probe's connection at once, so a slow start behind it is never a refusal.
pub(super) fn busy_behind_sidecar(failing: &FailingProbe) -> Option<Finding> {
    let failed = failing.dial.filter(|it| !failing.passed_before && it.listeners_known())?;
    let (sidecar, evidence) = (failed.sidecar()?, failed.evidence()?);
    let has_no_backend =
        failed.dial.outcome() == Outcome::Reset || matches!(failed.dial.status, 502..=504);
    let has_listened = evidence.listeners.iter().any(|listener| failed.is_own(listener));
    // A backend on a Unix socket never opens a port, and declares none.
    let is_due = failing.age <= LONGEST_START && !failing.spec()?.ports.is_empty();
    let used = evidence
        .cpu
        .filter(|cpu| cpu::is_busy(cpu) && has_no_backend && !has_listened && is_due)?;
    let summary = format!(
        "The container was still busy starting after {}, and had opened no port, so sidecar \"{sidecar}\" had nothing to pass the {} on to.",
        failing.age,
        failing.name()
    );
    // A startupProbe that only connects would be passed by the sidecar.
    let (field, delay) = (spec::field(failing.probe.kind()), (failing.age.seconds * 3).max(60));
    let todo = format!("set {field}.initialDelaySeconds to {delay} in {}", failing.place());
    let finding =
        Finding::inferred(Code::SlowStart, summary).fact(cpu::describe_use(&used)).blind_spot(
            "No instance was seen to finish starting, so the time that it needs is a guess.",
        );
    Some(finding.fix(patch::fix(
        failing.pod,
        failing.container,
        todo,
        json!({field: {"initialDelaySeconds": delay}}),
    )))
}
