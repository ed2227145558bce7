//! What is counted of one container's probes.

use std::collections::BTreeMap;

use probelight_proto::evidence::LONGEST_START;
use prost::{Message as _, bytes::Bytes};

use super::{
    Tally, is_slow,
    rejections::{Rejections, is_rejection},
    stalls::Stalls,
};
use crate::{hash::fnv1a, prelude::*, spec::CLOSE};

const MAX_VERSIONS: usize = 4;
const MAX_STARTS: usize = 64;
const SIGKILLED: i32 = 137;

/// When something happened first and last.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(super) struct Span {
    #[prost(message, optional, tag = "1")]
    first: Option<Timestamp>,
    #[prost(message, optional, tag = "2")]
    last: Option<Timestamp>,
}

impl Span {
    pub(super) fn include(&mut self, at: Timestamp) {
        self.first = Some(self.first.map_or(at, |first| first.min(at)));
        self.last = self.last.max(Some(at));
    }

    fn add(&mut self, other: Self) {
        other.first.into_iter().chain(other.last).for_each(|at| self.include(at));
    }

    pub(super) fn seconds(self) -> f64 {
        self.first.zip(self.last).map_or(0.0, |(first, last)| (last - first).as_secs_f64())
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct ProbeSums {
    /// For a probe that hides its verdict, `successes` are all answers.
    #[prost(message, required, tag = "1")]
    pub(super) tally: Tally,
    /// Those of the answers that the kubelet's Events count as failures.
    #[prost(message, required, tag = "2")]
    pub(super) rejections: Rejections,
    #[prost(bool, tag = "3")]
    pub(super) is_shared: bool,
    #[prost(message, required, tag = "4")]
    pub(super) seen: Span,
    /// Answers that came close to the timeout, and when.
    #[prost(uint64, tag = "5")]
    pub(super) slow_answers: u64,
    #[prost(message, required, tag = "6")]
    pub(super) slow: Span,
    #[prost(message, required, tag = "7")]
    pub(super) stalls: Stalls,
}

impl ProbeSums {
    fn add(&mut self, later: Self) {
        self.tally.add(&later.tally);
        self.rejections.add(later.rejections);
        self.is_shared |= later.is_shared;
        self.seen.add(later.seen);
        self.slow_answers += later.slow_answers;
        self.slow.add(later.slow);
        self.stalls.add(later.stalls);
    }
}

/// The pods of one container that have the same probes.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Version {
    #[prost(message, repeated, tag = "1")]
    pub(super) specs: Vec<Probe>,
    /// In the order of `specs`.
    #[prost(message, repeated, tag = "2")]
    pub(super) probes: Vec<ProbeSums>,
    /// The newest of the pods, encoded, and when it was made.
    #[prost(bytes = "bytes", tag = "3")]
    pub(super) pod: Bytes,
    #[prost(message, optional, tag = "4")]
    pub(super) created: Option<Timestamp>,
    /// By a hash of the instance's ID.
    #[prost(btree_map = "fixed64, message", tag = "5")]
    pub(super) starts: BTreeMap<u64, Duration>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct ContainerSums {
    #[prost(message, required, tag = "1")]
    pub(super) subject: Subject,
    #[prost(message, repeated, tag = "2")]
    pub(super) versions: Vec<Version>,
}

impl ContainerSums {
    /// The container of whose probes an event tells.
    pub(super) fn probed(event: &Event) -> Option<(&Pod, &Container)> {
        let (pod, spec) = (event.pod.as_ref()?, event.container_spec()?);
        let counts = match event.detail.as_ref()? {
            Detail::KubernetesEvent(said) => is_rejection(said, pod, spec),
            Detail::Summary(_) | Detail::Dial(_) | Detail::Recovery(_) | Detail::ExecFailure(_) => {
                event.call_target().is_none()
            }
            _ => false,
        };
        (counts && !spec.probes.is_empty()).then_some((pod, spec))
    }

    pub(super) fn observe(&mut self, event: &Event, pod: &Pod, spec: &Container) {
        if self.versions.is_empty() {
            self.subject = subject::of_container(pod, &spec.name);
        }
        let version = self.version(&spec.probes);
        if version.is_older_than(pod.created) {
            (version.pod, version.created) = (pod.encode_to_vec().into(), pod.created);
        }
        version.observe(event, pod);
    }

    pub(super) fn add(&mut self, later: Self) {
        self.subject = later.subject;
        for later in later.versions {
            let version = self.version(&later.specs);
            if version.is_older_than(later.created) {
                (version.pod, version.created) = (later.pod, later.created);
            }
            version.probes.iter_mut().zip(later.probes).for_each(|(sums, later)| sums.add(later));
            later.starts.into_iter().for_each(|(instance, took)| version.add_start(instance, took));
        }
    }

    fn version(&mut self, specs: &[Probe]) -> &mut Version {
        let versions = &mut self.versions;
        let at = versions.iter().position(|it| it.specs == specs).unwrap_or_else(|| {
            let oldest = (0..versions.len()).min_by_key(|&at| versions[at].created);
            if let Some(oldest) = oldest.filter(|_| versions.len() >= MAX_VERSIONS) {
                versions.remove(oldest);
            }
            let probes = vec![ProbeSums::default(); specs.len()];
            versions.reserve_exact(1);
            versions.push(Version { specs: specs.into(), probes, ..Default::default() });
            versions.len() - 1
        });
        &mut versions[at]
    }
}

impl Version {
    fn is_older_than(&self, created: Option<Timestamp>) -> bool {
        self.pod.is_empty() || self.created < created
    }

    fn observe(&mut self, event: &Event, pod: &Pod) {
        let (at, instance) = (event.at(), || fnv1a(&event.container_id));
        match &event.detail {
            Some(Detail::Summary(summary)) => self.add_summary(event, summary, instance()),
            Some(Detail::KubernetesEvent(said)) => {
                self.of_kinds(&[said.probe], at)
                    .for_each(|(_, it)| it.rejections.observe(pod, said));
            }
            Some(Detail::Dial(dial)) if has_failed(dial) => {
                for (_, sums) in self.of_kinds(&dial.probes, at) {
                    sums.tally.add_failures(dial);
                    if is_slow(dial) {
                        sums.stalls.begin(instance(), dial.first_time.unwrap_or(at));
                    }
                }
            }
            // Failures of a startup probe are ordinary, until they are enough to end the container.
            Some(Detail::Dial(dial)) if dial.expected() == Expectation::Starting => {
                for (spec, sums) in self.of_kinds(&dial.probes, at) {
                    if spec.kind() == ProbeKind::Startup
                        && dial.consecutive == spec.failure_threshold
                    {
                        sums.tally.failures += u64::from(dial.consecutive);
                    }
                }
            }
            Some(Detail::Recovery(Recovery { dial: Some(dial), .. })) => {
                for (_, sums) in self.of_kinds(&dial.probes, at) {
                    sums.stalls.end(instance(), at, None);
                }
            }
            // The runtime kills an exec probe at its timeout. Summaries count it among the failures.
            Some(Detail::ExecFailure(failure)) if failure.exit_code == SIGKILLED => {
                let all = self.specs.iter().zip(&mut self.probes);
                for (spec, sums) in all.filter(|(spec, _)| spec.protocol() == Protocol::Exec) {
                    if failure.elapsed >= Some(close_to_timeout(spec)) {
                        sums.tally.timeouts += 1;
                        sums.stalls.begin(instance(), at);
                    }
                }
            }
            _ => {}
        }
    }

    /// The probes of these kinds, each noted as seen at this time.
    fn of_kinds(
        &mut self,
        kinds: &[i32],
        at: Timestamp,
    ) -> impl Iterator<Item = (&Probe, &mut ProbeSums)> {
        let all = self.specs.iter().zip(&mut self.probes);
        all.filter(|(spec, _)| kinds.contains(&spec.kind)).map(move |(spec, sums)| {
            sums.is_shared |= kinds.len() > 1;
            sums.seen.include(at);
            (spec, sums)
        })
    }

    fn add_summary(&mut self, event: &Event, summary: &Summary, instance: u64) {
        let at = event.at();
        for counts in &summary.dials {
            for (spec, sums) in self.of_kinds(&counts.probes, at) {
                sums.seen.include(probelight_facts::began(event));
                sums.tally.add_successes(counts);
                let close = close_to_timeout(spec).as_secs_f64() * 1e6;
                for slow in counts.latencies.iter().filter(|it| f64::from(it.upper_micros) >= close)
                {
                    sums.slow_answers += u64::from(slow.count);
                    sums.slow.include(at);
                }
                if spec.protocol() == Protocol::Exec {
                    sums.tally.failures += u64::from(counts.failures);
                    // It has no event for its recovery, so a summary of its successes stands in.
                    if counts.successes > counts.failures {
                        sums.stalls.end(instance, at, Some(counts.failures));
                    }
                }
            }
        }
        if let Some(took) = summary.time_to_listen.filter(|took| *took <= LONGEST_START) {
            self.add_start(instance, took);
        }
    }

    fn add_start(&mut self, instance: u64, took: Duration) {
        self.starts.insert(instance, took);
        if self.starts.len() > MAX_STARTS {
            self.starts.pop_first();
        }
    }
}

fn has_failed(dial: &Dial) -> bool {
    dial.expected() == Expectation::Unspecified && dial.outcome() != Outcome::BodyStalled
}

fn close_to_timeout(probe: &Probe) -> Duration {
    Duration::from_millis((f64::from(probe.timeout_seconds) * CLOSE * 1e3) as i64)
}
