//! Takes back acknowledgements, so that a database that lost events gets them from the spool again.

use std::collections::HashMap;

use probelight_proto::ingest::v1::Resend;

use crate::{shared::Shared, spool::Segment};

/// Moves each run back to its first missing event that the spool holds, within the request's bound.
/// No [`crate::outbox::Outbox`] may be in use meanwhile.
pub async fn rewind(shared: &Shared, resend: &Resend) {
    let mut stored: HashMap<u64, u64> =
        resend.stored.iter().map(|stored| (stored.run, stored.sequence)).collect();
    for segment in newest_with_missing_events(shared, stored.clone(), resend.max_bytes) {
        let (run, state_dir) = (segment.run, shared.state_dir.clone());
        let Some(&last_stored) = stored.get(&run) else { continue };
        // What cannot be read stays acknowledged, so the aggregator counts it as lost.
        let read = tokio::task::spawn_blocking(move || segment.read(&state_dir)).await;
        let Ok(Ok(records)) = read else { continue };
        let Some(first) = records.iter().find(|record| record.sequence > last_stored) else {
            continue;
        };
        if first.sequence <= acknowledged(shared, run) {
            shared.acknowledge(run, first.sequence - 1, first.at);
        }
        stored.remove(&run);
    }
}

/// Oldest first. The oldest may take them over `max_bytes`.
fn newest_with_missing_events(
    shared: &Shared,
    mut stored: HashMap<u64, u64>,
    max_bytes: u64,
) -> Vec<Segment> {
    let segments = shared.backlog().segments.clone();
    let (mut chosen, mut bytes) = (Vec::new(), 0);
    for segment in segments.into_iter().rev() {
        let Some(&last_stored) = stored.get(&segment.run) else { continue };
        if bytes >= max_bytes {
            break;
        }
        if segment.first_sequence <= last_stored.saturating_add(1) {
            stored.remove(&segment.run);
        }
        if segment.first_sequence <= acknowledged(shared, segment.run) {
            bytes += segment.bytes;
            chosen.push(segment);
        }
    }
    chosen.reverse();
    chosen
}

fn acknowledged(shared: &Shared, run: u64) -> u64 {
    shared.backlog().runs().find(|known| known.id == run).map_or(0, |known| known.acknowledged)
}
