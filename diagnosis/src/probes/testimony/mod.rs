//! Puts the rules to a container's facts, and keeps what the finding rests on.

mod timeline;

use std::collections::BTreeSet;

use probelight_proto::{
    Duration, Timestamp,
    v1::{Dial, Evidence, LogExcerpt, Probe, ProbeKind, Subject},
};

use super::{
    facts::{Kinds, Run},
    judge::BUSY_START,
    life::Life,
    rules::{self, Case},
    trouble::{Exhibit, Over, Symptom, Trouble, exact},
};
use crate::{
    finding::Finding,
    wire::{self, Attempt},
    words,
};

/// A probe that first fails this late has been passing, though that may be forgotten by now.
const LONG_HEALTHY: Duration =
    Duration::from_secs(super::HEALTHY_SWEEPS as i64 * super::SWEEP_INTERVAL.seconds);

/// A finding, with what it rests on.
pub(super) struct Testimony {
    pub(super) finding: Finding,
    pub(super) since: Timestamp,
    pub(super) last_seen: Timestamp,
    /// The probe had passed earlier in this instance.
    pub(super) passed_before: bool,
    /// It took the last of these dials, and was at work while it gave no answer or a 503.
    is_busy: bool,
    pub(super) event_ids: Vec<String>,
    failed_dials: u64,
    timeline: Vec<Evidence>,
    kubernetes_said: Vec<String>,
    addresses: Vec<String>,
    log: Option<LogExcerpt>,
    /// "; listening on 0.0.0.0:80 after 0.4 s".
    listening: String,
}

impl Testimony {
    pub(super) fn of(finding: Finding, at: Timestamp) -> Self {
        Self {
            finding,
            since: at,
            last_seen: at,
            passed_before: false,
            is_busy: false,
            event_ids: Vec::new(),
            failed_dials: 0,
            timeline: Vec::new(),
            kubernetes_said: Vec::new(),
            addresses: Vec::new(),
            log: None,
            listening: String::new(),
        }
    }

    /// Some servers open their port first, and load their code or their data afterwards.
    pub(super) fn may_be_warming_up(&self) -> bool {
        self.is_busy && matches!(self.finding.code, "app-unresponsive" | "http-error-status")
    }
}

