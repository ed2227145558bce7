//! The dial's packets did not get through.

use probelight_proto::v1::{DropPlace, Outcome, PacketDrop, Refusal, Stage};

use super::{Attempt, cpu, endpoint, listeners};
use crate::{
    finding::{Confidence, Finding},
    fixes, words,
};

pub(crate) fn ports_exhausted(attempt: &Attempt) -> Option<Finding> {
    if attempt.dial.outcome() != Outcome::NoSourcePort {
        return None;
    }
    let (node, destination) = (attempt.node, attempt.dial.destination());
    let summary = format!(
        "Node {node} has no free source port for a connection to {destination}, so {} cannot even \
         dial.",
        attempt.dialer()
    );
    let range = attempt.evidence().and_then(|evidence| evidence.source_ports).map(|range| {
        let size = words::count(range.high.saturating_sub(range.low).saturating_add(1), "port");
        format!("ip_local_port_range is {}-{}: {size}", range.low, range.high)
    });
    let fix = fixes::advice(format!(
        "on node {node}, find what holds the ports (ss -tan dst {destination}), or widen \
         net.ipv4.ip_local_port_range"
    ));
    let finding = Finding::observed("ports-exhausted", summary).facts(range);
    Some(finding.rules_out(["the application", "the network"]).fix(fix))
}

fn syn_unanswered(attempt: &Attempt) -> bool {
    (attempt.dial.outcome(), attempt.dial.stage()) == (Outcome::Timeout, Stage::Connect)
}

pub(crate) fn conntrack_full(attempt: &Attempt) -> Option<Finding> {
    let table = attempt.evidence()?.conntrack?;
    // Entries come and go between the drop and the reading.
    let full = table.limit > 0 && table.entries >= table.limit - table.limit / 100;
    if !full || !syn_unanswered(attempt) || queue_overflows(attempt) {
        return None;
    }
    let node = attempt.node;
    let summary = format!(
        "The connection tracking table of node {node} is full ({} of {} entries), so the kernel \
         drops new connections.",
        table.entries, table.limit
    );
    let fix = fixes::advice(format!(
        "raise net.netfilter.nf_conntrack_max on node {node} to {} (kube-proxy sets it from \
         conntrack.maxPerCore), and find what opens so many connections (conntrack -L)",
        table.limit.saturating_mul(2)
    ));
    let drops = drops(attempt).map(|drop| describe_drop(attempt, drop));
    let finding = Finding::observed("conntrack-full", summary).facts(drops);
    Some(finding.rules_out(["the application"]).fix(fix))
}

fn queue_overflows(attempt: &Attempt) -> bool {
    let Some(evidence) = attempt.evidence() else { return false };
    let named = evidence.drops.iter().any(|drop| drop.reason.contains("LISTEN_OVERFLOW"));
    named
        || evidence.accept_queue.is_some_and(|queue| {
            // The counter is the whole network namespace's, so the queue itself must agree.
            queue.overflows > 0 && queue.queued > queue.limit.unwrap_or(0)
        })
}

pub(crate) fn accept_queue_full(attempt: &Attempt) -> Option<Finding> {
    if !syn_unanswered(attempt) || !queue_overflows(attempt) {
        return None;
    }
    let summary = format!(
        "{} listens on port {} but does not accept connections as fast as they come. Its accept \
         queue is full, so the kernel drops {}'s SYNs.",
        words::capitalized(attempt.answerer()),
        attempt.dial.port,
        attempt.dialer(),
    );
    let queue = attempt.evidence()?.accept_queue.map(|queue| {
        let backlog = queue.limit.map(|limit| format!(" against a backlog of {limit}"));
        format!(
            "{} waiting for accept(){}; ListenOverflows rose by {}",
            words::count(queue.queued, "connection"),
            backlog.unwrap_or_default(),
            queue.overflows
        )
    });
    let fix = fixes::advice(format!(
        "find why {} stops calling accept() (all workers busy, or stuck); then add workers or \
         replicas, or raise its listen backlog",
        attempt.place()
    ));
    let finding = Finding::observed("accept-queue-full", summary);
    let finding = finding.facts(queue).facts(cpu::describe(attempt));
    Some(finding.rules_out(["a firewall", "a wrong port"]).fix(fix))
}

/// Drops other than the one that every SYN to a closed port gets.
fn drops<'a>(attempt: &Attempt<'a>) -> impl Iterator<Item = &'a PacketDrop> + use<'a> {
    let refused = attempt.dial.outcome() == Outcome::Refused;
    let all = attempt.evidence().into_iter().flat_map(|evidence| &evidence.drops);
    all.filter(move |drop| match refused {
        true => drop.reason.contains("NETFILTER"),
        false => drop.reason != "NO_SOCKET",
    })
}

fn side(attempt: &Attempt, drop: &PacketDrop) -> String {
    match drop.place() {
        DropPlace::Pod => "inside the pod's network namespace".into(),
        _ => format!("on node {}", attempt.node),
    }
}

