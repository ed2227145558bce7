//! One incident: a family's draft, what others add to it, and what was last published.

use std::ops::Range;

use probelight_proto::{
    Timestamp,
    v1::{Cause, Evidence, Fix, Incident, OutboundFailure, Subject},
};

use crate::words;

const EVIDENCE_LINES: usize = 24;
const EVENT_IDS: usize = 500;

/// An incident as its family sees it now, without an ID or a revision.
#[derive(Clone, Debug, Default)]
pub(crate) struct Draft {
    pub(crate) incident: Incident,
    /// The peers whose failure caused it, for the chaining to follow.
    pub(crate) depends_on: Vec<OutboundFailure>,
    /// The node or dependency that its cause may share with other subjects.
    pub(crate) shares: Option<Subject>,
    /// It keeps no pod from serving, so it is no other incident's cause.
    pub(crate) is_harmless: bool,
    /// Where in its `event_ids` those of the other replicas are, which show the same again.
    pub(crate) repeats: Range<usize>,
}

impl Draft {
    pub(crate) fn event_ids_without_repeats(&self) -> Vec<String> {
        let ids = &self.incident.event_ids;
        [&ids[..self.repeats.start], &ids[self.repeats.end..]].concat()
    }
}

/// What the chaining adds to an incident. It lasts through new drafts until it is replaced.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Link {
    pub(crate) caused_by: String,
    /// Takes the place of the draft's.
    pub(crate) cause: Option<Cause>,
    /// Takes the place of the draft's.
    pub(crate) fix: Option<Fix>,
    pub(crate) evidence: Vec<Evidence>,
    pub(crate) event_ids: Vec<String>,
    pub(crate) amplifiers: Vec<String>,
    pub(crate) blind_spots: Vec<String>,
    pub(crate) deadlock: bool,
}

/// How far a storm reaches.
#[derive(Clone, Copy)]
pub(crate) enum Scope {
    /// One node or one dependency.
    Local,
    Cluster,
}

/// Whether a family stands behind an entry.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Standing {
    /// From before a restart, and not drafted since.
    Inherited,
    Drafted,
    /// Its failures turned out to belong to this other incident.
    Merged(String),
    /// Its failures turned out to be ordinary.
    Withdrawn,
    /// Inherited, and nothing more was heard of it.
    Abandoned,
}

/// What an incident had reached before a restart, after which only part of it is replayed.
#[derive(Clone, Debug)]
pub(super) struct Inheritance {
    pub(super) opened: Timestamp,
    pub(super) last_seen: Timestamp,
    closed: Option<(Timestamp, String)>,
    unreplayed_restarts: u32,
    unreplayed_dials: u64,
}

pub(crate) struct Entry {
    pub(super) draft: Draft,
    pub(super) link: Link,
    pub(super) standing: Standing,
    /// The IDs of the storms that it is part of, by [`Scope`].
    pub(super) storms: [String; 2],
    pub(super) inheritance: Option<Inheritance>,
    pub(super) published: Incident,
}

impl Entry {
    pub(super) fn new(id: String, draft: Draft) -> Self {
        Self {
            draft,
            link: Link::default(),
            standing: Standing::Drafted,
            storms: Default::default(),
            inheritance: None,
            published: Incident { id, ..Default::default() },
        }
    }

    pub(super) fn inherit(incident: Incident) -> Self {
        let inheritance = Inheritance {
            opened: incident.opened.unwrap_or_default(),
            last_seen: incident.last_seen.unwrap_or_default(),
            closed: incident.closed.map(|closed| (closed, incident.recovery.clone())),
            unreplayed_restarts: 0,
            unreplayed_dials: 0,
        };
        Self {
            draft: Draft { incident: incident.clone(), ..Default::default() },
            link: Link { caused_by: incident.caused_by.clone(), ..Default::default() },
            standing: Standing::Inherited,
            storms: Default::default(),
            inheritance: Some(inheritance),
            published: incident,
        }
    }

    pub(crate) fn id(&self) -> &str {
        &self.published.id
    }

    /// As its family last drafted it.
    pub(crate) fn draft(&self) -> &Draft {
        &self.draft
    }

