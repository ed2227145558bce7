//! What must hold of any engine.

use probelight_proto::Duration;

use super::*;

const DAY: i64 = 24 * 3600;

fn in_days(days: i64) -> Timestamp {
    Timestamp::now() + Duration::from_secs(days * DAY)
}

pub async fn an_event_is_stored_once_and_a_mark_only_rises(store: Store) {
    let from_agent = |prefix, high_water| Append {
        events: dials(prefix, 2),
        mark: Some(Mark { node: "a".into(), run: u64::MAX, high_water }),
        ..Default::default()
    };
    let appends = [("x", 2), ("stale", 2), ("x", 4), ("y", 6), ("stale", 5)];
    let appends = appends.map(|(prefix, high_water)| store.append(from_agent(prefix, high_water)));
    futures::future::try_join_all(appends).await.unwrap();
    append(&store, vec![event("gap", json!({"node": "a\0", "gap": {"lost": 7}}))]).await;

    assert_eq!(ids(&store).await, ["x0", "x1", "y0", "y1", "gap"]);
    assert_eq!(store.high_water("a", u64::MAX).await.unwrap(), 6);
    assert_eq!(store.high_water("b", u64::MAX).await.unwrap(), 0);
    assert_eq!(store.status().await.unwrap().events, 5);
    let losses = store.losses().await.unwrap();
    assert_eq!((losses.gaps.len(), losses.by_node.values().sum::<u64>()), (1, 7));
}

/// The indexes may only ever spare work, so a scan must agree with the filter applied to everything.
pub async fn a_scan_finds_what_the_filter_passes_in_either_direction(store: Store) {
    let mut random = fastrand::Rng::with_seed(1);
    let events: Vec<_> = (0..3500).map(|n| random_event(&mut random, n)).collect();
    // In several spans, of several commits each.
    for (commit, events) in (0..).zip(events.chunks(300).map(Vec::from)) {
        let stored = Some(Timestamp::from_secs(commit * 1_500));
        store.append(Append { events, stored, ..Default::default() }).await.unwrap();
    }
    let mut matched = 0;
    for _ in 0..40 {
        let matcher = Arc::new(Matcher::new(random_filter(&mut random)).unwrap());
        let passed = events.iter().filter(|event| matcher.event(event));
        let mut expected: Vec<_> = passed.map(|event| event.id.clone()).collect();
        let newest_first = random.bool();
        if newest_first {
            expected.reverse();
        }
        let found = scan(
            &store,
            EventScan { matcher: matcher.clone(), newest_first, ..Default::default() },
        );
        assert_eq!(found.await, expected, "{:?}", matcher.filter());
        matched += usize::from(!expected.is_empty());
    }
    assert!(matched > 20, "only {matched} filters passed anything");
}

fn random_event(random: &mut fastrand::Rng, n: i64) -> Event {
    let mut name = |prefix| format!("{prefix}{}", random.u8(..3));
    let (namespace, object) = (name("ns"), json!({"kind": "Service", "name": name("name")}));
    let pod = json!({"name": name("pod"), "owner": {"kind": "Deployment", "name": name("name")}});
    let mut fields = json!({"namespace": namespace, "node": name("node"), "pod": pod});
    let backend = json!({"name": name("pod")});
    // A few are stored long after they happened.
    let time = Timestamp::from_secs(if random.u16(..1500) == 0 { n / 10 } else { n });
    let (kind, detail) = match random.u8(..20) {
        0 => ("gap", json!({"since": time - Duration::from_secs(90)})),
        1..4 if n < 1000 => ("kubernetesEvent", json!({"object": object})),
        4..8 => ("dial", json!({"target": {"service": object, "backendPod": backend}})),
        _ => ("dial", json!({})),
    };
    (fields[kind], fields["time"]) = (detail, json!(time));
    event(&n.to_string(), fields)
}

fn random_filter(random: &mut fastrand::Rng) -> Filter {
    let mut some = |values: &[Value]| {
        let count = if random.u8(..3) == 0 { random.usize(1..3) } else { 0 };
        random.choose_multiple(values.iter().cloned(), count)
    };
    let named = |prefix| [0, 1, 2].map(|n| json!(format!("{prefix}{n}")));
    let subjects = ["Service", "Deployment", "Pod", "Node", ""].map(|kind| {
        let name = match kind {
            "Pod" => "pod1",
            "Node" => "node1",
            _ => "name1",
        };
        json!({"kind": kind, "name": name})
    });
    let times = [200, 1500, 3000].map(|second| json!(Timestamp::from_secs(second)));
    let filter = json!({
        "namespaces": some(&named("ns")), "pods": some(&named("pod")), "nodes": some(&named("node")),
        "kinds": some(&["dial", "gap", "kubernetes_event"].map(Value::from)),
        "subjects": some(&subjects), "since": some(&times).pop(), "until": some(&times).pop(),
    });
    serde_json::from_value(filter).unwrap()
}

