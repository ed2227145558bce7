//! Who gets in, and what becomes of that while the API server is away.

use std::{fs, time::Duration};

use futures::{StreamExt as _, future::join_all, stream};
use probelight_proto::{
    Timestamp,
    v1::{Event, Exit, Filter, SubscribeRequest, event::Detail, subscribe_response::Item},
};
use serde_json::json;
use tonic::Code;

use probelight_rig::aggregator::{
    Rig, agent_claims, drained, event, history, names, report, token, until,
};

fn agent_token(node: &str, claim: &str, value: serde_json::Value) -> String {
    let mut claims = agent_claims(node);
    claims[claim] = value;
    token(claims)
}

#[tokio::test]
async fn only_a_nodes_own_agent_may_report_for_it() {
    let rig = Rig::start(&[]).await;
    let good = token(agent_claims("a"));
    for (token, code, words) in [
        (String::new(), Code::Unauthenticated, "no token"),
        ("hunter2".into(), Code::Unauthenticated, "not a service account's"),
        (format!("{good}-by-another"), Code::Unauthenticated, "invalid bearer token"),
        (agent_token("a", "aud", json!(["vault"])), Code::Unauthenticated, "another audience"),
        (agent_token("a", "exp", json!(1)), Code::Unauthenticated, "expired"),
        (agent_token("a", "sub", json!("mallory")), Code::PermissionDenied, "not mallory"),
        (agent_token("a", "node", json!(null)), Code::PermissionDenied, "names no node"),
        (token(agent_claims("b")), Code::PermissionDenied, "for node b, not for a"),
    ] {
        let refusal = rig.report(&token, "a").await.unwrap_err();
        assert!(refusal.code() == code && refusal.message().contains(words), "{words}: {refusal}");
    }
    rig.report(&good, "a").await.unwrap();
}

#[tokio::test]
async fn a_subscriber_sees_its_own_namespaces_and_logs_only_where_it_may_read_them() {
    let rig = Rig::start(&[]).await;
    let uplink = rig.uplink("a");
    for namespace in ["with-logs", "without-logs", "theirs"] {
        let exit = Exit { log_lines: vec!["last words".into()], ..Default::default() };
        uplink.send(Event { detail: Some(Detail::Exit(exit)), ..event(namespace, namespace) });
    }
    drained(&uplink).await;
    for (namespace, verb) in [("with-logs", "list"), ("with-logs", "get"), ("without-logs", "list")]
    {
        rig.api_server.grant("team", namespace, verb);
    }
    let token = token(json!({"sub": "team"}));

    let mut seen = history(&mut rig.subscribe(&token, Default::default()).await.unwrap()).await;
    seen.retain(|event| event.kind() == "exit");
    assert_eq!(names(&seen), ["with-logs", "without-logs"]);
    let has_log = |event| format!("{event:?}").contains("last words");
    assert_eq!(seen.iter().map(has_log).collect::<Vec<_>>(), [true, false]);

    let filter = Some(Filter { namespaces: vec!["theirs".into()], ..Default::default() });
    let refusal = rig.subscribe(&token, SubscribeRequest { filter, ..Default::default() }).await;
    assert_eq!(refusal.unwrap_err().code(), Code::PermissionDenied);
}

#[tokio::test]
async fn a_subscribers_stream_ends_when_its_token_does() {
    let rig = Rig::start(&[]).await;
    rig.api_server.grant("team", "", "list");
    let token = token(json!({"sub": "team", "exp": Timestamp::now().seconds + 8}));
    let request = SubscribeRequest { follow: true, ..Default::default() };
    let mut stream = rig.subscribe(&token, request).await.unwrap();
    let end = async {
        while stream.message().await?.is_some() {}
        Ok::<_, tonic::Status>(())
    };
    let end =
        tokio::time::timeout(probelight_rig::aggregator::PATIENCE, end).await.unwrap().unwrap_err();
    assert!(end.message().contains("expired"), "{end}");
}

