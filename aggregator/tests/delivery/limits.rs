//! Each stated limit, met head on.

use probelight_proto::{
    delivery::MAX_REQUEST_BYTES,
    ingest::v1::{Batch, ReportRequest, ReportResponse, report_request::Message},
    v1::{Filter, GetStatusRequest, SubscribeRequest, query_client::QueryClient},
};
use serde_json::json;
use tokio::{net::TcpStream, sync::watch, task::JoinSet, time::timeout};
use tonic::{Code, Status, Streaming, transport::Channel};

use probelight_rig::aggregator::{
    PATIENCE, Rig, agent_claims, drained, event, names, token, until, with_token,
};

async fn end_of(mut responses: Streaming<ReportResponse>) -> Status {
    loop {
        if let Err(status) = responses.message().await.map(Option::unwrap) {
            return status;
        }
    }
}

#[tokio::test]
async fn an_oversized_message_is_refused_with_the_limit() {
    let rig = Rig::start(&[]).await;
    let (requests, responses) = rig.report(&token(agent_claims("a")), "a").await.unwrap();
    let events = vec![vec![0; MAX_REQUEST_BYTES]];
    let batch = Batch { first_sequence: 1, events, ..Default::default() };
    requests.send(ReportRequest { message: Some(Message::Batch(batch)) }).await.unwrap();
    let refusal = end_of(responses).await;
    assert!(refusal.message().contains(&MAX_REQUEST_BYTES.to_string()), "{refusal}");
}

#[tokio::test]
async fn a_node_has_one_stream_and_the_newest_wins() {
    let rig = Rig::start(&[]).await;
    let token = token(agent_claims("a"));
    let (requests, mut first) = rig.report(&token, "a").await.unwrap();
    let message = Some(Message::Heartbeat(Default::default()));
    requests.send(ReportRequest { message }).await.unwrap();
    first.message().await.unwrap();
    let _second = rig.report(&token, "a").await.unwrap();
    assert_eq!(end_of(first).await.code(), Code::Aborted);
}

#[tokio::test]
async fn a_user_has_so_many_streams_and_a_filter_so_many_values() {
    let rig = Rig::start(&[]).await;
    rig.api_server.grant("team", "", "list");
    let (team, other) = (token(json!({"sub": "team"})), token(json!({"sub": "other"})));
    let filter = Some(Filter { pods: vec!["pod".into(); 1_001], ..Default::default() });
    let refusal = rig.subscribe(&team, SubscribeRequest { filter, ..Default::default() }).await;
    assert!(refusal.unwrap_err().message().contains("1001 values"));

    let follow = || SubscribeRequest { follow: true, ..Default::default() };
    let mut streams = Vec::new();
    for _ in 0..32 {
        streams.push(rig.subscribe(&team, follow()).await.unwrap());
    }
    let refusal = rig.subscribe(&team, follow()).await.unwrap_err();
    assert_eq!(refusal.message(), "team has 32 calls open, which is the limit");
    rig.subscribe(&other, follow()).await.unwrap();
    streams.pop();
    until("the slot to be free", async || rig.subscribe(&team, follow()).await.is_ok()).await;
}

#[tokio::test]
async fn neither_a_flooding_node_nor_silent_connections_hold_up_another_node() {
    let rig = Rig::start(&[]).await;
    let mut silent = Vec::new();
    for _ in 0..50 {
        silent.push(TcpStream::connect(rig.address).await.unwrap());
    }
    let (flooder, quiet) = (rig.uplink("flooder"), rig.uplink("quiet"));
    let flood = async {
        loop {
            until("room", async || flooder.unacknowledged() < 5_000).await;
            (0..1_000).for_each(|index| flooder.send(event("noisy", index)));
        }
    };
    let beside_it = async {
        until("the flood to be stored", async || !rig.stored("flooder").await.is_empty()).await;
        for name in ["one", "two", "three"] {
            quiet.send(event("shop", name));
            drained(&quiet).await;
        }
    };
    tokio::select! { () = flood => {}, () = beside_it => {} }
    assert_eq!(names(&rig.stored("quiet").await), ["one", "two", "three"]);
}

#[tokio::test]
async fn a_flood_of_unknown_tokens_takes_no_review_from_a_known_reader() {
    let rig = Rig::start(&[]).await;
    rig.api_server.grant("team", "shop", "list");
    let team = token(json!({"sub": "team"}));
    let status = async |channel: Channel, token: String| {
        QueryClient::new(channel).get_status(with_token(GetStatusRequest::default(), &token)).await
    };
    status(rig.channel().await, team.clone()).await.unwrap();

    // Each caller tries again at once, so the queue for reviews stays full.
    let (mut callers, (full, mut is_full)) = (JoinSet::new(), watch::channel(false));
    for connection in 0..20 {
        let channel = rig.channel().await;
        for caller in 0..60 {
            let (channel, full) = (channel.clone(), full.clone());
            callers.spawn(async move {
                for attempt in 0.. {
                    let forged = token(json!({"sub": [connection, caller, attempt]})) + "not";
                    let refusal = status(channel.clone(), forged).await.unwrap_err();
                    full.send_modify(|full| *full |= refusal.code() == Code::Unavailable);
                }
            });
        }
    }
    timeout(PATIENCE, is_full.wait_for(|full| *full)).await.unwrap().unwrap();
    let filter = Some(Filter { namespaces: vec!["shop".into()], ..Default::default() });
    rig.subscribe(&team, SubscribeRequest { filter, ..Default::default() }).await.unwrap();
}
