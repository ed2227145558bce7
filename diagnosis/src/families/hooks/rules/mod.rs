//! The causes. Each rule reads one failure signal, or one outage, and the target around it.

mod answer;
pub(super) mod api_server_errors;
pub(super) mod backend;
pub(super) mod certificate;
mod deadlock;
mod endpoints;
pub(super) mod node;
mod path;
pub(super) mod service;
mod stale_side;

use super::{failure_signals::FailureSignal, view::View};
use crate::{facts::targets::*, prelude::*, rules::seen::Observations, words::endpoint};

type Rule = fn(&View, &Call) -> Option<Finding>;

/// The first rule that applies gives a failed call's cause. As in [`crate::rules`], the tiers follow
/// the call on its way. They come before those shared rules, which read one dial alone, because they
/// know both ends and the Service.
const TIERS: [&[Rule]; 4] = [PATH, BACKEND, UNARRIVED, &[backend::shared_rules]];

/// What the packets themselves show of the way there and back.
const PATH: &[Rule] = &[
    path::proxy_in_path,
    path::stale_connection,
    path::mtu_black_hole,
    path::answer_lost,
    |view, call| node::stopped_answering(view, &FailureSignal::Call(call)),
];

/// The call reached a pod.
const BACKEND: &[Rule] =
    &[backend::selector_too_wide, certificate::rejected, backend::ready_before_listening];

/// These rest on what was not seen, so anything that was seen comes first.
const UNARRIVED: &[Rule] = &[path::blocked_on_the_way, service::rejected_by_kube_proxy];

pub(super) fn explain(view: &View, signal: &FailureSignal) -> Option<Finding> {
    match signal.call() {
        // The dialling end speaks for both, and reads this end's evidence.
        Some(call) if is_received(&call.what) && view.counterpart(call).is_some() => None,
        Some(call) => {
            let finding = TIERS.into_iter().flatten().find_map(|rule| rule(view, call))?;
            Some(with_seen(view, call, finding))
        }
        None => answer::error(view, signal)
            .or_else(|| api_server_errors::dns_failure(view, signal.message()?)),
    }
}

/// Adds what the backend's node saw beside the cause.
fn with_seen(view: &View, call: &Call, mut finding: Finding) -> Finding {
    let received = view.backend_side(call);
    let dial = received.map(|received| &*received.what);
    Observations { dial, ..Observations::default() }.add_to(&mut finding);
    let source = received.filter(|_| !finding.seen.is_empty());
    finding.resting_on(source.map(|received| &received.id))
}

/// For a failure that no dial explains: what the backends and Kubernetes' words show.
pub(super) fn explain_by_backends(view: &View, signal: &FailureSignal) -> Option<Finding> {
    if signal.call().is_some() {
        return None;
    }
    let timed_out = api_server_errors::timed_out(view, signal);
    (!timed_out)
        .then(|| certificate::served_by_any(view, signal))
        .flatten()
        .or_else(|| endpoints::only_in_words(view, signal))
        .or_else(|| api_server_errors::explain(view, signal))
        .or_else(|| answer::unread(view, signal))
        .or_else(|| node::stopped_answering(view, signal))
        .or_else(|| backend::api_hangs(view, signal))
        .or_else(|| path::blocked_unseen(view, signal))
}

/// For counters that may be another Service's: only a fault seen here makes them this one's.
pub(super) fn explain_shared(view: &View, signal: &FailureSignal) -> Option<Finding> {
    certificate::served_by_any(view, signal).filter(|_| !api_server_errors::timed_out(view, signal))
}

pub(super) fn unknown(view: &View, signal: &FailureSignal) -> Finding {
    let place = view.place();
    match signal.call() {
        Some(call) if call.what.outcome() == Outcome::TlsRejected => certificate::unchecked(view),
        Some(call) => with_seen(view, call, unexplained_dial(view, call)),
        None if api_server_errors::timed_out(view, signal) => {
            Finding::unknown(format!("Calls to {place} time out, and no agent saw where."))
                .fix(next_step("read the backend's log, to see whether the calls arrive"))
        }
        None if view.facts.is_snapshot
            && signal.message().is_some_and(api_server_errors::fits_an_outage)
            && view.endpoints_at(view.now).iter().any(|it| it.ready) =>
        {
            let summary = format!(
                "A call to {place} failed. It has a ready endpoint now, so that may be over."
            );
            Finding::unknown(summary).fix(next_step("try again; if it still fails, check that the pods listen on the Service's targetPort"))
        }
        None => {
            let summary =
                format!("The API server says that calls to {place} fail, and no agent saw why.");
            Finding::unknown(summary)
                .fix(next_step("read the backend's log, and the error that the API server returns"))
        }
    }
}

fn unexplained_dial(view: &View, call: &Call) -> Finding {
    let dial = &call.what;
    let reached = match backend_address(dial) {
        "" => dial.destination(),
        address => endpoint(address, backend_port(dial)),
    };
    let received = view.backend_side(call);
    let listeners = received
        .and_then(|call| call.what.evidence.as_ref())
        .filter(|evidence| evidence.listeners_known);
    let shut = dial.outcome() == Outcome::Refused && dial.refusal() != Refusal::LocalReject;
    if shut && listeners.is_some() {
        return Finding::unknown(format!(
            "The backend is a ready endpoint, but nothing listens on {reached}. It may still be starting."
        ))
        .fix(next_step("read the backend's log, and check that it listens on the Service's targetPort"));
    }
    let dialer = if dial.dialer() == Dialer::Peer {
        "a client"
    } else {
        &format!("the {}", dial.dialer().word())
    };
    let finding =
        Finding::unknown(format!("Dials from {dialer} to {reached} fail: {}.", dial.verdict()))
            .fix(next_step("read the backend's log, and the error that the API server returns"));
    match received {
        Some(_) => finding,
        None => finding.blind_spot("No agent reported on the other end of these dials."),
    }
}

/// When the APIServices that were unavailable at this time were next available, or else the present.
pub(super) fn unavailable_until(view: &View, at: Timestamp) -> Timestamp {
    let versions =
        view.hooks.iter().flat_map(|versions| versions.iter()).filter(|version| version.at > at);
    let over = versions
        .filter(|v| v.what.deleted || v.what.availability.as_ref().is_some_and(|a| a.available));
    over.map(|version| version.at).min().unwrap_or(view.now)
}
