//! Turns a target's failure signals, and the times in which its Service was out, into failures for
//! the tracker. A signal that no rule explains goes with a failure near it.

use std::net::IpAddr;

use probelight_proto::evidence::{DIALLED_FAILURES, RECEIVED_FAILURES};

use super::{
    closing,
    evidence::HookEvidence,
    failure_signals::{self, FailureSignal},
    rules,
    service_faults::{self, FaultKind, ServiceFault},
    view::View,
};
use crate::{
    facts::targets::*,
    prelude::*,
    tracker::{self, CauseKey, Downtime, Ending, Policy},
};

impl HookEvidence<'_> {
    fn is_near(&self, signal: &FailureSignal) -> bool {
        signal.since() <= *self.explained.end() + times::LATE_REPORT
            && signal.at() >= *self.explained.start() - times::LATE_REPORT
    }

    /// Negative for a signal that lies outside it.
    fn overlap(&self, signal: &FailureSignal) -> Duration {
        signal.at().min(*self.explained.end()) - signal.since().max(*self.explained.start())
    }

    fn outage_during(&self, signal: &FailureSignal, before: Duration, after: Duration) -> bool {
        self.outages
            .iter()
            .any(|outage| outage.touches(signal.since() - after, signal.at() + before))
    }

    /// No address tells the API server from a tenant on the host's network or behind NAT. So dials
    /// that only a backend saw count only where the backend itself shows the fault.
    fn would_fail_any_caller(&self) -> bool {
        let serves_bad_certificate = matches!(
            self.finding.code,
            Code::CertExpired | Code::CertNameMismatch | Code::CertUntrusted
        ) && self.finding.confidence == Confidence::Observed;
        let is_not_listening = self.calls().any(|call| {
            let evidence = call.what.evidence.as_ref().filter(|evidence| evidence.listeners_known);
            let refusal = evidence.filter(|_| call.what.outcome() == Outcome::Refused);
            refusal.is_some_and(|evidence| {
                !evidence.listeners.iter().any(|listener| {
                    let is_open = listener.closed.is_none() && listener.port == call.what.port;
                    is_open && !listener.address.parse().is_ok_and(|at: IpAddr| at.is_loopback())
                })
            })
        });
        serves_bad_certificate || is_not_listening
    }

    /// Whether it is a fault and not an install, a removal, a stranger or an idle close.
    pub(super) fn is_incident(&self, view: &View) -> bool {
        let calls = |received| {
            let calls = self.calls().filter(|call| is_received(&call.what) == received);
            calls.map(|call| u64::from(call.what.count.max(1))).sum::<u64>()
        };
        let hard_failure = self.signals.iter().any(|signal| match signal {
            FailureSignal::Call(call) => !is_received(&call.what) && !may_be_idle_close(call),
            FailureSignal::Check { .. } => false,
            FailureSignal::Refusal(_) => {
                !signal.may_be_forged(view.subject) || !self.outages.is_empty()
            }
            FailureSignal::Counted(_) => true,
        });
        let unwitnessed = calls(true) >= RECEIVED_FAILURES.into()
            && !view.facts.nodes.dialers_are_traced()
            && self.would_fail_any_caller();
        let grace = if self.finding.may_pass { times::SLOW_START } else { times::INSTALL };
        let lasts = |outage: &ServiceFault| outage.to.unwrap_or(view.now) - outage.from >= grace;
        let checks_fail = self.signals.iter().any(|signal| {
            matches!(signal, FailureSignal::Check { at, .. } if rules::unavailable_until(view, *at) - *at >= times::NETWORK_SETUP)
        });
        let by_state = self.outages.iter().any(lasts)
            || (!self.outages.is_empty() && !self.finding.caused_by.is_empty());
        hard_failure
            || calls(false) >= DIALLED_FAILURES.into()
            || unwitnessed
            || checks_fail
            || (by_state && !view.hooks.is_empty())
    }
}

