//! The node's containers, known from their cgroups and so with no help from the API server.

use std::{
    collections::{HashMap, HashSet, hash_map::Entry},
    path::{Path, PathBuf},
};

use probelight_proto::Timestamp;

use super::cgroups::Place;
use crate::clock::{Nanos, SECOND};

/// A container stays known this long after its cgroup is gone, for verdicts that come late.
const KEPT_FOR: Nanos = 60 * SECOND;

/// One run of one container. A pod's sandbox is one too, and never gets a name.
#[derive(Clone, Debug, Default)]
pub struct Instance {
    pub id: String,
    pub pod_uid: String,
    pub cgroup: PathBuf,
    /// The ID of the cgroup that its processes are in. crun makes that inside the container's.
    pub cgroup_id: u64,
    pub name: Option<String>,
    /// `None` if it is older than the agent and its pod's status is not known.
    pub born: Option<Nanos>,
    /// The agent saw it start, and so has seen each listener that it opened.
    pub seen_from_birth: bool,
    /// It listened only once a peer that it had been dialling in vain came up.
    pub waited_for_peer: bool,
    /// When it last turned ready again. What it logged until then belongs to the outage before.
    pub recovered: Option<Timestamp>,
    pub restart_count: Option<u32>,
    pub log_file: Option<PathBuf>,
    /// When it was told to stop, ended, or lost its cgroup, whichever came first.
    pub stopping: Option<Nanos>,
    pub removed: Option<Nanos>,
}

struct Group {
    path: PathBuf,
    place: Place,
    removed: Option<Nanos>,
}

/// The cgroups of the pods' tree. The kernel's table bounds how many are live.
#[derive(Default)]
pub struct Containers {
    groups: HashMap<u64, Group>,
    instances: HashMap<String, Instance>,
    /// The cgroup and the instances, oldest first, of each pod.
    pods: HashMap<String, (PathBuf, Vec<String>)>,
}

impl Containers {
    /// Takes in a cgroup, and says whether it is new and in the pods' tree.
    pub fn add(&mut self, id: u64, path: &Path, born: Option<Nanos>) -> bool {
        let Some(place) = Place::of(path).filter(|_| !self.groups.contains_key(&id)) else {
            return false;
        };
        let cgroup_id = id;
        if let Some((id, _)) =
            place.container.as_ref().filter(|(_, own)| own.join("container") == path)
            && let Some(instance) = self.instances.get_mut(id)
        {
            instance.cgroup_id = cgroup_id;
        }
        if let Some((uid, pod_cgroup)) = &place.pod {
            let (_, instances) =
                self.pods.entry(uid.clone()).or_insert((pod_cgroup.clone(), Vec::new()));
            if let Some((id, cgroup)) =
                place.container.clone().filter(|(id, _)| !instances.contains(id))
            {
                instances.push(id.clone());
                let instance = Instance {
                    id: id.clone(),
                    pod_uid: uid.clone(),
                    cgroup,
                    cgroup_id,
                    born,
                    seen_from_birth: born.is_some(),
                    ..Instance::default()
                };
                self.instances.insert(id, instance);
            }
        }
        self.groups.insert(id, Group { path: path.to_owned(), place, removed: None });
        true
    }

    /// Takes in a cgroup outside the pods' tree in which containers are made. Says whether it is new.
    pub fn add_parent(&mut self, id: u64, path: &Path) -> bool {
        let Entry::Vacant(entry) = self.groups.entry(id) else { return false };
        entry.insert(Group { path: path.to_owned(), place: Place::default(), removed: None });
        true
    }

    pub fn path(&self, cgroup: u64) -> Option<&Path> {
        Some(&self.groups.get(&cgroup)?.path)
    }

    pub fn remove(&mut self, id: u64, at: Nanos) {
        let Some(group) = self.groups.get_mut(&id) else { return };
        group.removed.get_or_insert(at);
        let container = group.place.container.as_ref().filter(|(_, cgroup)| *cgroup == group.path);
        if let Some(instance) = container.and_then(|(id, _)| self.instances.get_mut(id)) {
            instance.stopping.get_or_insert(at);
            instance.removed.get_or_insert(at);
        }
    }

    pub fn live_cgroups(&self) -> impl Iterator<Item = u64> {
        self.groups.iter().filter(|(_, group)| group.removed.is_none()).map(|(id, _)| *id)
    }

    pub fn forget_old(&mut self, now: Nanos) {
        let is_kept = |removed: Option<Nanos>| removed.is_none_or(|at| now < at + KEPT_FOR);
        self.instances.retain(|_, instance| is_kept(instance.removed));
        self.groups.retain(|_, group| is_kept(group.removed));
        let uids: HashSet<_> =
            self.groups.values().filter_map(|group| Some(&group.place.pod.as_ref()?.0)).collect();
        self.pods.retain(|uid, (_, instances)| {
            instances.retain(|id| self.instances.contains_key(id));
            uids.contains(uid)
        });
    }

    pub fn by_cgroup(&self, cgroup: u64) -> Option<&Instance> {
        self.instances.get(&self.groups.get(&cgroup)?.place.container.as_ref()?.0)
    }

    pub fn by_cgroup_mut(&mut self, cgroup: u64) -> Option<&mut Instance> {
        self.instances.get_mut(&self.groups.get(&cgroup)?.place.container.as_ref()?.0)
    }

    pub fn get(&self, id: &str) -> Option<&Instance> {
        self.instances.get(id)
    }

    pub fn get_mut(&mut self, id: &str) -> Option<&mut Instance> {
        self.instances.get_mut(id)
    }

    pub fn all(&self) -> impl Iterator<Item = &Instance> {
        self.instances.values()
    }

    /// The cgroups that hold all of a pod: its own or, where it has none, its containers'.
    pub fn pod_cgroups(&self, uid: &str) -> Vec<&Path> {
        match self.pods.get(uid) {
            Some((own, _)) if Place::of(own).is_some_and(|place| !place.is_stray()) => vec![own],
            _ => self.of_pod(uid).map(|instance| &*instance.cgroup).collect(),
        }
    }

    /// A pod's instances, oldest first.
    pub fn of_pod(&self, uid: &str) -> impl DoubleEndedIterator<Item = &Instance> {
        let ids = self.pods.get(uid).into_iter().flat_map(|(_, ids)| ids);
        ids.filter_map(|id| self.instances.get(id))
    }

    /// The latest instance of a container that had started by this time.
    pub fn at(&self, uid: &str, name: &str, at: Nanos) -> Option<&Instance> {
        let named = self.of_pod(uid).filter(|instance| instance.name.as_deref() == Some(name));
        named
            .filter(|instance| instance.born.is_none_or(|born| born <= at))
            .max_by_key(|instance| instance.born)
    }
}
