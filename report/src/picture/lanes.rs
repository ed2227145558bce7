//! Sorts events into lanes.

use std::collections::{BTreeMap, HashSet};

use probelight_proto::{
    Duration, Histogram, Timestamp,
    v1::{event::Detail, *},
};

use super::{Lane, Mark, Shape, Tone, successes};
use crate::{
    event,
    story::{Parts, Story},
    words,
};

const MOST_CONTAINERS: usize = 4;
const MOST_LANES: usize = 20;
const MOST_LINKS: usize = 8;

/// A lane's place: causes above their effects.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Container { pod: String, container: String, row: &'static str },
    Endpoints(String),
    Calls(String),
    Blocked(String),
    Gaps,
}

/// One container instance.
#[derive(Default)]
struct Instance {
    started: Option<Timestamp>,
    ended: Option<(Timestamp, String)>,
    ended_well: bool,
}

#[derive(Default)]
struct Lanes {
    marks: BTreeMap<Key, Vec<Mark>>,
    instances: BTreeMap<(Key, String), Instance>,
    deleted: BTreeMap<String, Timestamp>,
    /// The IDs of the instances that were restarted before a probe had passed.
    restarted: HashSet<String>,
}

/// The lanes that have something between `start` and `end`, and how many more there would be.
pub fn collect(
    story: &Story,
    events: &[Event],
    start: Timestamp,
    end: Timestamp,
) -> (Vec<Lane>, usize) {
    let cited: HashSet<_> = story.links.iter().flat_map(|link| &link.event_ids).collect();
    let bears = |event: &&Event| {
        cited.contains(&event.id) || story.links.iter().any(|link| is_about(event, link))
    };
    let mut events: Vec<_> = events.iter().filter(bears).collect();
    // An incident may cite a pod that was long gone, and whose end is not among the events.
    let pod_of = |event: &Event| event.pod.as_ref().map(|pod| pod.uid.clone());
    let recent = events.iter().filter(|event| event.at() >= start);
    let present: HashSet<_> = recent.map(|event| pod_of(event)).collect();
    events.retain(|event| event.pod.is_none() || present.contains(&pod_of(event)));
    events.sort_by_key(|event| event.at());
    let restarted = events.iter().filter(|event| match &event.detail {
        Some(Detail::Exit(exit)) => !exit.pod_terminating,
        Some(Detail::Termination(termination)) => termination.restarts,
        _ => false,
    });
    let mut restarted: HashSet<_> = restarted.map(|event| event.container_id.clone()).collect();
    for passed in events.iter().filter(|event| matches!(event.detail, Some(Detail::Recovery(_)))) {
        restarted.remove(&passed.container_id);
    }
    let mut lanes = Lanes { restarted, ..Default::default() };
    events.iter().for_each(|event| lanes.add(event, end));
    lanes.draw_instances(end);

    let periods: Vec<_> = story.links.iter().flat_map(|link| link.periods()).collect();
    for marks in lanes.marks.values_mut() {
        successes::repaint(marks, &periods, end);
        marks.retain(|mark| mark.to >= start && mark.from <= end);
    }
    lanes.marks.retain(|_, marks| !marks.is_empty());
    let all = lanes.marks.len();
    // Each lane goes under the first link that it tells of, so that causes are above their effects.
    let mut places = BTreeMap::new();
    for event in &events {
        let place = story.links.iter().position(|link| is_about(event, link));
        let name = event.pod.as_ref().map_or_else(|| event::about(event), |pod| pod.name.clone());
        places.extend(place.map(|place| (name, place)));
    }
    let place = |key: &Key| match key {
        Key::Container { pod: name, .. } | Key::Endpoints(name) | Key::Calls(name) => {
            places.get(name).copied()
        }
        Key::Blocked(_) | Key::Gaps => None,
    };
    lanes.keep_worst_containers(&place, (MOST_CONTAINERS / story.links.len()).max(1));
    let mut own: Vec<_> = lanes.marks.into_iter().map(|it| (place(&it.0), lane(it))).collect();
    own.truncate(MOST_LANES);
    let left_out = all - own.len();
    let links = story.links.iter().enumerate().take(MOST_LINKS);
    let mut shown: Vec<_> =
        links.map(|(place, link)| (Some(place), outages(link, end))).chain(own).collect();
    shown.sort_by_key(|(place, _)| place.unwrap_or(usize::MAX));
    (shown.into_iter().map(|(_, lane)| lane).collect(), left_out)
}

/// When one link was failing.
fn outages(link: &Incident, end: Timestamp) -> Lane {
    let mark = |period: Period| {
        let (from, to) = (period.start?, period.end.unwrap_or(end));
        let note = format!("{} for {}", link.cause().code, words::span(to - from));
        Some(Mark { from, to, shape: Shape::Band, tone: Tone::Bad, note })
    };
    let subject = link.subject();
    Lane {
        title: format!("{} {}", subject.kind.to_lowercase(), subject.name),
        subtitle: link.cause().code.clone(),
        marks: link.periods().into_iter().filter_map(mark).collect(),
    }
}

