//! Finds an event's span by its ID. An agent's IDs are a stem and a rising number, so one row stands
//! for a run of them. Any other ID is a run of one.

use std::collections::HashSet;

use super::Record;
use crate::store::{
    signature::digest,
    sql::{Connection, Result, Value, values},
};

/// The digest of an ID's stem, and its number.
type Key = (i64, i64);

const NO_NUMBER: i64 = -1;

fn keys<'a>(ids: impl IntoIterator<Item = &'a str>) -> Vec<Key> {
    let mut latest = None;
    let key = |id: &'a str| {
        let numbered = id.rsplit_once('-').and_then(|(stem, digits)| {
            // "a-7" and "a-07" are two IDs.
            let is_plain = digits.len() < 19 && digits.starts_with(|it| matches!(it, '1'..='9'));
            Some((stem, digits.parse().ok().filter(|_| is_plain)?))
        });
        let (stem, number) = numbered.unwrap_or((id, NO_NUMBER));
        latest.take_if(|(known, _)| *known != stem);
        (latest.get_or_insert_with(|| (stem, digest(stem.as_bytes()))).1, number)
    };
    ids.into_iter().map(key).collect()
}

/// Each run's stem, and its last and first numbers.
fn runs(mut keys: Vec<Key>) -> Vec<Vec<Value<'static>>> {
    keys.sort_unstable();
    keys.dedup();
    let runs = keys.chunk_by(|a, b| (a.0, a.1 + 1) == *b);
    runs.map(|run| values![run[0].0, run[run.len() - 1].1, run[0].1]).collect()
}

/// Returns how many rows it wrote.
pub(super) fn add(db: &mut dyn Connection, span: i64, records: &[Record]) -> Result<usize> {
    let mut rows = runs(keys(records.iter().map(Record::id)));
    rows.iter_mut().for_each(|row| row.push(span.into()));
    Ok(db.execute_each("INSERT INTO ids VALUES (?1, ?2, ?3, ?4)", &rows)?.len())
}

/// These must be all the records of a span.
pub(super) fn remove(db: &mut dyn Connection, records: &[Record]) -> Result<()> {
    let sql = "DELETE FROM ids WHERE stem = ?1 AND last_number BETWEEN ?3 AND ?2";
    db.execute_each(sql, &runs(keys(records.iter().map(Record::id)))).map(drop)
}

/// For each ID, whether it is neither stored nor earlier in the list.
pub(in crate::store) fn are_new<'a>(
    db: &mut dyn Connection,
    ids: impl IntoIterator<Item = &'a str>,
) -> Result<Vec<bool>> {
    let keys = keys(ids);
    // The limit ends the walk of the index, since no more rows than that can overlap a run.
    let sql = "SELECT stem, CASE WHEN first_number > ?3 THEN first_number ELSE ?3 END, \
               CASE WHEN last_number < ?2 THEN last_number ELSE ?2 END FROM ids \
               WHERE stem = ?1 AND last_number >= ?3 ORDER BY last_number LIMIT ?2 - ?3 + 1";
    let mut known = HashSet::with_capacity(keys.len());
    for row in db.query_each(sql, &runs(keys.clone()))?.iter().flatten() {
        known.extend((row.int(1)..=row.int(2)).map(|number| (row.int(0), number)));
    }
    Ok(keys.into_iter().map(|key| known.insert(key)).collect())
}

/// The spans of those of these events that are stored, each once.
pub(in crate::store) fn spans<'a>(
    db: &mut dyn Connection,
    ids: impl IntoIterator<Item = &'a str>,
) -> Result<Vec<i64>> {
    let sql = "SELECT span FROM (SELECT span, first_number FROM ids \
               WHERE stem = ?1 AND last_number >= ?2 ORDER BY last_number LIMIT 1) AS next \
               WHERE first_number <= ?2";
    let keys: Vec<_> = keys(ids).into_iter().map(|(stem, number)| values![stem, number]).collect();
    let mut spans: Vec<_> =
        db.query_each(sql, &keys)?.iter().flatten().map(|it| it.int(0)).collect();
    spans.sort_unstable();
    spans.dedup();
    Ok(spans)
}
