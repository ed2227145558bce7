//! When a container that is not ready is failing, and when it is only starting.

use probelight_proto::evidence::ORDINARY_START;

use super::Judgement;
use crate::{
    families::containers::{
        container_run::ContainerRun,
        explanation::{BUSY_START, Explanation},
        history::Streak,
    },
    incidents::Symptom,
    prelude::*,
};

/// A network plugin takes a moment to let a new pod's traffic through.
const NETWORK_SETUP: Duration = Duration::from_secs(10);
/// How long the node's evidence is waited for when only the kubelet has spoken.
const WIRE_DELAY: Duration = Duration::from_secs(5);

impl ContainerRun<'_> {
    pub(super) fn is_still_starting(&self, explanation: &Explanation) -> bool {
        let code = explanation.finding.code;
        !explanation.passed_before
            && !code.outlasts_any_start()
            && (code == Code::SlowStart && explanation.finding.confidence == Confidence::Observed
                || explanation.last_seen < self.end_of_start(explanation))
    }

    fn end_of_start(&self, explanation: &Explanation) -> Timestamp {
        let probe = self.probe(ProbeKind::Readiness);
        let usual = self
            .spec()
            .and_then(|spec| self.baseline.slowest_start(spec, probe.port, self.instance.started));
        let usual = usual.map_or(Duration::ZERO, |start| start.what.took);
        let allowed = match (explanation.finding.code, explanation.finding.confidence) {
            (Code::SlowStart | Code::CpuThrottled, _) => BUSY_START,
            (Code::PacketsDropped, Confidence::Observed) => NETWORK_SETUP,
            _ if explanation.may_be_warming_up() => BUSY_START,
            _ => ORDINARY_START,
        };
        let delay = Duration::from_secs(probe.initial_delay_seconds.into());
        let ordinary = self.instance.started + (delay + allowed).max(usual + usual);
        // Behind a startup probe, readiness is not asked until that has passed.
        let is_gated = self.spec().is_some_and(|spec| spec.probe(ProbeKind::Startup).is_some());
        let dialled = self.streaks.iter().filter(|streak| streak.kinds().has(ProbeKind::Readiness));
        let said = self.complaints(ProbeKind::Readiness).map(|said| said.at);
        let first_asked =
            dialled.map(|streak| streak.began()).chain(said).min().filter(|_| is_gated);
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
        let seen = |streak: &Streak| {
            streak.kinds().has(kind)
                && streak.at() + WIRE_DELAY >= unready.at
                && streak.in_a_row() >= probe.failure_threshold
        };
        // A kubelet that restarts marks containers unready too, with no probe failing.
        let streak =
            i64::from(probe.period_seconds).saturating_mul(i64::from(probe.failure_threshold) + 1);
        let complained = self
            .complaint(kind)
            .is_some_and(|said| unready.at - said.at <= Duration::from_secs(streak));
        if !complained || self.streaks.iter().any(seen) {
            return;
        }
        let mut explanation = self.explain(kind, None);
        let believed_at = match was_ready {
            Some(_) if explanation.finding.code == Code::Unknown => unready.at + WIRE_DELAY,
            Some(_) => unready.at,
            None => self.end_of_start(&explanation),
        };
        let lasted_until = ready_again.map(|ready| ready.at).or(until);
        if lasted_until.unwrap_or(self.now) < believed_at {
            if lasted_until.is_none() {
                judgement.again_at(believed_at);
            }
            return;
        }
        explanation.since = unready.at;
        explanation.last_seen = explanation.last_seen.max(believed_at);
        let shown = was_ready.map(|ready| &statuses[ready]).into_iter().chain([unready]);
        explanation.event_ids.extend(shown.map(|status| status.id.clone()));
        let closing = self.closing_after_failure(
            explanation.last_seen,
            ready_again.map(|ready| (ready.at, &ready.id)),
            &mut explanation.event_ids,
        );
        judgement.failures.push(self.failure(explanation, Symptom::NotReady, closing));
    }
}
