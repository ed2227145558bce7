//! The failed calls, and the faults of the Service, that one finding explains.

use super::{failure_signals::FailureSignal, service_faults::ServiceFault};
use crate::{
    facts::targets::*,
    prelude::*,
    tracker::{Policy, periods},
};

/// The evidence for one finding: of a single failure, or of a whole episode once those are joined.
#[derive(Clone)]
pub(super) struct HookEvidence<'a> {
    pub(super) finding: Finding,
    pub(super) outages: Vec<ServiceFault<'a>>,
    /// Oldest first.
    pub(super) signals: Vec<FailureSignal<'a>>,
    /// What the finding explains. It reaches to the present while an outage lasts.
    pub(super) explained: std::ops::RangeInclusive<Timestamp>,
}

impl<'a> HookEvidence<'a> {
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

    /// Takes in a later failure of the same episode. The finding that says most stands for both.
    pub(super) fn join(&mut self, later: &Self) {
        let (own, other) = (&self.finding, &later.finding);
        let says_more = match (self.outages.is_empty(), later.outages.is_empty()) {
            _ if own.code != other.code => own.code == Code::Unknown,
            // The wait for a mended pod to start says less than the outages before it.
            (false, false) => !other.may_pass || own.may_pass,
            (true, false) => true,
            (false, true) => false,
            // A reason needs evidence that the first calls may lack.
            (true, true) if own.reason.is_none() && other.reason.is_some() => true,
            // A dial says more than Kubernetes' words or a counter do.
            (true, true) if own.confidence == other.confidence => {
                later.calls().next().is_some() || self.calls().next().is_none()
            }
            (true, true) => other.confidence > own.confidence,
        };
        if says_more {
            self.finding = later.finding.clone();
        }
        self.outages.extend(later.outages.iter().cloned());
        self.signals.extend(&later.signals);
        self.explained = *self.explained.start().min(later.explained.start())
            ..=*self.explained.end().max(later.explained.end());
    }

    /// Inside TLS a wrong answer looks like any other, so a traced success does not end such a fault.
    pub(super) fn shows_on_the_wire(&self) -> bool {
        self.finding.code != Code::HookError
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
                let was_answered = target.recoveries.iter().any(|it| between.contains(&it.at))
                    || (target.summaries.iter())
                        .any(|it| between.contains(&it.what.since) && between.contains(&it.at));
                was_answered && self.shows_on_the_wire()
                    || self.outages.iter().any(|it| {
                        it.to.is_some_and(|to| {
                            to + Policy::OTHER.debounce > *from && to < signal.since()
                        })
                    })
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
        let mut periods = periods::join(spans, Policy::OTHER.debounce);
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
            None => (*self.explained.start(), *self.explained.end()),
        }
    }
}
