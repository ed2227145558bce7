//! The API server refuses a workload's pods, or admission changes them.

use super::{apply_quota, asking, cron_job};
use crate::{
    harness::prelude::*,
    shop::{PORT, Shop},
};

const CODE: &str = "pods-refused";

#[rustfmt::skip]
pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("refused-quota", "a quota stops a Deployment, a StatefulSet, a DaemonSet and a Job", over_quota).ci(),
        Scenario::new("refused-quota-rollout", "a quota has no room for a rollout's spare pod", rollout),
        Scenario::new("refused-quota-sets", "a quota has no room for a rollout's ReplicaSet", no_set),
        Scenario::new("refused-quota-jobs", "a quota stops a CronJob's Jobs", no_jobs).minutes(5),
        Scenario::new("refused-limit-range", "a LimitRange refuses one pod, and gives another too little memory", limit_range),
        Scenario::new("refused-pod-security", "Pod Security refuses a privileged pod", pod_security),
        Scenario::new("refused-denied", "a webhook and a ValidatingAdmissionPolicy deny pods", denied),
        Scenario::new("refused-missing", "a ServiceAccount, a PriorityClass and a RuntimeClass are missing", missing),
        Scenario::new("refused-webhook-fails", "a webhook on pods has no backend", webhook_fails),
        Scenario::new("refused-near", "near miss: the ServiceAccount comes late, and Pod Security only warns", near),
        Scenario::new("admission-changes", "OPA rewrites one pod's image and another's nodeSelector", mutated).minutes(5),
    ]
}

async fn over_quota(s: Stage) -> Result<()> {
    let quota = apply_quota(&s, json!({"requests.memory": "100Mi"})).await?;
    let large = |name| asking(web(name), "memory", "200Mi");
    s.apply(asking(web("cart"), "memory", "40Mi").replicas(3)).await?;
    s.apply(large("db").kind("StatefulSet")).await?;
    s.apply(large("exporter").kind("DaemonSet")).await?;
    s.apply(large("migrate").kind("Job")).await?;
    s.apply(web("careless").replicas(3)).await?;
    s.kubernetes_says("exceeded quota").await?;
    s.shows("deploy/careless", &["0 of 3 pods ready", "So far", "demands requests.memory"]).await?;

    let exceeded = (CODE, "quota-exceeded");
    let words =
        ["\"team\"", "80Mi of 100Mi used, and it needs 40Mi more", "2 of 3 replicas are ready"];
    let partly = s.expect_also_without_agent("deploy/cart", exceeded, &words).await?;
    for target in ["sts/db", "ds/exporter", "job/migrate"] {
        s.expect_also_without_agent(target, exceeded, &["it needs 200Mi more"]).await?;
    }
    let words = ["requests.memory of container app", "0 of 3 replicas are ready"];
    let wholly = s
        .expect_also_without_agent("deploy/careless", (CODE, "resources-required"), &words)
        .await?;
    ensure!(
        (&*partly.severity, &*wholly.severity) == ("warning", "critical"),
        "{partly:?} {wholly:?}"
    );
    s.why("deploy/cart").await?;
    s.stop_if_kept()?;
    quota.delete().await?;
    s.kubectl(&["rollout", "restart", "deployment/cart"]).await?;
    s.closed(&partly).await.map(drop)
}

async fn rollout(s: Stage) -> Result<()> {
    apply_quota(&s, json!({"pods": "2"})).await?;
    s.apply(web("cart").replicas(2)).await?;
    s.kubectl(&["rollout", "status", "deployment/cart"]).await?;
    s.kubectl(&["set", "env", "deployment/cart", "COLOUR=red"]).await?;
    let words = ["2 of 2 used", "earlier revision still serve", "maxSurge: 0"];
    let incident =
        s.expect_also_without_agent("deploy/cart", (CODE, "quota-exceeded"), &words).await?;
    s.carry_out(incident.mitigation.as_ref()).await?;
    s.closed(&incident).await.map(drop)
}

async fn no_set(s: Stage) -> Result<()> {
    let quota = apply_quota(&s, json!({"count/replicasets.apps": "1"})).await?;
    s.apply(web("cart")).await?;
    s.kubectl(&["rollout", "status", "deployment/cart"]).await?;
    s.kubectl(&["set", "env", "deployment/cart", "COLOUR=red"]).await?;
    let words = ["refuses the ReplicaSets", "earlier revision still serve"];
    let incident =
        s.expect_also_without_agent("deploy/cart", (CODE, "quota-exceeded"), &words).await?;
    quota.delete().await?;
    s.kubectl(&["rollout", "restart", "deployment/cart"]).await?;
    s.closed(&incident).await.map(drop)
}

