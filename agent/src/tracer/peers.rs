//! Adds a failing container's peers to its evidence, from the node's listing and its closed connections.
//!
//! Listings are paused, so a failure may have to wait for the next.

use std::{collections::HashSet, mem};

use probelight_agent_ebpf::connection::{CLOSED_KEPT, Connection};
use probelight_proto::v1::{Event, NodeEvidence, event::Detail};

use super::{
    connection::Dialled,
    inventory::{Inventory, happened},
    listing::Scope,
    moment::Moment,
    node_view::NodeView,
    usual::Key,
};
use crate::{
    clock::{MILLISECOND, Nanos, SECOND, jiffy},
    kernel::Feature,
    node::containers::Instance,
};

/// How long a failure waits for a listing: a container's first, which is news, and its later ones.
const FIRST_PATIENCE: Nanos = 300 * MILLISECOND;
const LATER_PATIENCE: Nanos = 2 * SECOND;
/// Threads that were listed later than this after a probe say nothing of it.
const THREADS_FRESH_FOR: Nanos = 250 * MILLISECOND;
/// Verdicts that wait at once, and likewise other events.
pub const MAX_HELD: usize = 1024;

/// Those of a container's sockets that it had dialled.
pub fn dialled(
    inventory: &Inventory,
    instance: &Instance,
    sockets: &[Connection],
    at: Nanos,
) -> Vec<Dialled> {
    // The kernel's mark is missing from the sockets of a listener with a backlog of 0.
    let (served, jiffy) = (inventory.served_ports(&instance.pod_uid, at), jiffy());
    let is_dialled = |socket: &&Connection| {
        socket.time_ns != 0 && socket.is_accepted == 0 && !served.contains(&socket.local_port)
    };
    sockets.iter().filter(is_dialled).map(|socket| Dialled::read(socket, jiffy)).collect()
}

/// Has a container watched, and its unconfirmed samples discarded.
pub fn note_failure(node: &mut NodeView, instance: &Instance) {
    node.readings.watches.note_failure(&mut node.kernel, &node.inventory, instance, node.clock.now);
}

/// Lists the node if it may. Says whether there is now a listing for this moment, or no use in waiting for one.
pub fn are_readable(node: &mut NodeView, moment: &Moment) -> bool {
    let (now, listing) = (node.clock.now, &mut node.readings.listing);
    listing.refresh(&mut node.kernel, Scope::ConnectionsAndThreads, moment.settled, now);
    let watched_since = node.readings.watches.watched_since(&moment.container_id);
    let is_repeat = watched_since.is_some_and(|since| since <= moment.began);
    let patience = if is_repeat { LATER_PATIENCE } else { FIRST_PATIENCE };
    let is_hopeless = now >= moment.settled && listing.next_at > moment.settled + patience;
    listing.read_at >= moment.settled || is_hopeless || !node.kernel.has(Feature::SecondLook)
}

/// Adds what is known by now.
pub fn add(node: &mut NodeView, evidence: &mut NodeEvidence, moment: &Moment) {
    let Some(instance) = node.inventory.containers.get(&moment.container_id) else { return };
    let open = node.readings.listing.connections_of(instance.cgroup_id, moment.at);
    node.readings.unlisted += u64::from(open.is_none() && node.kernel.has(Feature::SecondLook));
    add_with(node, evidence, moment, open);
}

/// The same for a container that has ended, and so has no open connection.
pub fn add_after_exit(node: &NodeView, evidence: &mut NodeEvidence, moment: &Moment) {
    add_with(node, evidence, moment, Some(&[]));
}

fn add_with(
    node: &NodeView,
    evidence: &mut NodeEvidence,
    moment: &Moment,
    open: Option<&[Connection]>,
) {
    let Some(instance) = node.inventory.containers.get(&moment.container_id) else { return };
    let mut connections = dialled(&node.inventory, instance, open.unwrap_or_default(), moment.at);
    let mut complete_since = None;
    if let Some(watched_since) = node.readings.watches.watched_since(&instance.id)
        && let Some(closed) = node.kernel.closed_connections(instance.cgroup_id)
    {
        let has_overwritten = closed.count > CLOSED_KEPT as u64;
        let oldest = closed.latest.iter().map(|socket| socket.time_ns).min();
        complete_since = if has_overwritten { oldest } else { Some(watched_since) };

        // One that closed just after the listing is in both, and must count once.
        let identity = |connection: &Dialled| (connection.local_port, connection.peer);
        let waiting = connections.iter().filter(|connection| connection.waiting.is_some());
        let listed: HashSet<_> = waiting.map(identity).collect();
        let closed = dialled(&node.inventory, instance, &closed.latest, moment.at);
        connections.extend(
            closed.into_iter().filter(|connection| !listed.contains(&identity(connection))),
        );
    }
    let key = Key::of(&node.inventory, instance);
    let usual = |peer| node.readings.usual.waits_for(key.as_ref()?, peer);
    evidence.waits = moment.waits(&connections, usual);
    if moment.is_probe {
        evidence.earlier_waits = moment.earlier_waits(&connections, usual);
    }
    // With either kind of connection unseen, the peer that it last heard from may be missing.
    if let Some(since) = complete_since.filter(|_| open.is_some()) {
        evidence.replies = moment.replies(&connections, since, &node.clock);
        if moment.is_probe && evidence.replies.is_empty() {
            evidence.earlier_replies =
                moment.with_earlier_checks().replies(&connections, since, &node.clock);
        }
    }
}

/// Reports an event once its peers have been added to its evidence.
pub fn report_with_peers(node: &mut NodeView, instance: &Instance, detail: Detail, moment: Moment) {
    let event = happened(node.inventory.about(instance), moment.at, &node.clock, detail);
    if node.readings.held.len() < MAX_HELD {
        node.readings.held.push((event, moment));
    } else {
        report(node, event, &moment);
    }
}

/// Reports the events whose peers can be read.
pub fn report_readable(node: &mut NodeView) {
    for (event, moment) in mem::take(&mut node.readings.held) {
        if are_readable(node, &moment) {
            report(node, event, &moment);
        } else {
            node.readings.held.push((event, moment));
        }
    }
}

pub fn report_all(node: &mut NodeView) {
    for (event, moment) in mem::take(&mut node.readings.held) {
        report(node, event, &moment);
    }
}

fn report(node: &mut NodeView, mut event: Event, moment: &Moment) {
    let listing = &node.readings.listing;
    let wants_threads = matches!(event.detail, Some(Detail::PeerReport(_)))
        && (moment.at..moment.at + THREADS_FRESH_FOR).contains(&listing.read_at);
    let instance = node.inventory.containers.get(&moment.container_id).filter(|_| wants_threads);
    let threads = instance.and_then(|instance| listing.threads.get(&instance.cgroup_id).copied());
    if let Some(evidence) = event.evidence_mut() {
        evidence.threads = threads;
        add(node, evidence, moment);
    }
    // A suspect is read only for what it waits for.
    let tells_nothing = matches!(&event.detail, Some(Detail::PeerReport(report))
        if report.probe_elapsed.is_none() && event.evidence().is_some_and(|read| read.waits.is_empty()));
    if !tells_nothing {
        node.events.push(event);
    }
}
