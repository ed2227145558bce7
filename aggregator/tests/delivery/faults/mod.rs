//! The delivery promise under seeded faults, with real processes, sockets and disks.
//!
//! `PROBELIGHT_FAULTS`, `PROBELIGHT_EVENTS` and `PROBELIGHT_SEED` change the size and the order.

mod agent;
mod audit;
mod disk;

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use agent::Agent;
use disk::Disk;
use fastrand::Rng;
use tokio::time::sleep;

use probelight_rig::aggregator::{Condition, Link, Rig, until};

const TEST_NAME: &str = "faults::every_event_is_stored_once_or_covered_by_a_gap";

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillAgent,
    KillAggregator,
    KillBoth,
    CutLink,
    LoseAnswers,
    TearSegment,
    CorruptSegment,
    CorruptLedger,
    RewindLedger,
    OverfillSpool,
    FillDisk,
    FillDiskAndKill,
    ReadOnlyDisk,
    RestoreBackup,
}

const FAULTS: [Fault; 14] = {
    use Fault::*;
    [
        KillAgent,
        KillAggregator,
        KillBoth,
        CutLink,
        LoseAnswers,
        TearSegment,
        CorruptSegment,
        CorruptLedger,
        RewindLedger,
        OverfillSpool,
        FillDisk,
        FillDiskAndKill,
        ReadOnlyDisk,
        RestoreBackup,
    ]
};

struct Node {
    agent: Agent,
    link: Link,
    disk: Disk,
}

impl Node {
    fn spool_file(&self, ending: &str) -> Option<PathBuf> {
        let files = fs::read_dir(probelight_uplink::spool::folder(&self.disk.path)).ok()?;
        files
            .map(|file| file.unwrap().path())
            .filter(|p| p.to_string_lossy().ends_with(ending))
            .max()
    }

    /// Sends events, and waits until the uplink has them.
    async fn send(&mut self, events: u64) {
        self.agent.order(events).await;
        self.agent.owed().await;
    }

    /// Kills the agent with undelivered events, changes its newest such file, and starts it again.
    async fn damage(&mut self, events: u64, ending: &str, change: impl FnOnce(&mut Vec<u8>)) {
        self.link.set(Condition::Cut);
        self.send(events).await;
        self.agent.kill().await;
        let file = self.spool_file(ending).map(|file| (fs::read(&file).unwrap(), file));
        if let Some((mut bytes, file)) = file.filter(|(bytes, _)| !bytes.is_empty()) {
            change(&mut bytes);
            fs::write(file, bytes).unwrap();
        }
        self.agent.revive();
    }
}

