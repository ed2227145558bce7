//! Writes an episode of a workload's shortages up as an incident.

use super::Failure;
use crate::{
    changes,
    facts::Facts,
    incidents::{Draft, Symptom},
    prelude::*,
    tracker::Episode,
};

pub(super) fn write(episode: &Episode<Failure>, facts: &Facts, now: Timestamp) -> Draft {
    let Failure { verdict, status, .. } = episode.failures[episode.failures.len() - 1];
    let mut finding = verdict.finding.clone();
    let is_open = episode.closing().is_none();
    if let Some(workload) = &status.workload {
        // Going back needs no new pod only while those of the revision before still run.
        let can_be_undone =
            is_open && status.current < status.pods && status.ready >= status.wanted;
        changes::add_change(
            &mut finding,
            workload,
            status.change.as_ref(),
            episode.from,
            can_be_undone,
        );
    }
    let symptom = match finding.code {
        Code::PodsRefused => Symptom::PodsNotMade,
        Code::RunSkipped => Symptom::RunsSkipped,
        Code::JobFailed => Symptom::JobFailed,
        _ => Symptom::PodsLacking,
    };
    let mut draft = Draft::of_episode(episode, finding, symptom, now);
    let is_down = status.ready == 0 && status.wanted > 0 && status.run.is_none();
    draft.severity = if is_down { Severity::Critical } else { Severity::Warning };
    draft.failed_on.extend(verdict.node.clone());

    let incident = &mut draft.incident;
    if is_open {
        let believed_at = verdict.believed_at.min(now);
        incident.last_seen = Some(facts.still_failing_at(now).max(believed_at).max(episode.from));
    }
    incident.labels.clone_from(&status.labels);
    incident.kubernetes_said.extend(verdict.said.clone());
    incident.pods.extend(verdict.pod.clone());
    incident.nodes.extend(verdict.node.clone());
    incident.log.clone_from(&verdict.log);
    if status.run.is_none() {
        let impact = incident.impact.get_or_insert_default();
        (impact.replicas, impact.replicas_down) =
            (status.wanted, status.wanted.saturating_sub(status.ready));
        impact.notes.push(what_serves(status, is_open));
    }
    draft
}

fn what_serves(status: &WorkloadStatus, is_open: bool) -> String {
    let WorkloadStatus { wanted, pods, ready, current, .. } = *status;
    let is = match (is_open, ready == 1 || wanted == 1) {
        (true, true) => "is",
        (true, false) => "are",
        (false, true) => "was",
        (false, false) => "were",
    };
    let numbers = format!("{} of {} {is} ready", ready.min(wanted), count(wanted, "replica"));
    if current < pods && ready > current {
        format!(
            "{numbers}: pods of an earlier revision still {}.",
            if is_open { "serve" } else { "served" }
        )
    } else {
        format!("{numbers}.")
    }
}
