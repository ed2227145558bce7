//! Ordinary life, in which workloads lack pods for a while or want none.

use super::{control, cron_job};
use crate::harness::prelude::*;

#[rustfmt::skip]
pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("lacking-near", "near miss: scaling, a paused rollout, a suspended CronJob and a partition", operations),
        Scenario::new("scale-down-near", "near miss: an autoscaler removes a node that it has not cordoned", scale_down),
    ]
}

async fn operations(s: Stage) -> Result<()> {
    let slow = |name| App::new(name, &["sleep 4", "listen 8080"]).readiness(tcp_probe(8080));
    for name in ["up", "down", "zero", "paused"] {
        s.apply(slow(name).replicas(2)).await?;
    }
    let partition = json!({"updateStrategy": {"rollingUpdate": {"partition": 1}}});
    s.apply(with(slow("db").kind("StatefulSet").replicas(2), json!({"spec": partition}))).await?;
    s.apply(cron_job(web("suspended"), json!({"suspend": true}))).await?;
    s.apply(with(web("queued").kind("Job"), json!({"spec": {"suspend": true}}))).await?;
    s.apply(web("nowhere").kind("DaemonSet").on("retired")).await?;
    for target in ["deploy/up", "deploy/down", "deploy/zero", "deploy/paused", "sts/db"] {
        s.kubectl(&["rollout", "status", target]).await?;
    }
    for (name, replicas) in [("up", "4"), ("down", "1"), ("zero", "0")] {
        s.kubectl(&["scale", "deployment", name, "--replicas", replicas]).await?;
    }
    s.kubectl(&["set", "env", "deploy/paused", "sts/db", "COLOUR=red"]).await?;
    s.kubectl(&["rollout", "pause", "deploy/paused"]).await?;
    control(&s).await?;
    for (target, words) in [
        ("deploy/up", "4 of 4 pods ready, and nothing was seen to be amiss"),
        ("deploy/zero", "scaled to zero"),
        ("deploy/paused", "paused"),
        ("sts/db", "Its partition is 1"),
        ("cj/suspended", "spec.suspend is true"),
        ("ds/nowhere", "No node"),
    ] {
        s.shows(target, &["No incident on", words]).await?;
    }
    Ok(())
}

/// A Node with no kubelet stands for each machine, so that no pod of another scenario is disturbed.
async fn scale_down(s: Stage) -> Result<()> {
    let taint = |key: &str| json!({"key": key, "effect": "NoSchedule"});
    let cases = [
        ("karpenter", "karpenter.sh/disrupted"),
        ("autoscaler", "ToBeDeletedByClusterAutoscaler"),
        ("lost", "example.io/other"),
    ];
    let name = |case: &str| format!("{}-{case}", s.namespace);
    for (case, key) in cases {
        // The chart keeps the agent off such a node.
        let fields = json!({"metadata": {"labels": {"kubernetes.io/os": "windows"}}, "spec": {"taints": [taint(key)]}});
        s.apply(object("Node", &name(case), fields)).await?;
        for (status, reason) in [("True", "KubeletReady"), ("Unknown", "NodeStatusUnknown")] {
            let ready = json!({"status": {"conditions": [{"type": "Ready", "status": status, "reason": reason}]}});
            s.kubectl(&[
                "patch",
                "node",
                &name(case),
                "--subresource=status",
                "-p",
                &ready.to_string(),
            ])
            .await?;
        }
    }
    s.expect(&name("lost"), "node-not-ready").await.map(drop)
}
