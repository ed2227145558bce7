//! The events that follow from a pod's status, and from Kubernetes' Events.

use crate::{self as facts, Ended, kubernetes_event::is_probe_output};
use k8s_openapi::api::core::v1 as core;
use probelight_proto::{
    Duration, Timestamp,
    evidence::RESTARTING_ALL,
    v1::{ContainerState, Event, Hook, KubernetesEvent, ObjectRef, Pod, PodState, event::Detail},
};

use super::{
    id,
    inventory::Inventory,
    pods::{Instance, PodRecord},
};

/// An instance that ended longer ago is reported only if it is known to have been missed.
const OLDEST_NEWS: Duration = Duration::from_secs(3600);
/// How late a report may come and still be taken as having come at once.
const PROMPT: Duration = Duration::from_secs(5);
const INSTANCES_PER_CONTAINER: usize = 4;

/// What is known of a pod from before its latest status.
pub(super) enum Earlier<'a> {
    Status(&'a PodState),
    /// It was made since watching began, so none of its restarts is on record.
    NewPod,
    /// It is older than this store.
    Nothing,
}

/// An event for each instance that ended since the earlier status, its time still on the node's
/// clock and absent if the kubelet gave none.
pub(super) fn terminations(
    pod: &Pod,
    ended: &[Ended],
    earlier: &Earlier,
    now: Timestamp,
) -> Vec<Event> {
    let mut events = Vec::new();
    for ends in ended.chunk_by(|a, b| a.container == b.container) {
        let before = match earlier {
            Earlier::Status(state) => state.containers.iter().find(|c| c.name == ends[0].container),
            _ => None,
        };
        let mut next = match earlier {
            Earlier::Nothing => None,
            _ => Some(before.map_or(0, first_unreported)),
        };
        for end in ends {
            let count = end.termination.restart_count;
            // The store drops what it has by its ID, but retention may have taken an old one. The
            // count alone cannot decide, since a reboot may reset it.
            let is_old = end.finished.is_some_and(|time| now - time > OLDEST_NEWS);
            if is_old && next.is_none_or(|next| count < next) {
                continue;
            }
            let mut termination = end.termination.clone();
            termination.missed = next.map_or(0, |next| count.saturating_sub(next));
            next = next.map(|next| next.max(count + 1));
            // The kubelet removes the containers of a pod that restarts as a whole, and forgets their IDs.
            let removed = before
                .filter(|it| it.restart_count == count && termination.reason == RESTARTING_ALL);
            let container_id = match removed {
                Some(removed) if end.container_id.is_empty() => &removed.container_id,
                _ => &end.container_id,
            };
            let number = count.to_string();
            let instance = if container_id.is_empty() { &number } else { container_id };
            events.push(Event {
                id: id(["termination", &pod.uid, &end.container, instance]),
                time: end.finished,
                node: pod.node.clone(),
                pod: Some(pod.clone()),
                container: end.container.clone(),
                container_id: container_id.clone(),
                detail: Some(Detail::Termination(termination)),
                ..Default::default()
            });
        }
    }
    events
}

/// The number of the first instance whose end this state did not show.
fn first_unreported(state: &ContainerState) -> u32 {
    state.restart_count + u32::from(!state.running && !state.container_id.is_empty())
}

/// Kubernetes gives whole seconds. For a prompt report the best guess is the last moment of that
/// second which has passed, and it keeps an effect after its cause.
pub(super) fn within_second(said: Option<Timestamp>, now: Timestamp) -> Timestamp {
    match said {
        Some(said) if said.nanos == 0 && now - said < PROMPT => said + Duration::from_millis(999),
        said => said.unwrap_or(now),
    }
    .min(now)
}

impl PodRecord {
    pub(super) fn note_instances(&mut self, state: &PodState, ended: &[Ended]) {
        let past = ended
            .iter()
            .map(|e| (&e.container, &e.container_id, e.termination.start_time, e.finished));
        let present = state.containers.iter().filter(|container| container.running);
        let present = present.map(|c| (&c.name, &c.container_id, c.start_time, None));
        for (container, id, started, finished) in past.chain(present).filter(|i| !i.1.is_empty()) {
            if let Some(known) = self.instances.iter_mut().find(|known| known.id == *id) {
                known.finished = known.finished.or(finished);
                continue;
            }
            let is_sibling = |known: &Instance| known.container == *container;
            if self.instances.iter().filter(|known| is_sibling(known)).count()
                == INSTANCES_PER_CONTAINER
                && let Some(oldest) = self.instances.iter().position(is_sibling)
            {
                self.instances.remove(oldest);
            }
            self.instances.reserve_exact(1);
            self.instances.push(Instance {
                container: container.clone(),
                id: id.clone(),
                started,
                finished,
            });
        }
    }

