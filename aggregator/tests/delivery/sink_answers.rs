//! What a sink's answer does to the messages that wait for it.

use std::fs;

use probelight_proto::{Duration, Timestamp};
use probelight_rig::{
    aggregator::{Rig, crash, until},
    receiver::Answer,
};
use serde_json::json;

use crate::support::{Sinks, sink, told};

/// An `ExportLogsServiceResponse` whose `partial_success` has one rejected record.
const ONE_REJECTED: [u8; 4] = [0x0a, 0x02, 0x08, 0x01];

#[tokio::test]
async fn a_refused_message_is_sent_once_and_counted() {
    let sinks = Sinks::start();
    let cases = [
        ("slack", "slack", Answer::new(400, "invalid_blocks"), "400 Bad Request: invalid_blocks"),
        ("wordy", "slack", Answer::new(400, "no such hook /wordy"), "400 Bad Request"),
        ("small", "json", Answer::new(413, "private_words"), "413 Payload Too Large"),
        ("partial", "otlp", Answer::new(200, ONE_REJECTED), "200 OK, and rejected the record"),
        ("broken", "otlp", Answer::new(500, ""), "500 Internal Server Error"),
    ];
    let mut flags = Vec::new();
    for (name, format, answer, _) in &cases {
        sinks.receiver.set_answer(name, answer.clone());
        flags.push(sinks.flag(name, format));
    }
    let rig = Rig::start(&flags.iter().map(String::as_str).collect::<Vec<_>>()).await;
    let uplink = rig.uplink("a");
    uplink.send(crash("shop"));

    for (name, _, _, words) in cases {
        until("the refusal to be counted", async || {
            assert!(sinks.receiver.received(name).len() <= 1, "{name} got it again");
            sink(&rig, name).await.refused == 1
        })
        .await;
        let status = sink(&rig, name).await;
        assert_eq!(status.refusal, format!("it answered {words}"));
        assert_eq!((status.waiting, status.failing_since, status.last_delivered), (0, None, None));
    }
}

#[tokio::test]
async fn a_sink_that_takes_nothing_is_paused_and_later_gets_everything() {
    let sinks = Sinks::start();
    let later = |retry_after: &str| Answer {
        retry_after: Some(retry_after.into()),
        ..Answer::new(429, "")
    };
    sinks.receiver.set_answer("seconds", later("1200"));
    sinks.receiver.set_answer("date", later("Fri, 31 Dec 2100 23:59:59 GMT"));
    sinks.receiver.set_answer("locked", Answer::new(401, ""));
    let flags = ["seconds", "date", "locked"].map(|name| sinks.flag(name, "json"));
    let rig = Rig::start(&flags.each_ref().map(String::as_str)).await;
    let (uplink, began) = (rig.uplink("a"), Timestamp::now());
    uplink.send(crash("first"));
    uplink.send(crash("second"));

    until("several tries", async || sinks.receiver.received("locked").len() >= 4).await;
    for (name, pause) in [("seconds", 1_200), ("date", 3_600)] {
        assert!(sinks.receiver.received(name).len() <= 2, "{name} was tried again");
        let (status, pause) = (sink(&rig, name).await, Duration::from_secs(pause));
        let paused_at = status.paused_until.unwrap() - pause;
        assert!((began..=Timestamp::now()).contains(&paused_at), "{status:?}");
        assert_eq!((status.waiting, &*status.error), (2, "it answered 429 Too Many Requests"));
    }
    sinks.receiver.set_answer("locked", Answer::new(200, ""));
    until("both messages", async || told(&sinks.receiver, "locked").len() == 2).await;
    until("it to be well", async || sink(&rig, "locked").await.failing_since.is_none()).await;
}

#[tokio::test]
async fn a_sink_sends_the_headers_that_it_is_given() {
    let sinks = Sinks::start();
    let key_file = sinks.secret.path().join("key");
    fs::write(&key_file, "hunter2\n").unwrap();
    let mut options = sinks.options("traces", "otlp");
    options["headerFiles"] = json!({"X-Honeycomb-Team": key_file});
    let rig = Rig::start(&[&format!("--sink={options}")]).await;
    let uplink = rig.uplink("a");
    uplink.send(crash("shop"));
    until("a delivery", async || sink(&rig, "traces").await.last_delivered.is_some()).await;
    assert_eq!(sinks.receiver.received("traces")[0].headers["x-honeycomb-team"], "hunter2");
}
