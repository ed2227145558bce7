//! Faults of a whole node. They would disturb other scenarios, so each runs alone.

use super::*;

const PORT_RANGE: &str = "/proc/sys/net/ipv4/ip_local_port_range";
const CONNTRACK_MAX: &str = "/proc/sys/net/netfilter/nf_conntrack_max";

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new(
            "node-cpu-starved",
            "a neighbour with a large request takes every core",
            starved,
        )
        .alone(),
        Scenario::new(
            "node-cpu-starved-near",
            "the handler hangs beside a busy, limited neighbour",
            busy_neighbour,
        ),
        Scenario::new("ports-exhausted", "the node has four source ports", ports_exhausted).alone(),
        Scenario::new(
            "ports-exhausted-near",
            "the node has few source ports, but enough",
            few_ports,
        )
        .alone(),
        Scenario::new("node-restarted", "the worker reboots under two workloads", reboot).alone(),
        Scenario::new(
            "node-restarted-near",
            "only the kubelet restarts, and a probe then fails",
            kubelet_restart,
        )
        .alone()
        .ci(),
        Scenario::new(
            "conntrack-full",
            "the table's limit is lowered to what is in use (VM only)",
            conntrack_full,
        )
        .alone()
        .long(10),
        Scenario::new(
            "conntrack-full-near",
            "tracked SYNs are dropped, with room in the table",
            conntrack_has_room,
        ),
    ]
}

async fn starved(s: Stage) -> Result<()> {
    s.apply(App::new(CART, &["listen 8080 work=0.1"]).liveness(http_probe(8080))).await?;
    s.ready(CART).await?;
    let threads = std::thread::available_parallelism()?.get() * 2;
    let hog = App::new("hog", &[&format!("burn {threads} 90")]);
    s.apply(hog.container(json!({"resources": {"requests": {"cpu": "500m"}}}))).await?;
    s.kubernetes_says("Liveness probe failed").await?;
    s.allow(CART, "node-cpu-starved");
    let words = ["Node worker is short of CPU", &s.namespace];
    let incident = s.expect_saying("worker", "node-cpu-starved", &words).await?;
    mend(&s, &incident).await
}

async fn busy_neighbour(s: Stage) -> Result<()> {
    s.apply(App::new("hog", &["burn 1 60"]).limit("cpu", "100m")).await?;
    let app = cart(&["listen 8080 hang"]).liveness(http_probe(8080));
    killed_for(&s, app, "app-unresponsive", &["a node short of CPU"]).await.map(drop)
}

/// The range belongs to the node's network namespace. It is put back when the scenario ends.
async fn set_source_ports(s: &Stage, range: &str) -> Result<()> {
    let write = |range: String| async move {
        on_node("worker", &["sh", "-c", "echo \"$0\" > \"$1\"", range.trim(), PORT_RANGE]).await
    };
    s.afterwards(write(on_node("worker", &["cat", PORT_RANGE]).await?));
    write(range.into()).await.map(drop)
}

/// The kubelet closes first, so each TCP probe keeps its source port for a minute.
fn probed_each_second() -> App {
    cart(&["listen 8080 mute"]).liveness(with(tcp_probe(8080), json!({"periodSeconds": 1})))
}

async fn ports_exhausted(s: Stage) -> Result<()> {
    set_source_ports(&s, "40000 40003").await?;
    killed_for(&s, probed_each_second(), "ports-exhausted", &["40000-40003"]).await.map(drop)
}

async fn few_ports(s: Stage) -> Result<()> {
    set_source_ports(&s, "40000 40199").await?;
    stays_healthy(&s, probed_each_second()).await
}

async fn reboot(s: Stage) -> Result<()> {
    for name in [CART, "till"] {
        s.apply(App::new(name, &["listen 8080"])).await?;
        s.allow(name, "node-restarted");
    }
    let pods = [s.ready(CART).await?.name, s.ready("till").await?.name];
    lab(&["reboot", "worker"]).await?;
    let has_both = |incident: &Incident| pods.iter().all(|pod| incident.pods.contains(pod));
    s.expect_that("worker", "node-restarted", "with both pods", has_both).await?;
    s.quote("Unknown, exit code 255");
    s.until("no incident but the node's", |seen| (seen.incidents().count() == 0).then_some(()))
        .await
}

async fn kubelet_restart(s: Stage) -> Result<()> {
    let app = cart(&["listen 8080", "signal", "reply 8080 status=500"]).liveness(http_probe(8080));
    s.apply(app).await?;
    let pod = s.ready(CART).await?;
    lab(&["restart", "worker", "kubelet"]).await?;
    s.retry("the kubelet to run a command", async || s.signal(&pod).await.map(Some)).await?;
    // The status is known from the wire only if the new kubelet is traced.
    let traced = ["kubelet -> ", "status 500", "killed the container"];
    s.expect_saying(CART, "http-error-status", &traced).await.map(drop)
}

async fn track_connections(s: &Stage, port: u16, verdict: &str) -> Result<()> {
    s.firewall("worker", "output", &format!("tcp dport {port} ct state new {verdict}")).await
}

async fn conntrack_full(s: Stage) -> Result<()> {
    ensure!(
        std::env::var_os("PROBELIGHT_VM").is_some(),
        "nf_conntrack_max is machine-wide: run `cargo xtask scenario --vm conntrack-full`"
    );
    let port = own_port();
    track_connections(&s, port, "accept").await?;
    s.apply(cart(&[&format!("listen {port}")]).liveness(http_probe(port))).await?;
    s.allow(CART, "conntrack-full");
    s.ready(CART).await?;
    let in_use = on_node("worker", &["cat", "/proc/sys/net/netfilter/nf_conntrack_count"]).await?;
    // Only the machine's first network namespace may set it.
    let set_limit = |limit: String| async move {
        run(
            "nsenter",
            &["-t", "1", "-n", "sh", "-c", "echo \"$0\" > \"$1\"", limit.trim(), CONNTRACK_MAX],
            "",
        )
        .await
    };
    let usual = std::fs::read_to_string(CONNTRACK_MAX)?;
    s.afterwards(set_limit(usual.clone()));
    set_limit(in_use).await?;
    s.kubernetes_says("Liveness probe failed").await?;
    s.expect_saying("worker", "conntrack-full", &["is full"]).await?;
    // The limit holds on the other node too, and would keep the export from the API server.
    set_limit(usual).await.map(drop)
}

async fn conntrack_has_room(s: Stage) -> Result<()> {
    let port = own_port();
    track_connections(&s, port, "drop").await?;
    let app = cart(&[&format!("listen {port}")]).liveness(tcp_probe(port));
    killed_for(&s, app, "packets-dropped", &[]).await.map(drop)
}
