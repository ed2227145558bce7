//! Each way of being turned away.

use probelight_proto::{Duration, Timestamp};

use super::door::{Door, grant, token};
use crate::harness::prelude::*;

const SUBSCRIBE: &str = "probelight.v1.Query/Subscribe";
const REPORT: &str = "probelight.ingest.v1.Ingest/Report";
const LAST_WORDS: &str = "these are the last words";

fn bearer(token: &str) -> String {
    format!("authorization: Bearer {token}")
}

fn refused(answer: Result<String>, code: &str, words: &str) -> Result<()> {
    let complaint = answer.err().with_context(|| format!("let in, in place of {words:?}"))?;
    let complaint = complaint.to_string();
    ensure!(complaint.contains(code) && complaint.contains(words), "not {words:?}: {complaint}");
    Ok(())
}

/// A token that was bound to an object that is gone.
async fn revoked_token(s: &Stage) -> Result<String> {
    s.kubectl(&["create", "secret", "generic", "anchor"]).await?;
    let create = ["create", "token", "default", "--audience=probelight"];
    let bound = ["--bound-object-kind=Secret", "--bound-object-name=anchor"];
    let token = s.kubectl(&[&create[..], &bound].concat()).await?;
    s.kubectl(&["delete", "secret", "anchor"]).await?;
    Ok(token.trim().into())
}

async fn agent_token(node: &str) -> Result<String> {
    let on_node = format!("--field-selector=spec.nodeName={node}");
    let agents = "--selector=app.kubernetes.io/component=agent";
    let name = "--output=jsonpath={.items[0].metadata.name}";
    let pod = in_probelight(&["get", "pods", agents, &on_node, name]).await?;
    let create = ["create", "token", "probelight-agent", "--audience=probelight"];
    let bound = ["--bound-object-kind=Pod", "--bound-object-name", &pod];
    Ok(in_probelight(&[&create[..], &bound].concat()).await?.trim().into())
}

pub async fn play(s: Stage) -> Result<()> {
    let door = Door::find(&s).await?;
    s.apply(App::new("cart", &["sleep 1", &format!("log {LAST_WORDS}"), "exit 1"])).await?;
    grant(&s, "list", "pods").await?;
    let team = token(&s, "probelight").await?;
    let subscribe = async |token: &str, request: Value| {
        door.call(SUBSCRIBE, &[bearer(token)], &request.to_string()).await
    };
    let own = json!({"filter": {"namespaces": [s.namespace]}});

    let revoked = revoked_token(&s).await?;
    for method in [SUBSCRIBE, REPORT] {
        let call = async |token: &str| {
            door.call(method, &[bearer(token), "probelight-node: cp".into()], "{}").await
        };
        refused(door.call(method, &[], "{}").await, "Unauthenticated", "no token")?;
        refused(call(&token(&s, "vault").await?).await, "Unauthenticated", "another audience")?;
        refused(call(&revoked).await, "Unauthenticated", "invalidated")?;
        let unsigned = format!("{}.AAAA", team.rsplit_once('.').context("not a JWT")?.0);
        refused(call(&unsigned).await, "Unauthenticated", "the API server refused")?;
    }

    let report = async |token: &str| {
        door.call(REPORT, &[bearer(token), "probelight-node: cp".into()], "{}").await
    };
    refused(report(&agent_token("worker").await?).await, "PermissionDenied", "worker, not for cp")?;
    refused(report(&team).await, "PermissionDenied", "may report events")?;
    let next_door = json!({"filter": {"namespaces": ["probelight"]}});
    refused(subscribe(&team, next_door).await, "PermissionDenied", "may not list pods")?;

    let has_log = |incident: &Incident| incident.mentions(LAST_WORDS);
    s.expect_that("cart", "app-exited", "with its log", has_log).await?;
    for feed in ["FEED_EVENTS", "FEED_INCIDENTS"] {
        let since = Timestamp::now() - Duration::from_secs(120);
        let seen = subscribe(&team, json!({"feed": feed, "filter": {"since": since}})).await?;
        ensure!(seen.contains("cart"), "the team does not see its own {feed}");
        ensure!(!seen.contains(LAST_WORDS), "{feed} shows a log to a team that may not read logs");
        let foreign =
            |line: &&str| line.contains(r#""namespace":"#) && !line.contains(&s.namespace);
        ensure!(seen.lines().find(foreign).is_none(), "{feed} shows another namespace: {seen}");
    }

    grant(&s, "get", "pods/log").await?;
    // A new token, since the decisions about the old one stand for a minute.
    let seen = subscribe(&token(&s, "probelight").await?, own).await?;
    ensure!(seen.contains(LAST_WORDS), "a team that may read logs does not see them");
    Ok(())
}
