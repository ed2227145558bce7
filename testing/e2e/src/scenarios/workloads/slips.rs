//! Small slips in a manifest, of which Kubernetes' own words point elsewhere or say nothing.

use super::{asking, cron_job};
use crate::{harness::prelude::*, shop::shell};

#[rustfmt::skip]
pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("slip-refused", "a StatefulSet's name is too long; a LimitRange's default is below a request", refused),
        Scenario::new("slip-mounts", "a subPath is misspelt, or inside another mount; a memory limit is 128m; nodeName keeps a claim unbound", mounts),
        Scenario::new("slip-settings", "a seccomp profile is missing; a variable is binary; a pause holds a change back", settings),
        Scenario::new("slip-runs", "a proxy keeps a run alive; startingDeadlineSeconds is 0", runs).minutes(5),
        Scenario::new("slip-names", "a hostname is too long; a variable has a NUL; no node has a spread's label, or a folder", names),
        Scenario::new("slip-node", "a node lacks the folder of a local volume, and of one with a subPath; a sysctl and a subPathExpr lack a good value", on_node),
        Scenario::new("slip-idle", "a label that no node has, a partition, parallelism 0 and a date that never comes", idle),
        Scenario::new("slip-daemon-sets", "two DaemonSets want one hostPort; one sets an unsafe sysctl", daemon_sets),
    ]
}

async fn refused(s: Stage) -> Result<()> {
    let long = "a".repeat(58);
    let limits = json!([{"type": "Container", "default": {"memory": "32Mi"}}]);
    s.apply(object("LimitRange", "defaults", json!({"spec": {"limits": limits}}))).await?;
    s.apply(web(&long).kind("StatefulSet")).await?;
    s.apply(asking(web("cart"), "memory", "64Mi")).await?;
    let cause = ("pods-refused", "invalid-pod");
    s.allow("cart", cause.0);
    s.expect_also_without_agent(&format!("sts/{long}"), cause, &["its name has 58 characters"])
        .await?;
    s.expect_also_without_agent("deploy/cart", cause, &["the default of a LimitRange"])
        .await
        .map(drop)
}

