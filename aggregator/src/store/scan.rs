//! Reading events back, a page at a time, so that a slow reader holds nothing.

use std::{ops::RangeInclusive, sync::Arc};

use probelight_facts::Matcher;
use probelight_proto::v1::{Event, Filter};

use super::{
    Store,
    schema::{Head, SPAN},
    signature,
    sql::{Connection, Result, Row, values},
};

const PAGE_EVENTS: usize = 512;
/// Bounds the work of one page when a filter passes next to nothing.
const PAGE_SPANS: i64 = 256;
/// With more namespaces than this, reading every event is no slower.
const MAX_INDEX_WALKS: usize = 64;

/// Asks for the next page of events.
#[derive(Clone, Debug)]
pub struct EventScan {
    /// Which events. With `incident_ids` it must have learnt those incidents.
    pub matcher: Arc<Matcher>,
    /// The sequence numbers that are still to be looked at.
    pub range: RangeInclusive<i64>,
    /// Start from the end of the range.
    pub newest_first: bool,
}

impl Default for EventScan {
    fn default() -> Self {
        Self { matcher: Arc::default(), range: 1..=i64::MAX, newest_first: false }
    }
}

/// Some of the items that a scan asked for. It may be empty although more are to come.
#[derive(Debug)]
pub struct Page<T> {
    /// The items, each with its sequence number.
    pub items: Vec<(i64, T)>,
    /// What is left of the range, as far as the store had got; empty when the scan is over.
    pub rest: RangeInclusive<i64>,
    /// The store just after the items were read.
    pub head: Head,
}

/// An event as it is stored.
pub(crate) struct EncodedEvent(Row);

impl Store {
    /// The next page of a scan.
    pub async fn events(&self, scan: &EventScan) -> Result<Page<Event>> {
        let Page { items, rest, head } = self.encoded_events(scan).await?;
        Ok(Page { items: self.decode(scan, items).collect::<Result<_>>()?, rest, head })
    }

    /// The same before [`Self::decode`], for a reader that is done with each event before the
    /// next. That one reuses its memory, which is far cheaper than a page that another thread allocated.
    pub(crate) async fn encoded_events(&self, scan: &EventScan) -> Result<Page<EncodedEvent>> {
        let scan = scan.clone();
        self.read(move |db| page(db, &scan)).await
    }

    /// Those of a page's events that the scan asked for.
    pub(crate) fn decode(
        &self,
        scan: &EventScan,
        items: Vec<(i64, EncodedEvent)>,
    ) -> impl Iterator<Item = Result<(i64, Event)>> {
        let decoded = items.into_iter().map(|(seq, EncodedEvent(row))| {
            Ok((seq, row.message(1).inspect_err(|error| self.shared.note_damage(error))?))
        });
        decoded.filter(|item| !item.as_ref().is_ok_and(|(_, event)| !scan.matcher.event(event)))
    }

    /// Visits every event that a scan finds.
    pub async fn each_event(
        &self,
        mut scan: EventScan,
        mut visit: impl FnMut(Event),
    ) -> Result<()> {
        while !scan.range.is_empty() {
            let page = self.encoded_events(&scan).await?;
            for item in self.decode(&scan, page.items) {
                visit(item?.1);
            }
            scan.range = page.rest;
        }
        Ok(())
    }

    /// Visits the latest event about each thing that exists, with its
    /// [`probelight_facts::cluster::state_name`], if that begins with the prefix.
    pub async fn each_state(
        &self,
        prefix: &'static str,
        mut visit: impl FnMut(String, Event),
    ) -> Result<()> {
        let sql = "SELECT name, body FROM states JOIN events ON id = event_id \
                   WHERE name > ?1 AND name < ?2 ORDER BY name LIMIT 2048";
        let mut after = Some(prefix.to_owned());
        while let Some(name) = after {
            let end = format!("{prefix}{}", char::MAX);
            let rows = self.read(move |db| db.query(sql, &values![&name, &end])).await?;
            after = rows.last().map(|row| row.text(0).into());
            for row in rows {
                visit(row.text(0).into(), row.message(1)?);
            }
        }
        Ok(())
    }
}

