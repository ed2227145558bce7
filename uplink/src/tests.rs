//! The backlog, the spool and the outbox together, step by step and without a network.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use probelight_proto::{
    Duration,
    delivery::{MAX_EVENT_BYTES, correct_times, event_id},
    ingest::v1::{Acknowledgement, Resend, report_request::Message},
    v1::{Event, Gap, GapReason, Summary, event::Detail},
};
use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};
use prost::Message as _;
use tempfile::TempDir;

use crate::{
    backlog::MAX_MEMORY_BYTES,
    clock::Moment,
    outbox::Outbox,
    read_spool, resend,
    shared::Shared,
    spool::{self, Segment},
    writer::Writer,
};

const SPOOL_BYTES: u64 = 16 << 10;
const SECOND: i64 = 1_000_000_000;

/// A node, and what an aggregator has heard from it.
struct Node {
    folder: TempDir,
    shared: Arc<Shared>,
    writer: Writer,
    outbox: Outbox,
    heard: BTreeMap<(u64, u64), Result<Event, GapReason>>,
}

fn named(name: impl ToString) -> Event {
    let detail = Some(Detail::Summary(Summary::default()));
    Event { container: name.to_string(), detail, ..Default::default() }
}

fn gap(event: &Event) -> Option<&Gap> {
    if let Some(Detail::Gap(gap)) = &event.detail { Some(gap) } else { None }
}

fn recover(folder: &Path) -> Arc<Shared> {
    Arc::new(Shared::recover("node", folder, &folder.join("memory")))
}

impl Node {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let shared = recover(folder.path());
        let writer = Writer::new(shared.clone(), SPOOL_BYTES);
        Self { folder, shared, writer, outbox: Outbox::default(), heard: BTreeMap::new() }
    }

    /// As after kill -9.
    fn restart(&mut self) {
        // The dead process's locks go first.
        let nobody = recover(TempDir::new().unwrap().path());
        (self.writer, self.shared) = (Writer::new(nobody.clone(), 0), nobody);
        self.shared = recover(self.folder.path());
        self.writer = Writer::new(self.shared.clone(), SPOOL_BYTES);
        self.outbox = Outbox::default();
    }

    fn spool(&mut self, count: usize) {
        (0..count).for_each(|index| self.shared.push(named(index)));
        self.writer.step(true);
    }

    fn files(&self) -> Vec<PathBuf> {
        let segments = Segment::list(self.folder.path()).unwrap_or_default();
        segments.iter().map(|segment| segment.path(self.folder.path())).collect()
    }

    fn deliver_one(&mut self, acknowledge: bool) -> bool {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let Some(parcel) = runtime.block_on(self.outbox.next(&self.shared)) else { return false };
        match parcel.message {
            Message::Batch(batch) => {
                for (sequence, bytes) in (batch.first_sequence..).zip(&batch.events) {
                    let mut event = Event::decode(&bytes[..]).unwrap();
                    correct_times(&mut event, batch.clock_correction.unwrap());
                    let first =
                        self.heard.entry((batch.run, sequence)).or_insert(Ok(event.clone()));
                    assert!(first.as_ref().is_err() || *first == Ok(event), "a number was reused");
                }
            }
            Message::Loss(loss) => {
                for sequence in loss.first_sequence..=loss.last_sequence {
                    self.heard.entry((loss.run, sequence)).or_insert(Err(loss.reason()));
                }
            }
            Message::Heartbeat(_) => unreachable!(),
        }
        if acknowledge {
            self.shared.backlog().acknowledge(parcel.run, parcel.last_sequence, parcel.last_at);
        }
        true
    }

    fn deliver(&mut self) {
        while self.deliver_one(true) {}
    }

    fn lost(&self, reason: GapReason) -> usize {
        self.heard.values().filter(|heard| **heard == Err(reason)).count()
    }

    fn summaries(&self) -> usize {
        self.heard.values().flatten().filter(|event| gap(event).is_none()).count()
    }

    fn gaps(&self, reason: GapReason) -> Vec<&Gap> {
        self.heard.values().flatten().filter_map(gap).filter(|gap| gap.reason() == reason).collect()
    }
}

#[test]
fn a_restart_delivers_what_was_spooled_and_says_how_long_the_agent_was_down() {
    let mut node = Node::new();
    node.spool(50);
    let last_alive = node.shared.backlog().current.alive.time();
    node.restart();
    node.deliver();
    assert_eq!((node.summaries(), node.heard.len()), (50, 51));
    assert_eq!(node.gaps(GapReason::AgentDown)[0].since, Some(last_alive));
}

