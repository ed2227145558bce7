//! Runs of timeouts that passed by themselves. One may begin in one hour's sums and end in the next.

use std::collections::{BTreeMap, btree_map::Entry};

use super::MAX_PER_PROBE;
use crate::{hash::fnv1a, prelude::*};

/// Timeouts that go on for longer, or end in a restart, are a hang. No timeout would mend that.
const LONGEST_STALL: Duration = Duration::from_secs(120);
/// Of more stalls than this, a sample stands for all.
const SAMPLE: usize = 256;

/// The stalls of one probe. Instances go by a hash of their ID.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Stalls {
    /// Since when each instance has been timing out.
    #[prost(btree_map = "fixed64, message", tag = "1")]
    open: BTreeMap<u64, Timestamp>,
    /// Each instance's first success, which would end a stall of earlier sums.
    #[prost(btree_map = "fixed64, message", tag = "2")]
    first_ends: BTreeMap<u64, End>,
    /// Those of the other stalls that have the lowest hashes.
    #[prost(btree_map = "fixed64, message", tag = "3")]
    sample: BTreeMap<u64, End>,
    /// How many other stalls there were.
    #[prost(uint64, tag = "4")]
    sampled: u64,
}

/// A success, and the timeouts that it ended.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(super) struct End {
    #[prost(message, optional, tag = "1")]
    began: Option<Timestamp>,
    #[prost(message, required, tag = "2")]
    at: Timestamp,
    /// For an exec probe: the failures in the summary that stands in for the success, whose time is not known.
    #[prost(uint32, optional, tag = "3")]
    exec_failures: Option<u32>,
}

impl End {
    /// When the stall began, and for how many occasions it counts.
    fn stall(&self) -> Option<(Timestamp, u32)> {
        let began = self.began?;
        let occasions = self.exec_failures.unwrap_or((self.at - began <= LONGEST_STALL).into());
        (occasions > 0).then_some((began, occasions))
    }
}

impl Stalls {
    pub(super) fn begin(&mut self, instance: u64, at: Timestamp) {
        if self.open.len() < MAX_PER_PROBE {
            self.open.entry(instance).or_insert(at);
        }
    }

    pub(super) fn end(&mut self, instance: u64, at: Timestamp, exec_failures: Option<u32>) {
        self.close(instance, End { began: None, at, exec_failures });
    }

    pub(super) fn add(&mut self, later: Self) {
        later.first_ends.into_iter().for_each(|(instance, end)| self.close(instance, end));
        later.open.into_iter().for_each(|(instance, at)| self.begin(instance, at));
        later.sample.into_iter().for_each(|(hash, end)| self.keep_in_sample(hash, end));
        self.sampled += later.sampled;
    }

    /// When each stall ended that nothing explains, and for how many occasions it stands.
    pub(super) fn unexplained(
        &self,
        is_explained: impl Fn(Timestamp, Timestamp) -> bool,
    ) -> impl Iterator<Item = (Timestamp, f64)> {
        let scale = self.sampled as f64 / self.sample.len().max(1) as f64;
        let firsts = self.first_ends.values().map(|end| (end, 1.0));
        firsts.chain(self.sample.values().map(move |end| (end, scale))).filter_map(
            move |(end, scale)| {
                let (began, occasions) = end.stall()?;
                (!is_explained(began, end.at)).then_some((end.at, f64::from(occasions) * scale))
            },
        )
    }

    fn close(&mut self, instance: u64, mut end: End) {
        end.began = self.open.remove(&instance).or(end.began);
        let has_room = self.first_ends.len() < MAX_PER_PROBE;
        match self.first_ends.entry(instance) {
            Entry::Vacant(first) if has_room => _ = first.insert(end),
            _ if end.stall().is_some() => {
                self.keep_in_sample(fnv1a(&format!("{instance} {}", end.at.as_nanos())), end);
                self.sampled += 1;
            }
            _ => {}
        }
    }

    fn keep_in_sample(&mut self, hash: u64, end: End) {
        self.sample.insert(hash, end);
        if self.sample.len() > SAMPLE {
            self.sample.pop_last();
        }
    }
}