pub async fn incidents_come_back_in_their_latest_revision_with_their_evidence(store: Store) {
    let term = store.lead().await;
    append(&store, dials("e", 4)).await;
    let closed = Incident { closed: Some(Timestamp::from_secs(50)), ..incident("b", 1, &["e3"]) };
    let revised = incident("a", 2, &["e2", "e1"]);
    for batch in [
        vec![incident("a", 1, &["e0", "e1"]), closed.clone()],
        vec![revised.clone()],
        vec![revised.clone()],
    ] {
        store.save_incidents(term, batch, 4).await.unwrap();
    }
    assert_eq!(store.head().last_incident, 3, "saving the same revision again is no change");
    assert_eq!(store.all_incidents(&Filter::default()).await.unwrap(), [closed, revised.clone()]);
    assert_eq!(store.open_incidents().await.unwrap(), 1);

    let by_id = Filter { incident_ids: vec!["a".into(), "none".into()], ..Default::default() };
    let since = Filter { since: Some(Timestamp::from_secs(51)), ..Default::default() };
    for filter in [&by_id, &since, &Filter { open_only: true, ..Default::default() }] {
        assert_eq!(store.all_incidents(filter).await.unwrap(), std::slice::from_ref(&revised));
    }
    let mut matcher = Matcher::new(by_id).unwrap();
    matcher.learn(&revised);
    assert_eq!(
        scan(&store, EventScan { matcher: matcher.into(), ..Default::default() }).await,
        ["e1", "e2"]
    );
}

pub async fn age_takes_raw_events_first_and_incidents_with_their_evidence_later(store: Store) {
    let term = store.lead().await;
    let node = |id| event(id, json!({"node": "a", "nodeState": {}}));
    append(&store, [dials("e", 1500), vec![node("older"), node("state")]].concat()).await;
    let closed = Incident { closed: Some(Timestamp::now()), ..incident("closed", 1, &["e7"]) };
    store.save_incidents(term, vec![closed, incident("open", 1, &["e1200"])], 0).await.unwrap();

    store.prune(in_days(29)).await.unwrap();
    assert_eq!(ids(&store).await.len(), 1502);
    store.prune(in_days(31)).await.unwrap();
    assert_eq!(ids(&store).await, ["e7", "e1200", "state"]);
    store.prune(in_days(91)).await.unwrap();
    assert_eq!(ids(&store).await, ["e1200", "state"]);
    assert_eq!((store.head().event_floor, store.head().incident_floor), (1502, 1));

    append(&store, vec![node("newer")]).await;
    store.tidy(Timestamp::now()).await.unwrap();
    assert_eq!(ids(&store).await, ["e1200", "newer"]);
    let status = store.status().await.unwrap();
    assert_eq!((status.events, status.incidents), (2, 1));
}

pub async fn an_id_is_known_however_its_run_was_cut_up(store: Store) {
    let mut random = fastrand::Rng::with_seed(2);
    let (dial, mut stored) = (dials("", 1).remove(0), Vec::new());
    for hour in 0..60 {
        let (stem, first) = (["a-", "b-", "a-0", "c"][random.usize(..4)], random.u8(..60));
        let ids: Vec<_> = (first..first + random.u8(1..9)).map(|n| format!("{stem}{n}")).collect();
        let events = ids.iter().chain(&ids).map(|id| Event { id: id.clone(), ..dial.clone() });
        let at = Timestamp::now() + Duration::from_secs(hour * 900);
        store
            .append(Append { events: events.collect(), stored: Some(at), ..Default::default() })
            .await
            .unwrap();
        store.prune(at).await.unwrap();
        stored.extend(Vec::from_iter(ids.into_iter().filter(|id| !stored.contains(id))));
    }
    assert_eq!(ids(&store).await, stored);
}

pub async fn a_deposed_leader_can_write_nothing(store: Store) {
    let (old, seen) = (store.lead().await, store.pulse().await.unwrap());
    let new = store.take_over(seen).await.unwrap().unwrap();
    assert_eq!(store.take_over(seen).await.unwrap(), None, "of two that saw the same, one wins");

    let by = |term, prefix| {
        store.append(Append { events: dials(prefix, 1), term: Some(term), ..Default::default() })
    };
    let (refused, taken) = tokio::join!(by(old, "old"), by(new, "new"));
    assert!(matches!((refused, taken), (Err(StoreError::Deposed), Ok(()))));
    assert!(matches!(store.save_incidents(old, vec![], 0).await, Err(StoreError::Deposed)));
    assert!(matches!(store.resign(old).await, Err(StoreError::Deposed)));
    assert_eq!(ids(&store).await, ["new0"]);
    assert_eq!(store.problems(), [""; 0]);
}

pub async fn a_loss_is_recorded_once_and_refuses_what_follows_on_from_it(store: Store) {
    let (term, before) = (store.lead().await, store.head().id);
    let loss = || LostHistory::LatestWrites { since: None };
    store.record_loss(Timestamp::now(), loss()).await.unwrap();
    assert_eq!(store.head().id, before, "the head would have shown a loss since the start");

    let evidence = (1..=3).map(|days| store.record_loss(in_days(-days), loss()));
    futures::future::try_join_all(evidence).await.unwrap();
    assert_eq!(store.losses().await.unwrap().gaps.len(), 1);
    store.history_changed(&before).await;
    store.keep_lead(term).await;

    let mark = Some(Mark { node: "a".into(), run: 1, high_water: 9 });
    let next = Append { events: dials("e", 1), mark, history: Some(before), ..Default::default() };
    assert!(matches!(store.append(next).await, Err(StoreError::WentBack)));
    assert_eq!(store.high_water("a", 1).await.unwrap(), 0);
}
