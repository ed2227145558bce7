//! Real programs that fail for a reason that neither their log nor the probe's error gives by itself.

mod apis;
mod changes;
mod exits;
mod hangs;
mod inner;
mod living;
mod near_misses;

use crate::{
    harness::prelude::*,
    shop::{PORT, python, shell},
};

pub fn all() -> Vec<Scenario> {
    let all = [
        exits::all(),
        apis::all(),
        hangs::all(),
        living::all(),
        inner::all(),
        changes::all(),
        near_misses::all(),
    ];
    all.into_iter().flatten().collect()
}

/// Makes a [`server`] speak TLS, with the certificate that is mounted at /tls.
const WITH_TLS: [&str; 3] = [
    "import ssl; tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)",
    "tls.load_cert_chain('/tls/tls.crt', '/tls/tls.key')",
    "server.socket = tls.wrap_socket(server.socket, server_side=True)",
];

fn files() -> Value {
    json!({"configMap": {"name": "files", "defaultMode": 0o755}})
}

/// Beside other scenarios a start may take ten times as long.
fn until_it_listens() -> Value {
    with(tcp_probe(PORT), json!({"periodSeconds": 1, "failureThreshold": 90}))
}

fn late_liveness() -> Value {
    with(http_probe(PORT), json!({"initialDelaySeconds": 3}))
}

/// Python's own server. `set_up` may change `server`, and `handler` is one statement that runs before each reply.
fn server(name: &str, set_up: &[&str], handler: &str) -> App {
    let head = [
        "import contextlib, os, socket, threading, time",
        "from wsgiref.simple_server import make_server",
        "def app(request, reply):",
        &format!("    {handler}"),
        "    reply('200 OK', [])",
        "    return []",
        "server = make_server('', 8080, app)",
        "server.socket.listen(128)",
    ];
    python(name, &[&head, set_up, &["server.serve_forever()"]].concat()).startup(until_it_listens())
}

/// One of the lab's own Kubernetes programs, which a shell script runs as a client of the cluster.
fn client(name: &str, program: &str, script: &str) -> App {
    shell(name, script)
        .mount(
            &format!("/usr/local/bin/{program}"),
            json!({"hostPath": {"path": format!("/run/lab/tools/bin/{program}")}}),
        )
        .pod(json!({"automountServiceAccountToken": true}))
}

/// Pod settings for a DNS server that never answers. It is a Service with no endpoints, so that the
/// questions stay inside the lab.
pub(super) async fn silent_dns(s: &Stage, timeout_seconds: u32) -> Result<Value> {
    s.apply(with(
        service("dns", 53, 53),
        json!({"spec": {"ports": [{"port": 53, "protocol": "UDP"}]}}),
    ))
    .await?;
    let address = s.kubectl(&["get", "service", "dns", "-o=jsonpath={.spec.clusterIP}"]).await?;
    s.firewall("worker", "prerouting", &format!("ip daddr {address} drop")).await?;
    let options = json!([{"name": "timeout", "value": timeout_seconds.to_string()}, {"name": "attempts", "value": "1"}]);
    Ok(json!({"dnsPolicy": "None", "dnsConfig": {"nameservers": [address], "options": options}}))
}

async fn expect_exit(s: &Stage, app: &str, reason: &str, words: &[&str]) -> Result<Incident> {
    s.expect_for(app, ("app-exited", reason), words).await
}

/// Applies the printed patch, and waits until the new pod has been well for long enough to close the incident.
async fn mend(s: &Stage, incident: &Incident) -> Result<()> {
    s.carry_out(incident.fix.as_ref()).await?;
    s.kubectl(&["rollout", "status", "deployment", incident.about(), "--timeout=90s"]).await?;
    s.closed(incident).await?;
    ensure!(s.ready(incident.about()).await?.restarts == 0, "it still restarts");
    Ok(())
}
