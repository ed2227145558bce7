//! The promises of a subscription, on a real store.

use futures::StreamExt as _;
use probelight_proto::{
    Duration,
    v1::{Event, Incident, event::Detail, subscribe_response::Item},
};
use serde_json::{Value, from_value, json};
use tonic::Code;

use super::*;
use crate::store::{Append, Retention, Store};

struct Rig {
    service: Service,
    store: Store,
    _dir: tempfile::TempDir,
}

struct Stream {
    responses: ReceiverStream<Result<SubscribeResponse, Status>>,
    cursor: String,
}

impl Rig {
    async fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open_sqlite(dir.path(), Retention::default()).await.unwrap();
        let state = Arc::new(State::new(store.clone()));
        Self { service: Service { state, access: None, ephemeral: false }, store, _dir: dir }
    }

    /// Even numbers are in the namespace `even`.
    async fn add(&self, numbers: std::ops::Range<u32>) {
        let event = |n: u32| Event {
            id: n.to_string(),
            namespace: if n.is_multiple_of(2) { "even" } else { "odd" }.into(),
            ..Default::default()
        };
        let events = numbers.map(event).collect();
        self.store.append(Append { events, ..Default::default() }).await.unwrap();
    }

    async fn save(&self, incident: Value) {
        let (term, incident) = (self.store.lead().await, from_value::<Incident>(incident).unwrap());
        self.store
            .save_incidents(term, vec![incident], self.store.head().last_event)
            .await
            .unwrap();
    }

    async fn try_subscribe(&self, request: Value) -> Result<Stream, Status> {
        let responses = self.service.subscribe(Request::new(from_value(request).unwrap())).await?;
        Ok(Stream { responses: responses.into_inner(), cursor: String::new() })
    }

    async fn subscribe(&self, request: Value) -> Stream {
        self.try_subscribe(request).await.unwrap()
    }
}

impl Stream {
    /// The next items, a word each; fewer if the stream ends.
    async fn take(&mut self, count: usize) -> Vec<String> {
        let mut words = Vec::new();
        while words.len() < count
            && let Some(response) = self.responses.next().await
        {
            let response = response.unwrap();
            self.cursor = response.cursor;
            words.push(match response.item.unwrap() {
                Item::Event(Event { detail: Some(Detail::Gap(gap)), .. }) => {
                    format!("{:?}", gap.reason())
                }
                Item::Event(event) => event.id,
                Item::Incident(incident) => format!("{}.{}", incident.id, incident.revision),
                Item::CaughtUp(_) => "|".into(),
            });
        }
        words
    }

    async fn rest(&mut self) -> Vec<String> {
        self.take(usize::MAX).await
    }
}

#[tokio::test]
async fn the_history_comes_first_and_then_what_happens() {
    let rig = Rig::new().await;
    rig.add(0..4).await;
    let mut all = rig.subscribe(json!({"follow": true, "filter": {"namespaces": ["even"]}})).await;
    let mut latest = rig.subscribe(json!({"follow": true, "last": 2})).await;
    assert_eq!(all.take(3).await, ["0", "2", "|"]);
    assert_eq!(latest.take(3).await, ["2", "3", "|"]);
    rig.add(4..7).await;
    assert_eq!(all.take(2).await, ["4", "6"]);
    assert_eq!(latest.take(1).await, ["4"]);
}

#[tokio::test]
async fn reconnecting_at_any_point_misses_and_repeats_nothing() {
    let rig = Rig::new().await;
    let mut random = fastrand::Rng::with_seed(1);
    let (mut seen, mut cursor, mut added) = (Vec::new(), String::new(), 0);
    for _ in 0..25 {
        let more = added + random.u32(..300);
        rig.add(std::mem::replace(&mut added, more)..more).await;
        let mut stream =
            rig.subscribe(json!({"cursor": cursor, "filter": {"namespaces": ["even"]}})).await;
        seen.extend(stream.take(random.usize(1..120)).await);
        cursor = stream.cursor;
    }
    seen.extend(
        rig.subscribe(json!({"cursor": cursor, "filter": {"namespaces": ["even"]}}))
            .await
            .rest()
            .await,
    );
    seen.retain(|word| word != "|");
    assert_eq!(seen, (0..added).step_by(2).map(|n| n.to_string()).collect::<Vec<_>>());
}

#[tokio::test]
async fn one_who_stalls_holds_up_nobody_and_is_told_what_retention_took() {
    let rig = Rig::new().await;
    let mut stalled = rig.subscribe(json!({"follow": true})).await;
    let mut lively = rig.subscribe(json!({"follow": true})).await;
    assert_eq!([stalled.take(1).await, lively.take(1).await], [["|"]; 2]);
    rig.add(0..2000).await;
    assert_eq!(lively.take(2000).await[1999], "1999");
    assert_eq!(stalled.take(1).await, ["0"]);
    let old_cursor = stalled.cursor.clone();

    rig.store.prune(Timestamp::now() + Duration::from_secs(31 * 86_400)).await.unwrap();
    rig.add(2000..2001).await;
    assert_eq!(lively.take(1).await, ["2000"]);
    assert_eq!(stalled.take(1025).await[1022..], ["1023", "Retention", "2000"]);
    let mut resumed = rig.subscribe(json!({"cursor": old_cursor})).await;
    assert_eq!(resumed.take(1).await, ["Retention"]);
    assert_eq!(rig.subscribe(json!({"cursor": resumed.cursor})).await.rest().await, ["2000", "|"]);
    assert_eq!(rig.subscribe(json!({})).await.rest().await, ["2000", "|"]);
}

