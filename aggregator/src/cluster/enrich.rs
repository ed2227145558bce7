//! Names the Services and pods behind the bare addresses in an agent's events.

use probelight_proto::{
    Timestamp,
    v1::{event::Detail, *},
};

use super::{inventory::Inventory, objects::Key};

impl Inventory {
    pub(super) fn enrich(&self, event: &mut Event) {
        let time = event.at();
        match &mut event.detail {
            Some(Detail::Dial(dial)) => self.name_dial(dial, time),
            Some(Detail::Recovery(recovery)) => {
                recovery.dial.iter_mut().for_each(|dial| self.name_dial(dial, time));
            }
            Some(Detail::Exit(exit)) => {
                self.name_peers(exit.evidence.as_mut(), time);
                let namespace = event.pod.as_ref().map_or("", |pod| &pod.namespace);
                for lookup in exit.look.iter_mut().flat_map(|look| &mut look.lookups) {
                    self.name_lookup(lookup, namespace, time);
                }
            }
            _ => {}
        }
        // An agent that was cut off from the API server may know a pod only from the node's files.
        if let Some(pod) = event.pod.as_mut().filter(|pod| pod.node.is_empty())
            && let Some(known) = self.pods.get(&pod.uid).map(|record| record.pod())
            && known.node == event.node
        {
            *pod = known;
        }
        event.pod.iter_mut().for_each(|pod| self.add_workload_facts(pod));
        event.namespace = event.home_namespace().into();
    }

    pub(super) fn add_workload_facts(&self, pod: &mut Pod) {
        let Some(workload) = pod.owner.as_ref().and_then(|it| self.workload(it)) else { return };
        pod.replicas = workload.wanted;
        pod.change = workload.change.clone().filter(|change| change.time <= pod.created);
        for container in pod.containers.iter_mut().filter(|it| !it.image.is_empty()) {
            container.injected = !workload.containers.contains(&container.name);
        }
    }

    fn name_dial(&self, dial: &mut Dial, time: Timestamp) {
        self.name_peers(dial.evidence.as_mut(), time);
        if !matches!(dial.dialer(), Dialer::ApiServer | Dialer::Konnectivity) {
            return;
        }
        let mut target = dial.target.take().unwrap_or_default();
        if target.service.is_none() && target.url_host.is_empty() && !target.through_proxy {
            target.service = self.service_at(&dial.address);
            if target.service.is_some() {
                target.service_port = dial.port;
            }
        }
        self.name_backend(&mut target, &dial.address, dial.port, time);
        dial.target = Some(target);
    }

    fn name_backend(&self, target: &mut CallTarget, dialled: &str, port: u32, time: Timestamp) {
        if target.backend_pod.is_some() || target.through_proxy {
            return;
        }
        let pod = match target.backend_address.as_str() {
            "" => self.pods.at_address(dialled, port, time),
            backend => self.pods.at_address(backend, target.backend_port, time),
        };
        if let Some(pod) = pod {
            target.backend_pod = Some(ObjectRef::new("Pod", &pod.namespace, &pod.name));
            target.backend_pod_uid = pod.uid;
        }
    }

    fn name_lookup(&self, lookup: &mut FailedLookup, namespace: &str, time: Timestamp) {
        if let Some(resolver) = &mut lookup.resolver {
            resolver.service = self.service_at(&resolver.address);
            let pod = self.pods.at_address(&resolver.address, resolver.port, time);
            resolver.workload = pod.and_then(|pod| pod.owner);
        }
        let labels: Vec<_> = lookup.name.split('.').collect();
        lookup.similar = match labels[..] {
            _ if lookup.result() != LookupResult::UnknownName => Vec::new(),
            [name] => self.similar_services(&Key::new(namespace, name)),
            [name, namespace] | [name, namespace, "svc", ..] => {
                self.similar_services(&Key::new(namespace, name))
            }
            _ => Vec::new(),
        };
    }

    fn name_peers(&self, evidence: Option<&mut NodeEvidence>, time: Timestamp) {
        let Some(evidence) = evidence else { return };
        let names = |address: &str, port, time| {
            let pod = self.pods.at_address(address, port, time);
            (self.service_at(address), pod.and_then(|pod| pod.owner))
        };
        for failure in &mut evidence.outbound {
            let time = failure.last_time.unwrap_or(time);
            (failure.service, failure.workload) = names(&failure.address, failure.port, time);
        }
        let awaited = evidence.waits.iter_mut().flat_map(|wait| &mut wait.peer);
        for peer in awaited.chain(&mut evidence.last_peer) {
            (peer.service, peer.workload) = names(&peer.address, peer.port, time);
        }
    }
}

/// The Services that an event's failed connections were for, each with its port if an API server
/// dialled it.
pub(super) fn dialled_services(event: &Event) -> impl Iterator<Item = (&ObjectRef, Option<u32>)> {
    let look = match &event.detail {
        Some(Detail::Exit(exit)) => exit.look.as_ref(),
        _ => None,
    };
    let resolvers = look.into_iter().flat_map(|it| &it.lookups).flat_map(|it| &it.resolver);
    let (evidence, call) = match &event.detail {
        Some(Detail::Dial(dial)) => (
            dial.evidence.as_ref(),
            dial.target.as_ref().filter(|_| dial.dialer() == Dialer::ApiServer),
        ),
        Some(Detail::Exit(exit)) => (exit.evidence.as_ref(), None),
        _ => (None, None),
    };
    let outbound = evidence.into_iter().flat_map(|evidence| &evidence.outbound);
    let outbound = outbound.filter_map(|failure| Some((failure.service.as_ref()?, None)));
    let waits = evidence.into_iter().flat_map(|it| &it.waits).flat_map(|wait| &wait.peer);
    let peers = waits.chain(evidence.and_then(|it| it.last_peer.as_ref())).chain(resolvers);
    let reached = peers.filter_map(|peer| Some((peer.service.as_ref()?, None)));
    outbound
        .chain(reached)
        .chain(call.and_then(|to| Some((to.service.as_ref()?, Some(to.service_port)))))
}
