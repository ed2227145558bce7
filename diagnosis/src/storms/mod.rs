//! Merges the incidents of many workloads into one when they have one cause.

mod draft;

use std::collections::{BTreeMap, HashMap};

use probelight_proto::{Duration, Timestamp, v1::Subject};

use crate::{
    REPLAY_WINDOW,
    book::{self, Book, Draft, Scope},
    surroundings::{News, Reboot, Surroundings},
    timers::{AT_ONCE, Timers},
};

/// Causes that are a node's, however few workloads they hit.
pub(crate) const ALWAYS_A_NODES: &[&str] = &["node-restarted", "conntrack-full"];
/// Causes that may be a node's.
pub(crate) const OF_A_NODE: &[&str] =
    &["node-restarted", "conntrack-full", "ports-exhausted", "node-cpu-starved", "packets-dropped"];

/// How many incidents on one node or dependency make a storm.
const LOCAL_STORM: usize = 10;
/// How many, of a cause that may be a node's, must open within [`ONSET`] to make one of the cluster.
const CLUSTER_STORM: usize = 25;
/// The same for any other cause: on a large cluster, dozens of programs crash by coincidence.
const CLUSTER_STORM_OF_ANY_CAUSE: usize = 100;
const ONSET: Duration = Duration::from_secs(120);
/// An incident that opens this soon after a storm's end belongs to it.
const LULL: Duration = Duration::from_secs(60);
/// A restarted node is taken to be back after this long, if it ended no container.
const REBOOT_HOLD: Duration = Duration::from_secs(60);
/// Looking for a storm of the cluster reads every incident of a cause, so it is done no more often,
/// but for a new incident, which must not be published by itself first.
const CLUSTER_INTERVAL: Duration = Duration::from_secs(1);

/// What a storm keeps of an incident, which the book may let go of sooner.
#[derive(Clone, PartialEq)]
struct Member {
    code: String,
    subject: Subject,
    opened: Timestamp,
    last_seen: Timestamp,
    closed: Option<Timestamp>,
    restarts: u32,
    failed_dials: u64,
    shares: Option<Subject>,
}

/// Members and their IDs, in the order in which they opened.
type Storm<'a> = Vec<(&'a String, &'a Member)>;

#[derive(Default)]
pub(crate) struct Storms {
    /// Incidents by node or dependency, and for the cluster by cause.
    groups: HashMap<Subject, BTreeMap<String, Member>>,
    /// The groups that each subject's incidents are in.
    enrolled: HashMap<Subject, Vec<(String, Subject)>>,
    local_due: Timers<Subject>,
    cluster_due: Timers<Subject>,
    cluster_drafted: Option<Timestamp>,
}

fn place(kind: &str, name: &str) -> Subject {
    Subject { kind: kind.into(), name: name.into(), ..Default::default() }
}

fn scope(place: &Subject) -> Scope {
    if place.kind == "Cluster" { Scope::Cluster } else { Scope::Local }
}

impl Storms {
    /// Call it right after the probes family, so that the subjects touched so far are that family's.
    pub(crate) fn evaluate(
        &mut self,
        now: Timestamp,
        news: &News,
        surroundings: &Surroundings,
        book: &mut Book,
    ) {
        for subject in book.touched().to_vec() {
            self.enrol(&subject, book);
        }
        for node in &news.rebooted {
            self.local_due.set(&place("Node", node), AT_ONCE);
        }
        for place in self.local_due.due(now) {
            self.note_reboots(&place, surroundings, now);
            self.redraft(&place, surroundings, book, now);
            self.enrol(&place, book);
        }
        for place in self.cluster_due.due(now) {
            self.cluster_drafted = Some(now);
            self.redraft(&place, surroundings, book, now);
        }
    }

    fn stir(&mut self, place: &Subject) {
        match scope(place) {
            Scope::Local => self.local_due.set(place, AT_ONCE),
            Scope::Cluster => {
                self.cluster_due.set(
                    place,
                    self.cluster_drafted.map_or(AT_ONCE, |last| last + CLUSTER_INTERVAL),
                );
            }
        }
    }

    /// Brings the groups up to date with one subject's incidents.
    fn enrol(&mut self, subject: &Subject, book: &mut Book) {
        let mut enrolled = Vec::new();
        for entry in book.drafted_on(subject) {
            let Draft { incident, shares, .. } = entry.draft();
            let impact = incident.impact.as_ref();
            let member = Member {
                code: book::code(incident).into(),
                subject: subject.clone(),
                opened: incident.opened.unwrap_or_default(),
                last_seen: incident.last_seen.unwrap_or_default(),
                closed: incident.closed,
                restarts: impact.map_or(0, |impact| impact.restarts),
                failed_dials: impact.map_or(0, |impact| impact.failed_dials),
                shares: shares.clone(),
            };
            for place in shares.iter().cloned().chain([place("Cluster", &member.code)]) {
                let group = self.groups.entry(place.clone()).or_default();
                match group.insert(entry.id().into(), member.clone()) {
                    None if place.kind == "Cluster" => self.cluster_due.set(&place, AT_ONCE),
                    known if known.as_ref() != Some(&member) => self.stir(&place),
                    _ => {}
                }
                enrolled.push((entry.id().to_owned(), place));
            }
        }
        for left in self
            .enrolled
            .remove(subject)
            .into_iter()
            .flatten()
            .filter(|was| !enrolled.contains(was))
        {
            // One that the book has let go of keeps its place.
            if let (id, place) = &left
                && book.get(id).is_some()
            {
                self.groups.get_mut(place).and_then(|group| group.remove(id));
                book.join_storm(id, scope(place), "");
                self.stir(place);
            }
        }
        if !enrolled.is_empty() {
            self.enrolled.insert(subject.clone(), enrolled);
        }
    }

