//! Takes space from the namespaces that have the most, and within each from the nodes that have the most.
//! So a noisy one shortens its own history and no other. It gives up its oldest successes, then its other
//! events, then its closed incidents, and last its sums.

use std::{
    collections::{HashMap, HashSet},
    hash::Hash,
};

use super::{Spared, remove_incidents};
use crate::store::{
    Head, Store,
    events::{Record, spans::Span},
    incidents::OPEN,
    signature,
    sql::{Connection, Result, Row, values},
};

/// Of a larger store, so many spans stand for all. Exact shares would cost a write for every event.
const SAMPLE: i64 = 128;
/// Each step is one transaction, and ingest waits for it.
const ROWS_PER_STEP: i64 = 1_024;

/// Bytes, by namespace and node.
type Debts = HashMap<(i64, i64), i64>;

/// What one namespace could give up, in bytes.
#[derive(Default)]
struct Share {
    events_by_node: HashMap<i64, i64>,
    evidence: i64,
    open_incidents: i64,
    closed_incidents: i64,
    sums: i64,
}

impl Share {
    /// What goes with each byte of an incident, on average: itself, and its part of the evidence.
    fn incident_weight(&self) -> f64 {
        1.0 + self.evidence as f64 / (self.open_incidents + self.closed_incidents).max(1) as f64
    }

    fn total(&self) -> i64 {
        let incidents = (self.closed_incidents as f64 * self.incident_weight()) as i64;
        self.events_by_node.values().sum::<i64>() + incidents + self.sums
    }
}

impl Store {
    /// Frees about so many bytes. A namespace that had nothing to give is added to `spent`, and is not
    /// asked again. Says whether it is worth calling again at once.
    pub(super) async fn take_from_largest(
        &self,
        bytes: i64,
        spent: &mut HashSet<i64>,
    ) -> Result<bool> {
        // The last span is spared, or nothing new would ever be seen.
        let closed = "WHERE last_seq <= (SELECT summed FROM head) \
                      AND span < (SELECT max(span) FROM spans) ORDER BY span";
        let spans = self.read(|db| Span::select(db, closed, &[])).await?;
        let mut shares = self.shares(&spans).await?;
        shares.retain(|namespace, _| !spent.contains(namespace));
        let owed = level(shares.iter().map(|(namespace, it)| (*namespace, it.total())), bytes);

        let mut debts = Debts::new();
        for (&namespace, &debt) in &owed {
            let nodes = level(shares[&namespace].events_by_node.clone(), debt);
            debts.extend(nodes.into_iter().map(|(node, debt)| ((namespace, node), debt)));
        }
        let asked = debts.clone();
        let diagnosed = self.read_head().await?.diagnosed;
        let (read, unread) = spans.split_at(spans.partition_point(|span| span.last <= diagnosed));
        for successes_only in [true, false] {
            for span in read.iter().filter(|span| !successes_only || span.routine_bytes > 0) {
                debts = self.collect(span.first, debts, successes_only).await?;
            }
        }
        // The rest is in events that diagnosis has yet to read or to cite. Nobody else pays for those.
        if !debts.is_empty() && !unread.is_empty() {
            return Ok(false);
        }
        for (&namespace, &debt) in &owed {
            let own = || asked.iter().filter(|(owner, _)| owner.0 == namespace);
            let has_paid = own().any(|(owner, asked)| debts.get(owner) != Some(asked));
            let rest = debt - own().map(|(_, asked)| asked).sum::<i64>();
            let weight = shares[&namespace].incident_weight();
            let work = move |db: &mut dyn Connection, head: &mut Head| {
                Ok(take_incidents(db, head, namespace, (rest as f64 / weight).ceil() as i64)?
                    || take_sums(db, namespace, rest)?)
            };
            if !(rest > 0 && self.writer.transact(work).await? || has_paid) {
                spent.insert(namespace);
            }
        }
        Ok(!owed.is_empty())
    }

