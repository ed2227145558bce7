//! The incidents as published: their IDs, revisions and merges.

mod entry;
mod matching;

use std::collections::{BTreeSet, HashMap};

use probelight_proto::{
    Timestamp,
    v1::{Incident, ObjectRef, Subject},
};

use self::entry::Standing;
pub(crate) use self::{
    entry::{Draft, Entry, Link, Scope},
    matching::code,
};
use crate::REPLAY_WINDOW;

#[derive(Default)]
pub(crate) struct Book {
    entries: HashMap<String, Entry>,
    ids_by_object: HashMap<ObjectRef, Vec<String>>,
    touched: Vec<Subject>,
    changed: BTreeSet<String>,
    /// Entries that lost their draft in this evaluation.
    orphans: Vec<String>,
    released: Vec<(Subject, Timestamp)>,
    first_evaluation: Option<Timestamp>,
    awaits_heirs: bool,
}

impl Book {
    pub(crate) fn new(earlier: impl IntoIterator<Item = Incident>) -> Self {
        let mut book = Self { awaits_heirs: true, ..Self::default() };
        for incident in earlier {
            book.add(Entry::inherit(incident));
        }
        book
    }

    /// Takes all the episodes that a family holds for a subject, and returns their IDs. An incident
    /// that none of them continues is merged into the one that has its failures now, or withdrawn.
    pub(crate) fn publish(&mut self, subject: &Subject, mut drafts: Vec<Draft>) -> Vec<String> {
        let entries: Vec<_> = self.all_on(subject).collect();
        if entries.is_empty() && drafts.is_empty() {
            return Vec::new();
        }
        matching::drop_replayed_pieces(&mut drafts, &entries);
        let pairs = matching::pair(&drafts, &entries);
        let known: Vec<_> = entries.iter().map(|entry| entry.id().to_owned()).collect();
        let orphans = entries.iter().enumerate().filter(|(index, entry)| {
            entry.standing == Standing::Drafted && !pairs.contains(&Some(*index))
        });
        let orphans: Vec<_> = orphans.map(|(_, entry)| entry.id().to_owned()).collect();
        for id in orphans {
            if let Some(entry) = self.edit(&id) {
                entry.standing = Standing::Withdrawn;
            }
            self.orphans.push(id);
        }

        let mut ids = Vec::new();
        for (mut draft, pair) in drafts.into_iter().zip(pairs) {
            draft.incident.subject = Some(subject.clone());
            let id =
                pair.map_or_else(|| self.new_id(&draft.incident), |index| known[index].clone());
            match self.edit(&id) {
                Some(entry) => entry.redraft(draft),
                None => self.add(Entry::new(id.clone(), draft)),
            }
            ids.push(id);
        }
        self.touched.push(subject.clone());
        ids
    }

    /// Forgets, once this evaluation ends, a subject's incidents whose last failure was before this
    /// time. They stay as they were published.
    pub(crate) fn release(&mut self, subject: &Subject, before: Timestamp) {
        self.released.push((subject.clone(), before));
    }

    /// The same at once, but only if they were all published as closed. Returns whether they were.
    pub(crate) fn release_closed(&mut self, subject: &Subject, before: Timestamp) -> bool {
        let is_open = |entry: &Entry| {
            entry.published.last_seen < Some(before) && entry.published.closed.is_none()
        };
        let all_closed = !self.drafted_on(subject).any(is_open);
        if all_closed {
            self.forget(subject, before);
        }
        all_closed
    }

    /// Replaces what the chaining adds to an incident.
    pub(crate) fn link(&mut self, id: &str, link: Link) {
        if self.get(id).is_some_and(|entry| entry.link != link)
            && let Some(entry) = self.edit(id)
        {
            entry.link = link;
        }
    }

    /// Merges an incident into a storm or, with an empty ID, takes it out again.
    pub(crate) fn join_storm(&mut self, id: &str, scope: Scope, storm: &str) {
        if self.get(id).is_some_and(|entry| entry.storms[scope as usize] != storm)
            && let Some(entry) = self.edit(id)
        {
            entry.storms[scope as usize] = storm.into();
        }
    }

