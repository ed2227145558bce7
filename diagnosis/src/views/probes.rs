//! How each probe fares against its settings, and the settings that its history supports.

use std::{cmp::Reverse, collections::HashMap};

use probelight_facts::Matcher;
use prost::Message as _;

use super::{
    MAX_FOLLOWED, Needs, Sums, Tally, View,
    explained::Explained,
    latest::Latest,
    narrowed, overhang,
    probe_sums::{ContainerSums, ProbeSums, Span, Version},
};
use crate::prelude::*;

/// Slowness is a pattern once it is this large a share of the probes,
const SLOW_SHARE: f64 = 0.01;
/// has come this often,
const FEWEST_OCCASIONS: u64 = 3;
/// and is spread over this long, or over half of a shorter history.
const SPREAD: Duration = Duration::from_secs(30 * 60);
/// So many timeouts, and nothing else, are a pattern too.
const FEWEST_TIMEOUTS: u64 = 6;

/// One probe in the window.
struct ProbeHistory {
    tally: Tally,
    rejected: u64,
    is_shared: bool,
    seen: Span,
    /// Answers that came close to the timeout, and runs of timeouts that passed by themselves.
    occasions: u64,
    slow: Span,
}

/// The newest version of a container, in the window.
struct History {
    specs: Vec<Probe>,
    /// In the order of `specs`.
    probes: Vec<ProbeHistory>,
    pod: Pod,
    /// The slowest first.
    starts: Vec<Duration>,
}

#[derive(Default)]
pub struct Probes {
    filter: Filter,
    sums: Sums,
    /// A start that its probe cuts short is never timed, so only its incident tells of it.
    slow_starts: HashMap<Subject, Incident>,
    explained: HashMap<Subject, Explained>,
    latest: Latest<Subject>,
    inexact_until: Option<Timestamp>,
}

impl Probes {
    /// Takes sums in place of the next events. It keeps those of the workloads that pass.
    pub fn add(&mut self, mut sums: Sums, matcher: &Matcher) {
        sums.keep_containers(matcher);
        self.sums.add(sums);
    }
}

impl View for Probes {
    type Row = ContainerRow;

    fn new(filter: Filter, _now: Timestamp) -> Self {
        Self { filter, ..Self::default() }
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
        if let Some(subject) = incident.subject.as_ref().filter(|_| is_slow_start)
            && self.slow_starts.get(subject).is_none_or(|it| it.last_seen < incident.last_seen)
        {
            self.slow_starts.insert(subject.clone(), super::brief(incident));
        }
    }

    fn events(&self) -> Option<Filter> {
        Some(narrowed(&self.filter, &Sums::KINDS))
    }

    fn observe(&mut self, event: &Event) {
        self.inexact_until = self.inexact_until.max(overhang(event, &self.filter));
        self.sums.observe_probes(event);
    }

    fn finish(self) -> (Vec<ContainerRow>, Omissions) {
        let row = |ContainerSums { subject, versions }| {
            let (slow_start, explained) =
                (self.slow_starts.get(&subject), self.explained.get(&subject));
            let newest = versions.into_iter().max_by_key(|version| version.created)?;
            let latest_incident = self.latest.id(&subject);
            let history = History::new(newest, self.filter.since, explained)?;
            let row = history.row(subject, slow_start, explained.map(Explained::latest_id))?;
            Some(ContainerRow { latest_incident, ..row })
        };
        let mut rows: Vec<_> = self.sums.containers.into_values().filter_map(row).collect();
        rows.sort_by_cached_key(|row| {
            let Subject { namespace, name, container, .. } =
                row.subject.clone().unwrap_or_default();
            let failures = row.probes.iter().map(|probe| probe.failures).max();
            (row.advice.is_empty(), Reverse(failures), namespace, name, container)
        });
        (rows, Omissions { rows: 0, events: self.sums.omitted, inexact_until: self.inexact_until })
    }

    fn namespace(row: &ContainerRow) -> &str {
        row.subject.as_ref().map_or("", |subject| &subject.namespace)
    }
}

impl ProbeHistory {
    fn new(sums: ProbeSums, since: Option<Timestamp>, explained: Option<&Explained>) -> Self {
        let ProbeSums { tally, rejections, is_shared, seen, slow_answers, mut slow, stalls } = sums;
        let is_explained = |from, to| explained.is_some_and(|it| it.touches(from, to));
        let stalls = stalls.unexplained(is_explained).inspect(|(at, _)| slow.include(*at));
        let occasions = slow_answers + stalls.map(|(_, count)| count).sum::<f64>().round() as u64;
        Self { tally, rejected: rejections.count(since), is_shared, seen, occasions, slow }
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

impl History {
    fn new(
        version: Version,
        since: Option<Timestamp>,
        explained: Option<&Explained>,
    ) -> Option<Self> {
        let Version { specs, probes, pod, starts, .. } = version;
        let probes = probes.into_iter().map(|it| ProbeHistory::new(it, since, explained)).collect();
        let mut starts: Vec<_> = starts.into_values().collect();
        starts.sort_by_key(|took| Reverse(*took));
        Some(Self { specs, probes, pod: Pod::decode(pod).ok()?, starts })
    }

    fn row(
        self,
        subject: Subject,
        slow_start: Option<&Incident>,
        incident_id: Option<&str>,
    ) -> Option<ContainerRow> {
        let (pod, starts) = (&self.pod, &self.starts);
        let container = pod.container(&subject.container)?;
        let start_time = starts.get(1).or(starts.first()).copied();
        let killer = container.probe(ProbeKind::Startup).or(container.probe(ProbeKind::Liveness));

        let worded = |(summary, advice): (String, Advice)| (summary, Fix::from(advice));
        let latency = |index: usize| {
            let is_explained = incident_id.is_some() && self.probes[index].always_times_out();
            self.latency_advice(pod, container, index).filter(|_| !is_explained)
        };
        let latency = (0..self.specs.len()).filter_map(latency).map(worded);
        let start = start_time
            .zip(killer)
            .and_then(|(took, probe)| fixes::start_near_budget(pod, container, probe, took))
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
