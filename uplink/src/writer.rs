//! The thread that copies the backlog to disk.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    os::unix::fs::{FileExt as _, OpenOptionsExt as _},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use tokio::sync::watch;
use tracing::{info, warn};

use crate::{
    shared::Shared,
    spool::{Ledger, Record, Run, Segment, folder, frame, watch_list},
};

const MAX_SEGMENT_BYTES: u64 = 256 << 10;
/// How often an idle agent notes that it is alive, which bounds the start of an `AGENT_DOWN` gap.
const ALIVE_INTERVAL: Duration = Duration::from_secs(5);
/// Events that are still unacknowledged after this long are flushed, to survive a power cut.
const SYNC_DELAY: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// The channel closes when the thread has ended.
pub fn start(shared: Arc<Shared>, max_bytes: u64) -> watch::Receiver<()> {
    let (running, ended) = watch::channel(());
    let writer = Writer::new(shared.clone(), max_bytes);
    let spawned = thread::Builder::new().name("spool".into()).spawn(move || {
        writer.run();
        drop(running);
    });
    match spawned {
        Ok(handle) => drop(shared.writer.set(handle.thread().clone())),
        Err(error) => shared.backlog().disk_error = format!("cannot start its thread: {error}"),
    }
    ended
}

pub struct Writer {
    shared: Arc<Shared>,
    max_bytes: u64,
    ledger: Option<Ledger>,
    /// The file of the backlog's last segment, while that takes more.
    open: Option<File>,
    unsynced_since: Option<Instant>,
    failed_at: Option<Instant>,
}

impl Writer {
    pub fn new(shared: Arc<Shared>, max_bytes: u64) -> Self {
        Self { shared, max_bytes, ledger: None, open: None, unsynced_since: None, failed_at: None }
    }

    fn run(mut self) {
        let mut saver =
            watch_list::Saver::new(&self.shared.state_dir, self.shared.watch_list.subscribe());
        loop {
            let stopping = self.shared.is_stopping();
            self.step(stopping);
            saver.save_if_changed();
            if stopping {
                return;
            }
            let busy = self.unsynced_since.or(self.failed_at).is_some();
            thread::park_timeout(if busy { SYNC_DELAY } else { ALIVE_INTERVAL });
        }
    }

    /// Writes what there is to write. With `last` it puts nothing off.
    pub fn step(&mut self, last: bool) {
        if !last && self.failed_at.is_some_and(|at| at.elapsed() < RETRY_DELAY) {
            // Keep counting, in case the agent dies with these events in memory.
            if self.ledger.is_some() && self.write_ledger().is_err() {
                self.ledger = None;
            }
            return;
        }
        let result = self.write_all(last);
        self.failed_at = result.is_err().then(Instant::now);
        let folder = folder(&self.shared.state_dir);
        let error = match result {
            Ok(()) => String::new(),
            Err(error) => {
                if !is_full(&error) {
                    (self.ledger, self.open) = (None, None);
                }
                format!("cannot write to {}: {error}", folder.display())
            }
        };
        let before = std::mem::replace(&mut self.shared.backlog().disk_error, error.clone());
        match (before == error, error.is_empty()) {
            (true, _) => {}
            (false, true) => info!("the spool is on disk again"),
            (false, false) => warn!("{error}; events wait in memory"),
        }
    }

    fn write_all(&mut self, last: bool) -> io::Result<()> {
        loop {
            self.write_ledger()?;
            let records = self.next_records();
            if records.is_empty() {
                break;
            }
            while let Err(error) = self.append(&records) {
                if !is_full(&error) || !self.shared.backlog().oldest_is_delivered() {
                    return Err(error);
                }
                self.evict()?;
            }
            self.keep_within_bound()?;
        }
        if last || self.unsynced_since.is_some_and(|since| since.elapsed() >= SYNC_DELAY) {
            self.sync()?;
        }
        self.keep_within_bound()
    }

    fn write_ledger(&mut self) -> io::Result<()> {
        let runs: Vec<Run> = {
            let mut backlog = self.shared.backlog();
            backlog.touch();
            backlog.runs().cloned().collect()
        };
        match &mut self.ledger {
            Some(ledger) => ledger.update(&runs),
            None => {
                self.ledger = Some(Ledger::open(&self.shared.state_dir, &runs)?);
                Ok(())
            }
        }
    }

    fn segment_bytes(&self) -> u64 {
        (self.max_bytes / 8).clamp(1, MAX_SEGMENT_BYTES)
    }

    fn next_records(&self) -> Vec<Record> {
        let mut room = self.segment_bytes() as usize;
        let backlog = self.shared.backlog();
        let fitting = backlog.unwritten().take_while(|record| {
            let fits = room > 0;
            room = room.saturating_sub(record.weight());
            fits
        });
        fitting.cloned().collect()
    }

    fn append(&mut self, records: &[Record]) -> io::Result<()> {
        let (Some(first), Some(last)) = (records.first(), records.last()) else { return Ok(()) };
        let mut bytes = Vec::new();
        records.iter().for_each(|record| frame::encode(record, &mut bytes));

        let offset = self.shared.backlog().segments.back().map_or(0, |segment| segment.bytes);
        match &self.open {
            // A failed write is tried again at the same offset, over whatever part of it got there.
            Some(file) if offset < self.segment_bytes() => file.write_all_at(&bytes, offset)?,
            _ => self.begin_segment(first, &bytes)?,
        }
        let mut backlog = self.shared.backlog();
        if let Some(segment) = backlog.segments.back_mut() {
            segment.bytes += bytes.len() as u64;
        }
        backlog.mark_written(last.sequence);
        self.unsynced_since.get_or_insert_with(Instant::now);
        Ok(())
    }

    fn begin_segment(&mut self, first: &Record, bytes: &[u8]) -> io::Result<()> {
        self.sync()?;
        self.open = None;
        let order = self.shared.backlog().current.order;
        let segment = Segment { order, run: first.run, first_sequence: first.sequence, bytes: 0 };
        let path = segment.path(&self.shared.state_dir);
        let file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&path)?;
        file.write_all_at(bytes, 0).inspect_err(|_| drop(fs::remove_file(&path)))?;
        self.shared.backlog().segments.push_back(segment);
        self.open = Some(file);
        Ok(())
    }

    /// What the aggregator has is safe already, so a connected agent hardly ever flushes.
    fn sync(&mut self) -> io::Result<()> {
        let owed = self.shared.backlog().current.unacknowledged() > 0;
        if let (Some(_), true, Some(file), Some(ledger)) =
            (self.unsynced_since.take(), owed, &self.open, &self.ledger)
        {
            ledger.sync()?;
            file.sync_data()?;
        }
        Ok(())
    }

    fn keep_within_bound(&mut self) -> io::Result<()> {
        loop {
            let backlog = self.shared.backlog();
            let Some(oldest) = backlog.segments.front() else { return Ok(()) };
            let forgotten = backlog.runs().all(|run| run.id != oldest.run);
            let bytes: u64 = backlog.segments.iter().map(|segment| segment.bytes).sum();
            drop(backlog);
            if bytes <= self.max_bytes && !forgotten {
                return Ok(());
            }
            self.evict()?;
        }
    }

    fn evict(&mut self) -> io::Result<()> {
        let mut backlog = self.shared.backlog();
        let Some(segment) = backlog.evict() else { return Ok(()) };
        let was_last = backlog.segments.is_empty();
        drop(backlog);
        if was_last {
            self.open = None;
        }
        match fs::remove_file(segment.path(&self.shared.state_dir)) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}
