//! Words for what the API server reports.

use probelight_proto::v1::*;

use crate::words;

pub fn termination(end: &Termination) -> String {
    let mut text = String::from("the kubelet reports it ended");
    if let Some(lifetime) = end.lifetime {
        text += &format!(" after {lifetime}");
    }
    text += &format!(" ({}, exit {})", end.reason, end.exit_code);
    if !end.start_error.is_empty() {
        text += &format!(": {}", end.start_error);
    }
    if end.restarts {
        text += &format!("; restart {} follows", end.restart_count.saturating_add(1));
    }
    if end.missed > 0 {
        text += &format!("; {} unseen", words::count(end.missed, "earlier restart"));
    }
    text
}

pub fn pod_state(state: &PodState) -> String {
    if state.deleted {
        return "deleted".into();
    }
    let mut text = format!("{}, {}", state.phase, if state.ready { "ready" } else { "not ready" });
    for container in state.containers.iter().filter(|c| !c.waiting_reason.is_empty()) {
        text += &format!("; {} waits in {}", container.name, container.waiting_reason);
    }
    for said in [&state.reason, &state.message].into_iter().filter(|said| !said.is_empty()) {
        text += &format!("; {said}");
    }
    text
}

/// Such as "has 2 endpoints, 1 ready".
pub fn service_state(state: &ServiceState) -> String {
    if !state.exists {
        return "does not exist".into();
    }
    if !state.external_name.is_empty() {
        return format!("is another name for {}", state.external_name);
    }
    let ready = state.endpoints.iter().filter(|endpoint| endpoint.ready).count();
    match state.endpoints.len() {
        0 => "has no endpoints".into(),
        all => format!("has {}, {ready} ready", words::count(all, "endpoint")),
    }
}

pub fn hook(hook: &Hook) -> String {
    let kind = match hook.kind() {
        HookKind::Validating => "validating webhook",
        HookKind::Mutating => "mutating webhook",
        HookKind::Conversion => "conversion webhook",
        HookKind::ApiService => "APIService",
        HookKind::Unspecified => "webhook",
    };
    let state = match &hook.availability {
        _ if hook.deleted => "was deleted".into(),
        Some(condition) if condition.available => "is available".into(),
        Some(condition) => format!("is not available: {}: {}", condition.reason, condition.message),
        None => {
            let policy = if hook.fails_open { "Ignore" } else { "Fail" };
            let place =
                if hook.url.is_empty() { format!("port {}", hook.port) } else { hook.url.clone() };
            format!("is called at {place}, with failurePolicy {policy}")
        }
    };
    format!("{kind} {} {state}", hook.name)
}

pub fn hook_counters(counters: &HookCounters) -> String {
    let blocked = counters.blocked.values().fold(0u64, |sum, count| sum.saturating_add(*count));
    format!(
        "the API server counted {} to webhook {}: {blocked} blocked, {} failed open",
        words::count(counters.calls, "call"),
        counters.webhook,
        counters.failed_open,
    )
}

pub fn node_state(state: &NodeState) -> String {
    let now = match state {
        NodeState { deleted: true, .. } => "deleted",
        NodeState { ready: true, agent_silent: true, .. } => "ready, but its agent is silent",
        NodeState { ready: true, .. } => "ready",
        _ => "not ready",
    };
    let more = std::iter::once(&state.reason).chain(&state.pressures).filter(|it| !it.is_empty());
    let now = more.fold(now.to_owned(), |text, word| format!("{text}; {word}"));
    if state.previous_boot_id.is_empty() { now } else { format!("restarted; {now}") }
}

/// Such as "has 1 of 3 pods ready".
pub fn workload_status(status: &WorkloadStatus) -> String {
    let WorkloadStatus { wanted, pods, ready, current, .. } = *status;
    let all = words::count(wanted, "pod");
    let mut text = match &status.run {
        _ if status.deleted => return "was deleted".into(),
        Some(run) if !status.failure_reason.is_empty() => {
            format!("has failed in Job {}: {}", run.job, status.failure_reason)
        }
        Some(run) if run.is_behind => "is behind its schedule".into(),
        Some(run) if run.is_suspended => "is suspended".into(),
        Some(run) if run.job.is_empty() => "has no Job".into(),
        Some(run) if !run.is_active => format!("has completed Job {}", run.job),
        Some(run) => format!("has {pods} of {all} in Job {}", run.job),
        None if wanted == 0 => "wants no pods".into(),
        None => format!("has {} of {all} ready", ready.min(wanted)),
    };
    if current < pods {
        text += &format!(", and has made {current} of its latest revision");
    } else if pods < wanted && status.run.is_none() {
        text += &format!(", and has made {pods}");
    }
    if status.is_paused {
        text += "; its rollouts are paused";
    }
    text
}

pub fn claim_state(state: &ClaimState) -> String {
    match state.class_name.as_deref().unwrap_or_default() {
        _ if state.deleted => "deleted".into(),
        _ if !state.finalizers.is_empty() => "being deleted".into(),
        "" => format!("{}, with no StorageClass", state.phase),
        class if state.lacks_class => {
            format!("{}; StorageClass {class} does not exist", state.phase)
        }
        class => format!("{}, of StorageClass {class}", state.phase),
    }
}
