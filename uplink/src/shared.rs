//! The state that the caller, the spool's thread and the link's task have in common.

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    thread::Thread,
};

use probelight_proto::{
    delivery::MAX_EVENT_BYTES,
    ingest::v1::WatchList,
    v1::{AgentHealth, Event, Gap, GapReason, event::Detail},
};
use prost::Message as _;
use tokio::sync::{Notify, watch};
use tracing::warn;

use crate::{
    backlog::Backlog,
    clock::Moment,
    recover::recover,
    spool::{self, Ledger},
};

pub struct Shared {
    node: String,
    pub state_dir: PathBuf,
    /// Never held across I/O to a disk or the network.
    backlog: Mutex<Backlog>,
    /// The ledger's copy in memory.
    memory_ledger: Mutex<Option<Ledger>>,
    pub new_event: Notify,
    pub health: watch::Sender<AgentHealth>,
    pub watch_list: watch::Sender<Arc<WatchList>>,
    /// Also sent again on each acknowledgement.
    pub connected: watch::Sender<bool>,
    pub writer: OnceLock<Thread>,
    stopping: AtomicBool,
}

impl Shared {
    pub fn recover(node: &str, state_dir: &Path, memory_dir: &Path) -> Self {
        let (backlog, gaps) = recover(state_dir, memory_dir);
        let runs: Vec<_> = backlog.runs().cloned().collect();
        let memory_ledger = Ledger::open(memory_dir, &runs).inspect_err(|error| {
            let folder = memory_dir.display();
            warn!("cannot count events in {folder}, so a kill may lose the last few uncounted: {error}");
        });
        let shared = Self {
            node: node.into(),
            state_dir: state_dir.into(),
            backlog: Mutex::new(backlog),
            memory_ledger: Mutex::new(memory_ledger.ok()),
            new_event: Notify::new(),
            health: watch::Sender::default(),
            watch_list: watch::Sender::new(Arc::new(spool::load_watch_list(state_dir))),
            connected: watch::Sender::new(false),
            writer: OnceLock::new(),
            stopping: AtomicBool::new(false),
        };
        for gap in gaps {
            shared.push(Event { detail: Some(Detail::Gap(gap)), ..Default::default() });
        }
        shared
    }

    pub fn backlog(&self) -> MutexGuard<'_, Backlog> {
        self.backlog.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn push(&self, mut event: Event) {
        let mut backlog = self.backlog();
        let now = backlog.touch();
        event.time.get_or_insert(now.time());
        event.node.clone_from(&self.node);
        let bytes = event.encoded_len();
        if bytes > MAX_EVENT_BYTES {
            event = too_large(event, bytes);
        }
        backlog.push(event.encode_to_vec().into(), now);
        self.update_memory_ledger(&backlog);
        drop(backlog);
        self.new_event.notify_one();
        self.wake_writer();
    }

    pub fn acknowledge(&self, run: u64, sequence: u64, at: Moment) {
        let mut backlog = self.backlog();
        backlog.acknowledge(run, sequence, at);
        self.update_memory_ledger(&backlog);
    }

    fn update_memory_ledger(&self, backlog: &Backlog) {
        if let Some(memory_ledger) =
            &mut *self.memory_ledger.lock().unwrap_or_else(PoisonError::into_inner)
        {
            // Its pages were all written when it was opened, so there is no room to run out of.
            let _ = memory_ledger.update(backlog.runs());
        }
    }

    pub fn wake_writer(&self) {
        if let Some(writer) = self.writer.get() {
            writer.unpark();
        }
    }

    pub fn stop_writer(&self) {
        self.stopping.store(true, Ordering::Release);
        self.wake_writer();
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Acquire)
    }
}

fn too_large(event: Event, bytes: usize) -> Event {
    let gap = Gap {
        reason: GapReason::Rejected.into(),
        since: event.time,
        lost: 1,
        detail: format!(
            "An event of kind {} took {bytes} bytes; the limit is {MAX_EVENT_BYTES}.",
            event.kind()
        ),
    };
    let detail = Some(Detail::Gap(gap));
    Event { time: event.time, node: event.node, detail, ..Default::default() }
}
