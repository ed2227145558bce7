//! When a container that is not ready is in trouble, and when it is only starting.

use probelight_proto::{
    Duration, Timestamp,
    v1::{ProbeKind, Protocol},
};

use super::Judgement;
use crate::{
    finding::Confidence,
    probes::{facts::Run, life::Life, testimony::Testimony, trouble::Symptom},
    spec,
};

/// For how long after its first probe a container may be unready and still be just starting.
const ORDINARY_START: Duration = Duration::from_secs(60);
/// The same for one that is visibly at work.
pub(in crate::probes) const BUSY_START: Duration = Duration::from_secs(300);
/// A network plugin takes a moment to let a new pod's traffic through.
const NETWORK_SETUP: Duration = Duration::from_secs(10);
/// How long the node's evidence is waited for when only the kubelet has spoken.
const WIRE_DELAY: Duration = Duration::from_secs(5);
/// Causes that no start, however slow, grows out of. A loopback listener is not one: databases
/// initialise behind one, and then listen anew.
const PERMANENT: &[&str] = &[
    "probe-host-mismatch",
    "scheme-mismatch",
    "conntrack-full",
    "ports-exhausted",
    "named-port-missing",
];

impl Life<'_> {
    pub(super) fn is_still_starting(&self, testimony: &Testimony) -> bool {
        let code = testimony.finding.code;
        !testimony.passed_before
            && !PERMANENT.contains(&code)
            && (code == "slow-start" && testimony.finding.confidence == Confidence::Observed
                || testimony.last_seen < self.end_of_start(testimony))
    }

    fn end_of_start(&self, testimony: &Testimony) -> Timestamp {
        let probe = self.probe(ProbeKind::Readiness);
        let usual = self
            .spec()
            .and_then(|spec| self.baseline.slowest_start(spec, probe.port, self.instance.started));
        let usual = usual.map_or(Duration::ZERO, |start| start.what.took);
        let allowed = match (testimony.finding.code, testimony.finding.confidence) {
            ("slow-start" | "cpu-throttled", _) => BUSY_START,
            ("packets-dropped", Confidence::Observed) => NETWORK_SETUP,
            _ if testimony.may_be_warming_up() => BUSY_START,
            _ => ORDINARY_START,
        };
        let delay = Duration::from_secs(probe.initial_delay_seconds.into());
        let ordinary = self.instance.started + (delay + allowed).max(usual + usual);
        // Behind a startup probe, readiness is not asked until that has passed.
        let is_gated = self.spec().is_some_and(|spec| spec.probe(ProbeKind::Startup).is_some());
        let dialled = self.runs.iter().filter(|run| run.kinds().has(ProbeKind::Readiness));
        let said = self.complaints(ProbeKind::Readiness).map(|said| said.at);
        let first_asked = dialled.map(|run| run.began()).chain(said).min().filter(|_| is_gated);
        first_asked.map_or(ordinary, |first| ordinary.max(first + allowed))
    }

    /// The wire hides the verdict of an exec, HTTPS or gRPC probe, and a node may have no agent.
    pub(super) fn unready_by_kubelets_word(&self, judgement: &mut Judgement) {
        let kind = ProbeKind::Readiness;
        let probe = self.probe(kind);
        let on_the_wire =
            matches!(probe.protocol(), Protocol::Http | Protocol::Tcp) && self.has_agent();
        if on_the_wire || spec::names_missing_port(&probe) || self.complaint(kind).is_none() {
            return;
        }
        let stopping =
            self.kills().map(|kill| kill.at).chain(self.end.iter().map(|end| end.stopped));
        let until = stopping.chain(self.record.deleting.first().map(|since| since.at)).min();
        let statuses = &self.instance.statuses;
        let statuses = &statuses
            [..statuses.partition_point(|status| until.is_none_or(|until| status.at < until))];
        let Some(last) =
            statuses.iter().rposition(|status| status.what.running && !status.what.ready)
        else {
            return;
        };
        let was_ready = statuses[..last].iter().rposition(|status| status.what.ready);
        let unready = &statuses[was_ready.map_or(0, |ready| ready + 1)];
        let ready_again = statuses[last..].iter().find(|status| status.what.ready);
        let seen = |run: &Run| {
            run.kinds().has(kind)
                && run.at() + WIRE_DELAY >= unready.at
                && run.in_a_row() >= probe.failure_threshold
        };
        // A kubelet that restarts marks containers unready too, with no probe failing.
        let streak =
            i64::from(probe.period_seconds).saturating_mul(i64::from(probe.failure_threshold) + 1);
        let complained = self
            .complaint(kind)
            .is_some_and(|said| unready.at - said.at <= Duration::from_secs(streak));
        if !complained || self.runs.iter().any(seen) {
            return;
        }
        let mut testimony = self.testify(kind, None);
        let believed_at = match was_ready {
            Some(_) if testimony.finding.code == "unknown" => unready.at + WIRE_DELAY,
            Some(_) => unready.at,
            None => self.end_of_start(&testimony),
        };
        let lasted_until = ready_again.map(|ready| ready.at).or(until);
        if lasted_until.unwrap_or(self.now) < believed_at {
            if lasted_until.is_none() {
                judgement.again_at(believed_at);
            }
            return;
        }
        testimony.since = unready.at;
        testimony.last_seen = testimony.last_seen.max(believed_at);
        let shown = was_ready.map(|ready| &statuses[ready]).into_iter().chain([unready]);
        testimony.event_ids.extend(shown.map(|status| status.id.clone()));
        let over = self.over_after_failure(
            testimony.last_seen,
            ready_again.map(|ready| (ready.at, &ready.id)),
            &mut testimony.event_ids,
        );
        judgement.troubles.push(self.trouble(testimony, Symptom::NotReady, over));
    }
}
