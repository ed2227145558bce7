//! The webhook blocks what its own backend needs in order to run.

use crate::{
    families::hooks::{
        advice::exempt_own,
        view::{self, View},
    },
    hook_scope::{self, is_admission},
    prelude::*,
};

const LONGEST_CYCLE: usize = 8;

/// A workload, and the Event which says that it could not create a pod.
pub(super) type Stuck<'a> = (&'a ObjectRef, &'a Fact<KubernetesEvent>);

/// The webhook's Service that keeps one of this subject's workloads from making pods.
fn blocker<'a>(
    view: &View<'a>,
    of: &Subject,
    from: Timestamp,
    to: Timestamp,
) -> Option<(Subject, &'a str, Stuck<'a>)> {
    let target = view.facts.targets.get(of)?;
    // While a pod exists, it may yet come up and let the others in.
    let had_no_pod = |failure: &&Fact<KubernetesEvent>| {
        let then = target
            .states
            .iter()
            .rfind(|state| state.at <= failure.at + times::KUBERNETES_PRECISION);
        then.is_none_or(|state| !state.what.workloads.iter().any(|workload| workload.has_pods))
    };
    let workloads = target.workloads(from, to);
    workloads.into_iter().find_map(|workload| {
        let failures = view.facts.pods.failed_creations(workload).iter().rev().filter(had_no_pod);
        failures
            .filter(|failure| failure.at >= from - times::KUBERNETES_PRECISION && failure.at <= to)
            .find_map(|failure| {
                let KubernetesEvent { message, webhook, .. } = &failure.what;
                let mut subjects = view.facts.hooks.subjects_named(webhook).into_iter();
                Some((
                    subjects.find(|subject| view::blames(message, subject))?,
                    webhook.as_str(),
                    (workload, failure),
                ))
            })
    })
}

pub(super) fn of_pods(view: &View, from: Timestamp, to: Timestamp) -> Option<Finding> {
    let mut cycle = vec![blocker(view, view.subject, from, to)?];
    while let Some((next, ..)) = cycle.last().filter(|(next, ..)| next != view.subject) {
        let link = blocker(view, next, from, to).filter(|_| cycle.len() < LONGEST_CYCLE)?;
        cycle.push(link);
    }
    let (blocking, webhook, (workload, failure)) = &cycle[0];
    let summary = if cycle.len() == 1 {
        format!(
            "Webhook \"{webhook}\" must admit the pods of {}, but those pods are what serves it. \
             With none running, none can be created.",
            object(workload)
        )
        .into()
    } else {
        let links = cycle.iter().map(|(service, _, (workload, _))| {
            let service = subject::object(service);
            text!["the pods of ", *workload, " wait for ", &service]
        });
        text!["Webhooks that have no pods block each other's: ", Text::list(links), "."]
    };
    let hooks = view
        .facts
        .hooks
        .hooks_named(webhook)
        .filter_map(|versions| versions.iter().rfind(|v| !v.what.deleted));
    let hooks: Vec<_> = hooks.filter(|hook| subject::of_hook(&hook.what) == *blocking).collect();
    let finding = Finding::observed(Code::WebhookDeadlock, summary)
        .fix(exempt_own(&hooks, &workload.namespace, Some("pods")))
        .at(failure.at, format!("{} could not create a pod", object(workload)));
    let states = cycle.iter().filter_map(|(service, ..)| {
        view.facts.targets.get(service)?.states.iter().rfind(|state| state.at <= to)
    });
    let ids =
        cycle.iter().map(|(.., (_, failure))| &failure.id).chain(states.map(|state| &state.id));
    Some(finding.resting_on(ids.chain(hooks.iter().map(|hook| &hook.id))))
}

/// The backend has pods, and they need an object that only they could admit.
pub(super) fn of_other_objects(view: &View, from: Timestamp, to: Timestamp) -> Option<Finding> {
    let cause = view.backend_incident(&view.target.workloads(from, to), from, to)?;
    let mut hooks = view.hooks_during(from, to);
    hooks.retain(|hook| is_admission(&hook.what) && !hook.what.fails_open);
    let workload = object(&subject::object(&cause.subject()));
    let (resource, summary) = match cause.draft().reason {
        Some(reason @ (Reason::SecretMissing | Reason::ConfigMapMissing)) => {
            let resource = if reason == Reason::SecretMissing { "secrets" } else { "configmaps" };
            // A selector or a condition may exempt an object that does not exist yet.
            hooks.retain(|Fact { what: hook, .. }| {
                hook.covers_own_namespace
                    && hook.object_selector.is_empty()
                    && !hook.has_match_conditions
                    && hook_scope::guards_new(hook, resource)
            });
            let name = &hooks.first()?.what.name;
            let summary = format!(
                "The pods of {workload} wait for an object that cannot be created without them: \
                 webhook \"{name}\", which they serve, must admit {resource} in their namespace."
            );
            (Some(resource), summary)
        }
        _ => {
            let error = &cause
                .draft()
                .incident
                .log
                .as_ref()
                .filter(|_| cause.draft().code == Code::AppExited)?
                .key_line;
            let name = probelight_facts::failed_webhook(error)
                .filter(|_| view::blames(error, view.subject))?;
            hooks.iter().find(|hook| hook.what.name == name)?;
            let summary = format!(
                "The pods of {workload} exit because a request of theirs needs its own webhook, \
                 \"{name}\", which has no backend until they run."
            );
            (None, summary)
        }
    };
    let finding = Finding::inferred(Code::WebhookDeadlock, summary).fix(exempt_own(
        &hooks,
        &view.subject.namespace,
        resource,
    ));
    Some(Finding {
        caused_by: cause.id().into(),
        ..finding.resting_on(hooks.iter().map(|hook| &hook.id))
    })
}