fn is_about(event: &Event, link: &Incident) -> bool {
    let subject = link.subject();
    let is_subject = |object: &ObjectRef| {
        object.kind == subject.kind
            && object.namespace == subject.namespace
            && object.name == subject.name
    };
    if let Some(Detail::Gap(_)) = event.detail {
        return event.node.is_empty() || link.nodes.contains(&event.node);
    }
    let same_container = event.container.is_empty() || event.container == subject.container;
    let is_behind = match &event.detail {
        Some(Detail::ServiceState(state)) => {
            state.workloads.iter().flat_map(|it| &it.workload).any(is_subject)
        }
        _ => false,
    };
    is_behind
        || event.service().is_some_and(is_subject)
        || same_container && event.pod.iter().flat_map(|pod| &pod.owner).any(is_subject)
        || event.call_target().is_some_and(|target| {
            target.webhooks.iter().any(|webhook| link.webhooks.contains(webhook))
        })
}

fn lane((key, marks): (Key, Vec<Mark>)) -> Lane {
    let (title, subtitle) = match key {
        Key::Container { pod, container, row: "" } => (format!("container {container}"), pod),
        Key::Container { pod, row, .. } => (row.into(), pod),
        Key::Endpoints(service) => ("ready endpoints".into(), service),
        Key::Calls(target) => ("webhook and API calls".into(), target),
        Key::Blocked(workload) => ("pod creation refused".into(), workload),
        Key::Gaps => ("not watched".into(), String::new()),
    };
    Lane { title, subtitle, marks }
}

fn container_key(pod: Option<&Pod>, container: &str, row: &'static str) -> Key {
    let pod = pod.map(|pod| pod.name.clone()).unwrap_or_default();
    Key::Container { pod, container: container.into(), row }
}

fn dial_key(event: &Event, dialer: Dialer) -> Key {
    match dialer {
        Dialer::Kubelet => container_key(event.pod.as_ref(), &event.container, "probes"),
        _ => Key::Calls(event::about(event)),
    }
}

fn container_age(event: &Event) -> Option<Duration> {
    match event.detail.as_ref()? {
        Detail::ListenerChange(change) => change.container_age,
        Detail::Dial(dial) => dial.evidence.as_ref()?.container_age,
        _ => None,
    }
}

impl Lanes {
    fn mark(&mut self, key: Key, event: &Event, from: Option<Timestamp>, shape: Shape, tone: Tone) {
        let (from, to) = (from.unwrap_or(event.at()).min(event.at()), event.at());
        let mark = Mark { from, to, shape, tone, note: event::describe(event) };
        self.marks.entry(key).or_default().push(mark);
    }

    fn instance(&mut self, event: &Event, container: &str, id: &str) -> &mut Instance {
        self.instances
            .entry((container_key(event.pod.as_ref(), container, ""), id.into()))
            .or_default()
    }

    fn add(&mut self, event: &Event, end: Timestamp) {
        // The node knows of an instance sooner, and more exactly, than the API server does.
        if let Some(age) = container_age(event).filter(|_| !event.container_id.is_empty()) {
            self.instance(event, &event.container, &event.container_id).started =
                Some(event.at() - age);
        }
        match &event.detail {
            Some(Detail::Dial(dial)) => self.failures(event, dial),
            Some(Detail::Recovery(_) | Detail::ForeignAnswer(_)) => {
                let Some(dial) = event.any_dial() else { return };
                let shape = Shape::Latency(dial.elapsed.unwrap_or_default());
                self.mark(dial_key(event, dial.dialer()), event, None, shape, Tone::Good);
            }
            // One that was merged does not say when its successes came.
            Some(Detail::Summary(summary)) if summary.merged == 0 => self.successes(event, summary),
            Some(Detail::Exit(exit)) => {
                let instance = self.instance(event, &event.container, &event.container_id);
                instance.started =
                    exit.lifetime.map(|lifetime| event.at() - lifetime).or(instance.started);
                instance.ended = Some((event.at(), event::describe(event)));
                instance.ended_well = exit.pod_terminating;
            }
            Some(Detail::Termination(termination)) => {
                let instance = self.instance(event, &event.container, &event.container_id);
                instance.started = instance.started.or(termination.start_time);
                instance.ended.get_or_insert_with(|| (event.at(), event::describe(event)));
                instance.ended_well = !termination.restarts;
            }
            Some(Detail::PodState(state)) if state.deleted => {
                self.deleted.extend(event.pod.iter().map(|pod| (pod.name.clone(), event.at())));
            }
            Some(Detail::PodState(state)) => {
                for container in state.containers.iter().filter(|container| container.running) {
                    let instance = self.instance(event, &container.name, &container.container_id);
                    instance.started = instance.started.or(container.start_time);
                }
            }
            Some(Detail::ServiceState(state)) => {
                let ready = state.endpoints.iter().any(|endpoint| endpoint.ready);
                let marks = self.marks.entry(Key::Endpoints(event::about(event))).or_default();
                if let Some(before) = marks.last_mut() {
                    before.to = event.at();
                }
                let tone = if ready { Tone::Good } else { Tone::Bad };
                let (from, note) = (event.at(), event::describe(event));
                marks.push(Mark { from, to: end.max(from), shape: Shape::Band, tone, note });
            }
            Some(Detail::HookCounters(calls)) => {
                let failed = calls.failed_open > 0 || !calls.blocked.is_empty();
                let tone = if failed { Tone::Bad } else { Tone::Good };
                self.mark(Key::Calls(event::about(event)), event, None, Shape::Tick, tone);
            }
            Some(Detail::InboundFailure(_)) => {
                let key = container_key(
                    event.pod.as_ref(),
                    &event.container,
                    "refused or dropped clients",
                );
                self.mark(key, event, None, Shape::Tick, Tone::Bad);
            }
            Some(Detail::KubernetesEvent(said)) if !said.webhook.is_empty() => {
                self.mark(Key::Blocked(event::about(event)), event, None, Shape::Tick, Tone::Bad);
            }
            Some(Detail::KubernetesEvent(said)) if said.reason == "Unhealthy" => {
                let probe = event.container_spec().and_then(|spec| spec.probe(said.probe()));
                let is_hidden = |it: &Probe| {
                    it.port == 0 || matches!(it.protocol(), Protocol::Https | Protocol::Grpc)
                };
                if probe.is_some_and(is_hidden) {
                    let key = dial_key(event, Dialer::Kubelet);
                    self.mark(key, event, None, Shape::Tick, Tone::Bad);
                }
            }
            Some(Detail::Gap(gap)) => {
                self.mark(Key::Gaps, event, gap.since, Shape::Band, Tone::Muted);
            }
            _ => {}
        }
    }

