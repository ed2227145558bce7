//! Finds the troubles in one container's lives. What is part of ordinary life is left out here.

mod readiness;

use probelight_proto::{
    Duration, Timestamp,
    v1::{Pod, ProbeKind},
};

pub(super) use self::readiness::BUSY_START;
use super::{
    ending::{End, Ender},
    facts::{Baseline, Kinds, PodRecord, Run, Track},
    life::Life,
    recovery,
    rules::{exits, probe_spec},
    testimony::Testimony,
    trouble::{Symptom, Trouble},
};
use crate::{finding::Finding, spec, surroundings::Surroundings};

/// A program that is on its way out stops serving first.
const WIND_DOWN: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Judgement {
    pub(super) troubles: Vec<Trouble>,
    /// When the passing of time alone may change it.
    pub(super) due: Option<Timestamp>,
}

impl Judgement {
    fn again_at(&mut self, time: Timestamp) {
        self.due = Some(self.due.map_or(time, |due| due.min(time)));
    }
}

pub(super) fn judge(
    record: &PodRecord,
    track: &Track,
    baseline: &Baseline,
    surroundings: &Surroundings,
    now: Timestamp,
) -> Judgement {
    let mut judgement = Judgement::default();
    let pod: Pod = track.identity.as_ref().map(|known| known.pod.unpack()).unwrap_or_default();
    for (index, instance) in track.instances.iter().enumerate() {
        let end = End::of(instance);
        let deleting = record.deleting.first().map(|since| since.at + Duration::from_secs(1));
        let until = end.iter().map(|end| end.stopped).chain(deleting).min();
        let mut life = Life {
            now,
            surroundings,
            baseline,
            record,
            track,
            pod: &pod,
            earlier: &track.instances[..index],
            instance,
            next: track.instances.get(index + 1),
            end,
            runs: instance.failures.runs(until),
        };
        if let Some(sentenced) = life.sentenced(until) {
            life.runs = instance.failures.runs(Some(sentenced));
        }
        life.judge(&mut judgement);
    }
    recovery::let_later_troubles_take_over(&mut judgement.troubles);
    judgement
}

