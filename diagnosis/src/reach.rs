//! How much of a workload an episode's latest period took down.

use crate::{
    facts::{
        Facts,
        replicas::{self, Replicas},
        targets::ready_endpoints,
    },
    incidents::{Draft, Symptom},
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

/// The state of one Service that selects the workload, when it had the fewest ready endpoints.
struct ServiceAtWorst<'a> {
    service: ObjectRef,
    state: &'a Fact<ServiceState>,
    /// The replicas that the workload asked for then.
    wanted: Option<u32>,
}

/// Fills in its replicas, its Services and its severity. Nothing from after its latest period counts.
pub(crate) fn add(draft: &mut Draft, subject: &Subject, reach: Reach, facts: &Facts) {
    let (workload, period) = (subject::object(subject), draft.periods().pop().unwrap_or_default());
    let tense = |present, past| if period.end.is_some() { past } else { present };
    let services = services_at_worst(&workload, &period, facts);
    let mut replicas = match reach.replicas {
        0 => services.iter().find_map(|worst| worst.wanted).unwrap_or_default(),
        known => known,
    };
    let mut own_down = services
        .iter()
        .filter_map(|worst| down_in_rollout(&worst.state.what, &workload, replicas))
        .fold(reach.failing, u32::min);

    let (mut service_notes, mut empty_services) = (Vec::new(), Vec::new());
    for ServiceAtWorst { service, state, .. } in &services {
        let (name, has) = (&service.name, tense("has", "had"));
        let ready = endpoints_left(&state.what, draft, reach.failing);
        if ready > 0 {
            let endpoints = count(ready, "ready endpoint");
            service_notes.push(format!("Service {name} still {has} {endpoints}."));
        } else if own_down > 0 {
            // A quick restart may leave a pod listed as ready throughout.
            service_notes.push(match ready_endpoints(&state.what) {
                0 => format!("Service {name} {has} no ready endpoint."),
                _ => format!("No pod behind Service {name} {} up.", tense("stays", "stayed")),
            });
            empty_services.push(service.clone());
        }
    }
    // The pods of the revision before show that a rollout is stuck, also where its new pods are no endpoints.
    if empty_services.is_empty() && replicas > 0 {
        own_down = own_down.min(replicas.saturating_sub(reach.stand_ins));
    }

    // Kubernetes' count also has the replicas that fail for other causes, or were never made.
    let counts = facts.replicas.during(&workload, &period);
    let counted = replicas::worst(counts)
        .filter(|worst| reach.failing > 0 && worst.what.down() >= own_down.min(replicas).max(1));
    if let Some(counted) = counted {
        replicas = counted.what.wanted;
    }
    if replicas > 0 {
        own_down = own_down.min(replicas);
    }
    let down = counted.map_or(own_down, |counted| counted.what.down());

    let are = |number| if number == 1 { tense("is", "was") } else { tense("are", "were") };
    let mut notes = Vec::new();
    if down > own_down {
        let (ready, all) = (replicas - down, count(replicas, "replica"));
        let share = match own_down {
            0 => String::new(),
            // Pods that are removed are down for a moment each, however many replicas lack for it.
            _ if matches!(draft.symptom, Some(Symptom::PodsRemoved(..))) => String::new(),
            own => {
                format!(" This failure accounts for {own} of the {down} that {} not.", are(down))
            }
        };
        notes.push(format!("{ready} of {all} {} ready.{share}", are(ready)));
    } else if replicas > 0 && down > 0 {
        // Pods that were removed may be gone, so only Kubernetes' count has them all.
        let is_part = counted.is_none() && matches!(draft.symptom, Some(Symptom::PodsRemoved(..)));
        let at_least = if is_part && down < replicas { "At least " } else { "" };
        notes.push(format!(
            "{at_least}{down} of {} {} down.",
            count(replicas, "replica"),
            are(down)
        ));
    } else if reach.failing > down {
        notes.push(format!(
            "No replica {} down: only pods beyond the {replicas} that it asks for {}, as in a rollout that is stuck.",
            are(1),
            tense("fail", "failed")
        ));
    } else if reach.pods > 1 {
        let nodes = count(reach.nodes.len(), "node");
        notes.push(format!("It hit {} on {nodes}.", count(reach.pods, "pod")));
    }
    // A DaemonSet wants as many pods as it has nodes, and nobody scales it.
    notes.extend(scaling(counts).filter(|_| workload.kind != "DaemonSet"));

    let has_other_backend =
        services.iter().any(|worst| is_served_by_others(&worst.state.what, &workload));
    let is_out = if counted.is_some_and(|counted| counted.what.are_all_down()) && !has_other_backend
    {
        true
    } else if service_notes.is_empty() {
        replicas > 0 && down >= replicas
    } else {
        // In a rollout the new pods may all be down while the old ones serve.
        !empty_services.is_empty()
    };
    draft.severity = match down {
        _ if is_out => Severity::Critical,
        0 if reach.failing == 0 => Severity::Info,
        _ => Severity::Warning,
    };
    draft.failed_on = reach.nodes;

    let Incident { impact, event_ids, .. } = &mut draft.incident;
    event_ids.extend(services.iter().map(|worst| worst.state.id.clone()));
    event_ids.extend(
        counted.filter(|counted| counted.what.can_be_cited).map(|counted| counted.id.clone()),
    );
    let impact = impact.get_or_insert_default();
    (impact.replicas, impact.replicas_down) = (replicas, down);
    impact.empty_services.extend(empty_services);
    impact.notes.extend(notes.into_iter().chain(service_notes));
}

