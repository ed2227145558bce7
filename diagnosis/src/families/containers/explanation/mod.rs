//! Puts the rules to a container's facts, and keeps what the finding rests on.

mod timeline;

use std::{cmp::max_by_key, collections::BTreeSet};

use super::{
    container_run::ContainerRun,
    failure::{Details, Failure, exact},
    history::{ProbeKinds, Streak},
};
use crate::{
    incidents::{Closing, Symptom},
    prelude::*,
    rules::{
        self, cpu, exclusions::Known, failed_dial::FailedDial, failing_probe::FailingProbe,
        log_line, waits,
    },
};

/// A probe that first fails this late has been passing, though that may be forgotten by now.
const LONG_HEALTHY: Duration =
    Duration::from_secs(super::HEALTHY_SWEEPS as i64 * super::SWEEP_INTERVAL.seconds);

/// For how long a container that is visibly at work may be unready and still be just starting.
pub(super) const BUSY_START: Duration = Duration::from_secs(300);

/// A finding, with what it rests on.
#[derive(Default)]
pub(super) struct Explanation {
    pub(super) finding: Finding,
    pub(super) since: Timestamp,
    pub(super) last_seen: Timestamp,
    /// The probe had passed earlier in this instance.
    pub(super) passed_before: bool,
    /// It took the last of these dials, and was at work while it gave no answer or a 503.
    is_busy: bool,
    pub(super) event_ids: Vec<String>,
    failed_dials: u64,
    /// The last of them.
    dial: Option<(Timestamp, Dial)>,
    timeline: Vec<Evidence>,
    pub(super) kubernetes_said: Vec<String>,
    addresses: Vec<String>,
    log: Option<LogExcerpt>,
    /// "; listening on 0.0.0.0:80 after 0.4 s".
    listening: String,
}

impl Explanation {
    pub(super) fn of(finding: Finding, at: Timestamp) -> Self {
        Self { finding, since: at, last_seen: at, ..Self::default() }
    }

    /// Some servers open their port first, and load their code or their data afterwards.
    pub(super) fn may_be_warming_up(&self) -> bool {
        self.is_busy && matches!(self.finding.code, Code::AppUnresponsive | Code::HttpErrorStatus)
    }
}

