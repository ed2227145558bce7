//! The words that an answer is made of, and all that follows from a cause's code alone.
//!
//! They are enums here, and become strings only in a published incident. A released string never
//! changes.

/// An enum with a word for each value.
macro_rules! worded {
    ($(#[$doc:meta])* $name:ident { $($(#[$mark:meta])* $value:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $($(#[$mark])* $value,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$value,)*];

            pub const fn as_str(self) -> &'static str {
                match self {
                    $(Self::$value => $word,)*
                }
            }

            pub fn parse(word: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|value| value.as_str() == word)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(self.as_str())
            }
        }
    };
}

worded! {
    /// How something failed. Each has a section in docs/causes, and a recording.
    #[derive(Default)]
    Code {
        AcceptQueueFull = "accept-queue-full",
        ApiUnavailable = "api-unavailable",
        AppExited = "app-exited",
        AppUnresponsive = "app-unresponsive",
        CertExpired = "cert-expired",
        CertNameMismatch = "cert-name-mismatch",
        CertUntrusted = "cert-untrusted",
        ConnectionReset = "connection-reset",
        ConntrackFull = "conntrack-full",
        ContainerConfigError = "container-config-error",
        ControlPlaneBlocked = "control-plane-blocked",
        CpuThrottled = "cpu-throttled",
        DependencyUnreachable = "dependency-unreachable",
        DnsFailure = "dns-failure",
        Evicted = "evicted",
        ExecProbeFailed = "exec-probe-failed",
        GrpcNotServing = "grpc-not-serving",
        HookError = "hook-error",
        HttpErrorStatus = "http-error-status",
        ImagePullFailed = "image-pull-failed",
        InitStalled = "init-stalled",
        ListenerAddressMismatch = "listener-address-mismatch",
        ListenerClosed = "listener-closed",
        MtuBlackHole = "mtu-black-hole",
        NamedPortMissing = "named-port-missing",
        NoReadyEndpoints = "no-ready-endpoints",
        NodeCpuStarved = "node-cpu-starved",
        NodeNotReady = "node-not-ready",
        NodeRestarted = "node-restarted",
        NotListening = "not-listening",
        OomKilled = "oom-killed",
        PacketsDropped = "packets-dropped",
        PortMismatch = "port-mismatch",
        PortsExhausted = "ports-exhausted",
        ProbeAnsweredByOtherProcess = "probe-answered-by-other-process",
        ProbeHostMismatch = "probe-host-mismatch",
        ProxyInPath = "proxy-in-path",
        ReadyBeforeListening = "ready-before-listening",
        SandboxFailed = "sandbox-failed",
        SchemeMismatch = "scheme-mismatch",
        SelectorTooWide = "selector-too-wide",
        ServiceMissing = "service-missing",
        ServicePortMissing = "service-port-missing",
        SlowStart = "slow-start",
        StaleConnection = "stale-connection",
        #[default]
        Unknown = "unknown",
        Unschedulable = "unschedulable",
        VolumeUnavailable = "volume-unavailable",
        WebhookDeadlock = "webhook-deadlock",
    }
}

worded! {
    /// Why it failed in that way, where that is known.
    Reason {
        AddressInUse = "address-in-use",
        ApiForbidden = "api-forbidden",
        ApiKindMissing = "api-kind-missing",
        BadExecutable = "bad-executable",
        Blocked = "blocked",
        Busy = "busy",
        Child = "child",
        ClaimUnbound = "claim-unbound",
        ConfigMapMissing = "config-map-missing",
        ConversionFailed = "conversion-failed",
        CutShort = "cut-short",
        Died = "died",
        DiskFull = "disk-full",
        DnsUnanswered = "dns-unanswered",
        FileMissing = "file-missing",
        HeapExhausted = "heap-exhausted",
        ImageNotFound = "image-not-found",
        InsufficientResources = "insufficient-resources",
        KeyMissing = "key-missing",
        KubeletStopped = "kubelet-stopped",
        LeaderElectionLost = "leader-election-lost",
        LimitReached = "limit-reached",
        MalformedReview = "malformed-review",
        MemoryPressure = "memory-pressure",
        NameUnknown = "name-unknown",
        NetworkSetup = "network-setup",
        NeverPull = "never-pull",
        NoMatchingNode = "no-matching-node",
        NotAttached = "not-attached",
        NotReplying = "not-replying",
        Overloaded = "overloaded",
        PathNotServed = "path-not-served",
        PeerUnreachable = "peer-unreachable",
        PermissionDenied = "permission-denied",
        Pressure = "pressure",
        RateLimited = "rate-limited",
        ReadOnlyFilesystem = "read-only-filesystem",
        Refused = "refused",
        RegistryUnreachable = "registry-unreachable",
        RuntimeDown = "runtime-down",
        SecretMissing = "secret-missing",
        ServerError = "server-error",
        SettingRefused = "setting-refused",
        Signalled = "signalled",
        StorageLimit = "storage-limit",
        Unanswered = "unanswered",
        Unauthorized = "unauthorized",
        Unreachable = "unreachable",
        WaitingOnDisk = "waiting-on-disk",
    }
}

