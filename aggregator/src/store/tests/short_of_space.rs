//! What a store gives up when it is full.

use probelight_diagnosis::views::{Probes, Top};
use probelight_proto::Duration;

use super::*;
use crate::views::fold;

const START: i64 = 20_000 * 86_400;

fn hour(hours: i64) -> Timestamp {
    Timestamp::from_secs(START + hours * 3_600)
}

fn about(namespace: &str, node: &str, detail: Value) -> Event {
    let probe = json!({"kind": "PROBE_KIND_LIVENESS", "timeoutSeconds": 1});
    let pod = json!({"uid": namespace.to_owned() + node, "name": node, "namespace": namespace,
        "containers": [{"name": "app", "probes": [probe]}]});
    let subject = json!({"namespace": namespace, "node": node, "pod": pod, "container": "app"});
    Event { detail: event("", detail).detail, ..event("", subject) }
}

fn success(namespace: &str, node: &str) -> Event {
    let counts = json!({"probes": ["PROBE_KIND_LIVENESS"], "successes": 30,
        "latencies": [{"upperMicros": 800, "count": 30}]});
    about(namespace, node, json!({"summary": {"interval": "1s", "dials": [counts]}}))
}

fn failure(namespace: &str, node: &str) -> Event {
    about(namespace, node, json!({"dial": {"probes": ["PROBE_KIND_LIVENESS"], "count": 1}}))
}

/// Stores so many of each event in every hour, and returns them all. Their IDs do not compress.
async fn fill(store: &Store, hours: i64, kinds: &[(Event, usize)]) -> Vec<Event> {
    let (mut random, mut all) = (fastrand::Rng::with_seed(3), Vec::new());
    for hours in 0..hours {
        let copies = kinds.iter().flat_map(|(event, count)| std::iter::repeat_n(event, *count));
        let stamp = |(second, event): (i64, &Event)| Event {
            id: (0..64).map(|_| random.alphanumeric()).collect(),
            time: Some(hour(hours) + Duration::from_secs(second + 2)),
            ..event.clone()
        };
        let events: Vec<_> = (0..).zip(copies).map(stamp).collect();
        all.extend(events.clone());
        let stored = Some(hour(hours + 1));
        store.append(Append { events, stored, ..Default::default() }).await.unwrap();
    }
    store.prune(hour(hours)).await.unwrap();
    all
}

/// Lowers the limit to so many tenths of the store's size, and returns what is left.
async fn squeeze(store: &mut Store, tenths: u64, now: Timestamp) -> Vec<Event> {
    let limit = store.status().await.unwrap().bytes * tenths / 10;
    store.retention.max_bytes = Some(limit);
    store.save_incidents(store.lead().await, Vec::new(), store.head().last_event).await.unwrap();
    store.prune(now).await.unwrap();
    let (mut left, status) = (Vec::new(), store.status().await.unwrap());
    store.each_event(EventScan::default(), |event| left.push(event)).await.unwrap();
    assert!(status.bytes <= limit && status.events == left.len() as u64, "{status:?}");
    left
}

fn count(events: &[Event], like: &Event) -> usize {
    events.iter().filter(|event| (&event.pod, event.kind()) == (&like.pod, like.kind())).count()
}

pub async fn the_oldest_events_go_and_evidence_and_the_newest_stay(mut store: Store) {
    let all = fill(&store, 10, &[(failure("shop", "a"), 500)]).await;
    let closed = Incident { closed: Some(hour(1)), ..incident("i", 1, &[&all[3].id]) };
    store.save_incidents(store.lead().await, vec![closed], 0).await.unwrap();

    let left = squeeze(&mut store, 7, hour(10)).await;
    assert!(left.len() > 1_500 && left[0] == all[3] && all.ends_with(&left[1..]));
    let status = store.status().await.unwrap();
    assert!(status.incidents == 1 && status.problems[0].contains("1 namespace"), "{status:?}");
}