    /// The ID of the incident that it is linked to; empty if there is none.
    pub(crate) fn caused_by(&self) -> &str {
        &self.link.caused_by
    }

    /// It still stands for failures of its own.
    pub(crate) fn stands(&self) -> bool {
        match self.standing {
            Standing::Drafted => true,
            Standing::Inherited => self.published.merged_into.is_empty(),
            _ => false,
        }
    }

    pub(super) fn redraft(&mut self, mut draft: Draft) {
        let incident = &mut draft.incident;
        if let Some(before) = &mut self.inheritance {
            let impact = incident.impact.get_or_insert_default();
            if self.standing == Standing::Inherited {
                let reached = self.published.impact.clone().unwrap_or_default();
                before.unreplayed_restarts = reached.restarts.saturating_sub(impact.restarts);
                before.unreplayed_dials = reached.failed_dials.saturating_sub(impact.failed_dials);
            }
            impact.restarts = impact.restarts.saturating_add(before.unreplayed_restarts);
            impact.failed_dials = impact.failed_dials.saturating_add(before.unreplayed_dials);
            let opened = incident.opened.unwrap_or_default().min(before.opened);
            let last_seen = incident.last_seen.unwrap_or_default().max(before.last_seen);
            if before.unreplayed_restarts > 0 && incident.symptom.starts_with("restarted") {
                incident.symptom = words::restarted(impact.restarts, last_seen - opened);
            }
            if let Some((closed, recovery)) = &before.closed
                && last_seen == before.last_seen
            {
                (incident.closed, incident.recovery) = (Some(*closed), recovery.clone());
            }
            (incident.opened, incident.last_seen) = (Some(opened), Some(last_seen));
        }
        self.draft = draft;
        self.standing = Standing::Drafted;
    }

    /// Publishes a new revision if anything differs from the last.
    pub(super) fn revise(&mut self) -> Option<Incident> {
        // Thousands of incidents with hundreds of events each would swamp memory and the store.
        if !self.storms[Scope::Cluster as usize].is_empty() {
            self.draft.incident.event_ids = self.draft.event_ids_without_repeats();
            self.draft.repeats = 0..0;
        }
        let mut incident = self.compose();
        incident.id.clone_from(&self.published.id);
        incident.revision = self.published.revision;
        if incident == self.published {
            return None;
        }
        incident.revision = incident.revision.saturating_add(1);
        self.published = incident.clone();
        Some(incident)
    }

    fn compose(&self) -> Incident {
        let mut incident = self.draft.incident.clone();
        let link = self.link.clone();
        incident.caused_by = link.caused_by;
        incident.deadlock |= link.deadlock;
        incident.cause = link.cause.or(incident.cause);
        incident.fix = link.fix.or(incident.fix);
        add_new(&mut incident.evidence, link.evidence);
        add_new(&mut incident.event_ids, link.event_ids);
        add_new(&mut incident.amplifiers, link.amplifiers);
        add_new(&mut incident.blind_spots, link.blind_spots);
        incident.evidence.sort_by_key(|line| (line.time.is_none(), line.time));
        incident.evidence.truncate(EVIDENCE_LINES);
        incident.event_ids.truncate(EVENT_IDS);

        let ending = match &self.standing {
            Standing::Inherited => return incident,
            Standing::Drafted => {
                let widest = self.storms.iter().rfind(|storm| !storm.is_empty());
                incident.merged_into = widest.cloned().unwrap_or_default();
                incident.in_storm = widest.is_some();
                return incident;
            }
            Standing::Merged(heir) => {
                (incident.merged_into, incident.in_storm) = (heir.clone(), false);
                "It turned out to be part of another incident."
            }
            Standing::Withdrawn => "Later evidence showed that this was no fault.",
            Standing::Abandoned => "Nothing more was seen of it.",
        };
        incident.closed = incident.closed.or(incident.last_seen);
        incident.recovery = ending.into();
        incident
    }
}

fn add_new<T: PartialEq>(list: &mut Vec<T>, more: Vec<T>) {
    for item in more {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}
