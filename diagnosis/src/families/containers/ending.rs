//! Who ended a container. Exit codes alone decide nothing.

use probelight_proto::evidence::RESTARTING_ALL;

use super::{container_run::ContainerRun, history::ProbeKinds};
use crate::{
    prelude::*,
    rules::{end::End, exits::signal_name, log_line},
};

#[derive(Debug, PartialEq)]
pub(super) enum EndedBy {
    /// A rollout, an eviction, a finished Job.
    Ordinary,
    /// More evidence is due by this time.
    Awaited(Timestamp),
    OutOfMemory,
    Probe(ProbeKind, Confidence),
    Itself(Confidence),
    /// The runtime could not start it.
    NeverStarted,
    /// What is known, in a sentence; and when that may change by itself.
    Unexplained(String, Option<Timestamp>),
}

impl EndedBy {
    /// Where the program never started, the agent may see the runtime's own process end, by any code.
    pub(crate) fn exit_code(&self, end: &End) -> i32 {
        let told = end.termination.as_ref().filter(|_| matches!(self, Self::NeverStarted));
        told.map_or(end.code, |told| told.exit_code)
    }
}

impl ContainerRun<'_> {
    /// Whether the kubelet starts another instance; `None` if nothing says.
    pub(super) fn restarts(&self, end: &End) -> Option<bool> {
        if self.next.is_some() {
            return Some(true);
        }
        if let Some(termination) = &end.termination {
            return Some(termination.restarts);
        }
        let role = self.spec().map(|spec| spec.role());
        match (self.pod.restart_policy.as_str(), role) {
            (_, Some(ContainerRole::Sidecar)) => Some(true),
            ("Never", _) => Some(false),
            ("OnFailure", _) | ("Always", Some(ContainerRole::Init)) => Some(end.code != 0),
            ("Always", _) => Some(true),
            _ => None,
        }
    }

    pub(super) fn ended_by(&self, end: &End) -> EndedBy {
        let goes_with_sibling = end.reason() == RESTARTING_ALL && !end.unprompted();
        if self.ends_with_its_pod(end) || self.is_ephemeral() || goes_with_sibling {
            return EndedBy::Ordinary;
        }
        if end.out_of_memory() {
            return EndedBy::OutOfMemory;
        }
        if matches!(end.reason(), "StartError" | "ContainerCannotRun") {
            return EndedBy::NeverStarted;
        }
        if let Some(by_probe) = self.killing_probe(end) {
            return by_probe;
        }
        if end.unprompted() && end.code != 0 {
            return EndedBy::Itself(Confidence::Observed);
        }
        let reports_due = end.at + times::REPORT_DELAY;
        if self.now < reports_due && !self.facts.is_snapshot {
            return EndedBy::Awaited(reports_due);
        }
        // Only the kubelet's word or a next instance shows that a stop was not the pod's last.
        // A status may show a Job's sidecar as stopped before it shows that the Job is done.
        let is_sidecar = self.spec().is_some_and(|spec| spec.role() == ContainerRole::Sidecar);
        let may_be_done = is_sidecar && self.pod.restart_policy != "Always";
        let said_to_restart = end.termination.as_ref().is_some_and(|end| end.restarts);
        // It counts a container that it has lost as one more instance, which never ran.
        let has_next = self.next.is_some_and(|next| {
            !next.statuses.is_empty() || !next.end().is_some_and(|end| self.is_lost(&end))
        });
        let restarted = has_next || (said_to_restart && !may_be_done);
        let is_init = self.spec().is_some_and(|spec| spec.role() == ContainerRole::Init);
        let finished = end.code == 0 && (is_init || self.restarts(end) != Some(true));
        let stop_signal = !end.unprompted() && matches!(end.code, 0 | 137 | 143);
        if finished
            || self.was_redefined()
            || (!restarted && (end.stopped_by_runtime() || stop_signal))
        {
            return EndedBy::Ordinary;
        }
        self.ended_without_probe(end)
    }

    /// The kubelet loses track of the containers of a pod that it evicts.
    fn is_lost(&self, end: &End) -> bool {
        end.reason() == "ContainerStatusUnknown" && !self.record.gone.is_empty()
    }

    fn ends_with_its_pod(&self, end: &End) -> bool {
        // The time of a deletion is cut to the second, so a crash just before it may seem later.
        let margin = if end.unprompted() && end.code != 0 { times::SECOND } else { Duration::ZERO };
        self.is_lost(end)
            || end.exit.as_ref().is_some_and(|exit| exit.pod_terminating)
            || self.record.deleting.first().is_some_and(|since| since.at + margin <= end.at)
    }

    /// `kubectl debug` adds containers that the pod's spec does not list. An agent may list one by
    /// its name alone.
    fn is_ephemeral(&self) -> bool {
        let is_known = self.pod.containers.iter().any(|container| !container.image.is_empty());
        is_known && self.spec().is_none_or(|spec| spec.image.is_empty())
    }

    fn was_redefined(&self) -> bool {
        let image_changed = self
            .next
            .and_then(|next| next.image)
            .zip(self.instance.image)
            .is_some_and(|(a, b)| a != b);
        image_changed
            || self.kills().any(|kill| {
                ["definition changed", "resize"]
                    .iter()
                    .any(|words| kill.what.message.contains(words))
            })
    }

    fn killing_probe(&self, end: &End) -> Option<EndedBy> {
        // A preStop hook may make the program leave with no signal, so the kubelet's word comes first.
        if let Some(kill) =
            self.kills().find(|kill| ProbeKinds::of([kill.what.probe]).fatal().is_some())
        {
            return Some(EndedBy::Probe(kill.what.probe, Confidence::Observed));
        }
        let counted = end.exit.iter().flat_map(|exit| &exit.streaks);
        let counted = counted.map(|streak| (ProbeKinds::of(streak.probes()), streak.failures));
        let seen = self.streaks.iter().filter(|streak| self.recovery_of(streak).is_none());
        let streaks = counted.chain(seen.map(|streak| (streak.kinds(), streak.in_a_row())));
        let fatal = streaks.filter_map(|(kinds, failures)| {
            let probe = self.probe(kinds.fatal()?);
            let own = self.failures_of(&probe, kinds, failures);
            // Alike probes share a count, so the threshold may be reached sooner than it seems.
            Some((
                own >= probe.failure_threshold,
                failures >= probe.failure_threshold,
                probe.kind(),
            ))
        });
        let (surely_reached, maybe_reached, kind) = fatal.max()?;
        match end.stopped_by_runtime() {
            true if maybe_reached => Some(EndedBy::Probe(kind, Confidence::Observed)),
            _ if surely_reached => Some(EndedBy::Probe(kind, Confidence::Inferred)),
            _ => None,
        }
    }

    fn ended_without_probe(&self, end: &End) -> EndedBy {
        let unexplained = |known: String| EndedBy::Unexplained(known, None);
        if self.kills().any(|kill| kill.what.message.contains("PostStart")) {
            return unexplained(
                "The kubelet ended the container because its postStart hook failed.".into(),
            );
        }
        if end.unprompted() {
            return EndedBy::Itself(Confidence::Observed);
        }
        match end.exit.as_ref().and_then(|exit| exit.stop.as_ref()) {
            Some(stop) if stop.from_runtime => match self.failing_unseen(end) {
                Some(kind) => EndedBy::Probe(kind, Confidence::Inferred),
                None => unexplained(
                    "The container runtime stopped the container, and no failed probe was seen. The \
                     kubelet's Event that says why was lost, or the pod's sandbox was replaced."
                        .into(),
                ),
            },
            Some(stop) => unexplained(format!(
                "A program outside the container ({}) ended it with {}. That was not the kubelet or the OOM killer.",
                stop.sender,
                signal_name(stop.signal)
            )),
            None => self.ended_unseen(end),
        }
    }

    /// A probe that may have ended it although its threshold was not seen to be reached: the wire
    /// hides its failures, or the kubelet carried a streak over from the instance before.
    fn failing_unseen(&self, end: &End) -> Option<ProbeKind> {
        [ProbeKind::Startup, ProbeKind::Liveness].into_iter().find(|kind| {
            let probe = self.probe(*kind);
            let lately = end.stopped
                - Duration::from_secs(probe.period_seconds.into())
                - times::REPORT_DELAY;
            let hidden =
                matches!(probe.protocol(), Protocol::Exec | Protocol::Https | Protocol::Grpc);
            self.failing_streak(*kind).is_some()
                || hidden && self.complaint(*kind).is_some_and(|said| said.at >= lately)
        })
    }

    /// No signal was seen, and none could have been.
    fn ended_unseen(&self, end: &End) -> EndedBy {
        let code = end.code;
        let known = format!(
            "The container ended with code {code} after {}, and who ended it was not seen.",
            end.lifetime
        );
        let probes = self.spec().into_iter().flat_map(|spec| &spec.probes);
        let able: Vec<_> = probes
            .filter(|it| {
                it.kind() != ProbeKind::Readiness
                    && i64::from(spec::budget_seconds(it)) <= end.lifetime.seconds + 1
            })
            .collect();
        let blames_itself =
            end.logged.as_ref().and_then(log_line::key_line).is_some_and(log_line::is_grave);
        // In a long crash loop the kubelet drops most Events, and leaves those of an earlier instance.
        let kills_as_before = |probe: &&&Probe| {
            let latest = spec::budget_seconds(probe).saturating_add(probe.period_seconds);
            self.history.kills.iter().any(|it| it.what.probe == probe.kind() && it.at < end.at)
                && end.lifetime <= Duration::from_secs(latest.into()) + times::LONGEST_STOP
        };
        if let Some(probe) = able.iter().find(kills_as_before).filter(|_| {
            end.exit.is_none() && self.facts.is_snapshot && (!blames_itself || code == 137)
        }) {
            return EndedBy::Probe(probe.kind(), Confidence::Inferred);
        }
        let never_failed = |probe: &&Probe| {
            self.history
                .kills
                .iter()
                .chain(&*self.history.complaints)
                .all(|it| it.what.probe != probe.kind())
        };
        let is_own_doing = blames_itself && code != 0 && able.iter().all(never_failed);
        let probe_could = !able.is_empty() && !is_own_doing;
        // Where the kernel saw the exit, it would also have seen a probe fail.
        let may_be_killed = matches!(code, 137 | 143)
            || end.reason().ends_with("Unknown")
            || (probe_could || self.kills().next().is_some()) && end.exit.is_none();
        let agent_due = end.at + times::LATE_REPORT;
        if may_be_killed {
            EndedBy::Unexplained(known, None)
        } else if end.exit.is_none() && self.now < agent_due && self.has_agent() {
            EndedBy::Unexplained(known, Some(agent_due))
        } else {
            EndedBy::Itself(Confidence::Inferred)
        }
    }
}
