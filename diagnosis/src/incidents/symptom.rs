//! What people saw.

use crate::{prelude::*, tracker::periods, words::times};

/// A container's symptoms come first, from the mildest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Symptom {
    PassesWrongly(ProbeKind),
    NeverRuns(ProbeKind),
    Discarded(ProbeKind),
    ProcessesKilled(u32),
    NotReady,
    Failing(ProbeKind),
    Ended,
    Restarted,
    /// `seen` is false where only the Service's state shows that none could succeed.
    CallsFail {
        to_api: bool,
        open: bool,
        seen: bool,
    },
    ConnectionsFail,
    WorkloadsFail(usize),
    ClientsFail(usize),
    NodeRestarted,
    NodeUnderPressure,
    NotStarted,
    /// How many, and the cause that says how.
    PodsRemoved(usize, Code),
    PodsNotMade,
    PodsLacking,
    RunsSkipped,
    JobFailed,
}

impl Symptom {
    /// In words, with the incident's counts and length as they are published.
    pub(super) fn describe(self, incident: &Incident, unready_at: Option<Timestamp>) -> String {
        let span = incident.last_seen.unwrap_or_default() - incident.opened.unwrap_or_default();
        let during = |word: &str, count: u64| match count != 1 && span >= times::SECOND {
            true => format!(" {word} {span}"),
            false => String::new(),
        };
        let impact = incident.impact.clone().unwrap_or_default();
        let restarts = u64::from(impact.restarts);
        let latest = impact.periods.last().map(|period| {
            let start = period.start.max(unready_at.filter(|_| self == Self::NotReady));
            periods::length(&Period { start, ..*period }, incident.last_seen.unwrap_or_default())
        });
        // A wait makes no events, so while it lasts its length is brought up to date only now and then.
        let is_wait = matches!(
            self,
            Self::NotStarted | Self::PodsNotMade | Self::PodsLacking | Self::RunsSkipped
        );
        let goes_on = impact.periods.last().is_some_and(|period| period.end.is_none());
        let lasted = latest
            .filter(|it| *it >= times::SECOND)
            .map(|it| match is_wait && goes_on {
                true => format!(" for at least {}", it.rounded_down()),
                false => format!(" for {it}"),
            })
            .unwrap_or_default();
        // Replicas may also be down for other causes. An incident names at most 50 pods.
        let is_on_all = incident.pods.len() >= impact.replicas_down.min(50) as usize;
        let replicas = match (impact.replicas_down, impact.replicas) {
            (down @ 1.., all @ 2..) if is_on_all => format!(" on {down} of {all} replicas"),
            _ => String::new(),
        };
        match self {
            Self::PassesWrongly(kind) => {
                format!("{} probe passes for the wrong reason", kind.word())
            }
            Self::NeverRuns(kind) => format!("{} probe never runs", kind.word()),
            Self::Discarded(kind) => format!("{} probe's results are discarded", kind.word()),
            Self::ProcessesKilled(kills) => {
                format!(
                    "lost a process to the OOM killer {}{}",
                    times(kills.into()),
                    during("in", kills.into())
                )
            }
            Self::NotReady if impact.flapping => {
                format!(
                    "flapping: not ready {}{}",
                    times(impact.periods.len() as u64),
                    during("in", 0)
                )
            }
            Self::NotReady => format!("not ready{lasted}{replicas}"),
            Self::NotStarted => format!("not started{lasted}{replicas}"),
            Self::PodsRemoved(pods, cause) => {
                let how = match cause {
                    Code::PodRejected => "turned away".to_owned(),
                    participle => participle.to_string(),
                };
                format!("{} {how}{}", count(pods, "pod"), during("in", pods as u64))
            }
            Self::PodsNotMade => format!("cannot create pods{lasted}"),
            Self::PodsLacking => format!("short of pods{lasted}"),
            Self::RunsSkipped => format!("behind its schedule{lasted}"),
            Self::JobFailed => "failed".into(),
            Self::NodeUnderPressure => format!("under pressure{lasted}"),
            Self::Failing(kind) => format!("{} probe failing{lasted}{replicas}", kind.word()),
            Self::Restarted if restarts == 0 && incident.closed.is_some() => "ended once".into(),
            Self::Restarted if restarts == 0 => "ended, and waits to be restarted".into(),
            Self::Restarted if impact.undated_restarts > 0 => {
                format!("restarted {} in the life of its pods", times(restarts))
            }
            Self::Ended => "failed, and is not restarted".into(),
            Self::Restarted => format!("restarted {}{}", times(restarts), during("in", restarts)),
            Self::CallsFail { to_api, open, seen } => {
                let call = if to_api { "API call" } else { "webhook call" };
                let how = if open { " open" } else { "" };
                let counted = impact.blocked_calls.saturating_add(impact.failed_open_calls);
                match impact.failed_dials.max(counted) {
                    0 if seen => format!("{call}s failed{how}"),
                    0 => format!("no {call} can succeed"),
                    calls => format!("{} failed{how}{}", count(calls, call), during("in", calls)),
                }
            }
            Self::ConnectionsFail => {
                let failed = impact.failed_dials;
                format!("{} failed{}", count(failed, "connection"), during("in", failed))
            }
            Self::WorkloadsFail(workloads) => format!("{} failing", count(workloads, "workload")),
            Self::ClientsFail(clients) => format!("fails {}{lasted}", count(clients, "client")),
            Self::NodeRestarted if restarts == 0 => "the node restarted".into(),
            Self::NodeRestarted => {
                format!("the node restarted, and {} with it", count(restarts, "container"))
            }
        }
    }
}
