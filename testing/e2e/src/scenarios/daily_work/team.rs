//! A member of a team, with `view` in its namespace and nothing but a kubeconfig.

use std::process::Stdio;

use tokio::{
    io::{AsyncBufReadExt as _, BufReader},
    process::Command,
};

use super::assistant;
use crate::harness::prelude::*;

async fn every_page(member: &str, incident: &str) -> Result<String> {
    let mut command = Command::new("probelight");
    let mut ui = command
        .args(["ui", "--no-open", member])
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let mut lines = BufReader::new(ui.stdout.take().context("no output")?).lines();
    let (url, mut pages) = (lines.next_line().await?.context("no address")?, String::new());
    for page in
        ["?show=all", "top", "probes", "webhooks", "agents", &format!("incident?id={incident}")]
    {
        pages += &run("curl", &["-fsS", "--noproxy", "*", &format!("{url}{page}")], "").await?;
    }
    Ok(pages)
}

async fn set_teams(s: &Stage, teams: Value) -> Result<()> {
    let (chart, teams) = (in_repository("deploy/helm/probelight"), format!("access.teams={teams}"));
    let upgrade = ["upgrade", "probelight", &chart, "--namespace=probelight", "--reuse-values"];
    run("helm", &[&upgrade[..], &["--set-json", &teams]].concat(), "").await?;
    in_probelight(&["rollout", "status", "deployment/probelight-aggregator"]).await?;
    s.agents_are_heard().await
}

/// Makes a namespace with a workload that crashes, and gives the address of its Service.
async fn crash_in(s: &Stage, namespace: &str, name: &str) -> Result<String> {
    s.apply(object("Namespace", namespace, json!({}))).await?;
    let app =
        App::new(name, &[&format!("log {name} has failed"), "exit 3"]).readiness(http_probe(8080));
    for manifest in [app.into(), service(name, 8080, 8080)] {
        run("kubectl", &["-n", namespace, "apply", "-f-"], &manifest.to_string()).await?;
    }
    run("kubectl", &["-n", namespace, "get", "service", name, "-o=jsonpath={.spec.clusterIP}"], "")
        .await
}

pub async fn play(s: Stage) -> Result<()> {
    s.allow_any_cause();
    let (own, member) = (&s.namespace, &s.as_tenant().await?);
    let refusal = probelight(&["incidents", member]).await.err().context("it was answered")?;
    ensure!(refusal.to_string().contains("access.teams"), "{refusal}");

    let (second, foreign) = (format!("{own}-second"), format!("{own}-private"));
    let group = json!([{"kind": "Group", "name": format!("system:serviceaccounts:{own}")}]);
    let teams = json!([
        {"name": "shop", "namespaces": [own], "subjects": group},
        {"name": "stock", "namespaces": [second], "subjects": group},
        {"name": "bank", "namespaces": [foreign], "subjects": [{"kind": "User", "name": "banker"}]},
    ]);
    let stage = s.clone();
    s.afterwards(async move { set_teams(&stage, json!([])).await });
    set_teams(&s, teams).await?;

    crash_in(&s, &second, "stock").await?;
    let ledger = crash_in(&s, &foreign, "ledger").await?;
    let steps = format!("listen 8080 needs={ledger}:8080");
    s.apply(App::new("cart", &[&steps]).readiness(http_probe(8080))).await?;
    s.apply(web("sound")).await?;
    let has_cause = |it: &Incident| !it.caused_by.is_empty();
    let cart =
        s.expect_that("cart", "dependency-unreachable", "to have a cause", has_cause).await?;

    let why = probelight(&["why", "deploy/cart", member]).await?;
    ensure!(
        why.contains("The cause is in another namespace") && why.contains("ask whoever runs"),
        "{why}"
    );
    let both = probelight(&["incidents", "-n", own, "-n", &second, member]).await?;
    ensure!(both.contains("deployment/cart") && both.contains("deployment/stock"), "{both}");
    let by_reason =
        probelight(&["incidents", "--cause=dependency-unreachable/refused", member]).await?;
    ensure!(by_reason.contains("deployment/cart"), "{by_reason}");

    let mut seen = vec![why];
    for command in [
        &["why"][..],
        &["why", "--warnings"],
        &["wait", "deploy/sound"],
        &["changes"],
        &["check"],
        &["changes", "-A"],
        &["status", "-o=json"],
        &["incidents", "-A", "-o=json"],
        &["events", "-A", "-o=json"],
        &["top", "-A", "-o=json"],
        &["probes", "-A", "-o=json"],
        &["webhooks", "-A", "-o=json"],
        &["export", "-A", "--format=json"],
        &["export", &cart.id, "--format=html"],
    ] {
        // What goes to stderr must not name the other namespace either.
        let with_stderr = [&["-c", r#"probelight "$@" 2>&1"#, "sh", member], command].concat();
        seen.push(run("sh", &with_stderr, "").await?);
    }
    let pages = every_page(member, &cart.id).await?;
    let tools = assistant::ask(&[member], assistant::all_tools(own)).await?["answers"].to_string();
    ensure!(!tools.contains(r#""isError":true"#), "{tools}");
    for text in seen.iter().chain([&pages, &tools]) {
        let leak = text.lines().find(|line| line.contains("-private") || line.contains("ledger"));
        ensure!(
            leak.is_none() && !text.contains("not from an aggregator"),
            "{}",
            leak.unwrap_or(text)
        );
    }

    let refused = async |program, arguments: &[&str], words| {
        let error = run(program, &[&[member.as_str()], arguments].concat(), "").await.err();
        let error = error.with_context(|| format!("{arguments:?} was answered"))?.to_string();
        ensure!(error.contains(words), "{error}");
        Ok(())
    };
    refused("probelight", &["incidents", "-n", &foreign], "may not list pods").await?;
    refused("probelight", &["export", &cart.caused_by], "there is no incident").await?;
    refused("kubectl", &["-n=probelight", "create", "token", "probelight-team-bank"], "forbidden")
        .await?;
    // Had the API server passed the member's token on, the answer would be 403, which names them.
    let metrics = "/api/v1/namespaces/probelight/services/https:probelight:7464/proxy/metrics";
    refused("kubectl", &["get", "--raw", metrics, "-v=8"], "no token was sent").await
}