/// A server may close an idle connection just as a request goes out on it.
fn may_be_idle_close(call: &Call) -> bool {
    call.what.pooled && call.what.outcome() == Outcome::Reset
}

/// One outage of the Service or one explained signal, with the signals that go with it.
pub(super) struct HookFailure<'a> {
    outage: tracker::Outage,
    pub(super) evidence: HookEvidence<'a>,
    /// The event that shows its end.
    pub(super) closed_by: Option<&'a str>,
}

impl AsRef<tracker::Outage> for HookFailure<'_> {
    fn as_ref(&self) -> &tracker::Outage {
        &self.outage
    }
}

impl<'a> HookFailure<'a> {
    fn new(view: &View<'a>, mut evidence: HookEvidence<'a>) -> Self {
        evidence.signals.sort_by_key(|signal| (signal.at(), signal.id()));
        let (first, last_seen) = evidence.span();
        let (closing, closed_by) = closing::of(view, &evidence).unzip();
        let end = closing.as_ref().map(|closing| closing.at);
        // A call that was under way may fail after its hook was removed.
        let from = end.map_or(first, |end| first.min(end));
        let mut downtime = Downtime::new(0, from, end);
        if let Some(closing) = closing.as_ref().filter(|closing| closing.ending == Ending::Assumed)
        {
            downtime.assumed_until = Some(closing.confirmed_at);
        }
        let outage = tracker::Outage {
            cause: CauseKey::of(evidence.finding.code, None),
            policy: Policy::OTHER,
            from,
            last_seen,
            closing,
            downtimes: vec![downtime],
        };
        Self { outage, evidence, closed_by: closed_by.flatten() }
    }
}

/// The target's failures, and whether anything may yet become an incident as time passes.
pub(super) fn find<'a>(view: &View<'a>) -> (Vec<HookFailure<'a>>, bool) {
    let mut episodes = of_outages(view);
    let (signals, unsettled): (Vec<_>, Vec<_>) = failure_signals::all(view)
        .into_iter()
        .partition(|signal| view.has_waited(signal.at(), times::REPORT_DELAY));

    let mut others = Vec::new();
    for signal in signals {
        match episodes.iter_mut().rfind(|episode| is_due_to_outage(view, episode, &signal)) {
            Some(episode) => episode.signals.push(signal),
            None => others.push(signal),
        }
    }
    let mut real: Vec<_> = episodes.iter().map(|episode| episode.is_incident(view)).collect();

    let mut unexplained = Vec::new();
    for signal in others {
        let Some(finding) = rules::explain(view, &signal) else {
            unexplained.push(signal);
            continue;
        };
        let last_went = met_last_backend_going(view, &signal, &finding);
        let mut outages =
            episodes.iter_mut().zip(&mut real).filter(|(_, real)| **real || last_went);
        match outages.rfind(|(episode, _)| leads_to_outage(episode, &signal, &finding)) {
            Some((episode, real)) => {
                episode.signals.push(signal);
                *real = episode.is_incident(view);
            }
            // The Service's endpoints may not show yet that the backend has gone.
            None if last_went && !view.has_waited(signal.at(), times::EVIDENCE_DELAY) => {}
            None => add(&mut episodes, signal, finding),
        }
    }
    real.resize(episodes.len(), true);

    for signal in unexplained {
        let near = episodes
            .iter_mut()
            .zip(&real)
            .filter(|(episode, real)| **real && episode.is_near(&signal));
        if let Some((episode, _)) =
            near.max_by_key(|(episode, _)| (episode.overlap(&signal), *episode.explained.start()))
        {
            episode.signals.push(signal);
        } else if view.has_waited(signal.at(), times::EVIDENCE_DELAY)
            && !rules::node::awaits_heartbeat(view, &signal)
        {
            place_unexplained(view, &mut episodes, signal);
        }
    }

    let recent = view.now - view.last_news() < times::LATE_REPORT;
    let undecided =
        recent || !unsettled.is_empty() || episodes.iter().any(HookEvidence::outage_lasts);
    (episodes.into_iter().map(|evidence| HookFailure::new(view, evidence)).collect(), undecided)
}

