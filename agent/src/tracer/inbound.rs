//! Reports connections to the node's pods that were refused or dropped, from the kernel's counters.

use std::{collections::HashMap, net::SocketAddr};

use probelight_agent_ebpf::tables::DropKey;
use probelight_proto::v1::{InboundFailure, event::Detail};

use super::{
    Tracer,
    inventory::{Inventory, happened},
    verdicts::backend_pod,
};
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
    backend_pod(inventory, server).or_else(|| {
        inventory.pods.all().find(|facts| {
            facts.ports().any(|(_, port)| port == u32::from(server.port()))
                && (facts.addresses.contains(&server.ip())
                    || (facts.pod.host_network && procfs::is_local(server.ip())))
                && inventory.is_running(&facts.pod.uid, at)
        })
    })
}

impl Tracer {
    pub(super) fn report_inbound(&mut self) {
        let now = self.clock.now;
        let tables = &mut self.kernel.tables;
        let entries = self.readings.drops.not_older_than(now, now, || tables.drops()).clone();
        self.inbound.counts.retain(|key, _| entries.contains_key(key));
        self.inbound.quiet_until.retain(|_, until| now < *until);

        let mut risen = HashMap::<_, Vec<_>>::new();
        for (key, counted) in entries {
            let server = socket_address(key.server);
            if now >= counted.last_ns + FORGET_AFTER {
                tables.forget_drops(key);
            } else if !self.inbound.quiet_until.contains_key(&server) {
                let before = self.inbound.counts.insert(key, counted.count).unwrap_or(0);
                // A count that fell was evicted and began again.
                let rise = counted.count.checked_sub(before).unwrap_or(counted.count);
                let is_refusal = self
                    .kernel
                    .layout
                    .drop_reasons
                    .get(&key.reason)
                    .map(|reason| reason == "NO_SOCKET");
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
            self.report_port(server, is_refusal, drops);
        }
    }

    fn report_port(
        &mut self,
        server: SocketAddr,
        is_refusal: Option<bool>,
        mut drops: Vec<(DropKey, u64, Nanos)>,
    ) -> Option<()> {
        let at = drops.iter().map(|(_, _, at)| *at).max()?;
        let facts = addressee(&self.inventory, server, at)?.clone();
        let uid = &facts.pod.uid;
        let is_probed = facts.probes().any(|(_, probe)| probe.port == u32::from(server.port()));
        let instance = self.inventory.server_of(&facts, server.port(), at).cloned();
        let refused =
            is_refusal.unwrap_or_else(|| self.inventory.acceptor(uid, server, at).is_none());

        let mut scene = self.scene();
        // The kubelet's own probes are reported as dials.
        drops.retain(|(key, ..)| {
            scene.place_of(key).is_some()
                && !(is_probed && procfs::is_local(ip_address(key.client)))
        });
        let (first, ..) = drops.first()?;
        let count = drops.iter().map(|(_, rise, _)| rise).sum::<u64>();
        let mut evidence = scene.pod(uid, instance.as_ref(), at);
        evidence.drops.extend(scene.describe_drop(first, count));
        if !refused {
            evidence.accept_queue = scene.accept_queue(uid, server, at);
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
            service: self
                .inventory
                .targets
                .by_address(server)
                .and_then(|target| target.service.clone()),
        };
        let subject = self.inventory.about_pod(&facts, instance.as_ref());
        self.events.push(happened(subject, at, &self.clock, Detail::InboundFailure(failure)));
        self.inbound.quiet_until.insert(server, self.clock.now + FOLD_FOR);
        Some(())
    }
}
