//! The codes, which say how something failed.

use Trait::*;

/// What follows from a code alone. Most codes need none of these.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Trait {
    /// It is a node's fault, however few workloads it hits.
    OfNode,
    /// Workloads on one node may have it in common.
    MayBeOfNode,
    /// A container shows it when its node is short of CPU.
    ShownWhenStarved,
    /// A container shows it when its node is cut off.
    ShownWhenCutOff,
    /// It may only pass on what a peer answered.
    MayBeRelayed,
    /// Its subject may be answering its own clients with errors.
    AnswersErrors,
    /// It rests on what was not seen, so it is not sure across a gap.
    ClaimsAbsence,
    /// No start, however slow, grows out of it. A loopback listener is not such a fault: databases
    /// initialise behind one, and then listen anew.
    OutlastsAnyStart,
    /// The connection was made, and the answer came too late.
    LateAnswer,
    /// A backend that is going down shows it before it leaves its Service.
    PrecedesOutage,
    /// It says nothing of why a container ends or is not ready, so it never stands in for `unknown`.
    ExplainsNoFailure,
    /// That code is only what is left when this one does not show, so beside it the two are one fault.
    Refines(Code),
    /// Another reading of the same failure counts before this one, unless it has a lower number.
    /// One reading may miss the cause, or catch a passing load on the node.
    Weak(u8),
}

