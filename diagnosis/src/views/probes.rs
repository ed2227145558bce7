//! How each probe fares against its settings, and the settings that its history supports.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use probelight_proto::evidence::LONGEST_START;

use super::{
    MAX_FOLLOWED, Needs, Tally, View,
    explained::Explained,
    is_slow, narrowed,
    rejections::{Rejections, is_rejection},
};
use crate::{hash::fnv1a, packed::Packed, prelude::*, spec::CLOSE};

/// Slowness is a pattern once it is this large a share of the probes,
const SLOW_SHARE: f64 = 0.01;
/// has come this often,
const FEWEST_OCCASIONS: u64 = 3;
/// and is spread over this long, or over half of a shorter history.
const SPREAD: Duration = Duration::from_secs(30 * 60);
/// Timeouts that go on for longer, or end in a restart, are a hang. No timeout would mend that.
const LONGEST_STALL: Duration = Duration::from_secs(120);
/// So many timeouts, and nothing else, are a pattern too.
const FEWEST_TIMEOUTS: u64 = 6;
const MAX_VERSIONS: usize = 4;
const MAX_STARTS: usize = 64;
const SIGKILLED: i32 = 137;

/// When something happened first and last.
#[derive(Clone, Copy, Default)]
struct Span(Option<(Timestamp, Timestamp)>);

impl Span {
    fn include(&mut self, at: Timestamp) {
        self.0 = Some(self.0.map_or((at, at), |(first, last)| (first.min(at), last.max(at))));
    }

    fn seconds(self) -> f64 {
        self.0.map_or(0.0, |(first, last)| (last - first).as_secs_f64())
    }
}

#[derive(Default)]
struct ProbeHistory {
    /// For a probe that hides its verdict, `successes` are all answers.
    tally: Tally,
    /// Those of the answers that the kubelet's Events count as failures.
    rejected: u64,
    is_shared: bool,
    seen: Span,
    /// Answers that came close to the timeout, and runs of timeouts that passed by themselves.
    occasions: u64,
    slow: Span,
}

/// The pods of one container that have the same probes.
struct Version {
    specs: Vec<Probe>,
    /// In the order of `specs`.
    probes: Vec<ProbeHistory>,
    newest: (Option<Timestamp>, Packed<Pod>),
    /// By a hash of the instance's ID.
    starts: BTreeMap<u64, Duration>,
}

pub struct Probes {
    filter: Filter,
    containers: HashMap<Subject, Vec<Version>>,
    /// Since when a probe has been timing out, by a hash of the instance's ID and the probe's kind.
    stalls: HashMap<(u64, i32), Timestamp>,
    /// A start that its probe cuts short is never timed, so only its incident tells of it.
    slow_starts: HashMap<Subject, Incident>,
    explained: HashMap<Subject, Explained>,
    latest: super::latest::Latest<Subject>,
    rejections: Rejections,
    omitted: u64,
}

impl View for Probes {
    type Row = ContainerRow;

    fn new(filter: Filter, _now: Timestamp) -> Self {
        let (containers, stalls, slow_starts, explained, latest, rejections) = Default::default();
        Self { filter, containers, stalls, slow_starts, explained, latest, rejections, omitted: 0 }
    }

    fn needs(&self) -> Needs {
        Needs { incidents: Some(narrowed(&self.filter, &[])), states: &[] }
    }

    fn observe_incident(&mut self, incident: &Incident) {
        if let Some(subject) = incident.subject.as_ref().filter(|_| Explained::by(incident))
            && self.explained.len() < MAX_FOLLOWED
        {
            self.explained.entry(subject.clone()).or_default().add(incident);
        }
        if incident.failed_between(self.filter.since, self.filter.until) {
            self.latest.add(incident.subject.clone().unwrap_or_default(), incident);
        }
        let is_slow_start =
            incident.cause.as_ref().is_some_and(|it| it.code == Code::SlowStart.as_str());
        let Incident { subject: Some(subject), cause, fix, pods, last_seen, .. } = incident.clone()
        else {
            return;
        };
        if is_slow_start && self.slow_starts.get(&subject).is_none_or(|it| it.last_seen < last_seen)
        {
            self.slow_starts
                .insert(subject, Incident { cause, fix, pods, last_seen, ..Default::default() });
        }
    }

