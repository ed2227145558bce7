//! Each stated limit, met head on.

use probelight_proto::{
    delivery::MAX_REQUEST_BYTES,
    ingest::v1::{Batch, ReportRequest, ReportResponse, report_request::Message},
    v1::{Filter, SubscribeRequest},
};
use serde_json::json;
use tokio::net::TcpStream;
use tonic::{Code, Status, Streaming};

use probelight_rig::aggregator::{Rig, agent_claims, drained, event, names, token, until};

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
