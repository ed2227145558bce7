//! What one team's pod can make probelight say of another team.

use probelight_proto::v1::Expectation;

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