fn services_at_worst<'a>(
    workload: &ObjectRef,
    period: &Period,
    facts: &'a Facts,
) -> Vec<ServiceAtWorst<'a>> {
    // A container that passes at once after its threshold leaves its Services only then, for a moment.
    let period = &Period { end: period.end.map(|end| end + times::SECOND), ..*period };
    let mut services = Vec::new();
    for (service, target) in facts.services_of(workload).take(MOST_SERVICES) {
        let states = target.states_in(period).filter(|state| state.what.exists);
        let selecting = states.filter_map(|state| {
            let mut selected = state.what.workloads.iter();
            let own = selected.find(|selected| selected.workload.as_ref() == Some(workload))?;
            Some(ServiceAtWorst { service: service.clone(), state, wanted: own.replicas })
        });
        services.extend(selecting.min_by_key(|candidate| ready_endpoints(&candidate.state.what)));
    }
    services
}

/// A rollout adds pods before it takes any away. While there are more pods than replicas, this is how
/// many replicas have no ready pod.
fn down_in_rollout(state: &ServiceState, workload: &ObjectRef, replicas: u32) -> Option<u32> {
    let own = state.endpoints.iter().filter(|endpoint| endpoint.owner.as_ref() == Some(workload));
    let ready = own.clone().filter(|endpoint| endpoint.ready).count() as u32;
    (replicas > 0 && own.count() > replicas as usize).then(|| replicas.saturating_sub(ready))
}

/// The ready endpoints, less the pods whose containers had ended. A pod in a crash loop is ready for
/// moments, and the only state on record may be from one of them.
fn endpoints_left(state: &ServiceState, draft: &Draft, failing: u32) -> usize {
    let ready = ready_endpoints(state);
    if draft.symptom != Some(Symptom::Restarted) {
        return ready;
    }
    let pods = &draft.incident.pods;
    let of_its_pods =
        state.endpoints.iter().filter(|endpoint| endpoint.ready && pods.contains(&endpoint.pod));
    let still_running = pods.len().saturating_sub(failing as usize);
    ready - of_its_pods.count().saturating_sub(still_running)
}

fn is_served_by_others(state: &ServiceState, workload: &ObjectRef) -> bool {
    state
        .endpoints
        .iter()
        .any(|endpoint| endpoint.ready && endpoint.owner.as_ref() != Some(workload))
}

/// Tells of the latest change in how many replicas the workload asks for.
fn scaling(counts: &[Fact<Replicas>]) -> Option<String> {
    let change = counts.windows(2).rfind(|pair| pair[0].what.wanted != pair[1].what.wanted)?;
    let (before, after) = (change[0].what.wanted, count(change[1].what.wanted, "replica"));
    let clock = change[1].at.to_jiff().strftime("%H:%M:%S");
    Some(format!("It was scaled from {before} to {after} at {clock} (UTC)."))
}
