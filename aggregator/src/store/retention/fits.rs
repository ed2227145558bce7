//! Estimates how much history fits, from how fast each part of the store has grown.

use probelight_proto::Duration;

use super::INCIDENT_AGE_FACTOR;
use crate::store::{
    Store,
    events::spans::{Span, stage},
    schema::{DAY, HOUR},
    sql::{Connection, Result, values},
};

/// Pages are never quite full, and have indexes.
const OVERHEAD: f64 = 1.2;
/// What is left of routine summaries when a day's are merged.
const MERGED_SHARE: f64 = 0.01;
const LONGEST_DAYS: f64 = 3_650.0;

impl Store {
    /// It reads every span's row, so it is worked out only when sums were saved since.
    pub(in crate::store) async fn fits(&self) -> Result<Option<Duration>> {
        let (Some(max_bytes), summed) = (self.max_bytes(), self.head().summed) else {
            return Ok(None);
        };
        if let Some((_, fits)) =
            crate::lock(&self.shared.fits).filter(|(known, _)| *known == summed)
        {
            return Ok(fits);
        }
        let fits = self.read(move |db| estimate(db, max_bytes as f64 / OVERHEAD)).await?;
        *crate::lock(&self.shared.fits) = Some((summed, fits));
        Ok(fits)
    }
}

fn estimate(db: &mut dyn Connection, room: f64) -> Result<Option<Duration>> {
    let spans = Span::select(db, "ORDER BY span", &[])?;
    let Some(oldest) = spans.iter().find(|span| span.stage < stage::EXPIRED) else {
        return Ok(None);
    };
    // The first hour holds the listing of the whole cluster, which does not come again.
    let (fixed, spans) = spans
        .split_at(spans.partition_point(|span| span.first_stored < oldest.first_stored + HOUR));
    let Some((first, last)) = spans.first().zip(spans.last()) else { return Ok(None) };
    let (since, seconds) = (first.first_stored, last.last_stored - first.first_stored);
    if seconds < HOUR {
        return Ok(None);
    }
    let lasting = |span: &Span| {
        let unmerged = if span.stage < stage::MERGING { span.routine_bytes as f64 } else { 0.0 };
        (span.bytes + span.pod_bytes) as f64 - unmerged * (1.0 - MERGED_SHARE)
    };
    let mut bytes = |rows: &str| -> Result<f64> {
        let sql = format!("SELECT CAST(coalesce(sum(length(body)), 0) AS BIGINT) FROM {rows}");
        Ok(db.number(&sql, &values![since])? as f64)
    };
    let others = bytes("troubles WHERE latest >= ?1")?
        + bytes("incidents WHERE opened >= ?1")? * INCIDENT_AGE_FACTOR as f64;
    let [hourly, daily] = [HOUR, DAY].map(|seconds| sums_per_day(db, seconds));
    let days = seconds as f64 / DAY as f64;
    let per_day = (spans.iter().map(lasting).sum::<f64>() + others) / days + daily?;

    // The latest hours are not merged, and a day's hours keep their sums until it is over.
    let unmerged = spans.iter().rev().take_while(|span| span.stage < stage::MERGING);
    let (routine, began) =
        unmerged.fold((0, since), |(sum, _), it| (sum + it.routine_bytes, it.first_stored));
    let routine_per_hour = (routine * HOUR) as f64 / (last.last_stored - began).max(HOUR) as f64;
    let room = room - fixed.iter().map(lasting).sum::<f64>() - 3.0 * routine_per_hour - hourly?;
    let days = (room / per_day.max(1.0)).clamp(0.0, LONGEST_DAYS);
    Ok(Some(Duration::from_secs((days * DAY as f64) as i64)))
}

/// What a day's sums of this length take.
fn sums_per_day(db: &mut dyn Connection, seconds: i64) -> Result<f64> {
    let sql = "SELECT CAST(coalesce(sum(length(body)), 0) AS BIGINT), count(DISTINCT start) FROM sums \
               WHERE seconds = ?1";
    let rows = db.query(sql, &values![seconds])?;
    Ok(rows
        .first()
        .map_or(0.0, |row| (row.int(0) * (DAY / seconds)) as f64 / row.int(1).max(1) as f64))
}
