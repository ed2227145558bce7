//! Failed calls and outages with one cause, close together in time.

use super::{failure_signals::FailureSignal, outages::Outage};
use crate::{
    facts::targets::*,
    incidents::{
        Span,
        periods::{self, BLIP},
    },
    prelude::*,
};

pub(super) struct HookEpisode<'a> {
    pub(super) finding: Finding,
    pub(super) outages: Vec<Outage<'a>>,
    /// Oldest first.
    pub(super) signals: Vec<FailureSignal<'a>>,
    /// What the finding explains. It reaches to the present while an outage lasts.
    pub(super) explained: Span,
}

impl<'a> HookEpisode<'a> {
    pub(super) fn calls(&self) -> impl DoubleEndedIterator<Item = &'a Call> + Clone {
        self.signals.iter().filter_map(FailureSignal::call)
    }

    pub(super) fn counters(&self) -> impl Iterator<Item = &'a HookCounters> {
        self.signals.iter().filter_map(|signal| match signal {
            FailureSignal::Counted(counted) => Some(&counted.what),
            _ => None,
        })
    }

    pub(super) fn refusals(&self) -> impl DoubleEndedIterator<Item = &'a Fact<KubernetesEvent>> {
        self.signals.iter().filter_map(|signal| match signal {
            FailureSignal::Refusal(said) => Some(*said),
            _ => None,
        })
    }

    pub(super) fn outage_lasts(&self) -> bool {
        self.outages.last().is_some_and(|outage| outage.to.is_none())
    }

    /// Failures are of one period unless the Service recovered, or a call succeeded, between them.
    pub(super) fn periods(&self, target: &Target, is_over: bool) -> Vec<Period> {
        let period = |from, to| Period { start: Some(from), end: to };
        let mut spans: Vec<_> = self.outages.iter().map(|it| period(it.from, it.to)).collect();
        let exact = self.signals.iter().filter(|it| !matches!(it, FailureSignal::Counted(_)));
        let mut before: Option<Timestamp> = None;
        for signal in exact {
            let recovered = |from: &Timestamp| {
                let between = *from..signal.since();
                target.recoveries.iter().any(|success| between.contains(&success.at))
                    || target
                        .summaries
                        .iter()
                        .any(|it| between.contains(&it.what.since) && between.contains(&it.at))
                    || self
                        .outages
                        .iter()
                        .any(|it| it.to.is_some_and(|to| to + BLIP > *from && to < signal.since()))
            };
            spans.push(period(
                before.filter(|at| !recovered(at)).unwrap_or(signal.since()),
                Some(signal.at()),
            ));
            before = Some(signal.at());
        }
        if spans.is_empty() {
            spans.push(period(self.span().0, Some(self.span().1)));
        }
        let mut periods = periods::join(spans, BLIP);
        if !is_over && let Some(last) = periods.last_mut() {
            last.end = None;
        }
        periods
    }

    /// The first and last failure. A counter's span is wide, so it counts only where nothing else does.
    pub(super) fn span(&self) -> (Timestamp, Timestamp) {
        let signals =
            self.signals.iter().filter(|signal| !matches!(signal, FailureSignal::Counted(_)));
        let outages =
            self.outages.iter().map(|outage| (outage.from, outage.to.unwrap_or(outage.from)));
        let spans = signals.map(|signal| (signal.since(), signal.at())).chain(outages);
        let exact = spans.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let counted =
            self.signals.iter().filter(|signal| matches!(signal, FailureSignal::Counted(_)));
        match exact {
            Some((from, to)) => (from, counted.map(FailureSignal::since).fold(to, Timestamp::max)),
            None => (self.explained.from, self.explained.to),
        }
    }
}
