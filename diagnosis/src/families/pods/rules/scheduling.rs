//! The pod has no node.

use super::{
    PodWait, Said, Verdict, between, held,
    removal::preemptor,
    scheduler_words::{self, Obstacle, Part, amount},
    why::{Why, why},
};
use crate::{claims, prelude::*};

/// Jobs wait in line for the room that other Jobs hold.
const QUEUE: Duration = Duration::from_secs(30 * 60);

pub(super) fn is_autoscalers(said: &Said) -> bool {
    adds_node(said) || matches!(&*said.what.1.reason, "NotTriggerScaleUp" | "FailedScheduling")
}

fn adds_node(said: &Said) -> bool {
    said.what.1.promises_a_node()
}

pub(super) fn explain(wait: &PodWait, state: &PodState) -> Verdict {
    let (asked, owner) = (state.placement.clone().unwrap_or_default(), wait.owner());
    let since = wait.pod.created.filter(|_| wait.is_first_known).unwrap_or(wait.run[0].at);
    let words = scheduler_words::first_sentence(&state.message);
    let is_judged = state.reason == "Unschedulable";
    let Why { reason, clause, fix, mut patience, event_ids } = match is_judged {
        true => passed_over(wait, &scheduler_words::parts(words), &asked, since),
        false => not_judged(wait, state, &asked, since),
    };
    let start = if is_judged { "No node can take the pod" } else { "The pod has no node" };
    let finding = Finding::observed(Code::Unschedulable, format!("{start}{clause}.")).fix(fix);
    let mut finding = Finding { reason, ..finding.resting_on(&event_ids) };
    let is_job = matches!(&*patch::owner(wait.pod).kind, "Job" | "CronJob");
    if is_job && matches!(reason, Some(Reason::InsufficientResources | Reason::Gated)) {
        patience = QUEUE;
    }

    let span = since - times::KUBERNETES_PRECISION..=wait.until;
    let of_workload = || wait.of_workload.iter().copied().filter(|said| span.contains(&said.at));
    let own = wait.said.iter().copied().rfind(|said| is_autoscalers(said));
    let autoscaler =
        own.or_else(|| of_workload().rfind(|said| is_autoscalers(said))).filter(|_| is_judged);
    let mut refusal = None;
    match autoscaler {
        Some(said) if adds_node(said) => {
            patience = patience.max(times::LONGEST_START);
            finding =
                finding.at(said.at, "an autoscaler said that it adds a node for this workload");
        }
        Some(said) => {
            // A pod that had been promised a node is no fault until the refusal.
            let was_promised =
                of_workload().any(|earlier| adds_node(earlier) && earlier.at < said.at);
            patience = if was_promised { patience.max(said.at - since) } else { patience };
            let words = said.what.1.message.trim_end_matches('.');
            finding.remark(format!("The autoscaler adds no node for it: \"{words}\"."));
            finding.fix = Some(next_step(format!(
                "lift the limit that the autoscaler names, or make {owner} fit a node that there is or that it may add"
            )));
            refusal = Some(said.what.1.message.clone());
        }
        None => {}
    }
    finding.event_ids.extend(autoscaler.map(|said| said.id.clone()));
    let just_before = since - times::LONGEST_STOP..=since + times::KUBERNETES_PRECISION;
    let mut preempted =
        wait.of_workload.iter().copied().filter(|said| said.what.1.reason == "Preempted");
    if let Some(said) = preempted.rfind(|said| just_before.contains(&said.at)) {
        finding.remark(text![
            "It replaces a pod that was preempted for ",
            preemptor(Some(said)),
            "."
        ]);
        finding.event_ids.push(said.id.clone());
    }
    let mut verdict = Verdict::after(patience, since, finding, words);
    verdict.said.extend(refusal);
    Verdict { may_wait_for_claim: !asked.claims.is_empty(), ..verdict }
}

