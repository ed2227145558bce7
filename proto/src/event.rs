//! Look-ups on events and pods that every reader needs.

use crate::{
    Timestamp,
    v1::{event::Detail, *},
};

impl Event {
    /// When it happened.
    pub fn at(&self) -> Timestamp {
        self.time.unwrap_or_default()
    }

    /// The name of its `detail` field, as `Filter.kinds` takes it.
    pub fn kind(&self) -> &'static str {
        match &self.detail {
            Some(Detail::Dial(_)) => "dial",
            Some(Detail::Recovery(_)) => "recovery",
            Some(Detail::ForeignAnswer(_)) => "foreign_answer",
            Some(Detail::Summary(_)) => "summary",
            Some(Detail::Exit(_)) => "exit",
            Some(Detail::OomKill(_)) => "oom_kill",
            Some(Detail::LogTail(_)) => "log_tail",
            Some(Detail::ExecFailure(_)) => "exec_failure",
            Some(Detail::PeerReport(_)) => "peer_report",
            Some(Detail::ListenerChange(_)) => "listener_change",
            Some(Detail::InboundFailure(_)) => "inbound_failure",
            Some(Detail::CertificateCheck(_)) => "certificate_check",
            Some(Detail::AgentState(_)) => "agent_state",
            Some(Detail::Gap(_)) => "gap",
            Some(Detail::Termination(_)) => "termination",
            Some(Detail::PodState(_)) => "pod_state",
            Some(Detail::KubernetesEvent(_)) => "kubernetes_event",
            Some(Detail::ServiceState(_)) => "service_state",
            Some(Detail::Hook(_)) => "hook",
            Some(Detail::HookCounters(_)) => "hook_counters",
            Some(Detail::NodeState(_)) => "node_state",
            Some(Detail::NetworkPolicy(_)) => "network_policy",
            Some(Detail::WorkloadStatus(_)) => "workload_status",
            Some(Detail::ClaimState(_)) => "claim_state",
            None => "unknown",
        }
    }

    /// The dial that it holds, failed or not.
    pub fn any_dial(&self) -> Option<&Dial> {
        match self.detail.as_ref()? {
            Detail::Dial(dial) => Some(dial),
            Detail::Recovery(recovery) => recovery.dial.as_ref(),
            Detail::ForeignAnswer(answer) => answer.dial.as_ref(),
            _ => None,
        }
    }

    /// What the node looked like at its failure.
    pub fn evidence(&self) -> Option<&NodeEvidence> {
        match self.detail.as_ref()? {
            Detail::Exit(exit) => exit.evidence.as_ref(),
            Detail::ExecFailure(failure) => failure.evidence.as_ref(),
            Detail::PeerReport(report) => report.evidence.as_ref(),
            _ => self.any_dial()?.evidence.as_ref(),
        }
    }

    /// The same, to change it.
    pub fn evidence_mut(&mut self) -> Option<&mut NodeEvidence> {
        match self.detail.as_mut()? {
            Detail::Exit(exit) => exit.evidence.as_mut(),
            Detail::ExecFailure(failure) => failure.evidence.as_mut(),
            Detail::PeerReport(report) => report.evidence.as_mut(),
            Detail::Dial(dial) => dial.evidence.as_mut(),
            Detail::Recovery(recovery) => recovery.dial.as_mut()?.evidence.as_mut(),
            Detail::ForeignAnswer(answer) => answer.dial.as_mut()?.evidence.as_mut(),
            _ => None,
        }
    }

    /// What a second look saw inside its container.
    pub fn look(&self) -> Option<&Look> {
        match self.detail.as_ref()? {
            Detail::Exit(exit) => exit.look.as_ref(),
            Detail::LogTail(tail) => tail.look.as_ref(),
            _ => None,
        }
    }

    /// The webhook or aggregated API that its dials were for.
    pub fn call_target(&self) -> Option<&CallTarget> {
        match self.detail.as_ref()? {
            Detail::Summary(summary) => summary.dials.iter().find_map(|d| d.target.as_ref()),
            _ => self.any_dial()?.target.as_ref(),
        }
    }

    /// The Service that it is about.
    pub fn service(&self) -> Option<&ObjectRef> {
        match self.detail.as_ref()? {
            Detail::ServiceState(state) => state.service.as_ref(),
            Detail::Hook(hook) => hook.service.as_ref(),
            Detail::HookCounters(counters) => counters.service.as_ref(),
            Detail::CertificateCheck(check) => check.service.as_ref(),
            Detail::InboundFailure(failure) => failure.service.as_ref(),
            Detail::LogTail(tail) => tail.service.as_ref(),
            _ if self.has_untrusted_dialer() => None,
            _ => self.call_target()?.service.as_ref(),
        }
    }

    /// Whether it tells of a workload's calls beyond its own namespace. Any program can name
    /// itself kube-apiserver, so those say nothing of what was called.
    pub fn has_untrusted_dialer(&self) -> bool {
        let Some((pod, target)) = self.pod.as_ref().zip(self.call_target()) else { return false };
        let dialer = match &self.detail {
            Some(Detail::Summary(summary)) => summary.dials.first().map(|it| it.dialer()),
            _ => self.any_dial().map(Dial::dialer),
        };
        matches!(dialer, Some(Dialer::ApiServer | Dialer::Konnectivity))
            && !pod.is_clusters_own()
            && target.service.as_ref().is_none_or(|service| service.namespace != pod.namespace)
    }

    /// The object, other than a Service or its own pod, that the API server told of.
    pub fn object(&self) -> Option<&ObjectRef> {
        match self.detail.as_ref()? {
            Detail::KubernetesEvent(event) => event.object.as_ref(),
            Detail::NetworkPolicy(state) => state.policy.as_ref(),
            Detail::WorkloadStatus(status) => status.workload.as_ref(),
            Detail::ClaimState(state) => state.claim.as_ref(),
            _ => None,
        }
    }

    /// The value for its `namespace` field.
    pub fn home_namespace(&self) -> &str {
        match (self.object().or(self.service()), &self.pod) {
            (Some(object), _) => &object.namespace,
            (None, Some(pod)) => &pod.namespace,
            (None, None) => "",
        }
    }

    /// Removes every line of a container's log from it.
    pub fn withhold_log_lines(&mut self) {
        match &mut self.detail {
            Some(Detail::Exit(exit)) => {
                exit.log_withheld |= !std::mem::take(&mut exit.log_lines).is_empty();
            }
            Some(Detail::LogTail(tail)) => tail.lines.clear(),
            _ => {}
        }
    }

    /// Removes its log lines, what was read from them, and the paths and DNS names of a second look.
    pub fn withhold_program_text(&mut self) {
        self.withhold_log_lines();
        let look = match &mut self.detail {
            Some(Detail::Exit(exit)) => {
                (exit.log_withheld, exit.missing_api) = (true, None);
                exit.unresolved.clear();
                &mut exit.look
            }
            Some(Detail::LogTail(tail)) => {
                tail.unresolved.clear();
                &mut tail.look
            }
            _ => return,
        };
        if let Some(look) = look {
            look.calls.retain(|call| call.path.is_empty());
            look.lookups.clear();
        }
    }

    /// The spec of the container that it is about.
    pub fn container_spec(&self) -> Option<&Container> {
        self.pod.as_ref()?.container(&self.container)
    }
}

