//! Puts the rules to a container's facts, and keeps what the finding rests on.

mod probe;
mod timeline;

use std::{collections::BTreeSet, sync::Arc};

use super::{
    container_run::ContainerRun,
    failure::{self, Details, Failure, LookResult},
};
use crate::{
    hash::fnv1a,
    incidents::Symptom,
    packed::{Packed, PackedStrings},
    prelude::*,
    rules::{exclusions::Known, log_line, memory, peers, reading::Reading, seen::Observations},
    tracker::{CauseKey, Closing, Outage},
};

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
    /// At one of these probes it waited for a peer, as it did not while it was well.
    pub(super) has_new_wait: bool,
    /// There was a look during one of these probes.
    has_look: bool,
    pub(super) event_ids: Vec<String>,
    failed_dials: u64,
    /// The last of them.
    dial: Option<(Timestamp, Dial)>,
    /// How it reported that it is not well, if it did.
    unhealthy_answer: Option<String>,
    /// The looks during these probes, newest first.
    looks: Vec<Look>,
    /// The latest failed run of an exec probe.
    exec_run: Option<ExecFailure>,
    /// The latest reading at a probe whose verdict the wire hides.
    pub(super) report: Option<PeerReport>,
    timeline: Vec<Line>,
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

    /// For a kill after failed dials, unless other evidence than a look settles its reason.
    pub(super) fn as_kill(&self, pod: &Pod) -> Option<LookResult> {
        let (_, dial) = self.dial.as_ref()?;
        let likeness = fnv1a(&format!("{} {} {:?}", dial.outcome, dial.status, pod.labels));
        (self.finding.has_deep_reason() == self.has_look).then_some(LookResult {
            likeness,
            reason: self.finding.reason.filter(|_| self.has_look),
        })
    }

    /// Some servers open their port first, and load their code or their data afterwards.
    pub(super) fn may_be_warming_up(&self) -> bool {
        self.is_busy && matches!(self.finding.code, Code::AppUnresponsive | Code::HttpErrorStatus)
    }
}

