//! When a failure is over. Each sign of recovery must hold for a while, so that a crash loop is
//! not closed between two crashes.

use super::{
    container_run::ContainerRun,
    explanation::BUSY_START,
    failure::{Failure, Spell, quiet_after},
    history::{Instance, Streak},
};
use crate::{
    hash::fnv1a,
    incidents::{Closing, Symptom},
    prelude::*,
    rules::end::End,
};

const PASSING_HOLD: Duration = Duration::from_secs(10);
const POD_GONE_HOLD: Duration = Duration::from_secs(15);
/// A Job makes its next pod after a back-off.
const NO_RESTART_HOLD: Duration = Duration::from_secs(120);
const OTHER_CAUSE_HOLD: Duration = Duration::from_secs(60);
/// A new instance must outlive the dead one twice over, within these bounds.
const SHORTEST_NEW_LIFE: Duration = Duration::from_secs(20);
const LONGEST_NEW_LIFE: Duration = Duration::from_secs(10 * 60);

/// A closing, and the event that shows it.
type Shown<'a> = (Closing, Option<&'a String>);

impl ContainerRun<'_> {
    pub(super) fn closing_after_streak(
        &self,
        streak: &Streak,
        event_ids: &mut Vec<String>,
    ) -> Closing {
        let passed = self.proven_recovery_of(streak);
        self.closing_after_failure(streak.at(), passed, event_ids)
    }

    pub(super) fn closing_after_failure(
        &self,
        last_seen: Timestamp,
        passed: Option<(Timestamp, &String)>,
        event_ids: &mut Vec<String>,
    ) -> Closing {
        let passed = passed
            .map(|(at, id)| (Closing::new(at, PASSING_HOLD, "The probe passes again."), Some(id)));
        let replaced = self.end.as_ref().and_then(|end| self.replaced(end));
        self.first_of(last_seen, passed.into_iter().chain(replaced), event_ids)
    }

    pub(super) fn closing_after_end(&self, end: &End, event_ids: &mut Vec<String>) -> Closing {
        self.first_of(end.at, self.replaced(end), event_ids)
    }

    /// For how long the pod was failing. After a restart that is until it serves again, however soon
    /// it fails once more.
    pub(super) fn spell(&self, since: Timestamp, last_seen: Timestamp, closing: &Closing) -> Spell {
        let instance = self.instance;
        let was_well =
            !instance.passes.is_empty() || instance.statuses.iter().any(|it| it.what.ready);
        let is_first_start = self.earlier.is_empty()
            && !instance.statuses.is_empty()
            && since < instance.started + BUSY_START;
        let from = if is_first_start && !was_well { instance.started.min(since) } else { since };
        let mut spell = Spell {
            pod: fnv1a(&self.pod.name),
            from,
            to: last_seen,
            doubted_until: Some(closing.sure_at),
        };
        let shown = (*closing != quiet_after(last_seen)).then_some(closing.at);
        let has_ended = self.end.as_ref().is_some_and(|end| shown.is_none_or(|at| at > end.at));
        let next_serves = self.next.filter(|_| has_ended).and_then(|next| {
            let ready =
                next.statuses.iter().find(|it| it.what.running && it.what.ready).map(|it| it.at);
            let passed = next.passes.iter().find(|pass| pass.what.has(ProbeKind::Readiness));
            ready.into_iter().chain(passed.map(|pass| pass.at)).min()
        });
        next_serves.or(shown).into_iter().for_each(|at| spell.end(at.max(last_seen)));
        spell
    }

    fn first_of<'a>(
        &'a self,
        last_seen: Timestamp,
        shown: impl IntoIterator<Item = Shown<'a>>,
        event_ids: &mut Vec<String>,
    ) -> Closing {
        let all = shown.into_iter().chain(self.pod_gone(last_seen));
        let (closing, event_id) = all
            .min()
            .filter(|(closing, _)| closing.sure_at < quiet_after(last_seen).sure_at)
            .unwrap_or((quiet_after(last_seen), None));
        event_ids.extend(event_id.cloned());
        closing
    }

    fn pod_gone(&self, last_seen: Timestamp) -> Option<Shown<'_>> {
        let gone = self.record.gone.first().filter(|gone| gone.at >= last_seen);
        let deleting = self.record.deleting.first();
        let (at, id) =
            deleting.map(|since| (since.at, &since.id)).or(gone.map(|gone| (gone.at, &gone.id)))?;
        let how =
            format!("Pod {} {}.", self.pod.name, gone.map_or("was deleted", |gone| gone.what));
        Some((Closing::new(at.max(last_seen), POD_GONE_HOLD, how), Some(id)))
    }

    fn replaced(&self, end: &End) -> Option<Shown<'_>> {
        let Some(next) = self.next else {
            let for_good = self.restarts(end) == Some(false);
            return for_good.then(|| {
                (Closing::new(end.at, NO_RESTART_HOLD, "The container is not restarted."), None)
            });
        };
        if let Some(next_end) = next.end() {
            let stopped = next_end.exit.is_some_and(|exit| exit.stop.is_some())
                || self.record.deleting.first().is_some_and(|since| since.at <= next_end.at);
            let finished = next_end.code == 0
                && !stopped
                && next_end.termination.is_some_and(|end| !end.restarts);
            let id = next.termination.first().map(|end| &end.id);
            return finished.then(|| {
                (
                    Closing::new(next_end.at, Duration::ZERO, "The container then ran to its end."),
                    id,
                )
            });
        }
        let (at, id) = healthy_since(next)?;
        let hold = (end.lifetime + end.lifetime).clamp(SHORTEST_NEW_LIFE, LONGEST_NEW_LIFE);
        Some((
            Closing::new(
                at.max(end.at),
                hold,
                "The container was restarted, and has run well since.",
            ),
            Some(id),
        ))
    }
}

fn healthy_since(instance: &Instance) -> Option<(Timestamp, &String)> {
    let streaks = instance.streaks.until(None);
    if streaks.iter().any(|streak| instance.pass_after(streak.kinds(), streak.at()).is_none()) {
        return None;
    }
    let ready = instance.statuses.iter().find(|status| status.what.running && status.what.ready);
    let ready = ready.map(|status| (status.at, &status.id));
    ready.or(instance.passes.first().map(|pass| (pass.at, &pass.id)))
}

/// Once a later instance is failing, that failure decides when the container is well again.
pub(super) fn let_later_failures_take_over(failures: &mut [Failure]) {
    for index in 0..failures.len() {
        let (failure, later) = (&failures[index], &failures[index + 1..]);
        let next = later
            .iter()
            .find(|other| other.instance != failure.instance && other.symptom >= Symptom::NotReady);
        if let Some(next) = next {
            let hold = if next.code == failure.code { Duration::ZERO } else { OTHER_CAUSE_HOLD };
            let how = "The container went on to fail for another reason.";
            let handed_over = Closing::new(next.since.max(failure.last_seen), hold, how);
            let at = handed_over.at;
            failures[index].closing = handed_over.min(failure.closing.clone());
            let spells = failures[index].spells.iter_mut();
            spells
                .filter(|it| it.doubted_until.is_some() || it.to > at)
                .for_each(|spell| spell.end(at));
        }
    }
}
