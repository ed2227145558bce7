//! The API server refuses what the workload's controller creates.

use super::Verdict;
use crate::{
    claims, families::workloads::shortage::Shortage, outdated, prelude::*, words::between,
};

/// A controller doubles its pause after each refusal.
const RETRIES: &str = "Its controller may take up to 17 minutes to try again. Any edit of the workload, such as kubectl rollout restart, makes it try at once; a rollout may need room for a spare pod.";
/// How the API server's own words begin.
const STARTS: [&str; 4] =
    ["admission webhook \"", "Internal error occurred: ", " is forbidden: ", " is invalid: "];

pub(super) fn explain(shortage: &Shortage) -> Option<Verdict> {
    let (status, began) = (shortage.status(), shortage.began());
    let is_behind = status.run.as_ref().is_some_and(|run| run.is_behind);
    if status.unmade() == 0 && !is_behind {
        return None;
    }
    // A refusal from just before the last pod was made says nothing of why that one is not ready.
    let may_wait_for_a_pod =
        status.ready < status.pods && (status.is_ordered || status.current < status.pods);
    let earliest = if may_wait_for_a_pod {
        began + times::KUBERNETES_PRECISION
    } else {
        began - times::EVIDENCE_DELAY
    };
    let all = shortage.facts.pods.failed_creations(shortage.workload).iter();
    let mut said = all.filter(|said| (earliest..=shortage.until).contains(&said.at));
    let (first, latest) = (said.clone().next(), said.next_back());
    // A Deployment's status says whether it is refused, but keeps the words of the first refusal.
    if shortage.workload.kind == "Deployment" && status.refusal.is_empty() {
        return None;
    }
    let words = latest
        .map(|said| &said.what.message)
        .or(Some(&status.refusal).filter(|it| !it.is_empty()))?;
    let in_status = shortage.statuses.iter().find(|status| !status.what.refusal.is_empty());
    let first_said = first.map(|said| said.what.first_time.unwrap_or(said.at).min(said.at));
    let since = in_status.map(|status| status.at).or(first_said)?.max(began);

    let what = if words.contains("Error creating job") {
        "Jobs"
    } else if words.starts_with("Failed to create new replica set") {
        "ReplicaSets"
    } else if words.contains("persistentvolumeclaims \"") {
        "claims"
    } else {
        "pods"
    };
    if let Some(finding) = declined(words, shortage) {
        let finding =
            finding.resting_on([first, latest].into_iter().flatten().map(|said| &said.id));
        return Some(Verdict::after(times::INSTALL, since, finding, words));
    }
    let (reason, why, mut fix) = read(words, shortage);
    if fix.kind == FixKind::Remedy && fix.risk.is_empty() {
        let then = match shortage.workload.kind.as_str() {
            _ if what == "Jobs" => Some("Its controller may take some minutes to try again."),
            "Job" | "CronJob" => outdated::after_an_edit(shortage.workload),
            _ => None,
        };
        fix = fixes::risking(then.unwrap_or(RETRIES), fix);
    }
    let summary = match STARTS.iter().any(|start| words.contains(start)) {
        true => format!("The API server refuses the {what} of {}{why}.", shortage.name()),
        false => format!("The controller of {} cannot create its {what}{why}.", shortage.name()),
    };
    let mut finding = Finding { reason, ..Finding::observed(Code::PodsRefused, summary).fix(fix) }
        .at(since, "its controller failed to create one")
        .resting_on([first, latest].into_iter().flatten().map(|said| &said.id))
        .resting_on(in_status.map(|status| &status.id));
    if reason == Some(Reason::WebhookFails) {
        finding.webhook = probelight_facts::failed_webhook(words).map(String::from);
    }
    // In a rollout, pods that are ending count against a quota until they are gone.
    let may_be_rollout = reason == Some(Reason::QuotaExceeded) && status.current < status.pods;
    let patience = if may_be_rollout { times::CONTROLLER_DELAY } else { times::INSTALL };
    Some(Verdict::after(patience, since, finding, words))
}

