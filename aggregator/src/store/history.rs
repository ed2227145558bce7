//! Notices that the database has lost what it once stored, and records that as a gap.
//!
//! A database that went back to an earlier state gives out its numbers again. So it also gets a new
//! ID, which voids every cursor, and a new term, which makes the leader read everything afresh.

use probelight_proto::{
    Timestamp,
    v1::{Event, Gap, GapReason, event::Detail},
};
use prost::Message as _;

use super::{
    Append, Store, append,
    events::{
        blocks::{self, Choice},
        spans,
    },
    schema::{Head, random_name},
    sql::{Connection, Result, values},
};

const NOTE: &str = "history-lost";
const NOTE_VERSION: u32 = 1;

/// What the database has lost.
#[derive(Clone, Debug)]
pub enum LostHistory {
    /// It took the place of another.
    Everything {
        /// When it did.
        until: Timestamp,
        /// Why, in a sentence.
        detail: String,
    },
    /// It went back to an earlier state.
    LatestWrites {
        /// It still has what was stored up to this time.
        since: Option<Timestamp>,
    },
}

/// The latest loss.
#[derive(Clone, PartialEq, prost::Message)]
struct Note {
    #[prost(uint32, tag = "1")]
    version: u32,
    #[prost(string, tag = "2")]
    gap_id: String,
    /// The gap stands for whatever is missing from before this.
    #[prost(message, required, tag = "3")]
    until: Timestamp,
}

impl Store {
    /// Records a loss for which the evidence is that something written at this time is missing.
    /// Every agent brings evidence of the same loss, which is recorded once.
    pub async fn record_loss(&self, written: Timestamp, loss: LostHistory) -> Result<()> {
        // A loss while this aggregator runs shows in the head. Nor can a node void cursors at will.
        if written >= self.shared.opened || self.read(move |db| is_recorded(db, written)).await? {
            return Ok(());
        }
        let work = move |db: &mut dyn Connection, head: &mut Head| {
            if is_recorded(db, written)? { Ok(()) } else { record(db, head, loss) }
        };
        self.writer.transact(work).await
    }

    /// Returns once the head's ID is another than this one.
    pub async fn history_changed(&self, id: &str) {
        // The sender is ours, so the channel cannot close.
        drop(self.shared.history.subscribe().wait_for(|current| current != id).await);
    }
}

/// Whether the database lacks some of what it had when `known` was read, before `head` was.
pub(super) fn has_gone_back(db: &mut dyn Connection, known: &Head, head: &Head) -> Result<bool> {
    if head.term < known.term {
        return Ok(true);
    }
    if head.id != known.id {
        // Another replica has recorded the loss.
        return Ok(false);
    }
    if head.last_event < known.last_event || head.last_incident < known.last_incident {
        return Ok(true);
    }
    // A replica that never saw the lost events may have given out their numbers again.
    let seq = known.last_event;
    if head.last_event == seq {
        return Ok(head.last_event_id != known.last_event_id);
    }
    let span = spans::holding(db, seq)?;
    let (found, _) = blocks::read(db, span, &Choice { numbers: seq..=seq, ..Choice::ALL })?;
    // Retention gives a merged summary another ID.
    Ok(seq > head.event_floor && found.iter().any(|record| record.id() != known.last_event_id))
}

/// Records the loss that [`has_gone_back`] found.
pub(super) fn record_going_back(
    db: &mut dyn Connection,
    known: &Head,
    head: &mut Head,
) -> Result<()> {
    // Where numbers were given out again, the latest write may be from after the loss.
    let since = if head.last_event < known.last_event {
        let sql = "SELECT last_stored FROM spans ORDER BY span DESC LIMIT 1";
        db.query(sql, &[])?.first().map(|row| Timestamp::from_secs(row.int(0)))
    } else {
        None
    };
    head.term = head.term.max(known.term);
    record(db, head, LostHistory::LatestWrites { since })
}

/// Stores the gap, within the caller's transaction.
pub(super) fn record(db: &mut dyn Connection, head: &mut Head, loss: LostHistory) -> Result<()> {
    let now = Timestamp::now();
    let (since, until, detail) = match loss {
        LostHistory::Everything { until, detail } => (None, until, detail),
        LostHistory::LatestWrites { since } => {
            head.id = random_name();
            head.term += 1;
            let detail = "Its latest writes are gone, as after a failover or a restore.";
            (since, now, detail.into())
        }
    };
    tracing::error!("the database has lost history. {detail}");
    let note = Note { version: NOTE_VERSION, gap_id: format!("lost-{}", head.id), until };
    let gap = Gap { reason: GapReason::StoreDamaged.into(), since, detail, lost: 0 };
    let event = Event {
        id: note.gap_id.clone(),
        time: Some(until),
        detail: Some(Detail::Gap(gap)),
        ..Default::default()
    };
    let group = vec![Append { events: vec![event], ..Default::default() }.into()];
    append::write(db, head, &mut Default::default(), group, now)?;
    let sql = "INSERT INTO notes VALUES (?1, ?2, ?3) \
               ON CONFLICT (name) DO UPDATE SET written = ?2, body = ?3";
    db.execute(sql, &values![NOTE, now.seconds, &note.encode_to_vec()]).map(drop)
}

/// The gap of the latest loss, unless retention has removed it.
pub(super) fn latest_gap(db: &mut dyn Connection) -> Result<Option<Event>> {
    let Some(note) = read_note(db)? else { return Ok(None) };
    spans::find(db, &[note.gap_id])?.pop().map(|gap| gap.event()).transpose()
}

fn is_recorded(db: &mut dyn Connection, written: Timestamp) -> Result<bool> {
    Ok(read_note(db)?.is_some_and(|note| written <= note.until))
}

fn read_note(db: &mut dyn Connection) -> Result<Option<Note>> {
    let mut notes =
        db.messages::<Note>("SELECT body FROM notes WHERE name = ?1", &values![NOTE])?;
    Ok(notes.pop().filter(|note| note.version == NOTE_VERSION))
}
