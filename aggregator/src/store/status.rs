//! What the store says of itself, and the notes that aggregators leave in it.

use std::collections::HashMap;

use probelight_proto::{
    Timestamp,
    v1::{Event, StoreStatus},
};
use probelight_report::words;
use prost::Message;

use super::{
    Store,
    events::{
        Record,
        spans::{self, stage},
    },
    history,
    incidents::OPEN,
    signature,
    sql::{Connection, Result, values},
};

const MAX_GAPS: usize = 20;

/// What was lost, within retention.
#[derive(Debug, Default)]
pub struct Losses {
    /// The latest twenty gaps, newest first. The latest loss of history is always among them.
    pub gaps: Vec<Event>,
    /// Events and kernel records, by node.
    pub by_node: HashMap<String, u64>,
}

impl Store {
    /// Its size and contents. `ephemeral` is left for the caller to fill in.
    pub async fn status(&self) -> Result<StoreStatus> {
        let totals = "SELECT (SELECT CAST(coalesce(sum(events), 0) AS BIGINT) FROM spans), \
                      (SELECT count(*) FROM incidents), \
                      (SELECT coalesce(min(first_stored), 0) FROM spans WHERE stage < ?1), \
                      (SELECT count(*) FROM cuts), (SELECT coalesce(max(latest), 0) FROM cuts)";
        let read =
            self.read(|db| Ok((db.query(totals, &values![stage::EXPIRED])?, db.used_bytes()?)));
        let (totals, bytes) = read.await?;
        let total = |column| totals.first().map_or(0, |row| row.int(column));
        let cut = (total(3) > 0).then(|| {
            format!(
                "For lack of space, {} that took the most lost some history from before {}.",
                words::count(total(3) as u64, "namespace"),
                words::date_time(Timestamp::from_secs(total(4))),
            )
        });
        Ok(StoreStatus {
            engine: self.shared.engine.name().into(),
            events: total(0) as u64,
            incidents: total(1) as u64,
            oldest: (total(2) > 0).then(|| Timestamp::from_secs(total(2))),
            bytes,
            max_bytes: self.max_bytes().unwrap_or(0),
            retention: Some(self.retention.age),
            fits: self.fits().await?,
            problems: self.problems().into_iter().chain(cut).collect(),
            ..Default::default()
        })
    }

    /// What is wrong with it, a sentence each.
    pub fn problems(&self) -> Vec<String> {
        let mut problems = self.shared.engine.problems();
        let failure = self.shared.write_failure.borrow().clone();
        problems.extend(failure.map(|error| format!("The last write failed: {error}.")));
        problems
    }

    /// How many incidents are open.
    pub async fn open_incidents(&self) -> Result<u32> {
        let sql = "SELECT count(*) FROM incidents WHERE ended = ?1 AND merged = 0";
        self.read(|db| Ok(db.number(sql, &values![OPEN])? as u32)).await
    }

    /// What was lost.
    pub async fn losses(&self) -> Result<Losses> {
        let latest = "SELECT seq FROM gaps ORDER BY seq DESC LIMIT ?1";
        let sums = "SELECT node, CAST(sum(lost) AS BIGINT) FROM gaps GROUP BY node";
        let work = |db: &mut dyn Connection| {
            let sums = db.query(sums, &[])?;
            let by_node = sums.iter().map(|row| (row.text(0).into(), row.int(1) as u64)).collect();
            let latest = db.query(latest, &values![MAX_GAPS as i64])?;
            let latest = latest.iter().map(|row| (row.int(0), signature::namespace("")));
            let latest = spans::fetch(db, &latest.collect::<Vec<_>>())?;
            let mut gaps = latest.iter().rev().map(Record::event).collect::<Result<Vec<_>>>()?;
            if let Some(gap) = history::latest_gap(db)?.filter(|gap| !gaps.contains(gap)) {
                gaps.truncate(MAX_GAPS - 1);
                gaps.push(gap);
            }
            Ok(Losses { gaps, by_node })
        };
        self.read(move |db| db.snapshot(work)).await
    }

    /// Leaves a note, in place of any earlier one of that name.
    pub async fn write_note(&self, name: &str, note: &impl Message) -> Result<()> {
        let (name, body, now) = (name.to_owned(), note.encode_to_vec(), Timestamp::now().seconds);
        let sql = "INSERT INTO notes VALUES (?1, ?2, ?3) \
                   ON CONFLICT (name) DO UPDATE SET written = ?2, body = ?3";
        self.writer
            .transact(move |db, _| db.execute(sql, &values![&name, now, &body]).map(drop))
            .await
    }

    /// The notes whose names begin with this prefix and that were written since a time.
    pub async fn notes<M: Message + Default + 'static>(
        &self,
        prefix: &'static str,
        since: Timestamp,
    ) -> Result<Vec<M>> {
        let sql = "SELECT body FROM notes WHERE name LIKE ?1 || '%' AND written >= ?2";
        self.read(move |db| db.messages(sql, &values![prefix, since.seconds])).await
    }

    /// The note of this name, however old.
    pub async fn note<M: Message + Default + 'static>(&self, name: &str) -> Result<Option<M>> {
        let (name, sql) = (name.to_owned(), "SELECT body FROM notes WHERE name = ?1");
        self.read(move |db| Ok(db.messages(sql, &values![&name])?.pop())).await
    }
}