async fn no_jobs(s: Stage) -> Result<()> {
    apply_quota(&s, json!({"count/jobs.batch": "0"})).await?;
    s.apply(cron_job(App::new("report", &["exit 0"]), json!({}))).await?;
    s.kubernetes_says("Error creating job").await?;
    s.expect_also_without_agent(
        "cj/report",
        (CODE, "quota-exceeded"),
        &["the Jobs of cronjob/report"],
    )
    .await
    .map(drop)
}

async fn limit_range(s: Stage) -> Result<()> {
    let range =
        json!({"type": "Container", "max": {"memory": "256Mi"}, "default": {"memory": "16Mi"}});
    s.apply(object("LimitRange", "team", json!({"spec": {"limits": [range]}}))).await?;
    s.apply(web("large").limit("memory", "1Gi")).await?;
    s.apply(asking(web("uneven"), "memory", "64Mi")).await?;
    s.apply(App::new("hungry", &["listen 8080", "sleep 2", "eat 24"])).await?;
    s.apply(App::new("own", &["listen 8080", "sleep 2", "eat 40"]).limit("memory", "20Mi")).await?;
    s.expect_also_without_agent(
        "deploy/large",
        (CODE, "limit-range"),
        &["is 256Mi, but limit is 1Gi"],
    )
    .await?;
    s.expect_also_without_agent(
        "deploy/uneven",
        (CODE, "invalid-pod"),
        &["memory limit of 16Mi", "LimitRange"],
    )
    .await?;
    s.expect_also_without_agent(
        "deploy/hungry",
        ("oom-killed", ""),
        &["A LimitRange of namespace"],
    )
    .await?;
    let own = s.expect("own", "oom-killed").await?;
    ensure!(!own.mentions("LimitRange"), "{own:?}");
    Ok(())
}

async fn pod_security(s: Stage) -> Result<()> {
    s.kubectl(&["label", "namespace", &s.namespace, "pod-security.kubernetes.io/enforce=baseline"])
        .await?;
    let privileged =
        web("exporter").container(json!({"securityContext": {"privileged": true}})).host_network();
    let is_enforced = async || s.try_create(privileged.clone().kind("Pod")).await;
    s.retry("the level to be enforced", is_enforced).await?;
    s.apply(privileged.kind("DaemonSet")).await?;
    s.apply(web("plain")).await?;
    let words = ["baseline:latest", "by host namespaces and privileged"];
    s.expect_also_without_agent("ds/exporter", (CODE, "pod-security"), &words).await?;
    s.ready("plain").await.map(drop)
}

async fn denied(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "policy").await?;
    rig.start(rig.app(&[&format!("{SERVE} deny")]), rig.service()).await?;
    let only = |app: &str| json!({"matchLabels": {"app": app}});
    rig.register([with(rig.webhook("pods"), json!({"objectSelector": only("cart")}))]).await?;
    let admission = |kind, spec| {
        object(
            kind,
            &s.namespace,
            json!({"apiVersion": "admissionregistration.k8s.io/v1", "spec": spec}),
        )
    };
    let pods = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": s.namespace}});
    let scope =
        json!({"resourceRules": [pods], "namespaceSelector": here, "objectSelector": only("db")});
    // Its words are those of another refusal, and must not be taken for one.
    let rule =
        json!({"expression": "false", "message": "exceeded quota: pods need an owner label"});
    s.apply(admission(
        "ValidatingAdmissionPolicy",
        json!({"matchConstraints": scope, "validations": [rule]}),
    ))
    .await?;
    s.apply(admission(
        "ValidatingAdmissionPolicyBinding",
        json!({"policyName": s.namespace, "validationActions": ["Deny"]}),
    ))
    .await?;
    for name in ["cart", "db"] {
        s.retry("the denial to hold", async || s.try_create(web(name).kind("Pod")).await).await?;
    }
    s.apply(web("cart").replicas(3)).await?;
    s.apply(web("db").kind("StatefulSet")).await?;
    s.expect_also_without_agent("deploy/cart", (CODE, "denied"), &[&rig.webhook_name(), "0 of 3"])
        .await?;
    s.expect_also_without_agent(
        "sts/db",
        (CODE, "denied"),
        &["ValidatingAdmissionPolicy", "need an owner label"],
    )
    .await
    .map(drop)
}

