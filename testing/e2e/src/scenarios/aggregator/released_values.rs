//! A values file of the last release still installs.

use crate::harness::prelude::*;

pub async fn play(s: Stage) -> Result<()> {
    let helm = async |arguments: &[&str], input: &str| {
        run("helm", &[&["--namespace=probelight"], arguments].concat(), input).await
    };
    let labs_own = helm(&["get", "values", "probelight", "--output=yaml"], "").await?;
    let chart = in_repository("deploy/helm/probelight");
    let released = in_repository("testing/released/9b4c468/values.yaml");
    let upgrade = ["upgrade", "probelight", &chart, "--history-max=2", "--values"];
    helm(&[&upgrade[..], &[&released, "--values", "-"]].concat(), &labs_own).await?;
    s.afterwards(async move { helm(&["rollback", "probelight"], "").await });
    for workload in ["deployment/probelight-aggregator", "daemonset/probelight-agent"] {
        in_probelight(&["rollout", "status", workload, "--timeout=120s"]).await?;
    }
    s.agents_are_heard().await
}
