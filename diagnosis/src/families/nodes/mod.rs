//! Nodes that are not ready, or under pressure.

mod failure;
#[cfg(test)]
mod tests;

use self::failure::NodeFailure;
use super::Family;
use crate::{
    facts::{Facts, nodes::KEPT_STATES, targets::ready_endpoints},
    incidents::{Draft, Drafts, Incidents, Symptom},
    prelude::*,
    timers::{AT_ONCE, Timers},
    tracker::{self, Episode, MOST_NAMED},
    window::REPLAY_WINDOW,
};

#[derive(Default)]
pub(crate) struct Nodes {
    timers: Timers<Subject>,
}

impl Family for Nodes {
    fn due(&mut self, facts: &Facts, now: Timestamp) -> Vec<Subject> {
        for node in facts.news.conditions.union(&facts.news.nodes).filter(|it| !it.is_empty()) {
            self.timers.set(&subject::named("Node", node), AT_ONCE);
        }
        self.timers.due(now)
    }

    fn draft(&mut self, on: &Subject, facts: &mut Facts, _: &Incidents, now: Timestamp) -> Drafts {
        let states = facts.nodes.states(&on.name);
        let mut failures = failure::find(&on.name, facts, now);
        let forget_at =
            states.last().filter(|last| last.what.deleted).map(|last| last.at + REPLAY_WINDOW);
        let next = failures.last().and_then(|last| {
            let changed = last.after.unwrap_or(last.first).at;
            match last.after {
                _ if now < changed + times::CONTROLLER_DELAY => Some(now + times::EVIDENCE_DELAY),
                None => Some(now + times::SELDOM),
                Some(_) => forget_at.filter(|at| now < *at),
            }
        });
        failures.retain(|failure| {
            // A node that was drained first, or that an autoscaler removes, is meant to go.
            let NodeState { unschedulable, is_being_removed, .. } = failure.first.what;
            let was_drained =
                (unschedulable || is_being_removed) && emptied(&on.name, failure, facts).is_empty();
            failure.is_believed(now) && !was_drained
        });
        let episodes = tracker::fold(&failures);
        for time in episodes.iter().filter_map(|episode| episode.next_change(now)).chain(next) {
            self.timers.set(on, time);
        }
        let is_final = forget_at.is_some_and(|at| now >= at);
        let drafts = episodes
            .iter()
            .map(|episode| Draft { is_final, ..write(&on.name, episode, facts, now) });
        let dropped_until =
            states.first().filter(|_| states.len() == KEPT_STATES).map(|first| first.at);
        Drafts { drafts: drafts.collect(), dropped_until }
    }
}

/// The Services that it left with no ready endpoint, each with the event that shows it.
fn emptied<'a>(
    node: &str,
    failure: &NodeFailure,
    facts: &'a Facts,
) -> Vec<(ObjectRef, &'a String)> {
    let noticed = Period {
        start: Some(failure.first.at),
        end: Some(failure.first.at + times::CONTROLLER_DELAY),
    };
    let noticed = Period { end: noticed.end.min(failure.period().end.or(noticed.end)), ..noticed };
    let mut emptied = Vec::new();
    for (service, target) in facts.targets.iter().filter(|_| !failure.first.what.ready) {
        let empty = target.states_in(&noticed).find(|state| {
            let endpoints = &state.what.endpoints;
            ready_endpoints(&state.what) == 0
                && !endpoints.is_empty()
                && endpoints.iter().all(|it| it.node == node)
        });
        let is_new = |state: &&Fact<ServiceState>| state.at >= failure.outage.from;
        emptied.extend(empty.filter(is_new).map(|state| (subject::object(service), &state.id)));
    }
    emptied.sort_by(|(a, _), (b, _)| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    emptied.truncate(MOST_NAMED);
    emptied
}

fn write(node: &str, episode: &Episode<NodeFailure>, facts: &Facts, now: Timestamp) -> Draft {
    let latest = episode.failures[episode.failures.len() - 1];
    let (empty_services, shown): (Vec<_>, Vec<_>) =
        emptied(node, latest, facts).into_iter().unzip();
    let states = episode.failures.iter().flat_map(|failure| {
        [failure.before, Some(failure.first), Some(failure.last), failure.after]
    });
    let state_ids = states.flatten().map(|state| &state.id);
    let mut finding = latest.finding.clone().resting_on(state_ids.chain(shown));
    finding.event_ids.dedup();
    let (symptom, severity) = match finding.reason {
        Some(Reason::Pressure) => (Symptom::NodeUnderPressure, Severity::Warning),
        _ => (Symptom::NotReady, Severity::Critical),
    };
    let mut draft = Draft { severity, ..Draft::of_episode(episode, finding, symptom, now) };
    if !empty_services.is_empty() {
        draft.note(&text!["It left ", Text::list(&empty_services), " with no ready endpoint."]);
    }
    draft.incident.impact.get_or_insert_default().empty_services = empty_services;
    draft.incident.nodes = vec![node.into()];
    let message = &latest.first.what.message;
    draft.incident.kubernetes_said.extend((!message.is_empty()).then(|| message.clone()));
    draft
}
