//! Why a probe failed, and why a container ended by itself.

mod dependency;
pub(super) mod exits;
pub(super) mod probe_spec;
mod silence;
mod status;

use probelight_proto::{
    Duration, Timestamp,
    v1::{Container, NodeEvidence, Pod, Probe},
};

use crate::{
    finding::Finding,
    fixes, patch,
    wire::{self, Attempt},
    words,
};

/// The first rule that applies gives the cause.
const RULES: &[fn(&Case) -> Option<Finding>] = &[
    probe_spec::named_port_missing,
    |case| wire::network::ports_exhausted(case.attempt?),
    probe_spec::host_mismatch,
    |case| wire::network::conntrack_full(case.attempt?),
    |case| wire::network::accept_queue_full(case.attempt?),
    |case| wire::network::packets_dropped(case.attempt?),
    |case| wire::listeners::address_mismatch(case.attempt?),
    silence::sidecar_went_down,
    silence::listener_closed,
    silence::sidecar_not_listening,
    dependency::held_up_start,
    silence::known_slow_start,
    silence::busy_starting,
    dependency::keeps_declared_port_closed,
    |case| wire::listeners::port_mismatch(case.attempt?),
    |case| wire::reply::scheme_mismatch(case.attempt?),
    |case| wire::cpu::throttled(case.attempt?),
    |case| wire::cpu::node_starved(case.attempt?),
    dependency::fails_probe,
    silence::not_listening,
    |case| wire::reply::connection_reset(case.attempt?),
    |case| wire::reply::unresponsive(case.attempt?),
    status::http_error,
    status::grpc_not_serving,
    status::exec_failed,
];

/// One probe of one container instance that keeps failing.
#[derive(Clone, Copy)]
pub(super) struct Case<'a> {
    pub(super) pod: &'a Pod,
    pub(super) container: &'a str,
    pub(super) probe: &'a Probe,
    /// Its latest dial, where the wire showed a failure.
    pub(super) attempt: Option<&'a Attempt<'a>>,
    /// The kubelet's latest words about it.
    pub(super) said: Option<&'a str>,
    /// The first of these failures.
    pub(super) began: Timestamp,
    /// The latest.
    pub(super) at: Timestamp,
    /// The instance's age at the latest.
    pub(super) age: Duration,
    /// It had passed earlier in this instance.
    pub(super) passed_before: bool,
    /// The node's evidence at the container's exit.
    pub(super) at_exit: Option<&'a NodeEvidence>,
    /// The age at which this instance did open the port, after these failures.
    pub(super) listened_at: Option<Duration>,
    /// It did so only once a peer had come up.
    pub(super) waited_for_peer: bool,
    /// The pod's other containers that ended around these failures.
    pub(super) neighbours_down: &'a [&'a str],
    /// The longest that another instance took to open it.
    pub(super) usual_start: Option<Duration>,
    /// The 99th percentile of the workload's successes, and their number.
    pub(super) usual_latency: Option<(Duration, u64)>,
}

impl<'a> Case<'a> {
    fn spec(&self) -> Option<&'a Container> {
        self.pod.container(self.container)
    }

    fn place(&self) -> String {
        patch::place(self.pod, self.container)
    }

    /// "liveness probe".
    fn name(&self) -> String {
        format!("{} probe", self.probe.kind().word())
    }
}

pub(super) fn explain(case: &Case) -> Finding {
    let finding = RULES.iter().find_map(|rule| rule(case)).unwrap_or_else(|| unexplained(case));
    probe_spec::note_stray_host(case, with_usual_latency(case, finding))
}

fn unexplained(case: &Case) -> Finding {
    let name = case.name();
    match case.attempt {
        Some(attempt) => Finding::unknown(format!(
            "The {name} to {} fails ({}), and what was seen on the node does not say why.",
            attempt.dial.destination(),
            attempt.dial.verdict(),
        )),
        None => Finding::unknown(format!(
            "The {name} fails, but none of its failures was seen on the wire."
        )),
    }
}

/// Sets a timeout against how the probe answers on a good day.
fn with_usual_latency(case: &Case, finding: Finding) -> Finding {
    let timed_out =
        matches!(finding.code, "app-unresponsive" | "cpu-throttled" | "node-cpu-starved");
    let Some((p99, count)) = case.usual_latency.filter(|_| timed_out) else { return finding };
    let timeout = case.probe.timeout_seconds;
    let finding = finding.fact(format!(
        "when it passes, it answers in {p99} at p99 against a {timeout} s timeout ({})",
        words::count(count, "probe")
    ));
    let always_slow = p99.as_secs_f64() >= f64::from(timeout) / 2.0;
    match case.spec().filter(|_| always_slow && finding.code == "app-unresponsive") {
        Some(spec) => finding.fix(fixes::allow_latency(case.pod, spec, case.probe, p99)),
        None => finding,
    }
}
