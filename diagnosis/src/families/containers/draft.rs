//! Writes an episode of a container's failures up as an incident.

use std::{
    collections::{BTreeSet, HashSet},
    ops::Range,
};

use super::{
    failure::{Details, Failure},
    history::Baseline,
    provenance::{add_last_change, name_lock_holder, set_apart},
};
use crate::{
    admission, changes,
    facts::Facts,
    incidents::{Draft, Symptom},
    ordered_start,
    packed::Packed,
    prelude::*,
    reach::{self, Reach},
    rules::{log_line, peers},
    tracker::{Episode, names},
};

/// The rest of an incident's 500 are left for its context and the chaining.
const MOST_EVENT_IDS: usize = 300;
/// So many periods are flapping.
const FLAPS: usize = 3;

impl<'a> Episode<'a, Failure> {
    /// The failure that stands for the rest.
    pub(super) fn exemplar(&self, now: Timestamp) -> &'a Failure {
        let period = self.periods(now).pop().unwrap_or_default();
        let has_own_code = |failure: &&Failure| failure.code() == self.cause.code;
        let own = self.failures.iter().copied().filter(has_own_code);
        let latest = self.failures_in(&period).into_iter().filter(has_own_code);
        // An exit whose log was read says more than one that only the kubelet told of.
        let rank =
            |failure: &&Failure| (failure.outage.cause.fingerprint.is_some(), failure.rank());
        let best = latest.max_by_key(rank).or(own.clone().max_by_key(rank));
        let best = best.unwrap_or(self.failures[0]);
        own.filter(|failure| failure.explains(best)).max_by_key(rank).unwrap_or(best)
    }

    fn symptom(&self) -> Symptom {
        let kills = self.sum(|failure| match failure.symptom {
            Symptom::ProcessesKilled(kills) => kills,
            _ => 0,
        });
        match self.failures.iter().map(|failure| failure.symptom).max() {
            Some(Symptom::ProcessesKilled(_)) => Symptom::ProcessesKilled(kills),
            worst => worst.unwrap_or(Symptom::Restarted),
        }
    }

    fn sum(&self, of: impl Fn(&Failure) -> u32) -> u32 {
        self.failures.iter().map(|failure| of(failure)).fold(0, u32::saturating_add)
    }

    pub(super) fn draft(
        &self,
        subject: &Subject,
        (exemplar, details): (&Failure, &Details),
        baseline: &Baseline,
        facts: &Facts,
        now: Timestamp,
    ) -> Draft {
        let symptom = self.symptom();
        let pods = names(self.failures.iter().flat_map(|failure| failure.pods.iter()));
        let nodes = names(self.failures.iter().flat_map(|failure| failure.nodes.iter()));
        let (pod, container) = (&details.pod, &subject.container);
        let mut finding = details.finding.clone();
        let (event_ids, repeats) = self.event_ids(exemplar);
        finding.event_ids = event_ids;
        finding.evidence.splice(..0, details.timeline.iter().cloned());
        add_last_change(&mut finding, pod, container, baseline, self.from);
        if details.log.iter().any(|log| log_line::is_grave(&log.key_line)) {
            peers::weigh_peers_log(&mut finding, pod, facts, (self.from, self.last_seen));
        }
        if symptom == Symptom::NotReady {
            peers::weigh_own_service(&mut finding, pod, facts, exemplar.outage.last_seen);
        }
        let is_locked_out = name_lock_holder(&mut finding, details, container, exemplar, baseline);
        // Any new pod would fail so, whatever was changed.
        let is_not_by_change = is_locked_out || finding.reason == Some(Reason::ServiceVariable);
        let can_be_undone = self.closed(now).is_none()
            && !self.failures[0].passed_before
            && !is_not_by_change
            && !facts.workloads.has_moved_on_from(pod);
        changes::add_change(
            &mut finding,
            &patch::owner(pod),
            pod.change.as_ref(),
            self.from,
            can_be_undone,
        );
        let stand_ins = set_apart(&mut finding, &self.failures, (&pods, &nodes), baseline);
        let follows_reboot = nodes.len() == 1 && self.add_reboot(&mut finding, pod, facts);
        self.add_blind_spots(&mut finding, pod, &nodes, facts);
        admission::add_changes(&mut finding, pod, container, facts);
        let is_failing = self.periods(now).last().is_some_and(|period| period.end.is_none());
        ordered_start::add_hold_up(
            &mut finding,
            (pod, details.log.as_ref()),
            (self.from, self.last_seen),
            is_failing,
            facts,
        );
        if is_failing {
            crate::outdated::add_stale_pod(&mut finding, pod, facts);
        }

        let mut draft =
            Draft { follows_reboot, repeats, ..Draft::of_episode(self, finding, symptom, now) };
        let incident = &mut draft.incident;
        let impact = incident.impact.get_or_insert_default();
        impact.restarts = self.sum(|failure| failure.restarts);
        impact.undated_restarts = self.sum(|failure| failure.undated_restarts);
        impact.failed_dials = self.failures.iter().map(|failure| failure.failed_dials).sum();
        impact.flapping = impact.periods.len() >= FLAPS && symptom == Symptom::NotReady;
        incident.log.clone_from(&details.log);
        incident.kubernetes_said.clone_from(&details.kubernetes_said);
        (incident.pods, incident.nodes) = (pods, nodes);
        incident.addresses =
            names(self.failures.iter().flat_map(|failure| failure.addresses.iter()));
        incident.labels.clone_from(&pod.labels);
        let is_shared_by_all = |shared: &&Packed<Subject>| {
            let mut own = self.failures.iter().filter(|failure| failure.code() == self.cause.code);
            own.all(|failure| failure.shares.as_ref() == Some(*shared))
        };
        draft.shares = exemplar.shares.as_ref().filter(is_shared_by_all).map(Packed::unpack);
        draft.was_well = self.failures[0].passed_before;
        // A worker that is killed takes its requests with it.
        draft.is_harmless = !self.failures.iter().any(|failure| {
            failure.takes_pod_down() || matches!(failure.symptom, Symptom::ProcessesKilled(_))
        });

        let period = draft.periods().pop().unwrap_or_default();
        let latest = self.failures_in(&period);
        let unready = latest.iter().filter(|failure| failure.symptom == Symptom::NotReady);
        draft.unready_at = unready.map(|failure| failure.unready_at).min().flatten();
        let pods: HashSet<_> = latest.iter().flat_map(|failure| failure.pods.iter()).collect();
        let nodes: BTreeSet<_> = latest.iter().flat_map(|failure| failure.nodes.iter()).collect();
        let reach = Reach {
            failing: self.most_down(&period, now, Failure::takes_pod_down),
            pods: pods.len(),
            nodes: nodes.into_iter().map(String::from).collect(),
            replicas: latest.iter().map(|failure| failure.replicas).max().unwrap_or_default(),
            stand_ins,
        };
        reach::add(&mut draft, subject, reach, facts);
        if latest.iter().any(|failure| matches!(failure.symptom, Symptom::ProcessesKilled(_))) {
            draft.severity = draft.severity.max(Severity::Warning);
        }
        draft.incident.impact.get_or_insert_default().notes.extend(details.impact.iter().cloned());
        draft
    }

    /// The exemplar's events, then the others', and where those are. Each failure's go in whole or
    /// not at all, since a part may tell another story.
    fn event_ids(&self, exemplar: &Failure) -> (Vec<String>, Range<usize>) {
        let (mut seen, mut ids, mut own) = (HashSet::new(), Vec::new(), None);
        for failure in [exemplar].into_iter().chain(self.failures.iter().rev().copied()) {
            if ids.len() + failure.event_ids.iter().count() > MOST_EVENT_IDS {
                break;
            }
            ids.extend(failure.event_ids.iter().filter(|id| seen.insert(*id)).map(String::from));
            own.get_or_insert(ids.len());
        }
        let repeats = own.unwrap_or_default()..ids.len();
        (ids, repeats)
    }

    /// Returns whether it has failed ever since its node restarted.
    fn add_reboot(&self, finding: &mut Finding, pod: &Pod, facts: &Facts) -> bool {
        if self.cause.code == Code::NodeRestarted || self.failures[0].passed_before {
            return false;
        }
        let Some(reboot) = facts.nodes.reboot_just_before(pod, self.from) else { return false };
        finding.remark("It has been failing since the node restarted.");
        let line = format!("node {} restarted", pod.node);
        finding.evidence.push(words::at(reboot.at.min(self.from), line));
        finding.event_ids.push(reboot.event_id);
        true
    }

    fn add_blind_spots(&self, finding: &mut Finding, pod: &Pod, nodes: &[String], facts: &Facts) {
        let unexplained = self
            .failures
            .iter()
            .filter(|failure| failure.code() == Code::Unknown && self.cause.code != Code::Unknown);
        let unexplained: u64 = unexplained.map(|failure| u64::from(failure.restarts)).sum();
        if unexplained > 0 {
            let restarts = count(unexplained, "restart");
            finding
                .blind_spots
                .push(text!["For {restarts} there was too little evidence to confirm this cause."]);
        }
        let nodes = nodes.iter().map(String::as_str);
        for gap in facts.nodes.gaps(nodes, self.from, self.last_seen).into_iter().take(8) {
            finding.blind_spots.push(gap.text.into());
            finding.event_ids.push(gap.event_id);
        }
        if let Some(agent) = facts.nodes.agent(&pod.node)
            && (self.cause.code == Code::Unknown
                || agent.at <= self.last_seen
                    && agent.what.blindness().iter().any(|(_, holds)| *holds))
        {
            finding.blind_spots.extend(agent.what.blind_spots.iter().map(Text::from));
        }
    }
}