    /// The instance that an Event at this time was about, unless that cannot be told.
    fn instance_at(&self, container: &str, time: Timestamp, reason: &str) -> Option<&str> {
        let second = Some(Timestamp::from_secs(time.seconds));
        let mut begun =
            self.instances.iter().filter(|i| i.container == container && i.started <= second);
        if reason == "BackOff" {
            return begun.rfind(|instance| instance.finished.is_some()).map(|i| i.id.as_str());
        }
        let mut alive =
            begun.filter(|instance| instance.finished.is_none() || instance.finished >= second);
        match (alive.next(), alive.next()) {
            (Some(only), None) => Some(&only.id),
            // In the second of a restart, only a kill is surely about the instance that ended.
            (Some(first), Some(_)) if reason == "Killing" && first.finished.is_some() => {
                Some(&first.id)
            }
            _ => None,
        }
    }
}

impl Inventory {
    /// An Event with its pod and container, its time still on its writer's clock.
    pub(super) fn kubernetes_event(&self, source: &core::Event) -> Event {
        let object = &source.involved_object;
        let [uid, namespace, name] = [&object.uid, &object.namespace, &object.name]
            .map(|field| field.as_deref().unwrap_or_default());
        let mirror = || self.pods.named(namespace, name).filter(|record| record.pod().is_static);
        let is_pod = object.kind.as_deref() == Some("Pod");
        // Its writer chooses the UID, which may be that of another namespace's pod.
        let by_uid = self.pods.get(uid).filter(|record| record.pod().namespace == namespace);
        let record = by_uid.or_else(mirror).filter(|_| is_pod);
        let mut said = facts::kubernetes_event(source, record.and_then(|r| r.secrets.as_ref()));
        self.name_workload(&mut said);
        self.name_conversion(&mut said);
        let preemptor = source.related.as_ref().filter(|_| said.reason == "Preempted");
        said.related = preemptor.and_then(|pod| self.pods.get(pod.uid.as_ref()?)?.pod().owner);

        let time = facts::event_time(source);
        let container = facts::event_container(source).unwrap_or_default();
        let instance =
            record.zip(time).and_then(|(r, time)| r.instance_at(container, time, &said.reason));
        let pod = record.map(PodRecord::pod);
        let node = match object.kind.as_deref() {
            Some("Node") => Some(name.into()),
            _ => pod.as_ref().map(|pod| pod.node.clone()),
        };
        let own_uid = source.metadata.uid.as_deref().unwrap_or_default();
        Event {
            id: id(["event", own_uid, &said.count.to_string()]),
            time,
            node: node.unwrap_or_default(),
            pod,
            container: container.into(),
            container_id: instance.unwrap_or_default().into(),
            detail: Some(Detail::KubernetesEvent(said)),
            ..Default::default()
        }
    }

    pub(super) fn name_conversion(&self, said: &mut KubernetesEvent) {
        let Some((group, kind)) =
            facts::failed_conversion(&said.message).filter(|_| !is_probe_output(&said.message))
        else {
            return;
        };
        let mut hooks = self.hooks().map(|(facts, _)| &facts.hook);
        let converts = |hook: &&Hook| {
            hook.converts_kind == kind && hook.rules.iter().any(|it| it.groups == [group])
        };
        said.webhook = hooks.find(converts).map(|hook| hook.name.clone()).unwrap_or_default();
    }

    fn name_workload(&self, said: &mut KubernetesEvent) {
        let Some(object) = &mut said.object else { return };
        if object.kind == "ReplicaSet"
            && let Some((name, hash)) = object.name.rsplit_once('-')
        {
            let deployment = ObjectRef::new("Deployment", &object.namespace, name);
            // The Event may overtake its Deployment, or outlive it.
            let is_hash = hash.len() >= 6 && hash.chars().all(|c| "456789bcdf".contains(c));
            if is_hash || self.workload(&deployment).is_some() {
                *object = deployment;
            }
        }
        *object = self.scheduled_by(object.clone());
        if said.reason == "FailedCreate"
            && let Some(workload) = self.workload(object)
        {
            said.pod_labels = workload.labels.clone();
            // The status keeps the first error, and each try has its own source port.
            let shape = |error: &str| error.replace(|letter: char| letter.is_ascii_digit(), "");
            said.in_status = workload.failed_call().is_some_and(|failure| {
                said.message.strip_prefix("Error creating: ").map(shape) == Some(shape(failure))
            });
        }
    }
}
