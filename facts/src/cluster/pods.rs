//! Every pod in the cluster, and those lately deleted, by UID, name and address.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque},
    sync::Arc,
};

use crate::{Dictionary, ProbeSecrets};
use probelight_proto::{
    Duration, Timestamp,
    v1::{Event, ObjectRef, Pod, PodState, ProbeKind, event::Detail},
};
use prost::Message as _;

use super::objects::Key;

/// Late events may still name a deleted pod, or its address.
const KEEP_DELETED: Duration = Duration::from_secs(3600);
const MAX_DELETED: usize = 20_000;

pub(super) struct PodRecord {
    /// Its latest `PodState` event, encoded and then compressed against that of a replica.
    latest: Box<[u8]>,
    dictionary: Dictionary,
    /// Absent until the API server has shown the pod to this process.
    pub(super) secrets: Option<ProbeSecrets>,
    /// The latest few container instances, oldest first.
    pub(super) instances: Vec<Instance>,
    /// When it was deleted or ran to its end, and so gave up its address.
    pub(super) released: Option<Timestamp>,
    is_deleted: bool,
    /// Which listing last showed it.
    pub(super) listing: u64,
}

pub(super) struct Instance {
    pub(super) container: String,
    pub(super) id: String,
    pub(super) started: Option<Timestamp>,
    pub(super) finished: Option<Timestamp>,
}

impl PodRecord {
    pub(super) fn latest(&self) -> Event {
        Event::decode(&*self.dictionary.decompress(&self.latest)).unwrap_or_default()
    }

    pub(super) fn pod(&self) -> Pod {
        self.latest().pod.unwrap_or_default()
    }

    pub(super) fn is_deleted(&self) -> bool {
        self.is_deleted
    }
}

/// Pods that no selector can tell apart.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Group {
    pub(super) owner: Key,
    pub(super) owner_kind: String,
    pub(super) labels: BTreeMap<String, String>,
    pub(super) has_readiness_probe: bool,
    pub(super) is_terminating: bool,
    is_ready: bool,
}

/// The pods of one group that have not ended.
struct Members {
    count: usize,
    /// Made from the first of them.
    dictionary: Dictionary,
}

/// Shared by the indexes: there may be 150,000.
type Uid = Arc<str>;

/// What one pod may keep from another.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Used {
    Claim(String),
    HostPort(u32),
}

fn used_by(state: &PodState) -> impl Iterator<Item = Used> {
    let ports = state.host_ports.iter().copied().map(Used::HostPort);
    state.claims.iter().cloned().map(Used::Claim).chain(ports)
}

fn path(namespace: &str, name: &str) -> Box<str> {
    [namespace, "/", name].concat().into()
}

#[derive(Default)]
pub(super) struct Pods {
    by_uid: HashMap<Uid, Box<PodRecord>>,
    by_name: HashMap<Box<str>, Uid>,
    by_address: HashMap<Box<str>, Vec<Uid>>,
    groups: BTreeMap<Group, Members>,
    /// By workload: its pods that exist and are not ready.
    unready: HashMap<ObjectRef, BTreeSet<Uid>>,
    /// The pods that use something, and have a node. The key is its namespace and it.
    users: BTreeSet<(String, Used, Uid)>,
    /// Every event asks for these. They are so few that the answer stays in the CPU's cache.
    changed_by_admission: HashSet<Uid>,
    deleted: VecDeque<(Timestamp, String)>,
}

pub(super) fn state_of(event: &Event) -> Option<&PodState> {
    if let Some(Detail::PodState(state)) = &event.detail { Some(state) } else { None }
}

impl Pods {
    pub(super) fn get(&self, uid: &str) -> Option<&PodRecord> {
        self.by_uid.get(uid).map(Box::as_ref)
    }

    pub(super) fn get_mut(&mut self, uid: &str) -> Option<&mut PodRecord> {
        self.by_uid.get_mut(uid).map(Box::as_mut)
    }

