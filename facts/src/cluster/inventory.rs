//! What the cluster holds now.

use std::collections::{BTreeMap, HashMap};

use crate::{HookFacts, Workload};
use probelight_proto::{
    Timestamp,
    v1::{Incident, ObjectRef, ServiceState},
};

use super::{
    mutes::Mutes,
    objects::{Key, Object, Resource, Seen},
    pods::Pods,
    service_history::ServiceHistory,
};

/// The addresses of deleted Services are kept for late events until there are this many.
const MAX_SERVICE_ADDRESSES: usize = 100_000;

pub struct Entry {
    pub(super) uid: String,
    pub(super) changed: Option<Timestamp>,
    pub(super) object: Object,
    listing: u64,
}

/// What a CronJob was last told of a run that did not start.
pub(super) struct SkippedRun {
    /// When it was first told so, and when last.
    pub(super) first: Timestamp,
    pub(super) at: Timestamp,
    /// The run before was still going on.
    pub(super) is_for_active_run: bool,
}

#[derive(Default)]
pub struct Inventory {
    /// By CronJob.
    pub(super) skipped_runs: BTreeMap<Key, SkippedRun>,
    pub(super) pods: Pods,
    objects: BTreeMap<(Resource, Key), Entry>,
    service_addresses: HashMap<String, Key>,
    pub(super) service_history: ServiceHistory,
    pub mutes: Mutes,
}

impl Inventory {
    pub(super) fn forget_deleted_services(&mut self, now: Timestamp) {
        let exists = |key: &Key| self.objects.contains_key(&(Resource::Services, key.clone()));
        self.service_history.forget_deleted(exists, now);
    }

    pub(super) fn get(&self, resource: Resource, key: &Key) -> Option<&Entry> {
        self.objects.get(&(resource, key.clone()))
    }

    pub fn all(&self, resource: Resource) -> impl Iterator<Item = (&Key, &Entry)> {
        let entries = self.objects.range((resource, Key::default())..);
        entries.map_while(move |((of, key), entry)| (*of == resource).then_some((key, entry)))
    }

    /// The objects in a namespace whose names begin with a prefix.
    pub(super) fn under(
        &self,
        resource: Resource,
        prefix: Key,
    ) -> impl Iterator<Item = (&Key, &Entry)> {
        self.objects.range((resource, prefix.clone())..).map_while(move |((of, key), entry)| {
            let is_under = key.namespace == prefix.namespace && key.name.starts_with(&prefix.name);
            (*of == resource && is_under).then_some((key, entry))
        })
    }

    /// Says whether anything that is kept of the object changed. `now` is given if it has only just
    /// been written.
    pub(super) fn put(
        &mut self,
        resource: Resource,
        seen: Seen,
        listing: u64,
        now: Option<Timestamp>,
    ) -> bool {
        self.mutes.observe(resource, &seen);
        let Seen { key, uid, changed, mut object, .. } = seen;
        if let Object::Workload(new) = &mut object {
            let earlier = self.get(resource, &key).filter(|earlier| earlier.uid == uid);
            let before = earlier.and_then(|earlier| match &earlier.object {
                Object::Workload(before) => Some(&**before),
                _ => None,
            });
            new.follow(before, now);
        }
        match &mut object {
            Object::Service(service) => {
                self.note_addresses(service);
                self.service_history.note_changes(&key, service, changed, now);
            }
            Object::Slice(endpoints) if endpoints.iter().any(|endpoint| endpoint.ready) => {
                let service = key.name.split('/').next().unwrap_or_default();
                self.service_history.note_ready_endpoint(Key::new(&key.namespace, service));
            }
            _ => {}
        }
        let earlier = self.get(resource, &key).filter(|earlier| earlier.object == object);
        let is_news = earlier.is_none();
        let changed = earlier.map_or(changed, |earlier| earlier.changed);
        self.objects.insert((resource, key), Entry { uid, changed, object, listing });
        is_news
    }

    pub(super) fn remove(&mut self, resource: Resource, key: &Key) {
        self.objects.remove(&(resource, key.clone()));
        if resource == Resource::CronJobs {
            self.skipped_runs.remove(key);
        }
        self.mutes.outlive(&(resource, key.clone()));
    }

    /// Removes the objects that a listing did not show.
    pub(super) fn keep_only(&mut self, resource: Resource, listing: u64) {
        self.objects.retain(|(of, _), entry| *of != resource || entry.listing == listing);
        if resource == Resource::CronJobs {
            self.skipped_runs.retain(|key, _| self.objects.contains_key(&(resource, key.clone())));
        }
        self.mutes.outlive_missing(resource, |place| self.objects.contains_key(place));
    }

    pub(super) fn note_addresses(&mut self, service: &ServiceState) {
        if self.service_addresses.len() > MAX_SERVICE_ADDRESSES {
            let exists = |key: &Key| self.objects.contains_key(&(Resource::Services, key.clone()));
            self.service_addresses.retain(|_, key| exists(key));
        }
        let key = service.service.as_ref().map(Key::from).unwrap_or_default();
        for former in service.changes.iter().flat_map(|change| &change.former_addresses) {
            self.service_addresses.entry(former.clone()).or_insert_with(|| key.clone());
        }
        let addresses = service.cluster_addresses.iter();
        self.service_addresses.extend(addresses.map(|address| (address.clone(), key.clone())));
    }

    /// The Service that has this cluster address, or had it last.
    pub(super) fn service_at(&self, address: &str) -> Option<ObjectRef> {
        self.service_addresses.get(address).map(|key| key.to_ref("Service"))
    }

    pub fn workload(&self, workload: &ObjectRef) -> Option<&Workload> {
        match &self.get(Resource::of_kind(&workload.kind)?, &workload.into())?.object {
            Object::Workload(workload) => Some(workload),
            _ => None,
        }
    }

    /// The objects on which `kubectl describe` should show an incident, each with the UID that it
    /// looks for: the subject or else a webhook's configuration, and the pods that still exist.
    pub fn affected_objects(&self, incident: &Incident) -> Vec<(ObjectRef, String)> {
        let Some(subject) = &incident.subject else { return Vec::new() };
        let with_uid = |object: ObjectRef| {
            let uid = match Resource::of_kind(&object.kind)? {
                Resource::Pods => {
                    let record = self.pods.named(&object.namespace, &object.name)?;
                    (!record.is_deleted()).then(|| record.pod().uid)?
                }
                // As the kubelet does.
                Resource::Nodes => object.name.clone(),
                resource => self.get(resource, &Key::from(&object))?.uid.clone(),
            };
            Some((object, uid))
        };
        let hooks = self.hooks().map(|(facts, _)| &facts.hook).filter(|hook| {
            incident.webhooks.contains(&hook.name) || incident.api_services.contains(&hook.name)
        });
        let main = [ObjectRef::new(&subject.kind, &subject.namespace, &subject.name)]
            .into_iter()
            .filter(|subject| subject.kind != "Pod")
            .chain(hooks.filter_map(|hook| hook.configuration.clone()))
            .find_map(with_uid);
        let pods = incident.pods.iter().map(|pod| ObjectRef::new("Pod", &subject.namespace, pod));
        main.into_iter().chain(pods.filter_map(with_uid)).collect()
    }

    /// Every hook, with the entry that configures it.
    pub fn hooks(&self) -> impl Iterator<Item = (&HookFacts, &Entry)> {
        let entries = Resource::HOOKS.into_iter().flat_map(|resource| self.all(resource));
        entries.flat_map(|(_, entry)| entry.object.hooks().iter().map(move |hook| (hook, entry)))
    }
}
