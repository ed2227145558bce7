//! The loop between the watches, the recorder and the store.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use kube::Client;
use probelight_facts::cluster::{
    Change, Hosts, Inventory, Key, MAX_OUTLIVED_MUTES, Recorder, Resource, Step, StoredMutes,
    WatchState,
};
use probelight_proto::{Timestamp, ingest::v1::WatchList, v1::ObjectRef};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::interval,
};

use super::{Cluster, hosts::look_up_hosts, watch::watch};
use crate::{
    agents::Agents,
    lock,
    store::{Append, Store, StoreError, Term, patiently},
};

pub(crate) const WATCH_LIST_NOTE: &str = "watch-list";
const WATCHED_NOTE: &str = "watched-until";
/// How often `WATCHED_NOTE` is written. After a crash, the gap may begin this much too early.
const WATCHED_NOTE_INTERVAL: Duration = Duration::from_secs(10);
const MUTES_NOTE: &str = "mutes";
/// `MUTES_NOTE` is written this often even if unchanged, or retention would remove it.
const MUTES_NOTE_INTERVAL: Duration = Duration::from_secs(600);
const HEARTBEAT_CHECK_INTERVAL: Duration = Duration::from_secs(1);
const QUEUED_CHANGES: usize = 1024;

/// Watches the cluster. With a term it also records what it sees and decides what agents watch.
/// It ends only if the store cannot be read, or the term is over.
pub(crate) async fn run(
    (store, cluster, agents): (&Store, &Arc<Cluster>, &Agents),
    client: &Client,
    term: Option<Term>,
) -> Result<Infallible, StoreError> {
    let recorder = restore(store, cluster).await?;
    let (answers_errors, suspects) = Default::default();
    let mut run = Run { store, cluster, agents, term, recorder, answers_errors, suspects };
    let (changes, mut queue) = mpsc::channel(QUEUED_CHANGES);
    let (found_hosts, mut hosts) = watch::channel(Hosts::new());
    let mut tasks = JoinSet::new();
    for resource in Resource::all().filter(|resource| *resource != Resource::Events) {
        tasks.spawn(watch(client, resource, changes.clone()));
    }
    if term.is_some() {
        let (cluster, events) = (cluster.clone(), watch(client, Resource::Events, changes));
        tasks.spawn(look_up_hosts(cluster.clone(), found_hosts));
        tasks.spawn(async move {
            // An Event is joined to its pod or its workload as it arrives.
            cluster
                .tried(&[Resource::Pods, Resource::Deployments, Resource::Jobs, Resource::CronJobs])
                .await;
            events.await;
        });
    }

    let (mut note, mut heartbeats) =
        (interval(WATCHED_NOTE_INTERVAL), interval(HEARTBEAT_CHECK_INTERVAL));
    let (mut batch, mut mutes_note, mut noted_mutes) =
        (Vec::new(), interval(MUTES_NOTE_INTERVAL), None);
    loop {
        tokio::select! {
            _ = queue.recv_many(&mut batch, QUEUED_CHANGES) => {}
            () = cluster.newly_dialled.notified() => {}
            Ok(()) = hosts.changed() => run.recorder.watch_list_is_stale = true,
            _ = note.tick() => run.note_watching().await,
            _ = mutes_note.tick() => noted_mutes = None,
            _ = heartbeats.tick() => {
                run.record_silent_agents();
                run.note_mutes(&mut noted_mutes).await;
            }
        }
        run.record(batch.drain(..));
        let hosts = hosts.borrow().clone();
        run.publish_watch_list(&hosts).await;
        run.store().await?;
    }
}

/// Puts back what was on record, so that events can be enriched while the API server is away.
async fn restore(store: &Store, cluster: &Cluster) -> Result<Recorder, StoreError> {
    let mut recorder = Recorder::new(store.note(WATCHED_NOTE).await?);
    let mut inventory = Inventory::default();
    inventory.mutes = store.note::<StoredMutes>(MUTES_NOTE).await?.unwrap_or_default().into();
    store.each_state("", |name, event| recorder.restore(&mut inventory, name, event)).await?;
    if let Some(list) = store.note::<WatchList>(WATCH_LIST_NOTE).await? {
        for target in list.targets.iter().filter(|target| target.hooks.is_empty()) {
            let service = target.service.as_ref().map(Key::from).unwrap_or_default();
            recorder.services.entry(service).or_default().insert(target.port);
        }
        cluster.set_watch_list(list);
    }
    *cluster.inventory_mut() = inventory;
    cluster.watches.send_replace(recorder.watches.clone());
    Ok(recorder)
}

struct Run<'a> {
    store: &'a Store,
    cluster: &'a Cluster,
    agents: &'a Agents,
    term: Option<Term>,
    recorder: Recorder,
    /// As the watch list last had them.
    answers_errors: BTreeMap<Key, Timestamp>,
    suspects: Vec<ObjectRef>,
}

