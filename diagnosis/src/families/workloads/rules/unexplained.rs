//! Nothing refuses the workload's pods, and none of them has a failure that says why they are lacking.

use super::Verdict;
use crate::{families::workloads::shortage::Shortage, prelude::*};

/// A StatefulSet's pod cannot be made while the old one of that name exists.
pub(super) fn pod_not_gone(shortage: &Shortage) -> Option<Verdict> {
    let then = shortage.last_moment();
    let ending = shortage.facts.workloads.ending_pods(shortage.workload, then);
    let Fact { id, what: pod, .. } =
        ending.filter(|pod| pod.what.due < then).min_by_key(|pod| pod.what.due)?;
    let (name, namespace, node) = (&pod.name, &shortage.workload.namespace, &pod.node);
    let (why, fix) = if pod.finalizers.is_empty() {
        (
            format!("the kubelet of node {node} has not reported its containers as stopped"),
            next_step(format!(
                "check the kubelet of node {node}; force the deletion only once that pod surely does not run"
            )),
        )
    } else {
        let finalizers = list(&pod.finalizers);
        let remove = fixes::kubectl(
            remedy(format!(
                "start the controller behind {finalizers} or, if that is gone for good, remove the finalizers"
            )),
            &[
                "-n",
                namespace,
                "patch",
                &format!("pod/{name}"),
                "--type=merge",
                "-p",
                r#"{"metadata":{"finalizers":null}}"#,
            ],
        );
        (
            format!("it has the finalizer {finalizers}"),
            fixes::risking("What the finalizer was to clean up stays behind.", remove),
        )
    };
    let summary = format!(
        "Pod {name} of {} cannot be made again, because the old one is still being deleted: {why}.",
        shortage.name()
    );
    let finding = Finding::observed(Code::PodsLacking, summary)
        .because(Reason::PodNotGone)
        .fix(fix)
        .at(pod.due, "its grace period ended")
        .resting_on([id]);
    let verdict = Verdict::after(times::INSTALL, pod.due.max(shortage.began()), finding, "");
    Some(Verdict { pod: Some(name.clone()), node: Some(node.clone()), ..verdict })
}

/// Until when, in this shortage, another family's incident tells of the workload.
pub(super) fn failing_until(shortage: &Shortage) -> Option<Timestamp> {
    let periods = shortage.incidents.periods_on(shortage.workload, |draft| {
        !matches!(draft.code, Code::PodsLacking | Code::JobFailed | Code::ClientsNotServed)
    });
    let begun = periods
        .into_iter()
        .filter(|period| period.start <= Some(shortage.until + times::PROBE_DELAY));
    begun.map(|period| period.end.unwrap_or(shortage.until)).max()
}

pub(super) fn lacking(shortage: &Shortage) -> Option<Verdict> {
    let (status, name) = (shortage.status(), shortage.name());
    let WorkloadStatus { wanted, pods, ready, current, .. } = *status;
    if status.unmade() == 0 && ready >= wanted {
        return None;
    }
    let since = failing_until(shortage).map_or(shortage.began(), |end| end.max(shortage.began()));
    let kubectl = |fix, verb: &[&str]| {
        fixes::kubectl(fix, &[&["-n", &shortage.workload.namespace], verb, &[&name]].concat())
    };
    let lacks = |why: String| Finding::observed(Code::PodsLacking, why);
    let has_had_pods = pods > 0 || status.run.as_ref().is_some_and(|run| run.has_had_pods);
    let (patience, finding) = if status.is_paused && pods == 0 {
        let finding = lacks(format!("No pod of {name} is made, because it is paused."))
            .because(Reason::Paused);
        (
            times::CONTROLLER_DELAY,
            finding.fix(kubectl(remedy(format!("resume {name}")), &["rollout", "resume"])),
        )
    } else if status.is_unobserved && status.unmade() > 0 {
        let finding = lacks(format!(
            "The controller of {name} has not acted on its latest spec, so {} not been made.",
            match status.unmade() {
                1 => "1 pod has".into(),
                many => format!("{many} pods have"),
            }
        ));
        let fix = next_step("check that kube-controller-manager runs, and read its log");
        (times::SLOW_START, finding.because(Reason::ControllerSilent).fix(fix))
    } else if let Some(Fact { id, what: (_, gates), .. }) =
        shortage.facts.workloads.unmet_gates(shortage.workload, shortage.last_moment())
    {
        let gates = list(gates);
        let finding = lacks(format!(
            "A pod of {name} is not ready though its containers are: its readiness gate {gates} is not true."
        ));
        let fix = next_step(format!(
            "find the controller that should set {gates}, such as a load balancer's, and read its log; if there is none, remove readinessGates from {name}"
        ));
        // A load balancer needs several checks, half a minute apart, before it counts a pod as well.
        let patience = if status.failure_reason.is_empty() {
            times::BUSY_START
        } else {
            times::CONTROLLER_DELAY
        };
        (patience, finding.because(Reason::ReadinessGate).fix(fix).resting_on([id]))
    } else {
        let state = match current < pods {
            true => format!(
                "The rollout of {name} has stopped at {current} of {}",
                count(wanted, "new pod")
            ),
            false => format!(
                "Of the {} that it wants, {name} has made {pods}, with {ready} ready",
                count(wanted, "pod")
            ),
        };
        let finding = Finding::new(
            Code::PodsLacking,
            Confidence::Unknown,
            format!("{state}. Why is not known."),
        );
        let patience = match status.failure_reason.is_empty() {
            false => times::CONTROLLER_DELAY,
            true if has_had_pods => times::LONGEST_START,
            true => times::SLOW_START,
        };
        (
            patience,
            finding
                .fix(kubectl(next_step("read its Events, and those of its pods"), &["describe"])),
        )
    };
    let mut verdict = Verdict::after(patience, since, finding, &status.failure_message);
    // Kubernetes' own deadline may pass long after the shortage began.
    if let Some(given_up) =
        shortage.statuses.iter().find(|status| !status.what.failure_reason.is_empty())
    {
        verdict.believed_at =
            verdict.believed_at.max(given_up.at.min(since + times::LONGEST_START));
    }
    Some(verdict)
}