/// The scheduler has not said that no node fits.
fn not_judged(wait: &PodWait, state: &PodState, asked: &Placement, since: Timestamp) -> Why {
    let owner = wait.owner();
    if !asked.gates.is_empty() {
        let gates = list(&asked.gates);
        let fix = next_step(format!(
            "find the controller that should remove {gates}; if there is none, remove schedulingGates from {owner}"
        ));
        return Why {
            patience: times::LONGEST_START,
            ..why(
                Some(Reason::Gated),
                format!(": it is held back by the scheduling gate {gates}"),
                fix,
            )
        };
    }
    // The scheduler has chosen a node, and waits ten minutes for the volume before it says anything.
    if let Some(unbound) = unbound_claim(wait, asked, since, true) {
        return unbound;
    }
    match (state.reason.as_str(), asked.scheduler.as_str()) {
        ("", "") => why(
            Some(Reason::NoScheduler),
            ", and the scheduler has not taken it up",
            next_step("check that kube-scheduler runs, and read its log"),
        ),
        // A scheduler for batches may keep a pod in its queue without a word.
        ("", name) => why(
            Some(Reason::NoScheduler),
            format!(
                ": it asks for the scheduler \"{name}\", and none of that name has taken it up"
            ),
            remedy(format!("remove or correct schedulerName in {owner}, or start that scheduler")),
        ),
        _ => why(
            None,
            ", since the scheduler fails on it",
            next_step("mend what the scheduler names"),
        ),
    }
}

/// `is_placed` if the claim counts only once a volume has been asked for. Until a scheduler has chosen
/// a node, a claim may be waiting for just that.
fn unbound_claim(
    wait: &PodWait,
    asked: &Placement,
    since: Timestamp,
    is_placed: bool,
) -> Option<Why> {
    asked.claims.iter().find_map(|name| {
        let claim = ObjectRef::new("PersistentVolumeClaim", &wait.pod.namespace, name);
        let state = wait.facts.workloads.unbound_claim(&claim, (since, wait.until))?;
        let said: Vec<_> =
            wait.facts.workloads.said(&claim).iter().filter(|said| said.at <= wait.until).collect();
        if is_placed && said.is_empty() {
            return None;
        }
        let unbound =
            claims::explain(&state.what, &Vec::from_iter(said.iter().map(|said| &said.what)));
        let claims::Unbound { why: how, fix, patience } = match asked.template_classes.get(name) {
            Some(class) if state.what.class_name.as_ref() != Some(class) => {
                unbound.left_over(class, wait.pod)
            }
            _ => unbound,
        };
        let event_ids =
            said.iter().rev().take(3).map(|said| &said.id).chain([&state.id]).cloned().collect();
        Some(Why {
            patience,
            event_ids,
            ..why(
                Some(Reason::ClaimUnbound),
                format!(": its PersistentVolumeClaim \"{name}\" {how}"),
                fix,
            )
        })
    })
}

