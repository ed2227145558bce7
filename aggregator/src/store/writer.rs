//! The one thread that writes. Whatever queued up during a commit shares the next one.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use probelight_proto::Timestamp;
use tokio::sync::{mpsc, oneshot};

use super::{
    Shared, StoreError,
    append::{self, Encoded},
    events::{Record, pods::KnownPods},
    history,
    schema::Head,
    sql::{Connection, Result},
};

/// Callers beyond these wait, and so in the end do agents, whose spools take up the slack.
const MAX_QUEUED: usize = 8192;
/// Bounds the time for which a commit keeps the next one waiting.
const MAX_GROUP_EVENTS: usize = 32_768;
/// A commit rewrites many of the same pages whatever it holds. So once this many callers share one,
/// each more makes the next wait a little longer for company.
const CROWD: usize = 4;
const PAUSE_PER_CALLER: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

enum Job {
    Append(Encoded, oneshot::Sender<Result<()>>),
    Other(Box<dyn FnOnce(&mut Session) + Send>),
}

#[derive(Clone)]
pub(super) struct Writer(mpsc::Sender<Job>);

impl Writer {
    /// The thread ends with the last clone.
    pub(super) fn start(shared: &Arc<Shared>) -> Result<Self> {
        let (jobs, queue) = mpsc::channel(MAX_QUEUED);
        let session = Session { shared: shared.clone(), db: None, pods: KnownPods::default() };
        let started = thread::Builder::new().name("store".into()).spawn(|| session.run(queue));
        started.map(|_| Self(jobs)).map_err(|error| StoreError::Failed(error.to_string()))
    }

    pub(super) async fn append(&self, append: Encoded) -> Result<()> {
        self.submit(|done| Job::Append(append, done)).await
    }

    /// Runs `work` in a transaction of its own, and saves what it does to the head.
    pub(super) async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut dyn Connection, &mut Head) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let work = |db: &mut dyn Connection, head: &mut Head, _: &mut KnownPods| {
            Ok((work(db, head)?, Vec::new()))
        };
        self.submit(|done| Job::Other(Box::new(|session| drop(done.send(session.transact(work))))))
            .await
    }

    async fn submit<T>(&self, job: impl FnOnce(oneshot::Sender<Result<T>>) -> Job) -> Result<T> {
        let stopped = || StoreError::Failed("its writer has stopped".into());
        let (done, result) = oneshot::channel();
        self.0.send(job(done)).await.map_err(|_| stopped())?;
        result.await.map_err(|_| stopped())?
    }
}

struct Session {
    shared: Arc<Shared>,
    db: Option<Box<dyn Connection>>,
    pods: KnownPods,
}

impl Session {
    fn run(mut self, mut queue: mpsc::Receiver<Job>) {
        while let Some(first) = queue.blocking_recv() {
            let (mut group, mut waiting, mut others) = (Vec::new(), Vec::new(), Vec::new());
            let (mut events, began) = (0, Instant::now());
            let mut next = Some(first);
            while let Some(job) = next {
                match job {
                    Job::Append(append, done) => {
                        events += append.rows.len().max(1);
                        group.push(append);
                        waiting.push(done);
                    }
                    Job::Other(work) => others.push(work),
                }
                next = if events < MAX_GROUP_EVENTS { queue.try_recv().ok() } else { None };
            }
            others.into_iter().for_each(|work| work(&mut self));
            let callers = group.len();
            if callers > 0 {
                let stored = group.iter().filter_map(|append| append.stored).max();
                let now = stored.unwrap_or_else(Timestamp::now);
                let verdicts = self
                    .transact(|db, head, pods| append::write(db, head, pods, group, now))
                    .unwrap_or_else(|error| vec![Err(error); callers]);
                waiting
                    .into_iter()
                    .zip(verdicts)
                    .for_each(|(done, result)| drop(done.send(result)));
            }
            let pause = PAUSE_PER_CALLER * callers.saturating_sub(CROWD) as u32;
            thread::sleep(pause.min(LONGEST_PAUSE).saturating_sub(began.elapsed()));
        }
        // The connection closes before the engine gives up its directory.
        self.db = None;
    }

    /// `work` also returns the records that it appended.
    fn transact<T>(
        &mut self,
        work: impl FnOnce(&mut dyn Connection, &mut Head, &mut KnownPods) -> Result<(T, Vec<Record>)>,
    ) -> Result<T> {
        let began = Instant::now();
        // On any error the connection is dropped, which rolls back.
        let result = (|| {
            let mut db = self.db.take().map_or_else(|| self.shared.engine.connect(), Ok)?;
            let mut head = self.lock_head(&mut *db)?;
            let (known_id, mut pods) = (head.id.clone(), std::mem::take(&mut self.pods));
            let (value, appended) = work(&mut *db, &mut head, &mut pods)?;
            self.commit(&mut *db, &known_id, head, appended)?;
            (self.db, self.pods) = (Some(db), pods);
            Ok(value)
        })();
        self.shared.commit_seconds.observe(began.elapsed().as_secs_f64());
        self.shared.note_write(result.as_ref().err());
        result
    }

    /// Begins a transaction. If the database has gone back, that is recorded in one before it.
    fn lock_head(&self, db: &mut dyn Connection) -> Result<Head> {
        loop {
            let known = self.shared.head.borrow().clone();
            db.begin()?;
            let mut head = Head::lock(db)?;
            if !history::has_gone_back(db, &known, &head)? {
                self.shared.advance(&known.id, head.clone());
                return Ok(head);
            }
            history::record_going_back(db, &known, &mut head)?;
            self.commit(db, &known.id, head, Vec::new())?;
        }
    }

    fn commit(
        &self,
        db: &mut dyn Connection,
        known_id: &str,
        head: Head,
        appended: Vec<Record>,
    ) -> Result<()> {
        head.save(db)?;
        db.script("COMMIT")?;
        // A shared database may have gone back, or hold later events than the head that is known.
        if !appended.is_empty() && !self.shared.is_shared() {
            crate::lock(&self.shared.recent).push(appended);
        }
        self.shared.advance(known_id, head);
        Ok(())
    }
}