/// `events` more are sent while the fault lasts.
async fn inflict(fault: Fault, node: &mut Node, rig: &mut Rig, events: u64, random: &mut Rng) {
    match fault {
        Fault::KillAgent => {
            node.agent.kill().await;
            node.agent.revive();
        }
        Fault::KillAggregator | Fault::KillBoth => {
            rig.kill().await;
            node.send(events).await;
            if let Fault::KillBoth = fault {
                node.agent.kill().await;
                node.agent.revive();
            }
            rig.revive().await;
        }
        Fault::CutLink | Fault::LoseAnswers => {
            node.link.set(if let Fault::CutLink = fault {
                Condition::Cut
            } else {
                Condition::OneWay
            });
            node.send(events).await;
        }
        Fault::TearSegment => {
            node.damage(events, ".events", |bytes| bytes.truncate(random.usize(..bytes.len())))
                .await;
        }
        Fault::CorruptSegment | Fault::CorruptLedger => {
            let ending = if let Fault::CorruptLedger = fault { "ledger" } else { ".events" };
            let scribble = |bytes: &mut Vec<u8>| {
                let used = bytes.iter().rposition(|&byte| byte != 0).unwrap_or(0);
                let start = random.usize(..=used);
                random.fill(&mut bytes[start..=used.min(start + 500)]);
            };
            node.damage(events, ending, scribble).await;
        }
        // As after a power cut: the agent forgets acknowledgements, and sends duplicates.
        Fault::RewindLedger => {
            let earlier = node.spool_file("ledger").map(|file| fs::read(file).unwrap());
            node.send(events).await;
            node.damage(0, "ledger", |bytes| *bytes = earlier.unwrap_or_default()).await;
        }
        Fault::OverfillSpool => {
            node.link.set(Condition::Cut);
            node.send(events.max(3_500)).await;
        }
        Fault::FillDisk => {
            node.disk.fill();
            node.send(events).await;
        }
        Fault::FillDiskAndKill => {
            node.link.set(Condition::Cut);
            node.disk.fill();
            node.send(events.max(3_500)).await;
            node.agent.kill().await;
            node.agent.revive();
            node.send(events).await;
        }
        Fault::ReadOnlyDisk => {
            node.agent.kill().await;
            node.disk.remount("ro");
            node.agent.revive();
            node.send(events).await;
            until("delivery without a disk", async || node.agent.owed().await == 0).await;
            node.disk.remount("rw");
        }
        Fault::RestoreBackup => {
            rig.kill().await;
            copy_folder(&rig.path("data"), &rig.path("backup"));
            rig.revive().await;
            // The agent's runs are one that the backup knows, one that it does not, and a new one.
            for _ in 0..2 {
                node.send(events).await;
                until("delivery", async || node.agent.owed().await == 0).await;
                node.agent.kill().await;
                node.agent.revive();
            }
            rig.kill().await;
            copy_folder(&rig.path("backup"), &rig.path("data"));
            rig.revive().await;
        }
    }
    node.disk.free();
    if !matches!(fault, Fault::FillDisk) {
        node.link.set(Condition::Up);
    }
}

fn copy_folder(from: &Path, to: &Path) {
    let _ = fs::remove_dir_all(to);
    assert!(Command::new("cp").arg("-a").args([from, to]).status().unwrap().success());
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().expect(name))
}

#[tokio::test]
async fn every_event_is_stored_once_or_covered_by_a_gap() {
    if agent::play_if_asked().await {
        return;
    }
    let faults = setting("PROBELIGHT_FAULTS", FAULTS.len() as u64);
    let events = setting("PROBELIGHT_EVENTS", 12_000);
    let seed = setting("PROBELIGHT_SEED", 1);
    let mut random = Rng::with_seed(seed);
    let mut rig = Rig::start(&[]).await;
    let mut nodes = Vec::new();
    for name in ["a", "b", "c"] {
        let (link, disk) = (Link::to(rig.address).await, Disk::mount(&rig.path(name).join("disk")));
        let address = link.address.to_string();
        let agent = Agent::start(name, rig.home(name), &disk.path, address, 640 << 10);
        nodes.push(Node { agent, link, disk });
    }

    let burst = events.div_ceil(faults * nodes.len() as u64);
    let mut deck = Vec::new();
    for round in 1..=faults {
        if deck.is_empty() {
            deck.extend(FAULTS);
            random.shuffle(&mut deck);
        }
        let (fault, victim) = (deck.pop().unwrap(), random.usize(..nodes.len()));
        println!("seed {seed}, fault {round}: {fault:?} on {}", nodes[victim].agent.node());
        for node in &mut nodes {
            node.agent.order(burst).await;
        }
        // Waits for nothing: it chooses where in the burst the fault falls.
        sleep(Duration::from_micros(random.u64(..burst * 100))).await;
        inflict(fault, &mut nodes[victim], &mut rig, burst / 2, &mut random).await;
        // Some is left over, so that faults also fall on the recovery from the one before.
        for node in &mut nodes {
            until("delivery to resume", async || node.agent.owed().await <= burst / 2).await;
        }
    }

    let mut tally = audit::Tally::default();
    for node in &mut nodes {
        // A node that owes nothing shows only with its next event that it has connected again.
        node.send(1).await;
        until("every event to be acknowledged", async || node.agent.owed().await == 0).await;
        audit::audit(&node.agent.lives, &rig.stored(node.agent.node()).await, &mut tally);
    }
    println!("{faults} faults: {tally:#?}");
    assert!(tally.stored >= events * 3 / 4, "gaps may not stand in for delivery");
}
