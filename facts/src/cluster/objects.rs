//! What is watched, and what is kept of each object as it arrives.

use std::collections::BTreeMap;

pub use super::resource::Resource;
use crate::{
    self as facts, Ended, HookFacts, MUTE_ANNOTATION, Mute, ProbeSecrets, TemplateDigest,
    claim::{Claim, Volume},
    job::{Job, Schedule},
    managed_fields::latest_write,
    placement::{self, NodeTerm},
    workload::Workload,
};
use k8s_openapi::{
    api::{
        admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
        apps::v1::{DaemonSet, Deployment, StatefulSet},
        batch::v1 as batch,
        core::v1 as core,
        discovery::v1::EndpointSlice,
        networking::v1::NetworkPolicy,
        storage::v1::StorageClass,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1 as extensions,
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use probelight_proto::{
    Timestamp,
    v1::{
        Endpoint, NetworkPolicyState, NodeState, ObjectRef, Pod, PodState, ServiceChange,
        ServiceField, ServiceState, TemplateChange,
    },
};
use serde_json::{Value, from_value};

impl Resource {
    /// Cuts down one item of a list.
    pub fn read(self, mut json: Value) -> serde_json::Result<Seen> {
        Ok(match self {
            Self::Pods => pod(from_value(json)?),
            Self::Events => event(from_value(json)?),
            Self::Services => service(from_value(json)?),
            Self::EndpointSlices => slice(from_value(json)?),
            Self::ValidatingWebhookConfigurations => validating(from_value(json)?),
            Self::MutatingWebhookConfigurations => mutating(from_value(json)?),
            Self::CustomResourceDefinitions => {
                definition(from_value(json["metadata"].take())?, from_value(json["spec"].take())?)
            }
            Self::ApiServices => api_service(from_value(json)?),
            Self::Nodes => node(from_value(json)?),
            Self::Namespaces => namespace(from_value(json)?),
            Self::NetworkPolicies => policy(from_value(json)?),
            Self::Deployments => deployment(from_value(json)?),
            Self::StatefulSets => stateful_set(from_value(json)?),
            Self::DaemonSets => daemon_set(from_value(json)?),
            Self::ConfigMaps => config_map(&from_value(json["metadata"].take())?),
            Self::Jobs => job(from_value(json)?),
            Self::CronJobs => cron_job(from_value(json)?),
            Self::PersistentVolumeClaims => claim(from_value(json)?),
            Self::PersistentVolumes => volume(from_value(json)?),
            Self::StorageClasses => storage_class(from_value(json)?),
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub fn to_ref(&self, kind: &str) -> ObjectRef {
        ObjectRef::new(kind, &self.namespace, &self.name)
    }
}

impl From<&ObjectRef> for Key {
    fn from(object: &ObjectRef) -> Self {
        Self::new(&object.namespace, &object.name)
    }
}

/// One object as the API server sent it, cut down.
pub struct Seen {
    pub key: Key,
    pub uid: String,
    pub created: Option<Timestamp>,
    /// When it last changed, as far as its own fields tell.
    pub changed: Option<Timestamp>,
    pub object: Object,
    pub mute: Option<Result<Mute, &'static str>>,
}

#[derive(PartialEq)]
pub enum Object {
    Pod(Box<PodFacts>),
    /// Whole, since masking it takes its pod.
    Event(Box<core::Event>),
    /// As it arrives, its `changes` tell only who last wrote each field, and when.
    Service(Box<ServiceState>),
    Slice(Vec<Endpoint>),
    Hooks(Vec<HookFacts>),
    /// The kind that it defines, and its conversion webhook.
    Definition(String, Vec<HookFacts>),
    /// The latest edit of its data, unless that made it.
    ConfigMap(Option<TemplateChange>),
    /// With its labels.
    Node(Box<NodeState>, BTreeMap<String, String>),
    Namespace(BTreeMap<String, String>),
    Policy(Box<NetworkPolicyState>),
    Workload(Box<Workload>),
    Job(Box<Job>),
    CronJob(Box<Schedule>),
    Claim(Box<Claim>),
    Volume(Box<Volume>),
    Class {
        provisioner: String,
    },
    /// Of no interest as it is now.
    Other,
}

impl Object {
    /// The hooks that it configures.
    pub fn hooks(&self) -> &[HookFacts] {
        match self {
            Self::Hooks(hooks) | Self::Definition(_, hooks) => hooks,
            _ => &[],
        }
    }
}

#[derive(Clone, PartialEq)]
pub struct PodFacts {
    pub pod: Pod,
    pub state: PodState,
    /// When its Ready condition last changed.
    pub readiness_changed: Option<Timestamp>,
    pub ended: Vec<Ended>,
    pub secrets: ProbeSecrets,
    /// While it has no node: the ways in which a node may suit it.
    pub node_terms: Vec<NodeTerm>,
    /// Its spec as admission left it; absent once that was edited.
    pub admitted: Option<TemplateDigest>,
}

/// A CustomResourceDefinition's spec without its schemas, which are large and may nest too deep to parse.
#[derive(Clone, Debug, serde::Deserialize)]
pub struct DefinitionSpec {
    group: String,
    names: extensions::CustomResourceDefinitionNames,
    conversion: Option<extensions::CustomResourceConversion>,
}

fn seen(meta: &ObjectMeta, object: Object) -> Seen {
    let edits = meta.managed_fields.iter().flatten().map(|edit| &edit.time);
    let times = edits.chain([&meta.creation_timestamp]).flatten();
    Seen {
        key: Key {
            namespace: meta.namespace.clone().unwrap_or_default(),
            name: meta.name.clone().unwrap_or_default(),
        },
        uid: meta.uid.clone().unwrap_or_default(),
        created: meta.creation_timestamp.as_ref().map(facts::timestamp),
        changed: times.map(facts::timestamp).max(),
        object,
        mute: meta.annotations.as_ref().and_then(|all| Some(all.get(MUTE_ANNOTATION)?.parse())),
    }
}

pub fn pod(pod: core::Pod) -> Seen {
    let unplaced = pod.spec.as_ref().filter(|spec| spec.node_name.is_none());
    let unedited = pod.spec.as_ref().filter(|_| pod.metadata.generation <= Some(1));
    let mut conditions = pod.status.iter().flat_map(|status| &status.conditions).flatten();
    let ready = conditions.find(|condition| condition.type_ == "Ready");
    let facts = PodFacts {
        readiness_changed: ready
            .and_then(|it| it.last_transition_time.as_ref())
            .map(facts::timestamp),
        node_terms: unplaced.map(placement::node_terms).unwrap_or_default(),
        admitted: unedited.map(TemplateDigest::of),
        pod: facts::pod(&pod),
        state: facts::pod_state(&pod),
        ended: facts::terminations(&pod),
        secrets: ProbeSecrets::of(&pod),
    };
    let terminating = facts.pod.terminating_since;
    let seen = seen(&pod.metadata, Object::Pod(facts.into()));
    Seen { changed: seen.changed.max(terminating), ..seen }
}

pub fn event(event: core::Event) -> Seen {
    let other = seen(&event.metadata, Object::Other);
    match facts::bears_on_incidents(&event) {
        true => Seen { object: Object::Event(event.into()), ..other },
        false => other,
    }
}

pub fn service(service: core::Service) -> Seen {
    // The API server chooses the address, so no manager owns it.
    let fields = [
        (ServiceField::Selector, "/f:spec/f:selector"),
        (ServiceField::Ports, "/f:spec/f:ports"),
        (ServiceField::Addresses, "/f:spec"),
    ];
    let writes = fields.map(|(field, path)| {
        let TemplateChange { time, manager, .. } =
            latest_write(&service.metadata, &[path]).unwrap_or_default();
        ServiceChange { field: field.into(), time, manager, ..Default::default() }
    });
    let state = ServiceState { changes: writes.into(), ..facts::service(&service) };
    seen(&service.metadata, Object::Service(state.into()))
}

/// It is named `service/slice`, so that a Service's slices sort together.
pub fn slice(slice: EndpointSlice) -> Seen {
    let labels = slice.metadata.labels.as_ref();
    let service = labels.and_then(|labels| labels.get("kubernetes.io/service-name"));
    let mut seen = seen(&slice.metadata, Object::Slice(facts::endpoints(&slice)));
    seen.key.name = format!("{}/{}", service.map_or("", String::as_str), seen.key.name);
    seen
}

pub fn validating(configuration: ValidatingWebhookConfiguration) -> Seen {
    seen(&configuration.metadata, Object::Hooks(facts::validating_hooks(&configuration)))
}

pub fn mutating(configuration: MutatingWebhookConfiguration) -> Seen {
    seen(&configuration.metadata, Object::Hooks(facts::mutating_hooks(&configuration)))
}

pub fn api_service(api: APIService) -> Seen {
    seen(&api.metadata, Object::Hooks(facts::api_service_hook(&api).into_iter().collect()))
}

pub fn definition(
    metadata: ObjectMeta,
    DefinitionSpec { group, names, conversion }: DefinitionSpec,
) -> Seen {
    let spec =
        extensions::CustomResourceDefinitionSpec { group, names, conversion, ..Default::default() };
    let whole = extensions::CustomResourceDefinition { metadata, spec, status: None };
    let hooks = facts::conversion_hook(&whole).into_iter().collect();
    seen(&whole.metadata, Object::Definition(whole.spec.names.kind, hooks))
}

/// Only metadata is asked for. It says who last wrote each field, and when.
pub fn config_map(meta: &ObjectMeta) -> Seen {
    seen(meta, Object::ConfigMap(data_edit(meta)))
}

/// The latest write to the data of a ConfigMap or a Secret, unless that made it.
pub fn data_edit(meta: &ObjectMeta) -> Option<TemplateChange> {
    let created = meta.creation_timestamp.as_ref().map(facts::timestamp);
    latest_write(meta, &["/f:data", "/f:binaryData", "/f:stringData"])
        .filter(|write| write.time > created)
}

pub fn node(node: core::Node) -> Seen {
    /// Karpenter and the cluster autoscaler taint a node that they remove, and may never cordon it.
    const REMOVAL_TAINTS: [&str; 3] =
        ["karpenter.sh/disrupted", "karpenter.sh/disruption", "ToBeDeletedByClusterAutoscaler"];
    let spec = node.spec.unwrap_or_default();
    let mut taints = spec.taints.iter().flatten();
    let status = node.status.unwrap_or_default();
    let conditions = status.conditions.unwrap_or_default();
    let ready = conditions.iter().find(|c| c.type_ == "Ready").cloned();
    let unready = ready.clone().filter(|ready| ready.status != "True").unwrap_or_default();
    let pressures =
        conditions.iter().filter(|c| c.type_.ends_with("Pressure") && c.status == "True");
    let addresses = status.addresses.into_iter().flatten().filter(|a| a.type_.ends_with("IP"));
    let is_ready = ready.as_ref().is_some_and(|ready| ready.status == "True");
    // A Node that was just made has no Ready condition yet.
    let no_reason = if is_ready { "" } else { NodeState::NO_REASON };
    let state = NodeState {
        boot_id: status.node_info.map(|info| info.boot_id).unwrap_or_default(),
        ready: is_ready,
        addresses: addresses.map(|address| address.address).collect(),
        reason: unready.reason.unwrap_or_else(|| no_reason.into()),
        message: facts::clip(&facts::mask(&unready.message.unwrap_or_default()), 1024),
        pressures: pressures.map(|condition| condition.type_.clone()).collect(),
        unschedulable: spec.unschedulable == Some(true),
        is_being_removed: node.metadata.deletion_timestamp.is_some()
            || taints.any(|taint| REMOVAL_TAINTS.contains(&&*taint.key)),
        ..Default::default()
    };
    // Heartbeats edit a node all the time.
    let changed = ready.and_then(|ready| ready.last_transition_time);
    let labels = node.metadata.labels.clone().unwrap_or_default();
    Seen {
        changed: changed.as_ref().map(facts::timestamp),
        ..seen(&node.metadata, Object::Node(state.into(), labels))
    }
}

pub fn namespace(namespace: core::Namespace) -> Seen {
    let labels = namespace.metadata.labels.clone().unwrap_or_default();
    seen(&namespace.metadata, Object::Namespace(labels))
}

pub fn policy(policy: NetworkPolicy) -> Seen {
    let written = latest_write(&policy.metadata, &["/f:spec"]);
    let object = match facts::policy::ingress_policy(policy.spec.unwrap_or_default()) {
        Some(state) => Object::Policy(NetworkPolicyState { written, ..state }.into()),
        None => Object::Other,
    };
    seen(&policy.metadata, object)
}

pub fn deployment(object: Deployment) -> Seen {
    seen(&object.metadata, Object::Workload(Workload::of_deployment(&object).into()))
}

pub fn stateful_set(object: StatefulSet) -> Seen {
    seen(&object.metadata, Object::Workload(Workload::of_stateful_set(&object).into()))
}

pub fn daemon_set(object: DaemonSet) -> Seen {
    seen(&object.metadata, Object::Workload(Workload::of_daemon_set(&object).into()))
}

pub fn job(object: batch::Job) -> Seen {
    seen(&object.metadata, Object::Job(Job::of(&object).into()))
}

pub fn cron_job(object: batch::CronJob) -> Seen {
    seen(&object.metadata, Object::CronJob(Schedule::of(&object).into()))
}

pub fn claim(object: core::PersistentVolumeClaim) -> Seen {
    seen(&object.metadata, Object::Claim(Claim::of(&object).into()))
}

pub fn volume(object: core::PersistentVolume) -> Seen {
    seen(&object.metadata, Object::Volume(Volume::of(&object).into()))
}

pub fn storage_class(class: StorageClass) -> Seen {
    seen(&class.metadata, Object::Class { provisioner: class.provisioner })
}
