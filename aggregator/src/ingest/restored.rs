//! Finds the events that were acknowledged once, and that a database restored from a backup lacks.

use probelight_proto::{Duration, Timestamp, ingest::v1::Delivered, v1::GapReason};

use super::admit::{MAX_SEQUENCE, counted, gap};
use crate::store::{Append, Mark, Store, StoreError};

/// An agent remembers no more.
const MAX_RUNS: usize = 256;

/// Stores a gap for each of a node's runs that was delivered further than it is stored.
pub(super) async fn record_losses(
    store: &Store,
    node: &str,
    delivered: &[Delivered],
) -> Result<(), StoreError> {
    if delivered.is_empty() {
        return Ok(());
    }
    let marks = store.marks(node).await?;
    let stored = |run| marks.get(&run).copied().unwrap_or(0);
    let behind: Vec<_> =
        delivered.iter().take(MAX_RUNS).filter(|it| it.sequence > stored(it.run)).collect();
    if behind.is_empty() {
        return Ok(());
    }
    // A store answers for nothing from before its oldest event, and retention takes marks too.
    let status = store.status().await?;
    let Some(oldest) = status.oldest else { return Ok(()) };
    let oldest = status.retention.map_or(oldest, |age| oldest.max(Timestamp::now() - age));
    let since = store.last_marked(node).await?.unwrap_or(oldest);
    for &Delivered { run, sequence, time } in behind {
        let (now, stored) = (Timestamp::now(), stored(run));
        let until = time.unwrap_or(now).min(now) + Duration::ZERO;
        if sequence > MAX_SEQUENCE || stored == 0 && until < oldest {
            continue;
        }
        let detail = "These events were stored once, but the database has lost them since.";
        let lost = counted(GapReason::StoreDamaged, since.min(until), sequence - stored, detail);
        let events = vec![gap(node, run, sequence, until, lost)];
        let mark = Some(Mark { node: node.into(), run, high_water: sequence });
        store.append(Append { events, mark, ..Default::default() }).await?;
    }
    Ok(())
}
