//! Holds what the store has against what a node's agents were given.

use std::collections::{BTreeMap, HashMap, HashSet};

use probelight_proto::{
    Duration,
    v1::{Event, event::Detail},
};

use super::agent::{Life, payload};

#[derive(Debug, Default)]
pub struct Tally {
    pub handed_in: u64,
    pub stored: u64,
    /// Lost, and in a gap's count. That takes in the agents' own gap events.
    pub counted: BTreeMap<&'static str, u64>,
}

fn run_and_number(id: &str) -> (&str, u64) {
    let (run, number) = id.trim_end_matches("-gap").split_once('-').unwrap();
    (run, number.parse().unwrap())
}

pub fn audit(lives: &[Life], events: &[Event], tally: &mut Tally) {
    // For each run, the numbers that are accounted for, as first and last.
    let mut spans: HashMap<&str, Vec<(u64, u64)>> = HashMap::new();
    // For each life, its run and the number of its event 0.
    let mut runs: HashMap<usize, (&str, u64)> = HashMap::new();
    let (mut stored, mut gaps) = (HashSet::new(), Vec::new());
    for event in events {
        let (run, number) = run_and_number(&event.id);
        let mut first = number;
        if let Some(Detail::Gap(gap)) = &event.detail {
            gaps.push((gap.since.unwrap(), event.at()));
            if event.id.ends_with("-gap") {
                first = number + 1 - gap.lost;
                *tally.counted.entry(gap.reason().as_str_name()).or_default() += gap.lost;
            }
        } else {
            let (life, index) = event.container.split_once('/').unwrap();
            let (life, index): (usize, u64) = (life.parse().unwrap(), index.parse().unwrap());
            assert!(index < lives[life].ordered, "invented: {event:?}");
            let made = payload(life, index);
            assert_eq!((&event.container_id, &event.detail), (&made.container_id, &made.detail));
            assert!(stored.insert((life, index)), "doubled: {event:?}");
            let place = (run, number - index);
            assert_eq!(*runs.entry(life).or_insert(place), place, "misnumbered: {event:?}");
        }
        spans.entry(run).or_default().push((first, number));
    }

    let mut accounted = HashMap::new();
    for (run, mut spans) in spans {
        spans.sort_unstable();
        let last = spans.iter().fold(0, |last, &(first, end)| {
            assert_eq!(first, last + 1, "in run {run} a number is missed or counted twice");
            end
        });
        accounted.insert(run, last);
    }

    // The agent's own measure of the clocks may differ from ours by this much.
    let slack = Duration::from_millis(25);
    let mut nameless: u64 = accounted.values().sum();
    let mut missing_without_a_run = 0;
    for (life, record) in lives.iter().enumerate() {
        let mut from = 0;
        for &(began, ended, count) in &record.chunks {
            let whole = (from..count).all(|index| stored.contains(&(life, index)));
            let covered = gaps.iter().any(|gap| gap.0 <= ended + slack && gap.1 + slack >= began);
            assert!(whole || covered, "no gap covers events {from}..{count} of life {life}");
            from = count;
        }
        tally.handed_in += from;
        let Some(&(run, offset)) = runs.get(&life) else {
            missing_without_a_run += from;
            continue;
        };
        nameless -= accounted[run];
        let unnoted = from.saturating_sub(accounted[run] + 1 - offset);
        assert_eq!(unnoted, 0, "events of life {life} were lost uncounted");
    }
    assert!(missing_without_a_run <= nameless, "a life's events were lost uncounted");
    tally.stored += stored.len() as u64;
}
