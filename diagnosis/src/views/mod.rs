//! Sums of a window of the history: `top`, `probes` and `webhooks`. The CLI feeds them the events
//! of an export. The aggregator feeds them [`Sums`] and [`Trouble`]s that it made as the events came.

mod explained;
mod latest;
mod probe_sums;
mod probes;
mod rejections;
mod stalls;
mod sums;
#[cfg(test)]
mod tests;
mod top;
mod troubles;
mod webhooks;

use probelight_proto::Histogram;

pub use self::{
    probes::Probes,
    sums::Sums,
    top::Top,
    troubles::{PodChange, PodTrack, Trouble},
    webhooks::Webhooks,
};
use crate::prelude::*;

const MAX_ROWS: usize = 1_000;
/// How many pods, containers or backends one view follows. Events about others are counted as omitted.
const MAX_FOLLOWED: usize = 300_000;
/// How many instances, or Events, are followed for one probe.
const MAX_PER_PROBE: usize = 4_096;

/// What a view reads, in this order.
#[derive(Default)]
pub struct Needs {
    /// The latest event about each object whose `state_name` begins with one of these.
    pub states: &'static [&'static str],
    /// The incidents that pass this. Their [`brief`] is enough.
    pub incidents: Option<Filter>,
}

/// What the views read of an incident.
pub fn brief(incident: &Incident) -> Incident {
    let Cause { code, reason, summary, .. } = incident.cause.clone().unwrap_or_default();
    let is_slow_start = code == Code::SlowStart.as_str();
    let is_of_node = incident.subject.as_ref().is_some_and(|subject| subject.kind == "Node");
    let summary = if is_slow_start { summary } else { String::new() };
    let impact = |impact: &Impact| Impact {
        restarts: impact.restarts,
        periods: impact.periods.clone(),
        ..Default::default()
    };
    Incident {
        id: incident.id.clone(),
        subject: incident.subject.clone(),
        cause: Some(Cause { code, reason, summary, ..Default::default() }),
        caused_by: incident.caused_by.clone(),
        merged_into: incident.merged_into.clone(),
        in_storm: incident.in_storm,
        withdrawn: incident.withdrawn,
        opened: incident.opened,
        last_seen: incident.last_seen,
        closed: incident.closed,
        ending: incident.ending.clone(),
        impact: incident.impact.as_ref().map(impact),
        fix: incident.fix.as_ref().filter(|_| is_slow_start).cloned(),
        pods: if is_slow_start || is_of_node { incident.pods.clone() } else { Vec::new() },
        webhooks: incident.webhooks.clone(),
        api_services: incident.api_services.clone(),
        ..Default::default()
    }
}

/// Folds events into rows.
pub trait View: Send {
    type Row: Send;

    fn new(filter: Filter, now: Timestamp) -> Self;

    fn needs(&self) -> Needs {
        Needs::default()
    }

    /// The events to observe once the states have been, if any.
    fn events(&self) -> Option<Filter>;

    /// Takes each event once, and those about one object in order.
    fn observe(&mut self, event: &Event);

    fn observe_incident(&mut self, _incident: &Incident) {}

    /// Every row, the worst first, and what was not counted.
    fn finish(self) -> (Vec<Self::Row>, Omissions);

    /// The namespace whose readers may see a row; empty if it belongs to none.
    fn namespace(row: &Self::Row) -> &str;
}

/// Cuts a view's rows to the limit.
pub fn limit<Row>(mut rows: Vec<Row>, omitted: Omissions) -> (Vec<Row>, Option<Omissions>) {
    let omitted = Omissions { rows: rows.len().saturating_sub(MAX_ROWS) as u64, ..omitted };
    rows.truncate(MAX_ROWS);
    (rows, Some(omitted).filter(|omitted| *omitted != Omissions::default()))
}

/// The parts of a request's filter that views heed, for events of these kinds.
fn narrowed(filter: &Filter, kinds: &[&str]) -> Filter {
    let Filter { namespaces, subjects, selector, since, until, .. } = filter.clone();
    let kinds = kinds.iter().map(|kind| kind.to_string()).collect();
    Filter { namespaces, subjects, selector, since, until, kinds, ..Default::default() }
}

/// The end of a merged summary that counts successes from outside the window.
fn overhang(event: &Event, window: &Filter) -> Option<Timestamp> {
    let is_merged = matches!(event.detail, Some(Detail::Summary(Summary { merged: 1.., .. })));
    let juts_out = window.since > Some(probelight_facts::began(event))
        || window.until.is_some_and(|until| until < event.at());
    event.time.filter(|_| is_merged && juts_out)
}

/// How the dials of one probe, or to one backend, went.
#[derive(Clone, PartialEq, prost::Message)]
struct Tally {
    #[prost(message, required, tag = "1")]
    latencies: Histogram,
    #[prost(uint64, tag = "2")]
    successes: u64,
    #[prost(uint64, tag = "3")]
    failures: u64,
    #[prost(uint64, tag = "4")]
    timeouts: u64,
}

impl Tally {
    fn add(&mut self, other: &Self) {
        self.latencies.merge_with(&other.latencies);
        self.successes += other.successes;
        self.failures += other.failures;
        self.timeouts += other.timeouts;
    }

    fn add_successes(&mut self, counts: &DialCounts) {
        self.successes += u64::from(counts.successes);
        self.latencies.merge(&counts.latencies);
    }

    fn add_failures(&mut self, dial: &Dial) {
        let count = u64::from(dial.count.max(1));
        self.failures += count;
        self.timeouts += if is_slow(dial) { count } else { 0 };
    }

    /// The histogram holds only successes, so the timeouts are ranked above them all.
    fn quantile(&self, quantile: f64, timeout: Duration) -> Option<Duration> {
        let answered = self.latencies.count() as f64;
        let rank = ((answered + self.timeouts as f64) * quantile).ceil();
        if rank > answered {
            return Some(timeout);
        }
        let latency = self.latencies.quantile((rank - 0.5) / answered)?;
        Some(if timeout > Duration::ZERO { latency.min(timeout) } else { latency })
    }

    fn latency(&self, timeout_seconds: u32) -> Option<Latency> {
        let [p50, p99] =
            [0.5, 0.99].map(|at| self.quantile(at, Duration::from_secs(timeout_seconds.into())));
        p50.map(|_| Latency { p50, p99 })
    }
}

/// A connection that is never made says nothing of how long an answer takes.
fn is_slow(dial: &Dial) -> bool {
    dial.outcome() == Outcome::Timeout && dial.stage() != Stage::Connect
}
