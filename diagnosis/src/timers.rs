//! Says which subjects must be looked at again, and when.

use std::{cmp::Reverse, hash::Hash, iter};

use priority_queue::PriorityQueue;
use probelight_proto::Timestamp;

/// A time that is always due.
pub(crate) const AT_ONCE: Timestamp = Timestamp::from_secs(i64::MIN);

/// At most one timer for each key.
#[derive(Default)]
pub(crate) struct Timers<K: Eq + Hash>(PriorityQueue<K, Reverse<Timestamp>>);

impl<K: Clone + Eq + Hash> Timers<K> {
    /// Makes the key due at this time, unless it is due sooner already.
    pub(crate) fn set(&mut self, key: &K, when: Timestamp) {
        if self.0.get_priority(key).is_none_or(|due| when < due.0) {
            self.0.push(key.clone(), Reverse(when));
        }
    }

    /// Takes out the keys that are due, soonest first.
    pub(crate) fn due(&mut self, now: Timestamp) -> Vec<K> {
        iter::from_fn(|| Some(self.0.pop_if(|_, due| due.0 <= now)?.0)).collect()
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
