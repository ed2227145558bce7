//! What one team's pod can make probelight say of another team.

use probelight_proto::{
    Timestamp,
    v1::{Expectation, Outcome},
};

use super::{AGGREGATOR, rolled_out};
use crate::{harness::prelude::*, shop::python};

pub async fn forged_call(s: Stage) -> Result<()> {
    forge_call(s, false).await
}

/// Its dials then come from the address of the API server's own node.
pub async fn forged_call_from_host(s: Stage) -> Result<()> {
    forge_call(s, true).await
}

async fn tenant_beside(s: &Stage) -> Result<String> {
    let tenant = format!("{}-tenant", s.namespace);
    s.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": tenant}})).await?;
    Ok(tenant)
}

async fn forge_call(s: Stage, host_network: bool) -> Result<()> {
    lab(&["deploy", "programs"]).await?;
    let rig = WebhookRig::new(&s, "policy").await?;
    let backend = rig.install(rig.app(&[SERVE])).await?;
    rig.traced().await?;

    let tenant = tenant_beside(&s).await?;
    let forger = python(
        "forger",
        &[
            "import contextlib, pathlib, socket, ssl, time",
            "pathlib.Path('/proc/self/comm').write_text('kube-apiserver')",
            "with contextlib.suppress(OSError): listener = socket.create_server(('', 6443))",
            "tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)",
            "for _ in range(600):",
            "    time.sleep(0.5)",
            "    with contextlib.suppress(OSError):",
            &format!(
                "        tls.wrap_socket(socket.create_connection(('{}', 8443)), server_hostname='a')",
                backend.address
            ),
        ],
    );
    let manifest =
        Value::from(forger.on("cp").pod(json!({"hostNetwork": host_network}))).to_string();
    run("kubectl", &["-n", &tenant, "apply", "-f-"], &manifest).await?;
    let is_forged = |dial: &Dial| {
        dial.outcome() == Outcome::TlsRejected
            && (host_network || dial.expected() == Expectation::Stranger)
    };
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

pub async fn forged_events(s: Stage) -> Result<()> {
    let rig = WebhookRig::new(&s, "policy").await?;
    let backend = rig.install(rig.app(&[SERVE])).await?;
    rig.traced().await?;
    let tenant = tenant_beside(&s).await?;
    let as_tenant = async |object: Value| {
        run("kubectl", &["-n", &tenant, "create", "-f-"], &object.to_string()).await
    };
    let hooks =
        ["get", "validatingwebhookconfigurations", "-o=jsonpath={.items[*].webhooks[*].name}"];
    let hooks = s.kubectl(&hooks).await?;
    let hook = hooks.split(' ').find(|name| name.contains(&s.namespace)).context("no webhook")?;
    let error = format!(
        "Internal error occurred: failed calling webhook \"{hook}\": x509: certificate has expired"
    );

    let echoes =
        App::new("echo", &["signal"]).readiness(exec_probe(&["sh", "-c", "echo $E; exit 1"]));
    as_tenant(echoes.container(json!({"env": [{"name": "E", "value": error}]})).into()).await?;
    let uid = s.kubectl(&["get", "pod", &backend.name, "-o=jsonpath={.metadata.uid}"]).await?;
    let of_backend = |namespace: &str| {
        json!({"kind": "Pod", "namespace": namespace, "name": backend.name, "uid": uid,
            "fieldPath": "spec.containers{app}"})
    };
    let unready = "Readiness probe failed: HTTP probe failed with statuscode: 500";
    for (object, reason, message) in [
        (
            json!({"kind": "Deployment", "namespace": tenant, "name": "echo"}),
            "FailedCreate",
            &*format!("Error creating: {error}"),
        ),
        (json!({"kind": "Service", "namespace": s.namespace, "name": "policy"}), "Note", &error),
        (of_backend(&s.namespace), "Unhealthy", unready),
        (of_backend(&tenant), "Unhealthy", unready),
    ] {
        // With `eventTime`, the API server does not compare the two namespaces.
        let now = Timestamp::now().to_jiff().strftime("%Y-%m-%dT%H:%M:%S%.6fZ").to_string();
        as_tenant(json!({
            "apiVersion": "v1", "kind": "Event", "metadata": {"generateName": "forged-"},
            "involvedObject": object, "reason": reason, "message": message, "count": 9, "type": "Warning",
            "eventTime": now, "action": "Probe", "reportingComponent": "kubelet", "reportingInstance": "worker",
        }))
        .await?;
    }
    let events = ["get", "events", "-n", &tenant, "--field-selector=reason=Unhealthy"];
    let has_echoed = async || Ok(run("kubectl", &events, "").await?.contains("x509").then_some(()));
    s.retry("the kubelet to quote the probe", has_echoed).await?;
    rig.stays_healthy().await?;

    let stored = s.probelight(&["events", "-o", "json"]).await?;
    ensure!(!stored.contains("statuscode: 500") && !stored.contains("x509"), "{stored}");
    let of_tenant = probelight(&["events", "-n", &tenant, "-o", "json"]).await?;
    ensure!(!of_tenant.contains(&uid), "the tenant was given another namespace's pod");
    let alone = s.incidents_from(&["why", "--source=api-server", "-A"]).await?;
    let is_victims =
        |it: &&Incident| it.subject.as_ref().is_some_and(|on| on.namespace == s.namespace);
    ensure!(alone.iter().find(is_victims).is_none(), "with no aggregator: {alone:#?}");
    Ok(())
}
