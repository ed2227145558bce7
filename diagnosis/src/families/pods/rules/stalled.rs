//! A step of the pod's start neither ends nor fails. The kubelet updates a pod's status only between
//! its rounds of work on that pod, so the status says "ContainerCreating" all the while.

use super::{PodWait, Verdict};
use crate::prelude::*;

/// The kubelet's latest word is that it began a pull, or started a container that has a postStart hook.
/// It drops some Events of a container that restarts, so those that `ran` before are not judged.
pub(super) fn step(wait: &PodWait, ran: &[Box<str>]) -> Option<Verdict> {
    // A container's steps may all fall into one second, so those are put in the kubelet's order.
    let order = |container: &str, reason: &str| {
        let place = wait.pod.containers.iter().position(|spec| spec.name == container);
        (
            place,
            ["Pulling", "Pulled", "Started"].iter().position(|step| *step == reason).unwrap_or(3),
        )
    };
    let last =
        wait.said.iter().max_by_key(|it| (it.at.seconds, order(&it.what.0, &it.what.1.reason)))?;
    let (name, said) = &last.what;
    let (spec, place) = (
        wait.pod.container(name).filter(|_| !ran.iter().any(|it| **it == **name))?,
        patch::place(wait.pod, name),
    );
    let (reason, patience, summary, fix) = match said.reason.as_str() {
        "Pulling" => (
            Reason::PullRunning,
            times::LONGEST_START,
            format!("The pull of image {} for container \"{name}\" has not ended.", spec.image),
            format!(
                "check the size of that image, and how fast node {} gets it; by default a kubelet pulls one image at a time, so it may wait behind another pod's",
                wait.pod.node
            ),
        ),
        "Started" if spec.has_post_start => {
            let all = wait.pod.containers.iter();
            let later: Vec<_> = all.skip_while(|it| it.name != *name).skip(1).collect();
            let held = match list(later.iter().map(|it| format!("\"{}\"", it.name))) {
                none if none.is_empty() => none,
                names => format!(", and does not start container {names}"),
            };
            let order = if later.is_empty() {
                ""
            } else {
                "; if that is a later container, list that one first"
            };
            (
                Reason::PostStartRunning,
                times::SLOW_START,
                format!(
                    "Container \"{name}\" has started, and its postStart hook has not ended. Until it does, the kubelet shows the container as waiting{held}."
                ),
                format!(
                    "find what the postStart hook of {place} waits for; it has no timeout{order}"
                ),
            )
        }
        _ => return None,
    };
    let finding =
        Finding::inferred(Code::StartStalled, summary).because(reason).fix(next_step(fix));
    let verdict = Verdict::after(patience, last.at, finding.resting_on([&last.id]), &said.message);
    Some(Verdict { container: name.clone(), ..verdict })
}

/// Many kubelets mount such a claim once, and then wait for the second volume with no Event.
pub(super) fn doubled_claim(wait: &PodWait, claim: &str) -> Option<Verdict> {
    if wait.said.iter().any(|said| said.what.1.reason != "SuccessfulAttachVolume") {
        return None;
    }
    let summary = format!(
        "Two volumes of the pod name PersistentVolumeClaim \"{claim}\". The kubelet mounts it once, and waits for ever for the other."
    );
    let fix = remedy(format!(
        "give {} one volume for that claim, and mount that volume at both paths",
        wait.owner()
    ));
    let finding =
        Finding::inferred(Code::StartStalled, summary).because(Reason::ClaimNamedTwice).fix(fix);
    Some(Verdict::after(times::CONTROLLER_DELAY, wait.run[0].at, finding, ""))
}