impl Life<'_> {
    /// Why this probe fails: from its run of dials, or else from the kubelet's words.
    pub(super) fn testify(&self, kind: ProbeKind, run: Option<Run>) -> Testimony {
        let probe = self.probe(kind);
        let complaints: Vec<_> = self.complaints(kind).collect();
        let fallback = self.end.as_ref().map_or(self.instance.started, |end| end.stopped);
        let (began, at) = match (run, complaints.first().zip(complaints.last())) {
            (Some(run), _) => (run.began(), run.at()),
            (None, Some((first, last))) => (first.at, last.at),
            (None, None) => (fallback, fallback),
        };
        let passed =
            self.instance.pass_before(run.map_or(Kinds::of([kind]), |run| run.kinds()), began);
        let delay = Duration::from_secs(probe.initial_delay_seconds.into());
        let passed_before =
            passed.is_some() || self.instance.started + delay + LONG_HEALTHY < began;
        let opening = self.instance.openings.iter().find(|opening| opening.what.port == probe.port);
        let opening = opening.filter(|opening| opening.at > began);
        let usual_start =
            self.spec().and_then(|spec| self.baseline.slowest_start(spec, probe.port, at));
        let period = Duration::from_secs(probe.period_seconds.into());
        let neighbours_down = self.neighbours_that_ended(began - period - period, at);
        let case = Case {
            pod: self.pod,
            container: &self.track.name,
            probe: &probe,
            attempt: None,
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
        let mut testimony = match run.and_then(|run| self.testify_to_run(case, run)) {
            Some(testimony) => testimony,
            None => Testimony::of(rules::explain(&case), at),
        };
        (testimony.since, testimony.last_seen, testimony.passed_before) =
            (began, at, passed_before);
        testimony.kubernetes_said.extend(case.said.map(String::from));
        if let Some(said) = complaints.last().filter(|_| run.is_none()) {
            testimony.timeline.push(words::at(
                said.at,
                format!("the kubelet reported that the {} probe failed", kind.word()),
            ));
        }
        let first_and_last = complaints.first().into_iter().chain(complaints.last());
        testimony.event_ids.extend(first_and_last.map(|said| said.id.clone()));
        // With no dial, a status may be all that shows the instance.
        let status = self.instance.statuses.first().filter(|_| run.is_none());
        testimony.event_ids.extend(status.map(|status| status.id.clone()));
        testimony.event_ids.extend(passed.map(|pass| pass.id.clone()));
        testimony.event_ids.extend(opening.map(|opening| opening.id.clone()));
        testimony.event_ids.extend(usual_start.map(|start| start.id.clone()));
        if testimony.finding.code == "not-listening" {
            testimony.event_ids.extend(neighbours_down.iter().map(|(_, id)| (*id).clone()));
        }
        if !passed_before
            && at - self.instance.started < BUSY_START
            && testimony.may_be_warming_up()
        {
            let fix = testimony.finding.fix.get_or_insert_default();
            fix.summary += ". This probe has not passed yet: if the program is still starting, allow for that with a startupProbe";
        }
        testimony
    }

    /// The pod's other containers that ended in this span, each with the event that shows it.
    fn neighbours_that_ended(&self, from: Timestamp, to: Timestamp) -> Vec<(&str, &String)> {
        let others = self.record.tracks.iter().filter(|track| track.name != self.track.name);
        let ended = others.filter_map(|track| {
            let mut exits = track.instances.iter().flat_map(|instance| instance.exit.iter());
            Some((track.name.as_str(), &exits.find(|exit| (from..=to).contains(&exit.at))?.id))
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

    fn testify_to_run(&self, case: Case, run: Run) -> Option<Testimony> {
        let policies = self.surroundings.policies_selecting(self.pod, run.at());
        let explain = |at: Timestamp, dial: &Dial| {
            let attempt = Attempt {
                dial,
                at,
                node: &self.pod.node,
                pod: Some(self.pod),
                container: case.container,
                probe: Some(case.probe),
                policies: policies.iter().map(|policy| policy.text.clone()).collect(),
            };
            let age =
                attempt.evidence().and_then(|evidence| evidence.container_age).unwrap_or(case.age);
            rules::explain(&Case { attempt: Some(&attempt), at, age, ..case })
        };
        let mut latest = run.latest().map(|mark| (mark.at, mark.what.dial()));
        let (at, dial) = latest.next()?;
        let mut finding = explain(at, &dial);
        // One reading may have missed the cause, or have caught a passing load on the node.
        if matches!(finding.code, "unknown" | "app-unresponsive" | "node-cpu-starved") {
            let alike = latest.filter(|(_, earlier)| {
                (earlier.outcome, earlier.stage) == (dial.outcome, dial.stage)
            });
            let rank = |finding: &Finding| match finding.code {
                "unknown" => 0,
                "node-cpu-starved" => 1,
                "app-unresponsive" => 2,
                _ => 3,
            };
            for earlier in alike.map(|(at, dial)| explain(at, &dial)) {
                if rank(&earlier) > rank(&finding) {
                    finding = earlier;
                }
            }
        }
        let mut testimony = Testimony::of(finding, at);
        let cpu = dial.evidence.as_ref().and_then(|evidence| evidence.cpu.as_ref());
        testimony.is_busy = matches!(dial.status, 0 | 503) && cpu.is_some_and(wire::cpu::is_busy);
        testimony.failed_dials = run.failed_dials();
        testimony.event_ids.extend(run.latest().chain([run.first]).map(|mark| mark.id.clone()));
        if testimony.finding.code == "packets-dropped" {
            testimony.event_ids.extend(policies.iter().map(|policy| policy.event_id.clone()));
        }
        self.describe_dial(at, &dial, &mut testimony);
        Some(testimony)
    }

    /// Who else was turned away while it was down.
    fn refused_callers(&self, testimony: &mut Testimony) -> Vec<String> {
        let declared = |port: u32| {
            self.spec().is_none_or(|spec| spec.ports.iter().any(|any| any.port == port))
        };
        let refused: Vec<_> = self
            .record
            .inbound
            .iter()
            .filter(|failure| failure.what.refused && declared(failure.what.port))
            .collect();
        testimony.event_ids.extend(refused.iter().map(|failure| failure.id.clone()));
        // Their own error holds only this address, and must lead here.
        let dialled: BTreeSet<_> = refused
            .iter()
            .map(|failure| words::endpoint(&failure.what.address, failure.what.port))
            .collect();
        testimony.addresses.extend(dialled);
        let ports: BTreeSet<_> = refused.iter().map(|failure| failure.what.port).collect();
        let note = |port: u32| {
            let on_port = refused.iter().filter(|failure| failure.what.port == port);
            let sources: BTreeSet<_> = on_port.flat_map(|failure| &failure.what.sources).collect();
            format!("Connections to its port {port} were refused, from {}.", words::list(sources))
        };
        ports.into_iter().map(note).collect()
    }

    pub(super) fn trouble(
        &self,
        mut testimony: Testimony,
        symptom: Symptom,
        over: Over,
    ) -> Trouble {
        let impact = self.refused_callers(&mut testimony);
        let Testimony { finding, mut timeline, mut event_ids, .. } = testimony;
        if self.started() < testimony.last_seen {
            timeline.insert(
                0,
                words::at(self.started(), format!("container started{}", testimony.listening)),
            );
        }
        event_ids.sort_unstable();
        event_ids.dedup();
        Trouble {
            code: finding.code,
            confidence: finding.confidence,
            symptom,
            since: testimony.since,
            last_seen: testimony.last_seen,
            over,
            restarts: 0,
            failed_dials: testimony.failed_dials,
            instance: self.instance.key,
            pods: vec![self.pod.name.clone()],
            nodes: vec![self.pod.node.clone()],
            addresses: exact(testimony.addresses),
            shares: self.shared_with_others(&finding).map(Box::new),
            event_ids: exact(event_ids),
            exhibit: Some(Box::new(Exhibit {
                finding,
                timeline,
                kubernetes_said: testimony.kubernetes_said,
                impact,
                log: testimony.log,
                pod: self.pod.clone(),
            })),
        }
    }

    fn shared_with_others(&self, finding: &Finding) -> Option<Subject> {
        let (kind, name) = match &finding.peer {
            Some(peer) => match peer.service.as_ref().or(peer.workload.as_ref()) {
                Some(object) => {
                    ("Dependency", format!("{}.{}:{}", object.name, object.namespace, peer.port))
                }
                // Every pod has a loopback of its own.
                None if crate::spec::is_loopback(&peer.address) => return None,
                None => ("Dependency", words::endpoint(&peer.address, peer.port)),
            },
            None if crate::storms::OF_A_NODE.contains(&finding.code) => {
                ("Node", self.pod.node.clone())
            }
            None => return None,
        };
        Some(Subject { kind: kind.into(), name, ..Default::default() })
    }
}
