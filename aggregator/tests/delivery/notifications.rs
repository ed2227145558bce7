//! Sinks, with two replicas on PostgreSQL.

use std::{fs, net::Ipv4Addr};

use probelight_rig::{
    aggregator::{Rig, crash, drained, until},
    postgres::Postgres,
    receiver::Receiver,
};
use serde_json::json;

use crate::support::{sink, told};

#[tokio::test]
async fn a_new_leader_sends_what_the_old_one_had_not_and_dead_sinks_hold_up_nothing() {
    let Some(postgres) = Postgres::start() else { return };
    let (receiver, secret) =
        (Receiver::start(Ipv4Addr::LOCALHOST.into()), tempfile::tempdir().unwrap());
    let file = |name: &str| secret.path().join(name);
    // As Notepad and `echo` leave them.
    fs::write(file("chat"), format!("\u{feff}{}\r\n", receiver.url("chat"))).unwrap();
    fs::write(file("token"), "Bearer hunter2\n").unwrap();
    fs::write(file("hangs"), receiver.url("hangs?token=hunter2")).unwrap();
    let flags = ["hangs", "missing", "chat"].map(|name| {
        let files = json!({"name": name, "format": "json", "minSeverity": "info", "urlFile": file(name), "authorizationFile": file("token")});
        format!("--sink={files}")
    });
    let database = format!("--database-url={}", postgres.url());
    let flags: Vec<_> = flags.iter().chain([&database]).map(String::as_str).collect();
    let mut leader = Rig::start(&flags).await;
    until("it to lead", async || !sink(&leader, "chat").await.name.is_empty()).await;
    let follower = Rig::start_on(leader.api_server.clone(), &flags).await;
    let uplink = follower.uplink("a");
    let told = || told(&receiver, "chat");

    uplink.send(crash("first"));
    until("the first message", async || told() == ["first opened"]).await;
    assert_eq!(receiver.received("chat")[0].headers["authorization"], "Bearer hunter2");
    for (name, words) in [("missing", "cannot read"), ("hangs", "timed out")] {
        until("the follower's status to say so", async || {
            sink(&follower, name).await.error.contains(words)
        })
        .await;
        assert!(!sink(&follower, name).await.error.contains("hunter2"));
    }

    uplink.send(crash("second"));
    drained(&uplink).await;
    leader.kill().await;
    until("the second message", async || told().len() > 1).await;
    assert_eq!(told(), ["first opened", "second opened"]);
}
