//! How exact and how late each source of events is, and how often diagnosis looks again. A wait
//! that one rule alone needs stands beside that rule, and the tracker's are in its policy.

use probelight_proto::Duration;

/// Kubernetes cuts its times to the second, so two of them for one moment may be this far apart.
pub(crate) const KUBERNETES_PRECISION: Duration = Duration::from_secs(2);
/// The agent's and Kubernetes' reports of one moment usually come within this of each other.
pub(crate) const REPORT_DELAY: Duration = Duration::from_secs(2);
/// How long an agent's evidence is waited for, since it folds repeats for up to five seconds.
pub(crate) const EVIDENCE_DELAY: Duration = Duration::from_secs(6);
/// Within this of a moment, every source that works has reported on it.
pub(crate) const LATEST_REPORT: Duration = Duration::from_secs(120);
/// A pod that takes this long to become ready, with no restart, may still only be starting.
pub(crate) const SLOW_START: Duration = Duration::from_secs(120);
/// How long before a certificate expires that is worth a warning.
pub(crate) const EXPIRY_NOTICE: Duration = Duration::from_secs(14 * 24 * 3_600);
/// How often a subject with news is looked at, at most.
pub(crate) const OFTEN: Duration = Duration::from_secs(1);
/// How often a subject with no news is looked at, and old facts are swept away.
pub(crate) const SELDOM: Duration = Duration::from_secs(60);