fn describe_drop(attempt: &Attempt, drop: &PacketDrop) -> String {
    let packets = words::count(drop.count, if drop.reply { "SYN-ACK" } else { "SYN" });
    let reason = if drop.reason.is_empty() { "no reason given" } else { &drop.reason };
    format!("the kernel dropped {packets} {}: {reason}", side(attempt, drop))
}

pub(crate) fn packets_dropped(attempt: &Attempt) -> Option<Finding> {
    let (confidence, what) = match attempt.dial.outcome() {
        Outcome::Timeout if syn_unanswered(attempt) => syn_vanished(attempt)?,
        Outcome::Timeout => request_vanished(attempt)?,
        Outcome::Refused | Outcome::Unreachable => turned_away(attempt)?,
        _ => return None,
    };
    let listener = attempt.reached_listener();
    let answerer = words::capitalized(attempt.answerer());
    let summary = match listener {
        Some(listener) => format!("{what} {answerer} does listen on {}.", endpoint(listener)),
        None => what,
    };
    let policies = words::list(&attempt.policies);
    let (node, port) = (attempt.node, attempt.dial.port);
    let source = match attempt.dial.source_address.as_str() {
        "" => attempt.dialer(),
        address => address.into(),
    };
    let in_pod = drops(attempt).any(|drop| drop.place() == DropPlace::Pod);
    let look_at = match (policies.is_empty(), in_pod) {
        (false, _) => format!("NetworkPolicy {policies}, then the firewall of node {node}"),
        (true, true) => "the firewall rules inside the pod, such as a mesh sets".into(),
        (true, false) => format!("the firewall and routes of node {node}, and the network plugin"),
    };
    let mut finding = Finding::new("packets-dropped", confidence, summary)
        .facts(drops(attempt).map(|drop| describe_drop(attempt, drop)))
        .facts((!policies.is_empty()).then(|| format!("NetworkPolicy {policies} selects the pod")))
        .fix(fixes::advice(format!(
            "let {source} reach the pod on TCP port {port}: look at {look_at}"
        )));
    if listener.is_some() {
        finding = finding.rules_out(["a wrong port", "slow start", "a slow handler"]);
    }
    if attempt.evidence().is_some_and(|evidence| evidence.accept_queue.is_some()) {
        finding = finding.rules_out(["a full accept queue"]);
    }
    Some(finding)
}

fn syn_vanished(attempt: &Attempt) -> Option<(Confidence, String)> {
    let (dialer, node) = (attempt.dialer(), attempt.node);
    let syns = format!("{}'s SYNs to {}", words::capitalized(&dialer), attempt.dial.destination());
    if let Some(drop) = drops(attempt).max_by_key(|drop| drop.count) {
        let by = if drop.reason.contains("NETFILTER") { " by a firewall rule" } else { "" };
        let side = side(attempt, drop);
        let what = match drop.reply {
            true => format!("{syns} arrive, but the replies are dropped{by} {side}."),
            false => format!("{syns} are dropped{by} {side}."),
        };
        return Some((Confidence::Observed, what));
    }
    let evidence = attempt.evidence()?;
    if evidence.syn_sent == Some(false) {
        return Some((
            Confidence::Observed,
            format!("{syns} are dropped before they leave node {node}."),
        ));
    }
    let has_room =
        evidence.accept_queue.is_none_or(|queue| queue.queued <= queue.limit.unwrap_or(0));
    (attempt.reached_listener().is_some() && has_room).then(|| {
        (
            Confidence::Inferred,
            format!("{syns} go unanswered: they or the replies are lost on the way."),
        )
    })
}

fn request_vanished(attempt: &Attempt) -> Option<(Confidence, String)> {
    let sent =
        attempt.dial.transmission.filter(|sent| !sent.acknowledged && sent.retransmits > 0)?;
    let what = format!(
        "The connection to {} opens, but the request is never acknowledged, though sent again {}: \
         packets are lost on the way.",
        attempt.dial.destination(),
        words::times(sent.retransmits.into())
    );
    Some((Confidence::Inferred, what))
}

/// Something other than the pod said no.
fn turned_away(attempt: &Attempt) -> Option<(Confidence, String)> {
    let (dial, node) = (attempt.dial, attempt.node);
    // Without the pod's listeners, a reject may as well be kube-proxy's for an empty Service.
    if !attempt.listeners_known() || listeners::found_port_shut(attempt) {
        return None;
    }
    let connections = format!("{}'s connections to {}", attempt.dialer(), dial.destination());
    let dropped = drops(attempt).next();
    Some(match (dial.outcome(), dial.refusal(), dropped) {
        (_, _, Some(drop)) if drop.reason.contains("NETFILTER") => (
            Confidence::Observed,
            format!("A firewall rule {} rejects {connections}.", side(attempt, drop)),
        ),
        (Outcome::Unreachable, ..) => {
            (Confidence::Observed, format!("Node {node} finds no route for {connections}."))
        }
        (_, Refusal::LocalReject, _) => {
            (Confidence::Observed, format!("A firewall rule on node {node} rejects {connections}."))
        }
        _ => (Confidence::Inferred, format!("A firewall or a NAT rule turns away {connections}.")),
    })
}
