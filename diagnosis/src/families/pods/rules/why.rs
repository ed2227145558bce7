//! What a rule concludes of a pod that has no node.

use crate::prelude::*;

/// What follows "No node can take the pod", with what to do.
pub(super) struct Why {
    pub(super) reason: Option<Reason>,
    pub(super) clause: String,
    pub(super) fix: Advice,
    pub(super) patience: Duration,
    pub(super) event_ids: Vec<String>,
}

pub(super) fn why(reason: Option<Reason>, clause: impl Into<String>, fix: Advice) -> Why {
    Why {
        reason,
        clause: clause.into(),
        fix,
        patience: times::CONTROLLER_DELAY,
        event_ids: Vec::new(),
    }
}
