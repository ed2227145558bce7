//! Folds a workload's failures into episodes, and drafts an incident for each.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    ops::Range,
};

use super::{
    alike::MOST_EXAMINED,
    failure::{Details, FLAP_GAP, Failure, MOST_NAMED},
    history::Baseline,
    pods_down,
    provenance::{add_last_change, name_injectors, set_apart},
};
use crate::{
    facts::Facts,
    incidents::{Closing, Draft, Span, Symptom, periods},
    prelude::*,
    reach,
};

/// The rest of an incident's 500 are left for its context and the chaining.
const MOST_EVENT_IDS: usize = 300;
/// So many periods are flapping.
const FLAPS: usize = 3;

pub(super) struct Episode<'a> {
    span: Span,
    /// In the order in which they began.
    pub(super) failures: Vec<&'a Failure>,
    last_seen: Timestamp,
    /// The longest of its failures' fold gaps.
    gap: Duration,
    periods: Vec<Period>,
}

pub(super) fn fold<'a>(
    failures: impl Iterator<Item = &'a Failure>,
    now: Timestamp,
) -> Vec<Episode<'a>> {
    let mut failures: Vec<_> = failures.collect();
    failures
        .sort_by_key(|it| (it.code == Code::HttpErrorStatus, it.since, it.instance, it.symptom));
    let endings =
        failures.iter().filter(|it| it.code == Code::AppExited).filter_map(|it| it.ending);
    let reasons: HashMap<_, _> = endings.filter_map(|it| Some((it.likeness, it.reason?))).collect();
    let reason = |failure: &Failure| failure.ending.map(|it| reasons.get(&it.likeness));
    let mut episodes: Vec<Episode> = Vec::new();
    for failure in failures {
        let relayed = episodes.iter().rposition(|episode| episode.is_relayed_by(failure));
        // An incident has one reason, so after a recovery an exit for another is a new incident.
        let is_past = |earlier: &&Failure| {
            reason(earlier).zip(reason(failure)).is_some_and(|(then, now)| then != now)
        };
        let is_continued = |it: &Episode| {
            it.is_continued_by(failure)
                && !(it.failures.iter().all(is_past) && it.had_recovered_by(failure.since))
        };
        match relayed.or_else(|| episodes.iter().rposition(is_continued)) {
            Some(index) => episodes[index].add(failure),
            None => episodes.push(Episode {
                span: failure.span(),
                failures: vec![failure],
                last_seen: failure.last_seen,
                gap: failure.fold_gap(),
                periods: Vec::new(),
            }),
        }
    }
    while let Some((vague, clear)) = find_vague_twin(&episodes) {
        for failure in std::mem::take(&mut episodes[vague].failures) {
            episodes[clear].add(failure);
        }
        episodes.remove(vague);
    }
    for episode in &mut episodes {
        episode.failures.sort_by_key(|failure| (failure.since, failure.instance, failure.symptom));
        let blip = episode.failures.iter().map(|failure| failure.blip()).max();
        let spells = episode.failures.iter().flat_map(|failure| &failure.spells);
        episode.periods =
            periods::join(spells.map(|spell| spell.period(now)), blip.unwrap_or_default());
    }
    episodes
}

/// Some causes are only what is left when a clearer one did not show. Beside it, they are the same.
fn find_vague_twin(episodes: &[Episode]) -> Option<(usize, usize)> {
    episodes.iter().enumerate().find_map(|(index, vague)| {
        let same_pod = |clear: &Episode| {
            let pods: BTreeSet<_> =
                clear.failures.iter().flat_map(|failure| &failure.pods).collect();
            vague.failures.iter().all(|failure| failure.pods.iter().all(|pod| pods.contains(pod)))
        };
        let explains = |clear: &Episode| {
            // A handler may hang for reasons of its own, on another pod or most of the time.
            let may_be_its_own = vague.span.code.is_late_answer()
                && !(same_pod(clear) && clear.failures.len() >= vague.failures.len());
            clear.span.code.refines(vague.span.code)
                && !may_be_its_own
                && clear.span.is_near(&vague.span, if vague.gap > FLAP_GAP { clear.gap } else { periods::BLIP })
                // A fault that began after the clear one was mended is a new fault.
                && vague.span.from <= clear.closing().sure_at
        };
        Some((index, episodes.iter().position(explains)?))
    })
}

impl<'a> Episode<'a> {
    fn is_continued_by(&self, failure: &Failure) -> bool {
        self.failures[0].is_like(failure)
            && self.span.is_near(&failure.span(), self.gap.min(failure.fold_gap()))
    }

    fn had_recovered_by(&self, time: Timestamp) -> bool {
        let latest = self.failures.iter().flat_map(|it| &it.spells).max_by_key(|spell| spell.to);
        latest.is_some_and(|it| it.doubted_until.is_none() && it.to + periods::BLIP < time)
    }

