//! `probelight changes`: who last wrote which objects, by their `managedFields`.
//!
//! Kubernetes keeps the latest write of each manager, and nothing of an object that was deleted.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use k8s_openapi::{api::apps::v1::ReplicaSet, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::api::ListParams;
use probelight_facts::timestamp;
use probelight_proto::{Duration, Timestamp, v1::ObjectRef};
use probelight_report::{terminal::Table, words};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Outcome,
    amiss::rollout,
    args::Flags,
    cluster::{ApiError, Cluster},
    output::Output,
    session::in_namespaces,
    target::is_name,
    unseen::Unseen,
};

const DEFAULT_WINDOW: Duration = Duration::from_secs(3_600);
const PAGE: u32 = 200;
/// Secrets are left out: a list of them holds their values.
const KINDS: [(&str, &str, &str); 8] = [
    ("Deployment", "apis/apps/v1", "deployments"),
    ("StatefulSet", "apis/apps/v1", "statefulsets"),
    ("DaemonSet", "apis/apps/v1", "daemonsets"),
    ("CronJob", "apis/batch/v1", "cronjobs"),
    ("ConfigMap", "api/v1", "configmaps"),
    ("Service", "api/v1", "services"),
    ("Ingress", "apis/networking.k8s.io/v1", "ingresses"),
    ("NetworkPolicy", "apis/networking.k8s.io/v1", "networkpolicies"),
];

#[derive(Deserialize, Serialize)]
pub struct Change {
    pub time: Timestamp,
    pub object: ObjectRef,
    /// The program that wrote it, such as "helm". Empty for a rollout.
    pub manager: String,
    pub what: String,
}

pub async fn run(flags: &Flags, output: Output) -> Result<Outcome> {
    ensure!(flags.from.is_none(), "changes reads a cluster, not an export");
    let cluster = Cluster::new(&flags.connection).await?;
    let mut namespaces = flags.named_namespaces();
    if namespaces.is_empty() && !flags.all_namespaces {
        namespaces.push(cluster.context_namespace().into());
    }
    let now = Timestamp::now();
    let until = flags.until.map_or(now, |until| until.resolve(now));
    let since = flags.since.map_or(until - DEFAULT_WINDOW, |since| since.resolve(now));
    let labels = flags.selector.as_deref().unwrap_or_default();

    let mut changes = Vec::new();
    let everywhere = namespaces.is_empty().then_some("");
    for namespace in namespaces.iter().map(String::as_str).chain(everywhere) {
        ensure!(is_name(namespace), "{namespace:?} is not the name of a namespace");
        if everywhere.is_none()
            && let Some(unseen) = Unseen::in_cluster(&cluster, namespace).await
        {
            return Err(unseen.into());
        }
        let mut found = read(&cluster, namespace, labels, output).await?;
        if found.is_none() && everywhere.is_some() {
            let own = cluster.context_namespace();
            output.warn(&format!("you may not look in every namespace, so only {own} is read"));
            found = read(&cluster, own, labels, output).await?;
        }
        changes.extend(found.context("you may list no workload there; name a namespace of yours")?);
    }
    changes.retain(|change| (since..=until).contains(&change.time));
    changes.sort_by_key(|change| change.time);

    if output.json {
        changes.iter().try_for_each(|change| output.print_json(change))?;
    } else if changes.is_empty() {
        let (place, since) = (in_namespaces(&namespaces), words::date_time(since));
        output.note(&format!("No write was found{place} since {since}."));
    } else {
        let cells = |it: &Change| {
            vec![
                words::date_time(it.time),
                words::object(&it.object),
                it.manager.clone(),
                it.what.clone(),
            ]
        };
        let rows: Vec<_> = changes.iter().map(cells).collect();
        let table = Table::new(output.look, &["TIME", "OBJECT", "BY", "WHAT"], &rows);
        let rows = rows.iter().map(|row| table.marked_row(row, &[]));
        output.print(&(table.heading() + &String::from_iter(rows)))?;
    }
    output.note(
        "Not shown: Secrets, deleted objects, rollbacks, kubectl scale, and all but each program's latest write.",
    );
    Ok(Outcome::Done)
}

/// `None` if every kind is forbidden.
async fn read(
    cluster: &Cluster,
    namespace: &str,
    labels: &str,
    output: Output,
) -> Result<Option<Vec<Change>>> {
    let scope =
        if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
    let (mut changes, mut forbidden) = (Vec::new(), Vec::new());
    for (kind, group, resource) in KINDS {
        let take = |page: Value| {
            let items = page["items"].as_array().into_iter().flatten();
            let all = items.filter_map(|item| ObjectMeta::deserialize(&item["metadata"]).ok());
            changes.extend(all.flat_map(|meta| writes(kind, meta)));
        };
        let parameters = ListParams::default().labels(labels).limit(PAGE);
        match cluster.list(&format!("/{group}{scope}/{resource}"), parameters, take).await {
            Err(ApiError::Forbidden(_)) => forbidden.push(resource),
            listed => listed?,
        }
    }
    if forbidden.len() == KINDS.len() {
        return Ok(None);
    } else if !forbidden.is_empty() {
        output.warn(&format!("you may not list {}", words::list(&forbidden, KINDS.len())));
    }
    changes.extend(rollouts(
        &cluster.list_in::<ReplicaSet>(namespace, labels).await.unwrap_or_default(),
    ));
    Ok(Some(changes))
}

fn writes(kind: &str, meta: ObjectMeta) -> Vec<Change> {
    let name = meta.name.unwrap_or_default();
    let object = ObjectRef::new(kind, &meta.namespace.unwrap_or_default(), &name);
    let mut changes = Vec::new();
    for edit in meta.managed_fields.into_iter().flatten() {
        let manager = edit.manager.unwrap_or_default();
        let what = match edit.subresource.as_deref() {
            Some("scale") => "scaled",
            Some(_) => continue,
            None if manager == "kube-controller-manager" => continue,
            None if edit.time == meta.creation_timestamp => "created",
            None => "changed",
        };
        let change = |time| Change { time, object: object.clone(), manager, what: what.into() };
        changes.extend(edit.time.as_ref().map(timestamp).map(change));
    }
    changes
}

fn rollouts(sets: &[ReplicaSet]) -> Vec<Change> {
    let mut by_owner = BTreeMap::<_, Vec<_>>::new();
    for set in sets {
        let owners = set.metadata.owner_references.iter().flatten();
        for owner in owners.filter(|owner| owner.kind == "Deployment") {
            by_owner.entry((set.metadata.namespace.as_deref(), &owner.name)).or_default().push(set);
        }
    }
    let change = |((namespace, name), sets): ((Option<&str>, &String), _)| {
        let rollout = rollout::of_deployment(sets)?;
        let object = ObjectRef::new("Deployment", namespace?, name);
        Some(Change { time: rollout.at, object, manager: String::new(), what: rollout.words })
    };
    by_owner.into_iter().filter_map(change).collect()
}