#[tokio::test]
async fn decisions_outlive_an_outage_a_restart_in_it_and_tokens_that_nobody_can_renew() {
    let mut rig = Rig::start(&[]).await;
    rig.api_server.grant("team", "shop", "list");
    let expires = Timestamp::now().seconds + 10;
    let viewer = token(json!({"sub": "team", "exp": expires}));
    let uplink = rig.uplink("a");
    fs::write(rig.path("a/token"), agent_token("a", "exp", json!(expires))).unwrap();
    uplink.send(event("shop", "before"));
    drained(&uplink).await;
    let filter = Some(Filter { namespaces: vec!["shop".into()], ..Default::default() });
    let follow = SubscribeRequest { follow: true, filter: filter.clone(), ..Default::default() };
    let mut established = rig.subscribe(&viewer, follow).await.unwrap();
    assert_eq!(names(&history(&mut established).await), ["before"]);
    rig.tokens_saved(2).await;

    rig.api_server.state().away = true;
    until("the tokens to expire", async || Timestamp::now().seconds > expires).await;
    uplink.send(event("never-reviewed", "next door"));
    uplink.send(event("shop", "during"));
    while !matches!(established.message().await.unwrap().unwrap().item,
        Some(Item::Event(event)) if event.container == "during")
    {}

    rig.kill().await;
    rig.revive().await;
    uplink.send(event("shop", "after a restart"));
    drained(&uplink).await;
    let own = SubscribeRequest { filter, ..Default::default() };
    let seen = history(&mut rig.subscribe(&viewer, own).await.unwrap()).await;
    assert_eq!(names(&seen), ["before", "during", "after a restart"]);
    let stranger = rig.report(&token(agent_claims("b")), "b").await.unwrap_err();
    assert_eq!(stranger.code(), Code::Unavailable);

    rig.api_server.state().away = false;
    until("the expired token to be refused", async || {
        let answer = rig.subscribe(&viewer, Default::default()).await;
        answer.is_err_and(|refusal| refusal.code() == Code::Unauthenticated)
    })
    .await;
}

#[tokio::test]
async fn a_new_agent_gets_in_though_a_hanging_webhook_holds_up_every_review() {
    let rig = Rig::start(&[]).await;
    rig.api_server.state().admission = Duration::from_secs(5);
    rig.report(&token(agent_claims("a")), "a").await.unwrap();
}

#[tokio::test]
async fn a_token_that_the_kubelet_replaces_is_reviewed_without_a_reconnect() {
    let rig = Rig::start(&[]).await;
    let uplink = rig.uplink("a");
    uplink.send(event("shop", "first"));
    drained(&uplink).await;
    fs::write(rig.path("a/token"), agent_token("a", "jti", json!("second"))).unwrap();
    let state = Some(Default::default());
    uplink.set_health(probelight_proto::v1::AgentHealth { state, ..Default::default() });
    rig.tokens_saved(2).await;
    assert_eq!(rig.api_server.state().token_reviews.len(), 2);
}

#[tokio::test]
async fn a_crowd_of_agents_is_reviewed_at_a_bounded_rate_and_not_again_after_a_restart() {
    const AGENTS: usize = 400;
    let mut rig = Rig::start(&[]).await;
    let tokens: Vec<_> = (0..AGENTS).map(|node| token(agent_claims(&node.to_string()))).collect();
    let connect_all = async |rig: &Rig| {
        // Few connections: handshakes are slow in a debug build, and would set the pace.
        let channels = &join_all((0..8).map(|_| rig.channel())).await;
        let connects = tokens.iter().enumerate().map(|(node, token)| async move {
            let (channel, node) = (&channels[node % channels.len()], node.to_string());
            until("a review", async || report(channel.clone(), token, &node).await.is_ok()).await;
        });
        stream::iter(connects).buffer_unordered(200).count().await
    };
    let start = std::time::Instant::now();
    connect_all(&rig).await;
    let reviews = rig.api_server.state().token_reviews.clone();
    for (count, at) in (1..).zip(&reviews) {
        assert!(*at - start + Duration::from_secs(1) >= count * Duration::from_millis(10));
    }

    rig.tokens_saved(AGENTS).await;
    rig.kill().await;
    rig.revive().await;
    connect_all(&rig).await;
    assert_eq!(rig.api_server.state().token_reviews.len(), reviews.len());
}
