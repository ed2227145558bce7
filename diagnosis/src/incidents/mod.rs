//! The life of an incident, the same for every family: its ID, revisions, closing and forgetting.
//!
//! A family hands in all its drafts for a subject at once. Each draft continues the incident that
//! it matches, or opens one. An incident of that family which no draft continues is merged or
//! withdrawn. Other families' incidents on the subject are never touched.

mod dependency;
mod draft;
mod entry;
mod matching;
mod symptom;

use std::collections::{BTreeSet, HashMap};

use self::entry::State;
pub(crate) use self::{
    dependency::{Contact, Dependency},
    draft::{Draft, Drafts},
    entry::{Author, Entry, Link, Scope},
    symptom::Symptom,
};
use crate::{hash::fnv1a, prelude::*, timers::Timers, window::REPLAY_WINDOW};

#[derive(Default)]
pub(crate) struct Incidents {
    /// Boxed, since an entry is large and a map has many empty slots.
    entries: HashMap<String, Box<Entry>>,
    ids_by_object: HashMap<ObjectRef, Vec<String>>,
    /// The incidents that were drafted, or lost their draft, in this evaluation.
    redrafted: BTreeSet<String>,
    changed: BTreeSet<String>,
    /// Incidents with no draft that have yet to be given a time in `expiry`.
    undrafted: Vec<String>,
    expiry: Timers<String>,
}

impl Incidents {
    pub(crate) fn new(earlier: impl IntoIterator<Item = Incident>) -> Self {
        let mut incidents = Self::default();
        for incident in earlier {
            incidents.undrafted.push(incident.id.clone());
            incidents.add(Entry::restore(incident));
        }
        incidents
    }

    /// Takes all of an author's drafts for a subject, and returns their IDs.
    pub(crate) fn publish(
        &mut self,
        author: Author,
        subject: &Subject,
        new: Drafts,
        now: Timestamp,
    ) -> Vec<String> {
        let Drafts { mut drafts, dropped_until } = new;
        let is_theirs = |entry: &&Entry| entry.author.is_none_or(|own| own == author);
        let entries: Vec<_> = self.all_on(subject).filter(is_theirs).collect();
        drafts.extend(
            dropped_until.map_or(Vec::new(), |at| matching::outlived(&drafts, &entries, at)),
        );
        matching::drop_replayed_pieces(&mut drafts, &entries);
        let pairs = matching::pair(&drafts, &entries);
        let known: Vec<_> = entries.iter().map(|entry| entry.id().to_owned()).collect();
        for (index, id) in known.iter().enumerate() {
            if !pairs.contains(&Some(index)) {
                self.lose_draft(id, now);
            }
        }

        let mut ids = Vec::new();
        for (mut draft, pair) in drafts.into_iter().zip(pairs) {
            draft.incident.subject = Some(subject.clone());
            let id = pair.map_or_else(|| self.new_id(subject, &draft), |at| known[at].clone());
            let stays = self.get(&id).is_some_and(|entry| self.stays_as_it_is(entry, &draft, now));
            match self.edit_if(&id, |_| true) {
                Some(_) if stays && draft.is_final => self.forget(&id),
                Some(entry) if stays => {
                    (entry.author, entry.state) = (Some(author), State::Drafted)
                }
                Some(entry) => entry.redraft(author, draft),
                None => self.add(Entry::new(id.clone(), Some(author), draft)),
            }
            self.changed.insert(id.clone());
            self.redrafted.insert(id.clone());
            ids.push(id);
        }
        ids
    }

    /// Its family has no draft of it any more. A settled incident stays as it was until it is forgotten.
    fn lose_draft(&mut self, id: &str, now: Timestamp) {
        let Some(entry) = self.edit_if(id, |entry| entry.state == State::Drafted) else { return };
        if entry.is_settled(now) {
            entry.keep_as_published();
        } else {
            entry.state = State::Withdrawn;
            self.redrafted.insert(id.to_owned());
        }
        self.undrafted.push(id.to_owned());
    }

    /// Whether a closed incident keeps its story against a new draft. That draft may have been written
    /// from facts that are partly forgotten, or that a new object of the same name has replaced.
    fn stays_as_it_is(&self, entry: &Entry, new: &Draft, now: Timestamp) -> bool {
        let Draft { incident: old, sources, .. } = &entry.draft;
        let confidence = |incident: &Incident| {
            incident.cause.as_ref().and_then(|cause| Confidence::parse(&cause.confidence))
        };
        let has_late_evidence = new.incident.opened < old.opened
            || new.incident.last_seen > old.last_seen
            || confidence(&new.incident) > confidence(old);
        let mut sources = sources.iter().chain([&old.caused_by]).filter(|id| !id.is_empty());
        let has_lost_sources = new.is_final || sources.any(|id| self.get(id).is_none());
        old.closed.is_some() && !has_late_evidence && (has_lost_sources || entry.is_settled(now))
    }