    /// The incidents on a subject that its family has drafted, and stands by.
    pub(crate) fn drafted_on<'a>(
        &'a self,
        subject: &'a Subject,
    ) -> impl Iterator<Item = &'a Entry> {
        self.all_on(subject).filter(|entry| entry.standing == Standing::Drafted)
    }

    pub(crate) fn get(&self, id: &str) -> Option<&Entry> {
        self.entries.get(id)
    }

    /// The standing incidents on an object, whichever container they are about.
    pub(crate) fn on<'a>(
        &'a self,
        kind: &str,
        namespace: &str,
        name: &str,
    ) -> impl Iterator<Item = &'a Entry> + use<'a> {
        self.all_on_object(&ObjectRef::new(kind, namespace, name)).filter(|entry| entry.stands())
    }

    /// The subjects that were drafted again in this evaluation.
    pub(crate) fn touched(&self) -> &[Subject] {
        &self.touched
    }

    /// Ends an evaluation, and returns the incidents that differ from their last revision.
    pub(crate) fn take_changes(&mut self, now: Timestamp) -> Vec<Incident> {
        self.find_heirs();
        self.abandon_unclaimed(now);
        self.touched.clear();
        let changed = std::mem::take(&mut self.changed);
        let revised = changed.iter().filter_map(|id| self.entries.get_mut(id)?.revise()).collect();
        for (subject, before) in std::mem::take(&mut self.released) {
            self.forget(&subject, before);
        }
        revised
    }

    fn find_heirs(&mut self) {
        for id in std::mem::take(&mut self.orphans) {
            let Some(orphan) = self.get(&id).filter(|orphan| !orphan.stands()) else { continue };
            let lost = &orphan.draft.incident;
            let subject = lost.subject.clone().unwrap_or_default();
            let heir = self.drafted_on(&subject).find(|other| {
                let other = &other.draft.incident;
                matching::overlap(lost, other) || matching::share_events(lost, other)
            });
            // Fuller facts about a pod may have moved its failures to its workload.
            let moved = || {
                let mut redrafted = self.changed.iter().filter_map(|id| self.get(id));
                redrafted.find(|other| {
                    let moved = &other.draft.incident;
                    other.stands()
                        && lost.pods.iter().all(|pod| moved.pods.contains(pod))
                        && matching::share_events(lost, moved)
                })
            };
            let heir = heir.or_else(|| (subject.kind == "Pod").then(moved).flatten());
            if let Some(heir) = heir.map(|heir| heir.id().to_owned())
                && let Some(orphan) = self.edit(&id)
            {
                orphan.standing = Standing::Merged(heir);
            }
        }
    }

    /// An inherited incident that no family has drafted again cannot stay open for ever.
    fn abandon_unclaimed(&mut self, now: Timestamp) {
        if !self.awaits_heirs || now < *self.first_evaluation.get_or_insert(now) + REPLAY_WINDOW {
            return;
        }
        self.awaits_heirs = false;
        for (id, entry) in
            self.entries.iter_mut().filter(|(_, entry)| entry.standing == Standing::Inherited)
        {
            entry.standing = Standing::Abandoned;
            if entry.published.closed.is_none() {
                self.changed.insert(id.clone());
            }
        }
    }

    fn forget(&mut self, subject: &Subject, before: Timestamp) {
        let old = self.all_on(subject).filter(|entry| {
            let awaits_draft =
                entry.standing == Standing::Inherited && entry.published.closed.is_none();
            entry.published.last_seen < Some(before) && !awaits_draft
        });
        let old: Vec<_> = old.map(|entry| entry.id().to_owned()).collect();
        for id in &old {
            self.entries.remove(id);
        }
        let object = object_of(subject);
        if let Some(ids) = self.ids_by_object.get_mut(&object) {
            ids.retain(|id| !old.contains(id));
            if ids.is_empty() {
                self.ids_by_object.remove(&object);
            }
        }
    }

    fn all_on_object<'a>(
        &'a self,
        object: &ObjectRef,
    ) -> impl Iterator<Item = &'a Entry> + use<'a> {
        self.ids_by_object.get(object).into_iter().flatten().filter_map(|id| self.entries.get(id))
    }

    fn all_on<'a>(&'a self, subject: &'a Subject) -> impl Iterator<Item = &'a Entry> {
        self.all_on_object(&object_of(subject))
            .filter(move |entry| entry.draft.incident.subject.as_ref() == Some(subject))
    }

    fn add(&mut self, entry: Entry) {
        let object = object_of(&entry.draft.incident.subject.clone().unwrap_or_default());
        let id = entry.id().to_owned();
        if self.entries.insert(id.clone(), entry).is_none() {
            self.ids_by_object.entry(object).or_default().push(id);
        }
    }

    fn edit(&mut self, id: &str) -> Option<&mut Entry> {
        self.changed.insert(id.to_owned());
        self.entries.get_mut(id)
    }

    /// The same first draft always gets the same ID, so that replicas and replays agree.
    fn new_id(&self, incident: &Incident) -> String {
        let Subject { kind, namespace, name, container } =
            incident.subject.clone().unwrap_or_default();
        let opened = incident.opened.unwrap_or_default();
        let mut seed = format!("{kind}/{namespace}/{name}/{container}/{}/{opened}", code(incident));
        loop {
            let id = format!("{:012x}", fnv1a(&seed) >> 16);
            if !self.entries.contains_key(&id) {
                return id;
            }
            seed.push('+');
        }
    }
}

fn object_of(subject: &Subject) -> ObjectRef {
    ObjectRef::new(&subject.kind, &subject.namespace, &subject.name)
}

/// A hash that stays the same from release to release, which the standard library's does not promise.
pub(crate) fn fnv1a(text: &str) -> u64 {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    // The last bytes need a few more rounds to reach the high bits.
    text.bytes().chain([0; 8]).fold(0xcbf2_9ce4_8422_2325, step)
}
