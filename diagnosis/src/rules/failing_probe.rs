//! What a rule reads of a probe that keeps failing.

use super::{
    failed_dial::FailedDial,
    reading::{Onset, Reading},
};
use crate::prelude::*;

/// One probe of one container instance that keeps failing.
#[derive(Clone, Copy)]
pub(crate) struct FailingProbe<'a> {
    pub(crate) pod: &'a Pod,
    pub(crate) container: &'a str,
    pub(crate) probe: &'a Probe,
    /// Its latest dial, where the wire showed a failure.
    pub(crate) dial: Option<&'a FailedDial<'a>>,
    /// The latest failed runs of an exec probe that the kernel saw, newest first.
    pub(crate) runs: &'a [(Timestamp, ExecFailure)],
    /// The container's connections at its latest failures, newest first.
    pub(crate) readings: &'a [Reading<'a>],
    /// The same at the first.
    pub(crate) first_reading: Option<Reading<'a>>,
    /// The kubelet's latest words about it.
    pub(crate) said: Option<&'a str>,
    /// The first of these failures.
    pub(crate) began: Timestamp,
    /// The latest.
    pub(crate) at: Timestamp,
    /// The instance's age at the latest.
    pub(crate) age: Duration,
    /// It had passed earlier in this instance.
    pub(crate) passed_before: bool,
    /// An agent on its node would report its dials.
    pub(crate) has_agent: bool,
    /// The node's evidence at the container's exit.
    pub(crate) at_exit: Option<&'a NodeEvidence>,
    /// The age at which this instance did open the port, after these failures.
    pub(crate) listened_at: Option<Duration>,
    /// It did so only once a peer had come up.
    pub(crate) waited_for_peer: bool,
    /// The pod's other containers that ended around these failures.
    pub(crate) neighbours_down: &'a [&'a str],
    /// The longest that another instance took to open it.
    pub(crate) usual_start: Option<Duration>,
    /// The 99th percentile of the workload's successes, and their number.
    pub(crate) usual_latency: Option<(Duration, u64)>,
}

impl<'a> FailingProbe<'a> {
    pub(super) fn spec(&self) -> Option<&'a Container> {
        self.pod.container(self.container)
    }

    /// A dial that was made for it.
    pub(super) fn failed(&self, dial: &'a Dial, at: Timestamp) -> FailedDial<'a> {
        let Self { pod, container, probe, .. } = *self;
        FailedDial {
            pod: Some(pod),
            container,
            probe: Some(probe),
            ..FailedDial::new(dial, at, &pod.node)
        }
    }

    pub(super) fn place(&self) -> String {
        patch::place(self.pod, self.container)
    }

    pub(super) fn http_status(&self) -> Option<u32> {
        match self.dial {
            Some(failed) => {
                (failed.dial.outcome() == Outcome::BadStatus).then_some(failed.dial.status)
            }
            // The kubelet's words about an exec probe are the command's own output.
            None if self.probe.protocol() == Protocol::Exec => None,
            None => self.said?.split_once("statuscode: ")?.1.get(..3)?.parse().ok(),
        }
    }

    /// What the agent found with the probe's own request, if it met what the kubelet meets.
    pub(super) fn check(&self) -> Option<&'a ProbeCheck> {
        let of_dial = self.dial.and_then(FailedDial::evidence).into_iter();
        let mut all = of_dial.chain(self.readings.iter().map(|reading| reading.evidence));
        let check = all.find_map(|evidence| evidence.probe_check.as_ref())?;
        let is_alike = match self.dial.map(|failed| failed.dial) {
            Some(dial) if dial.redirects > 0 => (300..400).contains(&check.status),
            Some(dial) => check.status == dial.status,
            None => self.http_status().is_none_or(|status| status == check.status),
        };
        is_alike.then_some(check)
    }

    /// If the container itself reports that it is not well: how, as in "it answers its probe with status 503".
    pub(crate) fn unhealthy_answer(&self) -> Option<String> {
        let name = self.name();
        if self.probe.protocol() == Protocol::Exec {
            return (!self.runs.is_empty()).then(|| format!("the command of its {name} fails"));
        }
        match (self.http_status(), self.said) {
            (Some(status), _) => {
                (status >= 500).then(|| format!("it answers its {name} with status {status}"))
            }
            (None, Some(said)) if said.contains("NOT_SERVING") => {
                Some(format!("it tells its {name} that it is not serving"))
            }
            // The kubelet has spent its Events, and the agent saw the probe answered.
            (None, None) if self.dial.is_none() && !self.readings.is_empty() => {
                Some(format!("it fails its {name}"))
            }
            (None, _) => None,
        }
    }

    pub(crate) fn onset(&self) -> Onset {
        // Where a probe's failures are known from Events, the first of them may have been dropped.
        let is_known = self.passed_before && self.first_reading.is_some();
        let seconds = self.probe.period_seconds.saturating_add(self.probe.timeout_seconds);
        let last_pass = self.began - Duration::from_secs(seconds.into());
        Onset { first_failure: self.began, last_pass: is_known.then_some(last_pass) }
    }

    /// "liveness probe".
    pub(super) fn name(&self) -> String {
        format!("{} probe", self.probe.kind().word())
    }
}
