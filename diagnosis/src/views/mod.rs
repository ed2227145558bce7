//! Sums of a window of the history: `top`, `probes` and `webhooks`. The aggregator feeds them from
//! its store, and the CLI from an export.

mod explained;
mod latest;
mod probes;
mod rejections;
#[cfg(test)]
mod tests;
mod top;
mod webhooks;

use probelight_proto::Histogram;

pub use self::{probes::Probes, top::Top, webhooks::Webhooks};
use crate::prelude::*;

const MAX_ROWS: usize = 1_000;
/// How many pods, containers or backends one view follows. Events about others are counted as omitted.
const MAX_FOLLOWED: usize = 300_000;

/// What a view reads, in this order.
#[derive(Default)]
pub struct Needs {
    /// The latest event about each object whose `state_name` begins with one of these.
    pub states: &'static [&'static str],
    /// The incidents that pass this.
    pub incidents: Option<Filter>,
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

    /// Every row, the worst first, and how many events were not counted.
    fn finish(self) -> (Vec<Self::Row>, u64);

    /// The namespace whose readers may see a row; empty if it belongs to none.
    fn namespace(row: &Self::Row) -> &str;
}

/// Cuts a view's rows to the limit.
pub fn limit<Row>(mut rows: Vec<Row>, events: u64) -> (Vec<Row>, Option<Omissions>) {
    let omitted = Omissions { rows: rows.len().saturating_sub(MAX_ROWS) as u64, events };
    rows.truncate(MAX_ROWS);
    (rows, Some(omitted).filter(|omitted| *omitted != Omissions::default()))
}

/// The parts of a request's filter that views heed, for events of these kinds.
fn narrowed(filter: &Filter, kinds: &[&str]) -> Filter {
    let Filter { namespaces, subjects, selector, since, until, .. } = filter.clone();
    let kinds = kinds.iter().map(|kind| kind.to_string()).collect();
    Filter { namespaces, subjects, selector, since, until, kinds, ..Default::default() }
}

/// How the dials of one probe, or to one backend, went.
#[derive(Clone, Default)]
struct Tally {
    latencies: Histogram,
    successes: u64,
    failures: u64,
    timeouts: u64,
}

impl Tally {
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
