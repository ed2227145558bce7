//! Joins what the kernel, the log folders and the API server say of the node's pods.

use std::{collections::VecDeque, net::SocketAddr, path::Path};

use probelight_agent_ebpf::records::Listen;
use probelight_proto::{
    Timestamp,
    v1::{Event, Listener, LogTail, ObjectRef, Pod, event::Detail},
};

use crate::{
    clock::{Clock, Nanos, SECOND},
    dial::{Candidate, Directory},
    node::{
        cgroups::Mounts,
        containers::{Containers, Instance},
        listeners::{Listeners, Socket},
        logs,
        pods::{PodFacts, Pods},
        procfs,
        targets::{self, Targets},
    },
};

/// The kubelet links a container's log just after it has started it.
pub const NAMING_WAIT: Nanos = 10 * SECOND;

#[derive(Default)]
pub struct Inventory {
    pub containers: Containers,
    pub pods: Pods,
    pub listeners: Listeners,
    pub targets: Targets,
    /// The source ports of the agent's latest handshakes, and until when each is its own.
    pub own_ports: VecDeque<(u16, Nanos)>,
}

impl Inventory {
    /// Names containers by the kubelet's links: the new ones, or all.
    pub fn name_by_logs(&mut self, folder: &Path, now: Nanos, all: bool) {
        let is_wanted = |instance: &Instance| {
            instance.log_file.is_none()
                && (all || instance.born.is_some_and(|at| now < at + NAMING_WAIT))
        };
        if !self.containers.all().any(is_wanted) {
            return;
        }
        for (id, link) in logs::links(folder, |id| self.containers.get(id).is_some_and(is_wanted)) {
            let Some(instance) = self.containers.get_mut(&id) else { continue };
            self.pods.sketch(&instance.pod_uid, &link, now);
            instance.name = Some(link.container);
            instance.restart_count = Some(link.restart_count);
            instance.log_file = Some(link.file);
        }
    }

    /// Reads the addresses of new pods from their own network namespaces. Under load a pod's
    /// status can be so late that its first container is killed before it comes.
    pub fn learn_addresses(&mut self, mounts: &Mounts) {
        self.pods.learn_addresses(|uid| {
            let live = self.containers.of_pod(uid).filter(|instance| instance.removed.is_none());
            // A container that has a name has been started, and so is in the pod's namespace.
            let mut started = live.filter(|instance| instance.name.is_some());
            let pid = started.find_map(|instance| mounts.first_process(&instance.cgroup));
            pid.map(procfs::addresses).unwrap_or_default()
        });
    }

    /// Names a pod's containers by its status.
    pub fn name_by_status(&mut self, uid: &str, clock: &Clock) {
        let Some(facts) = self.pods.get(uid) else { return };
        for status in &facts.state.containers {
            let Some(instance) = self.containers.get_mut(&status.container_id) else { continue };
            instance.name = Some(status.name.clone());
            instance.restart_count.get_or_insert(status.restart_count);
            instance.born = instance.born.or(status.start_time.map(|time| clock.nanos(time)));
        }
    }

    /// Takes in an open listener. If it is new, gives it back with its container's ID, or "" for the node.
    pub fn add_listener(
        &mut self,
        record: &Listen,
        opened: Option<Nanos>,
    ) -> Option<(String, Socket)> {
        let owner = self.containers.by_cgroup(record.cgroup);
        let owner = owner.map(|owner| owner.id.clone()).unwrap_or_default();
        let socket = self.listeners.open(&owner, record, opened)?;
        Some((owner, socket))
    }

    /// The listeners of a pod's containers. Those of an instance that a later one replaced are left out.
    pub fn pod_listeners(
        &self,
        uid: &str,
        at: Nanos,
    ) -> impl Iterator<Item = (&Instance, &Socket)> {
        let is_current = move |instance: &&Instance| {
            let latest = instance.name.as_ref().and_then(|name| self.containers.at(uid, name, at));
            latest.is_none_or(|latest| latest.id == instance.id)
        };
        let instances = self.containers.of_pod(uid).filter(is_current);
        instances
            .flat_map(|instance| {
                self.listeners.of(&instance.id).iter().map(move |socket| (instance, socket))
            })
            .filter(move |(_, socket)| socket.opened.is_none_or(|opened| opened <= at))
    }

    /// The ports on which a pod listens, or lately did.
    pub fn served_ports(&self, uid: &str, at: Nanos) -> Vec<u16> {
        self.pod_listeners(uid, at).map(|(_, socket)| socket.address.port()).collect()
    }

    /// The listener of a pod's that takes connections to this address.
    pub fn acceptor(
        &self,
        uid: &str,
        server: SocketAddr,
        at: Nanos,
    ) -> Option<(&Instance, &Socket)> {
        self.pod_listeners(uid, at)
            .find(|(_, socket)| socket.accepts(server) && socket.is_open_at(at))
    }

    /// The container that serves a port of a pod's, or is meant to.
    pub fn server_of(&self, facts: &PodFacts, port: u16, at: Nanos) -> Option<&Instance> {
        let uid = &facts.pod.uid;
        let mut listeners = self.pod_listeners(uid, at);
        let listening = listeners.find(|(_, socket)| socket.address.port() == port);
        let declared = facts.ports().find(|(_, declared)| *declared == u32::from(port));
        let meant = declared.map(|(container, _)| container).or(facts.pod.containers.last());
        listening
            .map(|(instance, _)| instance)
            .or_else(|| self.containers.at(uid, &meant?.name, at))
    }

    /// The pod on this node that is a webhook's backend at this address.
    pub fn backend_pod(&self, address: SocketAddr) -> Option<&PodFacts> {
        let target = self.targets.by_address(address)?;
        self.pods.get(&targets::backend_at(target, address)?.pod_uid)
    }

