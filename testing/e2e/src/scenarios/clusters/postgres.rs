//! The move from SQLite to PostgreSQL as the manual gives it, and two replicas after it.

use std::fs;

use super::*;
use crate::shop::real;

/// Starts a server with TLS, and puts its URL and CA in the Secret that the manual names.
async fn start_database(s: &Stage) -> Result<()> {
    lab(&["deploy", "programs"]).await?;
    let service = s.apply(service("db", 5432, 5432)).await?.get().await?;
    let address = service["spec"]["clusterIP"].as_str().context("it has no address")?;
    let tls = Authority::new("db-ca")?.secret("tls", address, 1)?;
    s.apply(tls.clone()).await?;
    let script = "initdb -A trust -N /data/pg && cd /data/pg && echo 'hostssl all all all trust' >> pg_hba.conf
        umask 077 && cat /tls/tls.crt > server.crt && cat /tls/tls.key > server.key
        exec postgres -D . -k /tmp -h 0.0.0.0 -l";
    let server = real("db", "postgres", &[script])
        .container(json!({"command": ["sh", "-c"], "securityContext": {"runAsUser": 999}}))
        .mount("/data", json!({"emptyDir": {}}))
        .mount("/tls", json!({"secret": {"secretName": "tls"}}))
        .startup(with(tcp_probe(5432), json!({"failureThreshold": 40})));
    s.apply(server).await?;
    s.ready("db").await?;
    let url = format!("--from-literal=url=postgres://postgres@{address}/postgres");
    let ca = format!(
        "--from-literal=ca.crt={}",
        tls["stringData"]["ca.crt"].as_str().unwrap_or_default()
    );
    in_probelight(&["create", "secret", "generic", "probelight-postgres", &url, &ca])
        .await
        .map(drop)
}

pub async fn play(s: Stage) -> Result<()> {
    s.apply(crashing("lasting")).await?;
    let incident = s.expect("lasting", "app-exited").await?;
    start_database(&s).await?;
    let before = all_events().await?;

    let manual = fs::read_to_string(in_repository("docs/operations.md"))?;
    let section = manual.split_once("### Moving a history").context("the manual has no move")?.1;
    let commands = section.split("```").nth(1).and_then(|block| block.strip_prefix("sh"));
    let in_checkout = format!("cd \"$0\"{}", commands.context("it gives no commands")?);
    let printed = run("sh", &["-ec", &in_checkout, &in_repository("")], "").await?;
    ensure!(printed.contains("Copied "), "{printed}");
    rolled_out(AGGREGATOR).await?;
    s.agents_are_heard().await?;
    ensure!(status().await?.store.is_some_and(|store| store.engine == "postgresql"));
    goes_on(&s, &incident).await?;

    let replicas = ["get", "pods", "-o=name", "--selector=app.kubernetes.io/component=aggregator"];
    let replicas = in_probelight(&replicas).await?;
    ensure!(replicas.lines().count() == 2, "{replicas}");
    // Delete each replica in turn, so as to hit the leader.
    for replica in replicas.lines() {
        in_probelight(&["delete", replica]).await?;
        rolled_out(AGGREGATOR).await?;
        goes_on(&s, &incident).await?;
    }
    nothing_is_lost(&before).await
}
