//! `probelight top`, `probelight probes` and `probelight webhooks`.

use anyhow::{Result, ensure};
use probelight_proto::{Duration, v1::Filter};
use probelight_report::{
    terminal::{self, Table},
    views::{Row as _, footnotes},
    words,
};

use crate::{
    Outcome, args,
    pool::Pool,
    session::{Session, in_namespaces},
    source::{Source, View},
    why,
};

const DEFAULT_WINDOW: Duration = Duration::from_secs(24 * 3_600);

/// The filter with the usual window unless it has one, and that window in words.
pub async fn window(source: &Source, mut filter: Filter) -> Result<(Filter, String)> {
    let mut asked_since = filter.since;
    let oldest = match source {
        Source::Live(live) => {
            filter.since.get_or_insert(filter.until.unwrap_or(source.now()) - DEFAULT_WINDOW);
            asked_since = filter.since;
            live.status().await?.store.and_then(|store| store.oldest)
        }
        Source::Recording(recording) => {
            filter = recording.within_window(filter);
            let first = recording.span.map(|(first, _)| first);
            // With no start at all, an old pod's restarts of any age would count as the window's.
            let usual = filter.until.unwrap_or(source.now()) - DEFAULT_WINDOW;
            filter.since.get_or_insert(first.map_or(usual, |first| first.min(usual)));
            first.max(recording.header.since)
        }
    };
    let end = filter.until.unwrap_or(source.now());
    let start = asked_since.max(oldest).unwrap_or(end).min(end);
    let cut = if oldest > asked_since { ", where the history begins," } else { "" };
    let words = format!("from {}{cut} to {}", words::date_time(start), words::date_time(end));
    Ok((filter, words))
}

pub async fn run<V: View>(session: &Session, args: args::View) -> Result<Outcome> {
    let output = session.output;
    // Most hooks' Services are far from the context's namespace.
    let namespace = if V::IS_OF_HOOKS { session.named_namespace() } else { session.namespace() };
    let namespaces =
        if V::IS_OF_HOOKS { session.flags.named_namespaces() } else { session.namespaces() };
    let mut filter = Filter { namespaces, ..session.window.clone() };
    let target = args.target.map(|target| target.within(namespace));
    if let Some(target) = target.clone() {
        let names_hook = target.is_hook() || matches!(&*target.kind, "" | "Service");
        let names_workload = !target.has_no_namespace() && target.kind != "Service";
        let (fits, wanted) = if V::IS_OF_HOOKS {
            (names_hook, "a webhook, an APIService or a Service")
        } else {
            (names_workload, "a workload or a pod")
        };
        ensure!(fits, "{target} is not {wanted}");
        filter.subjects.push(target.subject());
        filter.namespaces = Vec::from_iter(Some(target.namespace).filter(|it| !it.is_empty()));
    } else {
        session.source.expect_namespaces(&filter.namespaces).await?;
    }
    let place = match (&target, &filter.namespaces[..]) {
        (Some(target), _) => format!(" for {}", target.describe()),
        (_, []) => String::new(),
        (_, named) => format!("{} (-A looks in all)", in_namespaces(named)),
    };
    let (filter, window) = window(&session.source, filter).await?;
    let (rows, omitted) = session.source.view::<V>(filter).await?;
    // A mistyped name must not read as good news.
    if let Some(target) = target.filter(|_| rows.is_empty())
        && why::sightings(session, &target).await?.is_empty()
    {
        return why::explain_absence(session, &Pool::new(&session.source), &target).await;
    }
    let lines: Vec<_> = rows.iter().flat_map(V::Row::lines).collect();
    if output.json {
        rows.iter().try_for_each(|row| output.print_json(row))?;
        footnotes(&[], omitted).iter().for_each(|note| output.note(note));
    } else if rows.is_empty() {
        output.note(&format!("{}{place}, {window}.", V::Row::NONE));
    } else {
        let cells: Vec<_> = lines.iter().map(|line| line.cells.clone()).collect();
        let table = Table::new(output.look, V::Row::COLUMNS, &cells);
        let mut text = table.heading();
        text.extend(lines.iter().map(|line| table.marked_row(&line.cells, &line.marked)));
        let advice = rows.iter().flat_map(V::Row::advice);
        text.extend(advice.map(|it| format!("\n{}", terminal::warning(it, output.look))));
        output.print(&text)?;
        output.note("");
        rows.iter().filter_map(V::Row::pointer).for_each(|pointer| output.note(&pointer));
        output.note(&format!("Counted {window}."));
        footnotes(&lines, omitted).iter().for_each(|note| output.note(note));
    }
    Ok(Outcome::Done)
}
