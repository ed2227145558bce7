//! How much of a workload an episode's latest period took down.

use crate::{
    facts::{Facts, targets::ready_endpoints},
    incidents::Draft,
    prelude::*,
};

const MOST_SERVICES: usize = 50;

/// The pods that failed in an incident's latest period.
pub(crate) struct Reach {
    /// The most that were down at once.
    pub(crate) failing: u32,
    pub(crate) pods: usize,
    pub(crate) nodes: Vec<String>,
    /// How many the workload asked for; 0 if not known.
    pub(crate) replicas: u32,
    /// How many other pods serve in their place.
    pub(crate) stand_ins: u32,
}

/// Fills in its replicas, its Services and its severity.
pub(crate) fn add(draft: &mut Draft, subject: &Subject, reach: Reach, facts: &Facts) {
    let Reach { failing, pods, nodes, mut replicas, stand_ins } = reach;
    let period = draft.periods().pop().unwrap_or_default();
    let tense = |present, past| if period.end.is_some() { past } else { present };
    draft.failed_on.clone_from(&nodes);
    let Incident { impact, event_ids, .. } = &mut draft.incident;
    let impact = impact.get_or_insert_default();
    let mut down = failing;

    let (workload, mut service_notes) = (subject::object(subject), Vec::new());
    for (service, target) in facts.services_of(&workload).take(MOST_SERVICES) {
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

    // The pods of the revision before show that a rollout is stuck, also where its new pods are no endpoints.
    if impact.empty_services.is_empty() && replicas > 0 {
        down = down.min(replicas.saturating_sub(stand_ins));
    }
    impact.replicas = replicas;
    impact.replicas_down = if replicas > 0 { down.min(replicas) } else { down };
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
    } else if pods > 1 {
        impact.notes.push(format!(
            "It hit {} on {}.",
            count(pods, "pod"),
            count(nodes.len(), "node")
        ));
    }
    // In a rollout the new pods may all be down while the old ones serve.
    let is_out = match service_notes.is_empty() {
        true => replicas > 0 && down >= replicas,
        false => !impact.empty_services.is_empty(),
    };
    draft.severity = match down {
        _ if is_out => Severity::Critical,
        0 if failing == 0 => Severity::Info,
        _ => Severity::Warning,
    };
    impact.notes.extend(service_notes);
}
