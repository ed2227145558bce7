//! A pod's status: its state now, and the container instances that it shows to have ended.

use k8s_openapi::api::core::v1 as core;
use probelight_proto::{
    Timestamp,
    v1::{ContainerState, PodState, Termination},
};

use crate::{
    message,
    placement::{MOST_LISTED, claims, host_ports, placement},
    timestamp, unsigned,
};

/// A container instance that a pod's status shows to have ended.
#[derive(Clone, Debug, PartialEq)]
pub struct Ended {
    /// The container's name.
    pub container: String,
    /// Empty where the kubelet lost track of the instance.
    pub container_id: String,
    /// Absent where the kubelet does not know.
    pub finished: Option<Timestamp>,
    /// `missed` is left 0, since only a reader of earlier statuses can tell.
    pub termination: Termination,
}

/// What matters of a pod's status.
pub fn pod_state(pod: &core::Pod) -> PodState {
    let Some(status) = &pod.status else { return PodState::default() };
    let condition = |kind: &str, value: &str| {
        status.conditions.iter().flatten().find(|c| c.type_ == kind && c.status == value)
    };
    let hindrance = condition("DisruptionTarget", "True").or(condition("PodScheduled", "False"));
    let (reason, words) = match hindrance {
        Some(condition) if status.reason.is_none() => (&condition.reason, &condition.message),
        _ => (&status.reason, &status.message),
    };
    let unplaced = pod.spec.as_ref().filter(|spec| spec.node_name.is_none());
    let deletion_due = pod.metadata.deletion_timestamp.as_ref().map(timestamp);
    let finalizers = pod.metadata.finalizers.iter().flatten().filter(|_| deletion_due.is_some());
    let gates = pod.spec.iter().flat_map(|spec| spec.readiness_gates.iter().flatten());
    let unmet_gates = gates.map(|gate| &gate.condition_type).filter(|gate| {
        condition("ContainersReady", "True").is_some() && condition(gate, "True").is_none()
    });
    PodState {
        unmet_gates: unmet_gates.take(MOST_LISTED).cloned().collect(),
        phase: status.phase.clone().unwrap_or_default(),
        ready: condition("Ready", "True").is_some(),
        reason: reason.clone().unwrap_or_default(),
        message: message(words.as_deref().unwrap_or_default()),
        containers: statuses(status).map(container_state).collect(),
        placement: unplaced.map(|spec| placement(pod, spec)),
        claims: claims(pod),
        host_ports: pod.spec.as_ref().map(host_ports).unwrap_or_default(),
        finalizers: finalizers.take(MOST_LISTED).cloned().collect(),
        deletion_due,
        ..Default::default()
    }
}

/// The ended instances that a pod's status shows: at most two of each container, older first.
pub fn terminations(pod: &core::Pod) -> Vec<Ended> {
    let mut found = Vec::new();
    for status in pod.status.iter().flat_map(statuses) {
        let state = status.state.as_ref();
        let current = state.and_then(|state| state.terminated.as_ref());
        let last = status.last_state.as_ref().and_then(|state| state.terminated.as_ref());
        let count = unsigned(status.restart_count);
        if let Some(last) = last.filter(|last| Some(*last) != current) {
            // The count rises when the next instance is made, so during back-off it is the last one's.
            let replaced = match (&last.container_id, &status.container_id) {
                (Some(last), Some(current)) => last != current,
                _ => state.is_some_and(|state| state.waiting.is_none()),
            };
            let restarts = replaced || will_restart(pod, &status.name, last.exit_code);
            found.push(ended(status, last, count.saturating_sub(replaced.into()), restarts));
        }
        if let Some(current) = current {
            let restarts = will_restart(pod, &status.name, current.exit_code);
            found.push(ended(status, current, count, restarts));
        }
    }
    found
}

fn statuses(status: &core::PodStatus) -> impl Iterator<Item = &core::ContainerStatus> {
    status.init_container_statuses.iter().chain(&status.container_statuses).flatten()
}

