//! probelight on clusters that are set up in other ways than the lab, or that have tenants.

mod chart;
mod install;
mod large;
mod nodes;
mod postgres;
mod tenants;
mod upgrade;

use probelight_proto::v1::GetStatusResponse;

use crate::harness::prelude::*;

const AGENTS: &str = "--selector=app.kubernetes.io/component=agent";
const AGGREGATOR: &str = "deployment/probelight-aggregator";

#[rustfmt::skip]
pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("tenant-forges-a-call", "a tenant's kube-apiserver fails TLS with another's webhook", tenants::forged_call),
        Scenario::new("managed-tenant-forges-a-call", "the same, seen only at the backend", tenants::forged_call).managed(),
        Scenario::new("tenant-poses-as-aggregator", "none: no aggregator runs, and a tenant's pod has its labels", tenants::false_aggregator).alone(),
        Scenario::new("managed-host-network-forges-a-call", "the same, from the host's network", tenants::forged_call_from_host).managed(),
        Scenario::new("tenant-forges-events", "a tenant's Events and probe blame another's webhook and pod", tenants::forged_events).ci(),
        Scenario::new("install-without-a-volume", "none: the cluster has no default StorageClass", chart::no_volume).alone(),
        Scenario::new("upgrade-reuses-values", "none: a later chart is installed with --reuse-values", chart::reused_values).alone(),
        Scenario::new("restart-rule", "a container that never restarts has a rule that says it does", nodes::restart_rule),
        Scenario::new("agent-blind", "the agent is given the wrong part of the cgroup tree", nodes::blind_agent).alone(),
        Scenario::new("aggregator-kubelet-stopped", "the kubelet stops under the aggregator", nodes::kubelet_stopped).alone(),
        Scenario::new("install-priority-quota", "none: critical pods need a quota, as on GKE", install::priority_quota).alone(),
        Scenario::new("install-any-user", "none: the aggregator gets OpenShift's user ID", install::any_user).alone(),
        Scenario::new("install-beside-fargate", "none: a node of Fargate's joins", install::fargate).alone(),
        Scenario::new("access-version-1-certificate", "none: the kubeconfig is like MicroK8s's", install::version_1_certificate).alone(),
        Scenario::new("agent-among-5000-pods", "none: an agent starts in a large cluster", large::agent_starts).alone().long(10),
        Scenario::new("why-among-5000-pods", "a tenant asks about one crash loop in a large cluster", large::why_without_agent).alone().long(10),
        Scenario::new("upgrade", "the last release is upgraded during an incident (matrix only)", upgrade::play).alone().long(10),
        Scenario::new("move-to-postgres", "the history moves to PostgreSQL, and a leader dies (matrix only)", postgres::play).alone().long(10),
    ]
}

async fn status() -> Result<GetStatusResponse> {
    Ok(serde_json::from_str(&probelight(&["status", "-o", "json"]).await?)?)
}

async fn upgrade_with(values: &str) -> Result<()> {
    let chart = in_repository("deploy/helm/probelight");
    let upgrade = ["upgrade", "probelight", &chart, "--namespace=probelight", "--reuse-values"];
    run("helm", &[&upgrade[..], &["--set", values]].concat(), "").await.map(drop)
}

async fn rolled_out(workload: &str) -> Result<()> {
    in_probelight(&["rollout", "status", workload, "--timeout=180s"]).await.map(drop)
}

/// Deletes a node's agent, and waits until its successor knows the node's pods.
async fn replace_agent(s: &Stage, node: &str) -> Result<()> {
    let on_node = format!("--field-selector=spec.nodeName={node}");
    in_probelight(&["delete", "pods", AGENTS, &on_node]).await?;
    let is_back = async || {
        let own = status().await?.nodes.into_iter().find(|it| it.node == node && it.connected);
        Ok(own.and_then(|it| it.health).filter(|health| health.pods > 0).map(drop))
    };
    s.retry("a new agent", is_back).await
}

fn crashing(name: &str) -> App {
    App::new(name, &["sleep 1", "log out of widgets", "exit 3"])
}

/// Waits until an incident counts more restarts than it did, under the same ID.
async fn goes_on(s: &Stage, incident: &Incident) -> Result<Incident> {
    let restarts = |it: &Incident| it.impact.as_ref().map_or(0, |impact| impact.restarts);
    let about = format!("deploy/{}", incident.about());
    let stored = async || {
        let found = s.incidents_from(&["incidents", &about, "-n", &s.namespace]).await?;
        ensure!(found.len() == 1 && found[0].id == incident.id, "it was split: {found:?}");
        Ok(found.into_iter().next())
    };
    let before = restarts(&s.retry("the stored incident", &stored).await?);
    s.retry("more restarts", async || Ok(stored().await?.filter(|it| restarts(it) > before))).await
}

async fn all_events() -> Result<Vec<Event>> {
    let printed = probelight(&["events", "-A", "--since=1h", "-o", "json"]).await?;
    printed.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
}

/// Fails if one of these events is gone, or an agent has numbered one that is not stored.
async fn nothing_is_lost(before: &[Event]) -> Result<()> {
    let stored = all_events().await?;
    let is_stored = |id: &str| stored.iter().any(|event| event.id == id);
    let gone = before.iter().find(|event| !is_stored(&event.id));
    ensure!(gone.is_none(), "this is gone: {gone:?}");
    for (run, number) in stored.iter().filter_map(|event| event.id.split_once('-')) {
        let number: u64 = number.parse().with_context(|| format!("{run}-{number} is a loss"))?;
        ensure!(number == 1 || is_stored(&format!("{run}-{}", number - 1)), "{run} has a hole");
    }
    eprintln!(
        "       {} events from before are among {}, with no hole",
        before.len(),
        stored.len()
    );
    Ok(())
}