    /// The pod, if admission changed it.
    pub(super) fn changed_by_admission(&self, uid: &str) -> Option<Pod> {
        Some(self.get(self.changed_by_admission.get(uid)?)?.pod())
    }

    /// The latest pod of this name.
    pub(super) fn named(&self, namespace: &str, name: &str) -> Option<&PodRecord> {
        self.get(self.by_name.get(&path(namespace, name))?)
    }

    /// The pod that had an address at a time or, failing that, had it last. A pod on its node's
    /// network has only the ports that it declares.
    pub(super) fn at_address(&self, address: &str, port: u32, time: Timestamp) -> Option<Pod> {
        let records = self.by_address.get(address)?.iter().filter_map(|uid| self.get(uid));
        let declares =
            |pod: &Pod| pod.containers.iter().flat_map(|c| &c.ports).any(|p| p.port == port);
        let holders = records.map(|record| (record.released, record.pod())).filter(|(_, pod)| {
            pod.created.is_none_or(|created| created <= time)
                && (!pod.host_network || declares(pod))
        });
        // Of two that were alive then, the one that gave the address up must have had it first.
        let rank = |released: Option<Timestamp>| match released {
            Some(released) if released >= time => (2, time - released),
            None => (1, Duration::ZERO),
            Some(released) => (0, released - time),
        };
        holders.max_by_key(|(released, _)| rank(*released)).map(|(_, pod)| pod)
    }

    pub(super) fn groups_in<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a Group> {
        let first = Group { owner: Key::new(namespace, ""), ..Group::default() };
        let groups = self.groups.range(first..).map(|(group, _)| group);
        groups.take_while(move |group| group.owner.namespace == namespace)
    }

    /// How many pods of a workload are ready, and not being deleted.
    pub(super) fn ready(&self, workload: &ObjectRef) -> usize {
        let first =
            Group { owner: workload.into(), owner_kind: workload.kind.clone(), ..Group::default() };
        let own = self
            .groups
            .range(&first..)
            .take_while(|(it, _)| (&it.owner, &it.owner_kind) == (&first.owner, &first.owner_kind));
        own.filter(|(it, _)| it.is_ready && !it.is_terminating)
            .map(|(_, members)| members.count)
            .sum()
    }

    /// One pod of a workload that exists and is not ready.
    pub(super) fn any_unready(&self, workload: &ObjectRef) -> Option<&PodRecord> {
        self.get(self.unready.get(workload)?.first()?)
    }

    /// The pods of a namespace that use this on a node, or did until they ended.
    pub(super) fn placed_users_of(
        &self,
        namespace: &str,
        used: Used,
    ) -> impl Iterator<Item = &PodRecord> {
        let users = self.users.range((namespace.to_owned(), used.clone(), Uid::default())..);
        users
            .take_while(move |(own, of, _)| own == namespace && *of == used)
            .filter_map(|(.., uid)| self.get(uid))
    }

    /// The pods that a listing did not show.
    pub(super) fn missing_from(&self, listing: u64) -> Vec<String> {
        let missing = self.by_uid.iter().filter(|(_, r)| !r.is_deleted && r.listing != listing);
        missing.map(|(uid, _)| uid.to_string()).collect()
    }

