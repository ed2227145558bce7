//! Lists objects with the user's own rights, and keeps what matters of each.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use futures::{StreamExt as _, stream};
use k8s_openapi::api::core::v1::Event;
use kube::api::ListParams;
use probelight_facts::cluster::{Key, Object, Resource, Seen, objects::PodFacts};
use probelight_report::words;

use crate::{
    cluster::{ApiError, Cluster, WHILE_AWAY},
    output::HINT,
    target::Target,
};

const PAGE: u32 = 500;
const AT_ONCE: usize = 8;
const MAX_OBJECTS: usize = 200_000;
const MAX_QUOTED: usize = 10;

/// One list. An empty field selects all.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Query {
    resource: Resource,
    namespace: String,
    labels: String,
    fields: String,
}

impl Query {
    pub(super) fn all(resource: Resource, namespace: &str) -> Self {
        let namespace = if resource.is_namespaced() { namespace } else { "" }.into();
        Self { resource, namespace, labels: String::new(), fields: String::new() }
    }

    pub(super) fn named(resource: Resource, namespace: &str, name: &str) -> Self {
        Self::all(resource, namespace).fields(&format!("metadata.name={name}"))
    }

    pub(super) fn labels(self, labels: &str) -> Self {
        Self { labels: labels.into(), ..self }
    }

    pub(super) fn fields(self, fields: &str) -> Self {
        Self { fields: fields.into(), ..self }
    }

    /// Itself, and the wider lists that hold all that it would.
    fn or_wider(&self) -> [Self; 4] {
        let everywhere = Self { namespace: String::new(), ..self.clone() };
        [
            self.clone(),
            everywhere,
            Self::all(self.resource, &self.namespace),
            Self::all(self.resource, ""),
        ]
    }

    fn failure(&self, error: &ApiError) -> String {
        format!("cannot list {}: {error}", self.resource.plural())
    }

    async fn ask(&self, cluster: &Cluster) -> Result<Vec<Seen>, ApiError> {
        let scope = if self.namespace.is_empty() {
            String::new()
        } else {
            format!("/namespaces/{}", self.namespace)
        };
        let path = format!("{}{scope}/{}", self.resource.api(), self.resource.plural());
        let selector = |text: &String| Some(text.clone()).filter(|it| !it.is_empty());
        let parameters = ListParams {
            label_selector: selector(&self.labels),
            field_selector: selector(&self.fields),
            ..Default::default()
        };
        // The API server's cache selects without reading every object from etcd. It has no pages, and no Events.
        let is_narrow =
            self.resource != Resource::Events && *self != Self::all(self.resource, &self.namespace);
        let parameters = if is_narrow { parameters.match_any() } else { parameters.limit(PAGE) };
        let (mut found, mut unreadable) = (Vec::new(), None);
        let take = |mut page: serde_json::Value| {
            let items = page["items"].as_array_mut().map(std::mem::take).unwrap_or_default();
            // One more than is kept, so that the cut is noticed.
            for item in items.into_iter().take((MAX_OBJECTS + 1).saturating_sub(found.len())) {
                match self.resource.read(item) {
                    Ok(seen) => found.extend((seen.object != Object::Other).then_some(seen)),
                    Err(error) => unreadable = Some(ApiError::Other(error.to_string())),
                }
            }
        };
        cluster.list(&path, parameters, take).await?;
        unreadable.map_or(Ok(found), Err)
    }
}

pub(super) struct Reader<'a> {
    cluster: &'a Cluster,
    /// The namespace to fall back on, for a user who may not list in all.
    home: String,
    /// Each list that was asked for, and why it failed, if it did.
    asked: BTreeMap<Query, Option<ApiError>>,
    pub(super) objects: BTreeMap<(Resource, Key), Seen>,
    left_out: usize,
}

impl<'a> Reader<'a> {
    pub(super) fn new(cluster: &'a Cluster, home: String) -> Self {
        Self { cluster, home, asked: BTreeMap::new(), objects: BTreeMap::new(), left_out: 0 }
    }

    /// Asks for those that are new, and says whether there were any.
    pub(super) async fn read(&mut self, queries: impl IntoIterator<Item = Query>) -> Result<bool> {
        let mut queries: BTreeSet<_> = queries.into_iter().filter(|it| self.is_new(it)).collect();
        let all = queries.clone();
        queries.retain(|query| {
            query.or_wider().iter().all(|wider| wider == query || !all.contains(wider))
        });
        while !queries.is_empty() {
            let cluster = self.cluster;
            let asking = std::mem::take(&mut queries)
                .into_iter()
                .map(|query| async { (query.ask(cluster).await, query) });
            for (answer, query) in
                stream::iter(asking).buffer_unordered(AT_ONCE).collect::<Vec<_>>().await
            {
                match answer {
                    Ok(found) => self.keep(query, found),
                    Err(error) => {
                        let is_everywhere =
                            query.namespace.is_empty() && query.resource.is_namespaced();
                        if is_everywhere && matches!(error, ApiError::Forbidden(_)) {
                            queries.insert(Query { namespace: self.home.clone(), ..query.clone() });
                        }
                        self.asked.insert(query, Some(error));
                    }
                }
            }
            // Every answer rests on pods, and where nothing could be listed, nothing more is tried.
            let is_needed =
                |query: &Query| query.resource == Resource::Pods || !self.has_read_any();
            if let Some((query, error)) = self.failed().find(|(query, _)| is_needed(query)) {
                bail!("{}{HINT}{WHILE_AWAY}", query.failure(error));
            }
        }
        Ok(!all.is_empty())
    }

