//! Running sums for the views, so that none reads a whole window of events.
//!
//! The tables hold the sums of the events up to `head.summed`. Those of later events are [`Pending`]
//! in memory, from where they are saved every few minutes. Nothing is lost with them, since they are
//! made from stored events.

mod pending;
mod tables;
mod window;

use std::sync::MutexGuard;

use probelight_proto::{Timestamp, v1::Event};

pub(super) use self::pending::Pending;
pub(crate) use self::window::Counted;
use super::{EventScan, Store, sql::Result};

/// Each save rewrites the day's sums of every namespace.
const SAVE_SECONDS: i64 = 300;

impl Store {
    /// Lets the sums take an event that the caller has decoded anyway. `after` is the number up to
    /// which there is no other event before it.
    pub fn offer(&self, after: i64, seq: i64, event: &Event) {
        crate::lock(&self.shared.pending).offer(after, seq, Some(event));
    }

    /// Sums the events up to the newest, and saves the sums if that is due or `is_urgent`.
    pub(super) async fn sum_up(&self, now: Timestamp, is_urgent: bool) -> Result<()> {
        let last = self.read_head().await?.last_event;
        loop {
            let is_done = self.sum_page(last).await?;
            let interval = SAVE_SECONDS.min(self.retention.age.seconds / 8);
            let is_due = is_done && (is_urgent || self.pending().is_due(now, interval));
            if is_due || self.pending().is_full() {
                self.save_sums(now).await?;
            }
            if is_done {
                return Ok(());
            }
        }
    }

    /// A migrated history has no sums, and a query must not have to hold them all in memory.
    pub(super) async fn sum_up_backlog(&self) {
        let head = self.head();
        if head.last_event - head.summed > 2 * pending::MAX_EVENTS
            && let Err(error) = self.sum_up(Timestamp::now(), true).await
        {
            tracing::warn!("cannot sum up the history yet: {error}");
        }
    }

    fn pending(&self) -> MutexGuard<'_, Pending> {
        let mut pending = crate::lock(&self.shared.pending);
        pending.follow(&self.shared.head.borrow());
        pending
    }

    /// Says whether the pending sums have reached this number.
    async fn sum_page(&self, last: i64) -> Result<bool> {
        let mut after = self.pending().reached();
        if after < last {
            let scan = EventScan { range: after + 1..=last, ..Default::default() };
            let page = self.encoded_events(&scan).await?;
            for (seq, record) in page.items {
                // Diagnosis may have got there first. A damaged event is reported by whoever asks for it.
                if crate::lock(&self.shared.pending).reached() < seq {
                    let event = record.event().ok();
                    crate::lock(&self.shared.pending).offer(after, seq, event.as_ref());
                }
                after = seq;
            }
            self.pending().offer(after, page.rest.start() - 1, None);
            return Ok(page.rest.is_empty());
        }
        Ok(true)
    }

    async fn save_sums(&self, now: Timestamp) -> Result<()> {
        let Some(part) = self.pending().begin_saving(now) else { return Ok(()) };
        self.writer.transact(move |db, head| tables::save(db, head, &part)).await?;
        // This lets go of the part that was saved.
        drop(self.pending());
        Ok(())
    }
}
