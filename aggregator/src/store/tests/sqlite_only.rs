use std::{fs, os::unix::fs::FileExt as _};

use super::*;
use crate::store::sqlite::FILE;

/// The writer's thread lets go of the directory a moment after the last handle is dropped.
pub async fn open(dir: &Path) -> Result<Store> {
    loop {
        match Store::open_sqlite(dir, Retention::default()).await {
            Err(StoreError::InUse(_)) => tokio::task::yield_now().await,
            result => return result,
        }
    }
}

pub fn wait_until_closed(dir: &Path) {
    fs::File::open(dir.join("probelight.lock")).unwrap().lock().unwrap();
}

async fn closed_with_events() -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    append(&open(dir.path()).await.unwrap(), dials("e", 2000)).await;
    wait_until_closed(dir.path());
    dir
}

#[tokio::test]
async fn a_history_survives_reopening_and_is_not_shared() {
    let dir = closed_with_events().await;
    let store = open(dir.path()).await.unwrap();
    assert_eq!(ids(&store).await.len(), 2000);
    let second = Store::open_sqlite(dir.path(), Retention::default()).await;
    assert!(matches!(second, Err(StoreError::InUse(_))));
}

#[tokio::test]
async fn a_damaged_database_is_set_aside_whole_and_reported() {
    for offset in [0, 20 * 4096] {
        let dir = closed_with_events().await;
        let file = dir.path().join(FILE);
        fs::File::options()
            .write(true)
            .open(&file)
            .unwrap()
            .write_all_at(&[0xa5; 8192], offset)
            .unwrap();
        let damaged = fs::read(&file).unwrap();

        let store = open(dir.path()).await.unwrap();
        let gaps = store.losses().await.unwrap().gaps;
        assert!(
            matches!(&gaps[0].detail, Some(Detail::Gap(gap)) if gap.reason() == GapReason::StoreDamaged)
        );
        let problem = store.problems().remove(0);
        let aside = problem.rsplit(' ').next().unwrap().trim_end_matches('.');
        assert!(fs::read(Path::new(aside).join(FILE)).unwrap() == damaged);
    }
}

#[tokio::test]
async fn only_the_latest_damaged_database_is_kept_and_only_for_the_retention() {
    let dir = closed_with_events().await;
    fs::create_dir(dir.path().join("damaged-earlier")).unwrap();
    fs::write(dir.path().join(FILE), [0xa5; 8192]).unwrap();
    let store = open(dir.path()).await.unwrap();
    for (days, kept) in [(29, 1), (31, 0)] {
        store.tidy(Timestamp::from_secs(Timestamp::now().seconds + days * 86_400)).await.unwrap();
        assert_eq!(store.problems().len(), kept);
    }
}

#[tokio::test]
async fn damage_met_while_reading_is_acted_on_at_the_next_start() {
    let dir = closed_with_events().await;
    let db = rusqlite::Connection::open(dir.path().join(FILE)).unwrap();
    db.execute_batch("UPDATE blocks SET body = x'ff' WHERE first_seq = 1").unwrap();
    drop(db);
    let store = open(dir.path()).await.unwrap();
    assert!(store.events(&EventScan::default()).await.is_err());
    assert!(store.damaged().await.is_some());
    drop(store);
    assert_eq!(open(dir.path()).await.unwrap().problems().len(), 1);
}

#[tokio::test]
async fn a_newer_database_is_refused_untouched() {
    let dir = closed_with_events().await;
    let file = dir.path().join(FILE);
    rusqlite::Connection::open(&file).unwrap().execute_batch("PRAGMA user_version = 99").unwrap();
    let before = fs::read(&file).unwrap();
    assert!(matches!(open(dir.path()).await, Err(StoreError::Newer { found: 99, .. })));
    assert!(fs::read(&file).unwrap() == before);
}
