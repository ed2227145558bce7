//! Counts the pods that an episode's failures took down.

use std::collections::{BTreeSet, HashMap};

use super::failure::Failure;
use crate::{incidents::Symptom, prelude::*, reach::Reach};

pub(super) fn takes_pod_down(failure: &Failure) -> bool {
    match failure.symptom {
        Symptom::NeverRuns(kind) => kind != ProbeKind::Liveness,
        symptom => symptom >= Symptom::NotReady,
    }
}

/// The most pods that were down at once.
fn most_down(failures: &[&Failure], period: &Period, now: Timestamp) -> u32 {
    let spells = failures.iter().filter(|it| takes_pod_down(it)).flat_map(|it| &it.spells);
    let mut changes = Vec::new();
    for spell in spells.filter(|spell| Some(spell.to) >= period.start) {
        changes.push((spell.from, false, spell.pod));
        changes.extend(spell.period(now).end.map(|end| (end, true, spell.pod)));
    }
    changes.sort_unstable();
    let (mut down, mut most) = (HashMap::<u64, i32>::new(), 0);
    for (_, is_end, pod) in changes {
        let spells = down.entry(pod).or_default();
        *spells += if is_end { -1 } else { 1 };
        if *spells == 0 {
            down.remove(&pod);
        }
        most = most.max(down.len());
    }
    most as u32
}

/// `failures` are those of the period.
pub(super) fn reach(
    failures: &[&Failure],
    period: &Period,
    stand_ins: u32,
    now: Timestamp,
) -> Reach {
    let distinct = |of: fn(&Failure) -> &Vec<String>| {
        failures.iter().flat_map(|it| of(it)).collect::<BTreeSet<_>>()
    };
    Reach {
        failing: most_down(failures, period, now),
        pods: distinct(|it| &it.pods).len(),
        nodes: distinct(|it| &it.nodes).into_iter().cloned().collect(),
        replicas: failures.iter().map(|failure| failure.replicas).max().unwrap_or_default(),
        stand_ins,
    }
}
