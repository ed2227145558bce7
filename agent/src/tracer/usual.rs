//! How each workload's container used its peers while it was well.

use std::{cmp::Reverse, collections::HashMap};

use probelight_agent_ebpf::tables::Endpoint;
use probelight_proto::v1::{ObjectRef, UsualWaits};

use super::{connection::Dialled, inventory::Inventory};
use crate::{
    clock::{Nanos, SECOND, span},
    node::containers::Instance,
};

const MAX_CONTAINERS: usize = 512;
const MAX_SAMPLES: usize = 12;
const MAX_PEERS: usize = 32;
/// A new sample displaces those that are this much older. While a container fails it keeps what it has.
const SAMPLE_AGE: Nanos = 15 * 60 * SECOND;
/// A container with no new sample for this long is forgotten.
const KEPT_FOR: Nanos = 6 * 3600 * SECOND;

/// A container of a workload, over all its pods and instances.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    workload: ObjectRef,
    container: String,
}

impl Key {
    pub fn of(inventory: &Inventory, instance: &Instance) -> Option<Self> {
        Some(Self { workload: inventory.workload_of(instance)?, container: instance.name.clone()? })
    }
}

#[derive(Clone, Copy)]
struct PeerUse {
    peer: Endpoint,
    /// How many connections waited, and for how long one had at most.
    waiting: u32,
    longest: Nanos,
}

/// A container's connections at one moment.
pub struct Sample {
    pub taken: Nanos,
    peers: Vec<PeerUse>,
    /// Some peers found no room, so it says nothing of one that it lacks.
    is_partial: bool,
}

impl Sample {
    pub fn new(connections: &[Dialled], taken: Nanos) -> Self {
        let mut by_peer = HashMap::new();
        for &Dialled { peer, waiting, .. } in connections {
            let used = by_peer.entry(peer).or_insert(PeerUse { peer, waiting: 0, longest: 0 });
            if let Some(waiting) = waiting {
                (used.waiting, used.longest) = (used.waiting + 1, used.longest.max(waiting.lasted));
            }
        }
        let mut sample = Self { taken, peers: by_peer.into_values().collect(), is_partial: false };
        sample.bound();
        sample
    }

    pub fn longest_wait(&self) -> Nanos {
        self.peers.iter().map(|used| used.longest).max().unwrap_or(0)
    }

    /// Takes in another replica's sample of the same moment.
    fn merge(&mut self, other: Self) {
        self.is_partial |= other.is_partial;
        for new in other.peers {
            let Some(known) = self.peers.iter_mut().find(|known| known.peer == new.peer) else {
                self.peers.push(new);
                continue;
            };
            known.waiting = known.waiting.max(new.waiting);
            known.longest = known.longest.max(new.longest);
        }
        self.bound();
    }

    fn bound(&mut self) {
        self.is_partial |= self.peers.len() > MAX_PEERS;
        self.peers.sort_by_key(|used| Reverse(used.waiting));
        self.peers.truncate(MAX_PEERS);
        self.peers.shrink_to_fit();
    }
}

#[derive(Default)]
pub struct Usual {
    /// Oldest first.
    samples: HashMap<Key, Vec<Sample>>,
}

fn latest(samples: &[Sample]) -> Nanos {
    samples.last().map_or(0, |sample| sample.taken)
}

impl Usual {
    /// With no room left, the container that was sampled longest ago gives way.
    pub fn add(&mut self, key: Key, sample: Sample) {
        if self.samples.len() >= MAX_CONTAINERS && !self.samples.contains_key(&key) {
            let oldest = self.samples.iter().min_by_key(|(_, samples)| latest(samples));
            if let Some(oldest) = oldest.map(|(key, _)| key.clone()) {
                self.samples.remove(&oldest);
            }
        }
        let samples = self.samples.entry(key).or_default();
        match samples.binary_search_by_key(&sample.taken, |known| known.taken) {
            Ok(index) => samples[index].merge(sample),
            Err(index) => samples.insert(index, sample),
        }
        let newest = latest(samples);
        samples.retain(|sample| newest < sample.taken + SAMPLE_AGE);
        samples.drain(..samples.len().saturating_sub(MAX_SAMPLES));
    }

    pub fn waits_for(&self, key: &Key, peer: Endpoint) -> Option<UsualWaits> {
        let mut usual = UsualWaits::default();
        for sample in self.samples.get(key)? {
            let used = sample.peers.iter().find(|used| used.peer == peer);
            usual.samples += u32::from(used.is_some() || !sample.is_partial);
            let Some(used) = used else { continue };
            usual.connected += 1;
            if used.waiting > 0 {
                usual.waiting += 1;
                usual.most_connections = usual.most_connections.max(used.waiting);
                usual.longest = usual.longest.max(Some(span(0, used.longest)));
            }
        }
        (usual.samples > 0).then_some(usual)
    }

    pub fn forget_old(&mut self, now: Nanos) {
        self.samples.retain(|_, samples| now < latest(samples) + KEPT_FOR);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tracer::connection::Waiting;

    fn key() -> Key {
        Key { workload: ObjectRef::default(), container: "app".into() }
    }

    fn peer(port: u32) -> Endpoint {
        Endpoint { port, ..Endpoint::default() }
    }

    fn connection(port: u32, waited: Option<Nanos>) -> Dialled {
        let waiting = waited.map(|lasted| Waiting {
            since: 0,
            lasted,
            acknowledged: true,
            has_no_reader: false,
            may_be_idle: false,
        });
        Dialled {
            peer: peer(port),
            local_port: 0,
            closed: None,
            waiting,
            heard: None,
            heard_before: false,
        }
    }

    #[test]
    fn replicas_share_a_sample_and_a_peer_that_none_had_is_known_as_unused() {
        let mut usual = Usual::default();
        assert_eq!(usual.waits_for(&key(), peer(1)), None);
        usual.add(key(), Sample::new(&[connection(1, Some(SECOND)); 2], SECOND));
        usual.add(key(), Sample::new(&[connection(1, Some(3 * SECOND))], SECOND));
        usual.add(key(), Sample::new(&[connection(1, None)], 2 * SECOND));
        let longest = Some(span(0, 3 * SECOND));
        let expected =
            UsualWaits { samples: 2, connected: 2, waiting: 1, most_connections: 2, longest };
        assert_eq!(usual.waits_for(&key(), peer(1)), Some(expected));
        let unused = UsualWaits { samples: 2, ..UsualWaits::default() };
        assert_eq!(usual.waits_for(&key(), peer(2)), Some(unused));
    }

    #[test]
    fn an_earlier_outage_ages_out_as_new_samples_come() {
        let mut usual = Usual::default();
        usual.add(key(), Sample::new(&[connection(1, Some(SECOND))], 0));
        usual.forget_old(2 * SAMPLE_AGE);
        assert_eq!(usual.waits_for(&key(), peer(1)).unwrap().waiting, 1);
        usual.add(key(), Sample::new(&[connection(1, None)], 2 * SAMPLE_AGE));
        assert_eq!(usual.waits_for(&key(), peer(1)).unwrap().waiting, 0);
    }

    #[test]
    fn a_sample_with_too_many_peers_says_nothing_of_those_that_it_left_out() {
        let mut connections: Vec<_> = (100..200).map(|port| connection(port, None)).collect();
        connections.push(connection(1, Some(SECOND)));
        let mut usual = Usual::default();
        usual.add(key(), Sample::new(&connections, 0));
        assert_eq!(usual.waits_for(&key(), peer(1)).unwrap().waiting, 1);
        assert_eq!(usual.waits_for(&key(), peer(2)), None);
    }
}
