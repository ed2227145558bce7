//! Commands that change a container of the workload that owns a pod.

use probelight_proto::v1::{Container, ContainerRole, FixKind, ObjectRef, Pod};
use serde_json::{Value, json};

use crate::{
    text::{Advice, text},
    words,
};

/// The workload that a person edits.
pub(crate) fn owner(pod: &Pod) -> ObjectRef {
    pod.owner.clone().unwrap_or_else(|| ObjectRef::new("Pod", &pod.namespace, &pod.name))
}

/// `container "app" of deployment/cart`.
pub(crate) fn place(pod: &Pod, container: &str) -> String {
    format!("{} of {}", self::container(pod, container), words::object(&owner(pod)))
}

/// `container "app"`, or `init container "migrate"`.
pub(crate) fn container(pod: &Pod, name: &str) -> String {
    let is_init = pod.container(name).is_some_and(|spec| spec.role() == ContainerRole::Init);
    format!("{}container \"{name}\"", if is_init { "init " } else { "" })
}

pub(crate) fn is_injected(pod: &Pod, container: &str) -> bool {
    pod.container(container).is_some_and(|container| container.injected)
}

/// The command that merges these fields into the pod's spec; empty where no patch would take effect.
fn command(pod: &Pod, fields: Value) -> Vec<String> {
    let owner = owner(pod);
    let spec = json!({"spec": {"template": {"spec": fields}}});
    let patch = match owner.kind.as_str() {
        "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet" | "ReplicationController" => spec,
        "CronJob" => json!({"spec": {"jobTemplate": spec}}),
        _ => return Vec::new(),
    };
    let (target, patch) = (words::object(&owner), patch.to_string());
    ["kubectl", "-n", &pod.namespace, "patch", &target, "-p", &patch].map(String::from).into()
}

/// A fix that merges these fields into a container.
pub(crate) fn fix(pod: &Pod, name: &str, summary: String, fields: Value) -> Advice {
    fix_with(pod, name, summary, fields, json!({}))
}

/// As [`fix`], and also merges `spec` into the pod's spec.
pub(crate) fn fix_with(
    pod: &Pod,
    name: &str,
    summary: String,
    mut fields: Value,
    mut spec: Value,
) -> Advice {
    let list = match pod.container(name).map(Container::role) {
        Some(ContainerRole::Init | ContainerRole::Sidecar) => "initContainers",
        _ => "containers",
    };
    fields["name"] = name.into();
    spec[list] = json!([fields]);
    let fix = pod_fix(pod, summary, spec);
    if is_injected(pod, name) { Advice { command: Vec::new(), ..fix } } else { fix }
}

/// A fix that is a patch of the pod's spec where the owner can be patched, and says what to do where it cannot.
pub(crate) fn pod_fix(pod: &Pod, summary: String, fields: Value) -> Advice {
    let owner = owner(pod);
    let then = match owner.kind.as_str() {
        _ if pod.is_static && pod.node.is_empty() => ", in its manifest on the node".into(),
        _ if pod.is_static => format!(", in its manifest on node {}", pod.node),
        "Pod" | "Job" => {
            format!(", then make the {} again: it cannot be changed in place", owner.kind)
        }
        _ => String::new(),
    };
    let risk = match owner.kind.as_str() {
        "Deployment" | "DaemonSet" => "Its pods are replaced.",
        "StatefulSet" => {
            "Its pods are replaced. A StatefulSet waits for a pod that is not ready, so delete \
             that pod after the patch."
        }
        "ReplicaSet" | "ReplicationController" => "Only new pods get it: delete the old ones.",
        "CronJob" => "Only new Jobs get it.",
        _ => "",
    };
    let (command, kind) = (command(pod, fields), FixKind::Remedy);
    Advice { summary: text![summary, then], command, risk: risk.into(), kind }
}

/// Two pieces of advice for one container as one. It has a command only if that does all that both do.
pub(crate) fn both(first: Advice, second: Advice) -> Advice {
    if first == second {
        return first;
    }
    let kind = if first.kind == second.kind { first.kind } else { FixKind::NextStep };
    let command = merge_patches(&first.command, &second.command).unwrap_or_default();
    let risk = if command.is_empty() { String::new() } else { first.risk };
    Advice { summary: text![first.summary, "; and ", second.summary], command, risk, kind }
}

fn merge_patches(first: &[String], second: &[String]) -> Option<Vec<String>> {
    let ((own, start), (other, other_start)) = first.split_last().zip(second.split_last())?;
    let [mut patch, other]: [Value; 2] = [own.parse().ok()?, other.parse().ok()?];
    let container = "/spec/template/spec/containers/0";
    let fields = patch.pointer_mut(container)?.as_object_mut().filter(|_| start == other_start)?;
    for (name, value) in other.pointer(container)?.as_object()? {
        if fields.entry(name).or_insert(value.clone()) != value {
            return None;
        }
    }
    Some([start, &[patch.to_string()]].concat())
}