    /// Replaces what correlation adds to an incident.
    pub(crate) fn link(&mut self, id: &str, link: Link) {
        if let Some(entry) = self.edit_if(id, |entry| entry.link != link) {
            entry.link = link;
        }
    }

    /// Merges an incident into a storm or, with an empty ID, takes it out again.
    pub(crate) fn join_storm(&mut self, id: &str, scope: Scope, storm: &str) {
        if let Some(entry) = self.edit_if(id, |entry| entry.storms[scope as usize] != storm) {
            entry.storms[scope as usize] = storm.into();
        }
    }

    /// Notes the groups in which storms count an incident, and returns those that it was in.
    pub(crate) fn set_groups(&mut self, id: &str, groups: Vec<Subject>) -> Vec<Subject> {
        let entry = self.entries.get_mut(id);
        entry.map(|entry| std::mem::replace(&mut entry.groups, groups)).unwrap_or_default()
    }

    pub(crate) fn get(&self, id: &str) -> Option<&Entry> {
        self.entries.get(id).map(Box::as_ref)
    }

    /// The incidents that were drafted, or lost their draft, in this evaluation.
    pub(crate) fn redrafted(&self) -> impl Iterator<Item = &Entry> {
        self.redrafted.iter().filter_map(|id| self.get(id))
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values().map(Box::as_ref)
    }

    /// The incident of its own on any of these objects, by any family, that best accounts for this span of time.
    pub(crate) fn cause_among(
        &self,
        objects: &[&ObjectRef],
        from: Timestamp,
        to: Timestamp,
    ) -> Option<&Entry> {
        self.cause_that(objects, (from, to), |cause| cause.code != Code::ClientsNotServed)
    }

    /// As [`Self::cause_among`], of the incidents that `fits` accepts. One of its periods must touch the span.
    pub(crate) fn cause_that(
        &self,
        objects: &[&ObjectRef],
        (from, to): (Timestamp, Timestamp),
        fits: impl Fn(&Draft) -> bool,
    ) -> Option<&Entry> {
        let all = objects.iter().flat_map(|object| self.all_on_object(object));
        let able = all.filter(|it| it.is_unmerged() && !it.draft.is_harmless && fits(&it.draft));
        let touches = |period: &Period| {
            period.start <= Some(to + times::PROBE_DELAY)
                && period.end.is_none_or(|end| end + times::EVIDENCE_DELAY >= from)
        };
        let touching =
            able.filter_map(|it| Some((it, it.draft.periods().into_iter().rfind(touches)?)));
        let best = touching.max_by_key(|(entry, period)| {
            let (draft, goes_on) =
                (&entry.draft, period.end.is_none_or(|end| end > from + times::EVIDENCE_DELAY));
            (
                goes_on,
                draft.code != Code::Unknown,
                draft.severity,
                draft.has_ended(),
                period.start,
                entry.id(),
            )
        });
        Some(best?.0)
    }

    /// The periods of every incident on this object that keeps pods from serving, and that `fits` accepts.
    pub(crate) fn periods_on(
        &self,
        object: &ObjectRef,
        fits: impl Fn(&Draft) -> bool,
    ) -> Vec<Period> {
        let own = self.all_on_object(object).filter(|entry| entry.is_unmerged());
        let drafts = own.map(Entry::draft).filter(|draft| !draft.is_harmless && fits(draft));
        drafts.flat_map(Draft::periods).collect()
    }

