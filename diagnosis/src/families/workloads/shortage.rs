//! A time in which a workload lacked pods, and made no progress.

use crate::{
    facts::Facts,
    incidents::Incidents,
    prelude::*,
    tracker::{CauseKey, Closing, Downtime, Ending, Outage, Policy},
};

pub(super) struct Shortage<'a> {
    pub(super) workload: &'a ObjectRef,
    /// At least one.
    pub(super) statuses: &'a [Fact<WorkloadStatus>],
    /// The status that ended it.
    pub(super) after: Option<&'a Fact<WorkloadStatus>>,
    /// Its end, or else the present.
    pub(super) until: Timestamp,
    pub(super) facts: &'a Facts,
    pub(super) incidents: &'a Incidents,
}

/// Oldest first.
pub(super) fn find<'a>(
    workload: &'a ObjectRef,
    facts: &'a Facts,
    incidents: &'a Incidents,
    now: Timestamp,
) -> Vec<Shortage<'a>> {
    let runs: Vec<_> =
        facts.workloads.statuses(workload).chunk_by(|a, b| goes_on(&a.what, &b.what)).collect();
    let lacking = runs.iter().enumerate().filter(|(_, run)| !run[0].what.is_complete());
    let shortage = |(index, statuses): (usize, &&'a [Fact<WorkloadStatus>])| {
        let after = runs.get(index + 1).map(|run| &run[0]);
        let until = after.map_or(now, |after| after.at);
        Shortage { workload, statuses, after, until, facts, incidents }
    };
    lacking.map(shortage).collect()
}

fn goes_on(before: &WorkloadStatus, after: &WorkloadStatus) -> bool {
    let run =
        |status: &WorkloadStatus| status.run.as_ref().map(|run| (run.job.clone(), run.is_active));
    let is_admitted_again = !before.refusal.is_empty() && after.refusal.is_empty();
    // A rollout may begin with no change to the pods' spec, as after `kubectl rollout restart`.
    let outdated = |status: &WorkloadStatus| status.pods.saturating_sub(status.current);
    !before.is_complete()
        && !after.is_complete()
        && after.current <= before.current
        && outdated(after) <= outdated(before)
        && after.change == before.change
        && after.is_paused == before.is_paused
        && run(after) == run(before)
        && !is_admitted_again
}

impl<'a> Shortage<'a> {
    pub(super) fn began(&self) -> Timestamp {
        self.statuses[0].at
    }

    /// The latest.
    pub(super) fn status(&self) -> &'a WorkloadStatus {
        &self.statuses[self.statuses.len() - 1].what
    }

    /// When to ask how its pods were. What ends it shows in a pod a moment before it does in the status.
    pub(super) fn last_moment(&self) -> Timestamp {
        self.after.map_or(self.until + times::SECOND, |after| after.at - times::HEARTBEAT)
    }

    /// "deployment/cart".
    pub(super) fn name(&self) -> String {
        object(self.workload)
    }

    pub(super) fn is_believed(&self, believed_at: Timestamp, code: Code) -> bool {
        // Any workload lacks pods for a moment, and that is no news.
        let counts_at_once = self.facts.is_impatient && code != Code::PodsLacking;
        counts_at_once || believed_at <= self.until
    }

    pub(super) fn outage(&self, finding: &Finding, from: Timestamp) -> Outage {
        let closing = match finding.code {
            Code::JobFailed => Some(Closing::new(
                Policy::OTHER,
                Ending::Stopped,
                from,
                "That Job is not tried again.",
            )),
            code => self.after.map(|after| self.closing(code, after, from)),
        };
        let end = closing.as_ref().map(|closing| closing.at);
        Outage {
            cause: CauseKey::of(finding.code, finding.reason),
            policy: Policy::OTHER,
            from,
            last_seen: end.unwrap_or(from),
            closing,
            downtimes: vec![Downtime::new(0, from, end)],
        }
    }

    fn closing(&self, code: Code, after: &Fact<WorkloadStatus>, from: Timestamp) -> Closing {
        let (before, now) = (self.status(), &after.what);
        let job = |status: &WorkloadStatus| status.run.as_ref().map(|run| run.job.clone());
        let has_ended_run = now.run.as_ref().is_some_and(|run| !run.is_active);
        let (ending, how) = if now.deleted {
            (Ending::Deleted, "It was deleted.")
        } else if now.run.as_ref().is_some_and(|run| run.is_suspended) {
            (Ending::Deleted, "It was suspended.")
        } else if code == Code::RunSkipped && (has_ended_run || job(now) != job(before)) {
            (Ending::Recovered, "No earlier run holds it up any more.")
        } else if now.current > before.current || now.pods > before.pods {
            (Ending::Recovered, "It made a pod again.")
        } else if now.wanted < before.wanted {
            (Ending::Deleted, "It no longer asks for those pods.")
        } else if now.is_complete() {
            (Ending::Recovered, "It has all of its pods.")
        } else {
            (Ending::Superseded, "It was changed, and still lacked pods then.")
        };
        Closing::new(Policy::OTHER, ending, after.at.max(from), how)
    }
}
