//! The answer was late because the container could not run.

use probelight_proto::{
    Duration,
    v1::{CpuEvidence, Outcome, Stage},
};
use serde_json::json;

use super::Attempt;
use crate::{finding::Finding, fixes, patch, words};

/// The part of the wait that a container must have lost to its quota.
const THROTTLED_SHARE: f64 = 0.3;
/// The kubelet's default quota period.
const PERIOD_MILLIS: i64 = 100;
/// The part of the wait that it must have spent in the run queue. Pressure is averaged over CPUs,
/// so a container that gets next to no CPU at all has been seen to read as little as a half.
const STARVED_SHARE: f64 = 0.4;

/// The part of the time in which a container that is at work runs, or tries to.
const BUSY_SHARE: f64 = 0.3;

fn share(part: Option<Duration>, cpu: &CpuEvidence) -> f64 {
    match cpu.window.unwrap_or_default().as_secs_f64() {
        ..=0.0 => 0.0,
        window => part.unwrap_or_default().as_secs_f64() / window,
    }
}

/// The part of the time that it lost to its quota. On a busy node it reaches the quota late in each
/// period, and a free core would only have brought it there sooner.
fn lost_to_quota(cpu: &CpuEvidence) -> f64 {
    let spends_its_quota = cpu.throttled_periods >= 3 && cpu.throttled_periods > cpu.periods / 2;
    let waited = if spends_its_quota { share(cpu.stalled, cpu) } else { 0.0 };
    // Throttled time is summed over CPUs, but a period can cost no more than its own length.
    let at_most = Duration::from_millis(PERIOD_MILLIS * i64::from(cpu.throttled_periods));
    share(cpu.throttled.min(Some(at_most)), cpu).max(waited)
}

pub(crate) fn is_throttled(cpu: &CpuEvidence) -> bool {
    lost_to_quota(cpu) >= THROTTLED_SHARE
}

pub(crate) fn is_busy(cpu: &CpuEvidence) -> bool {
    let held_back = share(cpu.throttled, cpu).max(share(cpu.stalled, cpu));
    share(cpu.used, cpu) + held_back >= BUSY_SHARE
}

/// It connected, and then waited in vain.
pub(super) fn awaited_answer(attempt: &Attempt) -> bool {
    let dial = attempt.dial;
    dial.outcome() == Outcome::Timeout
        && matches!(dial.stage(), Stage::Tls | Stage::AwaitingReply | Stage::Reply)
}

/// "in 1.0 s it used 50 ms of CPU and was throttled in 10 of 10 periods".
pub(crate) fn describe(attempt: &Attempt) -> Option<String> {
    attempt.evidence()?.cpu.as_ref().map(describe_use)
}

pub(crate) fn describe_use(cpu: &CpuEvidence) -> String {
    let (window, used) = (cpu.window.unwrap_or_default(), cpu.used.unwrap_or_default());
    let held_back = match (cpu.throttled_periods, cpu.stalled) {
        (0, Some(stalled)) if share(cpu.stalled, cpu) >= 0.05 => {
            format!("waited {stalled} for a core, without being throttled")
        }
        (0, _) => "was not throttled".into(),
        (throttled, _) => format!("was throttled in {throttled} of {} quota periods", cpu.periods),
    };
    format!("in {window} the container used {used} of CPU and {held_back}")
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share.min(1.0) * 100.0)
}

pub(crate) fn throttled(attempt: &Attempt) -> Option<Finding> {
    let cpu = attempt.evidence()?.cpu.filter(|cpu| awaited_answer(attempt) && is_throttled(cpu))?;
    let limited = attempt.pod.zip(attempt.spec().filter(|spec| spec.cpu_limit_millis > 0));
    let limit = limited.map(|(_, spec)| format!(" of {}m", spec.cpu_limit_millis));
    let summary = format!(
        "{}'s CPU limit{} held it back for {} of the {} that {} waits, so the answer came too late.",
        words::capitalized(attempt.answerer()),
        limit.unwrap_or_default(),
        percent(lost_to_quota(&cpu)),
        attempt.patience(),
        attempt.asker(),
    );
    let fix = match limited {
        Some((pod, spec)) => {
            let raised = spec.cpu_limit_millis.saturating_mul(2).max(1_000);
            let summary = format!("raise the CPU limit of {} to {raised}m", attempt.place());
            // A request that was left out follows the limit, and might then fit on no node.
            let resources = json!({
                "limits": {"cpu": format!("{raised}m")},
                "requests": {"cpu": format!("{}m", spec.cpu_request_millis)},
            });
            patch::fix(pod, &spec.name, summary, json!({"resources": resources}))
        }
        None => fixes::advice(format!("raise or remove the CPU limit of {}", attempt.place())),
    };
    let finding = Finding::observed("cpu-throttled", summary).fact(describe_use(&cpu));
    Some(finding.rules_out(["the network", "a wrong port"]).fix(fix))
}

pub(crate) fn node_starved(attempt: &Attempt) -> Option<Finding> {
    let cpu = attempt.evidence()?.cpu.filter(|_| awaited_answer(attempt))?;
    let waited = share(cpu.stalled, &cpu) - share(cpu.throttled, &cpu);
    let used = share(cpu.used, &cpu);
    // A container with more threads than the node has cores keeps itself waiting.
    if waited < STARVED_SHARE || used > 0.5 {
        return None;
    }
    let node = attempt.node;
    let summary = format!(
        "Node {node} is short of CPU: {} was ready to run but had no core for {} of the {} that {} \
         waits.",
        attempt.answerer(),
        percent(waited),
        attempt.patience(),
        attempt.asker(),
    );
    let raise = attempt.pod.zip(attempt.spec()).and_then(|(pod, spec)| {
        let ceiling = if spec.cpu_limit_millis > 0 { spec.cpu_limit_millis } else { u32::MAX };
        let request = spec.cpu_request_millis.saturating_mul(2).max(500).min(ceiling);
        let summary = format!("raise the CPU request of {} to {request}m", attempt.place());
        let fields = json!({"resources": {"requests": {"cpu": format!("{request}m")}}});
        (request > spec.cpu_request_millis).then(|| patch::fix(pod, &spec.name, summary, fields))
    });
    let fix = raise.unwrap_or_else(|| fixes::advice(format!("move load off node {node}")));
    let finding = Finding::observed("node-cpu-starved", summary).fact(describe_use(&cpu));
    Some(finding.rules_out(["its own CPU limit", "the network"]).fix(fix))
}
