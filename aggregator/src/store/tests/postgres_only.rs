use probelight_rig::postgres::Postgres;

use super::*;

async fn open(url: &str) -> Result<Store> {
    Store::open_postgres(url, None, Retention::default()).await
}

#[tokio::test]
async fn the_lead_passes_on_when_its_holder_resigns_or_falls_silent() {
    let Some(server) = Postgres::start() else { return };
    let url = server.url();
    let (a, b) = tokio::try_join!(open(&url), open(&url)).unwrap();
    let first = a.lead().await;
    a.resign(first).await.unwrap();
    let second = b.lead().await;
    // `b` shows no pulse, so `a` takes over, and `b` learns of it when it wakes.
    let third = a.lead().await;
    b.keep_lead(second).await;
    assert!(first.0 < second.0 && second.0 < third.0);
}

#[tokio::test]
async fn a_reader_misses_nothing_while_two_replicas_write_and_the_server_crashes() {
    let Some(server) = Postgres::start() else { return };
    let (a, b) = (open(&server.url()).await.unwrap(), open(&server.url()).await.unwrap());
    let write = async |store: &Store, node: &str| {
        for batch in 1..=40 {
            let mark = Some(Mark { node: node.into(), run: 1, high_water: batch });
            let append = Append {
                events: dials(&format!("{node}{batch}-"), 25),
                mark,
                ..Default::default()
            };
            while store.append(append.clone()).await.is_err() {}
        }
    };
    let read = async {
        let (mut seen, mut scan, mut crashed) = (Vec::new(), EventScan::default(), false);
        while seen.len() < 2000 {
            let Ok(page) = a.events(&scan).await else { continue };
            scan.range = *page.rest.start()..=i64::MAX;
            seen.extend(page.items.into_iter().map(|(_, event)| event.id));
            if seen.len() >= 200 && !std::mem::replace(&mut crashed, true) {
                server.crash();
                server.resume();
            }
        }
        seen
    };
    let ((), (), seen) = tokio::join!(write(&a, "a"), write(&b, "b"), read);
    assert_eq!(seen, ids(&b).await);
}

#[tokio::test]
async fn a_sqlite_history_moves_over_whole_and_only_into_an_empty_database() {
    let Some(server) = Postgres::start() else { return };
    let dir = tempfile::tempdir().unwrap();
    let old = sqlite_only::open(dir.path()).await.unwrap();
    let mark = Some(Mark { node: "a".into(), run: 1, high_water: 9 });
    let events =
        [dials("e", 2500), vec![event("n", json!({"node": "a", "nodeState": {}}))]].concat();
    old.append(Append { events, mark, ..Default::default() }).await.unwrap();
    old.save_incidents(old.lead().await, vec![incident("i", 1, &["e1"])], 7).await.unwrap();
    let (head, events) = (old.head(), ids(&old).await);
    drop(old);
    sqlite_only::wait_until_closed(dir.path());

    assert_eq!(move_to_postgres(dir.path(), &server.url(), None).await.unwrap(), (2501, 1));
    let again = move_to_postgres(dir.path(), &server.url(), None).await.unwrap_err();
    assert!(again.to_string().contains("holds a history already"), "{again}");
    let new = open(&server.url()).await.unwrap();
    assert_eq!((new.head(), ids(&new).await), (head, events));
    assert_eq!(new.high_water("a", 1).await.unwrap(), 9);
    new.prune(Timestamp::from_secs(Timestamp::now().seconds + 40 * 86_400)).await.unwrap();
    assert_eq!(ids(&new).await, ["e1", "n"]);
}

#[tokio::test]
async fn a_bad_url_an_unknown_server_and_a_newer_schema_are_refused_with_the_cause() {
    let Some(server) = Postgres::start() else { return };
    let url = server.url();
    let stranger = tempfile::NamedTempFile::new().unwrap();
    let other = rcgen::generate_simple_self_signed(["other".to_owned()]).unwrap();
    std::fs::write(&stranger, other.cert.pem()).unwrap();
    for (url, ca_file, cause) in [
        (url.replace("postgres://", "mysql://"), None, "must begin with postgres://"),
        (url.replace("sesame", "wrong-word"), None, "password authentication failed"),
        (format!("{url}&colour=wrong-word"), None, "colour"),
        (url.clone(), Some(stranger.path()), "invalid peer certificate"),
        (
            url.replace("verify-full", "verify-ca"),
            Some(stranger.path()),
            "invalid peer certificate",
        ),
    ] {
        let refusal = Store::open_postgres(&url, ca_file, Retention::default()).await;
        let refusal = refusal.err().unwrap().to_string();
        assert!(refusal.contains(cause) && !refusal.contains("wrong-word"), "{refusal}");
    }

    let plain = open(&url.replace("verify-full", "disable")).await.unwrap();
    plain.read(|db| db.script("UPDATE version SET number = 99")).await.unwrap();
    assert!(matches!(open(&url).await, Err(StoreError::Newer { found: 99, .. })));
}

#[tokio::test]
async fn a_certificate_with_only_a_common_name_passes_verify_ca_and_nothing_else() {
    let Some(server) = Postgres::start_as(&[]) else { return };
    for (mode, passes) in [("verify-ca", true), ("verify-full", false), ("require", false)] {
        assert_eq!(
            open(&server.url().replace("verify-full", mode)).await.is_ok(),
            passes,
            "{mode}"
        );
    }
}

#[tokio::test]
async fn a_failover_is_noticed_although_another_replica_has_used_the_lost_numbers() {
    let Some(server) = Postgres::start() else { return };
    let (a, b) = (open(&server.url()).await.unwrap(), open(&server.url()).await.unwrap());
    append(&a, dials("kept", 5)).await;
    server.make_standby();
    let lost = Append { events: dials("lost", 5), ..Default::default() };
    patiently(|| a.append(lost.clone())).await.unwrap();
    let before = a.head().id;
    server.fail_over();

    let events = Append { events: dials("new", 10), ..Default::default() };
    patiently(|| b.append(events.clone())).await.unwrap();
    let after = patiently(|| a.read_head()).await.unwrap().id;
    assert_ne!(after, before);
    assert_eq!(patiently(|| b.read_head()).await.unwrap().id, after);
    assert_eq!(a.losses().await.unwrap().gaps.len(), 1);
}
