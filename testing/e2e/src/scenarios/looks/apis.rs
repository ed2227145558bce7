//! Kubernetes' own Go programs, as clients that give up on the API.

use super::{client, expect_exit};
use crate::{harness::prelude::*, shop::Shop};

#[rustfmt::skip]
pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("exit-kind-missing", "kubectl needs a CRD that comes later, and a version that is gone", kind_missing),
        Scenario::new("exit-forbidden", "kubectl lists pods as the default service account", forbidden),
        Scenario::new("exit-leadership-lost", "a controller manager's packets to the API server are dropped", leadership_lost).alone(),
    ]
}

/// A command that needs this kind.
pub fn create(api_version: &str, kind: &str) -> String {
    let object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a"}});
    format!("echo '{object}' | kubectl create --validate=false --dry-run=client -f -")
}

async fn kind_missing(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    let group = format!("{}.example.io", s.namespace);
    s.allow("budgets", "app-exited");
    for (name, api_version, kind) in [
        ("issuer", &*format!("{group}/v1"), "Issuer"),
        ("budgets", "policy/v1beta1", "PodDisruptionBudget"),
    ] {
        s.apply(client(
            name,
            "kubectl",
            &format!("{} && exec sleep 900", create(api_version, kind)),
        ))
        .await?;
    }
    let incident = expect_exit(
        &s,
        "issuer",
        "api-kind-missing",
        &["no CustomResourceDefinition or APIService serves"],
    )
    .await?;
    ensure!(incident.confidence() == "observed", "{incident:?}");
    expect_exit(&s, "budgets", "api-kind-missing", &["serves policy only as v1"]).await?;
    s.stop_if_kept()?;
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    s.apply(json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("issuers.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": {"kind": "Issuer", "plural": "issuers"}, "versions": [version]},
    })).await?;
    s.closed(&incident).await.map(drop)
}

async fn forbidden(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    s.apply(client("lister", "kubectl", "exec kubectl get deployments")).await?;
    let words =
        ["default service account", "list deployments.apps in namespace", "set serviceAccountName"];
    expect_exit(&s, "lister", "api-forbidden", &words).await.map(drop)
}

/// A controller manager with nothing to do but lead.
pub async fn leader(s: &Stage, lease_seconds: u32) -> Result<App> {
    s.kubectl(&["create", "role", "leader", "--verb=get,create,update", "--resource=leases"])
        .await?;
    s.kubectl(&[
        "create",
        "rolebinding",
        "leader",
        "--role=leader",
        &format!("--serviceaccount={}:default", s.namespace),
    ])
    .await?;
    let script = format!(
        "exec kube-controller-manager --controllers=ttl --secure-port=0 --leader-elect-resource-namespace={} \
         --leader-elect-lease-duration={lease_seconds}s --leader-elect-renew-deadline=4s --leader-elect-retry-period=1s",
        s.namespace
    );
    Ok(client("manager", "kube-controller-manager", &script))
}

async fn leadership_lost(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    s.apply(leader(&s, 6).await?).await?;
    let pod = s.running("manager").await?;
    s.retry("it to lead", async || {
        s.kubectl(&["get", "lease", "kube-controller-manager"]).await.map(Some)
    })
    .await?;
    s.firewall("worker", "prerouting", &format!("ip saddr {} drop", pod.address)).await?;
    expect_exit(&s, "manager", "leader-election-lost", &["check the API server, etcd"])
        .await
        .map(drop)
}
