//! What a family hands in: a draft for each of a subject's episodes.

use std::ops::Range;

use super::{dependency::Dependency, symptom::Symptom};
use crate::{
    mentions::Mentions,
    prelude::*,
    tracker::{Episode, Outage},
};

/// An incident as its family sees it now, without an ID or a revision.
#[derive(Clone, Debug, Default)]
pub(crate) struct Draft {
    pub(crate) incident: Incident,
    pub(crate) code: Code,
    pub(crate) reason: Option<Reason>,
    /// What sets its cause apart from others of the same code and reason, where that is known.
    pub(crate) fingerprint: Option<u64>,
    pub(crate) severity: Severity,
    /// The nodes on which it failed in its latest period.
    pub(crate) failed_on: Vec<String>,
    /// It has failed ever since its node restarted.
    pub(crate) follows_reboot: bool,
    /// Absent for a stored incident, which keeps its words.
    pub(crate) symptom: Option<Symptom>,
    /// The peer whose failure caused it, for correlation to follow.
    pub(crate) depends_on: Option<Box<Dependency>>,
    /// The webhook whose failed call caused it, likewise.
    pub(crate) refused_by: Option<String>,
    /// When the first of its pods turned unready in its latest period, where that is known.
    pub(crate) unready_at: Option<Timestamp>,
    /// Nothing watched it, so it may have failed between its periods too.
    pub(crate) is_from_snapshot: bool,
    /// Its probe had passed before its first failure.
    pub(crate) was_well: bool,
    /// The node or dependency that its cause may share with other subjects.
    pub(crate) shares: Option<Subject>,
    /// The IDs of the incidents that it was written from, besides its cause.
    pub(crate) sources: Vec<String>,
    /// It keeps no pod from serving, so it is no other incident's cause.
    pub(crate) is_harmless: bool,
    /// Where in its `event_ids` those of the other replicas are, which show the same again.
    pub(crate) repeats: Range<usize>,
    /// Its family will not hand it in again, so it is forgotten once it is published as closed.
    pub(crate) is_final: bool,
}

impl Draft {
    /// An open incident from its first failure to its latest.
    pub(crate) fn new(finding: Finding, symptom: Symptom, span: (Timestamp, Timestamp)) -> Self {
        let mut incident = Incident {
            caused_by: finding.caused_by.clone(),
            opened: Some(span.0),
            last_seen: Some(span.1),
            event_ids: finding.event_ids.clone(),
            ..Default::default()
        };
        finding.write_to(&mut incident);
        let depends_on = Dependency::of(&finding).map(Box::new);
        Self {
            symptom: Some(symptom),
            depends_on,
            refused_by: finding.webhook,
            ..Self::of(incident)
        }
    }

    pub(crate) fn of(incident: Incident) -> Self {
        let code = incident.cause.as_ref().and_then(|cause| Code::parse(&cause.code));
        let is_harmless = code == Some(Code::ProbeAnsweredByOtherProcess);
        let reason = incident.cause.as_ref().and_then(|cause| Reason::parse(&cause.reason));
        let severity = Severity::parse(&incident.severity).unwrap_or_default();
        Self {
            incident,
            code: code.unwrap_or_default(),
            reason,
            severity,
            is_harmless,
            ..Self::default()
        }
    }

    /// The incident of an episode, with its periods, and closed if the tracker says so.
    pub(crate) fn of_episode(
        episode: &Episode<impl AsRef<Outage>>,
        finding: Finding,
        symptom: Symptom,
        now: Timestamp,
    ) -> Self {
        let mut draft = Self::new(finding, symptom, (episode.from, episode.last_seen));
        episode.write_to(&mut draft.incident, now);
        Self { fingerprint: episode.cause.fingerprint, ..draft }
    }

    /// Adds a sentence to its impact.
    pub(crate) fn note(&mut self, note: &Text) {
        let mut mentions = Mentions::default();
        self.incident.impact.get_or_insert_default().notes.push(mentions.word(note));
        mentions.add_to(&mut self.incident);
    }

    /// Its first failure and its latest.
    pub(crate) fn span(&self) -> (Timestamp, Timestamp) {
        (self.incident.opened.unwrap_or_default(), self.incident.last_seen.unwrap_or_default())
    }

    /// Its outages, of which the last ends when it closes.
    pub(crate) fn periods(&self) -> Vec<Period> {
        let Incident { impact, closed, .. } = &self.incident;
        let mut periods = impact.as_ref().map(|impact| impact.periods.clone()).unwrap_or_default();
        periods.iter_mut().for_each(|period| period.end = period.end.or(*closed));
        periods
    }

    /// When its latest period began.
    pub(crate) fn onset(&self) -> Timestamp {
        self.periods().last().and_then(|period| period.start).unwrap_or_default()
    }

    /// A container ended, whether or not it has been restarted yet.
    pub(crate) fn has_ended(&self) -> bool {
        self.restarts() > 0 || self.symptom == Some(Symptom::Restarted)
    }

    pub(crate) fn restarts(&self) -> u32 {
        self.incident.impact.as_ref().map_or(0, |impact| impact.restarts)
    }

    pub(crate) fn event_ids_without_repeats(&self) -> Vec<String> {
        let ids = &self.incident.event_ids;
        [&ids[..self.repeats.start], &ids[self.repeats.end..]].concat()
    }
}

/// All that a family has to say of one subject.
#[derive(Default)]
pub(crate) struct Drafts {
    pub(crate) drafts: Vec<Draft>,
    /// Failures up to this time were dropped to make room, so their incidents stay as they were.
    pub(crate) dropped_until: Option<Timestamp>,
}
