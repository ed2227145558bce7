//! What a rule concludes of a shortage.

use crate::prelude::*;

#[derive(Default)]
pub(crate) struct Verdict {
    pub(crate) finding: Finding,
    pub(crate) since: Timestamp,
    /// From when it is no ordinary wait.
    pub(crate) believed_at: Timestamp,
    /// Kubernetes' words.
    pub(crate) said: Option<String>,
    /// The pod that holds the workload up, with its node and its log.
    pub(crate) pod: Option<String>,
    pub(crate) node: Option<String>,
    pub(crate) log: Option<LogExcerpt>,
}

impl Verdict {
    pub(super) fn after(
        patience: Duration,
        since: Timestamp,
        finding: Finding,
        said: &str,
    ) -> Self {
        let said = (!said.is_empty()).then(|| said.to_owned());
        Self { finding, since, believed_at: since + patience, said, ..Self::default() }
    }
}