    fn events(&self) -> Option<Filter> {
        Some(narrowed(
            &self.filter,
            &["summary", "dial", "recovery", "exec_failure", "kubernetes_event"],
        ))
    }

    fn observe(&mut self, event: &Event) {
        let (Some(pod), Some(spec)) = (&event.pod, event.container_spec()) else { return };
        if spec.probes.is_empty() || event.call_target().is_some() {
            return;
        }
        if matches!(&event.detail, Some(Detail::KubernetesEvent(said)) if !is_rejection(said, pod, spec))
        {
            return;
        }
        let subject = subject::of_container(pod, &spec.name);
        if self.containers.len() >= MAX_FOLLOWED && !self.containers.contains_key(&subject) {
            self.omitted += 1;
            return;
        }
        let explained = self.explained.get(&subject);
        let is_explained =
            |from, to| explained.is_some_and(|explained| explained.touches(from, to));
        let version = version_of(self.containers.entry(subject).or_default(), pod, spec);
        let (at, instance) = (event.at(), fnv1a(&event.container_id));
        match &event.detail {
            Some(Detail::Summary(summary)) => version.add_summary(summary, instance, at),
            Some(Detail::KubernetesEvent(said)) => {
                let added = self.rejections.added_by(event, said, self.filter.since);
                for (_, history) in version.histories(&[said.probe], at) {
                    history.rejected += added;
                }
            }
            Some(Detail::Dial(dial)) if has_failed(dial) => {
                for (spec, history) in version.histories(&dial.probes, at) {
                    history.tally.add_failures(dial);
                    if is_slow(dial) && self.stalls.len() < MAX_FOLLOWED {
                        let began = dial.first_time.unwrap_or(at);
                        self.stalls.entry((instance, spec.kind)).or_insert(began);
                    }
                }
            }
            // Failures of a startup probe are ordinary, until they are enough to end the container.
            Some(Detail::Dial(dial)) if dial.expected() == Expectation::Starting => {
                for (spec, history) in version.histories(&dial.probes, at) {
                    if spec.kind() == ProbeKind::Startup
                        && dial.consecutive == spec.failure_threshold
                    {
                        history.tally.failures += u64::from(dial.consecutive);
                    }
                }
            }
            Some(Detail::Recovery(Recovery { dial: Some(dial), .. })) => {
                for (spec, history) in version.histories(&dial.probes, at) {
                    let began = self.stalls.remove(&(instance, spec.kind));
                    let is_stall = |began| at - began <= LONGEST_STALL && !is_explained(began, at);
                    history.was_slow(began.is_some_and(is_stall).into(), at);
                }
            }
            // The runtime kills an exec probe at its timeout. Summaries count it among the failures.
            Some(Detail::ExecFailure(failure)) if failure.exit_code == SIGKILLED => {
                let all = version.specs.iter().zip(&mut version.probes);
                for (spec, history) in all.filter(|(spec, _)| spec.protocol() == Protocol::Exec) {
                    if failure.elapsed >= Some(close_to_timeout(spec)) {
                        history.tally.timeouts += 1;
                        self.stalls.entry((instance, spec.kind)).or_insert(at);
                    }
                }
            }
            _ => {}
        }
        // An exec probe has no event for its recovery, so a summary of its successes stands in.
        if let Some(Detail::Summary(summary)) = &event.detail {
            for counts in summary.dials.iter().filter(|it| it.successes > it.failures) {
                for (spec, history) in version.histories(&counts.probes, at) {
                    if spec.protocol() == Protocol::Exec {
                        let stalled = self.stalls.remove(&(instance, spec.kind));
                        let stalled = stalled.filter(|began| !is_explained(*began, at));
                        history.was_slow(stalled.map_or(0, |_| counts.failures.into()), at);
                    }
                }
            }
        }
    }

    fn finish(self) -> (Vec<ContainerRow>, u64) {
        let row = |(subject, versions): (Subject, Vec<Version>)| {
            let slow_start = self.slow_starts.get(&subject);
            let incident_id = self.explained.get(&subject).map(Explained::latest_id);
            let newest = versions.into_iter().max_by_key(|version| version.newest.0)?;
            let latest_incident = self.latest.id(&subject);
            Some(ContainerRow { latest_incident, ..newest.row(subject, slow_start, incident_id)? })
        };
        let mut rows: Vec<_> = self.containers.into_iter().filter_map(row).collect();
        rows.sort_by_cached_key(|row| {
            let Subject { namespace, name, container, .. } =
                row.subject.clone().unwrap_or_default();
            let failures = row.probes.iter().map(|probe| probe.failures).max();
            (row.advice.is_empty(), Reverse(failures), namespace, name, container)
        });
        (rows, self.omitted)
    }

