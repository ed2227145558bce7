//! Reading events back, a page at a time, so that a slow reader holds nothing.

use std::{collections::HashSet, ops::RangeInclusive, sync::Arc};

use probelight_facts::{Matcher, cluster::state_name};
use probelight_proto::v1::Event;

use super::{
    Store,
    events::{
        Record,
        blocks::{self, Choice},
        pods, spans,
    },
    schema::Head,
    signature,
    sql::{Connection, Result, Value, values},
};

/// A page of decoded events is what a subscriber that stalls holds on to.
const PAGE_EVENTS: usize = 1_024;
/// These bound the work of one page when a filter passes next to nothing.
const PAGE_SPANS: usize = 256;
const MOST_LOOKED_AT: usize = 131_072;
const STATES_PER_READ: usize = 4_096;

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

impl Store {
    /// The next page of a scan.
    pub async fn events(&self, scan: &EventScan) -> Result<Page<Event>> {
        let Page { items, rest, head } = self.page(scan, PAGE_EVENTS).await?;
        Ok(Page { items: self.decode(scan, items).collect::<Result<_>>()?, rest, head })
    }

    /// The same before [`Self::decode`], for a reader that is done with each event before the
    /// next. That one reuses its memory, which is far cheaper than a page that another thread allocated.
    pub(crate) async fn encoded_events(&self, scan: &EventScan) -> Result<Page<Record>> {
        self.page(scan, spans::MAX_EVENTS).await
    }

    /// Those of a page's events that the scan asked for.
    pub(crate) fn decode(
        &self,
        scan: &EventScan,
        items: Vec<(i64, Record)>,
    ) -> impl Iterator<Item = Result<(i64, Event)>> {
        let decoded = items.into_iter().map(|(seq, record)| {
            Ok((seq, record.event().inspect_err(|error| self.shared.note_damage(error))?))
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
        let sql = "SELECT seq, namespace FROM states WHERE name > ?1 AND name < ?2";
        let end = format!("{prefix}{}", char::MAX);
        let mut states: Vec<_> = self
            .read(move |db| {
                let rows = db.query(sql, &values![prefix, &end])?;
                Ok(rows.iter().map(|row| (row.int(0), row.int(1))).collect())
            })
            .await?;
        states.sort_unstable();
        for states in states.chunks(STATES_PER_READ).map(Vec::from) {
            for record in self.read(move |db| db.snapshot(|db| spans::fetch(db, &states))).await? {
                let event = record.event()?;
                visit(state_name(&event).unwrap_or_default(), event);
            }
        }
        Ok(())
    }

    async fn page(&self, scan: &EventScan, limit: usize) -> Result<Page<Record>> {
        if let Some(page) = self.recent_page(scan, limit) {
            return Ok(page);
        }
        let scan = scan.clone();
        self.read(move |db| db.snapshot(|db| stored_page(db, &scan, limit))).await
    }

    /// The page, if it begins in a recent commit.
    fn recent_page(&self, scan: &EventScan, limit: usize) -> Option<Page<Record>> {
        let (head, first) = (self.head(), *scan.range.start());
        let last = head.last_event.min(*scan.range.end());
        if scan.newest_first || first <= head.event_floor || first > last {
            return None;
        }
        let (commit, place) = crate::lock(&self.shared.recent).find(first)?;
        let records = &commit[place..];
        let records = &records[..records.len().min(limit).min((last - first + 1) as usize)];
        let sieve = Sieve::new(&scan.matcher);
        let passed = records.iter().filter(|record| sieve.passes(record));
        let items = passed.map(|record| (record.seq(), record.clone())).collect();
        Some(Page { items, rest: first + records.len() as i64..=last, head })
    }
}

/// What a filter rules out without decoding an event.
struct Sieve<'a> {
    matcher: &'a Matcher,
    signatures: Box<dyn Fn(i64) -> bool>,
    namespaces: HashSet<i64>,
    kinds: i64,
    since: i64,
    until: i64,
}

impl<'a> Sieve<'a> {
    fn new(matcher: &'a Matcher) -> Self {
        let filter = matcher.filter();
        let kinds = signature::kinds(filter.kinds.iter().map(String::as_str));
        Self {
            matcher,
            signatures: Box::new(signature::event_test(filter)),
            namespaces: filter.namespaces.iter().map(|it| signature::namespace(it)).collect(),
            kinds: if filter.kinds.is_empty() { !0 } else { kinds },
            since: filter.since.map_or(i64::MIN, |since| since.seconds),
            until: filter.until.map_or(i64::MAX, |until| until.seconds),
        }
    }

