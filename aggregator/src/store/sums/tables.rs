//! The tables `sums`, `troubles` and `tracks`.

use std::collections::BTreeMap;

use probelight_diagnosis::views::{PodChange, PodTrack, Sums, Trouble};
use prost::Message as _;

use super::pending::Part;
use crate::store::{
    Head,
    compression::{pack, unpack},
    schema::{DAY, HOUR},
    sql::{Connection, Result, values},
};

/// A row of `troubles`.
#[derive(prost::Message)]
pub(super) struct Troubles {
    #[prost(message, repeated, tag = "1")]
    pub(super) all: Vec<Trouble>,
}

/// What changes make of the stored tracks.
#[derive(Default)]
pub(super) struct Advance {
    /// By UID, each with its namespace. A deleted pod has no track.
    pub(super) tracks: BTreeMap<String, (i64, Option<PodTrack>)>,
    /// By namespace.
    pub(super) troubles: BTreeMap<i64, Troubles>,
}

pub(super) fn advance(db: &mut dyn Connection, changes: Vec<(i64, PodChange)>) -> Result<Advance> {
    let mut advance = Advance::default();
    let pods = changes.iter().map(|(namespace, change)| (change.uid().into(), (*namespace, None)));
    advance.tracks.extend(pods);
    let uids: Vec<_> = advance.tracks.keys().map(|uid| values![uid]).collect();
    let stored = db.query_each("SELECT body FROM tracks WHERE uid = ?1", &uids)?;
    for ((_, track), rows) in advance.tracks.values_mut().zip(stored) {
        *track = rows.first().map(|row| row.message(0)).transpose()?;
    }
    for (namespace, change) in changes {
        let Some((_, track)) = advance.tracks.get_mut(change.uid()) else { continue };
        for trouble in change.apply(track) {
            advance.troubles.entry(namespace).or_default().all.push(trouble);
        }
    }
    Ok(advance)
}

/// Does nothing unless the part goes on from what is stored.
pub(super) fn save(db: &mut dyn Connection, head: &mut Head, part: &Part) -> Result<()> {
    if (&head.id, head.summed) != (&part.history, part.after) {
        return Ok(());
    }
    head.summed = part.last;
    for (&(hour, namespace), sums) in part.sums.iter().filter(|(_, sums)| !sums.is_empty()) {
        for seconds in [HOUR, DAY] {
            let mut row = values![seconds, hour.div_euclid(seconds) * seconds, namespace];
            let sql = "SELECT body FROM sums WHERE seconds = ?1 AND start = ?2 AND namespace = ?3";
            let earlier = db.query(sql, &row)?.first().map(|row| unpack(row.bytes(0)));
            let mut total: Sums = earlier.transpose()?.unwrap_or_default();
            total.add(sums.clone());
            row.push(pack(&total).into());
            let sql = "INSERT INTO sums VALUES (?1, ?2, ?3, ?4) \
                       ON CONFLICT (seconds, start, namespace) DO UPDATE SET body = ?4";
            db.execute(sql, &row)?;
        }
    }

    let Advance { tracks, troubles } = advance(db, part.changes.clone())?;
    for (namespace, troubles) in troubles {
        let latest = troubles.all.iter().filter_map(Trouble::end).max().unwrap_or_default();
        let row = values![latest.seconds, namespace, part.last, pack(&troubles)];
        db.execute("INSERT INTO troubles VALUES (?1, ?2, ?3, ?4)", &row)?;
    }
    let (mut kept, mut deleted) = (Vec::new(), Vec::new());
    for (uid, (namespace, track)) in &tracks {
        match track {
            Some(track) => {
                let is_unready = i64::from(track.unready().is_some());
                kept.push(values![uid, *namespace, is_unready, track.encode_to_vec()]);
            }
            None => deleted.push(values![uid]),
        }
    }
    let sql = "INSERT INTO tracks VALUES (?1, ?2, ?3, ?4) \
               ON CONFLICT (uid) DO UPDATE SET is_unready = ?3, body = ?4";
    db.execute_each(sql, &kept)?;
    db.execute_each("DELETE FROM tracks WHERE uid = ?1", &deleted).map(drop)
}