    /// While the workload cannot reach a peer, a proxy passes on the error of the peer's last pod, and
    /// a reading may miss a failed connection. Either leaves only the status.
    fn is_relayed_by(&self, failure: &Failure) -> bool {
        (self.span.code, failure.code) == (Code::DependencyUnreachable, Code::HttpErrorStatus)
            && self.span.from <= failure.since + periods::BLIP
            && failure.last_seen <= self.span.to + periods::BLIP
            && self.span.is_near(&failure.span(), Duration::ZERO)
    }

    fn add(&mut self, failure: &'a Failure) {
        self.failures.push(failure);
        self.span.extend(&failure.span());
        self.gap = self.gap.max(failure.fold_gap());
        self.last_seen = self.last_seen.max(failure.last_seen);
    }

    /// Once it has come back, it must stay well for twice as long as it did then.
    pub(super) fn closing(&self) -> Closing {
        let closings = self.failures.iter().map(|failure| &failure.closing);
        let mut closing = closings.max().unwrap_or(&self.failures[0].closing).clone();
        if let [.., Period { end: Some(well), .. }, Period { start: Some(again), .. }] =
            self.periods[..]
        {
            let hold = ((again - well) + (again - well)).min(self.gap.min(FLAP_GAP));
            closing.sure_at = closing.sure_at.max(closing.at + hold);
        }
        closing
    }

    fn is_in_latest_period(&self, failure: &Failure) -> bool {
        let start = self.periods.last().and_then(|period| period.start);
        failure.spells.iter().any(|spell| Some(spell.to) >= start)
    }