    fn namespace(row: &ContainerRow) -> &str {
        row.subject.as_ref().map_or("", |subject| &subject.namespace)
    }
}

fn has_failed(dial: &Dial) -> bool {
    dial.expected() == Expectation::Unspecified && dial.outcome() != Outcome::BodyStalled
}

fn close_to_timeout(probe: &Probe) -> Duration {
    Duration::from_millis((f64::from(probe.timeout_seconds) * CLOSE * 1e3) as i64)
}

fn version_of<'a>(versions: &'a mut Vec<Version>, pod: &Pod, spec: &Container) -> &'a mut Version {
    let at = versions.iter().position(|it| it.specs == spec.probes).unwrap_or_else(|| {
        versions.sort_by_key(|version| Reverse(version.newest.0));
        versions.truncate(MAX_VERSIONS - 1);
        versions.push(Version {
            specs: spec.probes.clone(),
            probes: spec.probes.iter().map(|_| ProbeHistory::default()).collect(),
            newest: (pod.created, Packed::new(pod)),
            starts: BTreeMap::new(),
        });
        versions.len() - 1
    });
    let version = &mut versions[at];
    if pod.created > version.newest.0 {
        version.newest = (pod.created, Packed::new(pod));
    }
    version
}

impl ProbeHistory {
    fn was_slow(&mut self, times: u64, at: Timestamp) {
        if times > 0 {
            self.occasions += times;
            self.slow.include(at);
        }
    }

    fn is_often_slow(&self) -> bool {
        self.occasions >= FEWEST_OCCASIONS
            && self.occasions as f64
                >= SLOW_SHARE * (self.tally.successes + self.tally.timeouts) as f64
            && self.slow.seconds() >= SPREAD.as_secs_f64().min(self.seen.seconds() / 2.0)
    }

    fn always_times_out(&self) -> bool {
        let Tally { successes, failures, timeouts, .. } = self.tally;
        successes == 0 && timeouts >= FEWEST_TIMEOUTS && timeouts * 2 > failures
    }
}

impl Version {
    /// Those of these kinds, each noted as seen at this time.
    fn histories(
        &mut self,
        kinds: &[i32],
        at: Timestamp,
    ) -> impl Iterator<Item = (&Probe, &mut ProbeHistory)> {
        let all = self.specs.iter().zip(&mut self.probes);
        all.filter(|(spec, _)| kinds.contains(&spec.kind)).map(move |(spec, history)| {
            history.is_shared |= kinds.len() > 1;
            history.seen.include(at);
            (spec, history)
        })
    }

    fn add_summary(&mut self, summary: &Summary, instance: u64, at: Timestamp) {
        for counts in &summary.dials {
            for (spec, history) in self.histories(&counts.probes, at) {
                history.tally.add_successes(counts);
                if spec.protocol() == Protocol::Exec {
                    history.tally.failures += u64::from(counts.failures);
                }
                let close = close_to_timeout(spec).as_secs_f64() * 1e6;
                let slow = counts.latencies.iter().filter(|it| f64::from(it.upper_micros) >= close);
                history.was_slow(slow.map(|bucket| u64::from(bucket.count)).sum(), at);
            }
        }
        let took = summary.time_to_listen.filter(|took| *took <= LONGEST_START);
        self.starts.extend(took.map(|took| (instance, took)));
        if self.starts.len() > MAX_STARTS {
            self.starts.pop_first();
        }
    }

