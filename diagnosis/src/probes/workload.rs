//! One container of one workload: its pods' troubles, and its baseline.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use probelight_proto::{Duration, Timestamp, v1::Subject};

use super::{
    episode::{self, FOLD_GAP},
    facts::{Baseline, PodRecord, Track},
    judge::{Judgement, judge},
    trouble::{Trouble, exact},
};
use crate::{book::Book, surroundings::Surroundings};

/// The instances of a container whose facts are kept. Older ones are settled: only their counts stay.
const KEPT_INSTANCES: usize = 8;
/// Unless there are this many, an instance is not settled while its other witnesses may still report.
const MOST_INSTANCES: usize = 64;
const SETTLING_TIME: Duration = Duration::from_secs(120);
/// The same for the runs of a probe that flaps.
const KEPT_RUNS: usize = 8;

#[derive(Default)]
pub(super) struct Workload {
    pub(super) baseline: Baseline,
    /// The pods in trouble, by the hash of their UID.
    judged: BTreeMap<u64, Judgement>,
    /// The pods that have had events since they were judged.
    pub(super) stale: BTreeSet<u64>,
    /// Troubles whose facts are forgotten; at most one for each cause and episode.
    settled: Vec<Trouble>,
    pub(super) evaluated: Timestamp,
    pub(super) idle_sweeps: u8,
}

impl Workload {
    pub(super) fn woken(&mut self) -> &mut Self {
        self.idle_sweeps = 0;
        self
    }

    pub(super) fn is_troubled(&self) -> bool {
        !self.judged.is_empty() || !self.settled.is_empty()
    }

    pub(super) fn has_settled_troubles(&self) -> bool {
        !self.settled.is_empty()
    }

    pub(super) fn holds(&self, pod: u64) -> bool {
        self.judged.contains_key(&pod)
    }

    pub(super) fn held(&self) -> usize {
        self.judged.len()
    }

    pub(super) fn judge_all_again(&mut self) {
        self.stale.extend(self.judged.keys());
    }

    pub(super) fn troubles(&self) -> impl Iterator<Item = &Trouble> {
        self.judged.values().flat_map(|judgement| &judgement.troubles).chain(&self.settled)
    }

    /// Publishes its incidents, and returns when they may next change by themselves.
    pub(super) fn evaluate(
        &mut self,
        subject: &Subject,
        pods: &mut HashMap<u64, PodRecord>,
        surroundings: &Surroundings,
        book: &mut Book,
        now: Timestamp,
    ) -> Option<Timestamp> {
        self.evaluated = now;
        self.release_old_episodes(subject, book, now);
        let due = self.judged.iter().filter(|(_, judged)| judged.due.is_some_and(|due| due <= now));
        self.stale.extend(due.map(|(key, _)| key));
        for key in std::mem::take(&mut self.stale) {
            self.judged.remove(&key);
            if let Some(record) = pods.get_mut(&key) {
                self.judge_pod(key, record, subject, surroundings, now);
            }
        }

        let episodes = episode::fold(self.troubles());
        let drafts = episodes.iter().filter_map(|episode| {
            let exemplar = episode.exemplar();
            let exhibit = exemplar.exhibit.clone().or_else(|| {
                let judged = |(_, judgement): &(&u64, &Judgement)| {
                    judgement.troubles.iter().any(|any| std::ptr::eq(any, exemplar))
                };
                let record = pods.get(self.judged.iter().find(judged)?.0)?;
                let again =
                    judge(record, track_of(record, subject)?, &self.baseline, surroundings, now);
                again
                    .troubles
                    .into_iter()
                    .find(|trouble| trouble.merit() == exemplar.merit())?
                    .exhibit
            })?;
            Some(episode.draft(subject, &exhibit, &self.baseline, surroundings, now))
        });
        book.publish(subject, drafts.collect());

        let endings = episodes.iter().map(|episode| episode.over().sure_at);
        let next = endings
            .chain(self.judged.values().filter_map(|judged| judged.due))
            .filter(|time| *time > now)
            .min();
        let exemplars: Vec<_> = episodes.iter().map(|episode| episode.exemplar().merit()).collect();
        for trouble in self.judged.values_mut().flat_map(|judgement| &mut judgement.troubles) {
            if !exemplars.contains(&trouble.merit()) {
                trouble.exhibit = None;
            }
        }
        next
    }

