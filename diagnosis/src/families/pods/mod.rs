//! Pods as a whole: those that do not start, and those that are evicted, preempted or turned away.
//!
//! [`history`] keeps the stages that each pod went through. The [`rules`] explain each [`failure`], in
//! which one was held up, and [`draft`] writes up each episode of them.

mod draft;
mod failure;
mod history;
mod rules;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, HashSet};

use self::{failure::PodFailure, history::History};
use super::Family;
use crate::{
    facts::{Facts, targets},
    incidents::{Draft, Drafts, Incidents},
    prelude::*,
    timers::{AT_ONCE, Timers},
    tracker,
};

/// Beyond these, the pod of a workload that was heard of longest ago is forgotten.
const MOST_PODS: usize = 5_000;

#[derive(Default)]
struct Workload {
    /// By UID.
    pods: BTreeMap<String, History>,
    /// The failures that ended by this time are in incidents that are final.
    forgotten: Option<Timestamp>,
    drafted: Option<Timestamp>,
}

#[derive(Default)]
pub(crate) struct Pods {
    workloads: HashMap<Subject, Workload>,
    /// Those with a pod that has no node yet, and names a claim.
    wait_for_claims: HashSet<Subject>,
    timers: Timers<Subject>,
    next_sweep: Option<Timestamp>,
}

impl Family for Pods {
    fn observe(&mut self, event: &Event) {
        let Some(pod) = event.pod.as_ref().filter(|_| history::bears_on_start(event)) else {
            return;
        };
        let subject = subject::of_workload(pod);
        let workload = self.workloads.entry(subject.clone()).or_default();
        let history = workload.pods.entry(pod.uid.clone()).or_default();
        history.observe(event, pod);
        if history.pod.is_some() {
            self.timers.set(&subject, workload.drafted.map_or(AT_ONCE, |last| last + times::OFTEN));
        }
        if workload.pods.len() > MOST_PODS {
            let stalest = workload.pods.iter().min_by_key(|(_, it)| (it.pod.is_some(), it.heard));
            stalest.map(|(uid, _)| uid.clone()).and_then(|uid| workload.pods.remove(&uid));
        }
    }

    fn due(&mut self, facts: &Facts, now: Timestamp) -> Vec<Subject> {
        let changed =
            facts.news.targets.iter().filter_map(|it| facts.targets.get(it)?.states.last());
        for behind in changed.flat_map(|state| &state.what.workloads).flat_map(|it| &it.workload) {
            let subject = Subject {
                namespace: behind.namespace.clone(),
                ..subject::named(&behind.kind, &behind.name)
            };
            if let Some(last) = self.workloads.get(&subject).and_then(|workload| workload.drafted) {
                self.timers.set(&subject, last + times::OFTEN);
            }
        }
        for object in &facts.news.shortages {
            let is_claim = object.kind == "PersistentVolumeClaim";
            let waiting = self
                .wait_for_claims
                .iter()
                .filter(|own| is_claim && own.namespace == object.namespace);
            for subject in waiting.cloned().chain([subject::of_object(object)]) {
                if let Some(last) =
                    self.workloads.get(&subject).and_then(|workload| workload.drafted)
                {
                    self.timers.set(&subject, last + times::OFTEN);
                }
            }
        }
        if *self.next_sweep.get_or_insert(now + times::SELDOM) <= now {
            self.next_sweep = Some(now + times::SELDOM);
            self.workloads.retain(|_, workload| {
                workload
                    .pods
                    .retain(|_, it| it.pod.is_some() || now < it.heard + times::LONG_HEALTHY);
                !workload.pods.is_empty()
            });
        }
        self.timers.due(now)
    }

    fn draft(&mut self, on: &Subject, facts: &mut Facts, _: &Incidents, now: Timestamp) -> Drafts {
        let Some(workload) = self.workloads.get_mut(on) else { return Drafts::default() };
        let all_said = workload.pods.values().flat_map(|history| history.said.iter());
        let of_workload = rules::bearing_on_all_pods(all_said);
        let histories = workload.pods.values();
        let mut failures: Vec<_> = histories
            .flat_map(|history| failure::find(history, &of_workload, facts, now))
            .collect();
        failure::believe_repeats(&mut failures);
        // Every init container runs for a while, and that is no news.
        let waits =
            failures.iter_mut().filter(|failure| facts.is_impatient && failure.end().is_none());
        for wait in waits.filter(|wait| wait.verdict.finding.code != Code::InitStalled) {
            wait.believed_at = Some(wait.outage.from.min(now));
        }
        failures.retain(|failure| failure.end().is_none() || failure.end() > workload.forgotten);
        if let Some(blocked_at) = calls_blocked(on, facts) {
            let blocking = failures.iter_mut().filter(|failure| failure.covers(blocked_at));
            blocking.for_each(|failure| failure.hurry(times::REPORT_DELAY));
        }
        let waiting = || failures.iter().filter(|failure| failure.end().is_none());
        let mut next: Vec<_> = waiting().filter_map(|failure| failure.believed_at).collect();
        let is_waiting = waiting().next().is_some();
        match waiting().any(|failure| failure.verdict.may_wait_for_claim) {
            true => self.wait_for_claims.insert(on.clone()),
            false => self.wait_for_claims.remove(on),
        };
        failures.retain(|failure| failure.is_believed(now));

        let episodes = tracker::fold(&failures);
        next.extend(episodes.iter().filter_map(|episode| episode.next_change(now)));
        let is_final = !is_waiting && episodes.iter().all(|episode| episode.can_be_forgotten(now));
        let write = |episode| Draft { is_final, ..draft::write(episode, on, facts, now) };
        let drafts = episodes.iter().map(write).collect();
        if is_final {
            let last_end = failures.iter().filter_map(PodFailure::end).max();
            workload.forgotten = workload.forgotten.max(last_end);
            // A later Event may still show that a wait had a cause.
            workload.pods.retain(|_, it| {
                it.pod.is_none() || now < it.heard + times::LONG_HEALTHY || !it.is_past_its_start()
            });
        }
        let has_more = workload.pods.values().any(|it| it.pod.is_some());
        workload.drafted = has_more.then_some(now);
        if has_more {
            let next = next.into_iter().filter(|time| *time > now).min();
            let step = facts.next_step(now);
            self.timers.set(on, next.map_or(step, |next| next.min(step)));
        }
        Drafts { drafts, dropped_until: workload.forgotten }
    }
}

/// When a call last failed to a hook that this workload serves, and that has no ready endpoint.
fn calls_blocked(on: &Subject, facts: &Facts) -> Option<Timestamp> {
    let workload = subject::object(on);
    let failures = facts.services_of(&workload).flat_map(|(_, target)| {
        let refusals =
            target.hook_names.iter().filter_map(|name| facts.hooks.refusals(name).last());
        let counted = target.counters.iter().rfind(|it| targets::failures(&it.what) > 0);
        let times = refusals
            .map(|it| it.at)
            .chain(target.calls.last().map(|it| it.at))
            .chain(counted.map(|it| it.at));
        times.filter(|at| {
            target.state_at(*at).is_some_and(|it| targets::ready_endpoints(&it.what) == 0)
        })
    });
    failures.max()
}