    fn row(
        self,
        subject: Subject,
        slow_start: Option<&Incident>,
        incident_id: Option<&str>,
    ) -> Option<ContainerRow> {
        let pod = self.newest.1.unpack();
        let container = pod.container(&subject.container)?;
        let mut starts: Vec<_> = self.starts.values().copied().collect();
        starts.sort_by_key(|took| Reverse(*took));
        let start_time = starts.get(1).or(starts.first()).copied();
        let killer = container.probe(ProbeKind::Startup).or(container.probe(ProbeKind::Liveness));

        let worded = |(summary, advice): (String, Advice)| (summary, Fix::from(advice));
        let latency = |index: usize| {
            let is_explained = incident_id.is_some() && self.probes[index].always_times_out();
            self.latency_advice(&pod, container, index).filter(|_| !is_explained)
        };
        let latency = (0..self.specs.len()).filter_map(latency).map(worded);
        let start = start_time
            .zip(killer)
            .and_then(|(took, probe)| fixes::start_near_budget(&pod, container, probe, took))
            .map(worded);
        let cut_short = slow_start.filter(|incident| incident.pods.contains(&pod.name));
        let start =
            cut_short.and_then(|it| Some((it.cause.clone()?.summary, it.fix.clone()?))).or(start);
        let found = latency.map(|it| (WarningCode::ProbeNearTimeout, it));
        let mut advice: Vec<Warning> = Vec::new();
        for (code, (summary, fix)) in
            found.chain(start.map(|it| (WarningCode::StartNearBudget, it)))
        {
            // One patch mends every probe that asks the same of the same port.
            if advice.iter().all(|known| known.fix.as_ref() != Some(&fix)) {
                let subject = Some(subject.clone());
                advice.push(Warning { subject, code: code.to_string(), summary, fix: Some(fix) });
            }
        }
        let probe = |(spec, history): (&Probe, &ProbeHistory)| ProbeRow {
            probe: Some(spec.clone()),
            verdicts_hidden: spec.hides_verdict(),
            successes: if spec.hides_verdict() { 0 } else { history.tally.successes },
            answers: if spec.hides_verdict() { history.tally.successes } else { 0 },
            failures: history.tally.failures.max(history.tally.timeouts) + history.rejected,
            timeouts: history.tally.timeouts,
            latency: history.tally.latency(spec.timeout_seconds),
            shared: history.is_shared,
        };
        Some(ContainerRow {
            subject: Some(subject),
            probes: self.specs.iter().zip(&self.probes).map(probe).collect(),
            starts: starts.len() as u32,
            start_time,
            start_budget: killer.map(|it| Duration::from_secs(spec::budget_seconds(it).into())),
            advice,
            latest_incident: String::new(),
            incident_id: incident_id
                .filter(|_| self.probes.iter().any(|history| history.tally.timeouts > 0))
                .unwrap_or_default()
                .into(),
        })
    }

    fn latency_advice(
        &self,
        pod: &Pod,
        container: &Container,
        index: usize,
    ) -> Option<(String, Advice)> {
        let (spec, history) = (&self.specs[index], &self.probes[index]);
        let (kind, seconds) = (spec.kind().word(), spec.timeout_seconds);
        let Tally { successes, timeouts, .. } = history.tally;
        if !history.is_often_slow() && !history.always_times_out() {
            return None;
        }
        // A longer timeout does not mend a probe that mostly gets an answer which fails it.
        if history.rejected * 2 > successes {
            return None;
        }
        // What a probe cuts off, one that asks the same and waits longer has measured.
        let patient = self.specs.iter().zip(&self.probes).filter(|(other, history)| {
            (other.port, &other.path) == (spec.port, &spec.path)
                && other.timeout_seconds > seconds
                && history.tally.successes > history.tally.timeouts
        });
        let measured =
            patient.filter_map(|(_, history)| history.tally.latencies.quantile(0.9)).max();
        let own = history.tally.latency(seconds)?.p99?;
        let fix = fixes::allow_latency(pod, container, spec, own.max(measured.unwrap_or_default()));
        let total = successes + timeouts;
        Some(match (timeouts, measured) {
            (0, _) => (
                format!("The {kind} probe answers in {own} at p99 against a {seconds} s timeout."),
                fix,
            ),
            (_, None) if successes == 0 => (
                format!(
                    "The {kind} probe connects, and has never had its answer within {seconds} s."
                ),
                fixes::risking(
                    "No answer was seen at all: if the program hangs, this will not help.",
                    fix,
                ),
            ),
            (_, None) => (
                format!(
                    "The {kind} probe ran into its {seconds} s timeout {timeouts} times in {total}, spread over its history, and was answered in between."
                ),
                fixes::risking("How long the late answers take is not known.", fix),
            ),
            (_, Some(measured)) => (
                format!(
                    "The {kind} probe ran into its {seconds} s timeout {timeouts} times in {total}. Another probe of the same path gets its answer in {measured}."
                ),
                fix,
            ),
        })
    }
}