async fn missing(s: Stage) -> Result<()> {
    let cases = [
        ("cart", "serviceAccountName", "ServiceAccount"),
        ("api", "priorityClassName", "PriorityClass"),
        ("sandboxed", "runtimeClassName", "RuntimeClass"),
    ];
    for (name, field, _) in cases {
        s.apply(web(name).pod(json!({field: "absent"}))).await?;
    }
    for (name, _, kind) in cases {
        let words = format!("{kind} \"absent\", which does not exist");
        s.expect_also_without_agent(&format!("deploy/{name}"), (CODE, "object-missing"), &[&words])
            .await?;
    }
    Ok(())
}

async fn webhook_fails(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "policy").await?;
    s.apply(rig.service()).await?;
    s.apply(rig.app(&[SERVE]).replicas(0)).await?;
    rig.register([rig.pod_webhook()]).await?;
    s.retry("the webhook to be called", async || s.try_create(web("cart").kind("Pod")).await)
        .await?;
    s.apply(web("cart")).await?;
    let cause = s.expect("policy", "no-ready-endpoints").await?;
    s.expect_caused("cart", CODE, &cause).await?;
    s.expect_also_without_agent("deploy/cart", (CODE, "webhook-fails"), &[&rig.webhook_name()])
        .await
        .map(drop)
}

async fn near(s: Stage) -> Result<()> {
    s.kubectl(&["label", "namespace", &s.namespace, "pod-security.kubernetes.io/warn=restricted"])
        .await?;
    s.apply(web("cart").pod(json!({"serviceAccountName": "late"}))).await?;
    s.kubernetes_says("serviceaccount \"late\" not found").await?;
    s.apply(object("ServiceAccount", "late", json!({}))).await?;
    s.ready("cart").await?;
    s.apply(web("control").pod(json!({"serviceAccountName": "never"}))).await?;
    s.expect("control", CODE).await.map(drop)
}

async fn mutated(s: Stage) -> Result<()> {
    let shop = Shop::open(&s, true).await?;
    let replace = |path: &str, value: Value| json!([{"op": "add", "path": path, "value": value}]);
    let patches = json!({
        "cart": replace("/spec/containers/0/image", "mirror.example/workload:1".into()),
        "api": replace("/spec/nodeSelector", json!({"pool": "spot"})),
        "typo": replace("/spec/containers/0/env", json!([{"name": "REGION", "value": "north"}])),
    });
    let rule = format!(
        r#"package system
        patches := {patches}
        main := {{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": {{"uid": input.request.uid, "allowed": true,
            "patchType": "JSONPatch", "patch": base64.encode(json.marshal(patches[input.request.object.metadata.labels.app]))}}}}"#
    );
    s.object(&object("ConfigMap", "files", json!({})))?
        .patch(json!({"data": {"policy.rego": rule}}))
        .await?;
    s.apply(web("cart")).await?;
    s.ready("cart").await?;
    let rig = WebhookRig::new(&s, "policy").await?;
    s.apply(rig.authority.secret("tls", &rig.host(), 90)?).await?;
    rig.start(shop.policy(), service("policy", 443, PORT)).await?;
    let webhook = with(rig.pod_webhook(), json!({"clientConfig": {"service": {"path": "/"}}}));
    rig.register_as("MutatingWebhookConfiguration", [webhook]).await?;
    let mutates = async || {
        let trial =
            ["run", "trial", "--image=none", "--labels=app=api", "--dry-run=server", "-o=yaml"];
        Ok(s.kubectl(&trial).await?.contains("spot").then_some(()))
    };
    s.retry("the webhook to change pods", mutates).await?;
    s.kubectl(&["rollout", "restart", "deployment/cart"]).await?;
    s.apply(web("api")).await?;
    s.apply(web("typo").container(json!({"image": "lab.local/wrokload:1"}))).await?;

    let (webhook, blame) = (rig.webhook_name(), "does not say so");
    s.expect_also_without_agent(
        "deploy/cart",
        ("image-pull-failed", "never-pull"),
        &[blame, "the image", &webhook],
    )
    .await?;
    s.expect_also_without_agent(
        "deploy/api",
        ("unschedulable", "no-matching-node"),
        &[blame, "pool=spot", &webhook],
    )
    .await?;
    let own_fault = s.expect_saying("typo", "image-pull-failed", &["variable REGION"]).await?;
    ensure!(!own_fault.mentions(blame), "{own_fault:?}");
    Ok(())
}
