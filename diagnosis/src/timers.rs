//! Says which subjects must be looked at again, and when.

use std::{
    collections::{BTreeMap, HashMap},
    hash::Hash,
};

use probelight_proto::Timestamp;

/// A time that is always due.
pub(crate) const AT_ONCE: Timestamp = Timestamp::from_secs(i64::MIN);

/// At most one timer for each key.
pub(crate) struct Timers<K> {
    queue: BTreeMap<(Timestamp, u64), K>,
    places: HashMap<K, (Timestamp, u64)>,
    serial: u64,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { queue: BTreeMap::new(), places: HashMap::new(), serial: 0 }
    }
}

impl<K: Clone + Eq + Hash> Timers<K> {
    /// Makes the key due at this time, unless it is due sooner already.
    pub(crate) fn set(&mut self, key: &K, when: Timestamp) {
        match self.places.get(key) {
            Some((sooner, _)) if *sooner <= when => return,
            Some(later) => drop(self.queue.remove(later)),
            None => {}
        }
        self.serial += 1;
        self.queue.insert((when, self.serial), key.clone());
        self.places.insert(key.clone(), (when, self.serial));
    }

    /// Takes out the keys that are due, soonest first.
    pub(crate) fn due(&mut self, now: Timestamp) -> Vec<K> {
        let mut keys = Vec::new();
        while let Some(first) = self.queue.first_entry().filter(|first| first.key().0 <= now) {
            let key = first.remove();
            self.places.remove(&key);
            keys.push(key);
        }
        keys
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_comes_due_once_at_the_soonest_time_asked_for() {
        let mut timers = Timers::default();
        for (key, seconds) in [("a", 9), ("b", 5), ("a", 3), ("a", 7)] {
            timers.set(&key, Timestamp::from_secs(seconds));
        }
        assert!(timers.due(Timestamp::from_secs(2)).is_empty());
        assert_eq!(timers.due(Timestamp::from_secs(5)), ["a", "b"]);
        assert!(timers.due(Timestamp::from_secs(99)).is_empty());
    }
}