worded! {
    /// How much an incident takes down, from the least.
    #[derive(Default)]
    Severity {
        Info = "info",
        #[default]
        Warning = "warning",
        Critical = "critical",
    }
}

worded! {
    /// How sure a cause is, from the weakest.
    #[derive(Default)]
    Confidence {
        #[default]
        Unknown = "unknown",
        Inferred = "inferred",
        Observed = "observed",
    }
}

worded! {
    /// What has not failed yet, but is close.
    WarningCode {
        CertExpiresSoon = "cert-expires-soon",
        MuteInvalid = "mute-invalid",
        ProbeBodyStalls = "probe-body-stalls",
        ProbeFailsOften = "probe-fails-often",
        ProbeNearTimeout = "probe-near-timeout",
        StartNearBudget = "start-near-budget",
    }
}

worded! {
    /// What only `probelight check` finds, since it never becomes an incident of its own.
    CheckCode {
        ProbeInvalid = "probe-invalid",
        WebhookGuardsSystem = "webhook-guards-system",
        WebhookLongTimeout = "webhook-long-timeout",
        WebhookOneReplica = "webhook-one-replica",
    }
}

worded! {
    /// What the evidence rules out.
    Exclusion {
        OutOfMemory = "out of memory",
        ProbeKill = "a failed liveness or startup probe",
        Network = "the network",
        WrongPort = "a wrong port",
        SlowStart = "slow start",
        Timeout = "a timeout",
        FullAcceptQueue = "a full accept queue",
        CpuThrottling = "CPU throttling",
        NodeCpu = "a node short of CPU",
        Certificate = "the certificate",
        UnreadyPods = "pods that are not ready",
    }
}

/// Each of these is false for a code that it does not list, which suits most new ones.
impl Code {
    /// It is a node's fault, however few workloads it hits.
    pub(crate) fn is_node_scoped(self) -> bool {
        matches!(self, Self::NodeRestarted | Self::ConntrackFull | Self::NodeCpuStarved)
    }

    /// Workloads on one node may have it in common.
    pub(crate) fn may_be_node_scoped(self) -> bool {
        self.is_node_scoped()
            || matches!(self, Self::PortsExhausted | Self::PacketsDropped | Self::SandboxFailed)
    }

    /// A container shows it when its node is short of CPU.
    pub(crate) fn may_be_starvation(self) -> bool {
        use Code::*;
        matches!(self, Unknown | AppUnresponsive | ExecProbeFailed | AcceptQueueFull | SlowStart)
    }

    /// A container shows it when its node is cut off.
    pub(crate) fn may_be_isolation(self) -> bool {
        use Code::*;
        matches!(
            self,
            Unknown
                | DependencyUnreachable
                | AppUnresponsive
                | AppExited
                | HttpErrorStatus
                | GrpcNotServing
                | ExecProbeFailed
        )
    }

    /// It rests on what was not seen, so it is not sure across a gap.
    pub(crate) fn claims_absence(self) -> bool {
        matches!(self, Self::NotListening | Self::PortMismatch | Self::ListenerAddressMismatch)
    }

    /// No start, however slow, grows out of it. A loopback listener is not such a fault: databases
    /// initialise behind one, and then listen anew.
    pub(crate) fn outlasts_any_start(self) -> bool {
        use Code::*;
        matches!(
            self,
            ProbeHostMismatch | SchemeMismatch | NamedPortMissing | ConntrackFull | PortsExhausted
        )
    }

    /// The connection was made, and the answer came too late.
    pub(crate) fn is_late_answer(self) -> bool {
        matches!(self, Self::AppUnresponsive | Self::CpuThrottled | Self::NodeCpuStarved)
    }

    /// A backend that is going down shows it before it leaves its Service.
    pub(crate) fn precedes_an_outage(self) -> bool {
        self.is_late_answer() || matches!(self, Self::ConnectionReset | Self::AcceptQueueFull)
    }

    /// Of several readings of one failure the highest counts. One reading may miss the cause, or
    /// catch a passing load on the node.
    pub(crate) fn weight(self) -> u8 {
        match self {
            Self::Unknown => 0,
            Self::NodeCpuStarved => 1,
            Self::AppUnresponsive | Self::HttpErrorStatus => 2,
            _ => u8::MAX,
        }
    }

    /// `vague` is only what is left when this cause does not show, so beside it the two are one.
    pub(crate) fn refines(self, vague: Self) -> bool {
        use Code::*;
        match vague {
            Unknown => !matches!(
                self,
                Unknown | NodeRestarted | ProbeAnsweredByOtherProcess | NamedPortMissing
            ),
            NotListening => self == SlowStart,
            AppUnresponsive => matches!(
                self,
                CpuThrottled | NodeCpuStarved | AcceptQueueFull | DependencyUnreachable
            ),
            ExecProbeFailed => matches!(self, CpuThrottled | SlowStart) || self.claims_absence(),
            _ => false,
        }
    }
}