#[test]
fn a_torn_tail_is_counted_to_the_event() {
    let mut node = Node::new();
    node.spool(10);
    let file = &node.files()[0];
    let bytes = fs::read(file).unwrap();
    fs::write(file, &bytes[..bytes.len() * 3 / 4]).unwrap();
    node.restart();
    node.deliver();
    assert_eq!((node.summaries(), node.lost(GapReason::SpoolDamaged)), (7, 3));
}

#[test]
fn events_that_die_with_the_agent_before_any_disk_has_them_are_counted() {
    let mut node = Node::new();
    for spooled in [0, 3] {
        if spooled > 0 {
            node.spool(spooled);
        }
        (0..7).for_each(|index| node.shared.push(named(index)));
        node.restart();
    }
    node.deliver();
    assert_eq!((node.summaries(), node.lost(GapReason::SpoolDamaged)), (3, 14));
}

#[test]
fn a_full_spool_keeps_its_bound_and_the_newest_events() {
    let mut node = Node::new();
    node.spool(2_000);
    let bytes: u64 = node.files().iter().map(|file| file.metadata().unwrap().len()).sum();
    assert!((SPOOL_BYTES / 2..=SPOOL_BYTES).contains(&bytes), "{bytes}");
    node.restart();
    node.deliver();
    assert_eq!(node.summaries() + node.lost(GapReason::SpoolFull), 2_000);
    assert!(node.heard.values().flatten().any(|event| event.container == "1999"));
}

#[test]
fn without_a_disk_events_wait_in_bounded_memory_and_reach_it_when_it_is_back() {
    let mut node = Node::new();
    let obstacle = node.folder.path().join("spool");
    fs::write(&obstacle, "").unwrap();
    (0..50).for_each(|_| node.shared.push(named("x".repeat(MAX_MEMORY_BYTES / 20 - 1_000))));
    node.writer.step(true);
    assert!(node.shared.backlog().disk_error.contains("Not a directory"));
    node.deliver();
    assert_eq!((node.summaries(), node.lost(GapReason::SpoolFull)), (20, 30));

    fs::remove_file(obstacle).unwrap();
    node.spool(1);
    assert_eq!(node.shared.backlog().disk_error, "");
}

#[test]
fn a_second_agent_on_the_same_folder_leaves_the_files_alone() {
    let mut node = Node::new();
    node.spool(3);
    let second = recover(node.folder.path());
    Writer::new(second.clone(), SPOOL_BYTES).step(true);
    assert!(second.backlog().disk_error.contains("another agent"));
    assert_eq!(node.files().len(), 1);
}

#[test]
fn a_ruined_ledger_costs_no_event_and_is_reported_once() {
    let mut node = Node::new();
    node.spool(10);
    fs::write(spool::folder(node.folder.path()).join("ledger"), "ruined").unwrap();
    for _ in 0..2 {
        node.restart();
        node.spool(0);
        node.deliver();
    }
    assert_eq!((node.summaries(), node.gaps(GapReason::SpoolDamaged).len()), (10, 1));
}

#[test]
fn an_oversized_event_becomes_a_gap() {
    let mut node = Node::new();
    node.shared.push(named("x".repeat(MAX_EVENT_BYTES)));
    node.deliver();
    assert_eq!((node.summaries(), node.gaps(GapReason::Rejected)[0].lost), (0, 1));
}

#[test]
fn acknowledged_events_can_still_be_exported_under_the_aggregators_ids() {
    let mut node = Node::new();
    node.spool(5);
    node.deliver();
    node.spool(0);
    let exported: Vec<_> = read_spool(node.folder.path()).unwrap().map(|event| event.id).collect();
    let ids = node.heard.keys().map(|&(run, sequence)| event_id("node", run, sequence));
    assert_eq!(exported, ids.collect::<Vec<_>>());
    node.restart();
    assert_eq!(node.shared.backlog().unacknowledged(), 1, "only the gap for the restart is owed");
}