async fn mounts(s: Stage) -> Result<()> {
    let class = json!({"apiVersion": "storage.k8s.io/v1", "provisioner": "example.io/disks", "volumeBindingMode": "WaitForFirstConsumer"});
    s.apply(object("StorageClass", &s.namespace, class)).await?;
    let claim = json!({"storageClassName": s.namespace, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    s.apply(object("PersistentVolumeClaim", "data", json!({"spec": claim}))).await?;
    let pinned =
        web("pinned").mount("/data", json!({"persistentVolumeClaim": {"claimName": "data"}}));
    s.apply(pinned.pod(json!({"nodeName": "worker"}))).await?;
    s.apply(web("tiny").limit("memory", "128m").pod(json!({"automountServiceAccountToken": true})))
        .await?;
    s.apply(object("ConfigMap", "conf", json!({"data": {"hosts": "a"}}))).await?;
    let volumes = json!({"volumes": [{"name": "conf", "configMap": {"name": "conf"}}]});
    let mount =
        json!({"volumeMounts": [{"name": "conf", "mountPath": "/etc/passwd", "subPath": "host"}]});
    lab(&["deploy", "programs"]).await?;
    s.apply(shell("typo", "sleep 600").pod(volumes).container(mount)).await?;

    s.apply(object("ConfigMap", "site", json!({"data": {"site": "a"}}))).await?;
    let both = ["conf", "site"].map(|name| json!({"name": name, "configMap": {"name": name}}));
    let mounts = json!([{"name": "conf", "mountPath": "/conf"}, {"name": "site", "mountPath": "/conf/hosts", "subPath": "site"}]);
    let nested = shell("nested", "sleep 600").pod(json!({"volumes": both}));
    s.apply(nested.container(json!({"volumeMounts": mounts}))).await?;

    s.allow("typo", "app-exited");
    s.allow("tiny", "volume-unavailable");
    s.allow("pinned", "volume-unavailable");
    let cause = ("app-exited", "setting-refused");
    s.expect_also_without_agent("deploy/nested", cause, &["inside its mount of"]).await?;
    s.expect_also_without_agent(
        "deploy/typo",
        ("app-exited", "setting-refused"),
        &["(configMap conf) at /etc/passwd", "a subPath that the volume lacks"],
    )
    .await?;
    s.expect_also_without_agent(
        "deploy/tiny",
        ("volume-unavailable", "setting-refused"),
        &["is 1 byte"],
    )
    .await?;
    s.expect_also_without_agent(
        "deploy/pinned",
        ("volume-unavailable", "claim-unbound"),
        &["nodeName"],
    )
    .await?;
    let all = s.incidents_from(&["incidents", "deploy/typo", "-n", &s.namespace]).await?;
    ensure!(all.len() == 1 && !all[0].mentions("container started"), "{all:?}");
    Ok(())
}

async fn settings(s: Stage) -> Result<()> {
    let profile = json!({"seccompProfile": {"type": "Localhost", "localhostProfile": "none.json"}});
    s.apply(web("confined").pod(json!({"securityContext": profile}))).await?;
    s.apply(object("Secret", "key", json!({"data": {"KEY": "//79"}}))).await?;
    s.apply(web("binary").container(json!({"envFrom": [{"secretRef": {"name": "key"}}]}))).await?;
    s.apply(web("paused")).await?;
    s.ready("paused").await?;
    s.apply(with(App::new("paused", &["listen 8081"]), json!({"spec": {"paused": true}}))).await?;
    s.shows("deploy/paused", &["waits for `kubectl rollout resume`"]).await?;

    let cause = ("container-config-error", "setting-refused");
    s.allow("binary", cause.0);
    s.expect_also_without_agent("deploy/confined", cause, &["none.json, which node"]).await?;
    s.expect_also_without_agent("deploy/binary", cause, &["is not UTF-8"]).await.map(drop)
}

async fn runs(s: Stage) -> Result<()> {
    let proxied = App::new("report", &["exit 0"]).beside(container("proxy", &["listen 8080"]));
    s.apply(cron_job(proxied, json!({}))).await?;
    s.apply(cron_job(App::new("hasty", &["exit 0"]), json!({"startingDeadlineSeconds": 0})))
        .await?;
    s.shows("cj/hasty", &["startingDeadlineSeconds is 0"]).await?;
    // The first run may be a minute away, and the skipped one comes a minute later.
    s.kubernetes_says("Started container proxy").await?;
    s.kubernetes_says("concurrency policy is Forbid").await?;
    let words = ["\"app\" has ended and \"proxy\" runs on", "restartPolicy: Always"];
    s.expect_also_without_agent("cj/report", ("run-skipped", "run-still-active"), &words)
        .await
        .map(drop)
}

async fn names(s: Stage) -> Result<()> {
    s.apply(web("long").pod(json!({"setHostnameAsFQDN": true, "subdomain": "a".repeat(40)})))
        .await?;
    s.apply(object("Secret", "key", json!({"data": {"KEY": "YQBi"}}))).await?;
    s.apply(web("nul").container(json!({"envFrom": [{"secretRef": {"name": "key"}}]}))).await?;
    let spread = ["kubernetes.io/hostname", "example.io/rack"]
        .map(|key| json!({"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule"}));
    s.apply(web("db").kind("StatefulSet").pod(json!({"topologySpreadConstraints": spread})))
        .await?;
    let folder = json!({"hostPath": {"path": "/var/absent", "type": "Directory"}});
    let everywhere = web("logs").kind("DaemonSet").mount("/logs", folder);
    let over_a_file = json!({"secret": {"secretName": "key"}});
    lab(&["deploy", "programs"]).await?;
    s.apply(shell("whole", "sleep 600").mount("/etc/passwd", over_a_file)).await?;
    s.apply(object("ConfigMap", "large", json!({"data": {"ALL": "a b ".repeat(35_000)}}))).await?;
    s.apply(web("large").container(json!({"envFrom": [{"configMapRef": {"name": "large"}}]})))
        .await?;
    s.apply(everywhere.pod(json!({"nodeSelector": null}))).await?;

    let expected = [
        (
            "deploy/nul",
            ("app-exited", "setting-refused"),
            &["variable KEY holds a NUL", "KEY=***"][..],
        ),
        ("deploy/whole", ("app-exited", "setting-refused"), &["where its image has a file"]),
        ("deploy/large", ("app-exited", "bad-executable"), &["are too large"]),
        ("deploy/long", ("sandbox-failed", "setting-refused"), &["setHostnameAsFQDN"]),
        ("ds/logs", ("volume-unavailable", "file-missing"), &["on the nodes cp and worker"]),
        (
            "sts/db",
            ("unschedulable", "topology-spread"),
            &["label example.io/rack,", "delete the pod"],
        ),
    ];
    for (target, (code, _), _) in expected {
        s.allow(target.rsplit('/').next().unwrap_or(target), code);
    }
    for (target, cause, words) in expected {
        s.expect_also_without_agent(target, cause, words).await?;
    }
    Ok(())
}

async fn on_node(s: Stage) -> Result<()> {
    let size = json!({"storageClassName": s.namespace, "accessModes": ["ReadWriteOnce"]});
    let is_worker =
        json!({"key": "kubernetes.io/hostname", "operator": "In", "values": ["worker"]});
    let local = json!({"capacity": {"storage": "1Gi"}, "local": {"path": "/var/absent"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [is_worker]}]}}});
    s.apply(object("PersistentVolume", &s.namespace, json!({"spec": with(local, size.clone())})))
        .await?;
    let claim = with(size, json!({"resources": {"requests": {"storage": "1Gi"}}}));
    s.apply(object("PersistentVolumeClaim", "data", json!({"spec": claim}))).await?;
    s.apply(web("local").mount("/data", json!({"persistentVolumeClaim": {"claimName": "data"}})))
        .await?;
    let volumes = json!({"volumes": [{"name": "data", "hostPath": {"path": "/var/absent"}}]});
    let mounts = json!({"volumeMounts": [{"name": "data", "mountPath": "/data", "subPath": "db"}]});
    s.apply(web("part").pod(volumes).container(mounts)).await?;
    let scratch = json!({"volumes": [{"name": "data", "emptyDir": {}}]});
    let mounts =
        json!({"volumeMounts": [{"name": "data", "mountPath": "/data", "subPathExpr": "$(DIR)"}]});
    s.apply(web("unset").pod(scratch).container(mounts)).await?;
    let sysctls = json!([{"name": "net.ipv4.ip_local_port_range", "value": "9000 80"}]);
    s.apply(web("tuned").pod(json!({"securityContext": {"sysctls": sysctls}}))).await?;
    let expected = [
        ("local", ("volume-unavailable", "file-missing"), "local PersistentVolume at /var/absent"),
        ("part", ("container-config-error", "file-missing"), "whose folder, /var/absent,"),
        ("unset", ("container-config-error", "setting-refused"), "uses the variable DIR"),
        ("tuned", ("sandbox-failed", "setting-refused"), "sysctl net.ipv4.ip_local_port_range"),
    ];
    expected.iter().for_each(|(name, (code, _), _)| s.allow(name, code));
    for (name, cause, words) in expected {
        s.expect_also_without_agent(&format!("deploy/{name}"), cause, &[words]).await?;
    }
    Ok(())
}

