//! When a trouble is over. Each sign of recovery must hold for a while, so that a crash loop is
//! not closed between two crashes.

use probelight_proto::{Duration, Timestamp};

use super::{
    ending::End,
    facts::{Instance, Run},
    life::Life,
    trouble::{Over, Symptom, Trouble},
};

const PASSING_HOLD: Duration = Duration::from_secs(10);
const POD_GONE_HOLD: Duration = Duration::from_secs(15);
/// A Job makes its next pod after a back-off.
const NO_RESTART_HOLD: Duration = Duration::from_secs(120);
const OTHER_CAUSE_HOLD: Duration = Duration::from_secs(60);
/// A new instance must outlive the dead one twice over, within these bounds.
const SHORTEST_NEW_LIFE: Duration = Duration::from_secs(20);
const LONGEST_NEW_LIFE: Duration = Duration::from_secs(10 * 60);

/// An ending, and the event that shows it.
type Sign<'a> = (Over, Option<&'a String>);

fn sign(
    at: Timestamp,
    hold: Duration,
    how: impl Into<String>,
    event_id: Option<&String>,
) -> Sign<'_> {
    (Over { sure_at: at + hold, at, how: how.into() }, event_id)
}

impl Life<'_> {
    pub(super) fn over_after_run(&self, run: &Run, event_ids: &mut Vec<String>) -> Over {
        let passed = self.recovery_of(run).map(|pass| (pass.at, &pass.id));
        self.over_after_failure(run.at(), passed, event_ids)
    }

    pub(super) fn over_after_failure(
        &self,
        last_seen: Timestamp,
        passed: Option<(Timestamp, &String)>,
        event_ids: &mut Vec<String>,
    ) -> Over {
        let passed =
            passed.map(|(at, id)| sign(at, PASSING_HOLD, "The probe passes again.", Some(id)));
        let replaced = self.end.as_ref().and_then(|end| self.replaced(end));
        self.first_of(last_seen, passed.into_iter().chain(replaced), event_ids)
    }

    pub(super) fn over_after_end(&self, end: &End, event_ids: &mut Vec<String>) -> Over {
        self.first_of(end.at, self.replaced(end), event_ids)
    }

    fn first_of<'a>(
        &'a self,
        last_seen: Timestamp,
        signs: impl IntoIterator<Item = Sign<'a>>,
        event_ids: &mut Vec<String>,
    ) -> Over {
        let all = signs.into_iter().chain(self.pod_gone(last_seen));
        let (over, event_id) = all
            .min()
            .filter(|(over, _)| over.sure_at < Over::quiet(last_seen).sure_at)
            .unwrap_or((Over::quiet(last_seen), None));
        event_ids.extend(event_id.cloned());
        over
    }

    fn pod_gone(&self, last_seen: Timestamp) -> Option<Sign<'_>> {
        let gone = self.record.gone.first().filter(|gone| gone.at >= last_seen);
        let deleting = self.record.deleting.first();
        let (at, id) =
            deleting.map(|since| (since.at, &since.id)).or(gone.map(|gone| (gone.at, &gone.id)))?;
        let how =
            format!("Pod {} {}.", self.pod.name, gone.map_or("was deleted", |gone| gone.what));
        Some(sign(at.max(last_seen), POD_GONE_HOLD, how, Some(id)))
    }

    fn replaced(&self, end: &End) -> Option<Sign<'_>> {
        let Some(next) = self.next else {
            let for_good = self.restarts(end) == Some(false);
            return for_good
                .then(|| sign(end.at, NO_RESTART_HOLD, "The container is not restarted.", None));
        };
        if let Some(next_end) = End::of(next) {
            let stopped = next_end.exit.is_some_and(|exit| exit.stop.is_some())
                || self.record.deleting.first().is_some_and(|since| since.at <= next_end.at);
            let finished = next_end.code == 0
                && !stopped
                && next_end.termination.is_some_and(|end| !end.restarts);
            let id = next.termination.first().map(|end| &end.id);
            return finished.then(|| {
                sign(next_end.at, Duration::ZERO, "The container then ran to its end.", id)
            });
        }
        let (at, id) = healthy_since(next)?;
        let hold = (end.lifetime + end.lifetime).clamp(SHORTEST_NEW_LIFE, LONGEST_NEW_LIFE);
        Some(sign(
            at.max(end.at),
            hold,
            "The container was restarted, and has run well since.",
            Some(id),
        ))
    }
}

fn healthy_since(instance: &Instance) -> Option<(Timestamp, &String)> {
    let runs = instance.failures.runs(None);
    if runs.iter().any(|run| instance.pass_after(run.kinds(), run.at()).is_none()) {
        return None;
    }
    let ready = instance.statuses.iter().find(|status| status.what.running && status.what.ready);
    let ready = ready.map(|status| (status.at, &status.id));
    ready.or(instance.passes.first().map(|pass| (pass.at, &pass.id)))
}

/// Once a later instance is in trouble, that trouble decides when the container is well again.
pub(super) fn let_later_troubles_take_over(troubles: &mut [Trouble]) {
    for index in 0..troubles.len() {
        let (trouble, later) = (&troubles[index], &troubles[index + 1..]);
        let next = later
            .iter()
            .find(|other| other.instance != trouble.instance && other.symptom >= Symptom::NotReady);
        if let Some(next) = next {
            let (over, _) = sign(
                next.since.max(trouble.last_seen),
                OTHER_CAUSE_HOLD,
                "The container went on to fail for another reason.",
                None,
            );
            let hold =
                if next.code == trouble.code { Over { sure_at: over.at, ..over } } else { over };
            troubles[index].over = hold.min(trouble.over.clone());
        }
    }
}