    /// Takes in a `PodState` event.
    pub(super) fn put(&mut self, event: &Event) {
        let (Some(pod), Some(state)) = (&event.pod, state_of(event)) else { return };
        let earlier = self.remove(&pod.uid);
        let is_over = state.deleted || matches!(state.phase.as_str(), "Succeeded" | "Failed");
        let released = earlier.as_ref().and_then(|record| record.released).unwrap_or(event.at());
        let (secrets, instances, listing) =
            earlier.map(|r| (r.secrets, r.instances, r.listing)).unwrap_or_default();
        let encoded = event.encode_to_vec();
        let dictionary =
            if is_over { Dictionary::default() } else { self.join(group(pod, state), &encoded) };
        let record = PodRecord {
            latest: dictionary.compress(&encoded),
            dictionary,
            secrets,
            instances,
            released: is_over.then_some(released),
            is_deleted: state.deleted,
            listing,
        };
        let uid = Uid::from(pod.uid.as_str());
        let named = self.by_name.entry(path(&pod.namespace, &pod.name)).or_insert(uid.clone());
        if !state.deleted {
            named.clone_from(&uid);
        }
        for address in &pod.addresses {
            let holders = self.by_address.entry(address.as_str().into()).or_default();
            holders.reserve_exact(1);
            holders.push(uid.clone());
        }
        if let Some(owner) = pod.owner.as_ref().filter(|_| !is_over && !state.ready) {
            self.unready.entry(owner.clone()).or_default().insert(uid.clone());
        }
        for used in used_by(state).filter(|_| !state.deleted && !pod.node.is_empty()) {
            self.users.insert((pod.namespace.clone(), used, uid.clone()));
        }
        if !pod.admission_changes.is_empty() {
            self.changed_by_admission.insert(uid.clone());
        }
        self.by_uid.insert(uid, record.into());
        if state.deleted {
            self.deleted.push_back((event.at(), pod.uid.clone()));
            self.forget_deleted(event.at());
        }
    }

    /// Counts a pod among the members of its group, and returns their dictionary.
    fn join(&mut self, group: Group, encoded: &[u8]) -> Dictionary {
        let first = || Members { count: 0, dictionary: Dictionary::new(encoded) };
        let members = self.groups.entry(group).or_insert_with(first);
        members.count += 1;
        members.dictionary.clone()
    }

    fn forget_deleted(&mut self, now: Timestamp) {
        while let Some((time, uid)) = self.deleted.front().cloned()
            && (now - time > KEEP_DELETED || self.deleted.len() > MAX_DELETED)
        {
            self.deleted.pop_front();
            // A static pod comes back with the same UID.
            if self.get(&uid).is_some_and(PodRecord::is_deleted) {
                self.remove(&uid);
            }
        }
    }

    fn remove(&mut self, uid: &str) -> Option<Box<PodRecord>> {
        let record = self.by_uid.remove(uid)?;
        self.changed_by_admission.remove(uid);
        let latest = record.latest();
        let (pod, state) = latest.pod.as_ref().zip(state_of(&latest))?;
        if let Some(owner) = &pod.owner
            && let Some(unready) = self.unready.get_mut(owner)
            && unready.remove(uid)
            && unready.is_empty()
        {
            self.unready.remove(owner);
        }
        for used in used_by(state) {
            self.users.remove(&(pod.namespace.clone(), used, uid.into()));
        }
        let name = path(&pod.namespace, &pod.name);
        if self.by_name.get(&name).is_some_and(|named| &**named == uid) {
            self.by_name.remove(&name);
        }
        for address in &pod.addresses {
            let holders = self.by_address.entry(address.as_str().into()).or_default();
            holders.retain(|holder| &**holder != uid);
            if holders.is_empty() {
                self.by_address.remove(address.as_str());
            }
        }
        if record.released.is_none() {
            let group = group(pod, state);
            match self.groups.get_mut(&group) {
                Some(Members { count: count @ 2.., .. }) => *count -= 1,
                _ => drop(self.groups.remove(&group)),
            }
        }
        Some(record)
    }
}

fn group(pod: &Pod, state: &PodState) -> Group {
    let itself = || ObjectRef::new("Pod", &pod.namespace, &pod.name);
    let owner = pod.owner.clone().unwrap_or_else(itself);
    Group {
        owner: Key::from(&owner),
        owner_kind: owner.kind,
        labels: pod.labels.clone(),
        has_readiness_probe: pod.containers.iter().any(|c| c.probe(ProbeKind::Readiness).is_some()),
        is_terminating: pod.terminating_since.is_some(),
        is_ready: state.ready,
    }
}