#[tokio::test]
async fn a_cursor_from_a_lost_store_gets_a_gap_and_all_that_there_is() {
    let (lost, new) = (Rig::new().await, Rig::new().await);
    lost.add(0..1).await;
    new.add(5..7).await;
    let mut before = lost.subscribe(json!({})).await;
    before.rest().await;
    let after = new.subscribe(json!({"cursor": before.cursor})).await.rest().await;
    assert_eq!(after, ["StoreDamaged", "5", "6", "|"]);
}

#[tokio::test]
async fn one_who_saw_an_incident_open_hears_of_its_closing_also_after_reconnecting() {
    let rig = Rig::new().await;
    let closed = |id| json!({"id": id, "revision": 3, "closed": Timestamp::now()});
    for incident in
        [json!({"id": "a", "revision": 1}), closed("b"), json!({"id": "a", "revision": 2})]
    {
        rig.save(incident).await;
    }
    let open = |cursor: &str| json!({"feed": "FEED_INCIDENTS", "follow": true, "filter": {"openOnly": true}, "cursor": cursor});
    let mut live = rig.subscribe(open("")).await;
    assert_eq!(live.take(2).await, ["a.2", "|"]);
    let cursor = live.cursor.clone();
    rig.save(closed("a")).await;
    assert_eq!(live.take(1).await, ["a.3"]);
    assert_eq!(rig.subscribe(open(&cursor)).await.take(2).await, ["a.3", "|"]);
    assert_eq!(
        rig.subscribe(json!({"feed": "FEED_INCIDENTS", "last": 1})).await.rest().await,
        ["a.3", "|"]
    );
}

#[tokio::test]
async fn the_latest_incidents_are_found_behind_those_that_a_filter_refuses() {
    let rig = Rig::new().await;
    let subject = |name: &str| json!({"kind": "Deployment", "namespace": "shop", "name": name});
    for id in ["older", "storm"] {
        let labels = json!({"app": id});
        rig.save(json!({"id": id, "subject": subject(id), "pods": [id], "labels": labels})).await;
    }
    for id in (0..20).map(|n| format!("m{n}")) {
        rig.save(json!({"id": id, "subject": subject(&id), "mergedInto": "storm"})).await;
    }
    for (filter, expected) in [
        (json!({}), "m19.0"),
        (json!({"unmergedOnly": true}), "storm.0"),
        (json!({"selector": "app=older"}), "older.0"),
        (json!({"pods": ["older"], "namespaces": ["shop"]}), "older.0"),
        (json!({"subjects": [{"name": "m3"}]}), "m3.0"),
    ] {
        let request = json!({"feed": "FEED_INCIDENTS", "last": 1, "filter": filter});
        assert_eq!(rig.subscribe(request).await.rest().await, [expected, "|"], "{filter}");
    }
}

#[tokio::test]
async fn a_storms_members_stand_in_for_it_where_a_filter_cannot_reach_it() {
    let rig = Rig::new().await;
    let shop = json!({"namespace": "shop", "name": "cart"});
    rig.save(json!({"id": "storm", "subject": {"kind": "Cluster"}})).await;
    rig.save(json!({"id": "member", "subject": shop, "mergedInto": "storm", "inStorm": true}))
        .await;
    let long_ago = "2001-01-01T00:00:00Z";
    rig.save(json!({"id": "twin", "subject": shop, "mergedInto": "member", "closed": long_ago}))
        .await;
    for (filter, found) in [
        (json!({"openOnly": true}), "storm.0"),
        (json!({"unmergedOnly": true}), "storm.0"),
        (json!({"openOnly": true, "namespaces": ["shop"]}), "member.0"),
        (json!({"unmergedOnly": true, "subjects": [shop]}), "member.0"),
    ] {
        let request = json!({"feed": "FEED_INCIDENTS", "filter": filter, "last": 1});
        assert_eq!(rig.subscribe(request).await.rest().await, [found, "|"], "{filter}");
    }
    assert_eq!(rig.store.open_incidents().await.unwrap(), 1);
}

#[tokio::test]
async fn following_an_incidents_events_gives_those_that_it_comes_to_rest_on() {
    let rig = Rig::new().await;
    rig.add(0..2).await;
    rig.save(json!({"id": "a", "revision": 1, "eventIds": ["1"]})).await;
    rig.add(2..4).await;
    let mut stream = rig.subscribe(json!({"follow": true, "filter": {"incidentIds": ["a"]}})).await;
    assert_eq!(stream.take(2).await, ["1", "|"]);
    rig.save(json!({"id": "a", "revision": 2, "eventIds": ["1", "3"]})).await;
    assert_eq!(stream.take(1).await, ["3"]);
}

#[tokio::test]
async fn a_bad_request_is_refused_with_its_fault() {
    let rig = Rig::new().await;
    let mut events = rig.subscribe(json!({})).await;
    events.rest().await;
    for (request, fault) in [
        (json!({"cursor": "nonsense"}), "not one that probelight gave out"),
        (json!({"cursor": events.cursor, "feed": "FEED_INCIDENTS"}), "the other feed"),
        (json!({"last": 10_001}), "the limit is 10000"),
        (json!({"filter": {"selector": "a b"}}), "label selector"),
    ] {
        let status = rig.try_subscribe(request).await.err().unwrap();
        assert!(
            status.code() == Code::InvalidArgument && status.message().contains(fault),
            "{status}"
        );
    }
}
