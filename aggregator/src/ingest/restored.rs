//! Finds the events that were acknowledged once, and that a new or restored database lacks.

use probelight_proto::{
    Duration, Timestamp,
    ingest::v1::{Acknowledgement, Delivered},
    v1::GapReason,
};

use super::admit::{MAX_SEQUENCE, counted, gap};
use crate::store::{Append, LostHistory, Mark, Store, StoreError};

/// An agent remembers no more.
const MAX_RUNS: usize = 256;
/// The store keeps the time of its first write in whole seconds.
const ROUNDING: Duration = Duration::from_secs(1);

/// What the database lacks of one node's events.
pub(super) struct Missing<'a> {
    node: &'a str,
    runs: Vec<MissingRun>,
    /// When the node's last stored event happened.
    since: Option<Timestamp>,
    /// No earlier than the database's first write.
    store_began: Timestamp,
}

/// A run that was acknowledged further than it is stored.
struct MissingRun {
    run: u64,
    stored: u64,
    acknowledged: u64,
    /// When the last acknowledged event was made.
    until: Timestamp,
}

impl<'a> Missing<'a> {
    /// Compares what a node's agent says was delivered with what is stored.
    pub(super) async fn find(
        store: &Store,
        node: &'a str,
        delivered: &[Delivered],
    ) -> Result<Option<Self>, StoreError> {
        if delivered.is_empty() {
            return Ok(None);
        }
        let (marks, now) = (store.marks(node).await?, Timestamp::now());
        let compare = |delivered: &Delivered| MissingRun {
            run: delivered.run,
            stored: marks.get(&delivered.run).copied().unwrap_or(0),
            acknowledged: delivered.sequence,
            until: delivered.time.unwrap_or(now).min(now) + Duration::ZERO,
        };
        let mut runs: Vec<_> = delivered.iter().take(MAX_RUNS).map(compare).collect();
        runs.retain(|run| run.stored < run.acknowledged && run.acknowledged <= MAX_SEQUENCE);
        if runs.is_empty() {
            return Ok(None);
        }

        // Retention takes marks too, so a run that has none may only be old.
        let status = store.status().await?;
        let oldest = status.oldest.unwrap_or(now);
        let mut retained_since = now - status.retention.unwrap_or_default();
        if store.head().event_floor > 0 {
            retained_since = retained_since.max(oldest);
        }
        runs.retain(|run| run.stored > 0 || run.until >= retained_since);
        if runs.is_empty() {
            return Ok(None);
        }
        let since = store.last_marked(node).await?.or(status.oldest);
        Ok(Some(Self { node, runs, since, store_began: now.min(oldest + ROUNDING) }))
    }

    /// Stores the cluster-wide gap. Incidents and the API server's events were lost with the node's
    /// events, and no agent can send those again.
    pub(super) async fn record_lost_history(&self, store: &Store) -> Result<(), StoreError> {
        let Some(latest) = self.runs.iter().max_by_key(|run| run.until) else { return Ok(()) };
        let loss = if latest.stored == 0 && latest.until < self.store_began {
            let detail = "It is new, and the agents had delivered events to an earlier one.";
            LostHistory::Everything { until: self.store_began, detail: detail.into() }
        } else {
            LostHistory::LatestWrites { since: self.since }
        };
        store.record_loss(latest.until, loss).await
    }

    /// How far each run is stored.
    pub(super) fn stored(&self) -> Vec<Acknowledgement> {
        let stored = |run: &MissingRun| Acknowledgement { run: run.run, sequence: run.stored };
        self.runs.iter().map(stored).collect()
    }

    /// Gives the events up, and stores a gap for each run that counts them.
    pub(super) async fn count_as_lost(
        &self,
        store: &Store,
        history: &str,
    ) -> Result<(), StoreError> {
        for &MissingRun { run, stored, acknowledged, until } in &self.runs {
            let since = self.since.map_or(until, |since| since.min(until));
            let detail = "These events were stored once, and the agent cannot send them again.";
            let lost = counted(GapReason::StoreDamaged, since, acknowledged - stored, detail);
            let append = Append {
                events: vec![gap(self.node, run, acknowledged, until, lost)],
                mark: Some(Mark { node: self.node.into(), run, high_water: acknowledged }),
                history: Some(history.into()),
                ..Default::default()
            };
            store.append(append).await?;
        }
        Ok(())
    }
}
