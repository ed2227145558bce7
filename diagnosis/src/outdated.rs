//! Some controllers leave a failing pod as it is when their template is mended.

use crate::{facts::Facts, prelude::*};

/// For a pod that still fails, if its workload's template has changed since it was made.
pub(crate) fn add_stale_pod(finding: &mut Finding, pod: &Pod, facts: &Facts) {
    let owner = patch::owner(pod);
    let Some(Fact { id, what: status, .. }) = facts.workloads.statuses(&owner).last() else {
        return;
    };
    let WorkloadStatus { pods, current, revision, is_unobserved, is_ordered, run, .. } = status;
    let is_its_run = |run: &&JobRun| run.is_active && pod.name.starts_with(&run.job);
    let (kind, name, why) = if let Some(run) =
        run.as_ref().filter(is_its_run).filter(|run| run.is_outdated)
    {
        let job = &run.job;
        (
            "job",
            job,
            format!("Job {job} keeps an earlier template: {} has another now.", object(&owner)),
        )
    // Under Parallel the controller replaces a pod that is not ready by itself, in its turn.
    } else if *is_ordered
        && !is_unobserved
        && current < pods
        && pod.revision().is_some_and(|own| own != revision)
    {
        let name = &pod.name;
        (
            "pod",
            name,
            format!(
                "Pod {name} is of an earlier revision. A StatefulSet's rollout waits for a pod that is not ready, so this one does not get the latest template."
            ),
        )
    } else {
        return;
    };
    finding.remark(why);
    finding.fix = Some(fixes::kubectl(
        next_step(format!(
            "if the latest template mends this, delete {kind} {name}, so that a new one is made"
        )),
        &["-n", &pod.namespace, "delete", &format!("{kind}/{name}")],
    ));
    finding.mitigation = None;
    finding.event_ids.push(id.clone());
}

/// What must follow an edit of this workload, before the edit reaches a pod that is stuck.
pub(crate) fn after_an_edit(owner: &ObjectRef) -> Option<&'static str> {
    Some(match owner.kind.as_str() {
        "Job" => {
            "A Job's template cannot be edited: to change it, delete the Job and make it again."
        }
        "Pod" => "Little of a pod can be edited: to change it, delete it and make it again.",
        "CronJob" => {
            "If you edit the CronJob, only new Jobs get that, so delete the Job that is stuck too."
        }
        "StatefulSet" => {
            "After an edit of the StatefulSet, delete the pod that is stuck: its rollout waits for that."
        }
        _ => return None,
    })
}
