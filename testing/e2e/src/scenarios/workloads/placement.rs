//! Pods that get no node, or lose the one that they had.

use super::{apply_quota, asking, control};
use crate::harness::prelude::*;

const CODE: &str = "unschedulable";

#[rustfmt::skip]
pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("placement-rules", "an absent scheduler, a node affinity, an anti-affinity, a hostPort and a device", rules),
        Scenario::new("placement-rejected", "pods with nodeName are too large for that node", rejected),
        Scenario::new("placement-preempted", "a workload is preempted twice, and a placeholder too", preempted).minutes(5),
        Scenario::new("placement-scale-up", "an autoscaler nominates 10 of 50 pods, and then refuses", scale_up).minutes(5),
    ]
}

fn anywhere(app: App) -> App {
    app.pod(json!({"nodeSelector": null}))
}

async fn rules(s: Stage) -> Result<()> {
    s.apply(web("batch").pod(json!({"schedulerName": "volcano"}))).await?;
    let terms = [("kubernetes.io/os", "linux"), ("zone", "north")]
        .map(|(key, value)| json!({"key": key, "operator": "In", "values": [value]}));
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": terms}]}});
    s.apply(anywhere(web("zonal")).pod(json!({"affinity": {"nodeAffinity": required}}))).await?;
    let apart = json!({"labelSelector": {"matchLabels": {"app": "spread"}}, "topologyKey": "kubernetes.io/hostname"});
    let apart =
        json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}});
    s.apply(anywhere(web("spread")).replicas(3).pod(json!({"affinity": apart}))).await?;
    s.apply(
        web("edge")
            .replicas(2)
            .container(json!({"ports": [{"containerPort": 8080, "hostPort": 15808}]})),
    )
    .await?;
    let devices = |kind, name: &str, spec| {
        object(kind, name, json!({"apiVersion": "resource.k8s.io/v1", "spec": spec}))
    };
    s.apply(devices("DeviceClass", &s.namespace, json!({}))).await?;
    let request = json!({"name": "gpu", "exactly": {"deviceClassName": s.namespace}});
    s.apply(devices("ResourceClaim", "gpu", json!({"devices": {"requests": [request]}}))).await?;
    s.apply(
        web("trainer")
            .pod(json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]})),
    )
    .await?;
    s.shows("deploy/zonal", &["No incident is open for that", "So far", "zone=north"]).await?;

    s.expect_also_without_agent("deploy/batch", (CODE, "no-scheduler"), &["\"volcano\""]).await?;
    let words = ["required nodeAffinity asks for zone=north, which no node meets"];
    let zonal =
        s.expect_also_without_agent("deploy/zonal", (CODE, "no-matching-node"), &words).await?;
    ensure!(!zonal.mentions("toleration"), "{zonal:?}");
    s.expect_also_without_agent("deploy/spread", (CODE, "pod-affinity"), &["podAntiAffinity"])
        .await?;
    s.expect_also_without_agent("deploy/edge", (CODE, "host-port-taken"), &["15808"]).await?;
    s.expect_also_without_agent("deploy/trainer", (CODE, "devices-unavailable"), &[])
        .await
        .map(drop)
}

async fn rejected(s: Stage) -> Result<()> {
    let pinned = |name| asking(web(name), "cpu", "640").pod(json!({"nodeName": "worker"}));
    // A controller that makes pods without a pause must not fill the lab with them.
    apply_quota(&s, json!({"count/pods": "20"})).await?;
    s.apply(pinned("alone").kind("Pod")).await?;
    let unsafe_sysctl = json!({"sysctls": [{"name": "net.core.somaxconn", "value": "4096"}]});
    s.apply(web("tuned").kind("DaemonSet").pod(json!({"securityContext": unsafe_sysctl}))).await?;
    // Its one pod is turned away once, and not made again.
    s.apply(with(pinned("once").kind("Job"), json!({"spec": {"backoffLimit": 0}}))).await?;
    for name in ["once", "tuned"] {
        s.allow(name, "pod-rejected");
    }
    s.expect_also_without_agent(
        "pod/alone",
        ("pod-rejected", "insufficient-resources"),
        &["640 cpu", "in all"],
    )
    .await?;
    s.expect_for("once", ("pod-rejected", "insufficient-resources"), &["given up on that Job"])
        .await?;
    s.expect_for("tuned", ("pod-rejected", "setting-refused"), &["net.core.somaxconn"])
        .await
        .map(drop)
}

async fn preempted(s: Stage) -> Result<()> {
    let slot = format!("example.io/{}", s.namespace);
    let offer = |amount: Value| json!({"status": {"capacity": {&slot: amount}}}).to_string();
    let (stage, withdrawal) = (s.clone(), offer(Value::Null));
    let patch = ["patch", "node/cp", "--subresource=status", "--type=merge", "-p"];
    s.afterwards(async move { stage.kubectl(&[&patch[..], &[&withdrawal]].concat()).await });
    s.kubectl(&[&patch[..], &[&offer("2".into())]].concat()).await?;
    let class = |value: i32| format!("{}-{}", s.namespace, value.abs());
    for value in [-5, 1_000] {
        s.apply(object(
            "PriorityClass",
            &class(value),
            json!({"apiVersion": "scheduling.k8s.io/v1", "value": value}),
        ))
        .await?;
    }
    let taking = |app: App, slots| app.on("cp").limit(&slot, slots);
    s.apply(taking(web("cart"), "1")).await?;
    s.apply(taking(web("placeholder"), "1").pod(json!({"priorityClassName": class(-5)}))).await?;
    let mut pod = s.ready("cart").await?;
    s.ready("placeholder").await?;
    for name in ["urgent", "urgent-again"] {
        let urgent = taking(App::new(name, &["sleep 12", "exit 0"]), "2").kind("Job");
        s.apply(urgent.pod(json!({"priorityClassName": class(1_000)}))).await?;
        pod = s.pod("cart", "replaced", |new| new.ready && new.name != pod.name).await?;
    }
    s.expect_saying("cart", "preempted", &["2 pods preempted", "urgent-again"]).await.map(drop)
}

async fn scale_up(s: Stage) -> Result<()> {
    s.apply(asking(web("cart"), "cpu", "640").replicas(50)).await?;
    let all = |seen: &Seen| {
        Some(Vec::from_iter(seen.pods_of("cart").cloned())).filter(|pods| pods.len() == 50)
    };
    let pods = s.until("50 pods", all).await?;
    // The lab has no autoscaler, so these are its Events.
    let tell = async |pod: &Pod, reason: &str, message: &str| {
        let about =
            json!({"kind": "Pod", "namespace": s.namespace, "name": pod.name, "uid": pod.uid});
        let name = format!("{}.{}", pod.name, reason.to_lowercase());
        s.apply(object("Event", &name, json!({"involvedObject": about, "reason": reason, "type": "Normal", "message": message}))).await
    };
    for pod in &pods[..10] {
        tell(pod, "Nominated", "Pod should schedule on: nodeclaim/default-x7k2p").await?;
    }
    control(&s).await?;
    let early = s.incidents_from(&["incidents", "deploy/cart", "-n", &s.namespace]).await?;
    ensure!(early.is_empty(), "a scale-up is an incident: {early:?}");
    tell(
        &pods[49],
        "NotTriggerScaleUp",
        "pod didn't trigger scale-up: 1 max node group size reached",
    )
    .await?;
    s.expect_also_without_agent(
        "deploy/cart",
        (CODE, "insufficient-resources"),
        &["max node group size reached"],
    )
    .await
    .map(drop)
}
