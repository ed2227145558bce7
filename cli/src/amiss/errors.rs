//! The errors that repeat in the recent log, when they began, and what changed then.

use futures::future::join_all;
use kube::api::LogParams;
use probelight_diagnosis::repeated_errors::{self, RepeatedError};
use probelight_facts::{cluster::objects::PodFacts, log_line};
use probelight_proto::{
    Duration, Timestamp,
    evidence::ORDINARY_START,
    v1::{ContainerState, Event},
};
use probelight_report::words;

use super::{report::Report, rollout};
use crate::{
    cluster::{ApiError, Cluster, timed_lines},
    source::Present,
};

/// The pods of one workload mostly say the same.
const MOST_PODS: usize = 3;
const MOST_LOGS: usize = 8;
const LAST_LINES: i64 = 2_000;
const LAST_BYTES: i64 = 2 << 20;
const FIRST_BYTES: i64 = 128 << 10;
/// An error that has not come for this long is over.
const LATELY: Duration = Duration::from_secs(5 * 60);

struct Found<'a> {
    error: RepeatedError,
    of: &'a PodFacts,
    container: &'a ContainerState,
    /// `error.first` is its first line, and not only the first that was read.
    knows_start: bool,
}

pub(super) async fn find(cluster: &Cluster, present: &Present, seen: &[Event]) -> Report {
    let pods =
        present.pods.iter().filter(|facts| facts.pod.terminating_since.is_none()).take(MOST_PODS);
    let running = pods
        .flat_map(|of| of.state.containers.iter().filter(|it| it.running).map(move |it| (of, it)));
    let reads =
        running.take(MOST_LOGS).map(|(of, container)| read(cluster, of, container, present.time));
    let (mut report, mut all) = (Report::default(), Vec::<Found>::new());
    for read in join_all(reads).await {
        match read {
            Ok(found) => {
                let is_new = |new: &Found| {
                    all.iter().all(|known| {
                        !repeated_errors::are_alike(&known.error.line, &new.error.line)
                    })
                };
                let new: Vec<_> = found.into_iter().filter(is_new).collect();
                all.extend(new);
            }
            Err(error) => report.add(Report::failed("Its log", &error)),
        }
    }
    let change = if all.is_empty() { None } else { rollout::latest(cluster, present, seen).await };
    for Found { error, of, container, knows_start } in all.into_iter().take(3) {
        let (name, pod, first) = (&container.name, &of.pod.name, words::clock(error.first));
        let after_start = error.first - container.start_time.unwrap_or(error.first);
        let began = match knows_start {
            true => {
                format!("first at {first} (UTC), {} after it started", words::span(after_start))
            }
            false => format!("since {first} (UTC) or earlier"),
        };
        let last = words::span(present.time - error.last);
        let mut lines = vec![
            of.secrets.scrub(&log_line(&error.line)),
            format!(
                "Container \"{name}\" of pod {pod} logged that at least {} times: {began}, and last {last} ago.",
                error.count
            ),
        ];
        let is_of_rollout =
            present.workload.as_ref().and_then(|own| own.is_template_of(&of.pod)) == Some(true);
        if let Some(change) = change
            .as_ref()
            .filter(|change| is_of_rollout && knows_start && change.at <= error.first)
        {
            let since = words::span(error.first - change.at);
            lines.push(match error.first <= change.at + ORDINARY_START + ORDINARY_START {
                true => format!(
                    "In this pod they began with its rollout: {since} earlier, {}.",
                    change.words
                ),
                false => format!("Its latest rollout was {since} earlier: {}.", change.words),
            });
        }
        report.note("Errors", lines);
    }
    report
}

async fn read<'a>(
    cluster: &Cluster,
    of: &'a PodFacts,
    container: &'a ContainerState,
    now: Timestamp,
) -> Result<Vec<Found<'a>>, ApiError> {
    let whole = LogParams {
        container: Some(container.name.clone()),
        timestamps: true,
        ..Default::default()
    };
    let end =
        LogParams { tail_lines: Some(LAST_LINES), limit_bytes: Some(LAST_BYTES), ..whole.clone() };
    let end = cluster.log(&of.pod, &end).await?;
    let mut errors = repeated_errors::find(timed_lines(&end));
    // Those of a start that has succeeded since are no news, as when a database came up later.
    errors.retain(|error| {
        let usual_pause =
            Duration::from_secs((error.last - error.first).seconds / error.count as i64 + 1);
        let overdue = Duration::from_secs(usual_pause.seconds * 10).max(ORDINARY_START.half());
        error.last + overdue.min(LATELY) >= now
    });
    let is_cut = !errors.is_empty() && end.lines().count() as i64 >= LAST_LINES;
    let start = match is_cut {
        true => {
            cluster.log(&of.pod, &LogParams { limit_bytes: Some(FIRST_BYTES), ..whole }).await?
        }
        false => end,
    };
    // The kubelet serves only the newest file of a log that it has rotated.
    let begins_at = timed_lines(&start).next().map(|(at, _)| at);
    let is_from_start = begins_at
        .zip(container.start_time)
        .is_some_and(|(at, started)| at <= started + ORDINARY_START);
    let found = |error: RepeatedError| {
        let first =
            timed_lines(&start).find(|(_, line)| repeated_errors::are_alike(line, &error.line));
        let knows_start = first.is_some() && is_from_start;
        let error = RepeatedError { first: first.map_or(error.first, |(at, _)| at), ..error };
        Found { error, of, container, knows_start }
    };
    Ok(errors.into_iter().map(found).collect())
}
