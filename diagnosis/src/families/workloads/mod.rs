//! Workloads that lack pods for a reason that no pod shows: the pods are refused or never made, or a
//! run is skipped. Whatever else is lacking, and no other family explains, is an incident here too.
//!
//! A [`shortage`] is a time in which a workload made no progress. The [`rules`] explain it, and
//! [`draft`] writes up each episode.

mod draft;
mod rules;
mod shortage;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap, HashSet};

use self::{rules::Verdict, shortage::Shortage};
use super::Family;
use crate::{
    facts::{Facts, workloads::KEPT_STATUSES},
    incidents::{Draft, Drafts, Incidents},
    prelude::*,
    timers::{AT_ONCE, Timers},
    tracker::{self, CauseKey, Ending, Outage},
};

#[derive(Default)]
pub(crate) struct Workloads {
    timers: Timers<Subject>,
    /// By workload: when each shortage began that needs no judging again. What explained it may be forgotten.
    settled: HashMap<ObjectRef, BTreeSet<Timestamp>>,
    /// The CronJobs whose run does not end.
    hanging: HashSet<ObjectRef>,
}

/// A shortage with its cause.
struct Failure<'a> {
    outage: Outage,
    verdict: Verdict,
    /// The latest status in it.
    status: &'a WorkloadStatus,
}

impl AsRef<Outage> for Failure<'_> {
    fn as_ref(&self) -> &Outage {
        &self.outage
    }
}

impl Family for Workloads {
    fn due(&mut self, facts: &Facts, now: Timestamp) -> Vec<Subject> {
        let news = facts.news.shortages.iter();
        let heard = facts.news.suspects.iter().filter(|workload| self.hanging.contains(workload));
        for workload in news.chain(heard).filter(|own| !facts.workloads.statuses(own).is_empty()) {
            self.timers.set(&subject::of_object(workload), AT_ONCE);
        }
        self.timers.due(now)
    }

    fn draft(
        &mut self,
        on: &Subject,
        facts: &mut Facts,
        incidents: &Incidents,
        now: Timestamp,
    ) -> Drafts {
        let workload = subject::object(on);
        let statuses = facts.workloads.statuses(&workload);
        let settled = self.settled.entry(workload.clone()).or_default();
        settled.retain(|began| statuses.first().is_some_and(|first| first.at <= *began));
        let (mut failures, mut starts, mut next) = (Vec::new(), Vec::new(), Vec::new());
        for shortage in shortage::find(&workload, facts, incidents, now) {
            if settled.contains(&shortage.began()) {
                continue;
            }
            let verdict = rules::explain(&shortage);
            next.extend(verdict.iter().map(|verdict| verdict.believed_at));
            match verdict.and_then(|verdict| believed(verdict, &shortage, failures.last())) {
                Some(verdict) => {
                    let outage = shortage.outage(&verdict.finding, verdict.since);
                    starts.push(shortage.began());
                    failures.push(Failure { outage, verdict, status: shortage.status() });
                }
                None if shortage.until + times::LATEST_REPORT <= now => {
                    _ = settled.insert(shortage.began())
                }
                // What is said of it late may still show that it was a fault.
                None => next.push(now + times::SELDOM),
            }
        }
        let episodes = tracker::fold(&failures);
        let is_final = episodes.iter().all(|episode| episode.can_be_forgotten(now));
        if is_final {
            settled.extend(starts);
        } else {
            next.extend(episodes.iter().filter_map(|episode| episode.next_change(now)));
            next.push(facts.next_step(now));
        }
        match next.into_iter().filter(|time| *time > now).min() {
            Some(time) => self.timers.set(on, time),
            None if statuses.is_empty() => _ = self.settled.remove(&workload),
            // To drop what is kept here, once its statuses are forgotten.
            None => self.timers.set(on, now + crate::REPLAY_WINDOW),
        }
        let hangs = |failure: &Failure| {
            failure.outage.closing.is_none()
                && failure.verdict.finding.reason == Some(Reason::RunStillActive)
        };
        match failures.iter().any(hangs) {
            true => self.hanging.insert(workload.clone()),
            false => self.hanging.remove(&workload),
        };
        let drafts =
            episodes.iter().map(|episode| Draft { is_final, ..draft::write(episode, facts, now) });
        let dropped_until =
            statuses.first().filter(|_| statuses.len() == KEPT_STATUSES).map(|first| first.at);
        Drafts { drafts: drafts.collect(), dropped_until }
    }

    fn comes_last(&self) -> bool {
        true
    }

    fn suspects(&self) -> Vec<ObjectRef> {
        let mut all = Vec::from_iter(self.hanging.iter().cloned());
        all.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        all
    }
}

/// A new run or template that is refused like the one before needs no time to show that it is a fault.
fn believed(
    mut verdict: Verdict,
    shortage: &Shortage,
    before: Option<&Failure>,
) -> Option<Verdict> {
    let Finding { code, reason, .. } = verdict.finding;
    if shortage.is_believed(verdict.believed_at, code) {
        return Some(verdict);
    }
    let before = before.filter(|before| before.outage.cause == CauseKey::of(code, reason))?;
    let closing = before.outage.closing.as_ref()?;
    let goes_on = (closing.ending, closing.at) == (Ending::Superseded, shortage.began());
    verdict.finding.event_ids.extend(before.verdict.finding.event_ids.iter().cloned());
    verdict.finding.event_ids.sort_unstable();
    verdict.finding.event_ids.dedup();
    (goes_on && code == Code::PodsRefused).then_some(verdict)
}
