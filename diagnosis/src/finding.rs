//! What a rule concludes.

use probelight_proto::v1::{Cause, Evidence, Fix, OutboundFailure};

/// Ordered from the weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Confidence {
    Unknown,
    Inferred,
    Observed,
}

#[derive(Clone, Debug)]
pub(crate) struct Finding {
    pub(crate) code: &'static str,
    pub(crate) confidence: Confidence,
    pub(crate) summary: String,
    pub(crate) evidence: Vec<Evidence>,
    pub(crate) ruled_out: Vec<String>,
    pub(crate) fix: Option<Fix>,
    pub(crate) blind_spots: Vec<String>,
    /// The peer whose failure is the cause.
    pub(crate) peer: Option<Box<OutboundFailure>>,
}

impl Finding {
    pub(crate) fn new(code: &'static str, confidence: Confidence, summary: String) -> Self {
        Self {
            code,
            confidence,
            summary,
            evidence: Vec::new(),
            ruled_out: Vec::new(),
            fix: None,
            blind_spots: Vec::new(),
            peer: None,
        }
    }

    pub(crate) fn observed(code: &'static str, summary: impl Into<String>) -> Self {
        Self::new(code, Confidence::Observed, summary.into())
    }

    pub(crate) fn inferred(code: &'static str, summary: impl Into<String>) -> Self {
        Self::new(code, Confidence::Inferred, summary.into())
    }

    pub(crate) fn unknown(summary: impl Into<String>) -> Self {
        Self::new("unknown", Confidence::Unknown, summary.into())
    }

    /// Adds a standing fact to the evidence.
    pub(crate) fn fact(mut self, text: impl Into<String>) -> Self {
        self.evidence.push(Evidence { time: None, text: text.into() });
        self
    }

    /// Adds the facts that there are.
    pub(crate) fn facts(self, texts: impl IntoIterator<Item = String>) -> Self {
        texts.into_iter().fold(self, Self::fact)
    }

    pub(crate) fn rules_out<'a>(mut self, causes: impl IntoIterator<Item = &'a str>) -> Self {
        self.ruled_out.extend(causes.into_iter().map(String::from));
        self
    }

    pub(crate) fn fix(self, fix: Fix) -> Self {
        Self { fix: Some(fix), ..self }
    }

    pub(crate) fn blind_spot(mut self, text: impl Into<String>) -> Self {
        self.blind_spots.push(text.into());
        self
    }

    pub(crate) fn cause(&self) -> Cause {
        let confidence = match self.confidence {
            Confidence::Unknown => "unknown",
            Confidence::Inferred => "inferred",
            Confidence::Observed => "observed",
        };
        Cause {
            code: self.code.into(),
            confidence: confidence.into(),
            summary: self.summary.clone(),
        }
    }
}
