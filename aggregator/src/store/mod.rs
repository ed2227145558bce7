//! Keeps events and incidents. Everything else reads them back from here, in the order in which they
//! were committed, so a restart, a slow subscriber and a second replica are all the same case.

mod any_name;
mod append;
mod compression;
mod events;
mod history;
mod incidents;
mod leadership;
mod postgres;
mod retention;
mod scan;
mod schema;
mod signature;
mod sql;
mod sqlite;
mod status;
mod sums;
#[cfg(test)]
mod tests;
mod transfer;
mod upgrade;
mod writer;

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use backon::{ConstantBuilder, Retryable as _};
use probelight_proto::Timestamp;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use tokio::sync::{Semaphore, watch};

pub use self::{
    append::{Append, Mark},
    history::LostHistory,
    leadership::Term,
    retention::Retention,
    scan::{EventScan, Page},
    schema::Head,
    status::Losses,
    transfer::move_to_postgres,
};
use self::{
    events::recent::Recent,
    postgres::Postgres,
    sql::{Connection, Engine, Result},
    sqlite::Sqlite,
    sums::Pending,
    writer::Writer,
};
pub(crate) use self::{schema::random_name, sums::Counted};

const READERS: usize = 4;
const RETRY: Duration = Duration::from_millis(500);

/// Why the store could not do something.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// It may work if tried again.
    #[error("the database failed: {0}")]
    Failed(String),
    /// It was not asked for in a way that can work.
    #[error("cannot use the database: {0}")]
    Setting(String),
    /// Its files, or a row in them, cannot be read.
    #[error("the database is damaged: {0}")]
    Damaged(String),
    /// A later release has used it.
    #[error(
        "the database has schema version {found} and this release knows only {known}: \
         it was left untouched; run the newer release again, or use another database"
    )]
    Newer {
        /// The database's version.
        found: usize,
        /// The newest that this release can read.
        known: usize,
    },
    /// Two processes cannot share a SQLite file.
    #[error("another aggregator is using {}; several replicas need PostgreSQL", .0.display())]
    InUse(PathBuf),
    /// The write was the leader's to make, and the lead has passed on.
    #[error("another aggregator has taken the lead")]
    Deposed,
    /// The write follows on from others that the database has lost.
    #[error("the database has gone back to an earlier state")]
    WentBack,
}

/// A handle on the store. Clones share everything.
#[derive(Clone)]
pub struct Store {
    shared: Arc<Shared>,
    writer: Writer,
    retention: Retention,
}

struct Shared {
    // Before the engine, so that they close first.
    idle_readers: Mutex<Vec<Box<dyn Connection>>>,
    engine: Box<dyn Engine>,
    reader_permits: Arc<Semaphore>,
    opened: Timestamp,
    head: watch::Sender<Head>,
    /// The head's ID, for the thousands of streams that must not wake at every commit.
    history: watch::Sender<String>,
    write_failure: watch::Sender<Option<StoreError>>,
    damage: watch::Sender<Option<StoreError>>,
    commit_seconds: Histogram,
    recent: Mutex<Recent>,
    pending: Mutex<Pending>,
    /// How much history fits, and the head's `summed` when that was worked out.
    fits: Mutex<Option<(i64, Option<probelight_proto::Duration>)>>,
}

impl Store {
    /// Opens or makes the database in a directory. A damaged one is set aside, and a gap says so.
    pub async fn open_sqlite(dir: &Path, retention: Retention) -> Result<Self> {
        let dir = dir.to_owned();
        let mut engine = blocking(move || Sqlite::open(&dir)).await?;
        let damage = engine.damage.take();
        let store = Self::open(Box::new(engine), retention).await?;
        if let Some(cause) = damage {
            let detail = format!("It was damaged and has been set aside: {cause}.");
            let loss = LostHistory::Everything { until: Timestamp::now(), detail };
            store.writer.transact(|db, head| history::record(db, head, loss)).await?;
        }
        Ok(store)
    }

    /// Opens or makes the schema `probelight` in a PostgreSQL database.
    pub async fn open_postgres(
        url: &str,
        ca_file: Option<&Path>,
        retention: Retention,
    ) -> Result<Self> {
        Self::open(Box::new(Postgres::new(url, ca_file)?), retention).await
    }

