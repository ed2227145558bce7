//! Why a workload lacks pods, and for how long that is ordinary.

mod refusal;
mod runs;
mod unexplained;
mod verdict;

pub(super) use self::verdict::Verdict;
use super::shortage::Shortage;

/// The first rule that applies gives the cause. The last two hold only where no pod has a failure.
pub(super) fn explain(shortage: &Shortage) -> Option<Verdict> {
    let mut verdict = refusal::explain(shortage)
        .or_else(|| runs::skipped(shortage))
        .or_else(|| unexplained::pod_not_gone(shortage))
        .or_else(|| runs::failed(shortage))
        .or_else(|| unexplained::lacking(shortage))?;
    let statuses = [shortage.statuses.first(), shortage.statuses.last(), shortage.after];
    verdict
        .finding
        .event_ids
        .extend(statuses.into_iter().flatten().map(|status| status.id.clone()));
    verdict.finding.event_ids.sort_unstable();
    verdict.finding.event_ids.dedup();
    Some(verdict)
}
