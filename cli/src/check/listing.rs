//! The objects of a cluster, a page at a time.

use anyhow::{Context, Result, bail};
use kube::api::ListParams;

use super::inventory::Inventory;
use crate::{
    args::Connection,
    cluster::{ApiError, Cluster},
    output::{HINT, Output},
    unseen::Unseen,
};

/// Templates come before pods, so that a fault is reported on the object that a person edits.
const NAMESPACED: [(&str, &str); 9] = [
    ("apis/apps/v1", "deployments"),
    ("apis/apps/v1", "statefulsets"),
    ("apis/apps/v1", "daemonsets"),
    ("apis/batch/v1", "cronjobs"),
    ("apis/batch/v1", "jobs"),
    ("api/v1", "pods"),
    ("api/v1", "services"),
    ("apis/discovery.k8s.io/v1", "endpointslices"),
    ("apis/networking.k8s.io/v1", "networkpolicies"),
];
const CLUSTER_WIDE: [(&str, &str); 5] = [
    ("api/v1", "namespaces"),
    ("apis/admissionregistration.k8s.io/v1", "validatingwebhookconfigurations"),
    ("apis/admissionregistration.k8s.io/v1", "mutatingwebhookconfigurations"),
    ("apis/apiextensions.k8s.io/v1", "customresourcedefinitions"),
    ("apis/apiregistration.k8s.io/v1", "apiservices"),
];
const PAGE: u32 = 250;

/// Reads what it may, and says in a few words what that was.
pub async fn read(
    connection: &Connection,
    namespace: Option<&str>,
    inventory: &mut Inventory,
    output: Output,
) -> Result<String> {
    let cluster = Cluster::new(connection).await?;
    let mut place = read_in(&cluster, namespace, inventory, output).await?;
    if place.is_none() && namespace.is_none() {
        place = read_in(&cluster, Some(cluster.context_namespace()), inventory, output).await?;
    }
    let hint = namespace.map_or(format!("{HINT}choose a namespace with -n"), |_| String::new());
    place.with_context(|| format!("you may list neither workloads nor Services there{hint}"))
}

/// `None`, having read nothing, if all that is in a namespace is forbidden.
async fn read_in(
    cluster: &Cluster,
    namespace: Option<&str>,
    inventory: &mut Inventory,
    output: Output,
) -> Result<Option<String>> {
    let scope = namespace.map_or(String::new(), |name| format!("/namespaces/{name}"));
    let namespaced = NAMESPACED.map(|(api, plural)| (format!("/{api}{scope}/{plural}"), plural));
    let cluster_wide = CLUSTER_WIDE.map(|(api, plural)| (format!("/{api}/{plural}"), plural));
    let mut forbidden = Vec::new();
    for (at, (path, plural)) in namespaced.into_iter().chain(cluster_wide).enumerate() {
        let seen_before = inventory.seen;
        match cluster
            .list(&path, ListParams::default().limit(PAGE), |page| {
                let malformed = inventory.add(page, None);
                inventory.input_errors.extend(malformed);
            })
            .await
        {
            Ok(()) => {}
            Err(ApiError::Forbidden(_)) => forbidden.push(plural),
            Err(error) => bail!("{error}{HINT}to check files, name them: probelight check PATH..."),
        }
        if at + 1 == NAMESPACED.len() && forbidden.len() == NAMESPACED.len() {
            return Ok(None);
        }
        // With -n, the count is of what is in that namespace.
        if at >= NAMESPACED.len() && namespace.is_some() {
            inventory.seen = seen_before;
        }
    }
    if let Some(namespace) = namespace.filter(|_| inventory.seen == 0)
        && let Some(unseen) = Unseen::in_cluster(cluster, namespace).await
    {
        // As plain text, since the exit status of `Unseen` would here mean that a fault was found.
        bail!("{unseen}");
    }
    if !forbidden.is_empty() {
        output
            .warn(&format!("you may not list {}, so those were not checked", forbidden.join(", ")));
    }
    let has_services = !forbidden.contains(&"services");
    inventory.objects.has_all_services = has_services;
    inventory.objects.has_endpoints = !forbidden.contains(&"endpointslices");
    inventory.retain_hooks(|service| match service {
        Some(service) => has_services && namespace.is_none_or(|name| name == service.namespace),
        None => namespace.is_none(),
    });
    inventory.seen += if namespace.is_some() { inventory.objects.hooks.len() } else { 0 };
    Ok(Some(namespace.map_or("the cluster".into(), |name| format!("namespace {name}"))))
}
