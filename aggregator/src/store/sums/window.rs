//! Reads a window for a view: sums for its whole days and hours, and events for its ends.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
    sync::Arc,
};

use probelight_diagnosis::views::{PodTrack, Sums, Trouble};
use probelight_facts::Matcher;
use probelight_proto::{
    Timestamp,
    v1::{Event, Filter},
};

use super::{
    pending::Part,
    tables::{self, Troubles},
};
use crate::store::{
    EventScan, Head, Store,
    compression::unpack,
    schema::{DAY, HOUR},
    signature,
    sql::{Connection, Result, values},
};

/// Later than any event, and a whole day.
const END_OF_TIME: i64 = DAY << 24;

/// What a view is fed.
pub(crate) enum Counted<'a> {
    Event(&'a Event),
    Sums(Sums),
}

/// The hashes of a filter's namespaces.
#[derive(Clone)]
struct Namespaces(HashSet<i64>);

impl Namespaces {
    fn of(filter: &Filter) -> Self {
        Self(filter.namespaces.iter().map(|name| signature::namespace(name)).collect())
    }

    fn contain(&self, namespace: i64) -> bool {
        self.0.is_empty() || self.0.contains(&namespace)
    }

    fn condition(&self) -> String {
        signature::namespace_condition(self.0.iter().copied())
    }
}

impl Store {
    /// Visits what happened in the filter's window and namespaces, in order. Of the rest of the filter,
    /// the sums heed nothing.
    pub(crate) async fn each_counted(
        &self,
        filter: &Filter,
        mut visit: impl FnMut(Counted),
    ) -> Result<()> {
        let namespaces = Namespaces::of(filter);
        let copy = |part: &Part, own: &mut Part| {
            let wanted =
                part.sums.iter().filter(|((_, namespace), _)| namespaces.contain(*namespace));
            own.sums = wanted.map(|(key, sums)| (*key, sums.clone())).collect();
        };
        let (window, wanted) = ((filter.since, filter.until), namespaces.clone());
        let read = move |db: &mut dyn Connection, head: &Head, parts: Vec<Part>| {
            let hours = whole_hours(window, head);
            let mut total = stored_sums(db, &hours, &wanted)?;
            let pending = parts.into_iter().flat_map(|part| part.sums);
            pending.filter(|((hour, _), _)| hours.contains(hour)).for_each(|(_, it)| total.add(it));
            Ok((hours, total))
        };
        let (hours, total) = self.with_pending(copy, read).await?;
        if hours.is_empty() {
            return self.each_uncut(filter, |event| visit(Counted::Event(event))).await;
        }
        let [start, end] = [hours.start, hours.end].map(Timestamp::from_secs);
        let before = Filter { until: Some(start), ..filter.clone() };
        self.each_uncut(&before, |event| {
            if event.at() < start {
                visit(Counted::Event(event));
            }
        })
        .await?;
        visit(Counted::Sums(total));
        let after = Filter { since: Some(end), ..filter.clone() };
        self.each_uncut(&after, |event| visit(Counted::Event(event))).await
    }

    /// Visits the events that pass a filter. Of a time from which a namespace has lost some, it leaves
    /// out all that are summed: failures without their successes would tell a false story.
    pub(crate) async fn each_uncut(
        &self,
        filter: &Filter,
        mut visit: impl FnMut(&Event),
    ) -> Result<()> {
        let cuts = self.cuts(filter).await?;
        let matcher = Arc::new(Matcher::new(filter.clone()).unwrap_or_default());
        let range = 1..=self.read_head().await?.last_event;
        self.each_event(EventScan { matcher, range, newest_first: false }, |event| {
            let cut = cuts.get(&signature::namespace(&event.namespace));
            if cut.is_none_or(|cut| *cut < event.at().seconds)
                || !Sums::KINDS.contains(&event.kind())
            {
                visit(&event);
            }
        })
        .await
    }

    /// Up to when the filter's namespaces have lost history within its window, for lack of space.
    pub(crate) async fn cut_until(&self, filter: &Filter) -> Result<Option<Timestamp>> {
        Ok(self.cuts(filter).await?.into_values().max().map(Timestamp::from_secs))
    }