impl ContainerRun<'_> {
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
        finding.ruled_out = known.exclusions(finding);
        let may_be_peers_fault =
            finding.code.is(Trait::MayBeRelayed) || finding.code == Code::AppUnresponsive;
        if known.has_hidden_peers() && may_be_peers_fault && finding.peer.is_none() {
            let hidden = "A mesh's proxy takes the container's connections, so it was not seen whether its peers answer.";
            finding.blind_spots.push(hidden.into());
        }
        let lost =
            self.facts.nodes.loss(&self.pod.node, self.instance.started, explanation.last_seen);
        if let Some(gap) = lost.filter(|_| finding.code.is(Trait::ClaimsAbsence)) {
            finding.confidence = finding.confidence.min(Confidence::Inferred);
            explanation.event_ids.push(gap.event_id);
            finding.blind_spots.push(gap.text.into());
        }
    }

    /// Doubling a memory limit is a guess, and what became of the limit before is known better.
    fn weigh_earlier_limit(&self, explanation: &mut Explanation) {
        let finding = &mut explanation.finding;
        let lacks_memory = finding.code == Code::OomKilled
            && finding.reason != Some(Reason::NodeMemory)
            || finding.reason == Some(Reason::MemoryPressure);
        let spec = self.spec().filter(|_| lacks_memory);
        if let Some((before, after)) = spec.and_then(|spec| self.baseline.memory_cut_to(spec)) {
            memory::after_lowered_limit(finding, self.pod, &before.what);
            explanation.event_ids.extend([before.id.clone(), after.id.clone()]);
        } else if let Some((before, after)) =
            spec.and_then(|spec| self.baseline.memory_raise_to(spec))
        {
            let place = patch::place(self.pod, &self.history.name);
            memory::after_raised_limit(finding, &place, before.what.memory_limit_bytes);
            explanation.event_ids.extend([before.id.clone(), after.id.clone()]);
        }
    }

    /// Adds what the node saw beside the cause, and a next step if no rule gave one.
    fn add_seen(&self, explanation: &mut Explanation, symptom: Symptom) {
        let Explanation { finding, dial, looks, exec_run, report, .. } = explanation;
        finding.fix.get_or_insert_with(|| {
            let place = patch::place(self.pod, &self.history.name);
            next_step(format!("read the log of {place}, and the Events of its pod"))
        });
        let end = self.end.as_ref().filter(|_| symptom >= Symptom::Ended);
        let observations = Observations {
            pod: Some(self.pod),
            dial: dial.as_ref().map(|(_, dial)| dial),
            probe_looks: looks,
            exec_run: exec_run.as_ref(),
            report: report.as_ref(),
            exit: end.and_then(|end| end.exit.as_ref()),
        };
        observations.add_to(finding);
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
        let mut tails = self
            .instance
            .looks
            .iter()
            .rev()
            .filter(|look| explanation.has_look && explanation.event_ids.contains(&look.id))
            .chain(self.instance.log_tails.iter());
        let tail = tails.find(|tail| tail.at >= explanation.since);
        let exit = self.end.as_ref().and_then(|end| end.exit.as_ref());
        let mut unresolved = exit.map(|exit| exit.unresolved.clone()).unwrap_or_default();
        if let Some(tail) = tail.filter(|_| symptom == Symptom::NotReady) {
            explanation.event_ids.push(tail.id.clone());
            let tail = tail.what.unpack();
            let peer = explanation.finding.peer.as_deref();
            let peer = peer.filter(|_| explanation.finding.code.is(Trait::MayBeRelayed));
            let key_line = peer.and_then(|peer| peers::peer_error_in(&tail, peer));
            let key_line = key_line.or(log_line::recent_error(&tail));
            let log = log_line::excerpt(tail.lines.clone(), key_line, &self.pod.name);
            explanation.log = Some(log).filter(|log| !log.lines.is_empty());
            unresolved = tail.unresolved;
        }
        if let Some(log) = &explanation.log {
            let (finding, then) = (&mut explanation.finding, explanation.last_seen);
            peers::weigh_lookup(finding, (self.pod, self.facts, then), &log.key_line, &unresolved);
            explanation.event_ids.extend(finding.event_ids.iter().cloned());
            let evidence = (explanation.dial.iter().map(|(_, dial)| &dial.evidence))
                .chain(explanation.exec_run.iter().map(|run| &run.evidence))
                .chain(explanation.report.iter().map(|report| &report.evidence));
            let reading = Reading::new(then, None, evidence.flatten().next());
            if let Some(probe) = reading.zip(explanation.unhealthy_answer.as_deref()) {
                peers::weigh_earlier_check(finding, self.pod, &log.key_line, probe);
            }
            let exit = exit.filter(|_| finding.code == Code::AppExited);
            peers::weigh_log(finding, self.pod, &log.key_line, exit);
        }
        self.weigh(&mut explanation, symptom);
        self.weigh_earlier_limit(&mut explanation);
        self.add_seen(&mut explanation, symptom);
        let statuses = self.instance.statuses.iter().filter(|it| it.at <= explanation.last_seen);
        let replicas = statuses.map(|status| status.what.replicas).next_back().filter(|it| *it > 0);
        let is_second_hand = match self.facts.is_snapshot {
            true => self.instance.log_tails.is_empty(),
            false => {
                let Explanation { dial, exec_run, report, .. } = &explanation;
                symptom == Symptom::NotReady
                    && dial.is_none()
                    && exec_run.is_none()
                    && report.is_none()
            }
        };
        let Explanation { finding, mut timeline, mut event_ids, .. } = explanation;
        let has_run = self.end.as_ref().is_none_or(|end| end.reason() != "StartError");
        if has_run && self.started() < explanation.last_seen {
            timeline.insert(
                0,
                words::at(self.started(), format!("container started{}", explanation.listening)),
            );
        }
        event_ids.sort_unstable();
        event_ids.dedup();
        let shares = self.shared_with_others(&finding);
        let outage = Outage {
            cause: cause_key(&finding, shares.as_ref()),
            policy: failure::policy(finding.code, symptom),
            from: explanation.since,
            last_seen: explanation.last_seen,
            downtimes: vec![self.downtime(explanation.since, explanation.last_seen, &closing)],
            closing: Some(closing),
        };
        Failure {
            outage,
            confidence: finding.confidence,
            symptom,
            replicas: replicas.unwrap_or(self.pod.replicas),
            passed_before: explanation.passed_before,
            unready_at: self.turned_unready(explanation.since, explanation.last_seen),
            restarts: 0,
            undated_restarts: 0,
            look: None,
            is_second_hand,
            revision: self.pod.revision().map(fnv1a),
            template_changed: self.pod.change.as_ref().and_then(|change| change.time),
            failed_dials: explanation.failed_dials,
            instance: self.instance.key,
            pods: PackedStrings::new([&self.pod.name]),
            nodes: PackedStrings::new([&self.pod.node]),
            addresses: PackedStrings::new(explanation.addresses),
            shares: shares.as_ref().map(Packed::new),
            event_ids: PackedStrings::new(event_ids),
            details: Some(Arc::new(Details {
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
                None if finding.code.is(Trait::MayBeOfNode) => ("Node", self.pod.node.clone()),
                None => return None,
            };
        Some(subject::named(kind, &name))
    }
}

fn cause_key(finding: &Finding, shares: Option<&Subject>) -> CauseKey {
    // A peer that goes down first refuses and then gives no answer, and that is one outage.
    let is_placed = finding.code.is(Trait::OfNode) || finding.code == Code::DependencyUnreachable;
    let place = shares.map_or("", |place| &place.name);
    CauseKey {
        fingerprint: is_placed.then(|| fnv1a(place)),
        ..CauseKey::of(
            finding.code,
            finding.reason.filter(|_| finding.has_deep_reason() && !is_placed),
        )
    }
}