/// The nodes that got furthest are those that the pod could run on, so theirs is the reason.
fn passed_over(wait: &PodWait, parts: &[Part], asked: &Placement, since: Timestamp) -> Why {
    let unknown: Vec<_> = parts
        .iter()
        .filter(|part| part.obstacle.is_none())
        .map(|part| format!("\"{}\"", part.words))
        .collect();
    let Some(furthest) =
        parts.iter().filter_map(|part| part.obstacle).max().filter(|_| unknown.is_empty())
    else {
        let quoted = if unknown.is_empty() {
            String::new()
        } else {
            format!(". The scheduler says {}", list(unknown))
        };
        return why(None, quoted, next_step("mend what the scheduler names"));
    };
    let own: Vec<_> = parts
        .iter()
        .filter(|part| part.obstacle == Some(furthest))
        .map(|part| part.words)
        .collect();
    let owner = wait.owner();
    match furthest {
        Obstacle::Cordon | Obstacle::Taint | Obstacle::Selector => {
            no_matching_node(parts, asked, &owner)
        }
        Obstacle::HostPort => held::port(wait, asked),
        Obstacle::TooManyPods => why(
            Some(Reason::InsufficientResources),
            ": the nodes that it may run on hold as many pods as they may",
            remedy("add a node that it may run on, or raise the kubelets' maxPods"),
        ),
        Obstacle::Resources => {
            let names = own.iter().filter_map(|words| words.strip_prefix("Insufficient "));
            let amounts =
                list(names.map(|name| amount(name, asked.request_millis.get(name).copied())));
            why(
                Some(Reason::InsufficientResources),
                format!(": it requests {amounts}, which no node that it may run on has free"),
                remedy(format!("lower the requests of {owner}, or add a node that it may run on, with room for them")),
            )
        }
        Obstacle::ClaimInUse => held::claim(wait, asked),
        Obstacle::ClaimUnbound => named_claim(own[0], asked)
            .or_else(|| unbound_claim(wait, asked, since, false))
            .unwrap_or_else(|| {
                let which = if asked.claims.len() > 1 {
                    "one of its PersistentVolumeClaims"
                } else {
                    "its PersistentVolumeClaim"
                };
                let names = list(asked.claims.iter().map(|name| format!("\"{name}\"")));
                why(
                    Some(Reason::ClaimUnbound),
                    format!(": {which} {names} has no volume"),
                    next_step("read why with kubectl describe pvc"),
                )
            }),
        Obstacle::VolumeCount => why(
            Some(Reason::VolumeElsewhere),
            ": the nodes that it could otherwise run on have as many volumes attached as they may",
            remedy("add a node that it may run on"),
        ),
        Obstacle::VolumeElsewhere => volume_elsewhere(asked, &owner),
        Obstacle::StorageCapacity => why(
            Some(Reason::VolumeElsewhere),
            ": the nodes that it could otherwise run on lack the storage for its new volume",
            remedy("add storage, or ask for a smaller volume"),
        ),
        Obstacle::SpreadLabel => why(
            Some(Reason::TopologySpread),
            match &asked.topology_keys[..] {
                [key] => format!(": the nodes that it may run on lack the label {key}, a topologyKey of its topologySpreadConstraints"),
                _ => ": the nodes that it may run on lack a label that is a topologyKey of its topologySpreadConstraints".into(),
            },
            remedy(format!("give the nodes that label, or correct the topologyKey of {owner}")),
        ),
        Obstacle::Spread => uneven_spread(parts, asked, &owner),
        Obstacle::Affinity => why(
            Some(Reason::PodAffinity),
            ": its required podAffinity rules ask for a pod that runs beside none of the nodes that it could otherwise run on",
            remedy(format!(
                "start the pod that it must run beside, or correct the podAffinity of {owner}"
            )),
        ),
        Obstacle::AntiAffinity => held::by_anti_affinity(wait, asked),
        Obstacle::OthersAntiAffinity => why(
            Some(Reason::PodAffinity),
            ": the podAntiAffinity rules of pods that run already keep it off the nodes that it could otherwise run on",
            remedy(format!(
                "add a node that it may run on, or replace those pods with ones that lack the rule; if they are older pods of {owner}, they must end first"
            )),
        ),
        Obstacle::Devices => why(
            Some(Reason::DevicesUnavailable),
            ": the devices of its ResourceClaims cannot be allocated on any node that it could otherwise run on",
            next_step(
                "check that the claim exists, that the driver of its DeviceClass runs, and that such devices are free: kubectl get resourceslices",
            ),
        ),
    }
}

/// A node that cannot take the pod may still count as a domain that has too few.
fn uneven_spread(parts: &[Part], asked: &Placement, owner: &str) -> Why {
    let over = match list(&asked.topology_keys) {
        keys if keys.is_empty() => keys,
        keys => format!(" over {keys}"),
    };
    let others = parts.iter().filter(|part| part.obstacle != Some(Obstacle::Spread));
    let (counted, way) = match list(others.map(|part| format!("\"{}\"", part.words))) {
        words if words.is_empty() => {
            (". No node is out for another reason, so there may be fewer domains than its minDomains".into(), "add a domain, or lower minDomains")
        }
        words => (
            format!(". The other nodes may count as domains with too few pods, though they cannot take it: {words}"),
            "let it run on those nodes",
        ),
    };
    why(
        Some(Reason::TopologySpread),
        format!(
            ": on the nodes that it could otherwise run on it would break its topologySpreadConstraints{over}{counted}"
        ),
        remedy(format!(
            "{way}, or set whenUnsatisfiable: ScheduleAnyway in {owner} and remove any minDomains"
        )),
    )
}

