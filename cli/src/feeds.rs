//! `probelight events` and `probelight incidents`.

use std::collections::HashMap;

use anyhow::{Context, Result};
use probelight_facts::Matcher;
use probelight_proto::v1::{event::Detail, subscribe_response::Item, *};
use probelight_report::{
    event,
    story::{Parts, Urgency},
    terminal::{self, BAD, CAUTION, FAINT, PLAIN, Table},
    words,
};

use crate::{
    Outcome, args,
    pool::Pool,
    session::{Session, in_namespaces},
    source::history,
    target::Target,
};

const DEFAULT_LAST: u32 = 100;
/// Rows held back to find the columns' widths, and rows remembered to skip unchanged ones.
const MAX_ROWS: usize = 10_000;

fn request(session: &Session, feed: Feed, args: &args::Feed, filter: Filter) -> SubscribeRequest {
    let wants_all = session.output.json || session.window.since.is_some();
    let last = args.last.unwrap_or(if wants_all { 0 } else { DEFAULT_LAST });
    let filter = match &args.target {
        Some(target) => target.within(session.namespace()).narrow(filter),
        None => filter,
    };
    SubscribeRequest { follow: args.follow, ..history(feed, filter, last) }
}

/// A follower is only warned of an unknown namespace, which may be about to be made.
async fn expect_namespace(session: &Session, request: &SubscribeRequest) -> Result<()> {
    let namespaces = request.filter.clone().unwrap_or_default().namespaces;
    if !request.follow {
        return session.source.expect_namespaces(&namespaces).await;
    }
    for namespace in &namespaces {
        // Its stream meets any failure again, and goes on through those that pass.
        if let Ok(Some(unseen)) = session.source.unseen(Some(namespace)).await {
            session.output.warn(&unseen.line());
        }
    }
    Ok(())
}

/// Says so when the history was empty, or cut to the usual length.
fn after_history(session: &Session, args: &args::Feed, request: &SubscribeRequest, items: u32) {
    let noun = if request.feed() == Feed::Incidents { "incidents" } else { "events" };
    let place = match &request.filter.clone().unwrap_or_default().namespaces[..] {
        [] => String::new(),
        named => format!("{} (-A looks in all)", in_namespaces(named)),
    };
    if items == 0 && !session.output.json {
        let then = if args.follow { "; waiting for new ones" } else { "" };
        session.output.note(&format!("No {noun} found{place}{then}."));
    } else if args.last.is_none() && request.last > 0 && items >= request.last {
        session
            .output
            .note(&format!("These are the latest {items} {noun}; --since or --last shows more."));
    }
}

pub async fn events(session: &Session, args: args::Events) -> Result<Outcome> {
    let output = session.output;
    let mut filter = Filter { kinds: args.kind, ..session.filter(&args.feed.places) };
    if let Some(id) = &args.incident {
        let found = Pool::new(&session.source).find_id(&Target::new("Incident", "", id)).await?;
        filter.incident_ids = vec![found.with_context(|| format!("there is no incident {id}"))?];
        filter.namespaces = session.flags.named_namespaces();
    } else if filter.kinds.is_empty() && !output.json && !output.look.wide {
        filter.kinds = args::KINDS[2..].iter().map(|kind| kind.to_string()).collect();
    }
    let request = request(session, Feed::Events, &args.feed, filter);
    expect_namespace(session, &request).await?;
    let (mut items, mut caught_up) = (0u32, false);
    let print = |item| {
        match item {
            Item::Event(event) if output.json => output.print_json(&event)?,
            Item::Event(event) => output.print(&event_line(session, &event))?,
            Item::CaughtUp(_) if !caught_up => {
                caught_up = true;
                after_history(session, &args.feed, &request, items);
            }
            _ => {}
        }
        items = items.saturating_add(1);
        Ok(())
    };
    session.source.stream(request.clone(), print).await?;
    Ok(Outcome::Done)
}

fn event_line(session: &Session, event: &Event) -> String {
    let look = session.output.look;
    let style = match &event.detail {
        Some(Detail::Dial(dial)) if dial.expected() != Expectation::Unspecified => FAINT,
        Some(Detail::Dial(_) | Detail::InboundFailure(_)) => BAD.effects(PLAIN.get_effects()),
        Some(Detail::Gap(_) | Detail::ForeignAnswer(_)) => CAUTION,
        Some(Detail::Summary(_) | Detail::PodState(_)) => FAINT,
        _ => PLAIN,
    };
    let mut line = event::line(event);
    if look.wide && !event.node.is_empty() {
        line += &format!(" [node {}]", event.node);
    }
    look.paint(style, &line) + "\n"
}