    async fn shares(&self, spans: &[Span]) -> Result<HashMap<i64, Share>> {
        let mut shares = HashMap::<i64, Share>::new();
        let size = |span: &Span| (span.bytes + span.pod_bytes).max(1);
        let is_sampled = spans.len() as i64 > SAMPLE;
        let step = if is_sampled { spans.iter().map(size).sum::<i64>() / SAMPLE } else { 1 };
        let mut passed = 0;
        for &span in spans {
            let steps = (passed + size(&span)) / step - passed / step;
            passed += size(&span);
            if steps == 0 {
                continue;
            }
            let read = self.read(move |db| Ok((span.records(db)?, Spared::read(db, &span)?)));
            let ((records, spared), scale) =
                (read.await?, (steps * step) as f64 / size(&span) as f64);
            for (record, bytes) in weigh(&span, &records) {
                let (share, bytes) =
                    (shares.entry(record.namespace).or_default(), (bytes as f64 * scale) as i64);
                if !spared.contains(record) {
                    *share.events_by_node.entry(record.entry.node).or_default() += bytes;
                } else if !spared.states.contains(&record.seq()) {
                    share.evidence += bytes;
                }
            }
        }
        let sql = "SELECT namespace, CAST(sum(opened) AS BIGINT), CAST(sum(closed) AS BIGINT), \
                   CAST(sum(summed) AS BIGINT) FROM (\
                   SELECT namespace, length(body) AS opened, 0 AS closed, 0 AS summed \
                   FROM incidents WHERE ended >= ?1 \
                   UNION ALL SELECT namespace, 0, length(body), 0 FROM incidents WHERE ended < ?1 \
                   UNION ALL SELECT namespace, 0, 0, length(body) FROM sums \
                   UNION ALL SELECT namespace, 0, 0, length(body) FROM troubles\
                   ) AS rest GROUP BY namespace";
        for row in self.read(|db| db.query(sql, &values![OPEN])).await? {
            let share = shares.entry(row.int(0)).or_default();
            (share.open_incidents, share.closed_incidents) = (row.int(1), row.int(2));
            share.sums = row.int(3);
        }
        Ok(shares)
    }

    /// Removes a span's events for those who owe bytes, and returns what they still owe.
    async fn collect(&self, span: i64, mut debts: Debts, successes_only: bool) -> Result<Debts> {
        if debts.is_empty() {
            return Ok(debts);
        }
        // Most spans have nothing of theirs, and are not worth keeping ingest waiting.
        let sql = format!(
            "SELECT count(*) FROM blocks WHERE span = ?1 {}",
            signature::namespace_condition(debts.keys().map(|(namespace, _)| *namespace))
        );
        if self.read(move |db| db.number(&sql, &values![span])).await? == 0 {
            return Ok(debts);
        }
        let work = move |db: &mut dyn Connection, head: &mut Head| {
            let Some(span) = Span::select(db, "WHERE span = ?1", &values![span])?.pop() else {
                return Ok(debts);
            };
            let (old, spared) = (span.records(db)?, Spared::read(db, &span)?);
            let (mut new, mut cuts) = (Vec::new(), HashMap::<i64, i64>::new());
            for (record, bytes) in weigh(&span, &old) {
                let may_go =
                    !spared.contains(record) && (record.entry.is_routine || !successes_only);
                match debts.get_mut(&(record.namespace, record.entry.node)) {
                    Some(debt @ 1..) if may_go => {
                        *debt -= bytes;
                        let cut = cuts.entry(record.namespace).or_default();
                        *cut = record.entry.ended.max(*cut);
                        head.thin(record.seq());
                    }
                    _ => new.push(record.clone()),
                }
            }
            if new.len() < old.len() {
                span.replace(db, &old, &new)?;
            }
            cuts.into_iter().try_for_each(|(namespace, latest)| note_cut(db, namespace, latest))?;
            debts.retain(|_, debt| *debt > 0);
            Ok(debts)
        };
        self.writer.transact(work).await
    }
}

