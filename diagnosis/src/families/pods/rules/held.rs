//! Another pod holds the host port, the claim or the node that this one needs.

use serde_json::json;

use super::{
    PodWait,
    why::{Why, why},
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
        "DaemonSet" => format!(
            "give {owner} another hostPort, or keep the workload that holds it off those nodes"
        ),
        _ => format!(
            "give {owner} another hostPort, or add a node; two of its pods cannot share a node"
        ),
    };
    held_by(wait, asked.own_users.contains(user), Reason::HostPortTaken, clause, remedy(fix))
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
    held_by(wait, asked.own_users.iter().any(|own| own == user), Reason::ClaimInUse, clause, fix)
}

pub(super) fn by_anti_affinity(wait: &PodWait, asked: &Placement) -> Why {
    let owner = wait.owner();
    let clause =
        ": its required podAntiAffinity rules keep it off each node that it could otherwise run on";
    let mut fix = remedy(format!(
        "add a node that it may run on, or make the podAntiAffinity of {owner} a preferred one"
    ));
    let is_own = asked.repels_its_like && patch::owner(wait.pod).kind == "Deployment";
    if is_own {
        let risk = "If the pods that run now have the required rule too, all must end before the change takes effect, as with the strategy Recreate.";
        fix = fixes::risking(risk, fix);
    }
    held_by(wait, is_own, Reason::PodAffinity, clause.into(), fix)
}

/// A rollout that makes the new pod before it ends the old one waits for itself.
fn held_by(wait: &PodWait, is_own: bool, reason: Reason, clause: String, otherwise: Advice) -> Why {
    let (owner, name) = (patch::owner(wait.pod), wait.owner());
    let ready = wait.run.last().map_or(0, |status| status.what.ready_siblings);
    let field = match owner.kind.as_str() {
        _ if !is_own => None,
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
        "{clause}. An older pod of {name} is in the way, and its maxSurge keeps that until the new one is ready"
    );
    why(
        Some(reason),
        clause,
        fixes::risking("In each rollout, one replica is down until its new pod is ready.", fix),
    )
}
