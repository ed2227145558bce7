//! Takes out of an incident what only a reader of the pod's log may know: its log lines, the paths
//! of its failed system calls and the names that it looked up.
//!
//! A sentence that quotes any of these is replaced whole. Searching it for the quoted words would
//! miss those that a rule has cut or changed, such as a volume's name made from a path.

use crate::{mentions, prelude::*};

/// Removes the log and every sentence that quotes the program. Its cause's code and reason stay.
pub fn withhold(incident: &mut Incident) {
    incident.log = None;
    incident.seen.retain(|line| !line.quotes_program);
    incident.evidence.retain(|line| !line.quotes_program);
    if let Some(cause) = &mut incident.cause
        && let Some(summary) = summary_without_quotation(cause)
    {
        cause.summary = format!("{summary} The details need the right to read the pod's log.");
        let ask = format!("run probelight why {} with the right to get pods/log", incident.id);
        incident.fix = Some(next_step(ask));
    }
    // A Service of a like name would give away the name that was looked up.
    mentions::record(incident, mentions::of(incident));
}

/// `None` if the cause's own summary and fix quote nothing. Every reason is listed, so that a new
/// one must be classed here.
fn summary_without_quotation(cause: &Cause) -> Option<&'static str> {
    use Reason::*;
    Some(match Reason::parse(&cause.reason)? {
        // This path is a hostPath in the pod's spec.
        FileMissing if cause.code == Code::VolumeUnavailable.as_str() => return None,
        FileMissing => "The program needs a file that does not exist.",
        ApiForbidden => "RBAC refuses a request that the program needs.",
        ApiKindMissing => "The program needs a kind of object that this cluster does not have.",
        BadExecutable => "The container's program, or a library of it, cannot be run.",
        DiskFull => "The program cannot write a file, because its file system is full.",
        DnsUnanswered => "The program looks up a name, and its DNS server gives no usable answer.",
        NameUnknown => "The program looks up a name that DNS does not know.",
        PermissionDenied => "The program may not use a file or a port.",
        ReadOnlyFilesystem => "The program cannot write a file on a read-only file system.",
        AddressInUse
        | Blocked
        | Busy
        | Child
        | ClaimUnbound
        | ConfigMapMissing
        | ConversionFailed
        | CutShort
        | Died
        | HeapExhausted
        | ImageNotFound
        | InsufficientResources
        | KeyMissing
        | KubeletStopped
        | LeaderElectionLost
        | LimitReached
        | MalformedReview
        | MemoryPressure
        | NetworkSetup
        | NeverPull
        | NoMatchingNode
        | NotAttached
        | NotReplying
        | Overloaded
        | PathNotServed
        | PeerUnreachable
        | Pressure
        | RateLimited
        | Refused
        | RegistryUnreachable
        | RuntimeDown
        | SecretMissing
        | ServerError
        | SettingRefused
        | Signalled
        | StorageLimit
        | Unanswered
        | Unauthorized
        | Unreachable
        | WaitingOnDisk => return None,
    })
}

/// Removes what probes put out from Kubernetes' words, since an exec probe's is its command's own.
pub fn withhold_probe_output(incident: &mut Incident) {
    incident.kubernetes_said.iter_mut().for_each(probelight_facts::withhold_probe_output);
}