/// A StatefulSet's controller does not even ask for a pod whose claim is on its way out.
fn declined(words: &str, shortage: &Shortage) -> Option<Finding> {
    let name = between(words.strip_suffix(" is being deleted")?, "failed error: pvc ", " ")?;
    let claim = ObjectRef::new("PersistentVolumeClaim", &shortage.workload.namespace, name);
    let state = shortage.facts.workloads.unbound_claim(&claim, (shortage.began(), shortage.until));
    let (why, fix) = match state.map(|state| claims::explain(&state.what, &[])) {
        Some(claims::Unbound { why, fix, .. }) => (why, fix),
        None => (
            "was being deleted when it last tried".into(),
            next_step("if that claim is still there, read which finalizers hold it"),
        ),
    };
    let fix = Advice { risk: format!("{} {RETRIES}", fix.risk).trim_start().into(), ..fix };
    let summary = format!(
        "The controller of {} does not make a pod, because its PersistentVolumeClaim \"{name}\" {why}.",
        shortage.name()
    );
    let finding = Finding::observed(Code::PodsRefused, summary).because(Reason::ClaimUnbound);
    Some(finding.fix(fix).resting_on(state.map(|state| &state.id)))
}

type Reading = (Option<Reason>, String, Advice);

/// Each kind is known by how the API server's words begin, since a webhook's own words may quote any.
fn read(words: &str, shortage: &Shortage) -> Reading {
    let (name, namespace) = (shortage.name(), &shortage.workload.namespace);
    let found = STARTS.iter().filter_map(|start| Some((words.find(start)?, *start))).min();
    let Some((start, rest)) =
        found.map(|(at, start)| (start, words[at + start.len()..].trim_end_matches('.')))
    else {
        return not_known(words);
    };
    match start {
        "admission webhook \"" => {
            let (webhook, rest) = rest.split_once('"').unwrap_or_default();
            let because = rest
                .split_once("denied the request: ")
                .map_or(String::new(), |(_, why)| format!(": {why}"));
            denied(format!("webhook \"{webhook}\""), &because, &name)
        }
        "Internal error occurred: " => match probelight_facts::failed_webhook(rest) {
            Some(webhook) => (
                Some(Reason::WebhookFails),
                format!(", because its calls to webhook \"{webhook}\" fail"),
                next_step(format!(
                    "find why webhook \"{webhook}\" fails: probelight why webhook/{webhook}"
                )),
            ),
            None => not_known(rest),
        },
        " is invalid: " => invalid(rest, shortage.workload),
        _ => quota(rest, shortage)
            .or_else(|| forbidden(rest, &name, namespace))
            .unwrap_or_else(|| not_known(rest)),
    }
}

/// The API server has taken the template, so what is wrong was added by a controller or by admission.
fn invalid(words: &str, workload: &ObjectRef) -> Reading {
    // The label of a pod's revision is this name, a dash and up to ten characters.
    const LONGEST_STATEFUL_SET_NAME: usize = 52;
    let name = object(workload);
    let (why, fix) = if workload.kind == "StatefulSet"
        && workload.name.len() > LONGEST_STATEFUL_SET_NAME
        && words.contains("must be no more than 63")
    {
        (
            format!(
                ": its name has {} characters, which makes a label of its pods longer than 63",
                workload.name.len()
            ),
            fixes::risking(
                "Any claims from its volumeClaimTemplates get new names too.",
                remedy(format!(
                    "make the StatefulSet again with a name of at most {LONGEST_STATEFUL_SET_NAME} characters"
                )),
            ),
        )
    } else if words.contains(".resources.requests: ")
        && words.contains("must be less than or equal to ")
    {
        (
            format!(
                ": {words}. That limit is not in its template, so it is the default of a LimitRange of namespace {}, or a webhook's",
                workload.namespace
            ),
            remedy(format!("set a limit in {name} that is at least its request")),
        )
    } else {
        (
            format!(": {words}"),
            next_step(format!(
                "look for that field in {name}; a value that is not in its template comes from its controller, a LimitRange or a mutating webhook"
            )),
        )
    };
    (Some(Reason::InvalidPod), format!(" as not valid{why}"), fix)
}

fn not_known(words: &str) -> Reading {
    (None, words::saying("it", words), next_step("mend what that error names"))
}

fn denied(by: String, because: &str, name: &str) -> Reading {
    let fix = remedy(match because.contains("no params found for policy binding") {
        true => format!(
            "create the object that the paramRef of the binding of {by} names, or correct that paramRef"
        ),
        false => format!(
            "meet what {by} demands, in {name} or wherever its words point, or have it exempted"
        ),
    });
    (Some(Reason::Denied), format!(", because {by} denies them{because}"), fix)
}

