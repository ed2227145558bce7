//! The words that an answer is made of, and all that follows from a cause's code alone.
//!
//! They are enums here, and become strings only in a published incident. The string is the variant's
//! name in kebab-case, and a released one never changes.

use strum::{Display, EnumString, IntoStaticStr, VariantArray};

/// How something failed. Each has a section in docs/causes, and a recording.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Code {
    AcceptQueueFull,
    ApiUnavailable,
    AppExited,
    AppUnresponsive,
    CertExpired,
    CertNameMismatch,
    CertUntrusted,
    ConnectionReset,
    ConntrackFull,
    ContainerConfigError,
    ControlPlaneBlocked,
    CpuThrottled,
    DependencyUnreachable,
    DnsFailure,
    Evicted,
    ExecProbeFailed,
    GrpcNotServing,
    HookError,
    HttpErrorStatus,
    ImagePullFailed,
    InitStalled,
    ListenerAddressMismatch,
    ListenerClosed,
    MtuBlackHole,
    NamedPortMissing,
    NoReadyEndpoints,
    NodeCpuStarved,
    NodeNotReady,
    NodeRestarted,
    NotListening,
    OomKilled,
    PacketsDropped,
    PortMismatch,
    PortsExhausted,
    ProbeAnsweredByOtherProcess,
    ProbeHostMismatch,
    ProxyInPath,
    ReadyBeforeListening,
    SandboxFailed,
    SchemeMismatch,
    SelectorTooWide,
    ServiceMissing,
    ServicePortMissing,
    SlowStart,
    StaleConnection,
    #[default]
    Unknown,
    Unschedulable,
    VolumeUnavailable,
    WebhookDeadlock,
}

/// Why it failed in that way, where that is known.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Reason {
    AddressInUse,
    ApiForbidden,
    ApiKindMissing,
    BadExecutable,
    Blocked,
    Busy,
    Child,
    ClaimUnbound,
    ConfigMapMissing,
    ConversionFailed,
    CutShort,
    Died,
    DiskFull,
    DnsUnanswered,
    FileMissing,
    HeapExhausted,
    ImageNotFound,
    InsufficientResources,
    KeyMissing,
    KubeletStopped,
    LeaderElectionLost,
    LimitReached,
    MalformedReview,
    MemoryPressure,
    NameUnknown,
    NetworkSetup,
    NeverPull,
    NoMatchingNode,
    NotAttached,
    NotReplying,
    Overloaded,
    PathNotServed,
    PeerUnreachable,
    PermissionDenied,
    Pressure,
    RateLimited,
    ReadOnlyFilesystem,
    Refused,
    RegistryUnreachable,
    RuntimeDown,
    SecretMissing,
    ServerError,
    SettingRefused,
    Signalled,
    StorageLimit,
    Unanswered,
    Unauthorized,
    Unreachable,
    WaitingOnDisk,
}

/// How much an incident takes down, from the least.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Severity {
    Info,
    #[default]
    Warning,
    Critical,
}

/// How sure a cause is, from the weakest.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Confidence {
    #[default]
    Unknown,
    Inferred,
    Observed,
}

/// What has not failed yet, but is close.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum WarningCode {
    CertExpiresSoon,
    MuteInvalid,
    ProbeBodyStalls,
    ProbeFailsOften,
    ProbeNearTimeout,
    StartNearBudget,
}

/// What only `probelight check` finds, since it never becomes an incident of its own.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum CheckCode {
    ProbeInvalid,
    WebhookGuardsSystem,
    WebhookLongTimeout,
    WebhookOneReplica,
}

/// What the evidence rules out.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
pub enum Exclusion {
    #[strum(serialize = "out of memory")]
    OutOfMemory,
    #[strum(serialize = "a failed liveness or startup probe")]
    ProbeKill,
    #[strum(serialize = "the network")]
    Network,
    #[strum(serialize = "a wrong port")]
    WrongPort,
    #[strum(serialize = "slow start")]
    SlowStart,
    #[strum(serialize = "a timeout")]
    Timeout,
    #[strum(serialize = "a full accept queue")]
    FullAcceptQueue,
    #[strum(serialize = "CPU throttling")]
    CpuThrottling,
    #[strum(serialize = "a node short of CPU")]
    NodeCpu,
    #[strum(serialize = "the certificate")]
    Certificate,
    #[strum(serialize = "pods that are not ready")]
    UnreadyPods,
}

/// Gives strum's conversions names that need no trait in scope and no type spelt out.
macro_rules! name_conversions {
    ($($name:ident),*) => {$(
        impl $name {
            pub const ALL: &[Self] = Self::VARIANTS;

            pub fn as_str(self) -> &'static str {
                self.into()
            }

            pub fn parse(word: &str) -> Option<Self> {
                word.parse().ok()
            }
        }
    )*};
}
name_conversions!(Code, Reason, Severity, Confidence, WarningCode, CheckCode, Exclusion);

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
