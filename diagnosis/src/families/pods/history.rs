//! The stages that one pod went through, and what was said of them.

use crate::{packed::Packed, prelude::*};

/// How many stages are kept of a pod that nothing has held up.
const STAGES_WHILE_WELL: usize = 4;

/// The Events that say why a pod waits where its status does not, or that help is on its way.
const REASONS: [&str; 17] = [
    "Pulling",
    "Pulled",
    "Started",
    "TriggeredScaleUp",
    "NotTriggerScaleUp",
    "Nominated",
    "FailedScheduling",
    "Preempted",
    "Failed",
    "FailedMount",
    "FailedMapVolume",
    "FailedAttachVolume",
    "SuccessfulAttachVolume",
    "FailedCreatePodSandBox",
    "FailedCreatePodContainer",
    "FailedPrepareDynamicResources",
    "NetworkNotReady",
];

#[derive(Clone, Debug)]
pub(super) enum Stage {
    /// It has no node.
    Unscheduled(Packed<PodState>),
    /// No container runs, as while the kubelet mounts volumes and makes the sandbox.
    Preparing {
        /// The containers that have run before.
        ran: Box<[Box<str>]>,
        /// A claim that two of its volumes name.
        doubled_claim: Option<Box<str>>,
    },
    /// This container has no image, or cannot be created.
    Stuck(Box<ContainerState>),
    /// This init container runs.
    Init(Box<ContainerState>),
    Evicted(Box<str>),
    /// The kubelet turned it away, with this reason and these words.
    Rejected(Box<(String, String)>),
    Preempted,
    Started,
    Gone,
}

#[derive(Clone, Debug)]
pub(super) struct Status {
    pub(super) stage: Stage,
    pub(super) ready_siblings: u32,
}

#[derive(Default)]
pub(super) struct History {
    /// Absent while nothing has held it up.
    pub(super) pod: Option<Box<Fact<Packed<Pod>>>>,
    pub(super) statuses: Window<Status, 8, 40>,
    /// With the container that each is about.
    pub(super) said: Window<(String, KubernetesEvent), 4, 12>,
    /// Of its init containers, with the container's ID.
    pub(super) logs: Window<(String, Packed<LogTail>), 2, 2>,
    pub(super) heard: Timestamp,
}

pub(super) fn bears_on_start(event: &Event) -> bool {
    match &event.detail {
        Some(Detail::PodState(_)) => true,
        // The scheduler's own words are in the pod's status too. Karpenter's are not.
        Some(Detail::KubernetesEvent(said)) if said.reason == "FailedScheduling" => {
            said.message.starts_with("Failed to schedule pod")
        }
        Some(Detail::KubernetesEvent(said)) => REASONS.contains(&&*said.reason),
        Some(Detail::LogTail(_)) => {
            event.container_spec().is_some_and(|it| it.role() == ContainerRole::Init)
        }
        _ => false,
    }
}

/// Kubernetes has said "Pod was rejected" since 1.27.
fn is_rejection(words: &str) -> bool {
    words.starts_with("Pod was rejected")
        || words.starts_with("Pod Node didn't have enough resource")
}

impl Stage {
    fn of(pod: &Pod, state: &PodState) -> Self {
        let is_init = |it: &&ContainerState| {
            it.running
                && pod.container(&it.name).is_some_and(|spec| spec.role() == ContainerRole::Init)
        };
        let containers = state.containers.iter();
        if state.reason == "Evicted" {
            Self::Evicted(state.message.as_str().into())
        } else if state.reason == "PreemptionByScheduler" {
            Self::Preempted
        } else if state.phase == "Failed" && !state.deleted && is_rejection(&state.message) {
            Self::Rejected((state.reason.clone(), state.message.clone()).into())
        } else if state.deleted
            || pod.terminating_since.is_some()
            || matches!(&*state.phase, "Succeeded" | "Failed")
        {
            Self::Gone
        } else if state.reason == "Unschedulable" || state.placement.is_some() {
            Self::Unscheduled(Packed::new(state))
        } else if let Some(stuck) = containers.clone().find(|it| it.is_stuck()) {
            Self::Stuck(stuck.clone().into())
        } else if let Some(init) = containers.clone().find(is_init) {
            Self::Init(init.clone().into())
        } else if containers.clone().any(|it| it.running) {
            Self::Started
        } else {
            let mut claims = state.claims.iter().enumerate();
            let doubled = claims.find(|(index, claim)| state.claims[..*index].contains(claim));
            Self::Preparing {
                ran: containers
                    .filter(|it| !it.container_id.is_empty())
                    .map(|it| it.name.as_str().into())
                    .collect(),
                doubled_claim: doubled.map(|(_, claim)| claim.as_str().into()),
            }
        }
    }

    fn is_ordinary(&self) -> bool {
        matches!(self, Self::Preparing { doubled_claim: None, .. } | Self::Started | Self::Gone)
    }

    /// Whether the other is the same wait going on.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Stuck(a), Self::Stuck(b)) => {
                (&a.name, a.lacks_image()) == (&b.name, b.lacks_image())
            }
            (Self::Init(a), Self::Init(b)) => a.container_id == b.container_id,
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}

impl History {
    pub(super) fn observe(&mut self, event: &Event, pod: &Pod) {
        self.heard = self.heard.max(event.at());
        let may_be_held_up = match &event.detail {
            Some(Detail::PodState(state)) => {
                let stage = Stage::of(pod, state);
                let is_ordinary = stage.is_ordinary();
                self.statuses.insert(Fact::new(
                    event,
                    Status { stage, ready_siblings: state.ready_siblings },
                ));
                !is_ordinary
            }
            Some(Detail::KubernetesEvent(said)) => {
                self.said.insert(Fact::new(event, (event.container.clone(), said.clone())));
                said.reason.starts_with("Failed")
                    || matches!(&*said.reason, "NetworkNotReady" | "Pulling" | "Started")
            }
            Some(Detail::LogTail(tail)) => {
                self.logs.insert(Fact::new(event, (event.container_id.clone(), Packed::new(tail))));
                false
            }
            _ => false,
        };
        // The latest word on the pod has its node.
        if may_be_held_up
            && self.pod.as_ref().is_none_or(|known| (known.at, &known.id) < (event.at(), &event.id))
        {
            self.pod = Some(Box::new(Fact::new(event, Packed::new(pod))));
        }
        if self.was_only_scheduled() {
            self.pod = None;
        }
        if self.pod.is_none() {
            self.statuses.keep_latest(STAGES_WHILE_WELL);
        }
    }

    /// Every pod is without a node for a moment, and nothing else has held this one up.
    fn was_only_scheduled(&self) -> bool {
        let [first, next, rest @ ..] = &self.statuses[..] else { return false };
        matches!(first.what.stage, Stage::Unscheduled(_))
            && next.at < first.at + times::KUBELET_RETRY
            && [next].into_iter().chain(rest).all(|status| status.what.stage.is_ordinary())
            && self.said.is_empty()
    }

    pub(super) fn is_past_its_start(&self) -> bool {
        let stage = self.statuses.last().map(|status| &status.what.stage);
        if let Some((Stage::Rejected(_), pod)) = stage.zip(self.pod.as_ref()) {
            return patch::owner(&pod.what.unpack()).kind != "Pod";
        }
        match stage {
            Some(Stage::Preparing { ran, .. }) => !ran.is_empty(),
            _ => matches!(
                stage,
                None | Some(Stage::Started | Stage::Gone | Stage::Evicted(_) | Stage::Preempted)
            ),
        }
    }
}
