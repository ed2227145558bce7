//! Subscribers that come and go, or stop reading.

use probelight_proto::v1::{Event, SubscribeRequest, SubscribeResponse, subscribe_response::Item};
use serde_json::json;
use tokio::time::timeout;
use tonic::Streaming;

use probelight_rig::aggregator::{PATIENCE, Rig, drained, event, history, token};

/// Reads this many of the test's events, and returns their names and the last cursor.
async fn take(stream: &mut Streaming<SubscribeResponse>, count: usize) -> (Vec<String>, String) {
    let (mut names, mut cursor) = (Vec::new(), String::new());
    while names.len() < count {
        let response = timeout(PATIENCE, stream.message()).await.unwrap().unwrap().unwrap();
        if let Some(Item::Event(event)) =
            response.item.filter(|item| matches!(item, Item::Event(e) if e.kind() != "gap"))
        {
            names.push(event.container);
        }
        cursor = response.cursor;
    }
    (names, cursor)
}

fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}

#[tokio::test]
async fn a_subscriber_that_resumes_misses_and_repeats_nothing_even_across_a_kill() {
    let mut rig = Rig::start(&[]).await;
    rig.api_server.grant("team", "shop", "list");
    let (uplink, token) = (rig.uplink("a"), token(json!({"sub": "team"})));
    let (mut seen, mut cursor) = (Vec::new(), String::new());
    for (round, count) in [1, 150, 49, 7, 193, 200].into_iter().enumerate() {
        (round * 100..).take(100).for_each(|number| uplink.send(event("shop", number)));
        if round == 3 {
            rig.kill().await;
            rig.revive().await;
        }
        let request = SubscribeRequest { follow: true, cursor, ..Default::default() };
        let names;
        (names, cursor) = take(&mut rig.subscribe(&token, request).await.unwrap(), count).await;
        seen.extend(names);
    }
    assert_eq!(seen, numbers(600));
}

#[tokio::test]
async fn a_stalled_subscriber_holds_up_nobody_and_loses_nothing() {
    // 16 MiB: far more than the HTTP/2 windows and socket buffers between the two hold.
    const EVENTS: usize = 2_048;
    let rig = Rig::start(&[]).await;
    rig.api_server.grant("team", "shop", "list");
    let (uplink, token) = (rig.uplink("a"), token(json!({"sub": "team"})));
    let follow = || SubscribeRequest { follow: true, ..Default::default() };
    let mut stalled = rig.subscribe(&token, follow()).await.unwrap();
    let mut reading = rig.subscribe(&token, follow()).await.unwrap();
    history(&mut stalled).await;
    for number in 0..EVENTS {
        uplink.send(Event { container_id: "x".repeat(8 << 10), ..event("shop", number) });
        if number % 256 == 0 {
            drained(&uplink).await;
        }
    }
    assert_eq!(take(&mut reading, EVENTS).await.0, numbers(EVENTS));
    assert_eq!(take(&mut stalled, EVENTS).await.0, numbers(EVENTS));
}
