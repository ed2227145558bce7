//! Where probelight is installed, by evidence that a tenant cannot make.
//!
//! Whoever owns a namespace, even one named `probelight`, can give a pod the aggregator's labels and
//! anyone the right to reach it. Its answers would end in commands for an administrator to run.

use anyhow::{Result, bail};
use k8s_openapi::api::{
    core::v1::{ConfigMap, Pod},
    rbac::v1::ClusterRoleBinding,
};
use kube::api::ListParams;

use crate::{
    cluster::{ApiError, Cluster, WHILE_AWAY},
    output::HINT,
};

pub const DEFAULT_NAMESPACE: &str = "probelight";
pub const JOIN_A_TEAM: &str =
    "an administrator can name you in the chart's access.teams; then no flag is needed";
/// The name of the chart's ClusterRoleBinding, and of the ServiceAccount that it binds.
const BINDING: &str = "probelight-aggregator";

/// The namespace whose aggregator may be trusted.
pub async fn trusted_namespace(cluster: &Cluster) -> Result<String> {
    match bound_namespace(cluster).await {
        Ok(namespace) => Ok(namespace),
        Err(ApiError::NotFound(why)) => bail!(
            "found no aggregator: probelight is not installed{HINT}{why}; the chart makes \
             it{HINT}`probelight why` and `probelight check` work without the chart"
        ),
        Err(ApiError::Forbidden(_)) if runs_agents(cluster, DEFAULT_NAMESPACE).await? => {
            Ok(DEFAULT_NAMESPACE.into())
        }
        Err(ApiError::Forbidden(_)) => bail!(
            "found no aggregator: you may not get ClusterRoleBinding {BINDING}, which says where it \
             runs{HINT}name the namespace that your administrator installed it in with \
             --probelight-namespace, or use --server with a token{HINT}{JOIN_A_TEAM}"
        ),
        Err(error) => bail!("{error}{HINT}{WHILE_AWAY}"),
    }
}

/// The namespace that an administrator of the cluster has given the aggregator's rights to.
pub async fn bound_namespace(cluster: &Cluster) -> Result<String, ApiError> {
    let path = format!("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/{BINDING}");
    let binding = match cluster.get::<ClusterRoleBinding>(&path).await {
        Err(ApiError::NotFound(_)) => ClusterRoleBinding::default(),
        answer => answer?,
    };
    let mut subjects = binding.subjects.into_iter().flatten();
    let account =
        subjects.find(|subject| subject.kind == "ServiceAccount" && subject.name == BINDING);
    account.and_then(|account| account.namespace).ok_or_else(|| {
        ApiError::NotFound(format!("no ClusterRoleBinding {BINDING} names its ServiceAccount"))
    })
}

/// The CA that signs the aggregator's certificate.
pub async fn published_ca(cluster: &Cluster, namespace: &str) -> Result<Vec<u8>, ApiError> {
    let path = format!("/api/v1/namespaces/{namespace}/configmaps/probelight-ca");
    let ca = cluster.get::<ConfigMap>(&path).await?.data.and_then(|mut data| data.remove("ca.crt"));
    let missing = || ApiError::Other("ConfigMap probelight-ca has no ca.crt".into());
    ca.map(String::into_bytes).ok_or_else(missing)
}

/// The evidence for a user who may only list the namespace's pods. Whoever may start a pod with an
/// agent's privileges can read all memory on the nodes, a real aggregator's too, and so is no tenant.
async fn runs_agents(cluster: &Cluster, namespace: &str) -> Result<bool> {
    let mut found = false;
    match each_pod(cluster, namespace, "agent", |pod| found |= can_read_its_node(&pod)).await {
        Ok(()) | Err(ApiError::Forbidden(_)) => Ok(found),
        Err(error) => bail!("{error}{HINT}{WHILE_AWAY}"),
    }
}

fn can_read_its_node(pod: &Pod) -> bool {
    let Some(spec) = &pod.spec else { return false };
    let mut contexts =
        spec.containers.iter().filter_map(|container| container.security_context.as_ref());
    let can_trace = contexts.any(|context| {
        let added = context.capabilities.iter().flat_map(|capabilities| &capabilities.add);
        let added: Vec<_> = added.flatten().map(String::as_str).collect();
        context.privileged == Some(true) || added.contains(&"BPF") && added.contains(&"PERFMON")
    });
    let is_running =
        pod.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Running");
    // In the sandbox of a RuntimeClass, privileges may reach no further than the pod.
    is_running && can_trace && spec.host_pid == Some(true) && spec.runtime_class_name.is_none()
}

/// The selector for the pods of `agent` or `aggregator`.
pub fn labels(component: &str) -> String {
    format!("app.kubernetes.io/name=probelight,app.kubernetes.io/component={component}")
}

pub async fn each_pod(
    cluster: &Cluster,
    namespace: &str,
    component: &str,
    mut visit: impl FnMut(Pod),
) -> Result<(), ApiError> {
    let path = format!("/api/v1/namespaces/{namespace}/pods");
    // From the API server's cache, or it would read every pod of the namespace from etcd.
    let parameters = ListParams::default().labels(&labels(component)).match_any();
    let mut unreadable = None;
    let take = |mut page: serde_json::Value| {
        for item in page["items"].as_array_mut().map(std::mem::take).unwrap_or_default() {
            match serde_json::from_value(item) {
                Ok(pod) => visit(pod),
                Err(error) => unreadable = Some(ApiError::Other(error.to_string())),
            }
        }
    };
    cluster.list(&path, parameters, take).await?;
    unreadable.map_or(Ok(()), Err)
}