    /// A node's restart is an incident even if no container is seen to end with it.
    fn note_reboots(&mut self, node: &Subject, surroundings: &Surroundings, now: Timestamp) {
        let recent = |reboot: &Reboot| node.kind == "Node" && now < reboot.at + REPLAY_WINDOW;
        for reboot in surroundings.reboots(&node.name).into_iter().filter(recent) {
            let back = reboot.at + REBOOT_HOLD;
            if now < back {
                self.local_due.set(node, back);
            }
            let member = Member {
                code: "node-restarted".into(),
                subject: node.clone(),
                opened: reboot.at,
                last_seen: reboot.at,
                closed: (now >= back).then_some(reboot.at),
                restarts: 0,
                failed_dials: 0,
                shares: Some(node.clone()),
            };
            self.groups.entry(node.clone()).or_default().insert(reboot.boot_id, member);
        }
    }

    fn redraft(
        &mut self,
        place: &Subject,
        surroundings: &Surroundings,
        book: &mut Book,
        now: Timestamp,
    ) {
        let Some(group) = self.groups.get_mut(place) else { return };
        // Only a whole group is forgotten or, where none of it is a storm, whatever is old.
        let is_old =
            |member: &Member| member.closed.is_some_and(|closed| closed + REPLAY_WINDOW < now);
        let forgotten = |id: &String, member: &Member| is_old(member) && book.get(id).is_none();
        if book.drafted_on(place).next().is_none() {
            group.retain(|id, member| !forgotten(id, member));
        } else if group.iter().all(|(id, member)| forgotten(id, member))
            && book.release_closed(place, now)
        {
            group.clear();
        }

        let storms = find(place, group);
        let drafts = storms.iter().map(|storm| draft::draft(place, storm, surroundings, book));
        let ids = book.publish(place, drafts.collect());
        let storm_of: HashMap<_, _> = storms
            .iter()
            .zip(&ids)
            .flat_map(|(storm, id)| storm.iter().map(move |(member, _)| (*member, id)))
            .collect();
        for id in group.keys() {
            book.join_storm(id, scope(place), storm_of.get(id).map_or("", |storm| storm));
        }
        match (group.is_empty(), scope(place)) {
            (true, _) => drop(self.groups.remove(place)),
            (false, Scope::Local) => self.local_due.set(place, now + REPLAY_WINDOW),
            (false, Scope::Cluster) => self.cluster_due.set(place, now + REPLAY_WINDOW),
        }
    }
}

fn find<'a>(place: &Subject, group: &'a BTreeMap<String, Member>) -> Vec<Storm<'a>> {
    let mut members: Storm = group.iter().collect();
    members.sort_by_key(|(id, member)| (&member.code, member.opened, *id));
    let by_cause = members.chunk_by(|(_, a), (_, b)| a.code == b.code);
    match scope(place) {
        Scope::Local => by_cause.flat_map(at_the_same_time).collect(),
        Scope::Cluster => by_cause.flat_map(bursts).collect(),
    }
}

fn at_the_same_time<'a>(members: &[(&'a String, &'a Member)]) -> Vec<Storm<'a>> {
    let mut storms: Vec<Storm> = Vec::new();
    let mut until = Some(AT_ONCE);
    for &(id, member) in members {
        if until.is_some_and(|until| member.opened > until + LULL) {
            storms.push(Vec::new());
        }
        until = until.zip(member.closed).map(|(until, closed)| until.max(closed));
        storms.last_mut().into_iter().for_each(|storm| storm.push((id, member)));
    }
    storms.retain(|storm| {
        storm.len() >= LOCAL_STORM || ALWAYS_A_NODES.contains(&storm[0].1.code.as_str())
    });
    storms
}

/// The stretches in which enough incidents opened close together. Those of one node or dependency
/// count as one.
fn bursts<'a>(members: &[(&'a String, &'a Member)]) -> Vec<Storm<'a>> {
    let of_a_node =
        members.first().is_some_and(|(_, first)| OF_A_NODE.contains(&first.code.as_str()));
    let enough = if of_a_node { CLUSTER_STORM } else { CLUSTER_STORM_OF_ANY_CAUSE };
    let unit = |member: &'a Member| member.shares.as_ref().unwrap_or(&member.subject);
    let mut storms: Vec<Storm> = Vec::new();
    let mut in_window: HashMap<&Subject, usize> = HashMap::new();
    let (mut start, mut taken) = (0, 0);
    for (index, (_, member)) in members.iter().enumerate() {
        *in_window.entry(unit(member)).or_default() += 1;
        while members[start].1.opened + ONSET < member.opened {
            let leaving = unit(members[start].1);
            in_window.entry(leaving).and_modify(|count| *count -= 1);
            if in_window.get(leaving) == Some(&0) {
                in_window.remove(leaving);
            }
            start += 1;
        }
        if in_window.len() >= enough {
            if start >= taken {
                storms.push(Vec::new());
            }
            storms
                .last_mut()
                .into_iter()
                .for_each(|storm| storm.extend(&members[start.max(taken)..=index]));
            taken = index + 1;
        }
    }
    storms
}
