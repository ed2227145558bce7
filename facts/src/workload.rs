//! Deployments, StatefulSets and DaemonSets: their templates, and how far they have rolled out.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::{
        apps::v1::{DaemonSet, Deployment, StatefulSet},
        core::v1::PodTemplateSpec,
    },
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta},
};
use probelight_proto::{
    Timestamp,
    v1::{Pod, TemplateChange, WorkloadStatus},
};

use crate::{
    Selector, TemplateDigest,
    managed_fields::{latest_edit, latest_write},
    message, unsigned,
};

/// What is kept of a workload.
#[derive(Clone, PartialEq)]
pub struct Workload {
    pub replicas: Option<u32>,
    pub labels: BTreeMap<String, String>,
    pub selector: Selector,
    pub has_readiness_probe: bool,
    /// The names of its template's containers.
    pub containers: Vec<String>,
    pub template: TemplateDigest,
    /// The latest change to its template that was seen.
    pub change: Option<TemplateChange>,
    /// The latest change to `replicas` that was seen, if it lowered them. As it arrives, only the manager is set.
    pub scale_down: Option<TemplateChange>,
    /// Its numbers and conditions. A DaemonSet has `wanted` too, though it has no `replicas`.
    pub status: WorkloadStatus,
    /// Present if its template has changed, and its controller leaves its pods as they are.
    pub hold: Option<Hold>,
    /// `minReadySeconds`.
    pub min_ready_seconds: u32,
    /// A StatefulSet's: the StorageClass of each of its volumeClaimTemplates that gives one.
    pub claim_classes: BTreeMap<String, String>,
    /// A StatefulSet's `partition`, if that keeps a change from some of its pods.
    pub partition: Option<u32>,
    /// The latest write that `managedFields` has.
    last_edit: Option<TemplateChange>,
    /// The label, with its value, that the pods of its present template have. Absent until its controller says.
    revision: Option<(&'static str, String)>,
}

/// What keeps a rollout from starting.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hold {
    Paused,
    OnDelete,
}

fn count(number: Option<i32>) -> u32 {
    number.map_or(0, unsigned)
}

impl Workload {
    fn new(
        meta: &ObjectMeta,
        replicas: Option<i32>,
        selector: &LabelSelector,
        template: PodTemplateSpec,
        observed_generation: Option<i64>,
    ) -> Self {
        let spec = template.spec.unwrap_or_default();
        let mut containers = spec.init_containers.iter().flatten().chain(&spec.containers);
        let edits = meta.managed_fields.iter().flatten().filter(|edit| edit.subresource.is_none());
        let is_unobserved = observed_generation < meta.generation;
        Self {
            template: TemplateDigest::of(&spec),
            change: None,
            last_edit: latest_edit(edits),
            scale_down: latest_write(meta, &["/f:spec/f:replicas"]),
            selector: Some(selector).into(),
            replicas: replicas.and_then(|replicas| replicas.try_into().ok()),
            status: WorkloadStatus { wanted: count(replicas), is_unobserved, ..Default::default() },
            hold: None,
            min_ready_seconds: 0,
            claim_classes: BTreeMap::new(),
            partition: None,
            revision: None,
            containers: containers.clone().map(|container| container.name.clone()).collect(),
            labels: template.metadata.and_then(|meta| meta.labels).unwrap_or_default(),
            has_readiness_probe: containers.any(|container| container.readiness_probe.is_some()),
        }
    }

    pub(crate) fn of_deployment(object: &Deployment) -> Self {
        let spec = object.spec.clone().unwrap_or_default();
        let said = object.status.clone().unwrap_or_default();
        let observed = said.observed_generation;
        let mut own =
            Self::new(&object.metadata, spec.replicas, &spec.selector, spec.template, observed);
        let status = &mut own.status;
        status.is_paused = spec.paused == Some(true);
        (status.pods, status.ready) = (count(said.replicas), count(said.ready_replicas));
        status.current = if status.is_paused { status.pods } else { count(said.updated_replicas) };
        let is_behind = count(said.updated_replicas) < status.wanted;
        own.hold = (status.is_paused && is_behind).then_some(Hold::Paused);
        own.min_ready_seconds = count(spec.min_ready_seconds);
        for condition in said.conditions.into_iter().flatten() {
            let words = condition.message.unwrap_or_default();
            match (&*condition.type_, condition.reason.as_deref().unwrap_or_default()) {
                ("ReplicaFailure", "FailedCreate") => status.refusal = message(&words),
                // The controller then leaves the numbers as they were for the template before.
                ("Progressing", "ReplicaSetCreateError") => {
                    (status.current, status.refusal) = (0, message(&words));
                }
                ("Progressing", reason) if !status.is_paused && !status.is_unobserved => {
                    if reason == "ProgressDeadlineExceeded" {
                        status.failure_reason = reason.into();
                        status.failure_message = message(&words);
                    }
                    // The words quote the ReplicaSet of the present template, whose name ends in its hash.
                    let prefix =
                        format!("{}-", object.metadata.name.as_deref().unwrap_or_default());
                    let hash = words.split('"').nth(1).and_then(|name| name.strip_prefix(&prefix));
                    own.revision = hash.map(|hash| ("pod-template-hash", hash.into()));
                }
                _ => {}
            }
        }
        own
    }

