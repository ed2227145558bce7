//! Incidents joined by `caused_by`, so that one outage reads as one story.

use std::collections::{BTreeMap, HashMap, HashSet};

use probelight_proto::{
    Standing, Timestamp,
    v1::{Cause, Incident, Period, Subject},
};

use crate::words;

/// Higher is more urgent: what may be failing right now, then what is open, then what is muted, each by
/// its severity.
pub type Urgency = (u8, u8);

/// Higher is worse.
pub fn severity_rank(severity: &str) -> u8 {
    match severity {
        "critical" => 2,
        "info" => 0,
        _ => 1,
    }
}

/// A first cause and what followed from it.
#[derive(Clone, Debug)]
pub struct Story<'a> {
    /// Never empty. The first cause comes first, and every other incident after its own cause.
    pub links: Vec<&'a Incident>,
    /// The id that the first link names as its cause, where that incident cannot be read.
    pub unseen_cause: Option<&'a str>,
}

impl<'a> Story<'a> {
    /// The incident that the others go back to.
    pub fn first(&self) -> &'a Incident {
        self.links[0]
    }

    /// Whether any link is still open.
    pub fn is_open(&self) -> bool {
        self.links.iter().any(|link| link.closed.is_none())
    }

    /// The urgency of its most urgent link.
    pub fn urgency(&self) -> Urgency {
        self.links.iter().map(|link| link.urgency()).max().unwrap_or_default()
    }

    /// The severity of its worst link.
    pub fn severity(&self) -> &'a str {
        let all = self.links.iter().map(|link| link.severity.as_str());
        all.max_by_key(|severity| severity_rank(severity)).unwrap_or_default()
    }

    /// The same among its open links, if it has any.
    pub fn present_severity(&self) -> &'a str {
        let open = self.links.iter().filter(|link| link.closed.is_none());
        let worst = open.map(|link| link.severity.as_str()).max_by_key(|it| severity_rank(it));
        worst.unwrap_or(self.severity())
    }

    /// Whether it is open, and pages nobody.
    pub fn is_muted(&self) -> bool {
        let mut open = self.links.iter().filter(|link| link.closed.is_none());
        self.is_open() && open.all(|link| link.muted_until.is_some())
    }

    /// Whether its links keep each other going.
    pub fn is_deadlock(&self) -> bool {
        self.links.iter().any(|link| link.deadlock)
    }

    /// The sentences that `of` gives for the links, each once.
    pub fn gather(&self, of: impl Fn(&'a Incident) -> &'a [String]) -> Vec<&'a str> {
        let mut seen = HashSet::new();
        let all = self.links.iter().flat_map(|link| of(link)).map(String::as_str);
        all.filter(|sentence| seen.insert(*sentence)).collect()
    }
}

/// Incidents by id.
pub struct Index<'a>(HashMap<&'a str, &'a Incident>);

impl<'a> Index<'a> {
    /// Indexes these.
    pub fn new(incidents: impl IntoIterator<Item = &'a Incident>) -> Self {
        Self(incidents.into_iter().map(|incident| (incident.id.as_str(), incident)).collect())
    }

