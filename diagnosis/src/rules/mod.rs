//! Why a dial or a probe failed, and why a container ended by itself.
//!
//! A rule is a function from facts to a finding, or to `None` if the evidence does not show its
//! cause. The first rule that applies gives the cause, so the order of [`TIERS`] is the one place
//! where two causes of a failure are weighed against each other.

pub(crate) mod cpu;
pub(crate) mod dependency;
pub(crate) mod end;
pub(crate) mod exclusions;
pub(crate) mod exec;
pub(crate) mod exits;
pub(crate) mod failed_dial;
pub(crate) mod failing_probe;
pub(crate) mod inner_dial;
pub(crate) mod listeners;
pub(crate) mod log_line;
pub(crate) mod memory;
mod network;
mod not_listening;
mod overloaded;
pub(crate) mod peers;
pub(crate) mod probe_spec;
pub(crate) mod reading;
pub(crate) mod reasons;
pub(crate) mod reply;
pub(crate) mod seen;
mod status;
mod turned_away;
mod unresponsive;

use Rule::{Dial, Probe};

use self::{failed_dial::FailedDial, failing_probe::FailingProbe};
use crate::prelude::*;

enum Rule {
    /// For a probe or a webhook call alike.
    Dial(fn(&FailedDial) -> Option<Finding>),
    Probe(fn(&FailingProbe) -> Option<Finding>),
}

/// The tiers follow a request on its way. A fault early on the way makes all later evidence look
/// bad too, and never the reverse. Within a tier, a narrow rule comes before the broad one that it
/// refines.
const TIERS: [&[Rule]; 5] = [SPEC, NETWORK, LISTENER, RESOURCES, REPLY];

/// The probe asks the wrong place.
const SPEC: &[Rule] = &[
    Probe(probe_spec::named_port_missing),
    Probe(probe_spec::host_mismatch),
    Probe(probe_spec::host_mismatch_unseen),
    Probe(turned_away::redirected),
];

/// The packets do not arrive.
const NETWORK: &[Rule] = &[
    Dial(network::ports_exhausted),
    Dial(network::conntrack_full),
    Dial(network::accept_queue_full),
    Dial(network::packets_dropped),
];

/// They arrive, and nothing takes them.
const LISTENER: &[Rule] = &[
    Dial(listeners::address_mismatch),
    Probe(not_listening::sidecar_went_down),
    Probe(not_listening::listener_closed),
    Probe(not_listening::sidecar_not_listening),
    Probe(dependency::held_up_start),
    Probe(not_listening::known_slow_start),
    Probe(not_listening::busy_starting),
    Probe(dependency::keeps_declared_port_closed),
    Dial(listeners::port_mismatch),
    Probe(dependency::keeps_port_closed),
    Probe(not_listening::starting_in_bursts),
    Probe(not_listening::not_listening),
    Probe(not_listening::refused_unseen),
];

/// The program has the request, and cannot run.
const RESOURCES: &[Rule] = &[Dial(cpu::throttled), Dial(cpu::node_starved)];

/// It runs, and its answer is wrong or late.
const REPLY: &[Rule] = &[
    Probe(turned_away::lacks_what_port_demands),
    Dial(reply::scheme_mismatch),
    Dial(peers::waits_for_peer),
    Probe(peers::started_too_early),
    Probe(dependency::fails_probe),
    Probe(exec::out_of_cpu),
    Probe(exec::needs_peer),
    // A hang-up is a fault in itself, while a wait may be a blocking pop that the samples missed.
    Probe(peers::hung_up),
    Probe(peers::gave_up_waiting),
    Dial(reply::connection_reset),
    Probe(overloaded::by_state),
    Dial(unresponsive::unresponsive),
    Probe(status::http_error),
    Probe(status::grpc_not_serving),
    Probe(exec::failed),
];

fn first_finding(
    tiers: &[&[Rule]],
    dial: Option<&FailedDial>,
    probe: Option<&FailingProbe>,
) -> Option<Finding> {
    tiers.iter().copied().flatten().find_map(|rule| match rule {
        Dial(rule) => rule(dial?),
        Probe(rule) => rule(probe?),
    })
}

pub(crate) fn explain_call(failed: &FailedDial) -> Option<Finding> {
    first_finding(&TIERS, Some(failed), None)
        .map(|finding| reasons::with_file_limit(finding, failed))
}

pub(crate) fn explain_probe(failing: &FailingProbe) -> Finding {
    let finding =
        first_finding(&TIERS, failing.dial, Some(failing)).unwrap_or_else(|| unexplained(failing));
    let finding = peers::add_last_heard(failing, finding);
    let finding = failing.dial.into_iter().fold(finding, reasons::with_file_limit);
    let finding = turned_away::with_passing_probe(failing, finding);
    let finding = unresponsive::with_measured_time(failing, with_usual_latency(failing, finding));
    probe_spec::note_stray_host(failing, finding)
}

fn unexplained(failing: &FailingProbe) -> Finding {
    let name = failing.name();
    match failing.dial {
        Some(failed) => Finding::unknown(format!(
            "The {name} to {} fails ({}), and what was seen on the node does not say why.",
            failed.dial.destination(),
            failed.dial.verdict(),
        )),
        None if !failing.readings.is_empty() => Finding::unknown(format!(
            "The {name} is answered, and fails. The wire hides that answer."
        )),
        None => Finding::unknown(format!(
            "The {name} fails, but none of its failures was seen on the wire."
        )),
    }
}

/// Sets a timeout against how the probe answers on a good day.
fn with_usual_latency(failing: &FailingProbe, finding: Finding) -> Finding {
    let usual = failing.usual_latency.filter(|_| finding.code.is(Trait::LateAnswer));
    let Some((p99, passes)) = usual else { return finding };
    let timeout = failing.probe.timeout_seconds;
    // The wire shows that an HTTPS or gRPC probe was answered, and not that it passed.
    let usually =
        if failing.probe.hides_verdict() { "when it is in time" } else { "when it passes" };
    let finding = finding.fact(format!(
        "{usually}, it answers in {p99} at p99 against a {timeout} s timeout ({})",
        count(passes, "probe")
    ));
    let always_slow = p99.as_secs_f64() >= f64::from(timeout) / 2.0;
    // No timeout is long enough for a process that has been stopped.
    let threads = failing.dial.and_then(|failed| failed.evidence()?.threads);
    let may_answer = finding.code == Code::AppUnresponsive
        && !finding.has_deep_reason()
        && threads.is_none_or(|it| it.stopped == 0);
    match failing.spec().filter(|_| always_slow && may_answer) {
        Some(spec) => finding.fix(fixes::allow_latency(failing.pod, spec, failing.probe, p99)),
        None => finding,
    }
}
