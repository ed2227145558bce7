//! Loading images into the nodes, and installing the chart.

use std::fs::File;
use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use super::node::{NODES, Node, kubectl};
use super::state::{self, Flag};
use crate::cargo::Profile;
use crate::image::Image;
use crate::process::{self, Run, in_parallel};
use crate::programs::Bundle;
use crate::{files, paths, progress, released};

pub const NAMESPACE: &str = "probelight";
const AGENTS: &str = "--selector=app.kubernetes.io/component=agent";

/// Gives every node the image, unless they have this very one.
pub fn load(image: Image) -> Result<()> {
    load_archive(image.tag(), image.digests()?.image, &image.archive())
}

pub fn load_programs(bundle: Bundle) -> Result<()> {
    // Scenarios that run side by side each ask for them.
    let _lock = state::lock()?;
    load_archive(bundle.name(), bundle.id()?, &bundle.archive())
}

/// Runs CoreDNS at the address that the kubelets give to pods.
pub fn install_dns() -> Result<()> {
    kubectl(["apply", "-f", "-"])?.feed(include_str!("coredns.yaml"))?;
    kubectl(["rollout", "status", "-n", "kube-system", "deployment/coredns", "--timeout=90s"])?
        .read()
        .map(drop)
}

fn load_archive(name: &str, id: String, archive: &Path) -> Result<()> {
    let record = state::folder().join("images").join(name.replace('/', "_"));
    let previous = files::read(&record).ok();
    if previous.as_ref() == Some(&id) {
        return Ok(());
    }
    progress::step(&format!("loading {name}"), || {
        in_parallel(&NODES, |node| {
            let ctr = |arguments: [&str; 2]| -> Result<_> {
                let mut command = node.command("ctr")?;
                command.args(["--namespace=k8s.io", "images"]).args(arguments);
                Ok(command)
            };
            ctr(["import", "-"])?.stdin(File::open(archive)?).read()?;
            // Nothing else collects old builds. Containers that run one keep their files.
            previous.iter().try_for_each(|old| ctr(["remove", old])?.read().map(drop))
        })
    })?;
    files::write(record, id)
}

/// Installs or upgrades the chart. Only pods whose program or settings changed are restarted.
pub fn install(image: Image, values: &[String]) -> Result<()> {
    load(image)?;
    let digests = image.digests()?;
    progress::step("installing the chart", || {
        let mut helm = Node::Cp.network_command("helm")?;
        let source = if image == Image::Released { released::folder() } else { paths::root() };
        let (_, tag) = image.tag().split_once(':').unwrap_or_default();
        helm.args(["upgrade", "--install", "probelight"]).arg(source.join(paths::CHART));
        helm.arg(format!("--set-string=image.tag={tag}"));
        helm.args(["--namespace", NAMESPACE, "--create-namespace", "--history-max=2", "--values"]);
        helm.arg(source.join("deploy/lab-values.yaml"));
        if image != Image::Product(Profile::Release) {
            helm.arg("--values").arg(source.join("deploy/lab-dev-values.yaml"));
        }
        for component in ["agent", "aggregator"] {
            let digest = digests.program(&format!("probelight-{component}"));
            helm.arg(format!("--set-string={component}.podAnnotations.program-sha256={digest}"));
        }
        helm.args(values.iter().map(|value| format!("--set={value}"))).read()?;
        wait_for_aggregator()?;
        wait_for_agents()?;
        // Any change to a pod makes the kubelet refresh its volumes, and so deliver a new CA now.
        let stamp = format!("deployed={}", std::process::id());
        kubectl(["annotate", "--overwrite", "-n", NAMESPACE, "pods", AGENTS, &stamp])?.read()?;
        Ok(())
    })
}

fn wait_for_aggregator() -> Result<()> {
    wait_for_pods("aggregator", 1)
}

/// Waits for an agent on each node that should have one, if the chart is installed.
pub fn wait_for_agents() -> Result<()> {
    let installed = kubectl(["get", "daemonsets", "-n", NAMESPACE, AGENTS, "-o=name"])?.read()?;
    if installed.is_empty() {
        return Ok(());
    }
    wait_for_pods("agent", if Flag::Managed.is_set() { 1 } else { NODES.len() })
}

fn wait_for_pods(component: &str, count: usize) -> Result<()> {
    let selector = format!("--selector=app.kubernetes.io/component={component}");
    let kinds = "deployments,daemonsets,pods";
    let waited = process::wait_for(&format!("the {component}"), 120, || {
        let listing = kubectl(["get", kinds, "-n", NAMESPACE, &selector, "-o=json"])?.read()?;
        rolled_out(&serde_json::from_str(&listing)?, count).map(|done| done.then_some(()))
    });
    waited.or_else(|error| {
        let pods = kubectl(["get", "pods", "-n", NAMESPACE, "-o=wide"])?.read()?;
        let logs = kubectl(["logs", "-n", NAMESPACE, &selector, "--prefix", "--tail=15"])?.read();
        anyhow::bail!("{error:#}\n{pods}{}", logs.unwrap_or_default())
    })
}

/// Judges a listing of one workload and its pods. A current pod that keeps crashing is an error.
fn rolled_out(listing: &Value, count: usize) -> Result<bool> {
    let items = listing["items"].as_array().into_iter().flatten();
    let (pods, workloads): (Vec<_>, Vec<_>) = items.partition(|item| item["kind"] == "Pod");
    let Some(workload) = workloads.first() else { return Ok(false) };
    let status = &workload["status"];
    let updated = status["updatedReplicas"].as_u64().or(status["updatedNumberScheduled"].as_u64());
    if status["observedGeneration"] != workload["metadata"]["generation"]
        || updated != Some(count as u64)
        || pods.len() != count
    {
        return Ok(false);
    }
    let containers: Vec<_> =
        pods.iter().map(|pod| &pod["status"]["containerStatuses"][0]).collect();
    let crashes = |container: &&Value| {
        container["ready"] == false
            && container["restartCount"].as_u64() > Some(1)
            && container["state"]["waiting"]["reason"] == "CrashLoopBackOff"
    };
    anyhow::ensure!(!containers.iter().any(crashes), "a pod keeps crashing");
    Ok(containers.iter().all(|container| container["ready"] == true))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn listing(updated: u32, container: &Value) -> Value {
        json!({"items": [
            {"kind": "DaemonSet", "metadata": {"generation": 2},
             "status": {"observedGeneration": 2, "updatedNumberScheduled": updated}},
            {"kind": "Pod", "status": {"containerStatuses": [container]}},
        ]})
    }

    #[test]
    fn a_ready_pod_counts_only_once_it_is_the_current_one() {
        let ready = json!({"ready": true});
        assert!(!rolled_out(&listing(0, &ready), 1).unwrap());
        assert!(rolled_out(&listing(1, &ready), 1).unwrap());
    }

    #[test]
    fn a_crash_loop_ends_the_wait_unless_its_pod_is_being_replaced() {
        let state = json!({"waiting": {"reason": "CrashLoopBackOff"}});
        let crashing = json!({"ready": false, "restartCount": 2, "state": state});
        assert!(rolled_out(&listing(1, &crashing), 1).is_err());
        assert!(!rolled_out(&listing(0, &crashing), 1).unwrap());
    }
}
