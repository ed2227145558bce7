//! The cells of `top`, `probes` and `webhooks`, shared by the terminal and the page. None is escaped yet.

use probelight_proto::{Duration, v1::*};

use crate::words;

/// A certificate with fewer days left is marked.
const FEW_DAYS: i32 = 14;
const NOT_KNOWN: &str = "not known";

/// A row of a view, as one or more lines of a table.
pub trait Row {
    /// The headings.
    const COLUMNS: &[&str];
    /// What an empty table means.
    const NONE: &str;

    /// Its lines.
    fn lines(&self) -> Vec<Line>;

    /// What to change.
    fn advice(&self) -> &[Warning] {
        &[]
    }

    /// Where its failures are explained, in a sentence.
    fn pointer(&self) -> Option<String> {
        None
    }
}

/// One line of a table.
pub struct Line {
    /// One for each heading.
    pub cells: Vec<String>,
    /// The headings of the cells that need attention.
    pub marked: Vec<&'static str>,
}

impl Line {
    /// Marks the cells under those headings that come with `true`.
    pub fn new<const N: usize>(cells: Vec<String>, marks: [(&'static str, bool); N]) -> Self {
        Self { cells, marked: marks.into_iter().filter(|it| it.1).map(|it| it.0).collect() }
    }
}

fn span(span: Option<Duration>) -> String {
    span.map(|span| span.to_string()).unwrap_or_default()
}

fn seconds(seconds: u32) -> String {
    if seconds == 0 { String::new() } else { format!("{seconds} s") }
}

/// A star marks a count that others have too.
fn shared(count: u64, is_shared: bool) -> String {
    format!("{count}{}", if is_shared { "*" } else { "" })
}

impl Row for WorkloadRow {
    const COLUMNS: &[&str] =
        &["NAMESPACE", "WORKLOAD", "RESTARTS", "UNREADY", "TIMES", "PODS", "WHY", "INCIDENT"];
    const NONE: &str = "Nothing restarted or was unready";

    fn lines(&self) -> Vec<Line> {
        let workload = self.workload.clone().unwrap_or_default();
        let cause = |it: &CauseCount| {
            let name = [&*it.code, &it.reason].join("/").trim_end_matches('/').to_owned();
            if it.incidents > 1 { format!("{name} ({} incidents)", it.incidents) } else { name }
        };
        let cells = vec![
            workload.namespace,
            words::kind_and_name(&workload.kind, &workload.name),
            self.restarts.to_string(),
            self.unready.filter(|it| *it > Duration::ZERO).map(words::span).unwrap_or_default(),
            self.times_unready.to_string(),
            self.pods.to_string(),
            words::list(&self.causes.iter().map(cause).collect::<Vec<_>>(), 3),
            self.causes.first().map(|cause| cause.worst_incident.clone()).unwrap_or_default(),
        ];
        vec![Line::new(cells, [("RESTARTS", self.restarts > 0)])]
    }
}

impl Row for ContainerRow {
    const COLUMNS: &[&str] = &[
        "NAMESPACE",
        "WORKLOAD",
        "CONTAINER",
        "PROBE",
        "PASSED",
        "FAILED",
        "TIMED-OUT",
        "P50",
        "P99",
        "TIMEOUT",
        "START",
        "BUDGET",
        "INCIDENT",
    ];
    const NONE: &str = "No agent has counted a probe";

    fn lines(&self) -> Vec<Line> {
        let subject = self.subject.clone().unwrap_or_default();
        let kinds = || self.probes.iter().filter_map(|row| Some(row.probe.as_ref()?.kind()));
        let has_startup = kinds().any(|kind| kind == ProbeKind::Startup);
        let advises = |code: &str| self.advice.iter().any(|advice| advice.code == code);
        let line = |row: &ProbeRow| {
            let (probe, latency) =
                (row.probe.clone().unwrap_or_default(), row.latency.unwrap_or_default());
            let guards_start =
                probe.kind() == if has_startup { ProbeKind::Startup } else { ProbeKind::Liveness };
            let timeout = Duration::from_secs(probe.timeout_seconds.into());
            let quantile = |it: Option<Duration>| match it {
                Some(it) if it >= timeout && row.timeouts > 0 => {
                    format!(">{}", seconds(probe.timeout_seconds))
                }
                it => span(it),
            };
            let is_uncounted =
                probe.protocol() == Protocol::Exec && row.successes + row.failures == 0;
            let (passed, failed) = match (row.verdicts_hidden || is_uncounted, row.failures) {
                (false, failures) => (shared(row.successes, row.shared), failures.to_string()),
                (true, 0) => (NOT_KNOWN.into(), NOT_KNOWN.into()),
                (true, failures) => (NOT_KNOWN.into(), format!("{failures} or more")),
            };
            let cells = vec![
                subject.namespace.clone(),
                words::kind_and_name(&subject.kind, &subject.name),
                subject.container.clone(),
                probe.kind().word().into(),
                passed,
                failed,
                row.timeouts.to_string(),
                quantile(latency.p50),
                quantile(latency.p99),
                seconds(probe.timeout_seconds),
                span(self.start_time.filter(|_| guards_start)),
                span(self.start_budget.filter(|_| guards_start)),
                self.latest_incident.clone(),
            ];
            let is_slow = advises("probe-near-timeout")
                && latency.p99.is_some_and(|p99| p99 + p99 >= timeout);
            Line::new(
                cells,
                [
                    ("FAILED", row.failures > 0),
                    ("P99", is_slow),
                    ("START", advises("start-near-budget")),
                ],
            )
        };
        self.probes.iter().map(line).collect()
    }

    fn advice(&self) -> &[Warning] {
        &self.advice
    }

    fn pointer(&self) -> Option<String> {
        let (place, id) = (words::subject(self.subject.as_ref()?), &self.incident_id);
        (!id.is_empty())
            .then(|| format!("Incident {id} explains timeouts of {place}: probelight why {id}"))
    }
}

impl Row for WebhookRow {
    const COLUMNS: &[&str] = &[
        "HOOK",
        "KIND",
        "BACKEND",
        "READY",
        "ON-FAILURE",
        "CALLS",
        "ERRORS",
        "P50",
        "P99",
        "TIMEOUT",
        "CERT-DAYS",
        "INCIDENT",
    ];
    const NONE: &str = "There is no webhook or aggregated API";

    fn lines(&self) -> Vec<Line> {
        let (hook, latency) =
            (self.hook.clone().unwrap_or_default(), self.latency.unwrap_or_default());
        let kind = match hook.kind() {
            HookKind::Validating => "validating",
            HookKind::Mutating => "mutating",
            HookKind::Conversion => "conversion",
            HookKind::ApiService => "apiservice",
            HookKind::Unspecified => "",
        };
        let backend =
            |it: &ObjectRef| format!("{}:{}", words::qualified(&it.namespace, &it.name), hook.port);
        let cells = vec![
            hook.name.clone(),
            kind.into(),
            hook.service.as_ref().map_or(hook.url.clone(), backend),
            self.ready_replicas
                .map(|ready| format!("{ready}/{}", self.replicas))
                .unwrap_or_default(),
            if hook.fails_open { "Ignore" } else { "Fail" }.into(),
            shared(self.calls, self.shared),
            self.errors.to_string(),
            span(latency.p50),
            span(latency.p99),
            seconds(hook.timeout_seconds),
            match self.certificate_days_left {
                Some(..0) => "expired".into(),
                days => days.map(|days| days.to_string()).unwrap_or_default(),
            },
            self.latest_incident.clone(),
        ];
        let half = Duration::from_millis(i64::from(hook.timeout_seconds) * 500);
        let marks = [
            ("READY", self.ready_replicas == Some(0)),
            ("ERRORS", self.errors > 0),
            ("P99", hook.timeout_seconds > 0 && latency.p99 >= Some(half)),
            ("CERT-DAYS", self.certificate_days_left.is_some_and(|days| days < FEW_DAYS)),
        ];
        vec![Line::new(cells, marks)]
    }
}

/// What to say under a table, a sentence each.
pub fn footnotes(lines: &[Line], omitted: Omissions) -> Vec<String> {
    let has_star = lines.iter().flat_map(|line| &line.cells).any(|cell| cell.ends_with('*'));
    let has_unknown = lines.iter().flat_map(|line| &line.cells).any(|cell| cell == NOT_KNOWN);
    let notes = [
        has_unknown.then(|| {
            "Not known: the status of an HTTPS or gRPC probe is not on the wire, and an exec probe is recognised only once it repeats.".into()
        }),
        has_star
            .then(|| "* These are alike on the wire, so each line has the numbers of all.".into()),
        (omitted.rows > 0).then(|| {
            format!("{} left out: name a namespace.", words::count(omitted.rows, "more row"))
        }),
        (omitted.events > 0).then(|| {
            format!(
                "{} not counted, as there are too many pods: name a namespace.",
                words::count(omitted.events, "event")
            )
        }),
        omitted.inexact_until.map(|until| {
            format!(
                "Counts from before {} are not exact, as the store was short of space.",
                words::date_time(until)
            )
        }),
    ];
    notes.into_iter().flatten().collect()
}