impl Run<'_> {
    fn record(&mut self, changes: impl Iterator<Item = (Resource, Change)>) {
        let Self { cluster, agents, .. } = *self;
        let clock_offset = &|node: &str| agents.clock_offset(node);
        let mut step =
            Step { inventory: &mut cluster.inventory_mut(), now: Timestamp::now(), clock_offset };
        for (resource, change) in changes {
            self.recorder.apply(&mut step, resource, change);
        }
        for (service, port) in cluster.take_dialled() {
            self.recorder.follow(&mut step, service, port);
        }
        cluster.watches.send_if_modified(|before| {
            let mut changed = false;
            for (resource, now) in &self.recorder.watches {
                if before.get(resource) != Some(now) {
                    log(*resource, before.get(resource), now);
                    changed = true;
                }
            }
            before.clone_from(&self.recorder.watches);
            changed
        });
    }

    /// Kubernetes takes most of a minute to notice a dead node, which meanwhile looks like a firewall.
    fn record_silent_agents(&mut self) {
        let (cluster, agents, now) = (self.cluster, self.agents, Timestamp::now());
        agents.forget_departed(now);
        let silent = agents.silent(now);
        if silent == self.recorder.silent_agents {
            return;
        }
        let clock_offset = &|node: &str| agents.clock_offset(node);
        let mut step = Step { inventory: &mut cluster.inventory_mut(), now, clock_offset };
        self.recorder.set_silent_agents(&mut step, silent);
    }

    async fn store(&mut self) -> Result<(), StoreError> {
        let (events, forget) = self.recorder.journal.take();
        let append = Append { term: self.term, events, forget, ..Default::default() };
        if self.term.is_none() || append.events.is_empty() && append.forget.is_empty() {
            return Ok(());
        }
        // The watches wait meanwhile, and list again if they must.
        patiently(|| self.store.append(append.clone())).await
    }

    async fn publish_watch_list(&mut self, hosts: &Hosts) {
        let now = lock(&self.cluster.answers_errors).values().cloned().collect();
        let before = std::mem::replace(&mut self.answers_errors, now);
        self.recorder.watch_list_is_stale |= before != self.answers_errors;
        let suspects = lock(&self.cluster.suspects).clone();
        let before = std::mem::replace(&mut self.suspects, suspects);
        self.recorder.watch_list_is_stale |= before != self.suspects;
        let mut needed =
            Resource::HOOKS.into_iter().chain([Resource::Services, Resource::EndpointSlices]);
        let is_whole = needed.all(|resource| self.recorder.is_settled(resource));
        if self.term.is_none()
            || !is_whole
            || !std::mem::take(&mut self.recorder.watch_list_is_stale)
        {
            return;
        }
        let cluster = &self.cluster;
        let (mut list, left_out) = cluster.inventory().watch_list(&self.recorder.services, hosts);
        list.suspects.clone_from(&self.suspects);
        for target in &mut list.targets {
            target.errors_since =
                target.service.as_ref().and_then(|it| self.answers_errors.get(&it.into()).copied());
        }
        let too_many =
            format!("{left_out} webhook backends are not traced: agents take 1,000 or 4 MiB.");
        cluster.set_blind_spot("watch list", (left_out > 0).then_some(too_many));
        if cluster.set_watch_list(list.clone()) {
            // The store reports its own failures, and the next change writes the note again.
            drop(self.store.write_note(WATCH_LIST_NOTE, &list).await);
        }
    }

    /// Stores the mutes, unless `noted` is their revision.
    async fn note_mutes(&self, noted: &mut Option<u64>) {
        let (revision, stored, forgotten) = {
            let inventory = self.cluster.inventory();
            let mutes = &inventory.mutes;
            if self.term.is_none() || *noted == Some(mutes.revision()) {
                return;
            }
            (mutes.revision(), mutes.to_stored(), mutes.forgotten())
        };
        let too_many = format!(
            "{forgotten} mutes of deleted objects ended early: the latest {MAX_OUTLIVED_MUTES} are kept."
        );
        self.cluster.set_blind_spot("mutes", (forgotten > 0).then_some(too_many));
        // The store reports its own failures, and the next call tries again.
        *noted = self.store.write_note(MUTES_NOTE, &stored).await.ok().map(|()| revision);
    }

    async fn note_watching(&mut self) {
        if self.term.is_some() && self.recorder.is_current(Resource::Pods) {
            drop(self.store.write_note(WATCHED_NOTE, &Timestamp::now()).await);
        }
    }
}

fn log(resource: Resource, before: Option<&WatchState>, now: &WatchState) {
    let name = resource.plural();
    match (before, now) {
        (Some(WatchState::Down(_)), WatchState::Down(_)) | (_, WatchState::Starting) => {}
        (Some(WatchState::Starting), WatchState::Up) if resource != Resource::Pods => {}
        (_, WatchState::Up) => tracing::info!("watching {name}"),
        (_, WatchState::Down(cause)) => tracing::warn!("cannot watch {name}: {cause}"),
        (_, WatchState::Forbidden) => tracing::warn!("not allowed to list and watch {name}"),
    }
}
