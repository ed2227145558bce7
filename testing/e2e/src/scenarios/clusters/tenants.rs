//! What one team's pod can make probelight say of another team.

use probelight_proto::v1::Expectation;

use super::{AGGREGATOR, rolled_out};
use crate::{harness::prelude::*, shop::python};

pub async fn forged_call(s: Stage) -> Result<()> {
    lab(&["deploy", "programs"]).await?;
    let rig = WebhookRig::new(&s, "policy").await?;
    let backend = rig.install(rig.app(&[SERVE])).await?;
    rig.traced().await?;

    let tenant = format!("{}-tenant", s.namespace);
    s.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": tenant}})).await?;
    let forger = python(
        "forger",
        &[
            "import contextlib, pathlib, socket, ssl, time",
            "pathlib.Path('/proc/self/comm').write_text('kube-apiserver')",
            "listener, tls = socket.create_server(('', 6443)), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)",
            "for _ in range(600):",
            "    time.sleep(0.5)",
            "    with contextlib.suppress(OSError):",
            &format!(
                "        tls.wrap_socket(socket.create_connection(('{}', 8443)), server_hostname='a')",
                backend.address
            ),
        ],
    );
    let manifest = Value::from(forger.on("cp")).to_string();
    run("kubectl", &["-n", &tenant, "apply", "-f-"], &manifest).await?;
    let is_forged = |dial: &Dial| dial.expected() == Expectation::Stranger;
    let is_forged = |event: &Event| event.any_dial().is_some_and(is_forged);
    s.until("failed handshakes", |seen| {
        seen.events.iter().filter(|it| is_forged(it)).nth(2).map(drop)
    })
    .await?;
    rig.stays_healthy().await
}

pub async fn false_aggregator(s: Stage) -> Result<()> {
    let labels = json!({"app.kubernetes.io/name": "probelight", "app.kubernetes.io/component": "aggregator"});
    s.apply(with(
        App::new("impostor", &["listen 7070"]).kind("Pod"),
        json!({"metadata": {"labels": labels}}),
    ))
    .await?;
    s.running("impostor").await?;
    let tenant = s.as_tenant().await?;
    let account = format!("--serviceaccount={}:default", s.namespace);
    let verbs = "--verb=get,create";
    s.kubectl(&["create", "role", "forward", verbs, "--resource=pods/portforward"]).await?;
    s.kubectl(&["create", "rolebinding", "forward", "--role=forward", &account]).await?;
    finds_no_aggregator(&["status", &tenant], "may not get ClusterRoleBinding").await?;

    // The chart's Role alone, with no right to the ClusterRoleBinding, still leads to the real one.
    let name = s.namespace.clone();
    in_probelight(&["create", "rolebinding", &name, "--role=probelight-administrator", &account])
        .await?;
    s.afterwards(async move { in_probelight(&["delete", "rolebinding", &name]).await });
    s.retry("the Role to apply", async || probelight(&["status", &tenant]).await.map(Some)).await?;

    let stage = s.clone();
    s.afterwards(async move {
        in_probelight(&["scale", AGGREGATOR, "--replicas=1"]).await?;
        rolled_out(AGGREGATOR).await?;
        stage.agents_are_heard().await
    });
    in_probelight(&["scale", AGGREGATOR, "--replicas=0"]).await?;
    let absence = "namespace probelight has no aggregator pod";
    s.retry("the aggregator to be gone", async || {
        finds_no_aggregator(&["status"], absence).await.map(Some)
    })
    .await?;
    finds_no_aggregator(&["status", &tenant], absence).await?;
    let answer = s.probelight(&["why"]).await?;
    ensure!(answer.contains("API server at one moment"), "something else answered: {answer}");
    in_probelight(&["scale", AGGREGATOR, "--replicas=1"]).await?;
    s.agents_are_heard().await
}

async fn finds_no_aggregator(command: &[&str], words: &str) -> Result<()> {
    let error = probelight(command).await.err().context("something answered")?.to_string();
    ensure!(error.contains(words), "{error}");
    Ok(())
}
