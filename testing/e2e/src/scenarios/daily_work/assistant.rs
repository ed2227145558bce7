//! `probelight mcp`, asked by the official Python client, which checks each answer against its schema.

use crate::{harness::prelude::*, shop::Shop};

/// About 2,000 tokens.
const MAX_ANSWER_BYTES: usize = 6_500;

pub async fn ask(flags: &[&str], calls: Value) -> Result<Value> {
    let python = in_repository("target/tools/python/bin/python");
    let client = in_repository("testing/e2e/src/scenarios/daily_work/mcp_client.py");
    let printed = run(&python, &[&[&*client], flags].concat(), &calls.to_string()).await?;
    Ok(serde_json::from_str(&printed)?)
}

/// Every tool, once.
pub fn all_tools(namespace: &str) -> Value {
    let within = |fields| with(json!({"namespace": namespace}), fields);
    json!([
        ["why", within(json!({}))],
        ["incidents", within(json!({"open": true}))],
        ["changes", within(json!({}))],
        ["view", within(json!({"name": "top"}))],
        ["view", within(json!({"name": "probes"}))],
        ["view", within(json!({"name": "webhooks"}))],
        ["check", within(json!({}))],
    ])
}

pub async fn play(s: Stage) -> Result<()> {
    let shop = Shop::open(&s, false).await?;
    shop.serve("db", shop.db(), 1).await?;
    let address = s.kubectl(&["get", "service", "db", "-o=jsonpath={.spec.clusterIP}"]).await?;
    shop.serve("api", shop.api(&address).on("cp"), 1).await?;
    s.allow_any_cause();
    s.kubectl(&["scale", "statefulset/db", "--replicas=0"]).await?;
    let has_cause = |it: &Incident| !it.caused_by.is_empty();
    s.expect_that("api", "dependency-unreachable", "to have a cause", has_cause).await?;

    let asked = ask(&[], all_tools(&s.namespace)).await?;
    let tools = asked["tools"].as_array().context("no tools")?;
    ensure!(
        tools.len() == 5 && tools.iter().all(|it| it["annotations"]["readOnlyHint"] == true),
        "{tools:?}"
    );
    for answer in asked["answers"].as_array().into_iter().flatten() {
        let is_short = answer.to_string().len() < MAX_ANSWER_BYTES;
        ensure!(answer["isError"] != true && is_short, "{answer:#}");
    }
    let first = &asked["answers"][0]["structuredContent"]["items"][0];
    ensure!(first["cause"] == "no-ready-endpoints/scaled-to-zero", "{first:#}");
    ensure!(first["ledTo"][0].as_str().is_some_and(|effect| effect.contains("/api")), "{first:#}");
    let changes = asked["answers"][2]["structuredContent"].to_string();
    ensure!(changes.contains("/db") && changes.contains("/api"), "{changes}");

    let mut calls = all_tools(&s.namespace);
    let by_alias = json!(["why", {"namespace": "namespace-1"}]);
    calls.as_array_mut().into_iter().for_each(|calls| calls.push(by_alias.clone()));
    let hidden = ask(&["--anonymize"], calls).await?["answers"].clone();
    for name in [&*s.namespace, &address, "/db", "gunicorn"] {
        ensure!(!hidden.to_string().contains(name), "{name} is in {hidden:#}");
    }
    ensure!(hidden[7]["structuredContent"]["items"][0]["cause"] == first["cause"], "{hidden:#}");

    let mut named = container("ibexbox", &["sleep 1"]);
    named["image"] = "capybara:tapir".into();
    s.apply(web("zoo").beside(named)).await?;
    s.expect("zoo", "image-pull-failed").await?;
    for source in ["--source=auto", "--source=api-server"] {
        let call = json!([["why", {"namespace": s.namespace, "target": "deploy/zoo"}]]);
        let hidden = ask(&["--anonymize", source], call).await?["answers"].to_string();
        let leaks =
            ["ibexbox", "capybara", "tapir", "zoo"].iter().any(|name| hidden.contains(name));
        ensure!(!leaks && hidden.contains("imagePullPolicy is Never"), "{hidden}");
    }

    let faulty = Value::from(web("cart").readiness(http_probe("http"))).to_string();
    let calls = json!([["check", {"manifest": faulty}], ["why", {"target": "--help"}]]);
    let offline = ask(&["--kubeconfig=/dev/null"], calls).await?["answers"].clone();
    ensure!(
        offline[0]["structuredContent"]["items"][0]["code"] == "named-port-missing",
        "{offline:#}"
    );
    ensure!(
        offline[1]["isError"] == true && offline[1].to_string().contains("kubeconfig"),
        "{offline:#}"
    );
    Ok(())
}
