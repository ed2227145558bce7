//! The sums of the events that the tables do not take in yet.

use std::{collections::BTreeMap, sync::Arc};

use probelight_diagnosis::views::{PodChange, Sums};
use probelight_proto::{Timestamp, v1::Event};

use crate::store::{Head, schema::HOUR, signature};

/// Bounds what a replica that does not lead must read for a query.
pub(super) const MAX_EVENTS: i64 = 500_000;
/// A query looks up the track of each.
const MAX_CHANGES: usize = 10_000;

/// The sums of the events after one number, up to another.
#[derive(Clone, Default)]
pub(super) struct Part {
    /// The head's ID.
    pub(super) history: String,
    pub(super) after: i64,
    pub(super) last: i64,
    /// By the start of their hour, and their namespace.
    pub(super) sums: BTreeMap<(i64, i64), Sums>,
    /// In order, each with its namespace.
    pub(super) changes: Vec<(i64, PodChange)>,
}

#[derive(Default)]
pub(in crate::store) struct Pending {
    /// The part before `open`, until its save has been committed.
    saving: Option<Arc<Part>>,
    open: Part,
    saved: Timestamp,
}

impl Pending {
    /// Drops what the tables take in by now, and begins anew if they do not go on to what is left.
    pub(super) fn follow(&mut self, head: &Head) {
        self.saving.take_if(|part| part.last <= head.summed);
        let after = self.saving.as_deref().unwrap_or(&self.open).after;
        if self.open.history != head.id || after != head.summed {
            (self.saving, self.open) = (None, Part::after(head.id.clone(), head.summed));
        }
    }

    pub(super) fn reached(&self) -> i64 {
        self.open.last
    }

    /// Takes an event if it is the next one. With none, there is nothing to count up to this number.
    pub(super) fn offer(&mut self, after: i64, seq: i64, event: Option<&Event>) {
        if !(after..seq).contains(&self.open.last) {
            return;
        }
        self.open.last = seq;
        let Some(event) = event else { return };
        let namespace = signature::namespace(&event.namespace);
        if Sums::KINDS.contains(&event.kind()) {
            let hour = event.at().seconds.div_euclid(HOUR) * HOUR;
            self.open.sums.entry((hour, namespace)).or_default().observe(event);
        }
        self.open.changes.extend(PodChange::of(event).map(|change| (namespace, change)));
    }

    pub(super) fn is_due(&self, now: Timestamp, seconds: i64) -> bool {
        self.saving.is_some() || (now - self.saved).abs().seconds >= seconds
    }

    pub(super) fn is_full(&self) -> bool {
        self.open.last - self.open.after >= MAX_EVENTS || self.open.changes.len() >= MAX_CHANGES
    }

    /// The part to save, which is the same again if its save failed.
    pub(super) fn begin_saving(&mut self, now: Timestamp) -> Option<Arc<Part>> {
        if self.saving.is_none() && self.open.last > self.open.after {
            let next = Part::after(self.open.history.clone(), self.open.last);
            self.saving = Some(std::mem::replace(&mut self.open, next).into());
            self.saved = now;
        }
        self.saving.clone()
    }

    /// What `copy` takes of each part, in order.
    pub(super) fn copy(&self, copy: impl Fn(&Part, &mut Part)) -> Vec<Part> {
        let copy = |part: &Part| {
            let mut own = Part { last: part.last, ..Part::after(part.history.clone(), part.after) };
            copy(part, &mut own);
            own
        };
        self.saving.as_deref().into_iter().chain([&self.open]).map(copy).collect()
    }
}

impl Part {
    fn after(history: String, after: i64) -> Self {
        Self { history, after, last: after, ..Self::default() }
    }
}
