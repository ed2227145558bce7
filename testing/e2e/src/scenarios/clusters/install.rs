//! What clouds and distributions demand of the chart and of the CLI.

use std::{env, fs};

use super::{AGENTS, AGGREGATOR, replace_agent, rolled_out};
use crate::{harness::prelude::*, scenarios::access::door::Door};

/// Restarts the API server with a flag, until the scenario ends.
async fn api_server_with(s: &Stage, flag: &str) -> Result<()> {
    let stage = s.clone();
    s.afterwards(async move {
        lab(&["restart", "cp", "kube-apiserver"]).await?;
        stage.agents_are_heard().await
    });
    lab(&["restart", "cp", "kube-apiserver", &format!("--flag={flag}")]).await.map(drop)
}

pub async fn priority_quota(s: Stage) -> Result<()> {
    let classes = ["system-node-critical", "system-cluster-critical"];
    let scope = json!({"scopeName": "PriorityClass", "operator": "In", "values": classes});
    let version = "apiserver.config.k8s.io/v1";
    let quota = json!({
        "apiVersion": version, "kind": "ResourceQuotaConfiguration",
        "limitedResources": [{"resource": "pods", "matchScopes": [scope]}],
    });
    let plugins = [json!({"name": "ResourceQuota", "configuration": quota})];
    let admission =
        json!({"apiVersion": version, "kind": "AdmissionConfiguration", "plugins": plugins});
    let file = format!("{}/admission.json", env::var("PROBELIGHT_LAB")?);
    fs::write(&file, admission.to_string())?;
    api_server_with(&s, &format!("--admission-control-config-file={file}")).await?;

    let critical =
        App::new("critical", &[]).kind("Pod").pod(json!({"priorityClassName": classes[0]}));
    let refusal = s.try_create(critical).await?.unwrap_or_default();
    ensure!(refusal.contains("insufficient quota"), "the cluster does not act like GKE: {refusal}");
    in_probelight(&["rollout", "restart", AGGREGATOR]).await?;
    rolled_out(AGGREGATOR).await?;
    replace_agent(&s, "worker").await
}

pub async fn any_user(s: Stage) -> Result<()> {
    let run_as = async |user: u32, group: u32| {
        let ids = json!({"runAsUser": user, "runAsGroup": group, "fsGroup": user});
        let patch = json!({"spec": {"template": {"spec": {"securityContext": ids}}}}).to_string();
        in_probelight(&["patch", AGGREGATOR, "--field-manager=helm", "-p", &patch]).await?;
        rolled_out(AGGREGATOR).await
    };
    let stage = s.clone();
    s.afterwards(async move {
        run_as(65532, 65532).await?;
        stage.agents_are_heard().await
    });
    run_as(1_000_680_000, 0).await?;
    s.agents_are_heard().await?;
    s.apply(super::crashing("cart")).await?;
    s.expect("cart", "app-exited").await.map(drop)
}

pub async fn fargate(s: Stage) -> Result<()> {
    let join = async |name: &str, kind: &str| {
        let labels = json!({"kubernetes.io/os": "linux", "eks.amazonaws.com/compute-type": kind});
        s.apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}})).await
    };
    // Such a pod is never bound: only its affinity names its node.
    let path = "-o=jsonpath={.items[*].spec.affinity..matchFields[*].values[*]}";
    // The controller has seen the first node by the time that it serves the second.
    let nodes = [join("fargate-1", "fargate").await?, join("ec2-1", "ec2").await?];
    let served = async || {
        let served = in_probelight(&["get", "pods", AGENTS, path]).await?;
        Ok(served.contains("ec2-1").then_some(served))
    };
    let served = s.retry("an agent for the ordinary node", served).await?;
    // The lab's two nodes and the ordinary one.
    let token = in_probelight(&["create", "token", "probelight-aggregator"]).await?;
    let door = Door::find(&s).await?;
    let is_counted = async || {
        Ok(door.scrape(token.trim()).await?.contains("\nprobelight_nodes 3\n").then_some(()))
    };
    let counted = s.retry("the metrics to leave out Fargate's node", is_counted).await;
    for node in nodes {
        node.delete().await?;
    }
    in_probelight(&["delete", "pods", AGENTS, "--field-selector=spec.nodeName="]).await?;
    ensure!(!served.contains("fargate-1"), "an agent would be Pending for ever");
    counted
}

pub async fn version_1_certificate(s: Stage) -> Result<()> {
    let lab = env::var("PROBELIGHT_LAB")?;
    api_server_with(&s, &format!("--client-ca-file={lab}/ca.crt")).await?;
    let script = "cd \"$0\" && cp admin.conf v1.conf && export KUBECONFIG=v1.conf
        openssl req -new -newkey rsa:2048 -nodes -keyout v1.key -subj /CN=admin/O=system:masters |
            openssl x509 -req -CA ca.crt -CAkey ca.key -out v1.crt
        kubectl config set-credentials v1 --client-certificate=v1.crt --client-key=v1.key --embed-certs
        kubectl config set-context lab --user=v1
        openssl x509 -in v1.crt -noout -text";
    let made = run("sh", &["-ec", script, &lab], "").await?;
    ensure!(made.contains("Version: 1 "), "this openssl makes no version 1 certificate");
    let kubeconfig = format!("--kubeconfig={lab}/v1.conf");
    s.retry("the CLI to get in", async || probelight(&["status", &kubeconfig]).await.map(Some))
        .await
        .map(drop)
}
