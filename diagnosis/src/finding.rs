//! What a rule concludes.

use probelight_proto::{Duration, Timestamp, v1::*};

use crate::{
    cause::{Code, Confidence, Exclusion, Reason},
    mentions::Mentions,
    text::{Advice, Line, Text, text},
    words,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Finding {
    pub(crate) code: Code,
    pub(crate) reason: Option<Reason>,
    pub(crate) confidence: Confidence,
    pub(crate) summary: Text,
    pub(crate) evidence: Vec<Line>,
    /// What was seen beside the cause. Only [`crate::rules::seen`] fills it.
    pub(crate) seen: Vec<Line>,
    /// Only [`crate::rules::exclusions`] fills it.
    pub(crate) ruled_out: Vec<Exclusion>,
    pub(crate) fix: Option<Advice>,
    /// How to limit the damage meanwhile.
    pub(crate) mitigation: Option<Advice>,
    pub(crate) blind_spots: Vec<Text>,
    /// The peer whose failure is the cause, or may be.
    pub(crate) peer: Option<Box<Peer>>,
    /// For how long the container had waited for that peer.
    pub(crate) waited: Option<Duration>,
    /// The DNS name whose look-up is the reason.
    pub(crate) looked_up: Option<String>,
    /// The webhook whose failed call is the reason.
    pub(crate) webhook: Option<String>,
    /// The ID of the incident behind it.
    pub(crate) caused_by: String,
    /// The events that it rests on, besides the failures that it explains.
    pub(crate) event_ids: Vec<String>,
    /// The fault is still there, whether or not anything runs into it.
    pub(crate) persists: bool,
    /// It may be no more than pods that are starting.
    pub(crate) may_pass: bool,
}

impl Finding {
    pub(crate) fn new(code: Code, confidence: Confidence, summary: impl Into<Text>) -> Self {
        Self { code, confidence, summary: summary.into(), ..Self::default() }
    }

    pub(crate) fn observed(code: Code, summary: impl Into<Text>) -> Self {
        Self::new(code, Confidence::Observed, summary)
    }

    pub(crate) fn inferred(code: Code, summary: impl Into<Text>) -> Self {
        Self::new(code, Confidence::Inferred, summary)
    }

    pub(crate) fn unknown(summary: impl Into<Text>) -> Self {
        Self::new(Code::Unknown, Confidence::Unknown, summary)
    }

    /// Adds a fact that has no time to the evidence.
    pub(crate) fn fact(mut self, text: impl Into<Text>) -> Self {
        self.evidence.push(words::fact(text));
        self
    }

    /// Adds the facts that there are.
    pub(crate) fn facts(self, texts: impl IntoIterator<Item = String>) -> Self {
        texts.into_iter().fold(self, Self::fact)
    }

    /// Adds a line that is already made to the evidence.
    pub(crate) fn shown_by(mut self, line: Line) -> Self {
        self.evidence.push(line);
        self
    }

    /// Adds a moment to the evidence.
    pub(crate) fn at(mut self, time: Timestamp, text: impl Into<Text>) -> Self {
        self.evidence.push(words::at(time, text));
        self
    }

    pub(crate) fn because(self, reason: Reason) -> Self {
        Self { reason: Some(reason), ..self }
    }

    pub(crate) fn resting_on<'a>(mut self, ids: impl IntoIterator<Item = &'a String>) -> Self {
        self.event_ids.extend(ids.into_iter().cloned());
        self
    }

    /// Adds a sentence to the summary.
    pub(crate) fn remark(&mut self, sentence: impl Into<Text>) {
        self.summary.push(text![" ", sentence]);
    }

    pub(crate) fn fix(self, fix: Advice) -> Self {
        Self { fix: Some(fix), ..self }
    }

    pub(crate) fn blind_spot(mut self, text: impl Into<Text>) -> Self {
        self.blind_spots.push(text.into());
        self
    }

    /// A program that waits for a name, a queue or a descriptor may look busy, blocked or slow from
    /// outside. And what a port demands is known only once the agent has asked it, so it tells no two
    /// failures apart.
    pub(crate) fn has_deep_reason(&self) -> bool {
        use Reason::*;
        let is_demand = |reason| {
            matches!(
                reason,
                HostRequired
                    | ServerNameRequired
                    | ClientCertificateRequired
                    | ProxyProtocolRequired
            )
        };
        self.reason.is_some_and(|reason| {
            !matches!(reason, Busy | Blocked | SlowHandler) && !is_demand(reason)
        })
    }

    /// Words it. Its cause and its fix replace the incident's, and its lines are added unless they are there.
    pub(crate) fn write_to(&self, incident: &mut Incident) {
        let mut mentions = Mentions::default();
        incident.cause = Some(Cause {
            code: self.code.to_string(),
            reason: self.reason.map_or("", Reason::as_str).into(),
            confidence: self.confidence.to_string(),
            summary: mentions.word(&self.summary),
        });
        incident.fix = self.fix.as_ref().map(|fix| mentions.fix(fix));
        if let Some(mitigation) = &self.mitigation {
            incident.mitigation = Some(mentions.fix(mitigation));
        }
        add_new(&mut incident.evidence, self.evidence.iter().map(|line| mentions.evidence(line)));
        add_new(&mut incident.seen, self.seen.iter().map(|line| mentions.evidence(line)));
        add_new(&mut incident.blind_spots, self.blind_spots.iter().map(|spot| mentions.word(spot)));
        add_new(&mut incident.ruled_out, self.ruled_out.iter().map(ToString::to_string));
        mentions.add_to(incident);
    }
}

pub(crate) fn add_new<T: PartialEq>(list: &mut Vec<T>, more: impl IntoIterator<Item = T>) {
    for item in more {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}
