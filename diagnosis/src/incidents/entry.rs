//! One incident: a family's draft, what others add to it, and what was last published.

use super::draft::Draft;
use crate::{
    finding::add_new,
    mentions,
    prelude::*,
    tracker::{Ending, Policy, periods},
};

const EVIDENCE_LINES: usize = 24;
const EVENT_IDS: usize = 500;

/// Who drafts an incident.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Author {
    /// A family, by its place in the list.
    Family(usize),
    Storms,
    Suspects,
}

/// What correlation adds to an incident. It lasts through new drafts until it is replaced.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Link {
    pub(crate) caused_by: String,
    /// How that incident reached this one.
    pub(crate) through: Text,
    /// `caused_by` leads back to this incident, so the two keep each other going.
    pub(crate) is_cycle: bool,
    /// The fix, if it is such a cycle.
    pub(crate) way_out: Option<Box<Advice>>,
    /// Its cause and fix take the place of the draft's.
    pub(crate) finding: Option<Box<Finding>>,
    pub(crate) event_ids: Vec<String>,
    /// Mending the cause mends this too, so the draft's own fix would mislead.
    pub(crate) defers_fix: bool,
    /// The cause lies outside all that the draft's exclusions were tested on.
    pub(crate) voids_exclusions: bool,
}

/// How far a storm reaches.
#[derive(Clone, Copy)]
pub(crate) enum Scope {
    /// One node or one dependency.
    Local,
    Cluster,
}

/// Whether a family stands behind an entry.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum State {
    /// From before a restart, and not drafted since.
    Restored,
    #[default]
    Drafted,
    /// Its failures turned out to belong to this other incident.
    Merged(String),
    /// Its failures turned out to be ordinary.
    Withdrawn,
    /// Restored, and nothing more was heard of it.
    Abandoned,
}

/// What an incident had reached before a restart, after which only part of it is replayed.
#[derive(Clone, Debug)]
pub(super) struct Restored {
    pub(super) opened: Timestamp,
    pub(super) last_seen: Timestamp,
    closed: Option<Timestamp>,
    recovery: String,
    ending: String,
    periods: Vec<Period>,
    unreplayed_restarts: u32,
    unreplayed_dials: u64,
}

#[derive(Default)]
pub(crate) struct Entry {
    /// Absent for a stored incident, until a draft continues it.
    pub(super) author: Option<Author>,
    pub(super) draft: Draft,
    pub(super) link: Link,
    pub(super) state: State,
    /// The IDs of the storms that it is part of, by [`Scope`].
    pub(super) storms: [String; 2],
    /// The groups in which storms count it.
    pub(super) groups: Vec<Subject>,
    pub(super) restored: Option<Box<Restored>>,
    pub(super) published: Incident,
    /// When it was first published as closed.
    closed_since: Option<Timestamp>,
}

impl Entry {
    pub(super) fn new(id: String, author: Option<Author>, draft: Draft) -> Self {
        Self { author, draft, published: Incident { id, ..Default::default() }, ..Self::default() }
    }

    pub(super) fn restore(incident: Incident) -> Self {
        let restored = Restored {
            opened: incident.opened.unwrap_or_default(),
            last_seen: incident.last_seen.unwrap_or_default(),
            closed: incident.closed,
            recovery: incident.recovery.clone(),
            ending: incident.ending.clone(),
            periods: Draft::of(incident.clone()).periods(),
            unreplayed_restarts: 0,
            unreplayed_dials: 0,
        };
        Self {
            link: Link { caused_by: incident.caused_by.clone(), ..Default::default() },
            state: State::Restored,
            restored: Some(restored.into()),
            published: incident.clone(),
            closed_since: incident.closed,
            ..Self::new(String::new(), None, Draft::of(incident))
        }
    }

    pub(crate) fn subject(&self) -> Subject {
        self.draft.incident.subject.clone().unwrap_or_default()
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
        if self.link.is_cycle { "" } else { &self.link.caused_by }
    }

    pub(crate) fn is_published(&self) -> bool {
        self.published.revision > 0
    }

    pub(crate) fn is_storm(&self) -> bool {
        self.author == Some(Author::Storms)
    }

    /// It has failures of its own: it was neither merged into another nor withdrawn.
    pub(crate) fn is_unmerged(&self) -> bool {
        match self.state {
            State::Drafted => true,
            State::Restored => self.published.merged_into.is_empty(),
            _ => false,
        }
    }

    /// It closed so long ago that only new evidence of its own failures may revise it.
    pub(crate) fn is_settled(&self, now: Timestamp) -> bool {
        self.closed_since.is_some_and(|since| since + times::LATEST_REPORT <= now)
    }

    /// From here on it is treated as one that was read from the store.
    pub(super) fn keep_as_published(&mut self) {
        let (author, groups) = (self.author, std::mem::take(&mut self.groups));
        *self = Self { author, groups, ..Self::restore(self.published.clone()) };
    }

