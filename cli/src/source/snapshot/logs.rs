//! The last log lines of the containers in trouble, through the API server.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap},
};

use futures::{StreamExt as _, stream};
use kube::api::LogParams;
use probelight_facts::{
    cluster::{Object, Resource, id, objects::PodFacts, selects},
    log_line,
};
use probelight_proto::{
    Duration, Timestamp,
    v1::{Event, LogTail, ObjectRef, event::Detail},
};

use super::{plan::Plan, reader::Reader};
use crate::cluster::{ApiError, Cluster, timed_lines};

const MAX_LOGS: usize = 60;
/// The pods of one workload mostly say the same.
const MAX_PER_CONTAINER: usize = 2;
const AT_ONCE: usize = 20;
const SECOND: Duration = Duration::from_secs(1);

/// The log of one instance of a container.
struct Log<'a> {
    of: &'a PodFacts,
    container: &'a str,
    container_id: &'a str,
    started: Option<Timestamp>,
    /// Absent while it runs.
    finished: Option<Timestamp>,
    /// The Service that it serves a failing hook behind.
    service: Option<ObjectRef>,
    /// It holds something else up, though it may be ready.
    is_suspect: bool,
}

#[derive(Default)]
pub(super) struct Logs {
    /// They have no time yet.
    pub(super) events: Vec<Event>,
    /// What was not read, a sentence each.
    pub(super) blind_spots: BTreeSet<String>,
    /// A container has restarted since its pod was read, and its log is gone.
    pub(super) were_overtaken: bool,
}

pub(super) async fn read(cluster: &Cluster, plan: &Plan, reader: &Reader<'_>) -> Logs {
    let mut logs: Vec<_> = plan.troubled(reader).flat_map(of_troubled).collect();
    for key in plan.failing_services(reader) {
        let Some(Object::Service(service)) = reader.get(Resource::Services, &key) else { continue };
        let backends = reader.pods().filter(|it| {
            it.state.ready
                && it.pod.namespace == key.namespace
                && selects(&service.selector, &it.pod.labels)
        });
        logs.extend(
            backends.flat_map(running).map(|log| Log { service: service.service.clone(), ..log }),
        );
    }
    logs.extend(plan.hanging(reader).flat_map(running).map(|log| Log { is_suspect: true, ..log }));
    logs.sort_by_key(|log| Reverse(log.finished));
    let mut taken = HashMap::<_, usize>::new();
    logs.retain(|log| {
        let count =
            taken.entry((&log.of.pod.owner, log.container, log.finished.is_some())).or_default();
        *count += 1;
        *count <= MAX_PER_CONTAINER
    });
    let mut all = Logs::default();
    if logs.len() > MAX_LOGS {
        all.blind_spots.insert(format!(
            "Only {MAX_LOGS} of {} logs were read: ask about one workload.",
            logs.len()
        ));
    }
    let reads = logs.iter().take(MAX_LOGS).map(|log| log.read(cluster));
    for read in stream::iter(reads).buffered(AT_ONCE).collect::<Vec<_>>().await {
        all.were_overtaken |= matches!(read, Ok(None));
        let why = match read {
            Ok(Some(event)) => {
                all.events.push(event);
                continue;
            }
            Ok(None) => "Of the logs that were asked for, the kubelet had removed one.",
            Err(ApiError::Forbidden(_)) => "You may not read pods/log.",
            Err(_) => "A log could not be read from its node's kubelet.",
        };
        all.blind_spots.insert(why.into());
    }
    all
}

fn running(of: &PodFacts) -> impl Iterator<Item = Log<'_>> {
    of.state.containers.iter().filter(|it| it.running).map(move |it| Log {
        of,
        container: &it.name,
        container_id: &it.container_id,
        started: it.start_time,
        finished: None,
        service: None,
        is_suspect: false,
    })
}

fn of_troubled(of: &PodFacts) -> Vec<Log<'_>> {
    let last_ends = of.ended.chunk_by(|a, b| a.container == b.container).filter_map(<[_]>::last);
    let failed = last_ends.filter(|it| {
        (it.termination.restarts || it.termination.exit_code != 0)
            && it.termination.start_time.is_some()
    });
    let ended = failed.map(|it| Log {
        of,
        container: &it.container,
        container_id: &it.container_id,
        started: it.termination.start_time,
        finished: it.finished,
        service: None,
        is_suspect: false,
    });
    let is_unready =
        |log: &Log| of.state.containers.iter().any(|it| it.name == log.container && !it.ready);
    ended.chain(running(of).filter(is_unready)).collect()
}

impl Log<'_> {
    /// `None` if the log is gone.
    async fn read(&self, cluster: &Cluster) -> Result<Option<Event>, ApiError> {
        let Some(lines) = self.lines(cluster).await? else { return Ok(None) };
        let pod = &self.of.pod;
        let recent_since =
            self.finished.map_or(Timestamp::now() - Duration::from_secs(60), |end| {
                end - Duration::from_secs(15)
            });
        let tail = LogTail {
            recent: lines.iter().filter(|(time, _)| *time >= recent_since).count() as u32,
            lines: lines.into_iter().map(|(_, line)| line).collect(),
            service: self.service.clone(),
            is_suspect: self.is_suspect,
            ..Default::default()
        };
        Ok(Some(Event {
            id: id(["log", &pod.uid, self.container_id]),
            node: pod.node.clone(),
            pod: Some(pod.clone()),
            container: self.container.into(),
            container_id: self.container_id.into(),
            detail: Some(Detail::LogTail(tail)),
            ..Default::default()
        }))
    }

    /// The kubelet has only "current" and "previous", and may have restarted the container meanwhile. So
    /// the times of the lines decide whose they are.
    async fn lines(&self, cluster: &Cluster) -> Result<Option<Vec<(Timestamp, String)>>, ApiError> {
        let previous =
            self.of.state.containers.iter().all(|it| it.container_id != self.container_id);
        let parameters = LogParams {
            container: Some(self.container.into()),
            previous,
            timestamps: true,
            tail_lines: Some(30),
            limit_bytes: Some(1 << 20),
            ..Default::default()
        };
        let text = cluster.log(&self.of.pod, &parameters).await?;
        let timed = timed_lines(&text);
        // The runtime may write the last lines a moment after the exit.
        let is_own = |time: Timestamp| {
            self.started.is_none_or(|start| start - SECOND <= time)
                && self.finished.is_none_or(|end| time <= end + SECOND + SECOND)
        };
        let own: Vec<_> = timed.filter(|(time, _)| is_own(*time)).collect();
        let is_gone = own.is_empty() && !text.is_empty();
        let written = own.into_iter().filter(|(_, line)| !line.trim().is_empty());
        Ok((!is_gone).then(|| {
            written.map(|(time, line)| (time, self.of.secrets.scrub(&log_line(line)))).collect()
        }))
    }
}