    fn judge_pod(
        &mut self,
        key: u64,
        record: &mut PodRecord,
        subject: &Subject,
        surroundings: &Surroundings,
        now: Timestamp,
    ) {
        let Some(index) = record.tracks.iter().position(|track| track.subject() == Some(subject))
        else {
            return;
        };
        let mut judgement = judge(record, &record.tracks[index], &self.baseline, surroundings, now);
        let track = &mut record.tracks[index];
        let mut settle = |is_final: &dyn Fn(&Trouble) -> bool| {
            judgement
                .troubles
                .extract_if(.., |trouble| is_final(trouble))
                .for_each(|trouble| self.settle(trouble));
        };
        while track.instances.len() > KEPT_INSTANCES
            && (track.instances.len() > MOST_INSTANCES
                || track.instances[1].started + SETTLING_TIME < now)
        {
            let instance = track.settle_oldest();
            settle(&|trouble| trouble.instance == instance);
        }
        for instance in track.instances.iter_mut().filter(|instance| instance.ended().is_none()) {
            let runs = instance.failures.runs(None);
            let recovered =
                runs.iter().filter(|run| instance.pass_after(run.kinds(), run.at()).is_some());
            let mut ends: Vec<_> = recovered.map(|run| run.at()).collect();
            ends.sort_unstable();
            if let Some(until) = ends.iter().rev().nth(KEPT_RUNS).copied() {
                instance.failures.forget_until(until);
                settle(&|trouble| {
                    trouble.instance == instance.key
                        && trouble.failed_dials > 0
                        && trouble.last_seen <= until
                });
            }
        }
        if !judgement.troubles.is_empty() || judgement.due.is_some() {
            judgement.troubles = exact(judgement.troubles);
            self.judged.insert(key, judgement);
        }
    }

    /// Keeps the outcome for a pod whose facts are about to be forgotten.
    pub(super) fn settle_pod(
        &mut self,
        key: u64,
        record: &PodRecord,
        subject: &Subject,
        surroundings: &Surroundings,
        now: Timestamp,
    ) {
        if let Some((_, track)) = self.judged.remove(&key).zip(track_of(record, subject)) {
            let troubles = judge(record, track, &self.baseline, surroundings, now).troubles;
            troubles.into_iter().for_each(|trouble| self.settle(trouble));
        }
    }

    fn settle(&mut self, trouble: Trouble) {
        let same_episode = |settled: &&mut Trouble| {
            settled.code == trouble.code
                && (settled.shares == trouble.shares
                    || !crate::storms::ALWAYS_A_NODES.contains(&trouble.code))
                && trouble.since <= settled.over.at + FOLD_GAP
                && settled.since <= trouble.over.at + FOLD_GAP
        };
        match self.settled.iter_mut().find(same_episode) {
            Some(settled) => settled.absorb(trouble),
            None => self.settled.push(trouble),
        }
    }

    /// Lets go of episodes that were published as closed, have no facts left, and cannot be continued.
    fn release_old_episodes(&mut self, subject: &Subject, book: &mut Book, now: Timestamp) {
        if self.settled.is_empty() {
            return;
        }
        let is_settled =
            |trouble: &&Trouble| self.settled.iter().any(|settled| std::ptr::eq(settled, *trouble));
        let episodes = episode::fold(self.troubles());
        let held = episodes.iter().filter(|episode| {
            now < episode.over().sure_at + FOLD_GAP || !episode.troubles.iter().all(is_settled)
        });
        let before = held
            .flat_map(|episode| &episode.troubles)
            .map(|trouble| trouble.since)
            .min()
            .unwrap_or(now);
        let old = episodes
            .iter()
            .filter(|episode| episode.last_seen < before)
            .map(|episode| episode.last_seen)
            .max();
        let straddles = |old: &Timestamp| {
            episodes
                .iter()
                .any(|episode| episode.last_seen >= before && episode.troubles[0].since <= *old)
        };
        if old.is_some_and(|old| !straddles(&old)) && book.release_closed(subject, before) {
            self.settled.retain(|trouble| trouble.last_seen >= before);
        }
    }
}

fn track_of<'a>(record: &'a PodRecord, subject: &Subject) -> Option<&'a Track> {
    record.tracks.iter().find(|track| track.subject() == Some(subject))
}