fn volume_elsewhere(asked: &Placement, owner: &str) -> Why {
    let nodes = match asked.volume_nodes.as_str() {
        nodes if nodes.is_empty() || asked.claims.len() > 1 => {
            "other nodes than those that it may run on and that have room".into()
        }
        nodes if asked.node_selector.is_empty() => format!("{nodes}, and no such node can take it"),
        nodes => {
            format!("{nodes}, and no such node can take it; it asks for {}", asked.node_selector)
        }
    };
    why(
        Some(Reason::VolumeElsewhere),
        format!(": the volume of its claim {} is tied to {nodes}", list(&asked.claims)),
        remedy(format!(
            "let {owner} run where that volume is, or give it a volume where it may run"
        )),
    )
}

/// The scheduler names a claim only if that is missing or being deleted.
fn named_claim(words: &str, asked: &Placement) -> Option<Why> {
    let name = between(words, "persistentvolumeclaim \"", "\"")?;
    let (how, fix) = match words.rsplit('"').next()? {
        " not found" => ("does not exist".into(), "create the claim, or correct its name"),
        " is being deleted" => (
            match asked.claim_users.get(name) {
                Some(pod) => {
                    format!("is being deleted, and stays while pod {pod} exists, which names it")
                }
                None => "is being deleted".to_owned(),
            },
            "delete the pods that hold the claim, also those that have ended, so that it goes; then create it again",
        ),
        _ => return None,
    };
    Some(why(
        Some(Reason::ClaimUnbound),
        format!(": its PersistentVolumeClaim \"{name}\" {how}"),
        remedy(fix),
    ))
}

fn no_matching_node(parts: &[Part], asked: &Placement, owner: &str) -> Why {
    let has = |obstacle| parts.iter().any(|part| part.obstacle == Some(obstacle));
    let (selector, reason) = (&asked.node_selector, Some(Reason::NoMatchingNode));
    let field = match (asked.has_node_selector, asked.has_node_affinity) {
        (true, false) => "nodeSelector",
        (false, true) => "required nodeAffinity",
        _ => "nodeSelector or nodeAffinity",
    };
    if asked.matching_nodes == Some(0) {
        let clause = match &asked.unmet[..] {
            [] => format!(": its {field} asks for {selector}, and no one node meets all of that"),
            unmet => format!(": its {field} asks for {}, which no node meets", list(unmet)),
        };
        return why(
            reason,
            clause,
            remedy(format!("correct the {field} of {owner}, or add or label a node that meets it")),
        );
    }
    let taints = list(
        parts
            .iter()
            .filter_map(|part| between(part.words, "taint {", "}"))
            .map(|taint| taint.trim_end_matches(": ").replace(": ", "=")),
    );
    let taint = match taints.as_str() {
        "" => "has a taint that it does not tolerate".into(),
        named => format!("has a taint that it does not tolerate (the scheduler names {named})"),
    };
    let is_matched =
        asked.matching_nodes.is_some() && (has(Obstacle::Taint) || has(Obstacle::Cordon));
    let unmatched = if selector.is_empty() { format!("its {field}") } else { selector.clone() };
    let obstacles = [
        (
            has(Obstacle::Selector) && !is_matched,
            format!("does not match {unmatched}"),
            format!("correct the {field} of {owner}"),
        ),
        (has(Obstacle::Taint), taint, format!("give {owner} a toleration for that taint")),
        (has(Obstacle::Cordon), "is cordoned".into(), "uncordon a node".into()),
    ];
    let (found, ways): (Vec<_>, Vec<_>) = obstacles
        .into_iter()
        .filter(|(holds, ..)| *holds)
        .map(|(_, found, way)| (found, way))
        .unzip();
    let nodes =
        if is_matched { format!("each node that meets {selector}") } else { "each node".into() };
    why(
        reason,
        format!(": {nodes} {}", found.join(", or ")),
        remedy(format!("{}, or add a node that it fits", ways.join(", or "))),
    )
}
