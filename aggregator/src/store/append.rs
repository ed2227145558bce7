//! Appending events: durably, exactly once, and many callers to one commit.

use std::collections::BTreeMap;

use bytes::BytesMut;
use probelight_facts::cluster::state_name;
use probelight_proto::{
    Timestamp,
    delivery::event_id,
    v1::{Event, event::Detail},
};

use super::{
    Store, StoreError, Term,
    events::{Record, ids, pods::KnownPods, spans},
    schema::Head,
    sql::{Connection, Result, values},
};

/// What most events take, encoded.
const USUAL_BYTES: usize = 512;

/// Events to be stored in one transaction. One whose ID is stored already is left out.
#[derive(Clone, Debug, Default)]
pub struct Append {
    /// The events.
    pub events: Vec<Event>,
    /// For an agent's events: how far its run has got. Unless that is news, nothing is stored.
    pub mark: Option<Mark>,
    /// For what only the leader may write.
    pub term: Option<Term>,
    /// For events that follow on from earlier ones: the head's ID when those were stored.
    pub history: Option<String>,
    /// Names from [`state_name`] whose latest event retention need no longer spare.
    pub forget: Vec<String>,
    /// The time from which retention counts, if that is not the present.
    pub stored: Option<Timestamp>,
}

/// How far one run of one agent has got.
#[derive(Clone, Debug)]
pub struct Mark {
    /// The agent's node.
    pub node: String,
    /// The run.
    pub run: u64,
    /// The number of its last event.
    pub high_water: u64,
}

/// An [`Append`] that its caller has encoded, to spare the one writer that work.
pub(super) struct Encoded {
    pub(super) rows: Vec<EventRow>,
    mark: Option<Mark>,
    term: Option<Term>,
    history: Option<String>,
    forget: Vec<String>,
    pub(super) stored: Option<Timestamp>,
}

impl From<Append> for Encoded {
    fn from(Append { events, mark, term, history, forget, stored }: Append) -> Self {
        // `collect` would reuse the events' allocation, which is many times what the rows need.
        let mut rows = Vec::with_capacity(events.len());
        let mut buffer = BytesMut::with_capacity(events.len() * USUAL_BYTES);
        rows.extend(events.into_iter().map(|event| EventRow::new(event, &mut buffer)));
        Self { rows, mark, term, history, forget, stored }
    }
}

impl Encoded {
    fn check(&self, head: &Head) -> Result<()> {
        if self.history.as_ref().is_some_and(|history| *history != head.id) {
            return Err(StoreError::WentBack);
        }
        self.term.map_or(Ok(()), |term| term.check(head))
    }
}

pub(super) struct EventRow {
    record: Record,
    state: Option<String>,
    gap: Option<(String, i64)>,
}

impl EventRow {
    fn new(event: Event, buffer: &mut BytesMut) -> Self {
        let gap = match &event.detail {
            Some(Detail::Gap(gap)) => Some((event.node.clone(), gap.lost.min(1 << 40) as i64)),
            _ => None,
        };
        Self { state: state_name(&event), gap, record: Record::new(event, buffer) }
    }
}

impl Store {
    /// Returns once the events are on disk.
    pub async fn append(&self, append: Append) -> Result<()> {
        self.writer.append(append.into()).await
    }

    /// The highest number stored from one run of an agent, or 0.
    pub async fn high_water(&self, node: &str, run: u64) -> Result<u64> {
        let node = node.to_owned();
        let sql = "SELECT high_water FROM marks WHERE node = ?1 AND run = ?2";
        self.read(move |db| Ok(db.number(sql, &values![&node, run as i64])? as u64)).await
    }

    /// The same for each run of a node.
    pub async fn marks(&self, node: &str) -> Result<BTreeMap<u64, u64>> {
        let (node, sql) = (node.to_owned(), "SELECT run, high_water FROM marks WHERE node = ?1");
        let rows = self.read(move |db| db.query(sql, &values![&node])).await?;
        Ok(rows.iter().map(|row| (row.int(0) as u64, row.int(1) as u64)).collect())
    }

