//! Folds the spells of a workload's pods into episodes, and drafts an incident for each.

use std::collections::BTreeSet;

use super::spell::Spell;
use crate::{
    changes,
    facts::{Facts, targets::SAME_EPISODE},
    incidents::{Closing, Draft, Symptom, periods},
    prelude::*,
    reach::{self, Reach},
};

/// A pod that was deleted has a successor by then, which may be stuck too.
const HOLD: Duration = Duration::from_secs(15);
const NEXT_EVICTION: Duration = Duration::from_secs(120);
const MOST_NAMED: usize = 50;

/// In the order in which they began.
pub(super) struct Episode<'a>(Vec<&'a Spell<'a>>);

pub(super) fn fold<'a>(spells: &'a [Spell<'a>]) -> Vec<Episode<'a>> {
    let mut spells: Vec<_> = spells.iter().collect();
    spells.sort_by_key(|it| (it.verdict.finding.code, it.from, &it.name));
    let mut episodes: Vec<Episode> = Vec::new();
    let mut end = None;
    for spell in spells {
        let new = &spell.verdict.finding;
        // An incident has one reason, so after a recovery another reason is a new incident.
        let continues = |episode: &&mut Episode| {
            let known = &episode.0[episode.0.len() - 1].verdict.finding;
            let gap = if known.reason == new.reason { SAME_EPISODE } else { Duration::ZERO };
            known.code == new.code && end.is_none_or(|end| spell.from <= end + gap)
        };
        if let Some(episode) = episodes.last_mut().filter(continues) {
            episode.0.push(spell);
            end = end.zip(spell.to).map(|(end, to): (Timestamp, _)| end.max(to));
        } else {
            episodes.push(Episode(vec![spell]));
            end = spell.to;
        }
    }
    episodes
}

impl Episode<'_> {
    fn is_eviction(&self) -> bool {
        self.0[0].verdict.finding.code == Code::Evicted
    }

    pub(super) fn closing(&self) -> Option<Closing> {
        let ends: Option<Vec<_>> = self.0.iter().map(|it| Some((it.to?, it.is_gone))).collect();
        Some(match ends?.into_iter().max()? {
            (at, _) if self.is_eviction() => {
                Closing::new(at, NEXT_EVICTION, "No more of its pods were evicted.")
            }
            (at, true) => Closing::new(at, HOLD, "The pods that waited are gone."),
            (at, false) => Closing::new(at, HOLD, "Its pods got past this."),
        })
    }

    /// It is closed, and too old to be continued.
    pub(super) fn is_over(&self, now: Timestamp) -> bool {
        self.closing().is_some_and(|closing| closing.sure_at + SAME_EPISODE <= now)
    }

    pub(super) fn draft(&self, on: &Subject, facts: &Facts, now: Timestamp) -> Draft {
        let (spells, closing) = (&self.0, self.closing());
        let rank = |it: &&&Spell| (it.to.is_none(), it.verdict.finding.reason.is_some(), it.from);
        let exemplar = spells.iter().max_by_key(rank).unwrap_or(&spells[0]);
        let pod = exemplar.pod.unpack();
        // Nothing more is heard of a pod that waits, so its latest failure is the present, to the minute.
        let step = if facts.is_snapshot { 1 } else { 60 };
        let minute = Timestamp::from_secs(now.seconds - now.seconds % step);
        let believed = spells.iter().filter_map(|it| it.believed_at).fold(minute, Timestamp::max);
        let span = (spells[0].from, closing.as_ref().map_or(believed, |closing| closing.at));
        let others =
            spells.iter().rev().take(MOST_NAMED).flat_map(|it| &it.verdict.finding.event_ids);
        let mut finding = exemplar.verdict.finding.clone().resting_on(others);
        let mut seen = BTreeSet::new();
        finding.event_ids.retain(|id| seen.insert(id.clone()));
        for gap in facts
            .nodes
            .gaps([], span.0, closing.as_ref().map_or(now, |it| it.sure_at))
            .into_iter()
            .take(8)
        {
            finding.blind_spots.push(gap.text);
            finding.event_ids.push(gap.event_id);
        }
        let symptom = if self.is_eviction() {
            Symptom::PodsEvicted(spells.len())
        } else {
            Symptom::NotStarted
        };
        let mut draft = Draft::new(finding, symptom, span).closing(closing.as_ref(), now);

        let periods = periods::join(
            spells.iter().map(|it| Period { start: Some(it.from), end: it.to }),
            periods::BLIP,
        );
        let start = periods.last().and_then(|period| period.start);
        let latest: Vec<_> = spells.iter().filter(|it| Some(it.from) >= start).collect();
        let nodes = names(latest.iter().map(|it| &it.node));
        let incident = &mut draft.incident;
        incident.impact = Some(Impact { periods, ..Default::default() });
        incident.pods = names(spells.iter().map(|it| &it.name));
        incident.nodes = names(spells.iter().map(|it| &it.node));
        incident.labels.clone_from(&pod.labels);
        incident.kubernetes_said.extend(exemplar.verdict.said.clone());
        incident.log.clone_from(&exemplar.verdict.log);
        changes::add_template_change(incident, &pod, self.is_eviction());
        if let [node] = &nodes[..]
            && (draft.code.may_be_node_scoped() || draft.reason == Some(Reason::Pressure))
        {
            draft.shares = Some(subject::named("Node", node));
        }
        let end = closing.map_or(now, |closing| closing.at - Duration::from_nanos(1));
        let failing = latest.iter().filter(|it| it.covers(end)).count().max(1) as u32;
        let stand_ins = exemplar.ready_siblings;
        let reach = Reach { failing, pods: latest.len(), nodes, replicas: pod.replicas, stand_ins };
        reach::add(&mut draft, on, reach, facts);
        draft
    }
}

fn names<'a>(all: impl Iterator<Item = &'a String>) -> Vec<String> {
    let distinct: BTreeSet<_> = all.filter(|name| !name.is_empty()).collect();
    distinct.into_iter().take(MOST_NAMED).cloned().collect()
}
