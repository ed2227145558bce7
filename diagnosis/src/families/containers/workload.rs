//! One container of one workload: its pods' failures, and its baseline.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ptr,
};

use super::{
    alike::Alike,
    episode::{self, Episode},
    failure::{Failure, QUIET, exact},
    history::{Baseline, ContainerHistory, PodRecord},
    judge::{Judgement, judge},
};
use crate::{facts::Facts, incidents::Draft, prelude::*};

/// The instances of a container whose facts are kept. Older ones are settled: only their counts stay.
const KEPT_INSTANCES: usize = 8;
/// Unless there are this many, an instance is not settled while its other witnesses may still report.
const MOST_INSTANCES: usize = 64;
const SETTLING_TIME: Duration = Duration::from_secs(120);
/// The same for the streaks of a probe that flaps.
const KEPT_STREAKS: usize = 8;
/// Once so many failures are settled, exits are absorbed whatever they look like.
const MOST_KEPT_APART: usize = 8;

#[derive(Default)]
pub(super) struct WorkloadContainer {
    pub(super) baseline: Baseline,
    /// The failing pods, by the hash of their UID.
    judged: BTreeMap<u64, Judgement>,
    /// The pods that have had events since they were judged.
    pub(super) stale: BTreeSet<u64>,
    pub(super) alike: Alike,
    /// Its counts have risen since it was drafted, and a timer is set for that.
    pub(super) has_new_counts: bool,
    /// Failures whose facts are forgotten; at most one for each cause and episode.
    settled: Vec<Failure>,
    pub(super) evaluated: Timestamp,
    pub(super) idle_sweeps: u8,
}

impl WorkloadContainer {
    pub(super) fn woken(&mut self) -> &mut Self {
        self.idle_sweeps = 0;
        self
    }

    pub(super) fn has_failures(&self) -> bool {
        !self.judged.is_empty() || !self.settled.is_empty()
    }

    pub(super) fn has_settled_failures(&self) -> bool {
        !self.settled.is_empty()
    }

    pub(super) fn holds(&self, pod: u64) -> bool {
        self.judged.contains_key(&pod)
    }

    /// How many pods its next draft has to work on.
    pub(super) fn work(&self) -> usize {
        self.stale.len() + self.alike.counted()
    }

    pub(super) fn judge_all_again(&mut self) {
        self.stale.extend(self.judged.keys());
    }

    pub(super) fn failures(&self) -> impl Iterator<Item = &Failure> {
        self.judged.values().flat_map(|judgement| &judgement.failures).chain(&self.settled)
    }

    /// Its drafts, and when they may next change by themselves.
    pub(super) fn draft(
        &mut self,
        subject: &Subject,
        pods: &mut HashMap<u64, PodRecord>,
        facts: &Facts,
        now: Timestamp,
    ) -> (Vec<Draft>, Option<Timestamp>) {
        (self.evaluated, self.has_new_counts) = (now, false);
        let due = self.judged.iter().filter(|(_, judged)| judged.due.is_some_and(|due| due <= now));
        self.stale.extend(due.map(|(key, _)| key));
        for key in std::mem::take(&mut self.stale) {
            self.judged.remove(&key);
            if let Some(record) = pods.get_mut(&key) {
                self.judge_pod(key, record, subject, facts, now);
            }
        }

        self.alike.learn(&self.judged);
        let (over, counted) = self.alike.failures(now);
        over.into_iter().for_each(|failure| self.settle(failure));

        let episodes = episode::fold(self.failures().chain(&counted), now);
        let is_settled = |failure: &&Failure| self.settled.iter().any(|it| ptr::eq(it, *failure));
        // Closed, with no facts left, and too old to be continued.
        let is_final = |episode: &Episode| {
            now >= episode.closing().sure_at + QUIET && episode.failures.iter().all(is_settled)
        };
        let drafts = episodes.iter().filter_map(|episode| {
            let exemplar = episode.exemplar();
            let details = exemplar.details.clone().or_else(|| {
                let judged = |(_, judgement): &(&u64, &Judgement)| {
                    judgement.failures.iter().any(|any| ptr::eq(any, exemplar))
                };
                let record = pods.get(self.judged.iter().find(judged)?.0)?;
                let again = judge(record, history_of(record, subject)?, &self.baseline, facts, now);
                again
                    .failures
                    .into_iter()
                    .find(|failure| failure.merit() == exemplar.merit())?
                    .details
            })?;
            let draft = episode.draft(subject, &details, &self.baseline, facts, now);
            Some(Draft { is_final: is_final(episode), ..draft })
        });
        let drafts = drafts.collect();
        let finished = episodes.iter().filter(|it| is_final(it)).flat_map(|it| &it.failures);
        let finished: Vec<_> = finished.map(|failure| failure.merit()).collect();

        let endings = episodes.iter().map(|episode| episode.closing().sure_at);
        let next = endings
            .chain(self.judged.values().filter_map(|judged| judged.due))
            .chain(self.alike.due())
            .filter(|time| *time > now)
            .min();
        let exemplars: Vec<_> = episodes.iter().map(|episode| episode.exemplar().merit()).collect();
        for failure in self.judged.values_mut().flat_map(|judgement| &mut judgement.failures) {
            if !exemplars.contains(&failure.merit()) {
                failure.details = None;
            }
        }
        self.settled.retain(|failure| !finished.contains(&failure.merit()));
        (drafts, next)
    }