fn quota(words: &str, shortage: &Shortage) -> Option<Reading> {
    let (name, status) = (shortage.name(), shortage.status());
    if let Some((quota, unset)) =
        words.strip_prefix("failed quota: ").and_then(|rest| rest.split_once(": must specify "))
    {
        let fields = list(unset.split("; ").map(|field| field.replace(" for: ", " of container ")));
        return Some((
            Some(Reason::ResourcesRequired),
            format!(
                ": ResourceQuota \"{quota}\" demands {fields}, which its template does not set"
            ),
            remedy(format!(
                "set those in {name}, or give the namespace a LimitRange with defaults"
            )),
        ));
    }
    let (quota, amounts) = words.strip_prefix("exceeded quota: ")?.split_once(", requested: ")?;
    let (asked, amounts) = amounts.split_once(", used: ")?;
    let (used, limits) = amounts.split_once(", limited: ")?;
    let of = |amounts: &'_ str, resource: &str| {
        let mut pairs = amounts.split(',').filter_map(|pair| pair.split_once('='));
        pairs.find(|(name, _)| *name == resource).map(|(_, amount)| amount.to_owned())
    };
    let each = asked.split(',').filter_map(|pair| {
        let (resource, more) = pair.split_once('=')?;
        Some(format!(
            "{resource} ({} of {} used, and it needs {more} more)",
            of(used, resource)?,
            of(limits, resource)?
        ))
    });
    let is_of_sets = asked.starts_with("count/replicasets.apps=");
    let mut fix = match asked.starts_with("count/jobs.batch=") {
        true => format!(
            "raise ResourceQuota \"{quota}\", or delete Jobs that have ended, which count too; ttlSecondsAfterFinished does that for you"
        ),
        false if is_of_sets => format!(
            "raise ResourceQuota \"{quota}\", or delete old ReplicaSets that have no pods, which count too; revisionHistoryLimit does that for you"
        ),
        false if asked.starts_with("pods=") && !asked.contains(',') => {
            format!("raise ResourceQuota \"{quota}\", or end other pods")
        }
        false => {
            format!("raise ResourceQuota \"{quota}\", free some of it, or let {name} ask for less")
        }
    };
    if status.current < status.pods && shortage.workload.kind == "Deployment" && !is_of_sets {
        fix += "; with maxSurge: 0 and maxUnavailable: 1, a rollout needs no room for a spare pod";
    }
    Some((
        Some(Reason::QuotaExceeded),
        format!(": ResourceQuota \"{quota}\" has no room in {}", list(each)),
        remedy(fix),
    ))
}

fn forbidden(words: &str, name: &str, namespace: &str) -> Option<Reading> {
    if let Some((level, broken)) =
        words.strip_prefix("violates PodSecurity ").and_then(|rest| rest.split_once(": "))
    {
        return Some((
            Some(Reason::PodSecurity),
            format!(
                ": they break the Pod Security level {level} that namespace {namespace} enforces, by {}",
                list(outside_brackets(broken))
            ),
            remedy(format!(
                "make the changes in {name} that the API server lists, or lower the label pod-security.kubernetes.io/enforce of the namespace"
            )),
        ));
    }
    if let Some(policy) =
        words.strip_prefix("ValidatingAdmissionPolicy '").and_then(|rest| rest.split('\'').next())
    {
        let because = words
            .split_once("denied request: ")
            .map_or(String::new(), |(_, why)| format!(": {why}"));
        return Some(denied(format!("ValidatingAdmissionPolicy \"{policy}\""), &because, name));
    }
    let limits = words.trim_start_matches('[').trim_end_matches(']');
    let is_range = limits.starts_with("maximum ") || limits.starts_with("minimum ");
    if is_range && limits.contains(" usage per ")
        || limits.contains(" max limit to request ratio per ")
    {
        return Some((
            Some(Reason::LimitRange),
            format!(": they break a LimitRange of namespace {namespace}, by which the {limits}"),
            remedy(format!(
                "bring the requests and limits of {name} within that LimitRange, or widen it"
            )),
        ));
    }
    let (kind, missing) = if words.starts_with("error looking up service account ") {
        ("ServiceAccount", between(words, "serviceaccount \"", "\" not found")?)
    } else if words.starts_with("no PriorityClass with name ") {
        ("PriorityClass", between(words, "with name ", " was found")?)
    } else {
        (
            "RuntimeClass",
            between(words.strip_prefix("pod rejected: ")?, "RuntimeClass \"", "\" not found")?,
        )
    };
    words.ends_with(" found").then(|| {
        (
            Some(Reason::ObjectMissing),
            format!(": they name {kind} \"{missing}\", which does not exist"),
            remedy(format!("create {kind} \"{missing}\", or correct its name in {name}")),
        )
    })
}

/// The checks in "privileged (container "app" must not ...), hostPath volumes (volume "a")".
fn outside_brackets(words: &str) -> impl Iterator<Item = &str> {
    words.split("), ").filter_map(|check| Some(check.split_once(" (")?.0))
}