    fn failures(&mut self, event: &Event, dial: &Dial) {
        // A start that ended in a restart was not an ordinary one after all.
        let expected = match dial.expected() {
            Expectation::Starting => !self.restarted.contains(&event.container_id),
            other => other != Expectation::Unspecified,
        };
        let tone = if expected { Tone::Muted } else { Tone::Bad };
        let from = dial.first_time.filter(|_| dial.count > 1);
        let shape = Shape::Latency(dial.elapsed.unwrap_or_default());
        self.mark(dial_key(event, dial.dialer()), event, from, shape, tone);
    }

    fn successes(&mut self, event: &Event, summary: &Summary) {
        let mut latencies = Histogram::default();
        summary.dials.iter().for_each(|counts| latencies.merge(&counts.latencies));
        if let (Some(counts), Some(p99)) = (summary.dials.first(), latencies.quantile(0.99)) {
            let from = summary.interval.map(|interval| event.at() - interval);
            let key = dial_key(event, counts.dialer());
            self.mark(key, event, from, Shape::Latency(p99), Tone::Good);
        }
    }

    fn draw_instances(&mut self, end: Timestamp) {
        let mut instances: Vec<_> = std::mem::take(&mut self.instances).into_iter().collect();
        instances.sort_by_key(|(_, instance)| std::cmp::Reverse(instance.started));
        for ((key, _), instance) in instances {
            let deleted = match &key {
                Key::Container { pod, .. } => self.deleted.get(pod).copied(),
                _ => None,
            };
            let marks = self.marks.entry(key).or_default();
            // An instance whose end was not recorded lasted no longer than until the next began.
            // They are drawn latest first, so the next one is the last band so far.
            let next = marks.iter().rfind(|mark| mark.shape == Shape::Band).map(|mark| mark.from);
            let to = instance.ended.as_ref().map(|(at, _)| *at).or(next).or(deleted).unwrap_or(end);
            if let Some(from) = instance.started {
                let note = format!("ran for {}", words::span(to - from));
                marks.push(Mark { from, to, shape: Shape::Band, tone: Tone::Running, note });
            }
            if let Some((_, note)) = instance.ended {
                let tone = if instance.ended_well { Tone::Muted } else { Tone::Bad };
                marks.push(Mark { from: to, to, shape: Shape::Tick, tone, note });
            }
        }
    }

    /// Of many replicas, those with the most failures stand for the rest.
    fn keep_worst_containers(
        &mut self,
        link_of: &dyn Fn(&Key) -> Option<usize>,
        most_per_link: usize,
    ) {
        let mut failures = BTreeMap::<(String, String), usize>::new();
        for (key, marks) in &self.marks {
            if let Key::Container { pod, container, .. } = key {
                *failures.entry((pod.clone(), container.clone())).or_default() +=
                    marks.iter().filter(|mark| mark.tone == Tone::Bad).count();
            }
        }
        let mut worst: Vec<_> = failures.into_iter().collect();
        worst.sort_by_key(|(_, failures)| std::cmp::Reverse(*failures));
        let mut kept = BTreeMap::<_, usize>::new();
        worst.retain(|((pod, container), _)| {
            let key = Key::Container { pod: pod.clone(), container: container.clone(), row: "" };
            let kept = kept.entry(link_of(&key)).or_default();
            *kept += 1;
            *kept <= most_per_link
        });
        self.marks.retain(|key, _| match key {
            Key::Container { pod, container, .. } => {
                worst.iter().any(|(kept, _)| (&kept.0, &kept.1) == (pod, container))
            }
            _ => true,
        });
    }
}