/// Each of a span's records, with what it takes.
fn weigh<'a>(
    span: &Span,
    records: &'a [Record],
) -> impl Iterator<Item = (&'a Record, i64)> + use<'a> {
    let (bytes, size) = (span.bytes, records.iter().map(Record::size).sum::<i64>().max(1));
    records.iter().map(move |it| (it, (it.size() * bytes / size).max(1) + it.entry.pod_bytes))
}

/// What each must give so that together they give `bytes`, and the largest is left as small as can be.
fn level<K: Eq + Hash>(sizes: impl IntoIterator<Item = (K, i64)>, bytes: i64) -> HashMap<K, i64> {
    let mut sizes: Vec<_> = sizes.into_iter().collect();
    sizes.sort_by_key(|(_, size)| -size);
    let (mut total, mut level) = (0, 0);
    for (count, (_, size)) in (1..).zip(&sizes) {
        if count > 1 && *size <= level {
            break;
        }
        total += size;
        level = ((total - bytes) / count).max(0);
    }
    sizes
        .into_iter()
        .filter(|(_, size)| *size > level)
        .map(|(key, size)| (key, size - level))
        .collect()
}

/// Removes so many bytes of a namespace's oldest closed incidents. Says whether it had any.
fn take_incidents(
    db: &mut dyn Connection,
    head: &mut Head,
    namespace: i64,
    bytes: i64,
) -> Result<bool> {
    let sql = "SELECT id, seq, ended, CAST(length(body) AS BIGINT) FROM incidents \
               WHERE namespace = ?1 AND ended < ?2 ORDER BY ended LIMIT ?3";
    let oldest = db.query(sql, &values![namespace, OPEN, ROWS_PER_STEP])?;
    let oldest = enough(&oldest, 3, bytes);
    let Some(last) = oldest.last() else { return Ok(false) };
    remove_incidents(db, head, oldest)?;
    note_cut(db, namespace, last.int(2)).map(|()| true)
}

/// The same for its sums.
fn take_sums(db: &mut dyn Connection, namespace: i64, bytes: i64) -> Result<bool> {
    let sql = "SELECT latest, CAST(bytes AS BIGINT) FROM (\
               SELECT start + seconds AS latest, length(body) AS bytes FROM sums WHERE namespace = ?1 \
               UNION ALL SELECT latest, length(body) FROM troubles WHERE namespace = ?1\
               ) AS ends ORDER BY latest LIMIT ?2";
    let oldest = db.query(sql, &values![namespace, ROWS_PER_STEP])?;
    let Some(latest) = enough(&oldest, 1, bytes).last().map(|row| row.int(0)) else {
        return Ok(false);
    };
    let cut = values![namespace, latest];
    db.execute("DELETE FROM sums WHERE namespace = ?1 AND start + seconds <= ?2", &cut)?;
    db.execute("DELETE FROM troubles WHERE namespace = ?1 AND latest <= ?2", &cut)?;
    note_cut(db, namespace, latest).map(|()| true)
}

/// The fewest first rows whose sizes, in this column, add up to `bytes`; or else all.
fn enough(rows: &[Row], column: usize, mut bytes: i64) -> &[Row] {
    let last = rows.iter().position(|row| {
        bytes -= row.int(column);
        bytes <= 0
    });
    last.map_or(rows, |last| &rows[..=last])
}

fn note_cut(db: &mut dyn Connection, namespace: i64, latest: i64) -> Result<()> {
    let sql = "INSERT INTO cuts VALUES (?1, ?2) \
               ON CONFLICT (namespace) DO UPDATE SET latest = ?2 WHERE cuts.latest < ?2";
    db.execute(sql, &values![namespace, latest]).map(drop)
}

#[cfg(test)]
#[test]
fn the_largest_give_until_they_are_level_with_the_next() {
    let sizes = [("a", 100), ("b", 60), ("c", 10)];
    assert_eq!(level(sizes, 30), [("a", 30)].into());
    assert_eq!(level(sizes, 60), [("a", 50), ("b", 10)].into());
    assert_eq!(level(sizes, 500), sizes.into());
}