    /// Ends an evaluation, and returns the incidents that differ from their last revision.
    pub(crate) fn take_changes(&mut self, now: Timestamp) -> Vec<Incident> {
        for id in std::mem::take(&mut self.undrafted) {
            self.expiry.set(&id, now + REPLAY_WINDOW);
            if let Some(successor) = self.successor_of(&id)
                && let Some(entry) = self.edit_if(&id, |_| true)
            {
                entry.state = State::Merged(successor);
            }
        }
        let mut done = self.expiry.due(now);
        done.retain(|id| self.get(id).is_some_and(|entry| entry.state != State::Drafted));
        for id in &done {
            // A stored incident that no family has drafted again cannot stay open for ever.
            if let Some(entry) = self.edit_if(id, |entry| entry.published.closed.is_none()) {
                entry.state = State::Abandoned;
            }
        }
        let finals = self.redrafted().filter(|entry| entry.draft.is_final);
        done.extend(finals.map(|entry| entry.id().to_owned()));
        self.redrafted.clear();
        let changed = std::mem::take(&mut self.changed);
        let revised =
            changed.iter().filter_map(|id| self.entries.get_mut(id)?.revise(now)).collect();
        done.iter().for_each(|id| self.forget(id));
        revised
    }

    /// The incident that has the failures of one that was just withdrawn.
    fn successor_of(&self, id: &str) -> Option<String> {
        let withdrawn = self.get(id).filter(|withdrawn| withdrawn.state == State::Withdrawn)?;
        if withdrawn.author == Some(Author::Suspects) {
            // Its clients' failures have found a better cause.
            let clients = withdrawn.draft.sources.iter().filter_map(|client| self.get(client));
            let mut causes = clients.map(Entry::caused_by);
            return causes.find(|cause| !cause.is_empty() && *cause != id).map(String::from);
        }
        if matches!(withdrawn.draft.code, Code::PodsLacking | Code::JobFailed) {
            // It stood in until a failure of its pods was known.
            let workload = subject::object(&withdrawn.subject());
            if let Some(found) = self.cause_that(&[&workload], withdrawn.draft.span(), |_| true) {
                return Some(found.id().into());
            }
        }
        let (lost, subject) = (&withdrawn.draft.incident, withdrawn.subject());
        let is_sibling =
            |other: &&Entry| other.state == State::Drafted && other.author == withdrawn.author;
        let successor = self.all_on(&subject).filter(is_sibling).find(|other| {
            let other = &other.draft.incident;
            matching::overlap(lost, other) || matching::share_events(lost, other)
        });
        // Fuller facts about a pod may have moved its failures to its workload.
        let moved = || {
            self.redrafted().filter(is_sibling).find(|other| {
                let moved = &other.draft.incident;
                lost.pods.iter().all(|pod| moved.pods.contains(pod))
                    && matching::share_events(lost, moved)
            })
        };
        successor
            .or_else(|| (subject.kind == "Pod").then(moved).flatten())
            .map(|successor| successor.id().into())
    }

    fn forget(&mut self, id: &str) {
        let Some(entry) = self.entries.remove(id) else { return };
        let object = subject::object(&entry.subject());
        let ids = self.ids_by_object.entry(object.clone()).or_default();
        ids.retain(|other| other != id);
        if ids.is_empty() {
            self.ids_by_object.remove(&object);
        }
    }

    fn all_on_object<'a>(
        &'a self,
        object: &ObjectRef,
    ) -> impl Iterator<Item = &'a Entry> + use<'a> {
        self.ids_by_object.get(object).into_iter().flatten().filter_map(|id| self.get(id))
    }

    fn all_on<'a>(&'a self, subject: &'a Subject) -> impl Iterator<Item = &'a Entry> {
        self.all_on_object(&subject::object(subject))
            .filter(move |entry| entry.draft.incident.subject.as_ref() == Some(subject))
    }

    fn add(&mut self, entry: Entry) {
        let (id, object) = (entry.id().to_owned(), subject::object(&entry.subject()));
        if self.entries.insert(id.clone(), entry.into()).is_none() {
            self.ids_by_object.entry(object).or_default().push(id);
        }
    }

    /// The entry, if it passes the test. It is then compared with its last revision.
    fn edit_if(&mut self, id: &str, test: impl FnOnce(&Entry) -> bool) -> Option<&mut Entry> {
        let entry = self.entries.get_mut(id).filter(|entry| test(entry))?;
        self.changed.insert(id.to_owned());
        Some(entry)
    }

    /// The same first draft always gets the same ID, so that replicas and replays agree.
    fn new_id(
        &self,
        Subject { kind, namespace, name, container }: &Subject,
        draft: &Draft,
    ) -> String {
        let (code, (opened, _)) = (draft.code, draft.span());
        let mut seed = format!("{kind}/{namespace}/{name}/{container}/{code}/{opened}");
        loop {
            let id = format!("{:012x}", fnv1a(&seed) >> 16);
            if !self.entries.contains_key(&id) {
                return id;
            }
            seed.push('+');
        }
    }
}