#[test]
fn what_a_database_lost_is_sent_again_from_the_newest_back_to_a_bound() {
    let resent = |stored: u64, max_bytes: u64| {
        let mut node = Node::new();
        node.spool(150);
        node.restart();
        node.deliver();
        node.heard.clear();
        let run = node.shared.backlog().earlier[0].id;
        let request = Resend { stored: vec![Acknowledgement { run, sequence: stored }], max_bytes };
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(resend::rewind(&node.shared, &request));
        node.deliver();
        assert!(node.heard.values().all(Result::is_ok));
        node.heard.into_keys().map(|(_, sequence)| sequence).collect::<Vec<_>>()
    };
    assert_eq!(resent(0, SPOOL_BYTES), Vec::from_iter(1..=150));
    assert_eq!(resent(77, SPOOL_BYTES), Vec::from_iter(78..=150));
    let newest = resent(0, 1);
    assert!(newest[0] > 100 && newest == Vec::from_iter(newest[0]..=150), "{newest:?}");
}

#[test]
fn a_clock_that_is_an_hour_fast_and_steps_back_does_not_reorder_events() {
    let mut node = Node::new();
    let true_epoch = 1_800_000_000 * SECOND;
    let moment = |uptime: i64, fast: i64| {
        let epoch = true_epoch + fast * SECOND;
        Moment { wall: epoch + uptime * SECOND, epoch }
    };
    for at in [moment(10, 3_600), moment(11, 0), moment(12, -60)] {
        let event = Event { time: Some(at.time()), ..named("") };
        node.shared.backlog().push(event.encode_to_vec().into(), at);
    }
    node.writer.step(true);
    node.restart();
    node.shared.backlog().current.aggregator_epoch = Some(true_epoch);
    node.deliver();
    let events = node.heard.values().flatten().filter(|event| gap(event).is_none());
    let uptimes: Vec<_> = events.map(|event| event.at() - moment(0, 0).time()).collect();
    assert_eq!(uptimes, [10, 11, 12].map(Duration::from_secs));
}

#[test]
fn a_spool_written_by_version_1_opens() {
    let folder = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("fixtures/state-v1");
    let names: Vec<_> = read_spool(&folder).unwrap().map(|event| event.container).collect();
    assert_eq!(names, ["0", "1", "2"]);
    let (backlog, gaps) = crate::recover::recover(&folder, &folder.join("memory"));
    assert_eq!((backlog.unacknowledged(), gaps.len()), (3, 1));
}

#[derive(Clone, Debug)]
enum Step {
    Spool(usize),
    Deliver { acknowledge: bool },
    Restart,
    Flip(Index, Index),
    Tear(Index, Index),
    Delete(Index),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        3 => (0..120usize).prop_map(Step::Spool),
        3 => any::<bool>().prop_map(|acknowledge| Step::Deliver { acknowledge }),
        2 => Just(Step::Restart),
        1 => any::<(Index, Index)>().prop_map(|(file, at)| Step::Flip(file, at)),
        1 => any::<(Index, Index)>().prop_map(|(file, at)| Step::Tear(file, at)),
        1 => any::<Index>().prop_map(Step::Delete),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48, rng_seed: RngSeed::Fixed(1), ..Default::default()
    })]

    #[test]
    fn every_number_is_delivered_or_counted_as_lost(steps in vec(step(), 1..30)) {
        let mut node = Node::new();
        let mut numbered = BTreeMap::new();
        for step in steps.into_iter().chain([Step::Spool(0)]) {
            let files = node.files();
            let damage = |file: Index, change: &dyn Fn(&mut Vec<u8>)| {
                let mut bytes = fs::read(file.get(&files)).unwrap();
                if !bytes.is_empty() {
                    change(&mut bytes);
                    fs::write(file.get(&files), bytes).unwrap();
                }
            };
            match step {
                Step::Spool(count) => node.spool(count),
                Step::Deliver { acknowledge } => drop(node.deliver_one(acknowledge)),
                Step::Restart => node.restart(),
                _ if files.is_empty() => {}
                Step::Flip(file, at) => damage(file, &|bytes| *at.get_mut(bytes) ^= 1),
                Step::Tear(file, at) => damage(file, &|bytes| bytes.truncate(at.index(bytes.len()))),
                Step::Delete(file) => fs::remove_file(file.get(&files)).unwrap(),
            }
            node.writer.step(false);
            let run = node.shared.backlog().current.clone();
            numbered.insert(run.id, run.numbered);
        }
        node.deliver();
        let all = numbered.into_iter().flat_map(|(run, last)| (1..=last).map(move |n| (run, n)));
        prop_assert_eq!(node.heard.into_keys().collect::<Vec<_>>(), all.collect::<Vec<_>>());
    }
}
