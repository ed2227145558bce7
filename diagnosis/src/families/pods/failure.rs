//! A time in which one pod was held up in one stage.

use super::{
    history::{History, Stage, Status},
    rules::{self, PodWait, Said, Verdict},
};
use crate::{
    facts::Facts,
    hash::fnv1a,
    packed::Packed,
    prelude::*,
    tracker::{CauseKey, Closing, Downtime, Ending, Outage, Policy},
};

pub(super) struct PodFailure<'a> {
    pub(super) outage: Outage,
    pub(super) verdict: Verdict,
    pub(super) pod: &'a Packed<Pod>,
    pub(super) name: String,
    pub(super) node: String,
    pub(super) created: Timestamp,
    pub(super) ready_siblings: u32,
    /// From when it is no ordinary wait. Absent if time alone will not show that.
    pub(super) believed_at: Option<Timestamp>,
}

impl AsRef<Outage> for PodFailure<'_> {
    fn as_ref(&self) -> &Outage {
        &self.outage
    }
}

impl PodFailure<'_> {
    /// Absent while the pod is held up.
    pub(super) fn end(&self) -> Option<Timestamp> {
        Some(self.outage.closing.as_ref()?.at)
    }

    pub(super) fn covers(&self, at: Timestamp) -> bool {
        self.outage.from <= at && self.end().is_none_or(|end| at <= end)
    }

    pub(super) fn is_believed(&self, now: Timestamp) -> bool {
        self.believed_at.is_some_and(|at| at <= self.end().unwrap_or(now))
    }

    /// Counts the wait as a fault after `patience`, if its cause was observed. One unrepeated error is not enough.
    pub(super) fn hurry(&mut self, patience: Duration) {
        if self.verdict.finding.confidence == Confidence::Observed {
            self.believed_at = self.believed_at.map(|at| at.min(self.outage.from + patience));
        }
    }
}

/// Oldest first. `of_workload` is what was said of any pod of its workload that bears on them all.
pub(super) fn find<'a>(
    history: &'a History,
    of_workload: &[&Said],
    facts: &Facts,
    now: Timestamp,
) -> Vec<PodFailure<'a>> {
    let Some(Fact { what: packed, .. }) = history.pod.as_deref() else { return Vec::new() };
    let pod = packed.unpack();
    let runs: Vec<_> =
        history.statuses.chunk_by(|a, b| a.what.stage.is_like(&b.what.stage)).collect();
    let failure = |(index, run): (usize, &&[Fact<Status>])| {
        let (first, last, after) =
            (&run[0], &run[run.len() - 1], runs.get(index + 1).map(|run| &run[0]));
        // The times of Events are cut to the second, and one may come before the status that it leads to.
        let since = index.checked_sub(1).map(|_| first.at - times::KUBERNETES_PRECISION);
        let is_within =
            |at: Timestamp| since <= Some(at) && after.is_none_or(|after| at <= after.at);
        let said: Vec<_> = history.said.iter().filter(|said| is_within(said.at)).collect();
        let wait = PodWait {
            pod: &pod,
            run,
            said: &said,
            of_workload,
            history,
            facts,
            is_first_known: index == 0,
            until: after.map_or(now, |it| it.at),
        };
        let mut verdict = rules::explain(&wait)?;
        verdict
            .finding
            .event_ids
            .extend([Some(first), Some(last), after].into_iter().flatten().map(|it| it.id.clone()));
        let from = verdict.since;
        let closing = closing(&first.what.stage, &pod, after, from);
        let end = closing.as_ref().map(|closing| closing.at);
        let outage = Outage {
            cause: CauseKey::of(verdict.finding.code, verdict.finding.reason),
            policy: Policy::OTHER,
            from,
            last_seen: end.unwrap_or(from),
            closing,
            downtimes: vec![Downtime::new(fnv1a(&pod.name), from, end)],
        };
        Some(PodFailure {
            outage,
            pod: packed,
            name: pod.name.clone(),
            created: pod.created.unwrap_or(from),
            node: if verdict.finding.code == Code::Unschedulable {
                String::new()
            } else {
                pod.node.clone()
            },
            ready_siblings: last.what.ready_siblings,
            believed_at: verdict.believed_at,
            verdict,
        })
    };
    runs.iter().enumerate().filter_map(failure).collect()
}

/// A pod that is preempted or turned away is replaced, and mostly that is the end of it. It is a fault
/// once a pod that was made a while later meets the same.
pub(super) fn believe_repeats(failures: &mut [PodFailure]) {
    for code in [Code::Preempted, Code::PodRejected] {
        let mut alike: Vec<_> =
            failures.iter_mut().filter(|failure| failure.verdict.finding.code == code).collect();
        alike.sort_by_key(|failure| failure.outage.from);
        for series in
            alike.chunk_by_mut(|a, b| b.outage.from <= a.outage.from + times::LONG_HEALTHY)
        {
            let first = series[0].outage.from;
            let is_repeat = |later: &&mut PodFailure| {
                later.created + times::KUBERNETES_PRECISION >= first
                    && later.outage.from >= first + times::KUBELET_RETRY
            };
            if series.iter().any(is_repeat) {
                series
                    .iter_mut()
                    .for_each(|failure| failure.believed_at = Some(failure.outage.from));
            }
        }
    }
}

fn closing(
    stage: &Stage,
    pod: &Pod,
    after: Option<&Fact<Status>>,
    from: Timestamp,
) -> Option<Closing> {
    let (ending, at, how) = match (stage, after) {
        (Stage::Evicted(_), _) => (Ending::Stopped, from, "No more of its pods were evicted."),
        (Stage::Preempted, _) => (Ending::Stopped, from, "No more of its pods were preempted."),
        // A pod with no controller is not made again, so it stays failed.
        (Stage::Rejected(_), _) if patch::owner(pod).kind != "Pod" => {
            (Ending::Stopped, from, "No more of its pods were turned away.")
        }
        (_, Some(after)) if matches!(after.what.stage, Stage::Gone) => {
            (Ending::Deleted, after.at, "The pods that waited are gone.")
        }
        (_, Some(after)) => (Ending::Recovered, after.at, "Its pods got past this."),
        (_, None) => return None,
    };
    Some(Closing::new(Policy::OTHER, ending, at.max(from), how))
}