impl ContainerRun<'_> {
    /// Why this probe fails: from its streak of dials, or else from the kubelet's words.
    pub(super) fn explain(&self, kind: ProbeKind, streak: Option<Streak>) -> Explanation {
        let (from, to) = match streak {
            Some(streak) => (
                streak.began() - Duration::from_secs(2),
                self.recovery_of(&streak).map(|pass| pass.at),
            ),
            None => (Timestamp::default(), None),
        };
        self.explain_within(kind, streak, (from, to))
    }

    /// The same, with only those of the kubelet's words that fall in a span.
    pub(super) fn explain_within(
        &self,
        kind: ProbeKind,
        streak: Option<Streak>,
        (from, to): (Timestamp, Option<Timestamp>),
    ) -> Explanation {
        let probe = self.probe(kind);
        let is_within = |said: &&Fact<_>| from <= said.at && to.is_none_or(|to| said.at <= to);
        let complaints: Vec<_> = self.complaints(kind).filter(is_within).collect();
        let fallback = self.end.as_ref().map_or(self.instance.started, |end| end.stopped);
        let (began, at) = match (streak, complaints.first().zip(complaints.last())) {
            (Some(streak), _) => (streak.began(), streak.at()),
            (None, Some((first, last))) => (first.at, last.at),
            (None, None) => (fallback, fallback),
        };
        let passed = self
            .instance
            .pass_before(streak.map_or(ProbeKinds::of([kind]), |streak| streak.kinds()), began);
        let delay = Duration::from_secs(probe.initial_delay_seconds.into());
        let passed_before =
            passed.is_some() || self.instance.started + delay + LONG_HEALTHY < began;
        let opening = self.instance.openings.iter().find(|opening| opening.what.port == probe.port);
        let opening = opening.filter(|opening| opening.at > began);
        let usual_start =
            self.spec().and_then(|spec| self.baseline.slowest_start(spec, probe.port, at));
        let period = Duration::from_secs(probe.period_seconds.into());
        let neighbours_down = self.neighbours_that_ended(began - period - period, at);
        let failing = FailingProbe {
            pod: self.pod,
            container: &self.history.name,
            probe: &probe,
            dial: None,
            awaited: None,
            said: complaints.last().map(|said| said.what.message.as_str()),
            began,
            at,
            age: at - self.instance.started,
            passed_before,
            at_exit: self.end.as_ref().and_then(|end| end.exit.as_ref()?.evidence.as_ref()),
            listened_at: opening
                .map(|opening| opening.what.age)
                .or_else(|| self.opened_while_stopping(&probe, at)),
            waited_for_peer: opening.is_some_and(|opening| opening.what.waited_for_peer),
            neighbours_down: &neighbours_down.iter().map(|(name, _)| *name).collect::<Vec<_>>(),
            usual_start: usual_start.map(|start| start.what.took),
            usual_latency: self.baseline.latency(kind),
        };
        let mut explanation = match streak.and_then(|streak| self.explain_streak(failing, streak)) {
            Some(explanation) => explanation,
            None => Explanation::of(rules::explain_probe(&failing), at),
        };
        (explanation.since, explanation.last_seen, explanation.passed_before) =
            (began, at, passed_before);
        explanation.kubernetes_said.extend(failing.said.map(String::from));
        if let Some(said) = complaints.last().filter(|_| streak.is_none()) {
            explanation.timeline.push(words::at(
                said.at,
                format!("the kubelet reported that the {} probe failed", kind.word()),
            ));
        }
        let first_and_last = complaints.first().into_iter().chain(complaints.last());
        explanation.event_ids.extend(first_and_last.map(|said| said.id.clone()));
        // With no dial, a status may be all that shows the instance.
        let status = self.instance.statuses.first().filter(|_| streak.is_none());
        explanation.event_ids.extend(status.map(|status| status.id.clone()));
        explanation.event_ids.extend(passed.map(|pass| pass.id.clone()));
        explanation.event_ids.extend(opening.map(|opening| opening.id.clone()));
        explanation.event_ids.extend(usual_start.map(|start| start.id.clone()));
        if explanation.finding.code == Code::NotListening {
            explanation.event_ids.extend(neighbours_down.iter().map(|(_, id)| (*id).clone()));
        }
        if !passed_before
            && at - self.instance.started < BUSY_START
            && explanation.may_be_warming_up()
        {
            let fix = explanation.finding.fix.get_or_insert_default();
            fix.summary += ". This probe has not passed yet: if the program is still starting, allow for that with a startupProbe";
        }
        explanation
    }

    /// The pod's other containers that ended in this span, each with the event that shows it.
    fn neighbours_that_ended(&self, from: Timestamp, to: Timestamp) -> Vec<(&str, &String)> {
        let others =
            self.record.containers.iter().filter(|history| history.name != self.history.name);
        let ended = others.filter_map(|history| {
            let mut exits = history.instances.iter().flat_map(|instance| instance.exit.iter());
            Some((history.name.as_str(), &exits.find(|exit| (from..=to).contains(&exit.at))?.id))
        });
        ended.collect()
    }

    fn opened_while_stopping(&self, probe: &Probe, after: Timestamp) -> Option<Duration> {
        let end = self.end.as_ref()?;
        let listeners = &end.exit.as_ref()?.evidence.as_ref()?.listeners;
        let mut openings = listeners
            .iter()
            .filter(|any| any.port == probe.port)
            .filter_map(|listener| listener.opened);
        Some(openings.find(|opened| *opened > after)? - (end.at - end.lifetime))
    }

    fn explain_streak(&self, failing: FailingProbe, streak: Streak) -> Option<Explanation> {
        let policies = self.facts.policies.selecting(self.pod, streak.at());
        let dials: Vec<_> = streak.latest().map(|mark| (mark.at, mark.what.dial())).collect();
        let failing = FailingProbe { awaited: waits::awaited(&dials, streak.began()), ..failing };
        let explain = |at: Timestamp, dial: &Dial| {
            let policies = policies.iter().map(|policy| policy.text.clone()).collect();
            let failed = FailedDial { policies, ..self.failed_dial(at, dial, failing.probe) };
            let age = failed
                .evidence()
                .and_then(|evidence| evidence.container_age)
                .unwrap_or(failing.age);
            rules::explain_probe(&FailingProbe { dial: Some(&failed), at, age, ..failing })
        };
        let mut latest = dials.iter().cloned();
        let (at, mut dial) = latest.next()?;
        let alike = |(_, it): &(_, Dial)| (it.outcome, it.stage) == (dial.outcome, dial.stage);
        let earlier: Vec<_> = latest.filter(alike).collect();
        // On a busy node the kubelet kills the container before the agent has read it for the last time.
        for read in earlier.iter().filter_map(|(_, dial)| dial.evidence.as_ref()) {
            let last = dial.evidence.get_or_insert_default();
            (last.cpu, last.accept_queue) =
                (last.cpu.or(read.cpu), last.accept_queue.or(read.accept_queue));
        }
        let mut finding = explain(at, &dial);
        for (at, earlier) in &earlier {
            if finding.code.weight() < u8::MAX {
                finding = max_by_key(explain(*at, earlier), finding, |it| it.code.weight());
            }
        }
        let mut explanation = Explanation::of(finding, at);
        let cpu = dial.evidence.as_ref().and_then(|evidence| evidence.cpu.as_ref());
        explanation.is_busy = matches!(dial.status, 0 | 503) && cpu.is_some_and(cpu::is_busy);
        explanation.failed_dials = streak.failed_dials();
        explanation
            .event_ids
            .extend(streak.latest().chain([streak.first]).map(|mark| mark.id.clone()));
        if explanation.finding.code == Code::PacketsDropped {
            explanation.event_ids.extend(policies.iter().map(|policy| policy.event_id.clone()));
        }
        self.describe_dial(at, &dial, &mut explanation);
        explanation.dial = Some((at, dial));
        Some(explanation)
    }

    fn failed_dial<'a>(
        &'a self,
        at: Timestamp,
        dial: &'a Dial,
        probe: &'a Probe,
    ) -> FailedDial<'a> {
        let (node, pod, container) = (&self.pod.node, Some(self.pod), &self.history.name);
        FailedDial { dial, at, node, pod, container, probe: Some(probe), policies: Vec::new() }
    }

    /// Says what the evidence rules out, and takes back what it is too patchy to show.
    fn weigh(&self, explanation: &mut Explanation, symptom: Symptom) {
        let kind = explanation.dial.iter().flat_map(|(_, dial)| dial.probes()).next();
        let probe = self.probe(kind.unwrap_or_default());
        let failed =
            explanation.dial.as_ref().map(|(at, dial)| self.failed_dial(*at, dial, &probe));
        let said: Vec<_> = explanation.kubernetes_said.iter().map(String::as_str).collect();
        let known = Known {
            dial: failed.as_ref(),
            said: &said,
            passed_before: explanation.passed_before,
            end: self.end.as_ref().filter(|_| symptom >= Symptom::Ended),
            killed_for_probe: failed.is_some() || self.kills().next().is_some(),
            ..Known::default()
        };
        let finding = &mut explanation.finding;
        finding.ruled_out = known.exclusions(finding.code);
        let lost =
            self.facts.nodes.loss(&self.pod.node, self.instance.started, explanation.last_seen);
        if let Some(gap) = lost.filter(|_| finding.code.claims_absence()) {
            finding.confidence = finding.confidence.min(Confidence::Inferred);
            explanation.event_ids.push(gap.event_id);
            finding.blind_spots.push(gap.text);
        }
    }

    /// Who else was turned away while it was down.
    fn refused_callers(&self, explanation: &mut Explanation) -> Vec<String> {
        let declared = |port: u32| self.spec().is_none_or(|it| spec::declares(it, port));
        let refused: Vec<_> = self
            .record
            .inbound
            .iter()
            .filter(|failure| failure.what.refused && declared(failure.what.port))
            .collect();
        explanation.event_ids.extend(refused.iter().map(|failure| failure.id.clone()));
        // Their own error holds only this address, and must lead here.
        let dialled: BTreeSet<_> = refused
            .iter()
            .map(|failure| words::endpoint(&failure.what.address, failure.what.port))
            .collect();
        explanation.addresses.extend(dialled);
        let ports: BTreeSet<_> = refused.iter().map(|failure| failure.what.port).collect();
        let note = |port: u32| {
            let on_port = refused.iter().filter(|failure| failure.what.port == port);
            let sources: BTreeSet<_> = on_port.flat_map(|failure| &failure.what.sources).collect();
            format!("Connections to its port {port} were refused, from {}.", list(sources))
        };
        ports.into_iter().map(note).collect()
    }

    pub(super) fn failure(
        &self,
        mut explanation: Explanation,
        symptom: Symptom,
        closing: Closing,
    ) -> Failure {
        let impact = self.refused_callers(&mut explanation);
        self.weigh(&mut explanation, symptom);
        let tail = self.instance.log_tails.iter().find(|tail| tail.at >= explanation.since);
        if let Some(tail) = tail.filter(|_| symptom == Symptom::NotReady) {
            explanation.event_ids.push(tail.id.clone());
            let tail = tail.what.unpack();
            let key_line = log_line::recent_error(&tail).unwrap_or_default().into();
            let log = LogExcerpt { key_line, lines: tail.lines, pod: self.pod.name.clone() };
            explanation.log = Some(log).filter(|log| !log.lines.is_empty());
        }
        let statuses = self.instance.statuses.iter().filter(|it| it.at <= explanation.last_seen);
        let replicas = statuses.map(|status| status.what.replicas).next_back().filter(|it| *it > 0);
        let Explanation { finding, mut timeline, mut event_ids, .. } = explanation;
        if self.started() < explanation.last_seen {
            timeline.insert(
                0,
                words::at(self.started(), format!("container started{}", explanation.listening)),
            );
        }
        event_ids.sort_unstable();
        event_ids.dedup();
        Failure {
            code: finding.code,
            confidence: finding.confidence,
            symptom,
            since: explanation.since,
            last_seen: explanation.last_seen,
            spells: vec![self.spell(explanation.since, explanation.last_seen, &closing)],
            closing,
            replicas: replicas.unwrap_or(self.pod.replicas),
            passed_before: explanation.passed_before,
            restarts: 0,
            ending: None,
            failed_dials: explanation.failed_dials,
            instance: self.instance.key,
            pods: vec![self.pod.name.clone()],
            nodes: vec![self.pod.node.clone()],
            addresses: exact(explanation.addresses),
            shares: self.shared_with_others(&finding).map(Box::new),
            event_ids: exact(event_ids),
            details: Some(Box::new(Details {
                finding,
                timeline,
                kubernetes_said: explanation.kubernetes_said,
                impact,
                log: explanation.log,
                pod: self.pod.clone(),
            })),
        }
    }

    fn shared_with_others(&self, finding: &Finding) -> Option<Subject> {
        let (kind, name) =
            match finding.peer.as_ref().filter(|_| finding.code == Code::DependencyUnreachable) {
                Some(peer) => match peer.service.as_ref().or(peer.workload.as_ref()) {
                    Some(object) => (
                        "Dependency",
                        format!("{}.{}:{}", object.name, object.namespace, peer.port),
                    ),
                    // Every pod has a loopback of its own.
                    None if spec::is_loopback(&peer.address) => return None,
                    None => ("Dependency", words::endpoint(&peer.address, peer.port)),
                },
                None if finding.code.may_be_node_scoped() => ("Node", self.pod.node.clone()),
                None => return None,
            };
        Some(subject::named(kind, &name))
    }
}
