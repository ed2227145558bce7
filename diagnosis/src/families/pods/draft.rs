//! Writes an episode of a workload's pods up as an incident.

use std::collections::BTreeSet;

use super::failure::PodFailure;
use crate::{
    admission, changes,
    facts::Facts,
    incidents::{Draft, Symptom},
    ordered_start, outdated,
    prelude::*,
    reach::{self, Reach},
    tracker::{Episode, MOST_NAMED, names},
};

const MOST_GAPS: usize = 8;

pub(super) fn write(
    episode: &Episode<PodFailure>,
    on: &Subject,
    facts: &Facts,
    now: Timestamp,
) -> Draft {
    let (failures, closing) = (&episode.failures, episode.closing());
    let rank = |failure: &&&PodFailure| {
        (failure.end().is_none(), failure.verdict.finding.reason.is_some(), failure.outage.from)
    };
    let exemplar = failures.iter().max_by_key(rank).unwrap_or(&failures[0]);
    let pod = exemplar.pod.unpack();

    let latest_few = failures.iter().rev().take(MOST_NAMED);
    let their_events = latest_few.flat_map(|failure| &failure.verdict.finding.event_ids);
    let mut finding = exemplar.verdict.finding.clone().resting_on(their_events);
    let mut seen = BTreeSet::new();
    finding.event_ids.retain(|id| seen.insert(id.clone()));
    let until = closing.as_ref().map_or(now, |closing| closing.confirmed_at);
    for gap in facts.nodes.gaps([], episode.from, until).into_iter().take(MOST_GAPS) {
        finding.blind_spots.push(gap.text.into());
        finding.event_ids.push(gap.event_id);
    }
    let symptom = match episode.cause.code {
        code @ (Code::Evicted | Code::Preempted | Code::PodRejected) => {
            Symptom::PodsRemoved(failures.len(), code)
        }
        _ => Symptom::NotStarted,
    };
    let can_be_undone = symptom == Symptom::NotStarted
        && episode.closed(now).is_none()
        && !facts.workloads.has_moved_on_from(&pod);
    changes::add_change(
        &mut finding,
        &patch::owner(&pod),
        pod.change.as_ref(),
        episode.from,
        can_be_undone,
    );
    admission::add_changes(&mut finding, &pod, &exemplar.verdict.container, facts);
    if symptom == Symptom::NotStarted {
        let (log, span) = (exemplar.verdict.log.as_ref(), (episode.from, episode.last_seen));
        ordered_start::add_hold_up(&mut finding, (&pod, log), span, closing.is_none(), facts);
        if closing.is_none() {
            outdated::add_stale_pod(&mut finding, &pod, facts);
        }
    }
    let failing = failures.iter().filter(|failure| failure.end().is_none());
    finding.fix = (finding.fix.take())
        .map(|fix| with_what_must_follow(fix, &pod, &names(failing.map(|failure| &failure.node))));
    let mut draft = Draft::of_episode(episode, finding, symptom, now);

    let period = draft.periods().pop().unwrap_or_default();
    let latest = episode.failures_in(&period);
    let nodes = names(latest.iter().map(|failure| &failure.node));
    let incident = &mut draft.incident;
    if closing.is_none() {
        let minute = facts.still_failing_at(now);
        let believed = failures.iter().filter_map(|failure| failure.believed_at);
        incident.last_seen = Some(believed.fold(minute, Timestamp::max).max(episode.from));
    }
    incident.pods = names(failures.iter().map(|failure| &failure.name));
    incident.nodes = names(failures.iter().map(|failure| &failure.node));
    incident.labels.clone_from(&pod.labels);
    incident.kubernetes_said.extend(exemplar.verdict.said.clone());
    incident.log.clone_from(&exemplar.verdict.log);
    if let [node] = &nodes[..]
        && (draft.code.is(Trait::MayBeOfNode) || draft.reason == Some(Reason::Pressure))
    {
        draft.shares = Some(subject::named("Node", node));
    }
    // Pods that were replaced meanwhile, or that got on, are not down any more.
    let end = closing.map_or(now, |closing| closing.at - Duration::from_nanos(1));
    let failing = episode.most_down(&period, now, |failure| failure.covers(end)).max(1);
    let stand_ins = exemplar.ready_siblings;
    let reach = Reach { failing, pods: latest.len(), nodes, replicas: pod.replicas, stand_ins };
    reach::add(&mut draft, on, reach, facts);
    draft
}

/// A rule words its fix for one pod. `nodes` are those of all the pods that still fail so.
fn with_what_must_follow(mut fix: Advice, pod: &Pod, nodes: &[String]) -> Advice {
    let owner = patch::owner(pod);
    if nodes.len() > 1 && fix.summary.mentions(&format!("node {}", pod.node)) {
        fix.summary
            .push(format!("; its pods fail so on the nodes {}, and each needs that", list(nodes)));
    }
    let is_edit = fix.command.is_empty() && fix.summary.mentions(&object(&owner));
    match outdated::after_an_edit(&owner).filter(|_| is_edit && !pod.is_static) {
        Some(then) => fixes::risking(then, fix),
        None => fix,
    }
}