    pub(crate) fn of_stateful_set(object: &StatefulSet) -> Self {
        let spec = object.spec.clone().unwrap_or_default();
        let said = object.status.clone().unwrap_or_default();
        let observed = said.observed_generation;
        let mut own =
            Self::new(&object.metadata, spec.replicas, &spec.selector, spec.template, observed);
        let strategy = spec.update_strategy.unwrap_or_default();
        let held_back = match strategy.type_.as_deref() {
            Some("OnDelete") => u32::MAX,
            _ => count(strategy.rolling_update.and_then(|rolling| rolling.partition)),
        };
        let status = &mut own.status;
        (status.pods, status.ready) = (unsigned(said.replicas), count(said.ready_replicas));
        status.current = count(said.updated_replicas).saturating_add(held_back).min(status.pods);
        let is_behind = count(said.updated_replicas) < status.pods;
        own.hold = (held_back == u32::MAX && is_behind).then_some(Hold::OnDelete);
        own.partition = Some(held_back).filter(|held| (1..u32::MAX).contains(held) && is_behind);
        let templates = spec.volume_claim_templates.into_iter().flatten();
        own.claim_classes = templates
            .filter_map(|claim| Some((claim.metadata.name?, claim.spec?.storage_class_name?)))
            .collect();
        own.min_ready_seconds = count(spec.min_ready_seconds);
        status.is_ordered = spec.pod_management_policy.as_deref() != Some("Parallel");
        status.revision = said.update_revision.clone().unwrap_or_default();
        own.revision = said.update_revision.map(|name| ("controller-revision-hash", name));
        own
    }

    pub(crate) fn of_daemon_set(object: &DaemonSet) -> Self {
        let spec = object.spec.clone().unwrap_or_default();
        let said = object.status.clone().unwrap_or_default();
        let observed = said.observed_generation;
        let mut own = Self::new(&object.metadata, None, &spec.selector, spec.template, observed);
        let strategy = spec.update_strategy.and_then(|strategy| strategy.type_);
        let status = &mut own.status;
        status.wanted = unsigned(said.desired_number_scheduled);
        status.pods = unsigned(said.current_number_scheduled);
        status.ready = unsigned(said.number_ready);
        status.current = match strategy.as_deref() {
            Some("OnDelete") => status.pods,
            _ => count(said.updated_number_scheduled),
        };
        own.hold =
            (count(said.updated_number_scheduled) < status.current).then_some(Hold::OnDelete);
        own.min_ready_seconds = count(spec.min_ready_seconds);
        let notes = object.metadata.annotations.as_ref();
        let generation = notes.and_then(|all| all.get("deprecated.daemonset.template.generation"));
        own.revision = generation.map(|number| ("pod-template-generation", number.clone()));
        own
    }

    /// Whether the pod was made from the present template. `None` while that is not known.
    pub fn is_template_of(&self, pod: &Pod) -> Option<bool> {
        let (label, value) = self.revision.as_ref().filter(|_| !self.status.is_unobserved)?;
        Some(pod.labels.get(*label) == Some(value))
    }

    /// The parts in which admission changed a pod of it. `None` unless the pod is of the present template.
    pub fn admission_changes(&self, pod: &Pod, admitted: &TemplateDigest) -> Option<Vec<String>> {
        let kind = &pod.owner.as_ref()?.kind;
        self.is_template_of(pod)?.then(|| admitted.admission_changes(&self.template, kind))
    }

    /// The failed call to a webhook that keeps its pods from being made. Other refusals may quote the
    /// pod's spec, and so say whatever its writer likes.
    pub(crate) fn failed_call(&self) -> Option<&str> {
        let refusal = self.status.refusal.as_str();
        refusal.starts_with("Internal error occurred: failed calling webhook ").then_some(refusal)
    }

    /// Works out its changes from what it was before, if that was seen. `written` is when it became so.
    pub(crate) fn follow(&mut self, before: Option<&Self>, written: Option<Timestamp>) {
        let scaling = self.scale_down.take();
        let Some(before) = before else { return };
        // A write that only removes fields leaves no mark in `managedFields`.
        let edit = match self.last_edit == before.last_edit {
            true => written.map(|time| TemplateChange {
                time: Some(Timestamp::from_secs(time.seconds)),
                manager: "someone".into(),
                ..Default::default()
            }),
            false => self.last_edit.clone(),
        };
        self.change = match before.template == self.template {
            true => before.change.clone(),
            false => {
                let parts = self.template.differences(&before.template);
                let WorkloadStatus { pods, ready, current, .. } = before.status;
                let follows_failure = before.status.wanted > 0 && (ready == 0 || current < pods);
                edit.map(|edit| TemplateChange { parts, follows_failure, ..edit })
            }
        };
        self.scale_down = match before.replicas.zip(self.replicas) {
            Some((from, to)) if from == to => before.scale_down.clone(),
            Some((from, to)) if from > to => {
                let parts = vec![format!("from {from} to {to}")];
                // A write through the `scale` subresource is recorded with no time.
                scaling.map(|scaling| TemplateChange { parts, time: written, ..scaling })
            }
            _ => None,
        };
    }
}

#[cfg(test)]
#[test]
fn a_change_that_leaves_no_mark_is_not_put_down_to_the_writer_before() {
    use serde_json::json;
    let version = |selector: serde_json::Value, manager: &str, time: &str| {
        Workload::of_daemon_set(&crate::object(json!({
            "metadata": {"managedFields": [{"manager": manager, "time": time}]},
            "spec": {"selector": {}, "template": {"spec": {"containers": [], "nodeSelector": selector}}},
        })))
    };
    let (made, later) = ("2026-01-01T00:00:00Z", "2026-01-01T00:05:00Z");
    let before = version(json!({"a": "b"}), "helm", made);
    for (manager, time, expected) in
        [("helm", made, "someone"), ("kubectl-edit", later, "kubectl-edit")]
    {
        let mut after = version(json!(null), manager, time);
        after.follow(Some(&before), later.parse().ok());
        let change = after.change.unwrap();
        assert_eq!((&*change.manager, change.time), (expected, later.parse().ok()));
    }
}