pub async fn incidents(session: &Session, args: args::Incidents) -> Result<Outcome> {
    let output = session.output;
    let filter = session.filter(&args.feed.places);
    let filter = Filter { causes: args.cause, open_only: args.open, unmerged_only: true, ..filter };
    let matcher = Matcher::new(filter.clone())?;
    let request = request(session, Feed::Incidents, &args.feed, filter);
    expect_namespace(session, &request).await?;
    let mut rows = Rows {
        session,
        matcher,
        follows: args.feed.follow,
        is_live: false,
        table: None,
        waiting: Vec::new(),
        shown: HashMap::new(),
    };
    let (mut items, mut caught_up) = (0u32, false);
    let print = |item| {
        match item {
            Item::Incident(incident) => {
                items = items.saturating_add(1);
                if output.json { output.print_json(&incident)? } else { rows.add(&incident) }
            }
            Item::Event(gap) => output.warn(&event::describe(&gap)),
            Item::CaughtUp(_) if !caught_up => {
                caught_up = true;
                rows.flush()?;
                rows.is_live = true;
                after_history(session, &args.feed, &request, items);
            }
            _ => {}
        }
        if caught_up || rows.waiting.len() >= MAX_ROWS { rows.flush() } else { Ok(()) }
    };
    session.source.stream(request.clone(), print).await?;
    if items == 0 && !output.json && request.filter.is_some_and(|it| !it.namespaces.is_empty()) {
        let open = session.source.incidents(Filter { open_only: true, ..Default::default() }, 100);
        if let open @ 1.. = open.await?.len() {
            let count = words::count(open, "open incident");
            output.note(&format!(
                "The cluster has {}{count}.",
                if open == 100 { "at least " } else { "" }
            ));
        }
    }
    Ok(Outcome::Done)
}

/// The table of incidents. A follower gets a new row for news, not for each rise of a count, and
/// none for an incident that was part of another from the start.
struct Rows<'a> {
    session: &'a Session,
    matcher: Matcher,
    /// Each row then begins with its time. Otherwise the most urgent come first.
    follows: bool,
    is_live: bool,
    table: Option<Table>,
    waiting: Vec<(Urgency, Vec<String>)>,
    shown: HashMap<String, String>,
}

impl Rows<'_> {
    fn add(&mut self, incident: &Incident) {
        let Incident { caused_by, merged_into, closed, impact, severity, .. } = incident;
        let flaps = impact.as_ref().is_some_and(|impact| impact.flapping);
        let news = format!(
            "{:?}",
            (
                incident.verdict(),
                caused_by,
                merged_into,
                closed,
                severity,
                flaps,
                incident.unfixed()
            )
        );
        if !self.matcher.stands(incident) && !self.shown.contains_key(&incident.id) {
            return;
        }
        if self.shown.len() >= MAX_ROWS {
            self.shown.clear();
        }
        if self.shown.insert(incident.id.clone(), news.clone()) != Some(news) {
            let (now, look) = (self.session.source.now(), self.session.output.look);
            let mut row = terminal::incident_row(incident, now, look);
            if self.follows {
                let time = incident.closed.or(incident.last_seen).filter(|_| !self.is_live);
                row.insert(0, words::clock(time.unwrap_or(now)));
            }
            self.waiting.push((incident.urgency(), row));
        }
    }

    fn flush(&mut self) -> Result<()> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        let (output, mut text) = (self.session.output, String::new());
        if !self.follows {
            self.waiting.sort_by_key(|(urgency, _)| std::cmp::Reverse(*urgency));
        }
        let rows: Vec<_> = self.waiting.drain(..).map(|(_, row)| row).collect();
        let table = self.table.get_or_insert_with(|| {
            let time = self.follows.then_some("TIME");
            let columns: Vec<_> =
                time.into_iter().chain(terminal::incident_columns(output.look)).collect();
            let table = Table::new(output.look, &columns, &rows);
            text = table.heading();
            table
        });
        text.extend(rows.iter().map(|row| table.row(row)));
        output.print(&text)
    }
}
