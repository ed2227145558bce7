//! Another pod holds the host port or the claim that this one needs.

use serde_json::json;

use super::{
    PodWait,
    scheduling::{Why, why},
};
use crate::prelude::*;

pub(super) fn port(wait: &PodWait, asked: &Placement) -> Why {
    let (owner, user) = (wait.owner(), &asked.port_user);
    let ports = list(&asked.host_ports);
    let mut clause = format!(": its hostPort {ports} is taken on each node that it may run on")
        .replace("  ", " ");
    if !user.is_empty() {
        clause += &format!(", as by pod {user}");
    }
    let fix = match patch::owner(wait.pod).kind.as_str() {
        "DaemonSet" => format!("give {owner} another hostPort, or remove the pods that hold it"),
        _ => format!(
            "give {owner} another hostPort, or add a node; two of its pods cannot share a node"
        ),
    };
    held_by(wait, asked, user, Reason::HostPortTaken, clause, remedy(fix))
}

pub(super) fn claim(wait: &PodWait, asked: &Placement) -> Why {
    let (clause, user) = match Vec::from_iter(&asked.claim_users)[..] {
        [(claim, pod)] => (
            format!(
                ": its PersistentVolumeClaim \"{claim}\" is ReadWriteOncePod, and pod {pod} uses it"
            ),
            pod.as_str(),
        ),
        _ => (": another pod uses a ReadWriteOncePod claim of it".into(), ""),
    };
    let fix = remedy("end that pod, or give each pod a claim of its own");
    held_by(wait, asked, user, Reason::ClaimInUse, clause, fix)
}

/// A rollout that makes the new pod before it ends the old one waits for itself.
fn held_by(
    wait: &PodWait,
    asked: &Placement,
    user: &str,
    reason: Reason,
    clause: String,
    otherwise: Advice,
) -> Why {
    let (owner, name) = (patch::owner(wait.pod), wait.owner());
    let ready = wait.run.last().map_or(0, |status| status.what.ready_siblings);
    let field = match owner.kind.as_str() {
        _ if asked.own_users.iter().all(|own| own != user) => None,
        "DaemonSet" => Some("updateStrategy"),
        "Deployment" if ready >= wait.pod.replicas.max(1) => Some("strategy"),
        _ => None,
    };
    let Some(field) = field else { return why(Some(reason), clause, otherwise) };
    let patch = json!({"spec": {field: {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}}});
    let fix = fixes::kubectl(
        remedy(format!("set maxSurge to 0 in {name}, so that the old pod ends first")),
        &["-n", &owner.namespace, "patch", &name, "-p", &patch.to_string()],
    );
    let clause = format!(
        "{clause}. That is an older pod of {name}, which its maxSurge keeps until the new one is ready"
    );
    why(
        Some(reason),
        clause,
        fixes::risking("In each rollout, one replica is down for a moment.", fix),
    )
}
