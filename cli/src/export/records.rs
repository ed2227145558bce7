//! JSON Lines, streamed: only the incidents' ids are held, a bounded set of the events', and the
//! state in which each object entered the window.

use std::{
    collections::HashSet,
    fs::File,
    hash::{BuildHasher, RandomState},
    io::Write,
    path::Path,
};

use anyhow::Result;
use probelight_diagnosis::program_text;
use probelight_proto::v1::{Event, ExportHeader, Feed, Filter, Incident, subscribe_response::Item};
use probelight_report::{
    anonymize::Anonymizer,
    export::{self, Reader, Writer},
};

use super::{
    scope::{Scope, cited, context, gather},
    states::OpeningStates,
};
use crate::{
    output::write_failed,
    pool::Pool,
    source::{Source, history},
};

/// Past this many cited events, one may be written twice, which readers tolerate.
const MAX_REMEMBERED: usize = 1 << 20;

fn header(source: &Source, scope: &Scope) -> ExportHeader {
    let mut header = export::header("probelight", source.now());
    let mut window = Filter::default();
    match scope {
        Scope::Incidents(ids) => header.incident_id = ids[0].clone(),
        Scope::Window(filter) => window = Filter::clone(filter),
    }
    if let Source::Recording(recording) = source {
        header.anonymized = recording.header.anonymized;
        header.damaged = recording.header.damaged;
        window = recording.within_window(window);
    }
    ExportHeader { since: window.since, until: window.until, ..header }
}

/// Incidents come first, so that a file that is cut off still has the answers.
pub async fn write(source: &Source, scope: &Scope, out: &mut (impl Write + Send)) -> Result<()> {
    let header = header(source, scope);
    let mut writer = Writer::new(out, header).map_err(write_failed)?;
    let (mut ids, mut causes) = (Vec::new(), Vec::new());
    let mut write_incident = |incident: Incident, ids: &mut Vec<String>| {
        ids.push(incident.id.clone());
        writer.incident(incident).map_err(write_failed)
    };
    let mut pool = Pool::new(source);
    let mut states = OpeningStates::default();
    let around = match scope {
        Scope::Window(filter) => {
            let filter = Filter::clone(filter);
            let take = |item| {
                let Item::Incident(incident) = item else { return Ok(()) };
                let named = [&incident.caused_by, &incident.merged_into];
                causes.extend(named.into_iter().filter(|id| !id.is_empty()).cloned());
                write_incident(incident, &mut ids)
            };
            source.stream(history(Feed::Incidents, filter.clone(), 0), take).await?;
            let written: HashSet<_> = ids.iter().cloned().collect();
            causes.retain(|id| !written.contains(id));
            let causes = pool.fetch_ids(&causes).await?;
            pool.fetch_causes(&causes).await?;
            for cause in pool.all().filter(|cause| !written.contains(&cause.id)) {
                write_incident(cause.clone(), &mut ids)?;
            }
            // Cause codes select no events.
            if filter.causes.is_empty() {
                states = OpeningStates::read(source, &filter).await?;
                vec![filter]
            } else {
                Vec::new()
            }
        }
        Scope::Incidents(_) => {
            let asked = gather(&mut pool, scope).await?;
            let index = pool.index();
            let stories = index.stories(asked.iter().filter_map(|id| index.get(id)));
            for link in stories.iter().flat_map(|story| &story.links) {
                write_incident(Incident::clone(link), &mut ids)?;
            }
            // The header or a `caused_by` may name a link by the id that it had before a merge.
            let links: HashSet<_> = ids.iter().cloned().collect();
            for merged in pool.all().filter(|it| !links.contains(&it.id)) {
                if index.get(&merged.id).is_some_and(|whole| links.contains(&whole.id)) {
                    write_incident(merged.clone(), &mut ids)?;
                }
            }
            stories.iter().map(context).collect()
        }
    };

    let (mut written, hasher) = (HashSet::new(), RandomState::new());
    let mut write_once = |event: Event, may_come_again: bool| {
        let key = hasher.hash_one((&event.id, event.time, event.kind()));
        if written.contains(&key) {
            return Ok(());
        }
        if may_come_again && written.len() < MAX_REMEMBERED {
            written.insert(key);
        }
        writer.event(event).map_err(write_failed)
    };
    states.into_events().try_for_each(|state| write_once(state?, true))?;
    let filters: Vec<_> = cited(&ids).chain(around).collect();
    for (at, filter) in filters.iter().enumerate() {
        let take = |item| match item {
            Item::Event(event) => write_once(event, at + 1 < filters.len()),
            _ => Ok(()),
        };
        source.stream(history(Feed::Events, filter.clone(), 0), take).await?;
    }
    writer.finish().map(drop).map_err(write_failed)
}

/// Copies an export with its names replaced. A name may be used before it is known as one, so the
/// file is read twice.
pub fn anonymize(path: &Path, out: &mut impl Write) -> Result<()> {
    let mut anonymizer = Anonymizer::default();
    for item in Reader::new(File::open(path)?)? {
        anonymizer.learn(&without_quotations(item?))?;
    }
    let reader = Reader::new(File::open(path)?)?;
    let header = anonymizer.hide_header(reader.header().clone());
    let mut writer = Writer::new(out, header).map_err(write_failed)?;
    for item in reader {
        match anonymizer.hide(without_quotations(item?))? {
            export::Item::Incident(incident) => writer.incident(*incident),
            export::Item::Event(event) => writer.event(*event),
        }
        .map_err(write_failed)?;
    }
    writer.finish().map(drop).map_err(write_failed)
}

/// A word that a cause took from a log is in no field, so the anonymizer could not learn it.
fn without_quotations(mut item: export::Item) -> export::Item {
    if let export::Item::Incident(incident) = &mut item {
        program_text::withhold(incident);
    }
    item
}
