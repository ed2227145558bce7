//! Names the Services and pods behind the bare addresses in an agent's events.

use std::collections::BTreeSet;

use probelight_proto::{
    Duration, Timestamp,
    evidence::RECENT_CHANGE,
    v1::{event::Detail, *},
};

use super::{
    inventory::Inventory,
    objects::{Key, Object, Resource},
};

/// A client that looks names up again has stopped dialling a pod's address this long after it was given up.
const LOOKED_UP_AGAIN: Duration = Duration::from_secs(10);

impl Inventory {
    pub fn enrich(&self, event: &mut Event) {
        let (time, has_failed) = (event.at(), event.evidence().is_some());
        let namespace = event.pod.as_ref().map_or("", |pod| &pod.namespace);
        let is_stranger = |source: &String| {
            let client = self.pods.at_address(source, 0, time);
            client.is_some_and(|client| !client.is_clusters_own() && client.namespace != namespace)
        };
        match &mut event.detail {
            Some(Detail::Dial(dial)) => {
                self.name_dial(dial, time);
                if dial.dialer() == Dialer::Peer && is_stranger(&dial.source_address) {
                    dial.set_expected(Expectation::Stranger);
                }
            }
            // A NetworkPolicy that keeps tenants from a webhook is no outage of it.
            Some(Detail::InboundFailure(failure))
                if !failure.sources.is_empty() && failure.sources.iter().all(is_stranger) =>
            {
                failure.service = None;
            }
            Some(Detail::Recovery(recovery)) => {
                recovery.dial.iter_mut().for_each(|dial| self.name_dial(dial, time));
            }
            Some(Detail::Exit(exit)) => {
                self.name_peers(exit.evidence.as_mut(), time);
                self.name_look(exit.look.as_mut(), namespace, time);
                exit.missing_api = self.missing_api(&exit.log_lines);
                exit.unresolved = self.unresolved(&exit.log_lines, exit.look.as_ref(), namespace);
            }
            Some(Detail::ExecFailure(failure)) => self.name_peers(failure.evidence.as_mut(), time),
            Some(Detail::PeerReport(report)) => self.name_peers(report.evidence.as_mut(), time),
            Some(Detail::LogTail(tail)) => {
                self.name_look(tail.look.as_mut(), namespace, time);
                tail.unresolved = self.unresolved(&tail.lines, tail.look.as_ref(), namespace);
                tail.awaited.iter_mut().for_each(|peer| self.name_peer(peer, time));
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
        if let Some(pod) = &mut event.pod {
            self.add_workload_facts(pod);
            if let Some(known) = self.pods.changed_by_admission(&pod.uid) {
                pod.admission_changes = known.admission_changes;
            }
            if has_failed || matches!(event.detail, Some(Detail::LogTail(_))) {
                pod.config_map_changes = self.config_map_changes(pod, time);
                pod.scale_down = self.scale_down(pod, time);
            }
        }
        event.namespace = event.home_namespace().into();
    }

    pub(super) fn add_workload_facts(&self, pod: &mut Pod) {
        let Some(workload) = pod.owner.as_ref().and_then(|it| self.workload(it)) else { return };
        pod.replicas = workload.status.wanted;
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

    fn name_look(&self, look: Option<&mut Look>, namespace: &str, time: Timestamp) {
        let Some(look) = look else { return };
        look.peers_mut().for_each(|peer| self.name_peer(peer, time));
        for lookup in &mut look.lookups {
            let labels: Vec<_> = lookup.name.split('.').collect();
            let (key, is_surely_ours) = match labels[..] {
                [name] => (Key::new(namespace, name), true),
                [name, namespace, "svc", ..] => (Key::new(namespace, name), true),
                [name, namespace] => (Key::new(namespace, name), false),
                _ => continue,
            };
            let is_ours = is_surely_ours || self.service_history.was_served(&key);
            lookup.lacks_service = is_ours && self.get(Resource::Services, &key).is_none();
            lookup.had_service = lookup.lacks_service && self.service_history.was_served(&key);
            if lookup.is_unknown_name() {
                lookup.similar = self.similar_services(&key);
            }
        }
    }

    fn name_peers(&self, evidence: Option<&mut NodeEvidence>, time: Timestamp) {
        let Some(evidence) = evidence else { return };
        for failure in &mut evidence.outbound {
            let mut peer = failure.peer();
            self.name_peer(&mut peer, failure.last_time.unwrap_or(time));
            (failure.service, failure.workload) = (peer.service, peer.workload);
            failure.has_moved = peer.has_moved;
        }
        evidence.peers_mut().for_each(|peer| self.name_peer(peer, time));
    }

    fn name_peer(&self, peer: &mut Peer, time: Timestamp) {
        peer.service = self.service_at(&peer.address);
        let Some(pod) = self.pods.at_address(&peer.address, peer.port, time) else { return };
        let released = self.pods.get(&pod.uid).and_then(|record| record.released);
        peer.has_moved = released.is_some_and(|released| released + LOOKED_UP_AGAIN <= time)
            && !pod.host_network
            && pod.owner.as_ref().is_some_and(|owner| self.pods.ready(owner) > 0);
        peer.workload = pod.owner;
    }

    fn scale_down(&self, pod: &Pod, time: Timestamp) -> Option<TemplateChange> {
        let scale_down = self.workload(pod.owner.as_ref()?)?.scale_down.clone();
        scale_down.filter(|change| change.time >= Some(time - RECENT_CHANGE))
    }

    fn config_map_changes(&self, pod: &Pod, time: Timestamp) -> Vec<TemplateChange> {
        let mounts = pod.containers.iter().flat_map(|container| &container.mounts);
        let names: BTreeSet<_> =
            mounts.filter(|it| it.kind == "configMap").map(|it| &it.source).collect();
        let change = |name: &String| match &self
            .get(Resource::ConfigMaps, &Key::new(&pod.namespace, name))?
            .object
        {
            Object::ConfigMap(Some(change)) if change.time >= Some(time - RECENT_CHANGE) => {
                Some(TemplateChange { parts: vec![name.clone()], ..change.clone() })
            }
            _ => None,
        };
        names.into_iter().filter_map(change).collect()
    }
}

/// The Services that an event's failed connections were for, each with its port if an API server
/// dialled it.
pub fn dialled_services(event: &Event) -> impl Iterator<Item = (&ObjectRef, Option<u32>)> {
    let awaited =
        if let Some(Detail::LogTail(tail)) = &event.detail { tail.awaited.as_ref() } else { None };
    let looked_at = event.look().into_iter().flat_map(Look::peers).chain(awaited);
    let (evidence, call) = match &event.detail {
        Some(Detail::Dial(dial))
            if dial.dialer() == Dialer::ApiServer && !event.has_untrusted_dialer() =>
        {
            (event.evidence(), dial.target.as_ref())
        }
        _ => (event.evidence(), None),
    };
    let outbound = evidence.into_iter().flat_map(|evidence| &evidence.outbound);
    let outbound = outbound.filter_map(|failure| Some((failure.service.as_ref()?, None)));
    let peers = evidence.into_iter().flat_map(NodeEvidence::peers).chain(looked_at);
    let reached = peers.filter_map(|peer| Some((peer.service.as_ref()?, None)));
    let unresolved = match &event.detail {
        Some(
            Detail::Exit(Exit { unresolved, .. }) | Detail::LogTail(LogTail { unresolved, .. }),
        ) => &unresolved[..],
        _ => &[],
    };
    outbound
        .chain(reached)
        .chain(unresolved.iter().map(|service| (service, None)))
        .chain(call.and_then(|to| Some((to.service.as_ref()?, Some(to.service_port)))))
}
