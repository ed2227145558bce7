//! The workloads that restarted or were unready most.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
};

use super::{MAX_FOLLOWED, Needs, View, narrowed};
use crate::prelude::*;

const MAX_CAUSES: usize = 8;

/// A span in which a pod is not ready.
#[derive(Clone, Copy)]
struct NotReady {
    since: Timestamp,
    /// The pod has never been ready, and nothing has gone wrong with it.
    is_start: bool,
}

struct PodHistory {
    workload: ObjectRef,
    latest: Timestamp,
    /// By the container's place in the pod.
    restart_counts: Vec<u32>,
    was_ready: bool,
    not_ready: Option<NotReady>,
    restarts: u32,
    unready: Duration,
    times_unready: u32,
}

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
    pods: HashMap<String, PodHistory>,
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
            pods: HashMap::new(),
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
        let (Some(pod), Some(Detail::PodState(state))) = (&event.pod, &event.detail) else {
            return;
        };
        if self.pods.len() >= MAX_FOLLOWED && !self.pods.contains_key(&pod.uid) {
            self.omitted += 1;
            return;
        }
        let (at, window) = (event.at(), self.window);
        let counts: Vec<_> = state.containers.iter().map(|it| it.restart_count).collect();
        let history = self.pods.entry(pod.uid.clone()).or_insert_with(|| PodHistory {
            workload: patch::owner(pod),
            latest: at,
            // Of a pod that is older than the window, the restarts until now may be older too.
            restart_counts: match pod.created.unwrap_or_default() < window.0 {
                true => counts.clone(),
                false => Vec::new(),
            },
            was_ready: false,
            not_ready: None,
            restarts: 0,
            unready: Duration::ZERO,
            times_unready: 0,
        });
        if at < history.latest {
            return;
        }
        history.latest = at;
        if !counts.is_empty() {
            let earlier = history.restart_counts.iter().chain(std::iter::repeat(&0));
            let rise = counts.iter().zip(earlier).map(|(now, before)| now.saturating_sub(*before));
            history.restarts += if at >= window.0 { rise.sum() } else { 0 };
            history.restart_counts = counts;
        }

        let is_over = state.deleted
            || pod.terminating_since.is_some()
            || matches!(&*state.phase, "Succeeded" | "Failed");
        // A Job's pod that has done its work is not ready for a moment before its phase says so.
        let has_finished = pod.restart_policy != "Always"
            && history.was_ready
            && state.containers.iter().any(|it| !it.running && it.waiting_reason.is_empty());
        if state.ready || is_over || has_finished {
            history.end_spell(at, window);
        } else {
            let has_failed =
                state.containers.iter().any(|it| it.restart_count > 0 || it.is_stuck());
            let not_ready = history.not_ready.get_or_insert(NotReady { since: at, is_start: true });
            not_ready.is_start &= !history.was_ready && !has_failed;
        }
        history.was_ready |= state.ready;

        for incident in
            self.node_incidents.remove(&(pod.node.clone(), pod.name.clone())).iter().flatten()
        {
            self.causes.entry(history.workload.clone()).or_default().add(incident);
        }
        if state.deleted
            && let Some(history) = self.pods.remove(&pod.uid)
        {
            self.add_up(history);
        }
    }

    fn finish(mut self) -> (Vec<WorkloadRow>, u64) {
        for (_, mut history) in std::mem::take(&mut self.pods) {
            history.end_spell(self.window.1, self.window);
            self.add_up(history);
        }
        let mut rows: Vec<_> = self.rows.into_values().collect();
        for row in &mut rows {
            let causes = row.workload.as_ref().and_then(|it| self.causes.remove(it));
            let counts = causes.unwrap_or_default().counts;
            row.causes = counts.into_values().map(|cause| cause.count).collect();
            row.causes.sort_by_key(|cause| Reverse((cause.restarts, cause.incidents)));
            row.causes.truncate(MAX_CAUSES);
        }
        rows.sort_by_key(|row| Reverse((row.restarts, row.unready)));
        (rows, self.omitted)
    }

    fn namespace(row: &WorkloadRow) -> &str {
        row.workload.as_ref().map_or("", |workload| &workload.namespace)
    }
}

impl Top {
    fn add_up(&mut self, pod: PodHistory) {
        if pod.restarts == 0 && pod.times_unready == 0 {
            return;
        }
        let ObjectRef { kind, namespace, name } = pod.workload.clone();
        let key = (namespace, name, kind);
        if self.rows.len() >= MAX_FOLLOWED && !self.rows.contains_key(&key) {
            self.omitted += 1;
            return;
        }
        let row = self.rows.entry(key).or_default();
        row.workload = Some(pod.workload);
        row.restarts = row.restarts.saturating_add(pod.restarts);
        row.unready = Some(row.unready.unwrap_or_default() + pod.unready);
        row.times_unready += pod.times_unready;
        row.pods += 1;
    }
}

impl PodHistory {
    fn end_spell(&mut self, at: Timestamp, (start, end): (Timestamp, Timestamp)) {
        let Some(not_ready) = self.not_ready.take() else { return };
        let within = at.min(end) - not_ready.since.max(start);
        if within > Duration::ZERO
            && !(not_ready.is_start && at - not_ready.since < times::SLOW_START)
        {
            self.unready = self.unready + within;
            self.times_unready += 1;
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
