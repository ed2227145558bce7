//! The probe finds the port shut, or finds the wrong thing behind it.

use super::*;

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("probe-host-mismatch", "the probe sets host: localhost", host_mismatch),
        Scenario::new(
            "probe-host-mismatch-near",
            "the same in a hostNetwork pod",
            host_on_host_network,
        ),
        Scenario::new(
            "probe-answered-by-other-process",
            "a neighbour answers on the node's loopback",
            answered_by_other,
        ),
        Scenario::new(
            "probe-answered-by-other-process-near",
            "the pod's own sidecar answers",
            answered_by_sidecar,
        ),
        Scenario::new("listener-address-mismatch", "it listens on loopback", on_loopback),
        Scenario::new(
            "listener-address-mismatch-family",
            "it listens on IPv6 only",
            on_other_family,
        ),
        Scenario::new(
            "listener-address-mismatch-host",
            "a hostNetwork pod listens on loopback",
            on_node_loopback,
        ),
        Scenario::new(
            "listener-address-mismatch-near",
            "it listens on :: for both families",
            on_both_families,
        ),
        Scenario::new(
            "port-mismatch",
            "a DaemonSet listens on 9090, probed on 8080",
            port_mismatch,
        ),
        Scenario::new(
            "port-mismatch-near",
            "only a neighbouring container listens elsewhere",
            other_containers_port,
        ),
        Scenario::new(
            "named-port-missing",
            "the probe names port web, which is called http",
            named_port_missing,
        ),
        Scenario::new(
            "named-port-missing-near",
            "the named port exists, and answers 500",
            named_port_present,
        ),
        Scenario::new("not-listening", "it never listens", not_listening),
        Scenario::new(
            "not-listening-near",
            "it listens after 3 s, within its budget",
            listens_in_time,
        ),
        Scenario::new("listener-closed", "it closes its port and lives on", listener_closed),
        Scenario::new("listener-closed-near", "it closes its port, then exits", closes_then_exits),
    ]
}

fn probe_at(host: &str, port: u16) -> Value {
    with(http_probe(port), json!({"httpGet": {"host": host}}))
}

async fn host_mismatch(s: Stage) -> Result<()> {
    let port = own_port();
    let app = cart(&[&format!("listen {port}")]).liveness(probe_at("localhost", port));
    let incident =
        killed_for(&s, app, "probe-host-mismatch", &["dials the node, not the pod"]).await?;
    mend(&s, &incident).await
}

async fn host_on_host_network(s: Stage) -> Result<()> {
    let port = own_port();
    let app = cart(&[&format!("listen 127.0.0.1:{port}")]).host_network();
    stays_healthy(&s, app.liveness(probe_at("127.0.0.1", port))).await
}

async fn answered_by_other(s: Stage) -> Result<()> {
    let port = own_port();
    let listen = format!("listen {port}");
    s.apply(App::new("neighbour", &[&listen]).host_network()).await?;
    s.running("neighbour").await?;
    s.apply(cart(&[&listen]).liveness(probe_at("127.0.0.1", port))).await?;
    let incident =
        s.expect_saying(CART, "probe-answered-by-other-process", &["/neighbour-"]).await?;
    mend(&s, &incident).await
}

async fn answered_by_sidecar(s: Stage) -> Result<()> {
    let app = cart(&["log idle"]).beside(container("health", &["listen 8080"]));
    stays_healthy(&s, app.readiness(http_probe(8080))).await
}

async fn on_loopback(s: Stage) -> Result<()> {
    let app = cart(&["listen 127.0.0.1:8080"]).liveness(http_probe(8080));
    killed_for(&s, app, "listener-address-mismatch", &["only on 127.0.0.1:8080"]).await.map(drop)
}

async fn on_other_family(s: Stage) -> Result<()> {
    let app = cart(&["listen [::]:8080"]).liveness(tcp_probe(8080));
    killed_for(&s, app, "listener-address-mismatch", &["takes no IPv4"]).await.map(drop)
}

async fn on_node_loopback(s: Stage) -> Result<()> {
    let port = own_port();
    let app =
        cart(&[&format!("listen 127.0.0.1:{port}")]).host_network().liveness(http_probe(port));
    // The old pod holds the port on the node.
    let app = with(app, json!({"spec": {"strategy": {"type": "Recreate"}}}));
    let incident = killed_for(&s, app, "listener-address-mismatch", &[]).await?;
    mend(&s, &incident).await
}

async fn on_both_families(s: Stage) -> Result<()> {
    stays_healthy(&s, cart(&["listen 8080"]).liveness(tcp_probe(8080))).await
}

async fn port_mismatch(s: Stage) -> Result<()> {
    let app = cart(&["listen 9090"])
        .kind("DaemonSet")
        .liveness(http_probe(8080))
        .readiness(tcp_probe(8080));
    let incident = killed_for(&s, app, "port-mismatch", &["listens on 9090"]).await?;
    mend(&s, &incident).await
}

async fn other_containers_port(s: Stage) -> Result<()> {
    let app = cart(&["log idle"]).beside(container("metrics", &["listen 9090"]));
    killed_for(&s, app.liveness(http_probe(8080)), "not-listening", &[]).await.map(drop)
}

fn with_named_port(steps: &[&str]) -> App {
    cart(steps).container(json!({"ports": [{"name": "http", "containerPort": 8080}]}))
}

async fn named_port_missing(s: Stage) -> Result<()> {
    s.apply(with_named_port(&["listen 8080"]).readiness(http_probe("web"))).await?;
    s.kubernetes_says("probe errored").await?;
    let incident = s.expect_saying(CART, "named-port-missing", &["\"web\"", "\"http\""]).await?;
    mend(&s, &incident).await
}

async fn named_port_present(s: Stage) -> Result<()> {
    let app = with_named_port(&["listen 8080 status=500"]).liveness(http_probe("http"));
    killed_for(&s, app, "http-error-status", &["status 500"]).await.map(drop)
}

async fn not_listening(s: Stage) -> Result<()> {
    let app = cart(&["log waiting for a lock"]).liveness(http_probe(8080));
    killed_for(&s, app, "not-listening", &["waiting for a lock"]).await.map(drop)
}

async fn listens_in_time(s: Stage) -> Result<()> {
    let liveness = with(http_probe(8080), json!({"failureThreshold": 6}));
    let app = cart(&["sleep 3", "listen 8080"]).liveness(liveness).readiness(http_probe(8080));
    stays_healthy(&s, app).await
}

async fn listener_closed(s: Stage) -> Result<()> {
    let app =
        cart(&["listen 8080", "listen 9090", "served 2", "close 8080"]).liveness(http_probe(8080));
    killed_for(&s, app, "listener-closed", &["then closed it"]).await.map(drop)
}

async fn closes_then_exits(s: Stage) -> Result<()> {
    let app = cart(&["listen 8080", "served 2", "close 8080", "sleep 2.5", "exit 1"]);
    restarts_for(&s, app.liveness(http_probe(8080)), "app-exited", &["code 1"]).await.map(drop)
}
