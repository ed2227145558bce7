//! A container that its liveness probe kills may never live long enough for a wrong readiness probe
//! to count. Whoever mends the one would then meet the other.

use crate::{
    families::containers::{container_run::ContainerRun, explanation::Explanation},
    prelude::*,
};

/// What shows that a probe asks the wrong thing, if it has never passed.
const WRONG_PROBE: [Code; 6] = [
    Code::PortMismatch,
    Code::SchemeMismatch,
    Code::HttpErrorStatus,
    Code::ProbeHostMismatch,
    Code::ExecProbeFailed,
    Code::NotListening,
];

impl ContainerRun<'_> {
    pub(super) fn add_wrong_readiness_probe(&self, killing: &mut Explanation, kind: ProbeKind) {
        let Some(readiness) = self.spec().and_then(|spec| spec.probe(ProbeKind::Readiness)) else {
            return;
        };
        let (fatal, code) = (self.probe(kind), killing.finding.code);
        let streak =
            self.streaks.iter().copied().rfind(|streak| streak.kinds().has(ProbeKind::Readiness));
        let fails = match streak {
            Some(streak) => self.recovery_of(&streak).is_none(),
            None => self.complaint(ProbeKind::Readiness).is_some(),
        };
        let was_ready = self.instance.statuses.iter().any(|status| status.what.ready);
        if !fails || was_ready || killing.passed_before || !WRONG_PROBE.contains(&code) {
            return;
        }
        let other = self.explain(ProbeKind::Readiness, streak);
        let is_by_path = matches!(code, Code::HttpErrorStatus | Code::ExecProbeFailed);
        let is_same_fault = other.finding.code == code
            && readiness.port == fatal.port
            && (!is_by_path || readiness.path == fatal.path);
        // A program that opens no port at all fails every probe, and that is one fault.
        let has_no_listener = code == Code::NotListening
            && other.finding.code != Code::HttpErrorStatus
            && !self.facts.is_snapshot;
        if is_same_fault
            || has_no_listener
            || other.passed_before
            || !WRONG_PROBE.contains(&other.finding.code)
        {
            return;
        }
        let finding = &mut killing.finding;
        finding.remark(text!["Its readiness probe fails too. ", &other.finding.summary]);
        if let Some((first, second)) = finding.fix.clone().zip(other.finding.fix) {
            finding.fix = Some(patch::both(first, second));
        }
        killing.event_ids.extend(other.event_ids);
        killing.kubernetes_said.extend(other.kubernetes_said);
    }
}
