//! Markdown and HTML.

use std::io::Write;

use anyhow::Result;
use probelight_proto::v1::{Event, Feed, Period, subscribe_response::Item};
use probelight_report::{
    html, markdown, picture::Sample, postmortem::Postmortem, story::Story, words,
};

use super::scope::{MAX_SUBJECTS, Scope, cited, context, gather};
use crate::{
    args::ExportFormat,
    output::write_failed,
    pool::{MAX_PER_QUERY, Pool},
    source::{Source, history},
};

const MAX_STORIES: usize = 100;

/// A bounded sample of the events that a story rests on or that surround it.
pub async fn events_of(source: &Source, story: &Story<'_>) -> Result<Vec<Event>> {
    let ids: Vec<_> = story.links.iter().take(MAX_SUBJECTS).map(|link| link.id.clone()).collect();
    let mut sample = Sample::default();
    for filter in cited(&ids).chain([context(story)]) {
        let take = |item| {
            if let Item::Event(event) = item {
                sample.add(event);
            }
            Ok(())
        };
        source.stream(history(Feed::Events, filter, 0), take).await?;
    }
    Ok(sample.into_events())
}

pub async fn write(
    source: &Source,
    scope: &Scope,
    format: ExportFormat,
    out: &mut impl Write,
) -> Result<()> {
    let mut pool = Pool::new(source);
    let ids = gather(&mut pool, scope).await?;
    let index = pool.index();
    let mut stories = index.stories(ids.iter().filter_map(|id| index.get(id)));
    let mut notes = Vec::new();
    if stories.len() > MAX_STORIES || ids.len() >= MAX_PER_QUERY as usize {
        stories.truncate(MAX_STORIES);
        let shown = words::count(stories.len(), "first cause");
        notes.push(format!("Only the latest {shown} are told; the JSON export holds all."));
    }
    stories.sort_by_key(|story| story.first().opened);
    if let Source::Recording(recording) = source {
        notes.extend(recording.damage.iter().map(|it| format!("Its source is damaged: {it}.")));
        let anonymized = "Names and addresses are replaced, and log lines are left out.";
        notes.extend(recording.header.anonymized.then(|| anonymized.into()));
    }
    let mut events = Vec::new();
    for story in &stories {
        events.push(events_of(source, story).await?);
    }
    let window = match scope {
        Scope::Window(filter) => Some(Period { start: filter.since, end: filter.until }),
        Scope::Incidents(_) => (stories.len() > 1).then(Period::default),
    };
    let asked_id = match scope {
        Scope::Incidents(ids) => ids.first(),
        Scope::Window(_) => None,
    };
    let asked = asked_id.and_then(|id| index.get(id));
    if let Some((id, whole)) = asked_id.zip(asked).filter(|(id, whole)| **id != whole.id) {
        notes.push(format!("Incident {id} turned out to be part of {}.", whole.id));
    }
    let events = events.iter().map(Vec::as_slice).collect();
    let postmortem = Postmortem { stories, asked, events, window, now: source.now(), notes };
    let text = match format {
        ExportFormat::Html => html::document(&postmortem),
        _ => markdown::document(&postmortem),
    };
    out.write_all(text.as_bytes()).map_err(write_failed)
}