macro_rules! codes {
    ($(#[doc = $meaning:literal] $code:ident: [$($trait:expr),*],)*) => {
        super::words! {
            /// How something failed. Each has a section in docs/causes, and a recording.
            pub enum Code { $(#[doc = $meaning] $code,)* }
        }

        impl Code {
            /// In a sentence.
            pub fn meaning(self) -> &'static str {
                match self { $(Self::$code => $meaning.trim(),)* }
            }

            fn traits(self) -> &'static [Trait] {
                use Code::*;
                match self { $($code => &[$($trait),*],)* }
            }
        }
    };
}

codes! {
    /// The program does not accept connections as fast as they come.
    AcceptQueueFull: [ShownWhenStarved, PrecedesOutage, Refines(AppUnresponsive)],
    /// A controller exits because an API that it needs is down.
    ApiUnavailable: [],
    /// The program ended by itself, crashed, or could not be started.
    AppExited: [ShownWhenCutOff, MayBeRelayed],
    /// The request arrives, and no reply comes in time.
    AppUnresponsive: [LateAnswer, PrecedesOutage, ShownWhenStarved, ShownWhenCutOff, Weak(2)],
    /// The certificate that is served has expired, or is not valid yet.
    CertExpired: [],
    /// The certificate is for other names than the one that is dialled.
    CertNameMismatch: [],
    /// The hook's caBundle does not vouch for the certificate.
    CertUntrusted: [],
    /// A peer has no failure of its own, and fails the containers that need it.
    ClientsNotServed: [],
    /// The connection is accepted, then reset or closed with no reply.
    ConnectionReset: [PrecedesOutage],
    /// The node's connection tracking table is full.
    ConntrackFull: [OfNode, MayBeOfNode, OutlastsAnyStart],
    /// The kubelet cannot create the container from its spec.
    ContainerConfigError: [],
    /// The API server's packets do not reach a backend that is well.
    ControlPlaneBlocked: [],
    /// The answer is late because the container's CPU limit holds it back.
    CpuThrottled: [LateAnswer, PrecedesOutage, Refines(AppUnresponsive), Refines(ExecProbeFailed)],
    /// The container fails because of a peer that it needs.
    DependencyUnreachable: [ShownWhenCutOff, AnswersErrors, Refines(AppUnresponsive)],
    /// The API server cannot resolve the host of a webhook's URL.
    DnsFailure: [],
    /// The kubelet evicted the pod.
    Evicted: [],
    /// The probe's command fails, times out or cannot be started.
    ExecProbeFailed: [ShownWhenStarved, ShownWhenCutOff, MayBeRelayed, AnswersErrors],
    /// The gRPC health service does not answer `SERVING`.
    GrpcNotServing: [ShownWhenCutOff, MayBeRelayed, AnswersErrors],
    /// The hook answers, and the API server takes its answer for an error.
    HookError: [],
    /// The probe gets a status outside 200 to 399.
    HttpErrorStatus: [ShownWhenCutOff, MayBeRelayed, AnswersErrors, Weak(2)],
    /// The container's image cannot be pulled.
    ImagePullFailed: [],
    /// An init container does not finish.
    InitStalled: [],
    /// Kubernetes has given up on a Job, and none of its pods has a failure that says why.
    JobFailed: [ExplainsNoFailure],
    /// The port is open, but not on the address that is dialled.
    ListenerAddressMismatch: [ClaimsAbsence, Refines(ExecProbeFailed)],
    /// The container closed its port, and lives on.
    ListenerClosed: [],
    /// Small packets get through, and large ones are lost.
    MtuBlackHole: [],
    /// The probe names a port that its container does not declare.
    NamedPortMissing: [OutlastsAnyStart, ExplainsNoFailure],
    /// The answer is late because other work takes every core of the node.
    NodeCpuStarved: [OfNode, MayBeOfNode, LateAnswer, PrecedesOutage, Refines(AppUnresponsive), Weak(1)],
    /// The node is not ready, or is under pressure.
    NodeNotReady: [],
    /// The node rebooted.
    NodeRestarted: [OfNode, MayBeOfNode, ExplainsNoFailure],
    /// The Service has no ready endpoint.
    NoReadyEndpoints: [],
    /// The container runs, and never opens the port.
    NotListening: [ClaimsAbsence, Refines(ExecProbeFailed)],
    /// The kernel's OOM killer ended the container, or one of its processes.
    OomKilled: [],
    /// Packets are dropped or rejected on their way to a port that is open.
    PacketsDropped: [MayBeOfNode],
    /// The kubelet turns the pod away from the node that it was given.
    PodRejected: [],
    /// A workload has fewer ready pods than it wants, and none of its pods has a failure that says why.
    PodsLacking: [ExplainsNoFailure],
    /// The API server refuses the pods, or the Jobs, that a workload's controller creates.
    PodsRefused: [],
    /// Nothing listens on the port that is dialled, and the container listens on others.
    PortMismatch: [ClaimsAbsence, Refines(ExecProbeFailed)],
    /// The node has no free source port.
    PortsExhausted: [MayBeOfNode, OutlastsAnyStart],
    /// The scheduler removes the workload's pods again and again, for pods of a higher priority.
    Preempted: [],
    /// The probe passes because something outside the pod answers it.
    ProbeAnsweredByOtherProcess: [ExplainsNoFailure],
    /// The probe's `host` leads away from the pod.
    ProbeHostMismatch: [OutlastsAnyStart],
    /// The API server sends its calls to an HTTP proxy.
    ProxyInPath: [],
    /// A pod is a ready endpoint while its port is closed.
    ReadyBeforeListening: [],
    /// A CronJob does not start its runs.
    RunSkipped: [],
    /// The pod's sandbox cannot be made, or has died.
    SandboxFailed: [MayBeOfNode],
    /// The dialer speaks one protocol, and the port another.
    SchemeMismatch: [OutlastsAnyStart],
    /// The Service also selects pods that do not serve it.
    SelectorTooWide: [],
    /// The Service that is called does not exist.
    ServiceMissing: [],
    /// The Service lacks the port that is called.
    ServicePortMissing: [],
    /// The probe gave up before the container had opened its port.
    SlowStart: [ShownWhenStarved, Refines(NotListening), Refines(ExecProbeFailed)],
    /// The API server uses a pooled connection whose other end is gone.
    StaleConnection: [],
    /// A step of the pod's start neither ends nor fails.
    StartStalled: [],
    /// The evidence does not settle it.
    Unknown: [ShownWhenStarved, ShownWhenCutOff, MayBeRelayed, ExplainsNoFailure, Weak(0)],
    /// No node can take the pod.
    Unschedulable: [],
    /// A volume of the pod cannot be attached or mounted.
    VolumeUnavailable: [],
    /// A webhook blocks what its own backend needs in order to run.
    WebhookDeadlock: [],
}

#[expect(clippy::derivable_impls, reason = "the macro that declares the variants marks none")]
impl Default for Code {
    fn default() -> Self {
        Self::Unknown
    }
}

impl Code {
    pub(crate) fn is(self, wanted: Trait) -> bool {
        self.traits().contains(&wanted)
    }

    /// For a hook: only its backend's log can say why.
    pub fn needs_backend_log(self) -> bool {
        matches!(self, Self::HookError | Self::ConnectionReset)
    }

    /// Of several readings of one failure the highest counts.
    pub(crate) fn weight(self) -> u8 {
        let weak = |own: &Trait| if let Weak(weight) = own { Some(*weight) } else { None };
        self.traits().iter().find_map(weak).unwrap_or(u8::MAX)
    }

    /// `vague` is only what is left when this cause does not show.
    pub(crate) fn refines(self, vague: Self) -> bool {
        self.is(Refines(vague)) || vague == Self::Unknown && !self.is(ExplainsNoFailure)
    }
}
