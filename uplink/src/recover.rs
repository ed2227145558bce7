//! Works out at start what earlier runs left, and what they missed. Only reads.

use std::{fs, path::Path};

use probelight_proto::v1::{Gap, GapReason};
use ring::rand::{SecureRandom as _, SystemRandom};

use crate::{
    backlog::Backlog,
    clock::Moment,
    spool::{Run, Segment, ledger},
};

/// The backlog with a new run, and the gaps that this run must report first.
pub fn recover(state_dir: &Path, memory_dir: &Path) -> (Backlog, Vec<Gap>) {
    let segments = Segment::list(state_dir).unwrap_or_default();
    let ledger::Contents { mut runs, mut damaged } = ledger::read(state_dir);
    // The copy in memory is never behind, but it does not outlive a reboot.
    for counted in ledger::read(memory_dir).runs {
        match runs.iter_mut().find(|run| run.id == counted.id) {
            Some(run) if run.numbered < counted.numbered => {
                (run.numbered, run.alive) = (counted.numbered, counted.alive);
            }
            Some(_) => {}
            None => runs.push(counted),
        }
    }
    let latest = runs.iter().max_by_key(|run| run.order).map(|run| run.id);
    let mut unsure: Vec<u64> = latest.into_iter().collect();
    for segment in &segments {
        if runs.iter().all(|run| run.id != segment.run) {
            damaged = true;
            unsure.push(segment.run);
            runs.push(Run { id: segment.run, order: segment.order, ..Default::default() });
        }
    }
    for run in runs.iter_mut().filter(|run| unsure.contains(&run.id)) {
        complete_from_segments(run, &segments, state_dir);
    }
    runs.sort_by_key(|run| (run.order, run.id));

    let mut current = new_run(runs.last());
    let (now, down_since) = (current.alive, current.acknowledged_at);
    let gap = |reason: GapReason, since: Moment, lost, detail: &str| Gap {
        reason: reason.into(),
        since: Some(since.time().min(now.time())),
        lost,
        detail: detail.into(),
    };
    let mut gaps = Vec::new();
    if !runs.is_empty() {
        let detail = "The agent was not running.";
        gaps.push(gap(GapReason::AgentDown, down_since, 0, detail));
    }
    if damaged {
        let detail = "The spool's ledger was damaged, so some lost events may not be counted.";
        // Runs are delivered in order, so nothing is in doubt from before one that is settled.
        let settled = runs.iter().rfind(|run| run.numbered > 0 && run.unacknowledged() == 0);
        let wall = settled.map(|run| run.alive.wall).or_else(|| ledger::created(state_dir));
        current.acknowledged_at.wall = down_since.wall.min(wall.unwrap_or(i64::MAX));
        gaps.push(gap(GapReason::SpoolDamaged, current.acknowledged_at, 0, detail));
    }

    // A delivered run is remembered while there is room, to show what a restored database lacks.
    let mut spare = runs.len().saturating_sub(ledger::SLOTS - 1);
    runs.retain(|run| {
        let is_needed = run.unacknowledged() > 0 || segments.iter().any(|s| s.run == run.id);
        let goes = !is_needed && spare > 0;
        spare -= usize::from(goes);
        !goes
    });
    let excess = runs.len().saturating_sub(ledger::SLOTS - 1);
    for run in runs.drain(..excess).filter(|run| run.unacknowledged() > 0) {
        let detail = "The agent restarted more often than its spool can remember.";
        gaps.push(gap(GapReason::SpoolFull, run.acknowledged_at, run.unacknowledged(), detail));
    }
    (Backlog::new(runs, current, segments.into()), gaps)
}

/// After a power cut the ledger may be behind the segments; after damage it may lack the run.
fn complete_from_segments(run: &mut Run, segments: &[Segment], state_dir: &Path) {
    let own = || segments.iter().filter(|segment| segment.run == run.id);
    let last = own().rev().find_map(|segment| segment.read(state_dir).ok()?.pop());
    let Some(last) = last.filter(|last| last.sequence > run.numbered) else { return };
    if run.acknowledged_at == Moment::default() {
        let first = own().find_map(|segment| segment.read(state_dir).ok()?.into_iter().next());
        run.acknowledged_at = first.map_or(last.at, |first| first.at);
    }
    (run.numbered, run.alive) = (last.sequence, last.at);
}

fn new_run(previous: Option<&Run>) -> Run {
    let now = Moment::now(Moment::default());
    let id = random_id();
    let mut run = Run {
        id,
        order: previous.map_or(1, |previous| previous.order.saturating_add(1)),
        boot: boot_id().unwrap_or(id),
        acknowledged_at: now,
        alive: now,
        ..Default::default()
    };
    // A run answers for the time since the one before ended: if its first event, the gap for that
    // time, is lost, then the gap for that loss covers the same time.
    if let Some(previous) = previous.filter(|previous| previous.alive != Moment::default()) {
        let mut stepped = 0;
        if previous.boot == run.boot {
            run.alive = Moment::now(previous.alive);
            run.aggregator_epoch = previous.aggregator_epoch;
            stepped = run.alive.epoch.saturating_sub(previous.alive.epoch);
        }
        let wall = previous.alive.wall.saturating_add(stepped);
        run.acknowledged_at = Moment { wall, ..run.alive };
    }
    run
}

/// From the kernel: a seed made of the time could repeat on a node whose clock is reset at boot.
fn random_id() -> u64 {
    let mut bytes = [0; 8];
    match SystemRandom::new().fill(&mut bytes) {
        Ok(()) => u64::from_le_bytes(bytes),
        Err(_) => fastrand::u64(..),
    }
}

fn boot_id() -> Option<u64> {
    let text = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let id = u128::from_str_radix(&text.trim().replace('-', ""), 16).ok()?;
    Some((id ^ (id >> 64)) as u64)
}
