//! People who use probelight during the storm.

use std::{
    collections::{BTreeSet, HashMap},
    convert::Infallible,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, ensure};
use probelight_proto::v1::{Feed, Filter, Incident, SubscribeRequest, subscribe_response::Item};
use probelight_rig::aggregator::Rig;
use tokio::time::{interval, sleep};

use super::cluster::{self, BYSTANDERS};
use crate::figures::{Samples, row};

/// Far enough apart that the crashes never make a storm of their own.
const CRASH_INTERVAL: Duration = Duration::from_secs(2);
const QUERY_PAUSE: Duration = Duration::from_millis(100);
/// Each command, and words that its answer must have.
type Queries = &'static [(&'static str, &'static str)];
pub const LOOKUPS: Queries = &[
    ("incidents -A", "packets-dropped"),
    ("why", "packets-dropped"),
    ("why deploy/app-7 -n team-0", "packets-dropped"),
    ("why pod/app-7-5d9c8b7f6-360 -n team-0", "packets-dropped"),
];
pub const VIEWS: Queries = &[
    ("top -A", "Nothing restarted"),
    ("top -n team-0", "Nothing restarted"),
    ("probes -A", "deployment/app-"),
    ("probes -n team-0", "deployment/app-7"),
    ("webhooks -A", "There is no webhook"),
];

/// Follows the incidents, while other workloads crash now and then.
#[derive(Default)]
pub struct Follower {
    /// When each crash that has no incident yet was sent.
    undiagnosed: HashMap<String, Instant>,
    delays: Samples,
    /// The storm's incidents that were ever shown by themselves.
    unmerged: BTreeSet<String>,
}

impl Follower {
    pub async fn follow(&mut self, rig: &Rig) -> Result<Infallible> {
        let request =
            SubscribeRequest { feed: Feed::Incidents.into(), follow: true, ..Default::default() };
        let mut feed = rig.admin().await.subscribe(request).await?.into_inner();
        let (uplink, mut crashes, mut count) =
            (rig.uplink("bystander"), interval(CRASH_INTERVAL), 0);
        loop {
            tokio::select! {
                _ = crashes.tick() => {
                    count += 1;
                    let workload = format!("crasher-{count}");
                    uplink.send(cluster::crash(&workload));
                    self.undiagnosed.insert(workload, Instant::now());
                }
                response = feed.message() => {
                    if let Some(Item::Incident(incident)) = response?.context("the feed ended")?.item {
                        self.hear(incident);
                    }
                }
            }
        }
    }

    fn hear(&mut self, incident: Incident) {
        let subject = incident.subject.unwrap_or_default();
        if let Some(sent) = self.undiagnosed.remove(&subject.name) {
            self.delays.add_millis(sent.elapsed());
        } else if subject.namespace != BYSTANDERS && incident.merged_into.is_empty() {
            self.unmerged.insert(incident.id);
        }
    }

    pub fn report(mut self) {
        // One that still waits has taken at least this long.
        self.undiagnosed.values().for_each(|sent| self.delays.add_millis(sent.elapsed()));
        row("from another workload's crash to its cause", self.delays.tail());
        row("incidents that a follower saw unmerged", self.unmerged.len());
    }
}

/// The storm's incidents that stand by themselves now.
pub async fn standing_incidents(rig: &Rig) -> Result<Vec<Incident>> {
    let filter = Some(Filter { unmerged_only: true, ..Default::default() });
    let request = SubscribeRequest { feed: Feed::Incidents.into(), filter, ..Default::default() };
    let (mut feed, mut incidents) =
        (rig.admin().await.subscribe(request).await?.into_inner(), Vec::new());
    while let Some(Item::Incident(incident)) = feed.message().await?.and_then(|it| it.item) {
        incidents.push(incident);
    }
    incidents.retain(|it| it.subject.as_ref().is_some_and(|it| it.namespace != BYSTANDERS));
    Ok(incidents)
}

/// Runs the real CLI again and again, and times each run from its start to its end.
pub struct Asker(Vec<(&'static str, &'static str, Samples)>);

impl Asker {
    pub fn new(queries: Queries) -> Self {
        Self(queries.iter().map(|(query, words)| (*query, *words, Samples::default())).collect())
    }

    pub async fn ask(&mut self, rig: &Rig) -> Result<Infallible> {
        loop {
            for (query, words, times) in &mut self.0 {
                sleep(QUERY_PAUSE).await;
                let mut command = Command::new(probelight_rig::program("probelight"));
                command.args(query.split(' ')).arg(format!("--server=http://{}", rig.admin));
                // On a thread of its own, so that the time is not that of a busy generator's loop.
                let timed = move || (Instant::now(), command.output(), Instant::now());
                let (asked, output, answered) = tokio::task::spawn_blocking(timed).await?;
                times.add_millis(answered - asked);
                let output = output?;
                let answer =
                    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
                ensure!(answer.contains(*words), "`probelight {query}` said: {answer}");
            }
        }
    }

    pub fn report(&self) {
        self.0.iter().for_each(|(query, _, times)| row(query, times.tail()));
    }
}