    fn passes(&self, record: &Record) -> bool {
        let is_in_namespace = self.namespaces.is_empty()
            || self.namespaces.contains(&record.namespace)
            || record.kind() == signature::kind("gap");
        is_in_namespace
            && record.kind() & self.kinds != 0
            && self.since <= record.entry.ended
            && record.began() <= self.until
            && (self.signatures)(record.signature)
            && self.matcher.event_id(record.id())
    }

    fn block_condition(&self) -> String {
        // Gaps pass any namespace, and are in the one with no name.
        let gaps = (!self.namespaces.is_empty()).then(|| signature::namespace(""));
        let namespaces =
            signature::namespace_condition(self.namespaces.iter().copied().chain(gaps));
        format!("{namespaces} AND (kinds & ({})) <> 0", self.kinds)
    }

    /// The next spans that could hold a match, each with its last number.
    fn spans(
        &self,
        db: &mut dyn Connection,
        numbers: &RangeInclusive<i64>,
        newest_first: bool,
    ) -> Result<Vec<(i64, i64)>> {
        let incidents = &self.matcher.filter().incident_ids;
        let marks: Vec<_> = (6..).zip(incidents).map(|(n, _)| format!("?{n}")).collect();
        let cited = match marks.join(", ") {
            marks if marks.is_empty() => marks,
            marks => {
                format!("AND span IN (SELECT span FROM evidence WHERE incident_id IN ({marks}))")
            }
        };
        let sql = format!(
            "SELECT span, last_seq FROM spans WHERE span BETWEEN ?1 AND ?2 AND latest >= ?3 \
             AND earliest <= ?4 AND (kinds & ?5) <> 0 {cited} ORDER BY span {} LIMIT {PAGE_SPANS}",
            if newest_first { "DESC" } else { "ASC" }
        );
        let first = spans::holding(db, *numbers.start())?;
        let mut parameters = values![first, *numbers.end(), self.since, self.until, self.kinds];
        parameters.extend(incidents.iter().map(Value::from));
        Ok(db.query(&sql, &parameters)?.iter().map(|row| (row.int(0), row.int(1))).collect())
    }
}

fn stored_page(db: &mut dyn Connection, scan: &EventScan, limit: usize) -> Result<Page<Record>> {
    let (head, sieve) = (Head::read(db)?, Sieve::new(&scan.matcher));
    let (first, last) = (*scan.range.start(), head.last_event.min(*scan.range.end()));
    let condition = sieve.block_condition();
    let choice =
        Choice { numbers: first..=last, condition: &condition, signatures: &sieve.signatures };
    let spans = sieve.spans(db, &choice.numbers, scan.newest_first)?;

    // The last number that this page has dealt with, unless that is the whole range.
    let mut reached = None;
    let (mut records, mut looked_at) = (Vec::new(), 0);
    for (count, &(span, span_end)) in (1..).zip(&spans) {
        let (mut found, work) = blocks::read(db, span, &choice)?;
        found.retain(|record| sieve.passes(record));
        if scan.newest_first {
            found.reverse();
        }
        records.append(&mut found);
        looked_at += work;
        if records.len() >= limit {
            records.truncate(limit);
            reached = records.last().map(Record::seq);
            break;
        }
        if looked_at >= MOST_LOOKED_AT || count == PAGE_SPANS {
            reached = Some(if scan.newest_first { span } else { span_end });
            break;
        }
    }
    let rest = match scan.newest_first {
        true => first..=reached.unwrap_or(first).max(first) - 1,
        false => (reached.unwrap_or(last).min(last) + 1).max(first)..=last,
    };
    pods::look_up(db, &mut records)?;
    let items = records.into_iter().map(|record| (record.seq(), record)).collect();
    Ok(Page { items, rest, head })
}