fn container_state(status: &core::ContainerStatus) -> ContainerState {
    let state = status.state.as_ref();
    let running = state.and_then(|state| state.running.as_ref());
    let terminated = state.and_then(|state| state.terminated.as_ref());
    let waiting = state.and_then(|state| state.waiting.as_ref());
    let started = running.map(|r| &r.started_at).or(terminated.map(|t| &t.started_at));
    let mut state = ContainerState {
        waiting_message: String::new(),
        name: status.name.clone(),
        container_id: without_scheme(status.container_id.as_deref()),
        running: running.is_some(),
        ready: status.ready,
        started: status.started.unwrap_or(false),
        start_time: started.and_then(|time| known(time.as_ref().map(timestamp))),
        restart_count: unsigned(status.restart_count),
        waiting_reason: waiting.and_then(|waiting| waiting.reason.clone()).unwrap_or_default(),
    };
    if let Some(words) = waiting.and_then(|it| it.message.as_deref()).filter(|_| state.is_stuck()) {
        state.waiting_message = message(words);
    }
    state
}

fn ended(
    status: &core::ContainerStatus,
    end: &core::ContainerStateTerminated,
    restart_count: u32,
    restarts: bool,
) -> Ended {
    let start_time = known(end.started_at.as_ref().map(timestamp));
    let finished = known(end.finished_at.as_ref().map(timestamp));
    let reason = end.reason.clone().unwrap_or_default();
    // For any other reason the message is the container's own termination log.
    let from_runtime = matches!(reason.as_str(), "StartError" | "ContainerCannotRun");
    Ended {
        container: status.name.clone(),
        container_id: without_scheme(end.container_id.as_deref()),
        finished,
        termination: Termination {
            exit_code: end.exit_code,
            start_error: message(end.message.as_deref().filter(|_| from_runtime).unwrap_or("")),
            reason,
            start_time,
            lifetime: finished.zip(start_time).map(|(end, start)| end - start),
            restart_count,
            restarts,
            ..Default::default()
        },
    }
}

fn will_restart(pod: &core::Pod, container: &str, exit_code: i32) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    let over =
        pod.metadata.deletion_timestamp.is_some() || matches!(phase, Some("Succeeded" | "Failed"));
    let Some(spec) = pod.spec.as_ref().filter(|_| !over) else { return false };
    let init = spec.init_containers.iter().flatten().find(|init| init.name == container);
    let own = init.or(spec.containers.iter().find(|app| app.name == container));
    // The first rule that matches decides, and every action is a restart.
    let mut rules = own.into_iter().flat_map(|own| own.restart_policy_rules.iter().flatten());
    let matches = |codes: &core::ContainerRestartRuleOnExitCodes| {
        codes.values.iter().flatten().any(|code| *code == exit_code) == (codes.operator == "In")
    };
    if rules.any(|rule| rule.exit_codes.as_ref().is_some_and(matches)) {
        return true;
    }
    match (own.and_then(|own| own.restart_policy.as_deref()), spec.restart_policy.as_deref()) {
        (Some("Always"), _) => init.is_none() || !work_is_done(pod, spec),
        (Some("Never"), _) | (None, Some("Never")) => false,
        (Some(_), _) | (None, Some("OnFailure")) => exit_code != 0,
        (None, _) => init.is_none() || exit_code != 0,
    }
}

/// The kubelet then stops the sidecars for good, some time before the pod's phase says so.
fn work_is_done(pod: &core::Pod, spec: &core::PodSpec) -> bool {
    let exit_code = |name: &str| {
        let status = statuses(pod.status.as_ref()?).find(|status| status.name == name)?;
        Some(status.state.as_ref()?.terminated.as_ref()?.exit_code)
    };
    let is_done = |container: &core::Container| {
        let policy = container.restart_policy.as_deref().or(spec.restart_policy.as_deref());
        matches!(
            (policy, exit_code(&container.name)),
            (Some("Never"), Some(_)) | (Some("OnFailure"), Some(0))
        )
    };
    spec.containers.iter().all(is_done)
}

/// A container that never started has 1970 for its start.
fn known(time: Option<Timestamp>) -> Option<Timestamp> {
    time.filter(|time| time.seconds > 0)
}

