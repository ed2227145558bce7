//! The causes. Each rule reads one sign of failure, or one outage, and the case around it.

mod backend;
pub(super) mod certificate;
mod endpoints;
pub(super) mod node;
mod path;
pub(super) mod service;
pub(super) mod words;

use probelight_proto::{
    Timestamp,
    v1::{Dialer, Outcome, Refusal},
};

use super::{
    case::{Call, backend_address, backend_port, is_received},
    signs::Sign,
    view::View,
};
use crate::{finding::Finding, fixes, words::endpoint};

pub(super) struct Verdict {
    pub(super) finding: Finding,
    /// The ID of the incident behind it.
    pub(super) caused_by: String,
    /// The events that it rests on, besides the failures and the Service's states.
    pub(super) event_ids: Vec<String>,
    /// The fault is still there, whether or not anything calls.
    pub(super) persists: bool,
    /// It may be no more than pods that are starting.
    pub(super) may_pass: bool,
}

impl From<Finding> for Verdict {
    fn from(finding: Finding) -> Self {
        Self {
            finding,
            caused_by: String::new(),
            event_ids: Vec::new(),
            persists: false,
            may_pass: false,
        }
    }
}

impl Verdict {
    fn resting_on<'a>(mut self, ids: impl IntoIterator<Item = &'a String>) -> Self {
        self.event_ids.extend(ids.into_iter().cloned());
        self
    }
}

/// The first rule that applies gives a failed dial's cause.
const RULES: &[fn(&View, &Call) -> Option<Verdict>] = &[
    path::proxy_in_path,
    path::stale_connection,
    path::mtu_black_hole,
    path::answer_lost,
    |view, call| node::stopped_answering(view, &Sign::Call(call)),
    backend::selector_too_wide,
    certificate::rejected,
    backend::ready_before_listening,
    path::blocked_on_the_way,
    service::rejected_by_kube_proxy,
    backend::shared_rules,
];

pub(super) fn explain(view: &View, sign: &Sign) -> Option<Verdict> {
    match sign.call() {
        // The dialling end speaks for both, and reads this end's evidence.
        Some(call) if is_received(&call.what) && view.counterpart(call).is_some() => None,
        Some(call) => RULES.iter().find_map(|rule| rule(view, call)),
        None => words::dns_failure(view, sign.message()?),
    }
}

/// For a failure that no dial explains: what the backends and Kubernetes' words show.
pub(super) fn explain_by_backends(view: &View, sign: &Sign) -> Option<Verdict> {
    if sign.call().is_some() {
        return None;
    }
    let timed_out = words::timed_out(view, sign);
    (!timed_out)
        .then(|| certificate::served_by_any(view, sign))
        .flatten()
        .or_else(|| words::explain(view, sign))
        .or_else(|| node::stopped_answering(view, sign))
        .or_else(|| backend::api_hangs(view, sign))
        .or_else(|| path::blocked_unseen(view, sign))
}

/// For counters that may be another Service's: only a fault seen here makes them this one's.
pub(super) fn explain_shared(view: &View, sign: &Sign) -> Option<Verdict> {
    certificate::served_by_any(view, sign).filter(|_| !words::timed_out(view, sign))
}

pub(super) fn unknown(view: &View, sign: &Sign) -> Verdict {
    let place = view.place();
    let finding = match sign.call() {
        Some(call) if call.what.outcome() == Outcome::TlsRejected => certificate::unchecked(view),
        Some(call) => unexplained_dial(view, call),
        None if words::timed_out(view, sign) => {
            Finding::unknown(format!("Calls to {place} time out, and no agent saw where."))
        }
        None => {
            let summary = format!(
                "The API server says that calls to {place} fail, and no dial was seen to fail. The \
                 backend may answer with an error, which TLS hides."
            );
            Finding::unknown(summary).fix(fixes::advice(
                "read the backend's log, and the error that the API server returns",
            ))
        }
    };
    finding.into()
}

fn unexplained_dial(view: &View, call: &Call) -> Finding {
    let dial = &call.what;
    let reached = match backend_address(dial) {
        "" => dial.destination(),
        address => endpoint(address, backend_port(dial)),
    };
    let received = if is_received(dial) { Some(call) } else { view.counterpart(call) };
    let listeners = received
        .and_then(|call| call.what.evidence.as_ref())
        .filter(|evidence| evidence.listeners_known);
    let shut = dial.outcome() == Outcome::Refused && dial.refusal() != Refusal::LocalReject;
    if shut && listeners.is_some() {
        return Finding::unknown(format!(
            "The backend is a ready endpoint, but nothing listens on {reached}. It may still be starting."
        ))
        .rules_out(["the network"]);
    }
    let dialer = if dial.dialer() == Dialer::Peer {
        "a client"
    } else {
        &format!("the {}", dial.dialer().word())
    };
    let finding =
        Finding::unknown(format!("Dials from {dialer} to {reached} fail: {}.", dial.verdict()));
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