    async fn open(engine: Box<dyn Engine>, retention: Retention) -> Result<Self> {
        let (engine, head) = blocking(move || {
            let head = upgrade::migrate(&mut *engine.connect()?);
            if let Err(StoreError::Damaged(cause)) = &head {
                engine.note_damage(cause);
            }
            Ok((engine, head?))
        })
        .await?;
        let shared = Arc::new(Shared {
            idle_readers: Mutex::default(),
            engine,
            reader_permits: Arc::new(Semaphore::new(READERS)),
            opened: Timestamp::now(),
            history: watch::Sender::new(head.id.clone()),
            head: watch::Sender::new(head),
            write_failure: watch::Sender::new(None),
            damage: watch::Sender::new(None),
            commit_seconds: Histogram::new(exponential_buckets(0.001, 4.0, 8)),
            recent: Mutex::default(),
            pending: Mutex::default(),
            fits: Mutex::default(),
        });
        let store = Self { writer: Writer::start(&shared)?, shared, retention };
        store.sum_up_backlog().await;
        Ok(store)
    }

    /// Whether other aggregators may be using it too.
    pub fn is_shared(&self) -> bool {
        self.shared.is_shared()
    }

    /// How far it had got when this aggregator last looked.
    pub fn head(&self) -> Head {
        self.shared.head.borrow().clone()
    }

    /// How far it has got, with what other aggregators wrote.
    pub async fn read_head(&self) -> Result<Head> {
        let known = self.head();
        let known_id = known.id.clone();
        let read = self.read(move |db| {
            let head = Head::read(db)?;
            Ok((history::has_gone_back(db, &known, &head)?, head))
        });
        let (has_gone_back, head) = read.await?;
        if has_gone_back {
            // Every write checks that again under the lock, and records the loss first.
            return self.writer.transact(|_, head| Ok(head.clone())).await;
        }
        self.shared.advance(&known_id, head.clone());
        Ok(head)
    }

    /// Returns once the head meets a condition.
    pub async fn wait_for(&self, condition: impl FnMut(&Head) -> bool) {
        // The sender is ours, so the channel cannot close.
        drop(self.shared.head.subscribe().wait_for(condition).await);
    }

    /// Returns if the database turns out to be damaged. The next start sets a SQLite file aside.
    pub async fn damaged(&self) -> Option<StoreError> {
        self.shared.damage.subscribe().wait_for(Option::is_some).await.ok()?.clone()
    }

    pub(crate) fn commit_seconds(&self) -> Histogram {
        self.shared.commit_seconds.clone()
    }

    async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut dyn Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let shared = self.shared.clone();
        let permit = shared.reader_permits.clone().acquire_owned().await;
        blocking(move || {
            let _permit = permit;
            let idle = || shared.idle_readers.lock().unwrap_or_else(PoisonError::into_inner);
            let pooled = idle().pop();
            let mut db = pooled.map_or_else(|| shared.engine.connect(), Ok)?;
            let result = work(&mut *db);
            match &result {
                Ok(_) => idle().push(db),
                Err(error) => {
                    // What broke one connection has most likely broken them all.
                    idle().clear();
                    shared.note_damage(error);
                }
            }
            result
        })
        .await
    }
}

impl Shared {
    fn is_shared(&self) -> bool {
        self.engine.name() != "sqlite"
    }

    /// Readers and the writer race to report the head, so it only ever moves forward. `known_id` is
    /// the ID that was known before this head was read.
    fn advance(&self, known_id: &str, head: Head) {
        let progress = |h: &Head| {
            let retention = [h.event_floor, h.incident_floor, h.expired_floor, h.thinnings];
            ([h.last_event, h.last_incident, h.term, h.diagnosed, h.summed], retention)
        };
        self.head.send_if_modified(|known| {
            let is_same_history = head.id == known.id;
            let is_newer = if is_same_history {
                progress(&head) > progress(known)
            } else {
                known.id == known_id
            };
            if is_newer {
                *known = head;
            }
            if is_newer && !is_same_history {
                self.history.send_replace(known.id.clone());
            }
            is_newer
        });
    }

    fn note_write(&self, error: Option<&StoreError>) {
        let error = error.filter(|error| !matches!(error, StoreError::Deposed));
        let before = self.write_failure.send_replace(error.cloned());
        match (error, before) {
            (Some(error), None) => tracing::error!("cannot write: {error}"),
            (None, Some(_)) => tracing::info!("the database takes writes again"),
            _ => {}
        }
        error.inspect(|error| self.note_damage(error));
    }

    fn note_damage(&self, error: &StoreError) {
        if let StoreError::Damaged(cause) = error {
            self.engine.note_damage(cause);
            self.damage.send_replace(Some(error.clone()));
        }
    }
}

/// Tries until the store works again.
pub(crate) async fn patiently<T, F>(attempt: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let pauses = ConstantBuilder::new().with_delay(RETRY).without_max_times();
    attempt.retry(pauses).when(|error| matches!(error, StoreError::Failed(_))).await
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| StoreError::Failed(error.to_string()))?
}