    /// The failure that stands for the rest.
    pub(super) fn exemplar(&self) -> &'a Failure {
        let own = self.failures.iter().filter(|failure| failure.code == self.span.code);
        // The reason for an exit may change, so of those that the agent saw the latest counts.
        let rank = |it: &&&Failure| {
            (
                self.is_in_latest_period(it),
                it.ending.filter(|_| it.code == Code::AppExited).map(|_| it.last_seen),
                it.merit(),
            )
        };
        let best = own.clone().max_by_key(rank).unwrap_or(&self.failures[0]);
        own.filter(|it| it.explains(best)).max_by_key(|it| it.merit()).unwrap_or(best)
    }

    fn symptom(&self) -> Symptom {
        let kills = self.failures.iter().map(|failure| match failure.symptom {
            Symptom::ProcessesKilled(kills) => kills,
            _ => 0,
        });
        match self.failures.iter().map(|failure| failure.symptom).max() {
            Some(Symptom::ProcessesKilled(_)) => {
                Symptom::ProcessesKilled(kills.fold(0, u32::saturating_add))
            }
            worst => worst.unwrap_or(Symptom::Restarted),
        }
    }

    pub(super) fn draft(
        &self,
        subject: &Subject,
        details: &Details,
        baseline: &Baseline,
        facts: &Facts,
        now: Timestamp,
    ) -> Draft {
        let names = |of: fn(&Failure) -> &Vec<String>| -> BTreeSet<&String> {
            self.failures
                .iter()
                .flat_map(|failure| of(failure))
                .filter(|name| !name.is_empty())
                .collect()
        };
        let (pods, nodes) = (names(|failure| &failure.pods), names(|failure| &failure.nodes));
        let first_few = |names: &BTreeSet<&String>| {
            names.iter().take(MOST_NAMED).map(|name| (*name).clone()).collect()
        };
        let symptom = self.symptom();
        let impact = Impact {
            restarts: self
                .failures
                .iter()
                .fold(0, |sum, failure| failure.restarts.saturating_add(sum)),
            undated_restarts: self
                .failures
                .iter()
                .fold(0, |sum, it| it.undated_restarts.saturating_add(sum)),
            failed_dials: self.failures.iter().map(|failure| failure.failed_dials).sum(),
            flapping: self.periods.len() >= FLAPS && symptom == Symptom::NotReady,
            periods: self.periods.clone(),
            ..Default::default()
        };
        let draft = Draft::new(details.finding.clone(), symptom, (self.span.from, self.last_seen));
        let draft = draft.closing(Some(&self.closing()), now);
        let (event_ids, repeats) = self.event_ids();
        let mut incident = Incident {
            evidence: [details.timeline.clone(), draft.incident.evidence].concat(),
            impact: Some(impact),
            log: details.log.clone(),
            kubernetes_said: details.kubernetes_said.clone(),
            pods: first_few(&pods),
            nodes: first_few(&nodes),
            addresses: first_few(&names(|failure| &failure.addresses)),
            labels: details.pod.labels.clone(),
            event_ids,
            ..draft.incident
        };
        add_last_change(
            &mut incident,
            &details.pod,
            &subject.container,
            baseline,
            self.failures[0].passed_before,
        );
        let stand_ins = set_apart(&mut incident, &self.failures, baseline);
        self.tell_unlike_exits(&mut incident);
        let follows_reboot = self.add_reboot(&mut incident, &details.pod, facts);
        self.add_blind_spots(&mut incident, &details.pod, facts);
        name_injectors(&mut incident, &details.pod, &subject.container, facts);
        let shares = self.exemplar().shares.as_deref().filter(|shared| {
            self.failures.iter().all(|other| {
                other.code != self.span.code || other.shares.as_deref() == Some(shared)
            })
        });
        let mut draft = Draft {
            incident,
            shares: shares.cloned(),
            is_harmless: self.failures.iter().all(|failure| !pods_down::takes_pod_down(failure)),
            follows_reboot,
            repeats,
            ..draft
        };
        let latest = self.failures.iter().copied().filter(|it| self.is_in_latest_period(it));
        let (latest, period) =
            (latest.collect::<Vec<_>>(), draft.periods().pop().unwrap_or_default());
        reach::add(&mut draft, subject, pods_down::reach(&latest, &period, stand_ins, now), facts);
        if latest.iter().any(|it| matches!(it.symptom, Symptom::ProcessesKilled(_))) {
            draft.severity = draft.severity.max(Severity::Warning);
        }
        draft.incident.impact.get_or_insert_default().notes.extend(details.impact.iter().cloned());
        draft
    }

    /// The exemplar's events, then the others', and where those are. Each failure's go in whole or
    /// not at all, since a part may tell another story.
    fn event_ids(&self) -> (Vec<String>, Range<usize>) {
        let (mut seen, mut ids, mut own) = (HashSet::new(), Vec::new(), None);
        for failure in [self.exemplar()].into_iter().chain(self.failures.iter().rev().copied()) {
            if ids.len() + failure.event_ids.len() > MOST_EVENT_IDS {
                break;
            }
            ids.extend(failure.event_ids.iter().filter(|id| seen.insert(*id)).cloned());
            own.get_or_insert(ids.len());
        }
        let repeats = own.unwrap_or_default()..ids.len();
        (ids, repeats)
    }

    /// An incident has one reason, which must not pass for that of a replica that exits otherwise.
    fn tell_unlike_exits(&self, incident: &mut Incident) {
        let exemplar = self.exemplar();
        let (Some(own), [pod], Some(cause)) =
            (exemplar.ending.and_then(|it| it.last_words), &exemplar.pods[..], &mut incident.cause)
        else {
            return;
        };
        let exits = self.failures.iter().filter(|it| {
            it.revision == exemplar.revision && it.pods.len() == 1 && self.is_in_latest_period(it)
        });
        let latest: BTreeMap<_, _> =
            exits.filter_map(|it| Some((&it.pods[0], it.ending?.last_words?))).collect();
        let others = latest.into_iter().filter(|(other, words)| *other != pod && *words != own);
        let others = list(others.map(|(other, _)| other));
        if !others.is_empty() {
            cause.summary += &format!(
                " That is the exit of pod {pod}. The exit code or the last log line is another in {others}."
            );
        }
    }

    fn add_reboot(&self, incident: &mut Incident, pod: &Pod, facts: &Facts) -> bool {
        let reboot = facts.nodes.reboot_just_before(pod, self.span.from);
        let all_on_it = incident.nodes.len() == 1 && self.span.code != Code::NodeRestarted;
        let reboot = reboot.filter(|_| all_on_it && !self.failures[0].passed_before);
        let follows = reboot.is_some();
        if let Some((reboot, cause)) = reboot.zip(incident.cause.as_mut()) {
            cause.summary += " It has been failing since the node restarted.";
            incident.evidence.push(words::at(
                reboot.at.min(self.span.from),
                format!("node {} restarted", pod.node),
            ));
            incident.event_ids.push(reboot.event_id);
        }
        follows
    }

    fn add_blind_spots(&self, incident: &mut Incident, pod: &Pod, facts: &Facts) {
        let unexplained = self
            .failures
            .iter()
            .filter(|failure| failure.code == Code::Unknown && self.span.code != Code::Unknown);
        let unexplained: u64 = unexplained.map(|failure| u64::from(failure.restarts)).sum();
        if unexplained > 0 {
            let restarts = count(unexplained, "restart");
            incident.blind_spots.push(format!(
                "For {restarts} there was too little evidence to confirm this cause."
            ));
        }
        if self.failures.iter().any(|failure| failure.is_unexamined) {
            incident.blind_spots.push(format!(
                "Over {MOST_EXAMINED} pods had failed, so only a few of these were examined. \
                 The others failed in the same manner, and were counted with them."
            ));
        }
        let nodes = incident.nodes.iter().map(String::as_str);
        for gap in facts.nodes.gaps(nodes, self.span.from, self.last_seen).into_iter().take(8) {
            if !incident.blind_spots.contains(&gap.text) {
                incident.blind_spots.push(gap.text);
            }
            incident.event_ids.push(gap.event_id);
        }
        if let Some(agent) = facts.nodes.agent(&pod.node)
            && (self.span.code == Code::Unknown
                || agent.at <= self.last_seen
                    && agent.what.blindness().iter().any(|(_, holds)| *holds))
        {
            incident.blind_spots.extend(agent.what.blind_spots.iter().cloned());
        }
    }
}
