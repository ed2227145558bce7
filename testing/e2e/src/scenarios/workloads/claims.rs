//! Pods that wait for a PersistentVolumeClaim.

use super::control;
use crate::harness::prelude::*;

const UNBOUND: (&str, &str) = ("unschedulable", "claim-unbound");

#[rustfmt::skip]
pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("claim-unbound", "a class is missing, a provisioner never acts, and no volume is large enough", unbound),
        Scenario::new("claim-in-use", "two pods name one ReadWriteOncePod claim", in_use),
        Scenario::new("claim-named-twice", "two volumes name one claim, beside one volume that is mounted twice", named_twice),
        Scenario::new("claim-left-over", "a StatefulSet finds a claim of another class under its own name", left_over),
        Scenario::new("claim-released", "a claim is made again, and its volume keeps the old one; another asks for the wrong mode", released),
        Scenario::new("claim-lost", "a claim's volume is given to another claim, before and after a pod has its node", lost),
        Scenario::new("claim-block", "a claim for a block device is mounted as a file system", block),
        Scenario::new("claim-deleted", "a claim is deleted, and the pod of a Job that has completed keeps it", deleted),
        Scenario::new("claim-finalizer", "a finalizer keeps the deleted claim of a StatefulSet", finalizer),
        Scenario::new("claim-near", "near miss: a claim with no pod, and a volume that comes late", near),
    ]
}

fn claim(name: &str, class: &str, size: &str, mode: &str) -> Value {
    let spec = json!({"storageClassName": class, "accessModes": [mode], "resources": {"requests": {"storage": size}}});
    object("PersistentVolumeClaim", name, json!({"spec": spec}))
}

fn using(name: &str, claim: &str) -> App {
    web(name).mount("/data", json!({"persistentVolumeClaim": {"claimName": claim}}))
}

fn class(s: &Stage, provisioner: &str) -> Value {
    let fields = json!({"apiVersion": "storage.k8s.io/v1", "provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"});
    object("StorageClass", &s.namespace, fields)
}

fn volume(s: &Stage, mode: &str) -> Value {
    let folder = json!({"path": format!("/var/lib/{}", s.namespace), "type": "DirectoryOrCreate"});
    let spec = json!({"storageClassName": s.namespace, "capacity": {"storage": "1Gi"}, "accessModes": [mode], "hostPath": folder});
    object("PersistentVolume", &s.namespace, json!({"spec": spec}))
}

async fn unbound(s: Stage) -> Result<()> {
    s.apply(class(&s, "ebs.csi.example.io")).await?;
    for (name, class, size) in
        [("typo", "gp3", "1Gi"), ("cloud", &s.namespace, "1Gi"), ("large", "lab", "500Gi")]
    {
        s.apply(claim(name, class, size, "ReadWriteOnce")).await?;
        s.apply(using(name, name)).await?;
    }
    s.shows("pvc/typo", &["Pending", "\"gp3\", which does not exist"]).await?;
    s.expect_also_without_agent(
        "deploy/typo",
        UNBOUND,
        &["StorageClass \"gp3\", which does not exist"],
    )
    .await?;
    s.expect_also_without_agent("deploy/cloud", UNBOUND, &["provisioner ebs.csi.example.io"])
        .await?;
    s.expect_also_without_agent("deploy/large", UNBOUND, &["500Gi", "has only 10Gi"]).await?;
    let as_tenant = s.probelight(&[&s.as_tenant().await?, "why", "deploy/typo"]).await?;
    ensure!(as_tenant.contains("\"gp3\", which does not exist"), "{as_tenant}");
    Ok(())
}

async fn in_use(s: Stage) -> Result<()> {
    s.apply(volume(&s, "ReadWriteOncePod")).await?;
    s.apply(claim("data", &s.namespace, "1Gi", "ReadWriteOncePod")).await?;
    s.apply(using("writer", "data")).await?;
    let holder = s.ready("writer").await?;
    s.apply(using("backup", "data")).await?;
    s.expect_also_without_agent("deploy/backup", ("unschedulable", "claim-in-use"), &[&holder.name])
        .await
        .map(drop)
}

async fn named_twice(s: Stage) -> Result<()> {
    s.apply(class(&s, "kubernetes.io/no-provisioner")).await?;
    s.apply(volume(&s, "ReadWriteMany")).await?;
    s.apply(claim("data", &s.namespace, "1Gi", "ReadWriteMany")).await?;
    let volume = |name| json!({"name": name, "persistentVolumeClaim": {"claimName": "data"}});
    let app = |name, volumes: Value, second| {
        let mounts = json!([{"name": "a", "mountPath": "/a"}, {"name": second, "mountPath": "/b"}]);
        web(name).pod(json!({"volumes": volumes})).container(json!({"volumeMounts": mounts}))
    };
    s.apply(app("once", json!([volume("a")]), "a")).await?;
    s.ready("once").await?;
    s.apply(app("twice", json!([volume("a"), volume("b")]), "b")).await?;
    let cause = ("start-stalled", "claim-named-twice");
    let incident = s.expect_also_without_agent("deploy/twice", cause, &["\"data\""]).await?;
    s.apply(app("twice", json!([volume("a")]), "a")).await?;
    s.closed(&incident).await.map(drop)
}

