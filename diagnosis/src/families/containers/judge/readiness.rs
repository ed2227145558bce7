//! When a container that is not ready is failing, and when it is only starting.

use probelight_proto::evidence::ORDINARY_START;

use super::Judgement;
use crate::{
    families::containers::{
        container_run::ContainerRun,
        explanation::{BUSY_START, Explanation},
        history::{Status, Streak},
    },
    incidents::Symptom,
    prelude::*,
};

/// A network plugin takes a moment to let a new pod's traffic through.
const NETWORK_SETUP: Duration = Duration::from_secs(10);
/// How long the node's evidence is waited for when only the kubelet has spoken.
const WIRE_DELAY: Duration = Duration::from_secs(5);
/// The same for a probe that an agent would have seen, had it been there.
const AGENT_SILENCE: Duration = Duration::from_secs(10);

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

    /// The wire hides the verdict of an exec, HTTPS or gRPC probe, and a node's agent may be missing.
    pub(super) fn unready_by_kubelets_word(&self, judgement: &mut Judgement) {
        if self.complaint(ProbeKind::Readiness).is_none()
            || spec::names_missing_port(&self.probe(ProbeKind::Readiness))
        {
            return;
        }
        let stopping =
            self.kills().map(|kill| kill.at).chain(self.end.iter().map(|end| end.stopped));
        let until = stopping.chain(self.record.deleting.first().map(|since| since.at)).min();
        let statuses = self.instance.statuses.iter();
        let statuses: Vec<_> = statuses
            .filter(|it| it.what.running && until.is_none_or(|until| it.at < until))
            .collect();
        let runs: Vec<_> = statuses.chunk_by(|a, b| a.what.ready == b.what.ready).collect();
        for (index, run) in runs.iter().enumerate().filter(|(_, run)| !run[0].what.ready) {
            let before = index.checked_sub(1).and_then(|before| runs[before].last().copied());
            let after = runs.get(index + 1).map(|run| run[0]);
            self.judge_unready(before, run[0], after, until, judgement);
        }
    }

    /// One spell of unreadiness, between the statuses on either side that show it as ready.
    fn judge_unready(
        &self,
        before: Option<&Fact<Status>>,
        unready: &Fact<Status>,
        after: Option<&Fact<Status>>,
        until: Option<Timestamp>,
        judgement: &mut Judgement,
    ) {
        let (kind, probe) = (ProbeKind::Readiness, self.probe(ProbeKind::Readiness));
        let on_the_wire = matches!(probe.protocol(), Protocol::Http | Protocol::Tcp);
        let lasted_until = after.map(|ready| ready.at).or(until);
        let seen = |streak: &Streak| {
            streak.kinds().has(kind)
                && streak.at() + WIRE_DELAY >= unready.at
                && lasted_until.is_none_or(|end| streak.began() < end)
                && (on_the_wire || streak.in_a_row() >= probe.failure_threshold)
        };
        let was_seen =
            self.instance.streaks.forgotten_until.is_some_and(|it| unready.at <= it + WIRE_DELAY);
        // A kubelet that restarts marks containers unready too, with no probe failing.
        let streak =
            i64::from(probe.period_seconds).saturating_mul(i64::from(probe.failure_threshold) + 1);
        let span = (unready.at - Duration::from_secs(streak), after.map(|ready| ready.at));
        let is_within = |said: &Fact<_>| span.0 <= said.at && span.1.is_none_or(|to| said.at <= to);
        if !self.complaints(kind).any(is_within) || was_seen || self.streaks.iter().any(seen) {
            return;
        }
        let mut explanation = self.explain_within(kind, None, span);
        let believed_at = match before {
            Some(_) if on_the_wire => unready.at + AGENT_SILENCE,
            Some(_) if explanation.finding.code == Code::Unknown => unready.at + WIRE_DELAY,
            Some(_) => unready.at,
            // Only the wire shows whether it is busy starting.
            None if on_the_wire => self.end_of_start(&explanation) + AGENT_SILENCE,
            None => self.end_of_start(&explanation),
        };
        if lasted_until.unwrap_or(self.now) < believed_at {
            if lasted_until.is_none() {
                judgement.again_at(believed_at);
            }
            return;
        }
        if on_the_wire && !self.facts.is_snapshot {
            let spot = format!(
                "No agent on node {} reported these probes, so they are known only from the kubelet's Events.",
                self.pod.node
            );
            explanation.finding.blind_spots.push(spot);
        }
        explanation.since = unready.at;
        explanation.last_seen = explanation.last_seen.max(believed_at);
        explanation.event_ids.extend(before.into_iter().chain([unready]).map(|it| it.id.clone()));
        let closing = self.closing_after_failure(
            explanation.last_seen,
            after.map(|ready| (ready.at, &ready.id)),
            &mut explanation.event_ids,
        );
        judgement.failures.push(self.failure(explanation, Symptom::NotReady, closing));
    }
}
