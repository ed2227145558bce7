//! Gives each verdict its pod and its evidence, and enters it in the ledger.

use std::net::SocketAddr;

use probelight_proto::v1::{
    Dial, Dialer, Event, Expectation, ForeignAnswer, NodeEvidence, Outcome, ProbeKind, Protocol,
    Stage, event::Detail,
};

use super::{
    Tracer,
    evidence::Scene,
    inventory::{Inventory, happened},
    ledger::{Entry, Key},
};
use crate::{
    clock::{Nanos, SECOND, span},
    dial::{CallResult, Candidate, ProbeResult, Verdict, Wire, describe},
    node::{containers::Instance, pods::PodFacts, procfs, targets},
};

/// A readiness probe that has not yet passed is expected to fail for this long.
const ORDINARY_START: Nanos = 30 * SECOND;
const REPEAT_FOREIGN_ANSWER: Nanos = 300 * SECOND;

impl Tracer {
    pub(super) fn enter_probe(&mut self, mut result: ProbeResult) {
        let ProbeResult { began, verdict, .. } = result;
        let passed = verdict.outcome == Outcome::Ok;
        let shared_with =
            self.attribution.settle(&mut result.candidates, began, passed, &self.inventory);
        let mut probes: Vec<_> = result.candidates.iter().map(|c| c.probe.kind).collect();
        probes.sort_unstable();
        let mut dial = Dial { probes, shared_with, ..result.dial() };

        let first = result.candidates.first();
        let instance =
            first.and_then(|first| self.inventory.containers.get(&first.container_id)).cloned();
        let (server, backend) = (result.wire.server, None);
        let key = match &instance {
            Some(instance) => Key::Probes(instance.id.clone()),
            None if passed => return,
            None => Key::Calls { dialer: Dialer::Kubelet, server, backend },
        };
        if !passed {
            let is_repeat = !self.ledger.streaks(&key).is_empty();
            let pod = instance.as_ref().map(|instance| (instance.pod_uid.as_str(), Some(instance)));
            dial.evidence =
                Some(self.scene().of_failure(&result.wire, began, verdict, pod, &[], is_repeat));
        }
        if let Some(instance) = &instance {
            if passed {
                self.check_who_answered(&result, &dial, instance);
            } else {
                dial.set_expected(self.expectation(
                    &result.candidates,
                    &dial,
                    instance,
                    verdict.at,
                ));
            }
        }
        let alike = result.candidates.len() as u32;
        let thresholds =
            result.candidates.iter().map(|candidate| candidate.probe.failure_threshold);
        let entry = Entry {
            key: key.clone(),
            subject: instance
                .as_ref()
                .map(|instance| self.inventory.about(instance))
                .unwrap_or_default(),
            thresholds: thresholds
                .flat_map(|threshold| [threshold, threshold.saturating_mul(alike)])
                .collect(),
            dial,
            began,
            at: verdict.at,
        };
        self.ledger.enter(entry, &self.clock, &mut self.events);
        self.ledger.set_time_to_listen(&key, || {
            let instance = instance.filter(|it| it.seen_from_birth && !it.waited_for_peer)?;
            let sockets = self.inventory.listeners.of(&instance.id).iter();
            let opened = sockets
                .filter(|socket| socket.address.port() == server.port())
                .find_map(|s| s.opened);
            Some(span(instance.born?, opened?))
        });
    }

    fn expectation(
        &self,
        candidates: &[Candidate],
        dial: &Dial,
        instance: &Instance,
        at: Nanos,
    ) -> Expectation {
        let facts = self.inventory.pods.get(&instance.pod_uid);
        let is_deleted = facts.is_some_and(|facts| facts.pod.terminating_since.is_some());
        if is_deleted || instance.stopping.is_some_and(|stopping| stopping <= at) {
            return Expectation::Terminating;
        }
        let is_starting = |candidate: &Candidate| match candidate.probe.kind() {
            ProbeKind::Startup => true,
            ProbeKind::Readiness => {
                let delay = Nanos::from(candidate.probe.initial_delay_seconds) * SECOND;
                instance.born.is_some_and(|born| at < born + delay + ORDINARY_START)
            }
            _ => false,
        };
        let has_passed = self.ledger.has_passed(&Key::Probes(instance.id.clone()), &dial.probes);
        if !has_passed && candidates.iter().all(is_starting) {
            Expectation::Starting
        } else {
            Expectation::Unspecified
        }
    }

