//! How many replicas of each workload were ready, and how many it asked for, over time.

use std::collections::HashMap;

use probelight_proto::evidence::ORDINARY_START;

use crate::{prelude::*, window::add};

/// A workload's replicas from one change of their numbers to the next.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Replicas {
    pub(crate) ready: u32,
    pub(crate) wanted: u32,
    /// Its event can be replayed without later ones. A running container that is not ready would seem
    /// to have stayed so.
    pub(crate) can_be_cited: bool,
}

impl Replicas {
    pub(crate) fn down(&self) -> u32 {
        self.wanted.saturating_sub(self.ready)
    }

    pub(crate) fn are_all_down(&self) -> bool {
        self.ready == 0 && self.wanted > 0
    }
}

#[derive(Default)]
pub(crate) struct ReplicaCounts(HashMap<ObjectRef, Window<Replicas, 0, 128>>);

impl ReplicaCounts {
    /// Returns the workload that the event has counts of.
    pub(super) fn observe(&mut self, event: &Event, state: &PodState) -> Option<ObjectRef> {
        let (pod, ready) = event.pod.as_ref().zip(state.ready_replicas)?;
        let can_be_cited =
            state.containers.iter().all(|container| container.ready || !container.running);
        let counts = Replicas { ready, wanted: pod.replicas, can_be_cited };
        add(&mut self.0, patch::owner(pod), Fact::new(event, counts));
        Some(patch::owner(pod))
    }

    /// Forgets the workloads that have lacked no replica since this time.
    pub(super) fn forget_complete(&mut self, since: Timestamp) {
        self.0.retain(|_, counts| {
            counts.last().is_some_and(|last| last.at >= since || last.what.down() > 0)
        });
    }

    /// The counts that held when a period began, and those that followed before it ended.
    pub(crate) fn during(&self, workload: &ObjectRef, period: &Period) -> &[Fact<Replicas>] {
        let all = self.0.get(workload).map_or(&[][..], |counts| counts);
        let all =
            &all[..all.partition_point(|counts| period.end.is_none_or(|end| counts.at < end))];
        let first = all.iter().rposition(|counts| Some(counts.at) <= period.start);
        &all[first.unwrap_or(0)..]
    }
}

/// The counts with the most replicas down. Those that pods soon outgrew by starting are passed over,
/// or every failure during a scale-up or a first deployment would seem to have taken the others down.
pub(crate) fn worst(counts: &[Fact<Replicas>]) -> Option<&Fact<Replicas>> {
    let is_passing_start = |index: usize| {
        let (this, Some(next)) = (&counts[index], counts.get(index + 1)) else { return false };
        let has_lost_one = index > 0 && this.what.ready < counts[index - 1].what.ready;
        let is_scaled_down = next.what.wanted < this.what.wanted;
        !has_lost_one && !is_scaled_down && next.at < this.at + ORDINARY_START
    };
    let lasting = (0..counts.len()).filter(|index| !is_passing_start(*index));
    let lasting = lasting.map(|index| &counts[index]);
    lasting.max_by_key(|counts| (counts.what.are_all_down(), counts.what.down()))
}