impl Life<'_> {
    fn judge(&self, judgement: &mut Judgement) {
        let ender = self.end.as_ref().map(|end| self.ender(end));
        let killed_for = match ender {
            Some(Ender::Probe(kind, _)) => self.failing_run(kind),
            _ => None,
        };
        let is_killing = |run: &Run| killed_for.is_some_and(|fatal| fatal.first.id == run.first.id);
        let left_at = self
            .end
            .as_ref()
            .map(|end| end.at)
            .filter(|_| matches!(ender, Some(Ender::Itself(_) | Ender::OutOfMemory)));
        for run in self.runs.iter().filter(|run| !is_killing(run)) {
            if left_at.is_none_or(|left| {
                run.began() + WIND_DOWN < left || self.recovery_of(run).is_some()
            }) {
                judgement.troubles.extend(self.failing_probe(run));
            }
        }
        self.unready_by_kubelets_word(judgement);
        judgement.troubles.extend(self.probe_that_never_runs());
        judgement.troubles.extend(self.foreign_answer());
        if let Some((end, ender)) = self.end.as_ref().zip(ender) {
            self.judge_end(end, ender, judgement);
        }
    }

    fn judge_end(&self, end: &End, ender: Ender, judgement: &mut Judgement) {
        let (pod, container) = (self.pod, self.track.name.as_str());
        let mut testimony = match &ender {
            Ender::Ordinary => return,
            Ender::Awaited(until) => return judgement.again_at(*until),
            Ender::Probe(kind, confidence) => {
                let mut testimony = self.testify(*kind, self.failing_run(*kind));
                let finding = &mut testimony.finding;
                finding.confidence = finding.confidence.min(*confidence);
                if end.exit.is_some() {
                    finding.ruled_out.insert(0, "out of memory".into());
                }
                testimony
            }
            Ender::OutOfMemory => Testimony::of(exits::oom_killed(pod, container, end), end.at),
            Ender::Itself(confidence) => {
                Testimony::of(exits::ended_itself(pod, container, end, *confidence), end.at)
            }
            Ender::NeverStarted => {
                let error = end.termination.as_ref().map_or("", |end| &end.start_error);
                Testimony::of(exits::never_started(pod, container, error), end.at)
            }
            Ender::Unexplained(known, due) => {
                due.iter().for_each(|due| judgement.again_at(*due));
                self.reboot_that_ended_it(end).unwrap_or_else(|| {
                    let not_oom =
                        (end.exit.is_some() || end.code != 137).then_some("out of memory");
                    Testimony::of(Finding::unknown(known).rules_out(not_oom), end.at)
                })
            }
        };
        self.describe_end(end, &ender, &mut testimony);
        let restarts = self.restarts(end).unwrap_or(true);
        let symptom = if restarts { Symptom::Restarted } else { Symptom::Ended };
        let over = self.over_after_end(end, &mut testimony.event_ids);
        let mut trouble = self.trouble(testimony, symptom, over);
        trouble.restarts = u32::from(restarts).saturating_add(self.unseen_restarts(end));
        judgement.troubles.push(trouble);
    }

    fn reboot_that_ended_it(&self, end: &End) -> Option<Testimony> {
        let node = &self.pod.node;
        let reboots = self.surroundings.reboots(node);
        let reboot = reboots
            .iter()
            .find(|reboot| self.instance.started < reboot.at && reboot.is_near(end.at))?;
        let mut testimony = Testimony::of(exits::node_restarted(node), reboot.at);
        testimony.event_ids.push(reboot.event_id.clone());
        Some(testimony)
    }

    /// Restarts that the kubelet counted and no agent saw.
    fn unseen_restarts(&self, end: &End) -> u32 {
        let missed = end.termination.as_ref().map_or(0, |termination| termination.missed);
        let unreported =
            self.earlier.iter().rev().take_while(|earlier| earlier.termination.is_empty());
        let (all, seen) = unreported
            .fold((0, 0), |(all, seen), earlier| (all + 1, seen + earlier.exit.len() as u32));
        let settled = if all == self.earlier.len() { self.track.settled_unreported } else { 0 };
        missed.saturating_sub(seen + settled)
    }

    /// A run that reached its probe's threshold, and has not ended the container.
    fn failing_probe(&self, run: &Run) -> Option<Trouble> {
        let kinds = run.kinds();
        // Of alike probes, only the kill will show when liveness has had enough.
        let kind =
            if kinds.has(ProbeKind::Readiness) { ProbeKind::Readiness } else { kinds.fatal()? };
        let probe = self.probe(kind);
        if self.failures_of(&probe, kinds, run.in_a_row()) < probe.failure_threshold {
            return None;
        }
        let mut testimony = self.testify(kind, Some(*run));
        let symptom = match kind {
            ProbeKind::Readiness if self.is_still_starting(&testimony) => return None,
            ProbeKind::Readiness => Symptom::NotReady,
            // It may yet open the port while it is being stopped, and prove to be merely slow.
            _ if matches!(testimony.finding.code, "not-listening" | "port-mismatch") => {
                return None;
            }
            _ => Symptom::Failing(kind),
        };
        let over = self.over_after_run(run, &mut testimony.event_ids);
        Some(self.trouble(testimony, symptom, over))
    }

    fn probe_that_never_runs(&self) -> Option<Trouble> {
        let mut probes = self.spec()?.probes.iter().filter(|probe| spec::names_missing_port(probe));
        let kind = probes.find(|probe| self.complaint(probe.kind()).is_some())?.kind();
        let mut testimony = self.testify(kind, None);
        let over = self.over_after_failure(testimony.last_seen, None, &mut testimony.event_ids);
        Some(self.trouble(testimony, Symptom::NeverRuns(kind), over))
    }

    fn foreign_answer(&self) -> Option<Trouble> {
        let answers = &self.instance.foreign_answers;
        let (first, last) = answers.first().zip(answers.last())?;
        let answer = last.what.unpack();
        let kind = Kinds::of(answer.dial.iter().flat_map(|dial| dial.probes())).iter().next()?;
        let finding = probe_spec::answered_by_other_process(
            self.pod,
            &self.track.name,
            &self.probe(kind),
            &answer,
        );
        let mut testimony = Testimony::of(finding, first.at);
        testimony.last_seen = last.at;
        testimony.event_ids.extend(answers.iter().map(|answer| answer.id.clone()));
        if let Some(dial) = &answer.dial {
            self.describe_dial(last.at, dial, &mut testimony);
        }
        let over = self.over_after_failure(last.at, None, &mut testimony.event_ids);
        Some(self.trouble(testimony, Symptom::PassesWrongly(kind), over))
    }
}
