//! A block holds events of one namespace. Its `keys` are each event's signature and its pod's digest,
//! which do not compress, and with which most blocks need not be opened.

use std::ops::RangeInclusive;

use bytes::Bytes;
use prost::Message as _;

use super::record::{Entry, Record};
use crate::store::{
    compression::{compress, decompress},
    sql::{Connection, Result, values},
};

/// Bounds what is opened to read one event.
const MAX_EVENTS: usize = 512;
/// What a row takes beside its keys and its body, with its index entry.
const ROW_BYTES: usize = 60;

/// Which of a span's blocks to open.
pub(in crate::store) struct Choice<'a> {
    pub(in crate::store) numbers: RangeInclusive<i64>,
    /// SQL that begins with `AND`, on `namespace` and `kinds`.
    pub(in crate::store) condition: &'a str,
    pub(in crate::store) signatures: &'a dyn Fn(i64) -> bool,
}

impl Choice<'_> {
    pub(in crate::store) const ALL: Choice<'static> =
        Choice { numbers: 0..=i64::MAX, condition: "", signatures: &|_| true };
}

/// Writes records that are in order, and returns the size of each block.
pub(super) fn write(db: &mut dyn Connection, span: i64, records: &[Record]) -> Result<Vec<i64>> {
    let mut sorted: Vec<_> = records.iter().collect();
    sorted.sort_by_key(|record| record.namespace);
    let namespaces = sorted.chunk_by(|a, b| a.namespace == b.namespace);
    let (mut rows, mut sizes, mut plain) = (Vec::new(), Vec::new(), Vec::new());
    for block in namespaces.flat_map(|records| records.chunks(MAX_EVENTS)) {
        let mut keys = Vec::with_capacity(block.len() * 16);
        plain.clear();
        for Record { entry, signature, digest, .. } in block {
            keys.extend([signature.to_le_bytes(), digest.to_le_bytes()].as_flattened());
            entry.encode_length_delimited(&mut plain).expect("a Vec grows");
        }
        let (first, last, body) = (block[0], block[block.len() - 1], compress(&plain));
        let kinds = block.iter().fold(0, |kinds, record| kinds | record.kind());
        sizes.push((keys.len() + body.len() + ROW_BYTES) as i64);
        rows.push(values![span, first.namespace, last.seq(), first.seq(), kinds, keys, body]);
    }
    db.execute_each("INSERT INTO blocks VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)", &rows)?;
    Ok(sizes)
}

/// The chosen records of a span, in order, and how many were looked at.
pub(in crate::store) fn read(
    db: &mut dyn Connection,
    span: i64,
    choice: &Choice,
) -> Result<(Vec<Record>, usize)> {
    let sql = format!(
        "SELECT namespace, keys, body FROM blocks \
         WHERE span = ?1 AND last_seq >= ?2 AND first_seq <= ?3 {}",
        choice.condition
    );
    let (mut records, mut looked_at) = (Vec::new(), 0);
    for row in db.query(&sql, &values![span, *choice.numbers.start(), *choice.numbers.end()])? {
        looked_at += keys(row.bytes(1)).len();
        if !keys(row.bytes(1)).any(|(signature, _)| (choice.signatures)(signature)) {
            continue;
        }
        let (namespace, mut plain) = (row.int(0), Bytes::from(decompress(row.bytes(2))?));
        for (signature, digest) in keys(row.bytes(1)) {
            let entry = Entry::decode_length_delimited(&mut plain)?;
            if choice.numbers.contains(&entry.seq) && (choice.signatures)(signature) {
                records.push(Record { entry, namespace, signature, digest, pod: Bytes::new() });
            }
        }
    }
    records.sort_unstable_by_key(Record::seq);
    Ok((records, looked_at))
}

/// The digests of the pods that the events of these spans are about.
pub(super) fn digests(db: &mut dyn Connection, spans: RangeInclusive<i64>) -> Result<Vec<i64>> {
    let sql = "SELECT keys FROM blocks WHERE span BETWEEN ?1 AND ?2";
    let rows = db.query(sql, &values![*spans.start(), *spans.end()])?;
    Ok(rows.iter().flat_map(|row| keys(row.bytes(0))).map(|(_, digest)| digest).collect())
}

fn keys(bytes: &[u8]) -> impl ExactSizeIterator<Item = (i64, i64)> {
    let pairs = bytes.as_chunks::<8>().0.as_chunks::<2>().0.iter();
    pairs.map(|[signature, digest]| (i64::from_le_bytes(*signature), i64::from_le_bytes(*digest)))
}
