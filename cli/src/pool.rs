//! The incidents that a command has fetched so far, and the look-ups that complete their chains.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use probelight_diagnosis::STORM_KINDS;
use probelight_proto::{
    Duration,
    v1::{Feed, Filter, Incident, subscribe_response::Item},
};
use probelight_report::{
    story::{Index, Parts as _, Story},
    words,
};

use crate::{
    source::{Source, history},
    target::Target,
};

/// How many incidents one query fetches.
pub const MAX_PER_QUERY: u32 = 2_000;
/// How many ids go into one filter.
pub const IDS_PER_QUERY: usize = 50;
/// A longer chain is shown as far as this.
const LONGEST_CHAIN: usize = 32;

pub struct Pool<'a> {
    source: &'a Source,
    incidents: BTreeMap<String, Incident>,
}

impl<'a> Pool<'a> {
    pub fn new(source: &'a Source) -> Self {
        Self { source, incidents: BTreeMap::new() }
    }

    pub fn all(&self) -> impl Iterator<Item = &Incident> {
        self.incidents.values()
    }

    pub fn index(&self) -> Index<'_> {
        Index::new(self.all())
    }

    pub fn is_open(&self, id: &str) -> bool {
        self.incidents.get(id).is_some_and(|incident| incident.closed.is_none())
    }

    /// Adds the latest incidents that match, and returns their ids.
    pub async fn fetch(&mut self, filter: Filter) -> Result<Vec<String>> {
        Ok(self.add(self.source.incidents(filter, MAX_PER_QUERY).await?))
    }

    /// Adds these, and returns their ids.
    pub fn add(&mut self, found: impl IntoIterator<Item = Incident>) -> Vec<String> {
        let add = |incident: Incident| {
            let id = incident.id.clone();
            self.incidents.insert(id.clone(), incident);
            id
        };
        found.into_iter().map(add).collect()
    }

    /// As `fetch`, and adds what they were caused by or merged into.
    pub async fn fetch_with_causes(&mut self, filter: Filter) -> Result<Vec<String>> {
        let ids = self.fetch(filter).await?;
        self.fetch_causes(&ids).await.map(|()| ids)
    }

    /// As `fetch`, without the thousands that a storm may have merged.
    pub async fn fetch_unmerged(&mut self, filter: Filter) -> Result<Vec<String>> {
        self.fetch(Filter { unmerged_only: true, ..filter }).await
    }

    /// Adds these incidents, and returns the ids of those that exist.
    pub async fn fetch_ids(&mut self, ids: &[String]) -> Result<Vec<String>> {
        let ids: BTreeSet<_> = ids.iter().cloned().collect();
        let missing: Vec<_> =
            ids.iter().filter(|id| !self.incidents.contains_key(*id)).cloned().collect();
        for ids in missing.chunks(IDS_PER_QUERY) {
            self.fetch(Filter { incident_ids: ids.to_vec(), ..Default::default() }).await?;
        }
        Ok(ids.into_iter().filter(|id| self.incidents.contains_key(id)).collect())
    }

    /// The whole id of the incident that a target names, if it names one.
    pub async fn find_id(&mut self, target: &Target) -> Result<Option<String>> {
        if !matches!(&*target.kind, "" | "Incident") {
            return Ok(None);
        }
        let by_id = Filter { incident_ids: vec![target.name.clone()], ..Default::default() };
        if let Some(id) = self.fetch(by_id).await?.pop() {
            return Ok(Some(id));
        }
        self.fetch(Filter::default()).await?;
        if self.all().any(|incident| target.is_in(incident)) {
            return Ok(None);
        }
        // Only what was given as an id is worth a search of the whole history.
        if target.kind == "Incident" && !self.all().any(|it| target.is_id_of(it)) {
            let mut found = Vec::new();
            let take = |item| {
                if let Item::Incident(incident) = item {
                    found.extend(Some(incident).filter(|it| target.is_id_of(it)));
                }
                Ok(())
            };
            self.source.stream(history(Feed::Incidents, Filter::default(), 0), take).await?;
            self.add(found);
        }
        let ids: Vec<_> = self.all().filter(|it| target.is_id_of(it)).map(|it| &it.id).collect();
        match ids[..] {
            [] | [_] => Ok(ids.first().map(|id| id.to_string())),
            _ => bail!("{} starts several incident ids: {}", target.name, words::list(&ids, 5)),
        }
    }

    /// Adds what these incidents were caused by or merged into, and so on.
    pub async fn fetch_causes(&mut self, ids: &[String]) -> Result<()> {
        let mut seen: BTreeSet<String> = ids.iter().cloned().collect();
        let mut frontier = ids.to_vec();
        for _ in 0..LONGEST_CHAIN {
            let known = frontier.iter().filter_map(|id| self.incidents.get(id));
            let named = known.flat_map(|it| [it.caused_by.clone(), it.merged_into.clone()]);
            frontier = named.filter(|id| !id.is_empty() && seen.insert(id.clone())).collect();
            self.fetch_ids(&frontier).await?;
        }
        Ok(())
    }

    /// Adds their causes, and the incidents of the same time, among which are their effects.
    pub async fn fetch_chains(&mut self, ids: &[String]) -> Result<()> {
        self.fetch_causes(ids).await?;
        let index = self.index();
        let links = ids.iter().filter_map(|id| index.get(id)).flat_map(|it| index.causes(it));
        let links: Vec<_> = links.collect();
        let Some(since) = links.iter().filter_map(|it| it.opened).min() else { return Ok(()) };
        let ends: Option<Vec<_>> = links.iter().map(|it| it.closed).collect();
        let until = ends.and_then(|ends| Some(*ends.iter().max()? + Duration::from_secs(600)));
        let same_time = Filter { since: Some(since), until, ..Default::default() };
        let others = self.fetch_unmerged(same_time).await?;
        // An effect may name as its cause one that has been merged since.
        self.fetch_causes(&others).await
    }
}

/// Of the incidents on one thing, those that answer "why?": the open ones, or else the latest.
pub fn current<'a>(incidents: impl IntoIterator<Item = &'a Incident>) -> Vec<&'a Incident> {
    let standing = incidents.into_iter().filter(|incident| incident.merged_into.is_empty());
    let (mut open, closed): (Vec<_>, Vec<_>) = standing.partition(|it| it.closed.is_none());
    open.sort_by_key(|incident| std::cmp::Reverse(incident.last_seen));
    if open.is_empty() {
        open.extend(closed.into_iter().max_by_key(|incident| incident.last_seen));
    }
    open
}

/// The most urgent first and, of those that are open, the one that reaches furthest. A storm of
/// thousands is one link, and must not be listed behind single crashes.
pub fn rank(stories: &mut [Story]) {
    let scope = |link: &&Incident| STORM_KINDS.iter().position(|kind| *kind == link.subject().kind);
    let reach = |story: &Story| (story.links.iter().filter_map(scope).max(), story.links.len());
    stories.sort_by_cached_key(|story| {
        std::cmp::Reverse((story.urgency(), story.is_open().then(|| reach(story))))
    });
}