pub async fn summaries_are_merged_before_anything_is_lost(mut store: Store) {
    let kinds =
        [(success("shop", "a"), 100), (success("bank", "a"), 100), (failure("shop", "a"), 2)];
    let all = fill(&store, 60, &kinds).await;
    let cited = incident("i", 1, &[&all[3].id]);
    store.save_incidents(store.lead().await, vec![cited], 0).await.unwrap();
    let probes = async |store: &Store, since: Option<Timestamp>, selector: &str| {
        let filter = Filter { since, selector: selector.into(), ..Default::default() };
        fold::<Probes>(store, filter, true, hour(60)).await.unwrap()
    };
    let before = [probes(&store, None, "").await, probes(&store, Some(hour(24)), "").await];

    let left = squeeze(&mut store, 4, hour(60)).await;
    assert_eq!(count(&left, &kinds[2].0), 120);
    assert!(left.contains(&all[3]) && all.ends_with(&left[left.len() - 400..]));
    assert_eq!(store.status().await.unwrap().problems, [""; 0]);
    // A selector makes the view read the merged summaries, and not the sums.
    for selector in ["", "!absent"] {
        let after =
            [probes(&store, None, selector).await, probes(&store, Some(hour(24)), selector).await];
        assert_eq!(after, before);
        let (rows, omitted) = probes(&store, Some(hour(6)), selector).await;
        // The whole first day counts, but for the summary that is evidence and so was not merged.
        assert_eq!(rows[0].probes[0].successes, 60 * 3_000 - 30);
        assert!(omitted.inexact_until > Some(hour(22)), "{omitted:?}");
    }
}

pub async fn a_noisy_namespace_or_node_shortens_only_its_own_history(mut store: Store) {
    let quiet = [failure("shop", "a"), failure("bank", "a"), failure("mail", "b")];
    let noisy = [
        failure("shop", "loud"),
        failure("bank", "loud"),
        failure("spam", "a"),
        failure("spam", "b"),
    ];
    let kinds =
        quiet.iter().map(|it| (it.clone(), 20)).chain(noisy.iter().map(|it| (it.clone(), 300)));
    let passed = success("spam", "a");
    let kinds: Vec<_> = kinds.chain([(passed.clone(), 20)]).collect();
    fill(&store, 10, &kinds).await;

    // Too soon for any summary to be merged.
    let left = squeeze(&mut store, 5, hour(2)).await;
    assert_eq!(quiet.map(|like| count(&left, &like)), [200; 3]);
    assert!(noisy.iter().all(|like| (300..2_500).contains(&count(&left, like))));
    assert_eq!(count(&left, &passed), 20, "its successes go first, but for the newest");
    for (namespace, is_cut) in [("mail", false), ("spam", true)] {
        let filter = Filter { namespaces: vec![namespace.into()], ..Default::default() };
        let (_, omitted) = fold::<Probes>(&store, filter, true, hour(10)).await.unwrap();
        assert_eq!(omitted.inexact_until.is_some(), is_cut);
    }
}

pub async fn pods_go_with_their_last_event(store: Store) {
    let pods = async || store.read(|db| db.number("SELECT count(*) FROM pods", &[])).await.unwrap();
    let all = fill(&store, 2, &[(failure("shop", "a"), 5), (failure("shop", "b"), 5)]).await;
    let cited = incident("i", 1, &[&all[0].id]);
    store.save_incidents(store.lead().await, vec![cited], 0).await.unwrap();
    assert_eq!(pods().await, 2);
    store.prune(hour(24 * 40)).await.unwrap();
    store.tidy(hour(24 * 40)).await.unwrap();
    assert_eq!(pods().await, 1);

    // The writer must not take the one that went for stored.
    append(&store, vec![all[5].clone()]).await;
    let newest_first = EventScan { newest_first: true, ..Default::default() };
    let read = store.events(&newest_first).await.unwrap().items.into_iter().map(|(_, event)| event);
    assert_eq!(Vec::from_iter(read), [all[5].clone(), all[0].clone()]);
}

fn noise(random: &mut fastrand::Rng, length: usize) -> String {
    (0..length).map(|_| random.alphanumeric()).collect()
}

