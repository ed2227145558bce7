//! With no aggregator: reads from the API server what a question needs, and diagnoses that.
//!
//! [`plan`] says what to list next, given what [`reader`] has so far. Nothing is ever written.

mod logs;
mod plan;
mod present;
mod reader;
mod services;

use anyhow::{Context, Result, bail};
use probelight_diagnosis::cause::Code;
use probelight_facts::cluster::Resource;
use probelight_proto::{Timestamp, v1::Incident};
use probelight_report::story::Parts as _;

use self::{
    plan::Plan,
    present::{GAP_ID, NO_HISTORY},
    reader::{Query, Reader},
};
pub use self::{present::Present, services::Services};
use super::recording::{Recording, Taken};
use crate::{
    args::Flags,
    cluster::Cluster,
    output::{HINT, Output},
    target::Target,
    unseen::{Reason, Unseen},
};

type Test = Box<dyn Fn(&str) -> bool + Send + Sync>;

/// What a question is about. With nothing set it is about all that is wrong.
#[derive(Default)]
pub struct Wanted {
    /// One with no namespace is in the context's, unless `is_anywhere`.
    pub targets: Vec<Target>,
    /// With no -n, it is about every namespace.
    pub is_anywhere: bool,
    /// Errors of calls to webhooks that the user was given.
    pub errors: Vec<String>,
    /// Whether the user quotes an Event with these words.
    pub quotes: Option<Test>,
    /// An aggregator was asked first, so the agent is installed and had nothing to add.
    pub follows_aggregator: bool,
}

pub(super) async fn take(
    cluster: &Cluster,
    wanted: Wanted,
    flags: &Flags,
    output: Output,
) -> Result<Recording> {
    let named = flags.one_namespace().context("no aggregator answers")?;
    let home = named.clone().unwrap_or_else(|| cluster.context_namespace().into());
    let place = if flags.all_namespaces || wanted.is_anywhere {
        named.unwrap_or_default()
    } else {
        home.clone()
    };
    let (mut plan, mut reader) = read(cluster, &wanted, &home, &place).await?;
    let mut logs = logs::read(cluster, &plan, &reader).await;
    if logs.were_overtaken {
        (plan, reader) = read(cluster, &wanted, &home, &place).await?;
        logs = logs::read(cluster, &plan, &reader).await;
    }
    let unseen = match place.is_empty() || reader.has_object_in(&place) {
        true => None,
        false => Unseen::in_cluster(cluster, &place).await,
    };
    if !reader.has_read_any() && wanted.errors.is_empty() {
        let similar = unseen.and_then(|unseen| unseen.suggestion());
        let hint = similar.unwrap_or("name one that you may read, with -n".into());
        bail!("you may not list pods in namespace {home}{HINT}{hint}");
    }
    let failure = reader.failure();
    let mut blind_spots = vec![NO_HISTORY.to_owned()];
    blind_spots.extend(reader.blind_spots());
    blind_spots.extend(logs.blind_spots);
    let (mut events, now) = (logs.events, Timestamp::now());
    events.iter_mut().for_each(|event| event.time = Some(now));
    events.extend(plan.snapshot(reader).into_events(now));
    events.push(present::gap(now));

    let mut recording = Recording::of(events, now, output)?;
    for incident in &mut recording.incidents {
        incident.blind_spots.retain(|spot| spot != NO_HISTORY);
        incident.blind_spots.extend(blind_spots.iter().cloned());
        if !wanted.errors.is_empty() && !incident.webhooks.is_empty() {
            incident.blind_spots.push("The pasted error is taken to be from just now.".into());
        }
        let more = agent_would_add(incident).filter(|_| !wanted.follows_aggregator);
        incident.blind_spots.extend(more.map(|it| format!("The agent would add {it}.")));
        incident.event_ids.retain(|id| id != GAP_ID);
        incident.event_ids.push(GAP_ID.into());
    }
    let taken = Taken { cluster: cluster.clone(), blind_spots, failure, unseen };
    if recording.incidents.iter().all(|incident| incident.closed.is_some()) {
        taken.expect_whole()?;
    } else if let Some(failure) = &taken.failure {
        output.warn(&format!("more may be wrong than is shown: {failure}"));
    }
    recording.taken = Some(taken);
    Ok(recording)
}

impl Taken {
    /// Goes before any answer which says that nothing is wrong.
    pub fn expect_whole(&self) -> Result<()> {
        match (&self.failure, &self.unseen) {
            (None, _) => Ok(()),
            (Some(_), Some(unseen)) if unseen.reason != Reason::NotKnown => {
                Err(unseen.clone().into())
            }
            (Some(failure), _) => bail!("cannot tell whether anything is wrong: {failure}"),
        }
    }
}

/// Reads what the question names in a place, or else all of that place.
async fn read<'a>(
    cluster: &'a Cluster,
    wanted: &Wanted,
    home: &str,
    place: &str,
) -> Result<(Plan, Reader<'a>)> {
    let mut reader = Reader::new(cluster, home.into());
    let mut plan = Plan::new(&wanted.targets, &wanted.errors, place);
    plan.carry_out(&mut reader).await?;

    // An error that names nothing may be the words of an Event, which names its pod.
    if let Some(quotes) = wanted.quotes.as_ref().filter(|_| plan.has_found_nothing(&reader)) {
        reader.read([Query::all(Resource::Events, place).fields("type=Warning")]).await?;
        plan.targets.extend(reader.keep_quoted_events(quotes));
        plan.carry_out(&mut reader).await?;
    }
    if plan.has_found_nothing(&reader) {
        plan.whole = Some(place.into());
        plan.carry_out(&mut reader).await?;
    }
    Ok((plan, reader))
}

fn agent_would_add(incident: &Incident) -> Option<&'static str> {
    let subject = incident.subject();
    Some(match Code::parse(&incident.cause().code)? {
        Code::NodeNotReady => "whether the node is down or only its kubelet, and since when",
        Code::InitStalled => "the address that the init container fails to reach",
        Code::AppExited => "the system call, DNS look-up or connection that fails before each exit",
        Code::OomKilled => "which process the kernel killed",
        _ if !subject.container.is_empty() => {
            "each probe as it went over the wire, what the pod listens on, what it waits for, and who ended it"
        }
        _ if matches!(&*subject.kind, "Service" | "Webhook") => {
            "each call as it went over the wire, the certificate that is served, and how many requests failed"
        }
        _ => return None,
    })
}