impl ContainerState {
    /// It waits because its image cannot be had.
    pub fn lacks_image(&self) -> bool {
        let reason = self.waiting_reason.as_str();
        reason.contains("Image")
            || matches!(reason, "RegistryUnavailable" | "SignatureValidationFailed")
    }

    /// It waits because its image cannot be had, or because it cannot be created.
    pub fn is_stuck(&self) -> bool {
        self.lacks_image() || self.waiting_reason.starts_with("CreateContainer")
    }
}

impl WorkloadStatus {
    /// How many of the pods that it wants have not been made, with its latest template.
    pub fn unmade(&self) -> u32 {
        self.wanted.saturating_sub(self.pods.min(self.current))
    }

    /// It has every pod that it wants, and they are ready.
    pub fn is_complete(&self) -> bool {
        let is_behind = self.run.as_ref().is_some_and(|run| run.is_behind);
        self.deleted
            || self.unmade() == 0
                && self.ready >= self.wanted
                && self.pods <= self.current
                && self.failure_reason.is_empty()
                && !is_behind
    }
}

impl KubernetesEvent {
    /// The cluster autoscaler or Karpenter says that it is adding a node for the pod.
    pub fn promises_a_node(&self) -> bool {
        matches!(&*self.reason, "TriggeredScaleUp" | "Nominated")
    }
}

impl Placement {
    /// Whether it takes the nodes' labels to say which nodes it fits.
    pub fn asks_for_labels(&self) -> bool {
        !self.node_selector.is_empty() || !self.topology_keys.is_empty()
    }
}

impl ClaimState {
    /// No provisioner is known that would make a volume for it.
    pub fn is_served_by_hand(&self) -> bool {
        matches!(&*self.provisioner, "" | "kubernetes.io/no-provisioner")
    }