    fn judge_pod(
        &mut self,
        key: u64,
        record: &mut PodRecord,
        subject: &Subject,
        facts: &Facts,
        now: Timestamp,
    ) {
        let Some(index) =
            record.containers.iter().position(|history| history.subject() == Some(subject))
        else {
            return;
        };
        let mut judgement = judge(record, &record.containers[index], &self.baseline, facts, now);
        let history = &mut record.containers[index];
        let mut settle = |is_final: &dyn Fn(&Failure) -> bool| {
            judgement
                .failures
                .extract_if(.., |failure| is_final(failure))
                .for_each(|failure| self.settle(failure));
        };
        while history.instances.len() > KEPT_INSTANCES
            && (history.instances.len() > MOST_INSTANCES
                || history.instances[1].started + SETTLING_TIME < now)
        {
            let instance = history.settle_oldest();
            settle(&|failure| failure.instance == instance);
        }
        for instance in history.instances.iter_mut().filter(|instance| instance.ended().is_none()) {
            let streaks = instance.streaks.until(None);
            let recovered = streaks
                .iter()
                .filter(|streak| instance.pass_after(streak.kinds(), streak.at()).is_some());
            let mut ends: Vec<_> = recovered.map(|streak| streak.at()).collect();
            ends.sort_unstable();
            if let Some(until) = ends.iter().rev().nth(KEPT_STREAKS).copied() {
                instance.streaks.forget_until(until);
                settle(&|failure| {
                    failure.instance == instance.key
                        && failure.failed_dials > 0
                        && failure.last_seen <= until
                });
            }
        }
        if !judgement.failures.is_empty() || judgement.due.is_some() {
            judgement.failures = exact(judgement.failures);
            self.judged.insert(key, judgement);
        }
    }

    /// Keeps the outcome for a pod whose facts are about to be forgotten.
    pub(super) fn settle_pod(
        &mut self,
        key: u64,
        record: &PodRecord,
        subject: &Subject,
        facts: &Facts,
        now: Timestamp,
    ) {
        if let Some((_, history)) = self.judged.remove(&key).zip(history_of(record, subject)) {
            let failures = judge(record, history, &self.baseline, facts, now).failures;
            failures.into_iter().for_each(|failure| self.settle(failure));
        }
    }

    fn settle(&mut self, failure: Failure) {
        // Exits that look different may turn out to have different reasons.
        let has_room = failure.code == Code::AppExited && self.settled.len() < MOST_KEPT_APART;
        let likeness = |it: &Failure| it.ending.filter(|_| has_room).map(|it| it.likeness);
        let same_episode = |settled: &&mut Failure| {
            let gap = settled.fold_gap().min(failure.fold_gap());
            settled.is_like(&failure)
                && settled.span().is_near(&failure.span(), gap)
                && likeness(settled) == likeness(&failure)
        };
        match self.settled.iter_mut().find(same_episode) {
            Some(settled) => settled.absorb(failure),
            None => self.settled.push(failure),
        }
    }
}

fn history_of<'a>(record: &'a PodRecord, subject: &Subject) -> Option<&'a ContainerHistory> {
    record.containers.iter().find(|history| history.subject() == Some(subject))
}