fn page(db: &mut dyn Connection, scan: &EventScan) -> Result<Page<EncodedEvent>> {
    let filter = scan.matcher.filter();
    let (first, last) = (*scan.range.start(), *scan.range.end().min(&Head::read(db)?.last_event));
    let (rows, window) = if filter.incident_ids.is_empty() {
        match window(db, filter, first..=last, scan.newest_first)? {
            Some(window) => (candidates(db, filter, &window, scan.newest_first)?, window),
            None => (Vec::new(), first..=last),
        }
    } else {
        (evidence(db, filter, &(first..=last), scan.newest_first)?, first..=last)
    };
    let cut = rows.get(PAGE_EVENTS - 1).map(|row| row.int(0));
    let rest = match scan.newest_first {
        true => first..=cut.unwrap_or(*window.start()) - 1,
        false => (cut.unwrap_or(*window.end()) + 1).max(first)..=last,
    };
    let items = rows.into_iter().map(|row| (row.int(0), EncodedEvent(row))).collect();
    Ok(Page { items, rest, head: Head::read(db)? })
}

fn order(newest_first: bool) -> &'static str {
    if newest_first { "DESC" } else { "ASC" }
}

/// The next unbroken run of spans that could hold a match.
fn window(
    db: &mut dyn Connection,
    filter: &Filter,
    range: RangeInclusive<i64>,
    newest_first: bool,
) -> Result<Option<RangeInclusive<i64>>> {
    let sql = format!(
        "SELECT span FROM spans WHERE span BETWEEN ?1 AND ?2 AND latest >= ?3 AND earliest <= ?4 \
         AND (kinds & ?5) <> 0 ORDER BY span {} LIMIT {PAGE_SPANS}",
        order(newest_first)
    );
    let kinds = filter.kinds.iter().map(|kind| signature::kind(kind)).reduce(|a, b| a | b);
    let parameters = values![
        range.start() / SPAN,
        range.end() / SPAN,
        filter.since.map_or(i64::MIN, |since| since.seconds),
        filter.until.map_or(i64::MAX, |until| until.seconds),
        kinds.unwrap_or(!0)
    ];
    let spans: Vec<_> = db.query(&sql, &parameters)?.iter().map(|row| row.int(0)).collect();
    Ok(spans.chunk_by(|a, b| a.abs_diff(*b) == 1).next().map(|run| {
        let (a, b) = (run[0], run[run.len() - 1]);
        (a.min(b) * SPAN).max(*range.start())..=((a.max(b) + 1) * SPAN - 1).min(*range.end())
    }))
}

/// The first page of the events in a window that the indexes cannot rule out.
fn candidates(
    db: &mut dyn Connection,
    filter: &Filter,
    window: &RangeInclusive<i64>,
    newest_first: bool,
) -> Result<Vec<Row>> {
    let (names, order) = (signature::event_condition(filter), order(newest_first));
    let select = |columns: &str, namespace: &str| {
        format!(
            "SELECT {columns} FROM events WHERE {namespace} seq BETWEEN ?1 AND ?2 {names} \
             ORDER BY seq {order} LIMIT {PAGE_EVENTS}"
        )
    };
    let sql = if !(1..=MAX_INDEX_WALKS).contains(&filter.namespaces.len()) {
        select("seq, body", "")
    } else {
        // One ordered walk of the index for each namespace. Gaps are in the one with no name.
        let namespaces = filter.namespaces.iter().map(String::as_str).chain([""]);
        let walks = namespaces.map(|name| {
            let walk = select("seq", &format!("namespace = {} AND", signature::namespace(name)));
            format!("SELECT seq FROM ({walk}) AS walk")
        });
        let walks = walks.collect::<Vec<_>>().join(" UNION ");
        format!(
            "SELECT seq, body FROM events WHERE seq IN ({walks} ORDER BY seq {order} LIMIT {PAGE_EVENTS}) \
             ORDER BY seq {order}"
        )
    };
    db.query(&sql, &values![*window.start(), *window.end()])
}

/// The first page of the events that the filter's incidents rest on.
fn evidence(
    db: &mut dyn Connection,
    filter: &Filter,
    range: &RangeInclusive<i64>,
    newest_first: bool,
) -> Result<Vec<Row>> {
    // `seq + 0` keeps the planner from walking the events in order, all ten million of them.
    let incidents = (0..filter.incident_ids.len()).map(|index| format!("?{}", index + 3));
    let sql = format!(
        "SELECT seq, body FROM events WHERE seq + 0 BETWEEN ?1 AND ?2 \
         AND id IN (SELECT event_id FROM evidence WHERE incident_id IN ({})) \
         ORDER BY seq + 0 {} LIMIT {PAGE_EVENTS}",
        incidents.collect::<Vec<_>>().join(", "),
        order(newest_first)
    );
    let mut parameters = values![*range.start(), *range.end()];
    parameters.extend(filter.incident_ids.iter().map(Into::into));
    db.query(&sql, &parameters)
}
