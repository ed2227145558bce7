//! Nodes that are not ready, or under pressure.

mod outage;
#[cfg(test)]
mod tests;

use self::outage::Outage;
use super::Family;
use crate::{
    facts::{Facts, nodes::KEPT_STATES, targets::ready_endpoints},
    incidents::{Closing, Draft, Drafts, Incidents, Symptom, periods},
    prelude::*,
    timers::{AT_ONCE, Timers},
    window::REPLAY_WINDOW,
};

const HOLD: Duration = Duration::from_secs(10);
/// Outages for one reason that are closer together than this are one episode.
const SAME_EPISODE: Duration = Duration::from_secs(5 * 60);
/// A node's pods leave their Services within this of its turning not ready.
const ENDPOINT_LAG: Duration = Duration::from_secs(60);
const OFTEN: Duration = Duration::from_secs(5);
const SELDOM: Duration = Duration::from_secs(60);
const MOST_NAMED: usize = 50;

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
        let mut outages = outage::find(&on.name, facts);
        let gone =
            states.last().filter(|last| last.what.deleted).map(|last| last.at + REPLAY_WINDOW);
        let next = outages.last().and_then(|last| {
            let changed = last.after.unwrap_or(last.first).at;
            match last.after {
                _ if now < changed + ENDPOINT_LAG => Some(now + OFTEN),
                None => Some(now + SELDOM),
                Some(_) => gone.filter(|forgotten| now < *forgotten),
            }
        });
        if let Some(next) = next {
            self.timers.set(on, next);
        }
        // A node that was drained first is meant to go.
        outages.retain(|it| {
            it.is_believed(now)
                && !(it.first.what.unschedulable && emptied(&on.name, it, facts).is_empty())
        });
        let episodes = outages.chunk_by(|a, b| {
            a.finding.reason == b.finding.reason
                && a.after.is_some_and(|it| b.onset < it.at + SAME_EPISODE)
        });
        let is_final = gone.is_some_and(|forgotten| now >= forgotten);
        let drafts =
            episodes.map(|episode| Draft { is_final, ..write(&on.name, episode, facts, now) });
        let horizon = states.first().filter(|_| states.len() == KEPT_STATES).map(|first| first.at);
        Drafts { drafts: drafts.collect(), horizon }
    }
}

/// The Services that it left with no ready endpoint, each with the event that shows it.
fn emptied<'a>(node: &str, outage: &Outage, facts: &'a Facts) -> Vec<(ObjectRef, &'a String)> {
    let noticed =
        Period { start: Some(outage.first.at), end: Some(outage.first.at + ENDPOINT_LAG) };
    let noticed = Period { end: noticed.end.min(outage.period().end.or(noticed.end)), ..noticed };
    let mut emptied = Vec::new();
    for (service, target) in facts.targets.iter().filter(|_| !outage.first.what.ready) {
        let empty = target.states_in(&noticed).find(|state| {
            let endpoints = &state.what.endpoints;
            ready_endpoints(&state.what) == 0
                && !endpoints.is_empty()
                && endpoints.iter().all(|it| it.node == node)
        });
        let is_new = |state: &&Fact<ServiceState>| state.at >= outage.onset;
        emptied.extend(empty.filter(is_new).map(|state| (subject::object(service), &state.id)));
    }
    emptied.sort_by(|(a, _), (b, _)| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    emptied.truncate(MOST_NAMED);
    emptied
}

fn write(node: &str, episode: &[Outage], facts: &Facts, now: Timestamp) -> Draft {
    let latest = &episode[episode.len() - 1];
    let (empty_services, shown): (Vec<_>, Vec<_>) =
        emptied(node, latest, facts).into_iter().unzip();
    let states = episode.iter().flat_map(|it| [it.before, Some(it.first), Some(it.last), it.after]);
    let mut finding =
        latest.finding.clone().resting_on(states.flatten().map(|it| &it.id).chain(shown));
    finding.event_ids.dedup();
    let names: Vec<_> = empty_services.iter().map(|it| finding.mentions.name(it)).collect();
    let notes =
        (!names.is_empty()).then(|| format!("It left {} with no ready endpoint.", list(names)));
    let closing = latest.after.map(|after| match after.what.deleted {
        true => Closing::new(after.at, HOLD, "The node was deleted."),
        false => Closing::new(after.at, HOLD, "The node is ready again."),
    });
    let is_pressure = finding.reason == Some(Reason::Pressure);
    let symptom = if is_pressure { Symptom::NodeUnderPressure } else { Symptom::NotReady };
    // Nothing is heard of a dead node, so its latest failure is the present, to the minute.
    let lasted = latest
        .after
        .is_none()
        .then(|| Timestamp::from_secs(now.seconds - now.seconds % SELDOM.seconds));
    let span =
        (episode[0].onset, latest.last.at.max(lasted.or(latest.period().end).unwrap_or_default()));
    let mut draft = Draft::new(finding, symptom, span).closing(closing.as_ref(), now);
    let periods = periods::join(episode.iter().map(Outage::period), periods::BLIP);
    draft.incident.impact = Some(Impact {
        periods,
        empty_services,
        notes: notes.into_iter().collect(),
        ..Default::default()
    });
    draft.incident.nodes = vec![node.into()];
    draft.incident.kubernetes_said =
        Some(latest.first.what.message.clone()).filter(|it| !it.is_empty()).into_iter().collect();
    Draft { severity: if is_pressure { Severity::Warning } else { Severity::Critical }, ..draft }
}
