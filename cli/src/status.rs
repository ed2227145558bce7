//! `probelight status`.

use anyhow::Result;
use probelight_proto::v1::{Filter, event::Detail};
use probelight_report::{
    event,
    terminal::{self, Page},
    words,
};

use crate::{
    Outcome,
    session::Session,
    source::{Recording, Source},
};

pub async fn run(session: &Session) -> Result<Outcome> {
    let output = session.output;
    match &session.source {
        Source::Live(live) if output.json => output.print_json(&live.status().await?)?,
        Source::Live(live) => {
            output.print(&terminal::status(&live.status().await?, output.look))?
        }
        Source::Recording(recording) if output.json => output.print_json(&recording.header)?,
        Source::Recording(recording) => {
            let mut page = Page::new(output.look);
            for (label, lines) in of_export(session, recording).await? {
                page.field(label, lines);
            }
            output.print(&page.finish())?
        }
    }
    Ok(Outcome::Done)
}

/// What an export says of itself, as lines by label.
pub async fn of_export(
    session: &Session,
    recording: &Recording,
) -> Result<Vec<(&'static str, Vec<String>)>> {
    let header = &recording.header;
    let place = if header.node.is_empty() { String::new() } else { format!(" on {}", header.node) };
    let written = format!("by {}{place} at {}", header.writer, words::date_time(recording.now()));
    let anonymized = header.anonymized.then(|| "anonymized, and without log lines".into());
    let span = recording.span.map_or(String::new(), |(first, last)| {
        format!(", from {} to {}", words::date_time(first), words::date_time(last))
    });
    let open = recording.incidents.iter().filter(|incident| incident.closed.is_none()).count();

    let kinds = vec!["gap".into(), "agent_state".into()];
    let events = session.source.events(Filter { kinds, ..Default::default() }, 20).await?;
    let (gaps, agents): (Vec<_>, Vec<_>) =
        events.iter().partition(|event| matches!(event.detail, Some(Detail::Gap(_))));
    Ok(vec![
        (
            "Export",
            [written].into_iter().chain(anonymized).chain(recording.damage.clone()).collect(),
        ),
        ("History", vec![words::count(recording.events, "event") + &span]),
        ("Incidents", vec![format!("{}, {open} open", recording.incidents.len())]),
        (
            "Agents",
            agents.into_iter().map(|it| format!("{}: {}", it.node, event::describe(it))).collect(),
        ),
        ("Gaps", gaps.into_iter().map(event::line).collect()),
    ])
}
