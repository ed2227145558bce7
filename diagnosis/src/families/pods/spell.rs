//! A time in which one pod was held up in one stage.

use super::{
    history::{History, Stage, Status},
    rules::{self, PodWait, Verdict},
};
use crate::{packed::Packed, prelude::*};

pub(super) struct Spell<'a> {
    pub(super) verdict: Verdict,
    pub(super) pod: &'a Packed<Pod>,
    pub(super) name: String,
    pub(super) node: String,
    pub(super) ready_siblings: u32,
    pub(super) from: Timestamp,
    /// Absent while it lasts.
    pub(super) to: Option<Timestamp>,
    /// It ended because the pod went, and not because it got on.
    pub(super) is_gone: bool,
    /// From when it is no ordinary wait. Absent if time alone will not show that.
    pub(super) believed_at: Option<Timestamp>,
}

impl Spell<'_> {
    pub(super) fn covers(&self, at: Timestamp) -> bool {
        self.from <= at && self.to.is_none_or(|to| at <= to)
    }

    pub(super) fn is_believed(&self, now: Timestamp) -> bool {
        self.believed_at.is_some_and(|at| at <= self.to.unwrap_or(now))
    }

    /// Counts the wait as a fault after `patience`, if its cause was observed. One unrepeated error is not enough.
    pub(super) fn hurry(&mut self, patience: Duration) {
        if self.verdict.finding.confidence == Confidence::Observed {
            self.believed_at = self.believed_at.map(|at| at.min(self.from + patience));
        }
    }
}

/// Oldest first.
pub(super) fn find(history: &History, now: Timestamp) -> Vec<Spell<'_>> {
    let Some(Fact { what: packed, .. }) = &history.pod else { return Vec::new() };
    let pod = packed.unpack();
    let runs: Vec<_> =
        history.statuses.chunk_by(|a, b| a.what.stage.is_like(&b.what.stage)).collect();
    let spell = |(index, run): (usize, &&[Fact<Status>])| {
        let (first, last, after) =
            (&run[0], &run[run.len() - 1], runs.get(index + 1).map(|run| &run[0]));
        // The times of Events are cut to the second, and one may come before the status that it leads to.
        let since = index.checked_sub(1).map(|_| first.at - Duration::from_secs(2));
        let is_within =
            |at: Timestamp| since <= Some(at) && after.is_none_or(|after| at <= after.at);
        let said: Vec<_> = history.said.iter().filter(|said| is_within(said.at)).collect();
        let wait = PodWait {
            pod: &pod,
            run,
            said: &said,
            history,
            is_first_known: index == 0,
            until: after.map_or(now, |it| it.at),
        };
        let mut verdict = rules::explain(&wait)?;
        verdict
            .finding
            .event_ids
            .extend([Some(first), Some(last), after].into_iter().flatten().map(|it| it.id.clone()));
        let is_eviction = matches!(first.what.stage, Stage::Evicted(_));
        Some(Spell {
            pod: packed,
            name: pod.name.clone(),
            node: if verdict.finding.code == Code::Unschedulable {
                String::new()
            } else {
                pod.node.clone()
            },
            ready_siblings: last.what.ready_siblings,
            from: verdict.since,
            to: if is_eviction {
                Some(verdict.since)
            } else {
                after.map(|after| after.at.max(verdict.since))
            },
            is_gone: after.is_some_and(|after| matches!(after.what.stage, Stage::Gone)),
            believed_at: verdict.believed_at,
            verdict,
        })
    };
    runs.iter().enumerate().filter_map(spell).collect()
}
