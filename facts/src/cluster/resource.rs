//! The kinds of object that are watched.

/// A kind of object that is watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Pods,
    Events,
    Services,
    EndpointSlices,
    ValidatingWebhookConfigurations,
    MutatingWebhookConfigurations,
    CustomResourceDefinitions,
    ApiServices,
    Nodes,
    Namespaces,
    NetworkPolicies,
    Deployments,
    StatefulSets,
    DaemonSets,
    ConfigMaps,
    Jobs,
    CronJobs,
    PersistentVolumeClaims,
    StorageClasses,
    PersistentVolumes,
}

impl Resource {
    pub const HOOKS: [Self; 4] = [
        Self::ValidatingWebhookConfigurations,
        Self::MutatingWebhookConfigurations,
        Self::CustomResourceDefinitions,
        Self::ApiServices,
    ];
    /// Those that keep replicas running.
    pub const WORKLOADS: [Self; 3] = [Self::Deployments, Self::StatefulSets, Self::DaemonSets];
    /// Those whose pods run to an end.
    pub const BATCH: [Self; 2] = [Self::Jobs, Self::CronJobs];
    const KINDS: [(Self, &str); 20] = [
        (Self::Pods, "Pod"),
        (Self::Events, "Event"),
        (Self::Services, "Service"),
        (Self::EndpointSlices, "EndpointSlice"),
        (Self::ValidatingWebhookConfigurations, "ValidatingWebhookConfiguration"),
        (Self::MutatingWebhookConfigurations, "MutatingWebhookConfiguration"),
        (Self::CustomResourceDefinitions, "CustomResourceDefinition"),
        (Self::ApiServices, "APIService"),
        (Self::Nodes, "Node"),
        (Self::Namespaces, "Namespace"),
        (Self::NetworkPolicies, "NetworkPolicy"),
        (Self::Deployments, "Deployment"),
        (Self::StatefulSets, "StatefulSet"),
        (Self::DaemonSets, "DaemonSet"),
        (Self::ConfigMaps, "ConfigMap"),
        (Self::Jobs, "Job"),
        (Self::CronJobs, "CronJob"),
        (Self::PersistentVolumeClaims, "PersistentVolumeClaim"),
        (Self::StorageClasses, "StorageClass"),
        (Self::PersistentVolumes, "PersistentVolume"),
    ];

    pub fn all() -> impl Iterator<Item = Self> {
        Self::KINDS.into_iter().map(|(resource, _)| resource)
    }

    /// All that make pods.
    pub fn controllers() -> impl Iterator<Item = Self> + Clone {
        Self::WORKLOADS.into_iter().chain(Self::BATCH)
    }

    pub fn makes_pods(self) -> bool {
        Self::controllers().any(|controller| controller == self)
    }

    pub fn of_kind(kind: &str) -> Option<Self> {
        Self::KINDS.into_iter().find(|(_, name)| *name == kind).map(|(resource, _)| resource)
    }

    pub fn kind(self) -> &'static str {
        Self::KINDS[self as usize].1
    }

    /// As RBAC spells it.
    pub fn plural(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// The path of its API group and version.
    pub fn api(self) -> &'static str {
        match self {
            Self::Pods
            | Self::Events
            | Self::Services
            | Self::Nodes
            | Self::Namespaces
            | Self::ConfigMaps
            | Self::PersistentVolumeClaims
            | Self::PersistentVolumes => "/api/v1",
            Self::EndpointSlices => "/apis/discovery.k8s.io/v1",
            Self::ValidatingWebhookConfigurations | Self::MutatingWebhookConfigurations => {
                "/apis/admissionregistration.k8s.io/v1"
            }
            Self::CustomResourceDefinitions => "/apis/apiextensions.k8s.io/v1",
            Self::ApiServices => "/apis/apiregistration.k8s.io/v1",
            Self::NetworkPolicies => "/apis/networking.k8s.io/v1",
            Self::Deployments | Self::StatefulSets | Self::DaemonSets => "/apis/apps/v1",
            Self::Jobs | Self::CronJobs => "/apis/batch/v1",
            Self::StorageClasses => "/apis/storage.k8s.io/v1",
        }
    }

    pub fn is_namespaced(self) -> bool {
        !(Self::HOOKS.contains(&self)
            || matches!(
                self,
                Self::Nodes | Self::Namespaces | Self::StorageClasses | Self::PersistentVolumes
            ))
    }
}