    /// It has its volume and keeps it, or needs none any more.
    pub fn is_settled(&self) -> bool {
        self.deleted || self.phase == "Bound" && self.finalizers.is_empty()
    }
}

impl AgentState {
    /// The ways in which the agent misses what it is there to see, and whether each holds.
    pub fn blindness(&self) -> [(&'static str, bool); 3] {
        [
            ("no_kubelet", !self.traces_kubelet),
            ("unfound_containers", self.unfound_containers > 0),
            ("unprobed_containers", self.unprobed_containers > 0),
        ]
    }
}

impl NodeEvidence {
    /// Whom its container waited for, heard from or last connected to. The peers of failed
    /// connections are in `outbound`.
    pub fn peers(&self) -> impl Iterator<Item = &Peer> {
        let awaited = self.waits.iter().chain(&self.earlier_waits).flat_map(|wait| &wait.peer);
        let heard = self.replies.iter().chain(&self.earlier_replies).flat_map(|reply| &reply.peer);
        awaited.chain(heard).chain(&self.last_peer)
    }

    /// The same, to change them.
    pub fn peers_mut(&mut self) -> impl Iterator<Item = &mut Peer> {
        let awaited =
            self.waits.iter_mut().chain(&mut self.earlier_waits).flat_map(|wait| &mut wait.peer);
        let heard = self
            .replies
            .iter_mut()
            .chain(&mut self.earlier_replies)
            .flat_map(|reply| &mut reply.peer);
        awaited.chain(heard).chain(&mut self.last_peer)
    }
}

impl Look {
    /// Whom its container failed to reach: DNS servers, and the peers of failed calls.
    pub fn peers(&self) -> impl Iterator<Item = &Peer> {
        let resolvers = self.lookups.iter().flat_map(|it| &it.resolver);
        resolvers.chain(self.calls.iter().flat_map(|it| &it.peer))
    }

    /// The same, to change them.
    pub fn peers_mut(&mut self) -> impl Iterator<Item = &mut Peer> {
        let resolvers = self.lookups.iter_mut().flat_map(|it| &mut it.resolver);
        resolvers.chain(self.calls.iter_mut().flat_map(|it| &mut it.peer))
    }
}

impl Pod {
    /// Whether only the cluster's administrators can have made it. The kubelet names a static pod
    /// by a hash, so an ordinary pod's UUID shows a mirror that someone made up.
    pub fn is_clusters_own(&self) -> bool {
        self.namespace == "kube-system" || self.is_static && !self.uid.contains('-')
    }

    /// The hash by which its controller tells the versions of its template apart.
    pub fn revision(&self) -> Option<&str> {
        let mut labels = ["pod-template-hash", "controller-revision-hash"].into_iter();
        labels.find_map(|label| Some(self.labels.get(label)?.as_str()))
    }

    /// Whoever dials this address from inside the pod reaches the pod.
    pub fn is_at(&self, address: &str) -> bool {
        let is_local = |it: std::net::IpAddr| it.is_loopback() || it.is_unspecified();
        address.parse().is_ok_and(is_local) || self.addresses.iter().any(|own| own == address)
    }

    /// The container with this name.
    pub fn container(&self, name: &str) -> Option<&Container> {
        self.containers.iter().find(|container| container.name == name)
    }
}

impl Container {
    /// Its probe of this kind.
    pub fn probe(&self, kind: ProbeKind) -> Option<&Probe> {
        self.probes.iter().find(|probe| probe.kind() == kind)
    }
}

impl Probe {
    /// The status of an HTTPS or gRPC probe is not on the wire, so an answer may be a pass or a failure.
    pub fn hides_verdict(&self) -> bool {
        matches!(self.protocol(), Protocol::Https | Protocol::Grpc)
    }
}

impl ObjectRef {
    /// Names an object.
    pub fn new(kind: &str, namespace: &str, name: &str) -> Self {
        Self { kind: kind.into(), namespace: namespace.into(), name: name.into() }
    }
}

#[cfg(test)]
#[test]
fn no_kind_of_event_keeps_a_withheld_log_line() {
    let lines = || vec!["secret".to_string()];
    let exit = Detail::Exit(Exit { log_lines: lines(), ..Default::default() });
    for detail in [exit, Detail::LogTail(LogTail { lines: lines(), ..Default::default() })] {
        let mut event = Event { detail: Some(detail), ..Default::default() };
        event.withhold_log_lines();
        assert!(!format!("{event:?}").contains("secret"), "{event:?}");
    }
}
