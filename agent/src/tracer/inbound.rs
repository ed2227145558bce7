//! Reports connections to the node's pods that were refused or dropped, from the kernel's counters.

use std::{collections::HashMap, net::SocketAddr};

use probelight_agent_ebpf::tables::DropKey;
use probelight_proto::{
    evidence::NO_SOCKET,
    v1::{InboundFailure, event::Detail},
};

use super::{inventory::Inventory, node_view::NodeView};
use crate::{
    clock::{Nanos, SECOND},
    kernel::record::{ip_address, socket_address},
    node::{pods::PodFacts, procfs},
};

const MAX_SOURCES: usize = 16;
/// After the first report on a port, the next waits this long.
const FOLD_FOR: Nanos = 5 * SECOND;
/// A counter that has not risen for this long is removed, which keeps the map quick to read.
const FORGET_AFTER: Nanos = 60 * SECOND;

/// What has been reported so far. The kernel's map bounds both.
#[derive(Default)]
pub struct Inbound {
    counts: HashMap<DropKey, u64>,
    quiet_until: HashMap<SocketAddr, Nanos>,
}

/// The pod that is meant to serve this address.
fn addressee(inventory: &Inventory, server: SocketAddr, at: Nanos) -> Option<&PodFacts> {
    inventory.backend_pod(server).or_else(|| {
        inventory.pods.all().find(|facts| {
            // Declaring a port is optional, so one that it listens on counts too.
            let has_port = || {
                facts.ports().any(|(_, port)| port == u32::from(server.port()))
                    || (inventory.pod_listeners(&facts.pod.uid, at))
                        .any(|(_, socket)| socket.address.port() == server.port())
            };
            let has_address = facts.addresses.contains(&server.ip());
            // A look-up of the route is dear, so it comes after the port.
            (has_address || facts.pod.host_network)
                && has_port()
                && (has_address || procfs::is_local(server.ip()))
                && inventory.is_running(&facts.pod.uid, at)
        })
    })
}

impl Inbound {
    pub fn report(&mut self, node: &mut NodeView) {
        let now = node.clock.now;
        let entries = node.readings.drops.not_older_than(now, now, || node.kernel.drops()).clone();
        self.counts.retain(|key, _| entries.contains_key(key));
        self.quiet_until.retain(|_, until| now < *until);

        let mut risen = HashMap::<_, Vec<_>>::new();
        for (key, counted) in entries {
            let server = socket_address(key.server);
            if now >= counted.last_ns + FORGET_AFTER {
                node.kernel.forget_drops(key);
            } else if !self.quiet_until.contains_key(&server) {
                let before = self.counts.insert(key, counted.count).unwrap_or(0);
                // A count that fell was evicted and began again.
                let rise = counted.count.checked_sub(before).unwrap_or(counted.count);
                let is_refusal = node.drop_reason(&key).map(|reason| reason == NO_SOCKET);
                if rise > 0 {
                    risen.entry((server, is_refusal)).or_default().push((
                        key,
                        rise,
                        counted.last_ns,
                    ));
                }
            }
        }
        for ((server, is_refusal), drops) in risen {
            self.report_port(node, server, is_refusal, drops);
        }
    }

    fn report_port(
        &mut self,
        node: &mut NodeView,
        server: SocketAddr,
        is_refusal: Option<bool>,
        mut drops: Vec<(DropKey, u64, Nanos)>,
    ) -> Option<()> {
        let at = drops.iter().map(|(_, _, at)| *at).max()?;
        let facts = addressee(&node.inventory, server, at)?.clone();
        let uid = &facts.pod.uid;
        let is_probed = facts.probes().any(|(_, probe)| probe.port == u32::from(server.port()));
        let instance = node.inventory.server_of(&facts, server.port(), at).cloned();
        let refused =
            is_refusal.unwrap_or_else(|| node.inventory.acceptor(uid, server, at).is_none());

        // The kubelet's own probes are reported as dials.
        drops.retain(|(key, ..)| {
            node.place_of(key).is_some()
                && !(is_probed && procfs::is_from_node(ip_address(key.client)))
        });
        let (first, ..) = drops.first()?;
        let count = drops.iter().map(|(_, rise, _)| rise).sum::<u64>();
        let mut evidence = node.pod(uid, instance.as_ref(), at);
        evidence.drops.extend(node.describe_drop(first, count));
        if !refused {
            evidence.accept_queue = node.accept_queue(uid, server, at);
            evidence.conntrack = procfs::conntrack();
        }
        let mut sources: Vec<_> = drops.iter().map(|(key, ..)| ip_address(key.client)).collect();
        sources.sort_unstable();
        sources.dedup();
        let failure = InboundFailure {
            address: server.ip().to_string(),
            port: server.port().into(),
            sources: sources.iter().take(MAX_SOURCES).map(ToString::to_string).collect(),
            count: count.try_into().unwrap_or(u32::MAX),
            refused,
            evidence: Some(evidence),
            service: node
                .inventory
                .targets
                .by_address(server)
                .and_then(|target| target.service.clone()),
        };
        let subject = node.inventory.about_pod(&facts, instance.as_ref());
        node.report(subject, at, Detail::InboundFailure(failure));
        self.quiet_until.insert(server, node.clock.now + FOLD_FOR);
        Some(())
    }
}