fn of_outages<'a>(view: &View<'a>) -> Vec<HookEvidence<'a>> {
    let explain = |outage: ServiceFault<'a>| HookEvidence {
        finding: rules::service::explain(view, &outage),
        explained: outage.from..=outage.to.unwrap_or(view.now),
        outages: vec![outage],
        signals: Vec::new(),
    };
    service_faults::find(view).into_iter().map(explain).collect()
}

fn is_due_to_outage(view: &View, episode: &HookEvidence, signal: &FailureSignal) -> bool {
    match signal {
        FailureSignal::Call(call) if is_received(&call.what) => false,
        FailureSignal::Call(call) if call.what.refusal() == Refusal::LocalReject => {
            episode.outage_during(signal, times::KUBERNETES_PRECISION, times::NETWORK_SETUP)
        }
        // Without a rule for its port, a Service's address leads nowhere, and the dial times out.
        FailureSignal::Call(call) => {
            call.what.stage() == Stage::Connect
                && episode.outage_during(signal, Duration::ZERO, Duration::ZERO)
        }
        FailureSignal::Counted(_) => false,
        _ => {
            let no_rule = episode
                .outages
                .iter()
                .any(|outage| matches!(outage.kind, FaultKind::PortMissing(_)));
            let fits =
                no_rule || signal.message().is_some_and(rules::api_server_errors::fits_an_outage);
            // A snapshot shows only when the endpoints last changed, and not when the outage began.
            fits && (view.facts.is_snapshot
                || episode.outage_during(
                    signal,
                    times::KUBERNETES_PRECISION,
                    times::KUBERNETES_PRECISION,
                ))
        }
    }
}

/// Failures on a backend's way down belong to the outage that follows.
fn leads_to_outage(episode: &HookEvidence, signal: &FailureSignal, finding: &Finding) -> bool {
    let code = finding.code;
    let declines = code.is(Trait::PrecedesOutage) && !episode.finding.caused_by.is_empty();
    let same = code == episode.finding.code;
    (same || declines || code == Code::ReadyBeforeListening)
        && episode.outage_during(signal, times::LATE_REPORT, Duration::ZERO)
}

/// With no other backend to take it, the call would have failed however gently this one stopped.
fn met_last_backend_going(view: &View, signal: &FailureSignal, finding: &Finding) -> bool {
    finding.code == Code::ReadyBeforeListening
        && signal.call().is_some_and(|call| rules::backend::last_has_closed(view, call))
}

fn place_unexplained<'a>(
    view: &View,
    episodes: &mut Vec<HookEvidence<'a>>,
    signal: FailureSignal<'a>,
) {
    let explain =
        if signal.may_be_anothers() { rules::explain_shared } else { rules::explain_by_backends };
    if let Some(finding) = explain(view, &signal) {
        return add(episodes, signal, finding);
    }
    let is_quick = matches!(signal, FailureSignal::Counted(_))
        && !rules::api_server_errors::timed_out(view, &signal);
    match episodes.iter_mut().rfind(|episode| {
        is_quick
            && episode.outage_during(
                &signal,
                times::KUBERNETES_PRECISION,
                times::KUBERNETES_PRECISION,
            )
    }) {
        Some(outage) => outage.signals.push(signal),
        None if signal.may_be_anothers() => {}
        None => add(episodes, signal, rules::unknown(view, &signal)),
    }
}

fn add<'a>(episodes: &mut Vec<HookEvidence<'a>>, signal: FailureSignal<'a>, finding: Finding) {
    let explained = signal.since()..=signal.at();
    episodes.push(HookEvidence { finding, outages: Vec::new(), signals: vec![signal], explained });
}
