//! Why a pod is held up in a stage, and for how long that is ordinary.

mod config;
mod eviction;
mod held;
mod image;
mod init;
mod preparation;
mod removal;
mod scheduler_words;
mod scheduling;
mod stalled;
mod why;

use super::history::{History, Stage, Status};
use crate::{facts::Facts, prelude::*, words::between};

/// An Event, and the container that it is about.
pub(super) type Said = Fact<(String, KubernetesEvent)>;

/// What a rule reads of one pod in one stage.
pub(super) struct PodWait<'a> {
    pub(super) pod: &'a Pod,
    /// Its statuses in that stage; at least one.
    pub(super) run: &'a [Fact<Status>],
    /// The Events of that time, oldest first.
    pub(super) said: &'a [&'a Said],
    /// Those on any pod of its workload that bear on them all, oldest first.
    pub(super) of_workload: &'a [&'a Said],
    pub(super) history: &'a History,
    pub(super) facts: &'a Facts,
    /// No earlier status is known, so the stage may have begun long before.
    pub(super) is_first_known: bool,
    /// Its end, or else the present.
    pub(super) until: Timestamp,
}

#[derive(Default)]
pub(super) struct Verdict {
    pub(super) finding: Finding,
    pub(super) since: Timestamp,
    /// From when it is no ordinary wait. Absent if time alone will not show that.
    pub(super) believed_at: Option<Timestamp>,
    /// Kubernetes' words.
    pub(super) said: Vec<String>,
    pub(super) log: Option<LogExcerpt>,
    /// The container that is held up; empty if it is the pod as a whole.
    pub(super) container: String,
    /// News of a claim may change it.
    pub(super) may_wait_for_claim: bool,
}

impl Verdict {
    fn after(patience: Duration, since: Timestamp, finding: Finding, said: &str) -> Self {
        let said = (!said.is_empty()).then(|| said.to_owned()).into_iter().collect();
        Self { finding, since, believed_at: Some(since + patience), said, ..Self::default() }
    }
}

/// An autoscaler tells only some of a workload's pods what it does for them all. And a pod that is
/// preempted leaves the wait for a node to its replacement. Of each kind, the latest few are kept.
pub(super) fn bearing_on_all_pods<'a>(said: impl Iterator<Item = &'a Said>) -> Vec<&'a Said> {
    const KEPT: usize = 32;
    let mut kept: Vec<_> = said
        .filter(|said| scheduling::is_autoscalers(said) || said.what.1.reason == "Preempted")
        .collect();
    kept.sort_by_key(|said| (said.at, &said.id));
    kept.split_off(kept.len().saturating_sub(KEPT))
}

pub(super) fn explain(wait: &PodWait) -> Option<Verdict> {
    match &wait.run.last()?.what.stage {
        Stage::Unscheduled(state) => Some(scheduling::explain(wait, &state.unpack())),
        Stage::Preparing { ran, doubled_claim } => stalled::step(wait, ran)
            .or_else(|| preparation::explain(wait, !ran.is_empty()))
            .or_else(|| {
                stalled::doubled_claim(wait, doubled_claim.as_deref().filter(|_| ran.is_empty())?)
            }),
        Stage::Stuck(container) => {
            let rule = if container.lacks_image() { image::explain } else { config::explain };
            Some(Verdict { container: container.name.clone(), ..rule(wait, container) })
        }
        Stage::Rejected(rejection) => Some(removal::rejected(wait, &rejection.0, &rejection.1)),
        Stage::Preempted => removal::preempted(wait),
        Stage::Init(container) => Some(init::explain(wait, container)),
        Stage::Evicted(message) => Some(eviction::explain(wait, message)),
        Stage::Started | Stage::Gone => None,
    }
}

impl PodWait<'_> {
    /// The Events in which the kubelet says that it could not start this container.
    fn failures<'a>(&'a self, container: &'a str) -> impl DoubleEndedIterator<Item = &'a Said> {
        self.said
            .iter()
            .copied()
            .filter(move |it| it.what.0 == container && it.what.1.reason == "Failed")
    }

    /// When a container began to wait. A status shows only its latest change.
    fn stuck_since(&self, container: &ContainerState) -> Timestamp {
        let first_said = self.failures(&container.name).map(began).min();
        let earlier = first_said.or(self.pod.created.filter(|_| container.container_id.is_empty()));
        earlier.filter(|_| self.is_first_known).map_or(self.run[0].at, |it| it.min(self.run[0].at))
    }

    fn owner(&self) -> String {
        object(&patch::owner(self.pod))
    }
}

fn began(said: &Said) -> Timestamp {
    said.what.1.first_time.unwrap_or(said.at).min(said.at)
}

/// The Secret or ConfigMap that the kubelet says is not there: the reason, a clause, and the fix.
fn missing_object(message: &str, namespace: &str) -> Option<(Reason, String, String)> {
    let kinds = [
        ("secret", "Secret", Reason::SecretMissing),
        ("configmap", "ConfigMap", Reason::ConfigMapMissing),
    ];
    kinds.into_iter().find_map(|(word, kind, reason)| {
        let name = between(message, &format!("{word} \""), "\"")?;
        message.contains(&format!("\"{name}\" not found")).then(|| {
            (
                reason,
                format!("{kind} \"{name}\", which does not exist"),
                format!("create {kind} \"{name}\" in namespace {namespace}, or correct its name"),
            )
        })
    })
}