    /// When the latest event that a run of this node's agent has stored happened.
    pub async fn last_marked(&self, node: &str) -> Result<Option<Timestamp>> {
        let marks = self.marks(node).await?.into_iter();
        let ids = marks.map(|(run, last)| event_id(node, run, last));
        let ids: Vec<_> = ids.flat_map(|id| [format!("{id}-gap"), id]).collect();
        let mut latest = None;
        for record in self.read(move |db| db.snapshot(|db| spans::find(db, &ids))).await? {
            latest = latest.max(record.event()?.time);
        }
        Ok(latest)
    }
}

/// Writes a group of appends. It says of each whether it was allowed, and returns the new records.
pub(super) fn write(
    db: &mut dyn Connection,
    head: &mut Head,
    pods: &mut KnownPods,
    mut group: Vec<Encoded>,
    now: Timestamp,
) -> Result<(Vec<Result<()>>, Vec<Record>)> {
    let verdicts = group.iter().map(|append| append.check(head)).collect();
    group.retain(|append| append.check(head).is_ok());
    let mut raised = raise_marks(db, &group, now)?.into_iter();
    group.retain(|append| append.mark.is_none() || raised.next() == Some(1));
    let forget: Vec<_> = group.iter_mut().flat_map(|it| std::mem::take(&mut it.forget)).collect();

    let are_new = ids::are_new(db, group.iter().flat_map(|it| &it.rows).map(|it| it.record.id()))?;
    let mut records = Vec::with_capacity(are_new.len());
    let (mut states, mut gaps) = (BTreeMap::new(), Vec::new());
    let rows = group.into_iter().flat_map(|append| append.rows).zip(are_new);
    for (EventRow { mut record, state, gap }, _) in rows.filter(|(_, is_new)| *is_new) {
        head.last_event += 1;
        record.entry.seq = head.last_event;
        states.extend(state.map(|name| (name, (record.seq(), record.namespace))));
        gaps.extend(gap.map(|(node, lost)| (record.seq(), node, lost)));
        records.push(record);
    }
    if let Some(last) = records.last() {
        head.last_event_id = last.id().into();
    }
    pods.store(db, head, &mut records)?;
    spans::append(db, &records, now)?;

    let sql = "INSERT INTO states VALUES (?1, ?2, ?3) \
               ON CONFLICT (name) DO UPDATE SET seq = ?2, namespace = ?3";
    let states = states.iter().map(|(name, (seq, namespace))| values![name, *seq, *namespace]);
    db.execute_each(sql, &states.collect::<Vec<_>>())?;
    let forget: Vec<_> = forget.iter().map(|name| values![name]).collect();
    db.execute_each("DELETE FROM states WHERE name = ?1", &forget)?;
    let gaps: Vec<_> = gaps.iter().map(|(seq, node, lost)| values![*seq, node, *lost]).collect();
    db.execute_each("INSERT INTO gaps VALUES (?1, ?2, ?3)", &gaps)?;
    Ok((verdicts, records))
}

fn raise_marks(db: &mut dyn Connection, group: &[Encoded], now: Timestamp) -> Result<Vec<u64>> {
    let sql = "INSERT INTO marks VALUES (?1, ?2, ?3, ?4) ON CONFLICT (node, run) DO UPDATE \
               SET high_water = excluded.high_water, touched = excluded.touched \
               WHERE excluded.high_water > marks.high_water";
    let marks = group.iter().filter_map(|append| append.mark.as_ref()).map(|mark| {
        let high_water = i64::try_from(mark.high_water).unwrap_or(i64::MAX);
        values![&mark.node, mark.run as i64, high_water, now.seconds]
    });
    db.execute_each(sql, &marks.collect::<Vec<_>>())
}
