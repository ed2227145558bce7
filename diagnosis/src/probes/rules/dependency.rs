//! The container fails because something that it needs does not take its connections.
//!
//! Many programs dial a collector that is not there, all their lives and to no effect. So a failed
//! connection counts only if it goes with the failure.

use probelight_proto::{
    Duration, Timestamp,
    v1::{Exit, OutboundFailure, Outcome, Stage},
};

use super::{Case, silence, status};
use crate::{finding::Finding, fixes, mentions, probes::log_line, spec, words};

const SLACK: Duration = Duration::from_secs(5);
/// A program that gives up on a connection exits within this.
const EXIT_DELAY: Duration = Duration::from_secs(2);
/// With no log to confirm it, the exit must follow as closely as this.
const SILENT_EXIT_DELAY: Duration = Duration::from_millis(250);
/// A failure inside a probe as quick as this is the handler's own doing.
const QUICK_PROBE: Duration = Duration::from_millis(200);

/// The usual ports of OTLP, Datadog, Zipkin and Jaeger. Programs run on without those, so timing
/// alone does not convict one.
const COLLECTOR_PORTS: [u32; 6] = [4317, 4318, 8126, 9411, 14250, 14268];

fn hangs(peer: &OutboundFailure) -> bool {
    matches!(peer.error.as_str(), "timeout" | "abandoned")
}

pub(super) fn fails_probe(case: &Case) -> Option<Finding> {
    // The kernel answers a SYN whatever the program is waiting for.
    let timed_out = case.attempt.is_some_and(|attempt| {
        attempt.dial.outcome() == Outcome::Timeout && attempt.dial.stage() != Stage::Connect
    });
    let says_unhealthy = status::http_status(case).is_some_and(|status| status >= 500)
        || case.said.is_some_and(|said| said.contains("NOT_SERVING"));
    if !(timed_out || says_unhealthy || silence::never_listened(case)) {
        return None;
    }
    let period = Duration::from_secs(case.probe.period_seconds.into());
    let goes_with_it = |peer: &&OutboundFailure| {
        let (first, last) =
            (peer.first_time.unwrap_or_default(), peer.last_time.unwrap_or_default());
        let in_step = case.attempt.is_some_and(|attempt| {
            says_unhealthy
                && attempt.at - attempt.began() <= QUICK_PROBE
                && (attempt.began()..=attempt.at).contains(&last)
        });
        let began_together = match case.passed_before {
            true => first >= case.began - period - SLACK,
            // A refusal is instant, so from the very start it is no reason to hang.
            false => !timed_out || hangs(peer),
        };
        let goes_on = peer.count > 1 || hangs(peer);
        let is_needed = !COLLECTOR_PORTS.contains(&peer.port);
        in_step || (is_needed && began_together && goes_on && last >= case.at - period - SLACK)
    };
    let evidence =
        case.attempt.and_then(|attempt| attempt.evidence()).into_iter().chain(case.at_exit);
    let mut peers = evidence.flat_map(|evidence| &evidence.outbound).filter(|peer| !peer.recovered);
    let peer = peers.find(|peer| goes_with_it(peer) && !is_the_pod_itself(case, peer))?;
    let so = match status::http_status(case) {
        Some(status) => format!("it answers its {} with status {status}", case.name()),
        None if timed_out => format!("its {} times out", case.name()),
        None if says_unhealthy => format!("it tells its {} that it is not serving", case.name()),
        None => "it never starts to listen".into(),
    };
    Some(blame(peer, &so))
}

/// The start was long because of the wait, and ended with it.
pub(super) fn held_up_start(case: &Case) -> Option<Finding> {
    let attempt = case.attempt.filter(|_| case.waited_for_peer && silence::never_listened(case))?;
    let peers = attempt.evidence()?.outbound.iter().filter(|peer| !is_the_pod_itself(case, peer));
    let peer = peers
        .max_by_key(|peer| (peer.recovered, !COLLECTOR_PORTS.contains(&peer.port), peer.count))?;
    Some(blame(peer, "it does not listen until one succeeds"))
}

/// As when an exec probe runs curl, or "localhost" is refused on ::1 and taken on 127.0.0.1.
fn is_the_pod_itself(case: &Case, peer: &OutboundFailure) -> bool {
    let is_here = spec::is_loopback(&peer.address) || case.pod.addresses.contains(&peer.address);
    let is_open =
        case.attempt.is_some_and(|it| it.open_listeners().any(|open| open.port == peer.port));
    is_here && (peer.port == case.probe.port || is_open)
}

/// A program that waits for a peer may have opened its metrics port, and only that.
pub(super) fn keeps_declared_port_closed(case: &Case) -> Option<Finding> {
    let is_declared = case.spec()?.ports.iter().any(|declared| declared.port == case.probe.port);
    crate::wire::listeners::port_mismatch(case.attempt?).filter(|_| is_declared)?;
    fails_probe(case)
}

pub(super) fn ends_container(exit: &Exit, at: Timestamp) -> Option<Finding> {
    let peers = exit.evidence.iter().flat_map(|evidence| &evidence.outbound);
    let key_line = log_line::most_telling(&exit.log_lines);
    let mut peers = peers.filter(|peer| !peer.recovered && exit.exit_code != 0);
    let peer = peers.find(|peer| {
        let delay = at - peer.last_time.unwrap_or_default();
        let is_named = key_line.is_some_and(|line| log_line::names_port(line, peer.port));
        if COLLECTOR_PORTS.contains(&peer.port) && !is_named {
            return false;
        }
        match key_line.filter(|line| log_line::reports_error(line)) {
            Some(line) => delay <= EXIT_DELAY && log_line::blames_connection(line, peer),
            // An abandoned connection ends with the process, whatever ended that.
            None => delay <= SILENT_EXIT_DELAY && peer.error != "abandoned",
        }
    })?;
    Some(blame(peer, &format!("it exits with code {}", exit.exit_code)))
}

/// "Service db/postgres (10.96.0.9:5432)".
pub(super) fn name(peer: &OutboundFailure) -> String {
    let endpoint = words::endpoint(&peer.address, peer.port);
    match peer.service.as_ref().or(peer.workload.as_ref()) {
        Some(object) => format!("{} ({endpoint})", mentions::of(object)),
        None => endpoint,
    }
}

pub(super) fn fate(peer: &OutboundFailure) -> &'static str {
    match peer.error.as_str() {
        "refused" => "refused",
        "unreachable" => "without a route",
        _ => "unanswered",
    }
}

fn blame(peer: &OutboundFailure, so: &str) -> Finding {
    let (name, fate) = (name(peer), fate(peer));
    let summary = format!("The container's connections to {name} are {fate}, and {so}.");
    let fix = fixes::advice(format!(
        "restore {name}, or correct its address; a restart does not help, so keep it out of \
         liveness checks and retry at start"
    ));
    let mut finding = Finding::inferred("dependency-unreachable", summary).fix(fix);
    let line = format!("container -> {name}: {fate} ({})", words::times(peer.count.into()));
    finding.evidence.push(words::at(peer.last_time.unwrap_or_default(), line));
    finding.peer = Some(Box::new(peer.clone()));
    finding
}