pub async fn events_that_diagnosis_has_not_read_stay_and_nobody_else_pays(mut store: Store) {
    let quiet = fill(&store, 2, &[(failure("mail", "a"), 100)]).await;
    store.save_incidents(store.lead().await, Vec::new(), store.head().last_event).await.unwrap();
    let mut random = fastrand::Rng::with_seed(4);
    for hours in 3..8 {
        let one = |_| Event { id: noise(&mut random, 64), ..failure("spam", "a") };
        let (events, stored) = ((0..1_000).map(one).collect(), Some(hour(hours)));
        store.append(Append { events, stored, ..Default::default() }).await.unwrap();
    }
    store.retention.max_bytes = Some(store.status().await.unwrap().bytes * 7 / 10);
    store.prune(hour(8)).await.unwrap();
    assert_eq!(ids(&store).await.len(), 5_200);

    let left = squeeze(&mut store, 7, hour(8)).await;
    assert!(left.starts_with(&quiet) && left.len() < 5_200);
}

pub async fn an_incident_that_goes_counts_with_its_evidence(mut store: Store) {
    let all = fill(&store, 20, &[(failure("shop", "a"), 500)]).await;
    let citing = |(number, events): (i64, &[Event])| {
        let ids: Vec<_> = events.iter().map(|event| event.id.as_str()).collect();
        let subject =
            Some(probelight_proto::v1::Subject { namespace: "shop".into(), ..Default::default() });
        Incident { closed: Some(hour(number)), subject, ..incident(&number.to_string(), 1, &ids) }
    };
    let incidents = (0..).zip(all.chunks(100)).map(citing).collect();
    store.save_incidents(store.lead().await, incidents, 0).await.unwrap();
    squeeze(&mut store, 8, hour(20)).await;
    let left = store.status().await.unwrap().incidents;
    assert!((55..100).contains(&left), "{left}");
}

/// On PostgreSQL, a pod counts only as long as the event that brought it.
#[tokio::test]
async fn pods_with_no_event_go_before_any_history_does() {
    let dir = tempfile::tempdir().unwrap();
    let mut store = Store::open_sqlite(dir.path(), Default::default()).await.unwrap();
    let mut random = fastrand::Rng::with_seed(5);
    let short_lived =
        |_| Event { id: noise(&mut random, 8), ..failure("shop", &noise(&mut random, 400)) };
    let (events, stored) = ((0..1_000).map(short_lived).collect(), Some(hour(-24 * 29)));
    store.append(Append { events, stored, ..Default::default() }).await.unwrap();
    let all = fill(&store, 3, &[(failure("shop", "a"), 200)]).await;
    store.prune(hour(48)).await.unwrap();
    assert_eq!(squeeze(&mut store, 7, hour(48)).await, all);
}

pub async fn a_pod_that_is_still_unready_outlasts_a_cut_and_one_that_is_gone_does_not(
    mut store: Store,
) {
    let pending = |node: &str| {
        let event = about("shop", node, json!({"podState": {"phase": "Pending"}}));
        Event { id: node.into(), time: Some(hour(0)), ..event }
    };
    // As after a migration that kept a pod's old state as evidence, and not its deletion.
    let (events, forget) = (vec![pending("a"), pending("gone")], vec!["pod/shopgone".into()]);
    store
        .append(Append { events, forget, stored: Some(hour(0)), ..Default::default() })
        .await
        .unwrap();
    fill(&store, 10, &[(failure("shop", "a"), 500)]).await;
    squeeze(&mut store, 7, hour(10)).await;
    store.tidy(hour(10)).await.unwrap();
    let unready = async |selector: &str| {
        let filter =
            Filter { since: Some(hour(9)), selector: selector.into(), ..Default::default() };
        let (rows, _) = fold::<Top>(&store, filter, true, hour(10)).await.unwrap();
        Vec::from_iter(rows.into_iter().flat_map(|row| row.workload).map(|it| it.name))
    };
    assert_eq!(unready("").await, ["a"]);
    assert!(unready("!absent").await.contains(&"a".into()));
}
