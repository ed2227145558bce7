//! Which incidents and events belong in an export.

use anyhow::Result;
use probelight_proto::v1::{Filter, ObjectRef, Subject};
use probelight_report::{
    picture::surroundings,
    story::{Parts, Story},
};

use crate::pool::{IDS_PER_QUERY, Pool};

/// Subjects beyond these in one story get no context, only the events that they rest on.
pub const MAX_SUBJECTS: usize = 20;

/// What to export.
pub enum Scope {
    /// These incidents with their chains.
    Incidents(Vec<String>),
    /// All that matches.
    Window(Box<Filter>),
}

/// Fetches the scope's incidents with their chains, and returns the ids of all that belong in it.
pub async fn gather(pool: &mut Pool<'_>, scope: &Scope) -> Result<Vec<String>> {
    let mut ids = match scope {
        Scope::Incidents(ids) => pool.fetch_ids(ids).await?,
        Scope::Window(filter) => pool.fetch(Filter::clone(filter)).await?,
    };
    pool.fetch_chains(&ids).await?;
    if let Scope::Incidents(asked) = scope {
        let index = pool.index();
        let stories = index.whole_stories(asked.iter().filter_map(|id| index.get(id)));
        ids.extend(stories.iter().flat_map(|story| &story.links).map(|link| link.id.clone()));
    }
    Ok(ids)
}

/// The events around a story that none of its incidents cites: successes, for the most part.
pub fn context(story: &Story) -> Filter {
    let periods: Vec<_> = story.links.iter().map(|link| surroundings(link)).collect();
    let ends: Option<Vec<_>> = periods.iter().map(|period| period.end).collect();
    let subjects = story.links.iter().take(MAX_SUBJECTS).map(|link| link.subject());
    let impacts = story.links.iter().filter_map(|link| link.impact.as_ref());
    let services =
        impacts.flat_map(|impact| &impact.empty_services).take(MAX_SUBJECTS).map(|service| {
            let ObjectRef { kind, namespace, name, .. } = service.clone();
            Subject { kind, namespace, name, container: String::new() }
        });
    Filter {
        subjects: subjects.cloned().chain(services).collect(),
        since: periods.iter().filter_map(|period| period.start).min(),
        until: ends.and_then(|ends| ends.into_iter().max()),
        ..Default::default()
    }
}

/// The events that these incidents rest on.
pub fn cited(ids: &[String]) -> impl Iterator<Item = Filter> {
    ids.chunks(IDS_PER_QUERY).map(|ids| Filter { incident_ids: ids.to_vec(), ..Default::default() })
}