    /// The troubles in the filter's namespaces that were not over before its window, and perhaps others.
    pub(crate) async fn troubles(&self, filter: &Filter) -> Result<Vec<Trouble>> {
        let namespaces = Namespaces::of(filter);
        let copy = |part: &Part, own: &mut Part| {
            let wanted =
                part.changes.iter().filter(|(namespace, _)| namespaces.contain(*namespace));
            own.changes = wanted.cloned().collect();
        };
        let (since, condition) = (filter.since.unwrap_or_default(), namespaces.condition());
        let read = move |db: &mut dyn Connection, _: &Head, parts: Vec<Part>| {
            let changes = parts.into_iter().flat_map(|part| part.changes).collect();
            let pending = tables::advance(db, changes)?;
            let mut troubles: Vec<_> =
                pending.troubles.into_values().flat_map(|it| it.all).collect();
            let sql = format!("SELECT body FROM troubles WHERE latest >= ?1 {condition}");
            for row in db.query(&sql, &values![since.seconds])? {
                troubles.extend(unpack::<Troubles>(row.bytes(0))?.all);
            }
            let sql = format!("SELECT uid, body FROM tracks WHERE is_unready = 1 {condition}");
            for row in db.query(&sql, &[])? {
                if !pending.tracks.contains_key(row.text(0)) {
                    troubles.extend(row.message::<PodTrack>(1)?.unready().cloned());
                }
            }
            let tracks = pending.tracks.values().flat_map(|(_, track)| track);
            troubles.extend(tracks.filter_map(PodTrack::unready).cloned());
            Ok(troubles)
        };
        self.with_pending(copy, read).await
    }

    async fn cuts(&self, filter: &Filter) -> Result<HashMap<i64, i64>> {
        let (since, namespaces) = (filter.since.unwrap_or_default(), Namespaces::of(filter));
        let sql = "SELECT namespace, latest FROM cuts WHERE latest >= ?1";
        let rows = self.read(move |db| db.query(sql, &values![since.seconds])).await?;
        let cuts = rows.iter().map(|row| (row.int(0), row.int(1)));
        Ok(cuts.filter(|(namespace, _)| namespaces.contain(*namespace)).collect())
    }

    /// Reads the tables together with the pending parts that go on from them, up to the newest event.
    async fn with_pending<T: Send + 'static>(
        &self,
        copy: impl Fn(&Part, &mut Part),
        read: impl FnOnce(&mut dyn Connection, &Head, Vec<Part>) -> Result<T> + Clone + Send + 'static,
    ) -> Result<T> {
        loop {
            let last = self.read_head().await?.last_event;
            while !self.sum_page(last).await? {}
            let (mut parts, read) = (self.pending().copy(&copy), read.clone());
            let work = move |db: &mut dyn Connection| {
                let head = Head::read(db)?;
                parts.retain(|part| part.history == head.id && part.after >= head.summed);
                // Otherwise another part was saved meanwhile.
                let goes_on = parts.first().is_some_and(|part| part.after == head.summed)
                    && parts.last().is_some_and(|part| part.last >= last);
                goes_on.then(|| read(db, &head, parts)).transpose()
            };
            if let Some(value) = self.read(|db| db.snapshot(work)).await? {
                return Ok(value);
            }
        }
    }
}

/// The part of a window that sums can stand for, in seconds. A merged summary may reach over its
/// whole day, so among those no day is split.
fn whole_hours((since, until): (Option<Timestamp>, Option<Timestamp>), head: &Head) -> Range<i64> {
    let floor = |seconds: i64, step: i64| seconds.div_euclid(step) * step;
    let since = since.map_or(0, |since| since.seconds + i64::from(since.nanos > 0));
    let start = match since.max(head.expired_until + 1) {
        since if since < head.merged_until => floor(since + DAY - 1, DAY).min(head.merged_until),
        since => floor(since + HOUR - 1, HOUR),
    };
    let end = until.map_or(END_OF_TIME, |until| {
        floor(until.seconds, if until.seconds < head.merged_until { DAY } else { HOUR })
    });
    start..end
}

fn stored_sums(db: &mut dyn Connection, hours: &Range<i64>, wanted: &Namespaces) -> Result<Sums> {
    let first_day = ((hours.start + DAY - 1).div_euclid(DAY) * DAY).min(hours.end);
    let days = first_day..(hours.end.div_euclid(DAY) * DAY).max(first_day);
    let pieces =
        [(HOUR, hours.start..days.start), (DAY, days.clone()), (HOUR, days.end..hours.end)];
    let starts = "SELECT DISTINCT start FROM sums WHERE seconds = ?1 AND start >= ?2 AND start < ?3 \
                  ORDER BY start";
    let sql =
        format!("SELECT body FROM sums WHERE seconds = ?1 AND start = ?2 {}", wanted.condition());
    let mut total = Sums::default();
    for (seconds, piece) in pieces {
        for start in db.query(starts, &values![seconds, piece.start, piece.end])? {
            for row in db.query(&sql, &values![seconds, start.int(0)])? {
                total.add(unpack(row.bytes(0))?);
            }
        }
    }
    Ok(total)
}
