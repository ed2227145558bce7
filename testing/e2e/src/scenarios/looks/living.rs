//! The program lives on, and fails its probe for what would make another exit.

use super::{files, late_liveness, server, silent_dns};
use crate::{
    harness::prelude::*,
    shop::{PORT, Shop},
};

#[rustfmt::skip]
pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("live-file-missing", "Python's handler reads a key that its ConfigMap lacks", file_missing).ci(),
        Scenario::new("live-limit-reached", "Python has leaked so many descriptors that it cannot accept", limit_reached).alone(),
        Scenario::new("live-dns-unanswered", "Python's handler waits for a DNS server that is silent", dns_unanswered),
    ]
}

async fn file_missing(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    s.apply(
        server("api", &[], "open('/conf/rates.json')")
            .mount("/conf", files())
            .liveness(late_liveness()),
    )
    .await?;
    let words = ["status 500", "add the key rates.json to configMap files", "killed the container"];
    s.expect_for("api", ("http-error-status", "file-missing"), &words).await.map(drop)
}

async fn limit_reached(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    let leak = [
        "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))",
        "with contextlib.suppress(OSError):",
        "    while True: os.dup(0)",
    ];
    s.apply(server("api", &leak, "pass").limit("cpu", "2").liveness(late_liveness())).await?;
    s.expect_for(
        "api",
        ("app-unresponsive", "limit-reached"),
        &["limit of 32 open files", "accept"],
    )
    .await
    .map(drop)
}

async fn dns_unanswered(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    let handler = "if served: socket.getaddrinfo('db', 5432)\n    served.append(1)";
    let app = server("api", &["served = []"], handler).pod(silent_dns(&s, 1).await?);
    s.apply(app.readiness(with(http_probe(PORT), json!({"periodSeconds": 3})))).await?;
    let words = ["looks up \"db\"", &format!("Service {}/dns", s.namespace)];
    let incident = s.expect_for("api", ("app-unresponsive", "dns-unanswered"), &words).await?;
    ensure!(!incident.ruled_out.contains(&"the network".into()), "{incident:?}");
    Ok(())
}
