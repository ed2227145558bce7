//! A CronJob skips its runs, or Kubernetes gives up on a Job.

use super::{Verdict, unexplained::failing_until};
use crate::{
    families::workloads::shortage::Shortage,
    incidents::Draft,
    prelude::*,
    rules::{dependency, log_line},
};

pub(super) fn skipped(shortage: &Shortage) -> Option<Verdict> {
    let run = shortage.status().run.as_ref().filter(|run| run.is_behind)?;
    let is_behind =
        |status: &&Fact<WorkloadStatus>| status.what.run.iter().any(|run| run.is_behind);
    let since = shortage.statuses.iter().find(is_behind)?.at;
    let all = shortage.facts.workloads.said(shortage.workload).iter();
    let said = all
        .filter(|said| said.what.reason != "FailedCreate")
        .rfind(|said| said.at <= shortage.until);
    let (words, name) = (said.map_or("", |said| &said.what.message), shortage.name());
    if said.is_some_and(|said| said.what.reason == "MissSchedule") {
        let finding = Finding::observed(Code::RunSkipped, format!("A run of {name} was not started within its startingDeadlineSeconds, and so was left out."))
            .because(Reason::DeadlineExceeded)
            .fix(next_step(format!("raise startingDeadlineSeconds of {name}; the controller needs about ten seconds, and more after it was down or a run was late")))
            .resting_on(said.map(|said| &said.id));
        return Some(Verdict::after(times::CONTROLLER_DELAY, since, finding, words));
    }
    let (job, started) = (&run.job, run.start_time.filter(|_| run.is_active)?);
    let summary = format!(
        "The runs of {name} are skipped: Job {job} has not ended, and its concurrencyPolicy is Forbid."
    );
    let delete = fixes::kubectl(
        remedy(format!(
            "delete Job {job}, so that the next run starts, with the present jobTemplate"
        )),
        &["-n", &shortage.workload.namespace, "delete", &format!("job/{job}")],
    );
    let finding = Finding::observed(Code::RunSkipped, summary)
        .because(Reason::RunStillActive)
        .fix(next_step(format!(
            "find why Job {job} does not end; with activeDeadlineSeconds in its jobTemplate, a run that hangs is ended for you"
        )))
        .at(started, format!("Job {job} started"))
        .at(since, "a run was first skipped")
        .facts(run.usual_length.map(|usual| format!("its completed runs took {usual} at most")))
        .resting_on(said.map(|said| &said.id));
    let risk = "The work of that run is cut off, and the next run may hang in the same way.";
    let finding = Finding {
        mitigation: shortage.after.is_none().then(|| fixes::risking(risk, delete)),
        ..finding
    };
    // Forbid is there to let a run outlast the next one's time now and then.
    let believed_at = match run.usual_length {
        Some(usual) => (since + times::INSTALL).max(started + usual + usual),
        None => since + times::CONTROLLER_DELAY,
    };
    let mut verdict =
        Verdict { believed_at, ..Verdict::after(Duration::ZERO, since, finding, words) };
    add_what_it_waits_for(&mut verdict, shortage, started);
    Some(verdict)
}

fn add_what_it_waits_for(verdict: &mut Verdict, shortage: &Shortage, started: Timestamp) {
    let (finding, span) = (&mut verdict.finding, started..=shortage.until);
    let is_of_a_pod = |cause: &Draft| {
        cause.code != Code::RunSkipped
            && cause.incident.closed.is_none_or(|closed| closed >= shortage.until)
    };
    if let Some(cause) = shortage.incidents.cause_that(
        &[shortage.workload],
        (verdict.since, shortage.until),
        is_of_a_pod,
    ) {
        finding.caused_by = cause.id().into();
        finding.fix = Some(next_step(format!(
            "mend what holds that Job's pod up first: see incident {}",
            cause.id()
        )));
        return;
    }
    let half_done = shortage.facts.workloads.half_done(shortage.workload).iter();
    if let Some(half) = half_done.rev().find(|half| span.contains(&half.at)) {
        finding.remark(half.what.describe());
        finding.fix = Some(next_step(half.what.advice()));
        finding.event_ids.push(half.id.clone());
        return;
    }
    let peers = &shortage.facts.peers;
    if let Some(reading) =
        peers.waits(shortage.workload).iter().rfind(|reading| span.contains(&reading.at))
    {
        let awaited = reading.what.waits.iter().filter_map(|wait| wait.peer.as_ref());
        finding.remark(text![
            "That run waits for a reply from ",
            Text::list(awaited.map(dependency::name)),
            "."
        ]);
        finding.event_ids.push(reading.id.clone());
    }
    if let Some(tail) = peers.logs(shortage.workload).iter().rfind(|tail| span.contains(&tail.at)) {
        let pod = tail.what.pod.clone().unwrap_or_default();
        let last = log_line::recent_tail(&tail.what).last().map(String::as_str);
        verdict.log = Some(log_line::excerpt(tail.what.lines.clone(), last, &pod.name));
        (verdict.pod, verdict.node) = (Some(pod.name), Some(pod.node));
        finding.event_ids.push(tail.id.clone());
    }
}

pub(super) fn failed(shortage: &Shortage) -> Option<Verdict> {
    let status = shortage.status();
    let run = status.run.as_ref().filter(|_| !status.failure_reason.is_empty())?;
    let (job, name, at) = (&run.job, shortage.name(), shortage.began());
    let is_late = status.failure_reason == "DeadlineExceeded";
    // A pod that failed early in a run does not explain why the run was still going on at its deadline.
    let earliest = if is_late { at - times::LONGEST_STOP } else { run.start_time.unwrap_or(at) };
    if failing_until(shortage).is_some_and(|end| end >= earliest) {
        return None;
    }
    let finding = if is_late {
        let summary = format!(
            "Job {job} had not completed within its activeDeadlineSeconds of {}, so Kubernetes ended it.",
            run.deadline_seconds
        );
        Finding::observed(Code::JobFailed, summary)
            .because(Reason::DeadlineExceeded)
            .fix(next_step(format!("if its work takes longer, raise activeDeadlineSeconds of {name} and run it again; otherwise find what it waited for")))
    } else {
        Finding::observed(Code::JobFailed, format!("Kubernetes has given up on Job {job}. How its pods failed was not seen."))
            .fix(next_step(format!("run {name} again with restartPolicy: Never, which keeps the pods that fail and their logs")))
    };
    let mut finding = finding.at(at, format!("Job {job} failed"));
    finding
        .evidence
        .extend(run.start_time.map(|start| words::at(start, format!("Job {job} started"))));
    // The report of its last pod's end may still be on its way.
    let patience = if shortage.facts.is_snapshot { Duration::ZERO } else { times::HEARTBEAT };
    Some(Verdict::after(
        patience,
        at,
        finding,
        &format!("{}: {}", status.failure_reason, status.failure_message),
    ))
}