async fn idle(s: Stage) -> Result<()> {
    let selector = json!({"nodeSelector": {"kubernetes.io/os": "linux", "role": "edge"}});
    s.apply(web("agents").kind("DaemonSet").pod(selector)).await?;
    let job = App::new("batch", &["exit 0"]).kind("Job");
    s.apply(with(job, json!({"spec": {"parallelism": 0}}))).await?;
    s.apply(cron_job(App::new("never", &["exit 0"]), json!({"schedule": "0 0 30 2 *"}))).await?;
    let partition = json!({"spec": {"updateStrategy": {"rollingUpdate": {"partition": 1}}}});
    s.apply(with(web("db").kind("StatefulSet"), partition.clone())).await?;
    s.ready("db").await?;
    s.apply(with(App::new("db", &["listen 8081"]).kind("StatefulSet"), partition)).await?;

    s.shows("ds/agents", &["it asks for role=edge, and there is no such label"]).await?;
    s.shows("job/batch", &["parallelism of Job batch is 0"]).await?;
    s.shows("cj/never", &["\"0 0 30 2 *\"", "Schedule, "]).await?;
    s.shows("sts/db", &["Its partition is 1"]).await.map(drop)
}

async fn daemon_sets(s: Stage) -> Result<()> {
    let exporter = |name| {
        web(name)
            .kind("DaemonSet")
            .container(json!({"ports": [{"containerPort": 8080, "hostPort": 19178}]}))
    };
    s.apply(exporter("old")).await?;
    s.ready("old").await?;
    s.apply(exporter("new")).await?;
    let sysctls =
        json!({"securityContext": {"sysctls": [{"name": "net.core.somaxconn", "value": "1024"}]}});
    s.apply(web("tuned").kind("DaemonSet").pod(sysctls)).await?;
    s.allow("new", "unschedulable");
    let tuned = s.expect_for("tuned", ("pod-rejected", "setting-refused"), &[]).await?;
    s.shows_from("api-server", "ds/tuned", &["net.core.somaxconn"]).await?;
    let new = s.expect_for("new", ("unschedulable", "host-port-taken"), &[]).await?;
    for untrue in ["scaled", "add a node", "accounts for", "separate times"] {
        ensure!(!new.mentions(untrue) && !tuned.mentions(untrue), "{new:?} {tuned:?}");
    }
    Ok(())
}
