//! Turns a pod's states into its restarts and the spells in which it was not ready. They keep their
//! exact times, so `top` can count any window from them alone.
//!
//! Tracks and troubles are stored, and so their tags must stay.

use crate::prelude::*;

/// What `top` needs to know of a pod's state.
#[derive(Clone)]
pub struct PodChange {
    pod: PodName,
    at: Timestamp,
    created: Timestamp,
    /// By the container's place in the pod.
    restart_counts: Vec<u32>,
    ready: bool,
    deleted: bool,
    /// It is being deleted, or its containers have ended for good.
    is_over: bool,
    /// A container has ended that need not start again.
    may_have_finished: bool,
    has_failed: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct PodName {
    #[prost(string, tag = "1")]
    pub(super) uid: String,
    #[prost(string, tag = "2")]
    pub(super) name: String,
    #[prost(string, tag = "3")]
    pub(super) node: String,
    #[prost(message, required, tag = "4")]
    pub(super) workload: ObjectRef,
}

/// Where a pod's states have got to.
#[derive(Clone, PartialEq, prost::Message)]
pub struct PodTrack {
    #[prost(message, required, tag = "1")]
    latest: Timestamp,
    #[prost(uint32, repeated, tag = "2")]
    restart_counts: Vec<u32>,
    #[prost(bool, tag = "3")]
    was_ready: bool,
    /// The spell that goes on.
    #[prost(message, optional, tag = "4")]
    unready: Option<Trouble>,
}

/// Restarts that one state showed, or one spell.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Trouble {
    #[prost(message, required, tag = "1")]
    pub(super) pod: PodName,
    /// The time of the restarts' state, or the spell's end. Absent while that goes on.
    #[prost(message, optional, tag = "2")]
    at: Option<Timestamp>,
    #[prost(uint32, tag = "3")]
    restarts: u32,
    /// For the restarts in a pod's first state, which may be as old as the pod: when it was made.
    #[prost(message, optional, tag = "4")]
    restarts_since: Option<Timestamp>,
    #[prost(message, optional, tag = "5")]
    unready_since: Option<Timestamp>,
    /// Since when the spell is no ordinary start: the pod was ready before, or something went wrong.
    #[prost(message, optional, tag = "6")]
    amiss_since: Option<Timestamp>,
}

impl PodChange {
    /// `None` for any event but a pod's state.
    pub fn of(event: &Event) -> Option<Self> {
        let (Some(pod), Some(Detail::PodState(state))) = (&event.pod, &event.detail) else {
            return None;
        };
        let (uid, name, node) = (pod.uid.clone(), pod.name.clone(), pod.node.clone());
        let containers = || state.containers.iter();
        Some(Self {
            pod: PodName { uid, name, node, workload: patch::owner(pod) },
            at: event.at(),
            created: pod.created.unwrap_or_default(),
            restart_counts: containers().map(|it| it.restart_count).collect(),
            ready: state.ready,
            deleted: state.deleted,
            is_over: state.deleted
                || pod.terminating_since.is_some()
                || matches!(&*state.phase, "Succeeded" | "Failed"),
            may_have_finished: pod.restart_policy != "Always"
                && containers().any(|it| !it.running && it.waiting_reason.is_empty()),
            has_failed: containers().any(|it| it.restart_count > 0 || it.is_stuck()),
        })
    }

    /// The pod's UID.
    pub fn uid(&self) -> &str {
        &self.pod.uid
    }

    /// Moves the pod's track on, and returns the troubles that are now known whole. A deleted pod has no track.
    pub fn apply(self, slot: &mut Option<PodTrack>) -> Vec<Trouble> {
        let (at, mut troubles) = (self.at, Vec::new());
        let restarts_since = slot.is_none().then_some(self.created);
        let track = slot.get_or_insert_with(|| PodTrack { latest: at, ..Default::default() });
        if at < track.latest {
            return troubles;
        }
        track.latest = at;
        let trouble = || Trouble { pod: self.pod.clone(), ..Default::default() };
        let earlier = track.restart_counts.iter().chain(std::iter::repeat(&0));
        let rises =
            self.restart_counts.iter().zip(earlier).map(|(now, was)| now.saturating_sub(*was));
        if let restarts @ 1.. = rises.fold(0, u32::saturating_add) {
            troubles.push(Trouble { at: Some(at), restarts, restarts_since, ..trouble() });
        }
        if !self.restart_counts.is_empty() {
            track.restart_counts.clone_from(&self.restart_counts);
        }

        // A Job's pod that has done its work is not ready for a moment before its phase says so.
        if self.ready || self.is_over || self.may_have_finished && track.was_ready {
            let ended = track.unready.take().map(|spell| Trouble { at: Some(at), ..spell });
            troubles.extend(ended.filter(|spell| spell.is_spell_at(at)));
        } else {
            let spell = track.unready.get_or_insert_default();
            // It may have been given a node since.
            spell.pod = self.pod;
            spell.unready_since.get_or_insert(at);
            if track.was_ready || self.has_failed {
                spell.amiss_since.get_or_insert(at);
            }
        }
        track.was_ready |= self.ready;
        if self.deleted {
            *slot = None;
        }
        troubles
    }
}

impl PodTrack {
    /// The spell that goes on.
    pub fn unready(&self) -> Option<&Trouble> {
        self.unready.as_ref()
    }
}

impl Trouble {
    /// When it was over. No window that begins later counts it.
    pub fn end(&self) -> Option<Timestamp> {
        self.at
    }

    /// The pod's workload.
    pub fn workload(&self) -> Subject {
        let ObjectRef { kind, namespace, name } = self.pod.workload.clone();
        Subject { kind, namespace, name, container: String::new() }
    }

    pub(super) fn restarts_within(&self, (start, end): (Timestamp, Timestamp)) -> u32 {
        let is_within = self.at.is_some_and(|at| (start..=end).contains(&at))
            && self.restarts_since.is_none_or(|since| start <= since);
        if is_within { self.restarts } else { 0 }
    }

    pub(super) fn unready_within(&self, (start, end): (Timestamp, Timestamp)) -> Option<Duration> {
        let until = self.at.map_or(end, |at| at.min(end));
        let within = until - self.unready_since?.max(start);
        (within > Duration::ZERO && self.is_spell_at(until)).then_some(within)
    }

    /// Whether it was more than an ordinary start by this time.
    fn is_spell_at(&self, at: Timestamp) -> bool {
        self.amiss_since.is_some_and(|since| since <= at)
            || self.unready_since.is_some_and(|since| at - since >= times::SLOW_START)
    }
}