    /// Reports a probe that passes because something outside its pod holds the port on the node.
    fn check_who_answered(&mut self, result: &ProbeResult, dial: &Dial, instance: &Instance) {
        let (server, at) = (result.wire.server, result.wire.connected.unwrap_or(result.began));
        let Some(candidate) = result.candidates.first().filter(|_| result.redirects == 0) else {
            return;
        };
        let may_leave_pod = candidate.pod.host_network || !candidate.probe.host.is_empty();
        let is_translated = result.wire.backend.is_some_and(|backend| backend != server);
        let key = (instance.id.clone(), server);
        if !may_leave_pod
            || is_translated
            || self.foreign_answers.get(&key).is_some_and(|&until| at < until)
        {
            return;
        }
        let node_network = self.kernel.layout.node_network();
        let owner_of = |id| self.inventory.containers.get(id);
        let takers: Vec<_> = (self.inventory.listeners.all())
            .filter(|(_, socket)| {
                socket.network == node_network && socket.accepts(server) && socket.is_open_at(at)
            })
            .map(|(id, socket)| (owner_of(id), socket))
            .collect();
        let is_own =
            |owner: Option<&Instance>| owner.is_some_and(|owner| owner.pod_uid == instance.pod_uid);
        let Some(&(owner, socket)) = takers.first() else { return };
        if takers.iter().any(|(owner, _)| is_own(*owner)) || !procfs::is_local(server.ip()) {
            return;
        }
        let mut answered_by = self.inventory.describe(owner, socket, at, &self.clock);
        answered_by.pod = owner.and_then(|owner| self.inventory.pod_reference(owner));
        let evidence = NodeEvidence {
            dialled_node: true,
            ..self.scene().pod(&instance.pod_uid, Some(instance), at)
        };
        let dial = Dial {
            evidence: Some(evidence),
            first_time: Some(self.clock.time(result.began)),
            ..dial.clone()
        };
        let detail = Detail::ForeignAnswer(ForeignAnswer {
            dial: Some(dial),
            answered_by: Some(answered_by),
        });
        self.events.push(happened(self.inventory.about(instance), at, &self.clock, detail));
        self.foreign_answers.insert(key, at + REPEAT_FOREIGN_ANSWER);
    }

    pub(super) fn enter_call(&mut self, result: CallResult) {
        let CallResult { target, began, verdict, wire, pooled, through_proxy } = result;
        let passed = verdict.outcome == Outcome::Ok;
        let duties = self.attachments.duties(wire.cgroup);
        let Some(dialer) = (if wire.is_received() { Some(Dialer::Peer) } else { duties.calls_as })
        else {
            return;
        };
        if target.is_none() && (passed || !duties.only_serves_api) {
            return;
        }
        // After NAT the packets go elsewhere; if they still have a Service's address, they got nowhere.
        let is_service_address = |address: &SocketAddr| {
            let target = target.as_deref().filter(|target| target.service.is_some());
            target.is_some_and(|target| target.addresses.contains(&address.ip().to_string()))
        };
        let backend = wire.backend.filter(|backend| !through_proxy && !is_service_address(backend));
        let mut named = targets::call_target(target.as_deref(), backend);
        named.through_proxy = through_proxy;
        let mut dial = Dial {
            dialer: dialer.into(),
            protocol: Protocol::Https.into(),
            target: Some(named),
            ..describe(&wire, began, verdict, pooled)
        };

        let served_by = wire
            .is_received()
            .then(|| backend_pod(&self.inventory, wire.server))
            .flatten()
            .cloned();
        let instance = match &served_by {
            Some(facts) => self.inventory.server_of(facts, wire.server.port(), verdict.at),
            None => self.inventory.containers.by_cgroup(wire.cgroup),
        }
        .cloned();
        let subject = match (&served_by, &instance) {
            (Some(facts), instance) => self.inventory.about_pod(facts, instance.as_ref()),
            (None, Some(instance)) => self.inventory.about(instance),
            (None, None) => Event::default(),
        };
        if !passed {
            let pod = served_by.as_ref().map(|facts| (facts.pod.uid.as_str(), instance.as_ref()));
            let backends =
                target.iter().flat_map(|target| &target.backends).filter(|_| backend.is_none());
            let others: Vec<_> = backends.filter_map(targets::backend_address).collect();
            dial.evidence =
                Some(self.scene().of_failure(&wire, began, verdict, pod, &others, true));
            if served_by.is_some_and(|facts| facts.pod.terminating_since.is_some()) {
                dial.set_expected(Expectation::Terminating);
            }
            if verdict.stage == Stage::Tls && wire.is_received() {
                self.certificates.suspect(wire.server);
            }
        }
        let key = Key::Calls { dialer, server: wire.server, backend };
        let entry = Entry { key, subject, dial, began, at: verdict.at, thresholds: vec![2, 3] };
        self.ledger.enter(entry, &self.clock, &mut self.events);
    }

