//! The workloads that restarted or were unready most.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
};

use super::{MAX_FOLLOWED, Needs, PodChange, PodTrack, Trouble, View, narrowed};
use crate::{hash::fnv1a, prelude::*};

const MAX_CAUSES: usize = 8;

#[derive(Default)]
struct Causes {
    /// By code and reason.
    counts: BTreeMap<(String, String), CountedCause>,
    /// An incident on a node comes again with each pod that it names.
    counted_ids: HashSet<String>,
}

#[derive(Default)]
struct CountedCause {
    count: CauseCount,
    last_seen: Option<Timestamp>,
    /// The restarts of the worst incident, and when it last failed.
    worst: (u32, Option<Timestamp>),
}

/// It reads pods' states from before the window too, since one tells how a pod entered it.
pub struct Top {
    filter: Filter,
    window: (Timestamp, Timestamp),
    /// By UID.
    tracks: HashMap<String, PodTrack>,
    /// Hashes of the UIDs of the pods that the rows count.
    counted_pods: HashSet<u64>,
    rows: BTreeMap<(String, String, String), WorkloadRow>,
    causes: HashMap<ObjectRef, Causes>,
    /// An incident on a node names only the pods that it took down.
    node_incidents: HashMap<(String, String), Vec<Incident>>,
    omitted: u64,
}

impl View for Top {
    type Row = WorkloadRow;

    fn new(filter: Filter, now: Timestamp) -> Self {
        Self {
            window: (filter.since.unwrap_or_default(), filter.until.unwrap_or(now).min(now)),
            filter,
            tracks: HashMap::new(),
            counted_pods: HashSet::new(),
            rows: BTreeMap::new(),
            causes: HashMap::new(),
            node_incidents: HashMap::new(),
            omitted: 0,
        }
    }

    fn needs(&self) -> Needs {
        let Filter { since, until, .. } = self.filter;
        Needs { incidents: Some(Filter { since, until, ..Default::default() }), states: &[] }
    }

    fn events(&self) -> Option<Filter> {
        Some(Filter { since: None, ..narrowed(&self.filter, &["pod_state"]) })
    }

    fn observe_incident(&mut self, incident: &Incident) {
        let stands = !incident.withdrawn && (incident.merged_into.is_empty() || incident.in_storm);
        let counts = stands && incident.failed_between(self.filter.since, self.filter.until);
        let Some(subject) = incident.subject.as_ref().filter(|_| counts) else { return };
        if subject::is_workload(subject) {
            self.causes.entry(subject::object(subject)).or_default().add(incident);
        } else if subject.kind == "Node" {
            let Incident { id, cause, last_seen, .. } = incident.clone();
            let brief = Incident { id, cause, last_seen, ..Default::default() };
            for pod in &incident.pods {
                let name = pod.rsplit('/').next().unwrap_or_default();
                let key = (subject.name.clone(), name.into());
                self.node_incidents.entry(key).or_default().push(brief.clone());
            }
        }
    }

    fn observe(&mut self, event: &Event) {
        let Some(change) = PodChange::of(event) else { return };
        let uid = change.uid().to_owned();
        let mut track = self.tracks.remove(&uid);
        if self.tracks.len() >= MAX_FOLLOWED {
            self.omitted += 1;
            return;
        }
        change.apply(&mut track).iter().for_each(|trouble| self.add(trouble));
        self.tracks.extend(track.map(|track| (uid, track)));
    }

    fn finish(mut self) -> (Vec<WorkloadRow>, Omissions) {
        let tracks = std::mem::take(&mut self.tracks);
        tracks.values().filter_map(PodTrack::unready).for_each(|spell| self.add(spell));
        let mut rows: Vec<_> = self.rows.into_values().collect();
        for row in &mut rows {
            let causes = row.workload.as_ref().and_then(|it| self.causes.remove(it));
            let counts = causes.unwrap_or_default().counts;
            row.causes = counts.into_values().map(|cause| cause.count).collect();
            row.causes.sort_by_key(|cause| Reverse((cause.restarts, cause.incidents)));
            row.causes.truncate(MAX_CAUSES);
        }
        rows.sort_by_key(|row| Reverse((row.restarts, row.unready)));
        (rows, Omissions { events: self.omitted, ..Default::default() })
    }

    fn namespace(row: &WorkloadRow) -> &str {
        row.workload.as_ref().map_or("", |workload| &workload.namespace)
    }
}

impl Top {
    /// The start of its window.
    pub fn since(&self) -> Timestamp {
        self.window.0
    }

    /// Counts as much of a trouble as lies in the window. Incidents come first.
    pub fn add(&mut self, trouble: &Trouble) {
        let (restarts, unready) =
            (trouble.restarts_within(self.window), trouble.unready_within(self.window));
        if restarts == 0 && unready.is_none() {
            return;
        }
        let pod = &trouble.pod;
        let ObjectRef { kind, namespace, name } = pod.workload.clone();
        let key = (namespace, name, kind);
        if self.rows.len() >= MAX_FOLLOWED && !self.rows.contains_key(&key) {
            self.omitted += 1;
            return;
        }
        let row = self.rows.entry(key).or_default();
        row.workload.get_or_insert_with(|| pod.workload.clone());
        row.restarts = row.restarts.saturating_add(restarts);
        row.unready = Some(row.unready.unwrap_or_default() + unready.unwrap_or_default());
        row.times_unready += u32::from(unready.is_some());
        row.pods += u32::from(self.counted_pods.insert(fnv1a(&pod.uid)));
        let on_node = self.node_incidents.remove(&(pod.node.clone(), pod.name.clone()));
        for incident in on_node.iter().flatten() {
            self.causes.entry(pod.workload.clone()).or_default().add(incident);
        }
    }
}

impl Causes {
    fn add(&mut self, incident: &Incident) {
        if !self.counted_ids.insert(incident.id.clone()) {
            return;
        }
        let Cause { code, reason, .. } = incident.cause.clone().unwrap_or_default();
        let CountedCause { count, last_seen, worst } =
            self.counts.entry((code.clone(), reason.clone())).or_default();
        (count.code, count.reason) = (code, reason);
        count.incidents += 1;
        let restarts = incident.impact.as_ref().map_or(0, |impact| impact.restarts);
        count.restarts += restarts;
        if ((restarts, incident.last_seen), &incident.id) > (*worst, &count.worst_incident) {
            (*worst, count.worst_incident) = ((restarts, incident.last_seen), incident.id.clone());
        }
        if (incident.last_seen, &incident.id) > (*last_seen, &count.latest_incident) {
            (*last_seen, count.latest_incident) = (incident.last_seen, incident.id.clone());
        }
    }
}