    pub(super) fn redraft(&mut self, author: Author, mut draft: Draft) {
        let replayed = draft.periods();
        let incident = &mut draft.incident;
        if let Some(before) = &mut self.restored {
            let impact = incident.impact.get_or_insert_default();
            // One that was open then is taken to have lasted until the replay shows it.
            let replay_start = replayed.first().and_then(|period| period.start);
            let earlier = before.periods.iter().filter(|period| period.start < replay_start);
            let earlier =
                earlier.map(|period| Period { end: period.end.or(replay_start), ..*period });
            impact.periods =
                periods::join(earlier.chain(replayed.iter().copied()), Policy::UNREADY.debounce);
            if self.state == State::Restored {
                let reached = self.published.impact.clone().unwrap_or_default();
                before.unreplayed_restarts = reached.restarts.saturating_sub(impact.restarts);
                before.unreplayed_dials = reached.failed_dials.saturating_sub(impact.failed_dials);
            }
            impact.restarts = impact.restarts.saturating_add(before.unreplayed_restarts);
            impact.failed_dials = impact.failed_dials.saturating_add(before.unreplayed_dials);
            let opened = incident.opened.unwrap_or_default().min(before.opened);
            let last_seen = incident.last_seen.unwrap_or_default().max(before.last_seen);
            if before.closed.is_some() && last_seen == before.last_seen {
                incident.closed = before.closed;
                incident.recovery.clone_from(&before.recovery);
                incident.ending.clone_from(&before.ending);
            }
            (incident.opened, incident.last_seen) = (Some(opened), Some(last_seen));
        }
        (self.author, self.state, self.draft) = (Some(author), State::Drafted, draft);
    }

    /// Publishes a new revision if anything differs from the last.
    pub(super) fn revise(&mut self, now: Timestamp) -> Option<Incident> {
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
        self.closed_since = incident.closed.and(self.closed_since.or(Some(now)));
        self.published = incident.clone();
        Some(incident)
    }

    fn compose(&self) -> Incident {
        let mut incident = self.draft.incident.clone();
        let link = self.link.clone();
        incident.caused_by = self.caused_by().into();
        if !link.through.is_empty() && !link.is_cycle {
            let mut named = mentions::Mentions::default();
            incident.caused_through = named.word(&link.through);
            named.add_to(&mut incident);
        }
        if link.is_cycle {
            incident.deadlock = true;
            incident.amplifiers.push(format!(
                "This is a deadlock: it needs what incident {} took down, and that needs this.",
                link.caused_by
            ));
        }
        if let Some(way_out) = link.way_out.filter(|_| link.is_cycle) {
            let mut named = mentions::Mentions::default();
            incident.fix = Some(named.fix(&way_out));
            named.add_to(&mut incident);
        }
        if link.defers_fix && !link.is_cycle {
            incident.fix = Some(
                next_step(format!("mend its cause first: see incident {}", link.caused_by)).into(),
            );
        }
        if link.voids_exclusions {
            incident.ruled_out.clear();
        }
        if let Some(finding) = link.finding {
            finding.write_to(&mut incident);
        }
        add_new(&mut incident.event_ids, link.event_ids);
        if let Some(symptom) = self.draft.symptom {
            let impact = incident.impact.get_or_insert_default();
            impact.periods = self.draft.periods();
            // A workload whose pods are turned away is not well between two of them.
            let has_breaks = !self.draft.is_from_snapshot && self.draft.code != Code::PodRejected;
            impact.notes.extend(periods::tell(&impact.periods).filter(|_| has_breaks));
            incident.severity = self.draft.severity.to_string();
            incident.symptom = symptom.describe(&incident, self.draft.unready_at);
        }
        incident.evidence.sort_by_key(|line| (line.time.is_none(), line.time));
        incident.evidence.truncate(EVIDENCE_LINES);
        incident.event_ids.truncate(EVENT_IDS);
        let mut named = mentions::of(&incident);
        named.push(subject::object(&self.subject()));
        mentions::record(&mut incident, named);

        let (ending, how) = match &self.state {
            State::Restored => return incident,
            State::Drafted => {
                let widest = self.storms.iter().rfind(|storm| !storm.is_empty());
                incident.merged_into = widest.cloned().unwrap_or_default();
                incident.in_storm = widest.is_some();
                return incident;
            }
            State::Merged(successor) => {
                (incident.merged_into, incident.in_storm) = (successor.clone(), false);
                (Ending::Superseded, "It turned out to be part of another incident.")
            }
            State::Withdrawn => {
                incident.withdrawn = true;
                (Ending::Assumed, "Later evidence showed that this was no fault.")
            }
            State::Abandoned => (Ending::Assumed, "Nothing more was seen of it."),
        };
        incident.closed = incident.closed.or(incident.last_seen);
        let periods = incident.impact.iter_mut().flat_map(|impact| &mut impact.periods);
        periods.for_each(|period| period.end = period.end.or(incident.closed));
        (incident.recovery, incident.ending) = (how.into(), ending.as_str().into());
        incident
    }
}