    fn keep(&mut self, query: Query, found: Vec<Seen>) {
        for seen in found {
            if self.objects.len() < MAX_OBJECTS {
                self.objects.insert((query.resource, seen.key.clone()), seen);
            } else {
                self.left_out += 1;
            }
        }
        self.asked.insert(query, None);
    }

    fn is_new(&self, query: &Query) -> bool {
        !self.asked.contains_key(query) && !self.has_read(query)
    }

    pub(super) fn has_read(&self, query: &Query) -> bool {
        query.or_wider().iter().any(|it| self.asked.get(it).is_some_and(Option::is_none))
    }

    pub(super) fn has_read_any(&self) -> bool {
        self.asked.values().any(Option::is_none)
    }

    /// The lists that failed although the user may read them, and that no wider list made up for.
    fn failed(&self) -> impl Iterator<Item = (&Query, &ApiError)> {
        let errors = self.asked.iter().filter_map(|(query, error)| Some((query, error.as_ref()?)));
        errors.filter(|(query, error)| {
            !matches!(error, ApiError::Forbidden(_)) && !self.has_read(query)
        })
    }

    /// Why finding no incident would not show that there is none.
    pub(super) fn failure(&self) -> Option<String> {
        if let Some((query, error)) = self.failed().next() {
            return Some(query.failure(error));
        }
        let of_pods = || self.asked.iter().filter(|(query, _)| query.resource == Resource::Pods);
        if of_pods().next().is_some() && of_pods().all(|(_, error)| error.is_some()) {
            return Some("you may not list the pods".into());
        }
        (self.left_out > 0).then(|| format!("only {MAX_OBJECTS} objects were kept"))
    }

    /// Fails if a list of this resource did.
    pub(super) fn expect_read(&self, resource: Resource) -> Result<()> {
        let mut own = self.asked.iter().filter(|(query, _)| query.resource == resource);
        match own.find_map(|(query, error)| Some(query.failure(error.as_ref()?))) {
            Some(failure) => bail!(failure),
            None => Ok(()),
        }
    }

    pub(super) fn has_object_in(&self, namespace: &str) -> bool {
        self.objects.keys().any(|(_, key)| key.namespace == namespace)
    }

    pub(super) fn all(&self, resource: Resource) -> impl Iterator<Item = &Seen> {
        let from = self.objects.range((resource, Key::default())..);
        from.map_while(move |((of, _), seen)| (*of == resource).then_some(seen))
    }

    pub(super) fn get(&self, resource: Resource, key: &Key) -> Option<&Object> {
        Some(&self.objects.get(&(resource, key.clone()))?.object)
    }

    pub(super) fn pods(&self) -> impl Iterator<Item = &PodFacts> {
        self.all(Resource::Pods).filter_map(|seen| match &seen.object {
            Object::Pod(facts) => Some(&**facts),
            _ => None,
        })
    }

    pub(super) fn events(&self) -> impl Iterator<Item = &Event> {
        self.all(Resource::Events).filter_map(|seen| match &seen.object {
            Object::Event(event) => Some(&**event),
            _ => None,
        })
    }

    /// The words of each Event.
    pub(super) fn messages(&self) -> impl Iterator<Item = &str> {
        self.events().filter_map(|event| event.message.as_deref())
    }

    /// Drops the other Events, and returns the pods that the latest of these are about.
    pub(super) fn keep_quoted_events(&mut self, quotes: impl Fn(&str) -> bool) -> Vec<Target> {
        let mut pods = Vec::new();
        self.objects.retain(|_, seen| {
            let Object::Event(event) = &seen.object else { return true };
            let (about, is_quoted) =
                (&event.involved_object, event.message.as_deref().is_some_and(&quotes));
            if let Some(name) =
                about.name.as_ref().filter(|_| is_quoted && about.kind.as_deref() == Some("Pod"))
            {
                pods.push((
                    probelight_facts::event_time(event),
                    Target::new("Pod", &seen.key.namespace, name),
                ));
            }
            is_quoted
        });
        pods.sort();
        pods.into_iter().rev().take(MAX_QUOTED).map(|(_, pod)| pod).collect()
    }

    /// What could not be read, a sentence each.
    pub(super) fn blind_spots(&self) -> Vec<String> {
        let mut failures = BTreeMap::<String, BTreeSet<String>>::new();
        for (query, error) in
            self.asked.iter().filter_map(|(query, error)| Some((query, error.as_ref()?)))
        {
            let place = match query.namespace.as_str() {
                _ if !query.resource.is_namespaced() => String::new(),
                "" if self.has_read(&Query { namespace: self.home.clone(), ..query.clone() }) => {
                    format!(" outside namespace {}", self.home)
                }
                // The same list in the home namespace was forbidden too, and has its own sentence.
                "" if matches!(error, ApiError::Forbidden(_)) => continue,
                "" => String::new(),
                namespace => format!(" in namespace {namespace}"),
            };
            let sentence = match error {
                ApiError::Forbidden(_) => format!("You may not list {{}}{place}."),
                why => format!("The list of {{}}{place} failed: {why}."),
            };
            failures.entry(sentence).or_default().insert(query.resource.plural());
        }
        let each = failures.into_iter().map(|(sentence, what)| {
            sentence.replacen("{}", &words::list(&Vec::from_iter(what), 12), 1)
        });
        let too_many = (self.left_out > 0)
            .then(|| format!("Only {MAX_OBJECTS} objects were kept: choose a namespace with -n."));
        each.take(8).chain(too_many).collect()
    }
}
