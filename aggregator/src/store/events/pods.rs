//! What events say of their pod and container, stored once under its digest.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;

use super::{Record, blocks};
use crate::store::{
    Head, Store, StoreError,
    sql::{Connection, Result, values},
};

/// Enough for two forms of each pod of the largest cluster.
const MAX_KNOWN: usize = 400_000;
const SPANS_PER_READ: usize = 32;
const PODS_PER_STEP: usize = 8_192;

/// The digests that a writer knows to be stored. It is dropped with a transaction that fails.
#[derive(Default)]
pub(in crate::store) struct KnownPods {
    digests: HashSet<i64>,
    /// The head's ID and its `pod_sweeps`, while which they hold.
    valid_for: (String, i64),
}

impl KnownPods {
    /// Stores the pods that are new, and charges each to the record that brought it.
    pub(in crate::store) fn store(
        &mut self,
        db: &mut dyn Connection,
        head: &Head,
        records: &mut [Record],
    ) -> Result<()> {
        let valid_for = (head.id.clone(), head.pod_sweeps);
        if self.valid_for != valid_for || self.digests.len() > MAX_KNOWN {
            *self = Self { valid_for, ..Self::default() };
        }
        let is_unknown =
            |record: &&mut Record| record.digest != 0 && self.digests.insert(record.digest);
        let unknown: Vec<_> = records.iter_mut().filter(is_unknown).collect();
        let rows: Vec<_> = unknown.iter().map(|it| values![it.digest, &*it.pod]).collect();
        let added =
            db.execute_each("INSERT INTO pods VALUES (?1, ?2) ON CONFLICT DO NOTHING", &rows)?;
        for (record, _) in unknown.into_iter().zip(added).filter(|(_, added)| *added > 0) {
            record.entry.pod_bytes = record.pod.len() as i64;
        }
        Ok(())
    }
}

/// Gives records their pods. They must have been read in the same transaction.
pub(in crate::store) fn look_up(db: &mut dyn Connection, records: &mut [Record]) -> Result<()> {
    let digests: HashSet<_> = records.iter().map(|it| it.digest).filter(|it| *it != 0).collect();
    let digests: Vec<_> = digests.into_iter().map(|digest| values![digest]).collect();
    let rows = db.query_each("SELECT digest, body FROM pods WHERE digest = ?1", &digests)?;
    let pods: HashMap<_, _> = rows
        .iter()
        .flatten()
        .map(|row| (row.int(0), Bytes::copy_from_slice(row.bytes(1))))
        .collect();
    for record in records.iter_mut().filter(|record| record.digest != 0) {
        let missing = || StoreError::Damaged("an event's pod is missing".into());
        record.pod = pods.get(&record.digest).ok_or_else(missing)?.clone();
    }
    Ok(())
}

impl Store {
    /// Deletes the pods that no event is about. Counting references would cost a write for every
    /// event, so this reads the keys of all blocks instead.
    pub(in crate::store) async fn sweep_pods(&self) -> Result<()> {
        let column = async |sql: &'static str| -> Result<Vec<i64>> {
            self.read(move |db| Ok(db.query(sql, &[])?.iter().map(|row| row.int(0)).collect()))
                .await
        };
        let mut unused: HashSet<_> = column("SELECT digest FROM pods").await?.into_iter().collect();
        let spans = column("SELECT span FROM spans ORDER BY span").await?;
        for spans in spans.chunks(SPANS_PER_READ) {
            let spans = spans[0]..=spans[spans.len() - 1];
            for digest in self.read(|db| blocks::digests(db, spans)).await? {
                unused.remove(&digest);
            }
        }
        // Only the last span, and later ones, can have gained an event since it was read.
        let growing = spans.last().copied().unwrap_or(0);
        for unused in Vec::from_iter(unused).chunks(PODS_PER_STEP) {
            let mut unused: HashSet<_> = unused.iter().copied().collect();
            let work = move |db: &mut dyn Connection, head: &mut Head| {
                for digest in blocks::digests(db, growing..=i64::MAX)? {
                    unused.remove(&digest);
                }
                head.pod_sweeps += 1;
                let rows: Vec<_> = unused.into_iter().map(|digest| values![digest]).collect();
                db.execute_each("DELETE FROM pods WHERE digest = ?1", &rows).map(drop)
            };
            self.writer.transact(work).await?;
        }
        Ok(())
    }
}