fn without_scheme(id: Option<&str>) -> String {
    let id = id.unwrap_or_default();
    id.split_once("://").map_or(id, |(_, bare)| bare).into()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::object;

    fn ends(status: Value) -> Vec<(String, u32, bool)> {
        let spec = json!({"initContainers": [{"name": "init"}], "containers": [{"name": "app"}]});
        let pod = object(json!({"metadata": {}, "spec": spec, "status": status}));
        let brief =
            |e: Ended| (e.container_id, e.termination.restart_count, e.termination.restarts);
        terminations(&pod).into_iter().map(brief).collect()
    }

    fn status(name: &str, id: &str, count: u32, state: Value, last: Value) -> Value {
        json!([{"name": name, "containerID": format!("containerd://{id}"), "restartCount": count,
            "image": "", "imageID": "", "ready": false, "state": state, "lastState": last}])
    }

    fn terminated(id: &str, code: i32) -> Value {
        json!({"terminated": {"containerID": format!("containerd://{id}"), "exitCode": code}})
    }

    #[test]
    fn an_instance_keeps_its_number_through_exit_back_off_and_replacement() {
        let exited = status("app", "b", 1, terminated("b", 1), terminated("a", 1));
        let waiting = status("app", "b", 1, json!({"waiting": {}}), terminated("b", 1));
        let replaced = status("app", "c", 2, json!({"running": {}}), terminated("b", 1));
        let b = ("b".to_owned(), 1, true);
        assert_eq!(ends(json!({"containerStatuses": exited})), [("a".into(), 0, true), b.clone()]);
        assert_eq!(ends(json!({"containerStatuses": waiting}))[0], b);
        assert_eq!(ends(json!({"containerStatuses": replaced})), [b]);
    }

    #[test]
    fn an_init_container_restarts_only_when_it_fails() {
        for (code, restarts) in [(0, false), (1, true)] {
            let init = status("init", "a", 0, terminated("a", code), json!({}));
            assert_eq!(ends(json!({"initContainerStatuses": init})), [("a".into(), 0, restarts)]);
        }
    }

    #[test]
    fn a_sidecar_restarts_only_while_its_pod_has_work_left() {
        for (policy, app, restarts) in [
            ("Never", json!({"running": {}}), true),
            ("Never", terminated("a", 1), false),
            ("OnFailure", terminated("a", 0), false),
            ("OnFailure", terminated("a", 1), true),
            ("Always", terminated("a", 0), true),
        ] {
            let spec = json!({"restartPolicy": policy, "containers": [{"name": "app"}],
                "initContainers": [{"name": "proxy", "restartPolicy": "Always"}]});
            let proxy = status("proxy", "p", 0, terminated("p", 143), json!({}));
            let app = status("app", "a", 0, app, json!({}));
            let pod: core::Pod = object(json!({"metadata": {}, "spec": spec,
                "status": {"initContainerStatuses": proxy, "containerStatuses": app}}));
            assert_eq!(terminations(&pod)[0].termination.restarts, restarts, "{policy}");
        }
    }

    #[test]
    fn a_rule_restarts_a_container_that_its_policy_would_not() {
        for (operator, code, restarts) in [("In", 42, true), ("In", 1, false), ("NotIn", 1, true)] {
            let rule =
                json!({"action": "Restart", "exitCodes": {"operator": operator, "values": [42]}});
            let app =
                json!({"name": "app", "restartPolicy": "Never", "restartPolicyRules": [rule]});
            let status = status("app", "a", 0, terminated("a", code), json!({}));
            let pod: core::Pod = object(json!({"metadata": {}, "spec": {"containers": [app]},
                "status": {"containerStatuses": status}}));
            assert_eq!(terminations(&pod)[0].termination.restarts, restarts, "{operator} {code}");
        }
    }

    #[test]
    fn an_unschedulable_pod_says_why() {
        let state = pod_state(&object(json!({"metadata": {}, "status": {"conditions": [
            {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no room"},
        ]}})));
        assert_eq!((&*state.reason, &*state.message), ("Unschedulable", "no room"));
    }
}