    /// Samples the CPU of containers that someone has begun to wait for.
    pub(super) fn sample_waits(&mut self) {
        const NOTICED_AFTER: Nanos = SECOND / 20;
        const LONG_PAST: Nanos = SECOND / 2;
        let (now, inventory) = (self.clock.now, &self.inventory);
        let is_fresh =
            |(_, since): &(&Wire, Nanos)| (since + NOTICED_AFTER..since + LONG_PAST).contains(&now);
        for (wire, since) in self.tracker.waits().filter(is_fresh) {
            let mut instances = Vec::new();
            if wire.is_received() {
                let facts = backend_pod(inventory, wire.server);
                instances.extend(
                    facts.and_then(|facts| inventory.server_of(facts, wire.server.port(), since)),
                );
            } else {
                let probes = crate::dial::Directory::probes_of(inventory, wire.server, since);
                instances.extend(
                    probes.iter().filter_map(|probe| inventory.containers.get(&probe.container_id)),
                );
            }
            for instance in instances {
                if !self.readings.has_sample_since(&instance.id, since) {
                    self.readings.sample_cpu(&self.mounts, instance, now);
                }
            }
        }
    }
}

/// The pod on this node that is a webhook's backend at this address.
pub fn backend_pod(inventory: &Inventory, address: SocketAddr) -> Option<&PodFacts> {
    let target = inventory.targets.by_address(address)?;
    inventory.pods.get(&targets::backend_at(target, address)?.pod_uid)
}

impl Scene<'_> {
    /// The evidence for a failed dial. `pod` is its target, where that is on this node, and
    /// `backends` are where its packets may have been going when they were dropped.
    fn of_failure(
        &mut self,
        wire: &Wire,
        began: Nanos,
        verdict: Verdict,
        pod: Option<(&str, Option<&Instance>)>,
        backends: &[SocketAddr],
        is_repeat: bool,
    ) -> NodeEvidence {
        let (server, at) = (wire.server, verdict.at);
        let is_timeout = matches!(verdict.outcome, Outcome::Timeout | Outcome::BodyStalled);
        let mut evidence =
            pod.map(|(uid, instance)| self.pod(uid, instance, at)).unwrap_or_default();
        if let Some((uid, instance)) = pod {
            if is_timeout {
                evidence.accept_queue = self.accept_queue(uid, server, at);
            }
            if let Some(instance) = instance {
                self.add_cpu(&mut evidence, instance, is_timeout.then_some(began));
                let fresh = if is_repeat { at.saturating_sub(SECOND / 2) } else { at };
                evidence.outbound = self.outbound(instance, at, fresh);
            }
        }
        if verdict.stage == Stage::Connect {
            let has_no_listener =
                pod.is_some_and(|(uid, _)| self.inventory.acceptor(uid, server, at).is_none());
            // A reset from a port that is known to be closed needs no more explaining.
            if !(wire.connect_failure.is_some_and(|failure| failure.by_reset) && has_no_listener) {
                let servers = [&[server], wire.backend.as_slice(), backends].concat();
                evidence.drops = self.drops(wire.client, &servers, wire.began);
            }
            evidence.syn_sent = wire.sees_packets().then_some(wire.syns > 0);
        }
        evidence.conntrack = is_timeout.then(procfs::conntrack).flatten();
        evidence.dialled_node = procfs::is_local(server.ip());
        evidence.source_ports =
            (verdict.outcome == Outcome::NoSourcePort).then(procfs::source_ports).flatten();
        evidence
    }
}
