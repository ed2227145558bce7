//! A database that is replaced, restored or failed over, and so lacks what it once stored.

use std::{fs, ops::Range};

use probelight_proto::{
    Duration, Timestamp,
    v1::{
        Event, Feed, Gap, GapReason, GetStatusResponse, SubscribeRequest, SubscribeResponse,
        event::Detail, subscribe_response::Item,
    },
};
use probelight_report::terminal;
use probelight_rig::{
    aggregator::{PATIENCE, Rig, crash, drained, event, history, names, until, uplink_config},
    postgres::Postgres,
};
use probelight_uplink::{Config, Uplink};
use tokio::time::timeout;
use tonic::Streaming;

use crate::support::{Sinks, incident_in, read, sink, status, told};

const DATABASE_FILES: [&str; 2] = ["probelight.db", "probelight.db-wal"];

fn numbers(range: Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

async fn send(uplink: &Uplink, range: Range<usize>) {
    range.for_each(|number| uplink.send(event("shop", number)));
    drained(uplink).await;
}

fn is_loss_of_history(event: &Event) -> bool {
    event.node.is_empty()
        && matches!(&event.detail, Some(Detail::Gap(gap)) if gap.reason() == GapReason::StoreDamaged)
}

fn losses_of_history(status: &GetStatusResponse) -> usize {
    status.gaps.iter().filter(|gap| is_loss_of_history(gap)).count()
}

fn says_nothing_is_lost(status: &GetStatusResponse) -> bool {
    terminal::status(status, Default::default()).contains("Lost         no events")
}

/// The names of a node's stored summaries, once the one with this name is among them.
async fn stored_up_to(rig: &Rig, node: &str, last: usize) -> Vec<String> {
    let mut found = Vec::new();
    until("the last event to be stored", async || {
        let mut events = rig.stored(node).await;
        events.retain(|event| event.kind() == "summary");
        found = names(&events).into_iter().map(String::from).collect();
        found.contains(&last.to_string())
    })
    .await;
    found
}

async fn stop_and_remove_database(rig: &mut Rig) {
    rig.kill().await;
    for name in DATABASE_FILES.into_iter().chain(["probelight.db-shm"]) {
        fs::remove_file(rig.path("data").join(name)).unwrap();
    }
}

#[tokio::test]
async fn a_new_database_shows_one_gap_and_gets_what_the_spools_hold() {
    let sinks = Sinks::start();
    let mut rig = Rig::start(&[&sinks.flag("pager", "json")]).await;
    let uplinks = [rig.uplink("a"), rig.uplink("b")];
    let yesterday = Timestamp::now() - Duration::from_secs(86_400);
    uplinks[0].send(Event { time: Some(yesterday), ..crash("long-over") });
    uplinks[0].send(crash("crashing"));
    // More gaps than `status` lists.
    for _ in 0..30 {
        let gap = Gap { reason: GapReason::AgentDown.into(), ..Default::default() };
        let detail = Some(Detail::Gap(gap));
        uplinks[1].send(Event { detail, ..Default::default() });
    }
    for uplink in &uplinks {
        send(uplink, 0..100).await;
    }
    let before = incident_in(&rig, "crashing").await;
    let first_install = status(&rig).await;
    assert!(losses_of_history(&first_install) == 0 && says_nothing_is_lost(&first_install));

    stop_and_remove_database(&mut rig).await;
    rig.revive().await;
    for (node, uplink) in ["a", "b"].into_iter().zip(&uplinks) {
        send(uplink, 100..101).await;
        assert_eq!(stored_up_to(&rig, node, 100).await, numbers(0..101));
    }
    let after = status(&rig).await;
    assert!(losses_of_history(&after) == 1 && !says_nothing_is_lost(&after), "{after:?}");
    let feed = read(&rig, Feed::Events, &mut String::new()).await.unwrap();
    let is_loss = |item: &&Item| matches!(item, Item::Event(event) if is_loss_of_history(event));
    assert_eq!(feed.iter().filter(is_loss).count(), 1);
    assert_eq!(incident_in(&rig, "crashing").await.id, before.id);

    until("a message", async || sink(&rig, "pager").await.last_delivered.is_some()).await;
    until("all messages", async || sink(&rig, "pager").await.waiting == 0).await;
    let told = told(&sinks.receiver, "pager");
    assert!(told.iter().all(|message| message.starts_with("crashing")), "{told:?}");
}

#[tokio::test]
async fn what_a_spool_no_longer_holds_is_counted() {
    let mut rig = Rig::start(&[]).await;
    let config = uplink_config("a", &rig.home("a"), &rig.address.to_string());
    let uplink = Uplink::start(Config { spool_max_bytes: 16 << 10, ..config });
    for first in (0..1_000).step_by(50) {
        send(&uplink, first..first + 50).await;
    }
    stop_and_remove_database(&mut rig).await;
    rig.revive().await;
    send(&uplink, 1_000..1_001).await;

    let stored = stored_up_to(&rig, "a", 1_000).await;
    let lost = status(&rig).await.nodes[0].lost as usize;
    assert!((1..1_000).contains(&lost), "{lost} were lost");
    assert_eq!(stored, numbers(lost..1_001));
}

#[tokio::test]
async fn a_cursor_from_after_a_backup_gets_a_gap_once_the_backup_is_restored() {
    let mut rig = Rig::start(&[]).await;
    let (uplink, mut cursor) = (rig.uplink("a"), String::new());
    send(&uplink, 0..10).await;
    rig.kill().await;
    for name in DATABASE_FILES {
        fs::copy(rig.path("data").join(name), rig.path(name)).unwrap();
    }
    rig.revive().await;
    send(&uplink, 10..20).await;
    read(&rig, Feed::Events, &mut cursor).await.unwrap();

    stop_and_remove_database(&mut rig).await;
    for name in DATABASE_FILES {
        fs::copy(rig.path(name), rig.path("data").join(name)).unwrap();
    }
    rig.revive().await;
    send(&uplink, 20..50).await;
    let resumed = read(&rig, Feed::Events, &mut cursor).await.unwrap();
    assert!(matches!(&resumed[0], Item::Event(event) if is_loss_of_history(event)));
    assert_eq!(stored_up_to(&rig, "a", 49).await, numbers(0..50));
    assert_eq!(losses_of_history(&status(&rig).await), 1);
}

/// Reads until an event of this namespace comes, and says whether a gap came before it.
async fn gap_comes_before(stream: &mut Streaming<SubscribeResponse>, namespace: &str) -> bool {
    let mut has_come = false;
    loop {
        let response = timeout(PATIENCE, stream.message()).await.unwrap().unwrap().unwrap();
        let Some(Item::Event(event)) = response.item else { continue };
        has_come |= is_loss_of_history(&event);
        if event.namespace == namespace {
            return has_come;
        }
    }
}

#[tokio::test]
async fn after_a_failover_that_loses_commits_nothing_is_passed_over() {
    let Some(postgres) = Postgres::start() else { return };
    let sinks = Sinks::start();
    let rig = Rig::start(&["--database-url", &postgres.url(), &sinks.flag("pager", "json")]).await;
    let (uplink, gone) = (rig.uplink("a"), rig.uplink("b"));
    send(&uplink, 0..10).await;
    postgres.make_standby();

    send(&uplink, 10..200).await;
    uplink.send(crash("resent"));
    gone.send(crash("forgotten"));
    until("two messages", async || told(&sinks.receiver, "pager").len() == 2).await;
    until("both to be noted", async || sink(&rig, "pager").await.waiting == 0).await;
    gone.shutdown().await;
    let request = SubscribeRequest { follow: true, ..Default::default() };
    let mut follower = rig.admin().await.subscribe(request).await.unwrap().into_inner();
    history(&mut follower).await;
    postgres.fail_over();

    uplink.send(crash("new"));
    incident_in(&rig, "new").await;
    assert!(gap_comes_before(&mut follower, "new").await);
    assert_eq!(stored_up_to(&rig, "a", 199).await, numbers(0..200));
    assert_eq!(losses_of_history(&status(&rig).await), 1);
    let has_come = async || told(&sinks.receiver, "pager").contains(&"new opened".into());
    until("the new incident's message", has_come).await;
    // What still waits is the closing of the incident whose agent has gone.
    until("the other messages", async || sink(&rig, "pager").await.waiting <= 1).await;
    let mut told = told(&sinks.receiver, "pager");
    told.retain(|message| message.starts_with("resent"));
    assert_eq!(told, ["resent opened"], "it is neither opened again nor said to be over");
}