    /// Describes a listener as it was at a given time.
    pub fn describe(
        &self,
        owner: Option<&Instance>,
        socket: &Socket,
        at: Nanos,
        clock: &Clock,
    ) -> Listener {
        Listener {
            address: socket.address.ip().to_string(),
            port: socket.address.port().into(),
            v6_only: Some(socket.v6_only),
            container: owner.and_then(|owner| owner.name.clone()).unwrap_or_default(),
            container_id: owner.map(|owner| owner.id.clone()).unwrap_or_default(),
            process: socket.process.clone(),
            opened: socket.opened.map(|opened| clock.time(opened)),
            closed: socket.closed.filter(|&closed| closed <= at).map(|closed| clock.time(closed)),
            pod: None,
        }
    }

    /// A container's last lines, of which those since this time count as recent. With no folder it is empty.
    pub fn log_tail(
        &self,
        pod_logs: Option<&Path>,
        instance: &Instance,
        since: Timestamp,
    ) -> LogTail {
        let since = instance.recovered.map_or(since, |recovered| since.max(recovered));
        let file = pod_logs.zip(instance.log_file.as_ref()).map(|(folder, file)| folder.join(file));
        let (mut lines, recent) =
            file.map(|file| logs::last_lines(&file, since)).unwrap_or_default();
        if let Some(facts) = self.pods.get(&instance.pod_uid) {
            lines.iter_mut().for_each(|line| *line = facts.secrets.scrub(line));
        }
        LogTail { recent: recent.min(lines.len()) as u32, lines, ..Default::default() }
    }

    pub fn pod_reference(&self, instance: &Instance) -> Option<ObjectRef> {
        let pod = &self.pods.get(&instance.pod_uid)?.pod;
        Some(ObjectRef::new("Pod", &pod.namespace, &pod.name))
    }

    /// The workload that owns a container's pod, or else the pod.
    pub fn workload_of(&self, instance: &Instance) -> Option<ObjectRef> {
        let owner = self.pods.get(&instance.pod_uid)?.pod.owner.clone();
        owner.or_else(|| self.pod_reference(instance))
    }

    /// Whether a container has been told to stop, has ended, or is of a pod that is being deleted.
    pub fn is_stopping(&self, instance: &Instance) -> bool {
        instance.stopping.is_some() || self.is_terminating(instance)
    }

    /// Whether a container's pod is being deleted.
    pub fn is_terminating(&self, instance: &Instance) -> bool {
        self.pods.get(&instance.pod_uid).is_some_and(|facts| facts.pod.terminating_since.is_some())
    }

    /// An event about a container, with no detail yet.
    pub fn about(&self, instance: &Instance) -> Event {
        let facts = self.pods.get(&instance.pod_uid);
        Event {
            pod: facts.map(|facts| Pod::clone(&facts.pod)),
            container: instance.name.clone().unwrap_or_default(),
            container_id: instance.id.clone(),
            ..Event::default()
        }
    }

    /// An event about a pod and, where there is one, a container of it.
    pub fn about_pod(&self, facts: &PodFacts, instance: Option<&Instance>) -> Event {
        let pod_only = || Event { pod: Some(Pod::clone(&facts.pod)), ..Event::default() };
        instance.map_or_else(pod_only, |instance| self.about(instance))
    }

    /// Whether a pod had a sandbox at this time. Its address may be another pod's once it has none.
    pub fn is_running(&self, uid: &str, at: Nanos) -> bool {
        self.containers
            .of_pod(uid)
            .any(|instance| instance.removed.is_none_or(|removed| at < removed))
    }

    pub fn forget_old(&mut self, now: Nanos) {
        self.containers.forget_old(now);
        self.pods.forget_old(now, |uid| !self.containers.pod_cgroups(uid).is_empty());
        self.listeners.forget_old(now, |id| self.containers.get(id).is_some());
        self.own_ports.retain(|(_, until)| now < *until);
    }
}

/// Completes an event that began as a subject.
pub fn happened(subject: Event, at: Nanos, clock: &Clock, detail: Detail) -> Event {
    Event { time: Some(clock.time(at)), detail: Some(detail), ..subject }
}

impl Directory for Inventory {
    fn probes_of(&self, server: SocketAddr, at: Nanos) -> Vec<Candidate> {
        let mut found = Vec::new();
        for facts in self.pods.maybe_probed_at(server.ip()) {
            let uid = &facts.pod.uid;
            for (container, probe) in facts.probes() {
                let Some(aim) = facts.aim(probe, server).filter(|_| self.is_running(uid, at))
                else {
                    continue;
                };
                let Some(instance) = self.containers.at(uid, &container.name, at) else { continue };
                // A new instance that has no name yet may be the one that is probed.
                let is_newer = |other: &Instance| {
                    other.name.is_none() && other.born > instance.stopping && other.born <= Some(at)
                };
                if instance.stopping.is_some() && self.containers.of_pod(uid).any(is_newer) {
                    continue;
                }
                let candidate = Candidate {
                    pod: facts.pod.clone(),
                    container: container.name.clone(),
                    container_id: instance.id.clone(),
                    probe: probe.clone(),
                };
                found.push((
                    (aim, instance.removed.is_some_and(|removed| removed <= at)),
                    candidate,
                ));
            }
        }
        let best = found.iter().map(|(rank, _)| *rank).min();
        found.into_iter().filter(|(rank, _)| Some(*rank) == best).map(|(_, found)| found).collect()
    }

    fn targets(&self) -> &Targets {
        &self.targets
    }

    fn is_own(&self, client: SocketAddr) -> bool {
        self.own_ports.iter().any(|(port, _)| *port == client.port())
    }
}
