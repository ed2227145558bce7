//! What a family hands in: its failures folded into episodes, and a draft for each.

use std::{borrow::Cow, ops::Range};

use super::symptom::Symptom;
use crate::prelude::*;

/// The cause and the time of a failure, or of an episode of them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub(crate) code: Code,
    pub(crate) from: Timestamp,
    pub(crate) to: Timestamp,
}

impl Span {
    pub(crate) fn is_near(&self, other: &Self, gap: Duration) -> bool {
        other.from <= self.to + gap && self.from <= other.to + gap
    }

    /// Failures of one cause with no more than `gap` between them are one episode.
    pub(crate) fn folds_with(&self, other: &Self, gap: Duration) -> bool {
        self.code == other.code && self.is_near(other, gap)
    }

    pub(crate) fn extend(&mut self, other: &Self) {
        (self.from, self.to) = (self.from.min(other.from), self.to.max(other.to));
    }
}

/// When and how an episode ends, unless more is heard.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Closing {
    /// When the recovery has held for long enough to be believed.
    pub(crate) sure_at: Timestamp,
    pub(crate) at: Timestamp,
    pub(crate) how: Cow<'static, str>,
}

impl Closing {
    pub(crate) fn new(at: Timestamp, hold: Duration, how: impl Into<Cow<'static, str>>) -> Self {
        Self { sure_at: at + hold, at, how: how.into() }
    }

    /// When an episode with this last failure closed, if that is sure by now.
    pub(crate) fn confirmed(&self, last_seen: Timestamp, now: Timestamp) -> Option<Timestamp> {
        (self.sure_at <= now).then_some(self.at.max(last_seen))
    }
}

/// An incident as its family sees it now, without an ID or a revision.
#[derive(Clone, Debug, Default)]
pub(crate) struct Draft {
    pub(crate) incident: Incident,
    pub(crate) code: Code,
    pub(crate) reason: Option<Reason>,
    pub(crate) severity: Severity,
    /// The nodes on which it failed in its latest period.
    pub(crate) failed_on: Vec<String>,
    /// It has failed ever since its node restarted.
    pub(crate) follows_reboot: bool,
    /// Absent for a stored incident, which keeps its words.
    pub(crate) symptom: Option<Symptom>,
    /// The peer whose failure caused it, for correlation to follow.
    pub(crate) depends_on: Option<Box<Peer>>,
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
        let incident = Incident {
            cause: Some(finding.cause()),
            caused_by: finding.caused_by,
            opened: Some(span.0),
            last_seen: Some(span.1),
            evidence: finding.evidence,
            seen: finding.seen,
            ruled_out: finding.ruled_out.iter().map(ToString::to_string).collect(),
            fix: finding.fix,
            blind_spots: finding.blind_spots,
            event_ids: finding.event_ids,
            mentions: Some(probelight_proto::v1::Mentions { objects: finding.mentions.0 }),
            ..Default::default()
        };
        Self { symptom: Some(symptom), depends_on: finding.peer, ..Self::of(incident) }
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

    /// Closes it, if the recovery has held for long enough by now.
    pub(crate) fn closing(mut self, closing: Option<&Closing>, now: Timestamp) -> Self {
        self.incident.closed = closing.and_then(|closing| closing.confirmed(self.span().1, now));
        if let Some(closing) = closing.filter(|_| self.incident.closed.is_some()) {
            self.incident.recovery = closing.how.to_string();
        }
        self
    }

    /// Its first failure and its latest.
    pub(crate) fn span(&self) -> (Timestamp, Timestamp) {
        (self.incident.opened.unwrap_or_default(), self.incident.last_seen.unwrap_or_default())
    }

    /// A family that does not tell outages apart has one, from its first failure until it closes.
    pub(crate) fn periods(&self) -> Vec<Period> {
        let Incident { impact, opened, closed, .. } = &self.incident;
        let own = impact.as_ref().map(|it| it.periods.clone()).filter(|it| !it.is_empty());
        let mut periods = own.unwrap_or_else(|| vec![Period { start: *opened, end: None }]);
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
    pub(crate) horizon: Option<Timestamp>,
}
