//! The reasons, which say why something failed in that way.

/// Whether the summary and the fix of a reason quote the program's log, paths or DNS names. A reader
/// who may not get pods/log is then told only the reason's meaning.
#[derive(PartialEq)]
enum Wording {
    Plain,
    QuotesProgram,
}

macro_rules! reasons {
    ($(#[doc = $meaning:literal] $reason:ident: $wording:ident,)*) => {
        super::words! {
            /// Why it failed in that way, where that is known.
            pub enum Reason { $(#[doc = $meaning] $reason,)* }
        }

        impl Reason {
            /// In a sentence that quotes nothing.
            pub fn meaning(self) -> &'static str {
                match self { $(Self::$reason => $meaning.trim(),)* }
            }

            pub fn quotes_program(self) -> bool {
                let wording = match self { $(Self::$reason => Wording::$wording,)* };
                wording == Wording::QuotesProgram
            }
        }
    };
}

reasons! {
    /// The client dials an address that a Service or a workload had before it was made again.
    AddressGone: Plain,
    /// Something else already listens on the program's port.
    AddressInUse: Plain,
    /// It cannot listen, because the address that it asks for is not one of its pod.
    AddressNotOwn: Plain,
    /// The peer answers its clients with errors.
    AnswersErrors: Plain,
    /// RBAC refuses a request that the program needs.
    ApiForbidden: QuotesProgram,
    /// The program needs a kind of object that this cluster does not have.
    ApiKindMissing: QuotesProgram,
    /// The container's program, or a library of it, cannot be run.
    BadExecutable: QuotesProgram,
    /// Every thread waits for a lock, or is stopped.
    Blocked: Plain,
    /// The program is on the CPU for the whole wait.
    Busy: Plain,
    /// The peer's clients say that its certificate has expired.
    CertificateExpired: Plain,
    /// The right CA has signed the certificate, and the API server refuses it for how it is made.
    CertificateFlawed: Plain,
    /// The backend still serves the certificate that it loaded before a renewal.
    CertificateNotReloaded: Plain,
    /// The OOM killer took a child process, and the container lives on.
    Child: Plain,
    /// Another pod uses a claim that only one pod may use.
    ClaimInUse: Plain,
    /// Two volumes of the pod name one claim.
    ClaimNamedTwice: Plain,
    /// A PersistentVolumeClaim of the pod is not bound.
    ClaimUnbound: Plain,
    /// The server wants a client certificate, and the kubelet has none.
    ClientCertificateRequired: Plain,
    /// A ConfigMap that the pod needs does not exist.
    ConfigMapMissing: Plain,
    /// The workload's controller has not acted on its spec.
    ControllerSilent: Plain,
    /// A conversion webhook answers that it cannot convert the object.
    ConversionFailed: Plain,
    /// What the probe asks for needs a login.
    CredentialsRequired: Plain,
    /// The reply ends before the length that it announced.
    CutShort: Plain,
    /// The Job's `activeDeadlineSeconds` passed, or the CronJob's `startingDeadlineSeconds`.
    DeadlineExceeded: Plain,
    /// An admission webhook or policy denies it.
    Denied: Plain,
    /// The devices that the pod claims cannot be allocated or prepared.
    DevicesUnavailable: Plain,
    /// The pod's sandbox died while the pod ran.
    Died: Plain,
    /// The program cannot write a file, because its file system is full.
    DiskFull: QuotesProgram,
    /// The program looks up a name, and its DNS server gives no usable answer.
    DnsUnanswered: QuotesProgram,
    /// The program needs a file that does not exist.
    FileMissing: QuotesProgram,
    /// A scheduling gate holds the pod back.
    Gated: Plain,
    /// Its spec lets the heap of a JVM or Node grow as large as the container's memory limit, or larger.
    HeapAboveLimit: Plain,
    /// Node or the JVM has used up its own heap.
    HeapExhausted: Plain,
    /// The pod's hostPort is taken on each node that it may run on.
    HostPortTaken: Plain,
    /// The server wants a name in the Host header, where the kubelet sends the pod's address.
    HostRequired: Plain,
    /// The peer closes or resets connections with no reply.
    HungUp: Plain,
    /// The registry does not have the image.
    ImageNotFound: Plain,
    /// No node has room for the pod's requests.
    InsufficientResources: Plain,
    /// The pod is not valid.
    InvalidPod: Plain,
    /// A Secret or a ConfigMap lacks a key that the pod names.
    KeyMissing: Plain,
    /// The kubelet has stopped, and its node runs on.
    KubeletStopped: Plain,
    /// The program could not renew its Lease, and exited.
    LeaderElectionLost: Plain,
    /// The pod's requests or limits are outside a LimitRange.
    LimitRange: Plain,
    /// The program has reached its limit of open files or of processes.
    LimitReached: Plain,
    /// Another process holds a lock that the program needs on its volume.
    LockHeld: QuotesProgram,
    /// A peer refuses the program's credentials.
    LoginRefused: Plain,
    /// The hook's answer is not a valid review.
    MalformedReview: Plain,
    /// The container spends its time in freeing memory and reading it back.
    MemoryPressure: Plain,
    /// The program looks up a name that DNS does not know.
    NameUnknown: QuotesProgram,
    /// No NetworkPolicy that selects the pod admits that caller.
    NetworkPolicy: Plain,
    /// The network plugin cannot set up the pod.
    NetworkSetup: Plain,
    /// The image is not on the node, and `imagePullPolicy` is `Never`.
    NeverPull: Plain,
    /// The node ran out of memory, while the container was within its limit.
    NodeMemory: Plain,
    /// No node meets the pod's selector, affinity or tolerations.
    NoMatchingNode: Plain,
    /// The Service's internalTrafficPolicy is Local, and the caller's node has no ready pod of it.
    NoPodOnNode: Plain,
    /// No scheduler has taken up the pod.
    NoScheduler: Plain,
    /// The volume is not attached to the pod's node.
    NotAttached: Plain,
    /// The peer has taken a request, and does not reply.
    NotReplying: Plain,
    /// The ServiceAccount, PriorityClass or RuntimeClass that the pod names does not exist.
    ObjectMissing: Plain,
    /// The probe queues behind other clients' requests.
    Overloaded: Plain,
    /// Each replica of the backend has a CA of its own, and the caBundle holds only one.
    OwnAuthority: Plain,
    /// The hook's backend does not serve the path that is called.
    PathNotServed: Plain,
    /// The Deployment is paused, and has no pod.
    Paused: Plain,
    /// The program's connect() itself fails.
    PeerUnreachable: Plain,
    /// The program may not use a file or a port.
    PermissionDenied: QuotesProgram,
    /// The pod's rules on which pods it runs beside, or those of other pods, leave it no node.
    PodAffinity: Plain,
    /// A pod that is being deleted keeps its replacement from being made.
    PodNotGone: Plain,
    /// The pod breaks its namespace's Pod Security level.
    PodSecurity: Plain,
    /// A container's postStart hook has not ended.
    PostStartRunning: Plain,
    /// The node is short of memory, disk space or process IDs.
    Pressure: Plain,
    /// The port expects the PROXY protocol, which the kubelet does not speak.
    ProxyProtocolRequired: Plain,
    /// The pull of an image has not ended.
    PullRunning: Plain,
    /// A ResourceQuota has no room for it.
    QuotaExceeded: Plain,
    /// The registry's rate limit holds the pull back.
    RateLimited: Plain,
    /// A readiness gate keeps the pods from being ready.
    ReadinessGate: Plain,
    /// The program cannot write a file on a read-only file system.
    ReadOnlyFilesystem: QuotesProgram,
    /// The probe follows a redirect, and fails where that leads.
    Redirected: Plain,
    /// The peer refuses connections.
    Refused: Plain,
    /// The node cannot reach the registry.
    RegistryUnreachable: Plain,
    /// A ResourceQuota demands requests or limits that the pod does not set.
    ResourcesRequired: Plain,
    /// An earlier run has not ended, and `concurrencyPolicy` is `Forbid`.
    RunStillActive: Plain,
    /// The node's container runtime does not answer.
    RuntimeDown: Plain,
    /// The workload behind the Service asks for no replicas.
    ScaledToZero: Plain,
    /// A Secret that the pod needs does not exist.
    SecretMissing: Plain,
    /// The Service's selector matches no pod.
    SelectorMatchesNothing: Plain,
    /// The Service's selector also matches pods that do not serve its port.
    SelectorTooBroad: Plain,
    /// The hook's backend answers with a status of 500 or more.
    ServerError: Plain,
    /// The server wants a name in the TLS handshake, and the kubelet sends none.
    ServerNameRequired: Plain,
    /// A variable that Kubernetes sets for a Service is taken for a setting of the program.
    ServiceVariable: Plain,
    /// The kubelet or the runtime refuses a setting of the pod.
    SettingRefused: Plain,
    /// Another process in the container told the program to end.
    Signalled: Plain,
    /// The program does answer, but later than its timeout allows.
    SlowHandler: Plain,
    /// The program dialled another container of its pod before that listened, and did not try again.
    StartedTooEarly: Plain,
    /// The pod used more local storage than its limit allows.
    StorageLimit: Plain,
    /// The Service's `targetPort` leads to a port on which nothing listens.
    TargetPortClosed: Plain,
    /// The Service's `targetPort` is a name that its pods do not declare.
    TargetPortUndeclared: Plain,
    /// The pod's topology spread constraints leave it no node.
    TopologySpread: Plain,
    /// Packets to the peer get no answer.
    Unanswered: Plain,
    /// The registry, or the hook's backend, refuses the caller's credentials.
    Unauthorized: Plain,
    /// The node's kubelet and its agent both fell silent.
    Unreachable: Plain,
    /// The nodes that the pod may run on cannot have its volume.
    VolumeElsewhere: Plain,
    /// The program refuses the mode that Kubernetes gives the files of a volume.
    VolumeMode: Plain,
    /// The container waits for its disk for much of the time.
    WaitingOnDisk: Plain,
    /// A StatefulSet's pod waits for members that are made only once it is ready.
    WaitsForLaterPods: Plain,
    /// A call to an admission webhook fails.
    WebhookFails: Plain,
    /// The main process starts another and ends, which ends the container.
    WentToBackground: Plain,
}