async fn left_over(s: Stage) -> Result<()> {
    s.apply(class(&s, "kubernetes.io/no-provisioner")).await?;
    s.apply(volume(&s, "ReadWriteOnce")).await?;
    s.apply(claim("data-db-0", "", "1Gi", "ReadWriteOnce")).await?;
    let template = claim("data", &s.namespace, "1Gi", "ReadWriteOnce");
    let claims = json!({"spec": {"volumeClaimTemplates": [template]}});
    s.apply(with(web("db").kind("StatefulSet"), claims)).await?;
    s.expect_also_without_agent("sts/db", UNBOUND, &["left from earlier", "delete that claim"])
        .await?;
    // Both are made again under the same names, and kubectl may then wait for ever.
    s.kubectl(&["delete", "pvc/data-db-0", "pod/db-0", "--wait=false"]).await?;
    s.ready("db").await.map(drop)
}

async fn lost(s: Stage) -> Result<()> {
    let volume = s.apply(volume(&s, "ReadWriteOnce")).await?;
    let data = s.apply(claim("data", &s.namespace, "1Gi", "ReadWriteOnce")).await?;
    s.apply(using("db", "data")).await?;
    let first = s.ready("db").await?;
    volume.patch(json!({"spec": {"claimRef": {"name": "other", "uid": null}}})).await?;
    let is_lost = async || Ok((data.get().await?["status"]["phase"] == "Lost").then_some(()));
    s.retry("the claim to be lost", is_lost).await?;
    s.kubectl(&["delete", "pod", &first.name]).await?;
    s.expect_also_without_agent("deploy/db", UNBOUND, &["has lost its"]).await?;
    s.apply(using("placed", "data").pod(json!({"nodeName": "worker"}))).await?;
    let cause = ("volume-unavailable", "claim-unbound");
    let incident = s.expect_also_without_agent("deploy/placed", cause, &["has lost its"]).await?;
    ensure!(!incident.mentions("nodeName"), "{incident:?}");
    Ok(())
}

async fn block(s: Stage) -> Result<()> {
    let mode = json!({"spec": {"volumeMode": "Block"}});
    s.apply(with(volume(&s, "ReadWriteOnce"), mode.clone())).await?;
    s.apply(with(claim("data", &s.namespace, "1Gi", "ReadWriteOnce"), mode)).await?;
    s.apply(using("db", "data")).await?;
    let cause = ("volume-unavailable", "setting-refused");
    s.expect_also_without_agent("deploy/db", cause, &["under volumeDevices"]).await.map(drop)
}

async fn released(s: Stage) -> Result<()> {
    let volume = s.apply(volume(&s, "ReadWriteOnce")).await?;
    let has_phase = async |phase: &str| {
        let look = async || Ok((volume.get().await?["status"]["phase"] == phase).then_some(()));
        s.retry(phase, look).await
    };
    let data = claim("data", &s.namespace, "1Gi", "ReadWriteOnce");
    let first = s.apply(data.clone()).await?;
    has_phase("Bound").await?;
    first.delete().await?;
    has_phase("Released").await?;
    s.apply(data).await?;
    s.apply(using("db", "data")).await?;
    s.apply(claim("shared", &s.namespace, "1Gi", "ReadWriteMany")).await?;
    s.apply(using("files", "shared")).await?;
    s.allow("db", UNBOUND.0);
    s.expect_also_without_agent("deploy/files", UNBOUND, &["allows only ReadWriteOnce"]).await?;
    let incident = s.expect_also_without_agent("deploy/db", UNBOUND, &["is Released"]).await?;
    s.carry_out(incident.fix.as_ref()).await?;
    s.ready("db").await.map(drop)
}

async fn deleted(s: Stage) -> Result<()> {
    s.apply(volume(&s, "ReadWriteOnce")).await?;
    s.apply(claim("data", &s.namespace, "1Gi", "ReadWriteOnce")).await?;
    let data = json!({"persistentVolumeClaim": {"claimName": "data"}});
    s.apply(App::new("migrate", &["exit 0"]).kind("Job").mount("/data", data)).await?;
    s.kubectl(&["wait", "--for=condition=Complete", "job/migrate"]).await?;
    s.kubectl(&["delete", "pvc/data", "--wait=false"]).await?;
    s.apply(using("db", "data")).await?;
    s.expect_also_without_agent("deploy/db", UNBOUND, &["while pod migrate-"]).await.map(drop)
}

async fn finalizer(s: Stage) -> Result<()> {
    let held = json!({"metadata": {"finalizers": ["example.io/backup"]}});
    s.apply(with(claim("data-db-0", &s.namespace, "1Gi", "ReadWriteOnce"), held)).await?;
    let (stage, none) = (s.clone(), r#"{"metadata":{"finalizers":null}}"#);
    s.afterwards(async move { stage.kubectl(&["patch", "pvc/data-db-0", "-p", none]).await });
    s.kubectl(&["delete", "pvc/data-db-0", "--wait=false"]).await?;
    let template = claim("data", &s.namespace, "1Gi", "ReadWriteOnce");
    let claims = json!({"spec": {"volumeClaimTemplates": [template]}});
    s.apply(with(web("db").kind("StatefulSet"), claims)).await?;
    let cause = ("pods-refused", "claim-unbound");
    s.expect_also_without_agent("sts/db", cause, &["example.io/backup"]).await.map(drop)
}

async fn near(s: Stage) -> Result<()> {
    s.apply(class(&s, "kubernetes.io/no-provisioner")).await?;
    s.apply(claim("spare", &s.namespace, "5Gi", "ReadWriteOnce")).await?;
    s.apply(claim("data", &s.namespace, "1Gi", "ReadWriteOnce")).await?;
    s.apply(using("db", "data")).await?;
    s.kubernetes_says("didn't find available persistent volumes").await?;
    s.apply(volume(&s, "ReadWriteOnce")).await?;
    s.ready("db").await?;
    s.shows("pvc/spare", &["No pod uses it"]).await?;
    control(&s).await
}