    /// The incident with this id, or the one that it was merged into.
    pub fn get(&self, id: &str) -> Option<&'a Incident> {
        let start = self.0.get(id).copied();
        let merges = std::iter::successors(start, |at| self.0.get(&*at.merged_into).copied());
        merges.take(self.0.len()).last()
    }

    /// The incident with a cause that was merged replaced by what it became part of, so that a
    /// reader of one story can follow its links.
    pub fn relinked(&self, incident: &Incident) -> Incident {
        let caused_by =
            self.get(&incident.caused_by).map_or(&incident.caused_by, |cause| &cause.id);
        Incident { caused_by: caused_by.clone(), ..incident.clone() }
    }

    /// The incident, its cause, and so on to the first cause. A cycle is followed once round.
    pub fn causes(&self, incident: &'a Incident) -> Vec<&'a Incident> {
        let mut seen = HashSet::new();
        std::iter::successors(Some(incident), |at| self.get(&at.caused_by))
            .take_while(|at| seen.insert(&at.id))
            .collect()
    }

    /// These incidents and their causes, as one story for each first cause: the most urgent first,
    /// then the latest.
    pub fn stories(&self, incidents: impl IntoIterator<Item = &'a Incident>) -> Vec<Story<'a>> {
        let mut by_first = BTreeMap::<&str, Vec<(usize, &Incident)>>::new();
        for incident in incidents {
            let chain = self.chain(self.get(&incident.id).unwrap_or(incident));
            by_first.entry(&chain[0].id).or_default().extend(chain.iter().copied().enumerate());
        }
        let mut stories: Vec<_> = by_first.into_values().map(|links| self.story(links)).collect();
        stories.sort_by_key(|story| std::cmp::Reverse((story.urgency(), story.first().opened)));
        stories
    }

    /// First cause first. In a cycle the earliest link counts as the first, wherever one enters.
    fn chain(&self, incident: &'a Incident) -> Vec<&'a Incident> {
        let mut chain = self.causes(incident);
        let again = chain.last().and_then(|last| self.get(&last.caused_by));
        let cycle = again.and_then(|again| chain.iter().position(|link| link.id == again.id));
        let Some(cycle) = cycle else {
            chain.reverse();
            return chain;
        };
        let earliest = (cycle..chain.len()).min_by_key(|&at| (chain[at].opened, &chain[at].id));
        chain[cycle..].rotate_left(earliest.unwrap_or(cycle) - cycle + 1);
        chain.reverse();
        chain
    }

    fn story(&self, mut links: Vec<(usize, &'a Incident)>) -> Story<'a> {
        links.sort_by_key(|(depth, link)| (*depth, link.opened, &link.id));
        let mut seen = HashSet::new();
        let links: Vec<_> =
            links.into_iter().map(|(_, link)| link).filter(|link| seen.insert(&link.id)).collect();
        let cause = links[0].caused_by.as_str();
        let unseen_cause = (!cause.is_empty() && self.get(cause).is_none()).then_some(cause);
        Story { links, unseen_cause }
    }

    /// The incidents that go back to any of these, oldest first.
    pub fn effects(&self, of: &[&Incident]) -> Vec<&'a Incident> {
        let ids: HashSet<_> = of.iter().map(|incident| &incident.id).collect();
        let follows = |other: &&'a Incident| {
            other.merged_into.is_empty()
                && self.causes(other)[1..].iter().any(|cause| ids.contains(&cause.id))
        };
        let mut effects: Vec<_> = self.0.values().copied().filter(follows).collect();
        effects.sort_by_key(|effect| (effect.opened, &effect.id));
        effects
    }

    /// These incidents' first causes, with all that followed from them.
    pub fn whole_stories(&self, of: impl IntoIterator<Item = &'a Incident>) -> Vec<Story<'a>> {
        let firsts: Vec<_> = self.stories(of).iter().map(Story::first).collect();
        self.stories(self.effects(&firsts).into_iter().chain(firsts))
    }
}

/// An incident's parts, with the empty value for one that is absent.
pub trait Parts {
    /// What it happened to.
    fn subject(&self) -> &Subject;
    /// Why.
    fn cause(&self) -> &Cause;

    /// Its separate outages, oldest first.
    fn periods(&self) -> Vec<Period>;

    /// Since when it has been seen to be well. An incident stays open for some time after that.
    fn well_since(&self) -> Option<Timestamp>;

    /// What a reader must be told, lest an outage that has ended be taken for one that was fixed.
    fn unfixed(&self) -> Option<&'static str>;

    /// Its rank in a list.
    fn urgency(&self) -> Urgency;

    /// "deployment shop/cart, container app".
    fn place(&self) -> String {
        words::subject(self.subject())
    }

    /// "probe-host-mismatch (observed)".
    fn verdict(&self) -> String {
        match self.cause() {
            Cause { code, confidence, .. } if code == confidence => code.clone(),
            Cause { code, confidence, reason, .. } if reason.is_empty() => {
                format!("{code} ({confidence})")
            }
            Cause { code, confidence, reason, .. } => format!("{code}: {reason} ({confidence})"),
        }
    }
}

impl Parts for Incident {
    fn urgency(&self) -> Urgency {
        let severity = severity_rank(&self.severity);
        let stage = match (self.closed, self.muted_until) {
            (Some(_), _) => 0,
            (_, Some(_)) => 1,
            _ if self.may_be_failing() && severity > 0 => 3,
            _ => 2,
        };
        (stage, severity)
    }

    fn well_since(&self) -> Option<Timestamp> {
        match self.standing() {
            Standing::Recovered(since) => Some(since),
            _ => None,
        }
    }

    fn unfixed(&self) -> Option<&'static str> {
        match self.standing() {
            Standing::Deleted(_) => Some("deleted, and not fixed"),
            Standing::Superseded(_) => Some("went on to fail for another cause"),
            // Incidents that earlier releases closed do not say how they ended.
            Standing::NotKnown(_) if !self.ending.is_empty() => Some("no recovery was seen"),
            Standing::NotKnown(_) | Standing::Failing | Standing::Recovered(_) => None,
        }
    }

    fn periods(&self) -> Vec<Period> {
        self.impact.as_ref().map(|impact| impact.periods.clone()).unwrap_or_default()
    }

    fn subject(&self) -> &Subject {
        static NONE: std::sync::LazyLock<Subject> = std::sync::LazyLock::new(Subject::default);
        self.subject.as_ref().unwrap_or(&NONE)
    }

    fn cause(&self) -> &Cause {
        static NONE: std::sync::LazyLock<Cause> = std::sync::LazyLock::new(Cause::default);
        self.cause.as_ref().unwrap_or(&NONE)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn neither_a_muted_incident_nor_a_cause_that_has_closed_ranks_as_critical() {
        let time = "2026-01-01T00:00:00Z";
        let incidents: Vec<Incident> = from_value(json!([
            {"id": "muted", "severity": "critical", "mutedUntil": time},
            {"id": "over", "severity": "critical", "closed": time},
            {"id": "after", "severity": "info", "causedBy": "over"},
            {"id": "loud", "severity": "warning"},
        ]))
        .unwrap();
        let stories = Index::new(&incidents).stories(&incidents);
        let ranked =
            stories.iter().map(|it| (&*it.first().id, it.present_severity(), it.is_muted()));
        assert_eq!(
            Vec::from_iter(ranked),
            [("loud", "warning", false), ("over", "info", false), ("muted", "critical", true)]
        );
    }
}
