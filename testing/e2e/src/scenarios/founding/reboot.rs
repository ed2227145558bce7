//! Incident 3: after a reboot no node joins.

use futures::TryFutureExt;

use crate::harness::prelude::*;

const NODE: &str = "worker";
const JOIN: &str = "10.77.0.2:3988";

pub async fn no_node_joins(s: Stage) -> Result<()> {
    let folder = format!("/run/{}", s.namespace);
    let ca_file = format!("{folder}/ca.crt");
    s.afterwards_unless_kept({
        let folder = folder.clone();
        async move { on_node(NODE, &["rm", "-rf", &folder]).await }
    });
    on_node(NODE, &["install", "-D", "/dev/null", &ca_file]).await?;
    let controller =
        App::new("node-controller", &["log starting", "read /pki/ca.crt", "listen 3988"])
            .container(json!({"ports": [{"containerPort": 3988}]}))
            .mount("/pki", json!({"hostPath": {"path": folder, "type": "DirectoryOrCreate"}}));
    s.apply(controller.host_network()).await?;
    s.ready("node-controller").await?;
    s.apply(App::new("dns", &["sleep 0"]).on("never-joined")).await?;
    s.allow("dns", "unschedulable");

    s.afterwards(aggregator("1"));
    aggregator("0").await?;
    on_node(NODE, &["rm", &ca_file]).await?;
    // The lab's nodes share a kernel whose boot ID stays, so change the one that the agent remembers.
    let earlier_boot = "cat /proc/sys/kernel/random/uuid > /var/lib/probelight/boot-id";
    on_node(NODE, &["sh", "-c", earlier_boot]).await?;
    lab(&["reboot", NODE]).await?;
    s.restarted("node-controller", 2).await?;

    let export = std::env::temp_dir().join(format!("{}.jsonl", s.namespace));
    s.afterwards(tokio::fs::remove_file(export.clone()).map_err(Into::into));
    let answer = async || {
        // A machine that tries to join.
        let refusal =
            tokio::net::TcpStream::connect(JOIN).await.err().context("a machine joined")?;
        let error = format!("dial tcp {JOIN}: connect: {refusal}");
        s.quote(&error);
        tokio::fs::write(&export, on_node(NODE, &["probelight-agent", "export"]).await?).await?;
        let words =
            ["file-missing", "/pki/ca.crt", &folder, "since the node restarted", "10.77.0.1"];
        s.paste_with(&["--from", &export.to_string_lossy()], &error, &words).await.map(Some)
    };
    s.retry("the answer on the node itself", answer).await?;

    aggregator("1").await?;
    s.allow("node-controller", "node-restarted");
    s.expect_saying("node-controller", "app-exited", &["since the node restarted"]).await.map(drop)
}

async fn aggregator(replicas: &str) -> Result<String> {
    let kubectl = async |arguments: &[&str]| {
        run("kubectl", &[&["-n", "probelight"], arguments].concat(), "").await
    };
    let selector = "app.kubernetes.io/component=aggregator";
    kubectl(&["scale", "deployment,statefulset", "-l", selector, "--replicas", replicas]).await?;
    if replicas == "0" {
        kubectl(&["wait", "pod", "-l", selector, "--for=delete"]).await
    } else {
        kubectl(&["rollout", "status", "deployment,statefulset", "-l", selector]).await
    }
}
