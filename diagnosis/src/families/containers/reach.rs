//! How much of a workload an episode's latest period took down.

use std::collections::{BTreeSet, HashMap};

use super::failure::{Failure, MOST_NAMED};
use crate::{
    facts::{Facts, targets::ready_endpoints},
    incidents::{Draft, Symptom},
    prelude::*,
};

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

/// Fills in its replicas, its Services and its severity. `failures` are those of the latest period.
pub(super) fn add(
    draft: &mut Draft,
    subject: &Subject,
    failures: &[&Failure],
    stand_ins: u32,
    facts: &Facts,
    now: Timestamp,
) {
    let period = draft.periods().pop().unwrap_or_default();
    let tense = |present, past| if period.end.is_some() { past } else { present };
    let nodes: BTreeSet<_> = failures.iter().flat_map(|failure| &failure.nodes).collect();
    draft.failed_on = nodes.iter().map(|node| (*node).clone()).collect();
    let Incident { impact, event_ids, .. } = &mut draft.incident;
    let impact = impact.get_or_insert_default();
    let failing = most_down(failures, &period, now);
    let mut down = failing;
    let mut replicas = failures.iter().map(|failure| failure.replicas).max().unwrap_or_default();

    let (workload, mut service_notes) = (subject::object(subject), Vec::new());
    for (service, target) in facts.services_of(&workload).take(MOST_NAMED) {
        let states = target.states_in(&period).filter(|state| state.what.exists);
        let own = states.filter_map(|state| {
            let own =
                state.what.workloads.iter().find(|it| it.workload.as_ref() == Some(&workload))?;
            Some((state, own.replicas))
        });
        let Some((worst, wanted)) = own.min_by_key(|(it, _)| ready_endpoints(&it.what)) else {
            continue;
        };
        replicas = if replicas > 0 { replicas } else { wanted.unwrap_or_default() };
        let (name, ready) = (service.name.clone(), ready_endpoints(&worst.what));
        event_ids.push(worst.id.clone());
        // A rollout adds pods before it takes any away.
        let own = worst.what.endpoints.iter().filter(|it| it.owner.as_ref() == Some(&workload));
        if replicas > 0 && own.clone().count() > replicas as usize {
            down = down.min(replicas.saturating_sub(own.filter(|it| it.ready).count() as u32));
        }
        if ready > 0 {
            service_notes.push(format!(
                "Service {name} still {} {}.",
                tense("has", "had"),
                count(ready, "ready endpoint")
            ));
        } else if down > 0 {
            service_notes
                .push(format!("Service {name} {} no ready endpoint.", tense("has", "had")));
            impact.empty_services.push(service);
        }
    }

    // With no Service, only the pods of the revision before show that a rollout is stuck.
    if service_notes.is_empty() && replicas > 0 {
        down = down.min(replicas.saturating_sub(stand_ins));
    }
    impact.replicas = replicas;
    impact.replicas_down = if replicas > 0 { down.min(replicas) } else { down };
    let pods: BTreeSet<_> = failures.iter().flat_map(|failure| &failure.pods).collect();
    if replicas > 0 && down > 0 {
        let verb =
            if impact.replicas_down == 1 { tense("is", "was") } else { tense("are", "were") };
        impact.notes.push(format!(
            "{} of {} {verb} down.",
            impact.replicas_down,
            count(replicas, "replica")
        ));
    } else if failing > down {
        impact.notes.push(format!("No replica {} down: only pods beyond the {replicas} that it asks for {}, as in a rollout that is stuck.", tense("is", "was"), tense("fail", "failed")));
    } else if pods.len() > 1 {
        impact.notes.push(format!(
            "It hit {} on {}.",
            count(pods.len(), "pod"),
            count(nodes.len(), "node")
        ));
    }
    // In a rollout the new pods may all be down while the old ones serve.
    let is_out = match service_notes.is_empty() {
        true => replicas > 0 && down >= replicas,
        false => !impact.empty_services.is_empty(),
    };
    let loses_processes =
        failures.iter().any(|it| matches!(it.symptom, Symptom::ProcessesKilled(_)));
    draft.severity = match down {
        _ if is_out => Severity::Critical,
        0 if failing == 0 && !loses_processes => Severity::Info,
        _ => Severity::Warning,
    };
    impact.notes.extend(service_notes);
}
