//! Whether waiting may mend a fault.

use probelight_proto::v1::{FixKind, Incident};

use crate::{
    cause::{Code, Confidence, Reason, Trait},
    rules::log_line::phrases::{FAILED_LOOKUP, NO_ROUTE, REFUSED_DIAL, UNANSWERED_DIAL},
};

/// With no remedy to show for them, fewer ends may be a program's bad luck.
const ENDS_OF_A_LOOP: u32 = 3;

/// What waiting would do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outlook {
    /// It may end with no change to the workload, or too little is known.
    MayPass,
    /// It lasts, unless something that is being applied at the same time ends it within seconds.
    LastsUnlessOvertaken,
    /// The same, but Kubernetes tries again only now and then, so it may have been mended already.
    LastsIfNextTryFails,
    /// It has come again, and will go on so.
    Lasts,
}

/// What the pods in question show, whatever older pods have added to their incident.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pods {
    /// How often their failing container has ended.
    pub ends: u32,
    /// Room may be about to come: other pods are on their way out, or a node is being added.
    pub await_room: bool,
}

/// Judges an open incident.
pub fn of(incident: &Incident, pods: Pods) -> Outlook {
    let cause = incident.cause.clone().unwrap_or_default();
    let (code, reason) =
        (Code::parse(&cause.code).unwrap_or_default(), Reason::parse(&cause.reason));
    let needs_room = matches!(code, Code::Unschedulable | Code::PodsRefused | Code::PodRejected);
    // With no agent, only the log shows that a program ends for want of a peer.
    let misses_peer = code == Code::AppExited
        && reason.is_none()
        && incident.log.as_ref().is_some_and(|log| tells_of_missing_peer(&log.key_line));
    if !incident.caused_by.is_empty()
        || misses_peer
        || is_up_to_others(code, reason)
        || needs_room && pods.await_room
    {
        return Outlook::MayPass;
    }
    let has_remedy = incident.fix.as_ref().is_some_and(|fix| fix.kind() == FixKind::Remedy);
    let is_settled = Confidence::parse(&cause.confidence) == Some(Confidence::Observed);
    match pods.ends {
        ENDS_OF_A_LOOP.. => Outlook::Lasts,
        2 if has_remedy => Outlook::Lasts,
        _ if is_settled
            && (holds_before_any_start(code) || has_remedy && !may_be_a_start(code)) =>
        {
            if is_tried_with_pauses(code) {
                Outlook::LastsIfNextTryFails
            } else {
                Outlook::LastsUnlessOvertaken
            }
        }
        _ => Outlook::MayPass,
    }
}

fn tells_of_missing_peer(line: &str) -> bool {
    let line = line.to_lowercase();
    [REFUSED_DIAL, UNANSWERED_DIAL, NO_ROUTE, FAILED_LOOKUP].iter().any(|class| class.is_in(&line))
}

/// A peer, a registry or a node has to come round, and often does.
fn is_up_to_others(code: Code, reason: Option<Reason>) -> bool {
    use Reason::*;
    code.is(Trait::OfNode)
        || matches!(
            code,
            Code::ApiUnavailable
                | Code::DependencyUnreachable
                | Code::Evicted
                | Code::InitStalled
                | Code::NodeNotReady
                | Code::PodsLacking
                | Code::Preempted
                | Code::StartStalled
        )
        || matches!(
            reason,
            Some(
                ApiKindMissing
                    | Died
                    | DnsUnanswered
                    | LeaderElectionLost
                    | LockHeld
                    | NameUnknown
                    | NetworkSetup
                    | NotAttached
                    | PeerUnreachable
                    | RateLimited
                    | RegistryUnreachable
            )
        )
}

fn is_tried_with_pauses(code: Code) -> bool {
    use Code::*;
    matches!(
        code,
        ContainerConfigError | ImagePullFailed | PodsRefused | SandboxFailed | VolumeUnavailable
    )
}

fn holds_before_any_start(code: Code) -> bool {
    code.is(Trait::OutlastsAnyStart)
        || matches!(
            code,
            Code::ContainerConfigError
                | Code::ImagePullFailed
                | Code::PodsRefused
                | Code::Unschedulable
        )
}

/// A program that is still starting shows it too, or one end alone does not show that it comes again.
fn may_be_a_start(code: Code) -> bool {
    code.is(Trait::LateAnswer)
        || code.is(Trait::ShownWhenStarved)
        || matches!(code, Code::AppExited | Code::NotListening | Code::OomKilled)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Outlook::*, *};

    fn outlook(cause: &str, has_remedy: bool, ends: u32, await_room: bool) -> Outlook {
        let (code, reason) = cause.split_once('/').unwrap_or((cause, ""));
        let kind = if has_remedy { FixKind::Remedy } else { FixKind::NextStep };
        let cause = json!({"code": code, "reason": reason, "confidence": "observed"});
        let incident = serde_json::from_value(json!({"cause": cause, "fix": {"kind": kind}}));
        of(&incident.unwrap(), Pods { ends, await_room })
    }

    #[test]
    fn an_end_lasts_once_it_has_come_again() {
        let by_ends = |cause, remedy| [1, 2, 3].map(|ends| outlook(cause, remedy, ends, false));
        assert_eq!(by_ends("app-exited", false), [MayPass, MayPass, Lasts]);
        assert_eq!(by_ends("oom-killed", true), [MayPass, Lasts, Lasts]);
        assert_eq!(by_ends("app-exited/peer-unreachable", true), [MayPass; 3]);
        assert_eq!(by_ends("dependency-unreachable/refused", false), [MayPass; 3]);
    }

    #[test]
    fn an_exit_whose_log_tells_of_a_peer_that_is_away_may_pass() {
        for (line, expected) in [
            ("Error: connect ECONNREFUSED 10.96.0.7:5432", MayPass),
            ("dial tcp: lookup db on 10.96.0.10:53: no such host", MayPass),
            ("KeyError: 'DATABASE_URL'", Lasts),
        ] {
            let incident = json!({"cause": {"code": "app-exited"}, "log": {"keyLine": line}});
            let pods = Pods { ends: 5, await_room: false };
            assert_eq!(of(&serde_json::from_value(incident).unwrap(), pods), expected, "{line}");
        }
    }

    #[test]
    fn a_wait_lasts_unless_it_is_up_to_others() {
        assert_eq!(
            outlook("image-pull-failed/image-not-found", false, 0, true),
            LastsIfNextTryFails
        );
        assert_eq!(outlook("image-pull-failed/rate-limited", true, 0, false), MayPass);
        assert_eq!(outlook("unschedulable", true, 0, false), LastsUnlessOvertaken);
        assert_eq!(outlook("unschedulable", true, 0, true), MayPass);
        assert_eq!(outlook("not-listening", true, 0, false), MayPass);
        assert_eq!(outlook("slow-start", true, 0, false), MayPass);
        assert_eq!(outlook("port-mismatch", true, 0, false), LastsUnlessOvertaken);
    }
}
