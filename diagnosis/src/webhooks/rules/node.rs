//! The backend's node is away, which from outside looks like a firewall.

use probelight_proto::{
    Duration, Timestamp,
    v1::{Endpoint, Outcome, Stage, Transmission},
};

use super::{Verdict, words::timed_out};
use crate::{
    finding::Finding,
    fixes::advice,
    surroundings::Absence,
    webhooks::{
        advice::kubectl,
        case::{Call, backend_address, is_received},
        signs::Sign,
        view::View,
    },
    words,
};

/// By this long after a failure, the aggregator has missed the heartbeat of a node that was dead.
const ROLL_CALL: Duration = Duration::from_secs(15);

/// Nothing came back from another node, and no rule on the dialer's own is to blame.
fn met_silence(view: &View, call: &Call) -> bool {
    let dial = &call.what;
    let unheard = |sent: Transmission| !sent.acknowledged && !sent.peer_heard;
    let unanswered = match dial.outcome() {
        Outcome::Timeout if dial.stage() == Stage::Connect => true,
        Outcome::Timeout => dial.pooled && dial.transmission.is_some_and(unheard),
        outcome => outcome == Outcome::Unreachable,
    };
    let mut drops = dial.evidence.iter().flat_map(|evidence| &evidence.drops);
    let is_elsewhere =
        view.endpoint(backend_address(dial), call.at).is_some_and(|it| it.node != dial.node);
    unanswered
        && is_elsewhere
        && !is_received(dial)
        && !drops.any(|drop| drop.reason.contains("NETFILTER"))
        && view.counterpart(call).is_none()
}

fn could_be_a_dead_node(view: &View, sign: &Sign) -> bool {
    match sign.call() {
        Some(call) => met_silence(view, call),
        None => {
            let has_no_route =
                sign.message().is_some_and(|words| words.contains("no route to host"));
            (timed_out(view, sign) || has_no_route) && !view.endpoints_at(sign.at()).is_empty()
        }
    }
}

/// It is too soon to tell this failure from a dead node's.
pub(in crate::webhooks) fn awaits_roll_call(view: &View, sign: &Sign) -> bool {
    view.now - sign.at() < ROLL_CALL && could_be_a_dead_node(view, sign)
}

/// No code stands for a node that is down or cut off, so the cause is `unknown`, with the node named.
pub(super) fn stopped_answering(view: &View, sign: &Sign) -> Option<Verdict> {
    let dialled = sign.call().map(|call| backend_address(&call.what));
    let was_called =
        |endpoint: &&Endpoint| dialled.map_or(endpoint.ready, |to| endpoint.address == to);
    let mut called = view.endpoints_at(sign.at()).iter().filter(was_called);
    let found = called.find_map(|endpoint| {
        let summary = format!(
            "Calls to {} go unanswered, and node {}, where its pod {} runs, has stopped answering \
             too. The node may be down or cut off.",
            view.place(),
            endpoint.node,
            endpoint.pod,
        );
        blame(view, Finding::unknown(summary), &endpoint.node, sign.at())
    });
    found.filter(|_| could_be_a_dead_node(view, sign))
}

/// Completes a finding with the sign that this node was away at the time, if it was.
pub(super) fn blame(
    view: &View,
    mut finding: Finding,
    node: &str,
    at: Timestamp,
) -> Option<Verdict> {
    let sign = view.surroundings.absence(node, at)?;
    let line = match sign.what? {
        Absence::AgentSilent => format!("the agent on node {node} missed its heartbeat"),
        Absence::NotReady => format!("node {node} was no longer ready"),
    };
    finding.evidence.push(words::at(sign.at, line));
    let mut fix = advice(format!(
        "bring node {node} back or remove it, and run the backend on more than one node"
    ));
    fix.command = kubectl(&["describe", &format!("node/{node}")]);
    Some(Verdict::from(finding.fix(fix)).resting_on([&sign.id]))
}
