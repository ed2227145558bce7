//! The target's state, and what its pods wait for so far.

use probelight_diagnosis::{claims, half_done::HalfDone, waits_so_far};
use probelight_facts::{Hold, Workload, cluster::objects::PodFacts};
use probelight_proto::{
    Timestamp,
    v1::{ClaimState, ContainerRole, Incident, WorkloadStatus, event::Detail},
};
use probelight_report::{event, story::Parts as _, words};

use super::report::{Item, Report};
use crate::{source::Present, target::Target};

const MOST_SHOWN: usize = 3;

pub(super) fn find(present: &Present) -> Report {
    let mut report = Report::default();
    if let Some(status) = present.status() {
        (report.state, report.is_lacking) = (event::workload_status(status), !status.is_complete());
        if let Some(why) = why_idle(&present.object.kind, status) {
            report.note("Idle", [why]);
        }
        add_schedule(&mut report, status, present.time);
        if let Some(workload) = present.workload.as_ref().filter(|_| status.pods > 0) {
            add_rollout(&mut report, workload);
        }
        if report.is_lacking
            && let Some(rejection) = last_rejection(present)
        {
            report.note("Last pod", [rejection]);
        }
    } else if let Some(claim) = claim_state(present) {
        (report.state, report.is_lacking) =
            (format!("is {}", event::claim_state(claim)), !claim.is_settled());
        add_claim(&mut report, present, claim);
    } else if let Some(PodFacts { state, .. }) = present.pods.first() {
        report.state = format!("is {}", event::pod_state(state));
        report.is_lacking = !state.ready && state.phase != "Succeeded";
    }

    if let Some(half) = present.pods.iter().find_map(|it| HalfDone::of(&it.pod, &it.state)) {
        report.note("So far", [half.describe()]);
        report.note("If it lasts", [words::sentence(&half.advice())]);
    }
    let incidents = incidents(present);
    for incident in incidents.iter().take(MOST_SHOWN) {
        let since = words::span(present.time - incident.opened.unwrap_or(present.time));
        report.note("So far", [format!("{} ({since})", incident.cause().summary)]);
        if let Some(fix) = &incident.fix {
            let lines = vec![words::sentence(&fix.summary)];
            report.items.push(Item { label: "If it lasts", lines, command: fix.command.clone() });
        }
    }
    let is_told = |facts: &&PodFacts| {
        incidents.iter().any(|incident| incident.pods.contains(&facts.pod.name))
    };
    let others = present.pods.iter().filter(|facts| !is_told(facts));
    let waits: Vec<_> =
        others.filter_map(|facts| what_holds(facts, present)).take(MOST_SHOWN).collect();
    if !waits.is_empty() {
        report.note("Pods", waits);
    }
    report
}

/// The incidents that the target's waits would become.
pub fn incidents(present: &Present) -> Vec<Incident> {
    let own = Target::of(&present.object);
    let pods =
        present.pods.iter().map(|facts| Target::new("Pod", &facts.pod.namespace, &facts.pod.name));
    let targets: Vec<_> = pods.chain([own]).collect();
    let mut incidents = waits_so_far(&present.events, present.time);
    incidents.retain(|incident| targets.iter().any(|target| target.is_in(incident)));
    incidents
}

fn why_idle(kind: &str, status: &WorkloadStatus) -> Option<String> {
    Some(match &status.run {
        Some(run) if run.is_suspended => {
            "spec.suspend is true, so nothing is started until that is unset.".into()
        }
        Some(run) if run.is_active && run.has_no_parallelism => {
            format!("The parallelism of Job {} is 0, so no pod is made until that is raised.", run.job)
        }
        Some(run) if run.is_active && !run.has_had_pods && !run.managed_by.is_empty() => format!(
            "Job {} sets managedBy, so Kubernetes leaves it to {}, which has reported no pod.",
            run.job, run.managed_by
        ),
        Some(_) => return None,
        None if status.wanted > 0 => return None,
        None if kind == "DaemonSet" => {
            "No node both meets its nodeSelector and affinity, and has only taints that it tolerates.".into()
        }
        None => "It is scaled to zero replicas.".into(),
    })
}

fn add_rollout(report: &mut Report, workload: &Workload) {
    let held = workload.hold.map(|hold| format!("It has {}.", held_change(hold)));
    let kept_back = workload.partition.map(|partition| {
        format!("Its partition is {partition}, so the pods with a lower ordinal keep their earlier revision.")
    });
    let WorkloadStatus { pods, current, ready, wanted, .. } = workload.status;
    let is_under_way = current < pods || pods < wanted;
    let slowed = (workload.min_ready_seconds > 0 && is_under_way && ready == pods).then(|| {
        format!(
            "Its minReadySeconds is {}: it goes on only once a new pod has been ready for that long.",
            workload.min_ready_seconds
        )
    });
    let lines: Vec<_> = [held, kept_back, slowed].into_iter().flatten().collect();
    if !lines.is_empty() {
        report.note("Rollout", lines);
    }
}

pub fn held_change(hold: Hold) -> &'static str {
    match hold {
        Hold::Paused => "a change that waits for `kubectl rollout resume`",
        Hold::OnDelete => "a change that, under OnDelete, waits for its pods to be deleted",
    }
}

fn add_schedule(report: &mut Report, status: &WorkloadStatus, now: Timestamp) {
    const CONTROLLER_SECONDS: u32 = 10;
    let Some(run) = status.run.as_ref().filter(|run| !run.schedule.is_empty()) else { return };
    report.state += &match run.last_scheduled {
        Some(last) => {
            format!(
                "; its schedule is {}, and it last started a run {} ago",
                run.schedule,
                words::span(now - last)
            )
        }
        None => format!("; its schedule is {}", run.schedule),
    };
    // Kubernetes leaves such a run out without an Event.
    if let Some(seconds @ ..CONTROLLER_SECONDS) = run.starting_deadline_seconds {
        report.note("Schedule", [format!(
            "Its startingDeadlineSeconds is {seconds}. A run that its controller comes to later than that is left out, with no Event. Remove it, or raise it to {CONTROLLER_SECONDS} or more."
        )]);
    }
}

/// A pod that has failed is no longer among the target's pods.
fn last_rejection(present: &Present) -> Option<String> {
    let states = present.events.iter().filter_map(|event| match (&event.detail, &event.pod) {
        (Some(Detail::PodState(state)), Some(pod))
            if pod.owner.as_ref() == Some(&present.object) =>
        {
            Some((pod, state))
        }
        _ => None,
    });
    let (pod, state) = states.max_by_key(|(pod, _)| pod.created)?;
    (state.phase == "Failed" && !state.reason.is_empty())
        .then(|| format!("{} has failed with {}: {}", pod.name, state.reason, state.message))
}

fn claim_state(present: &Present) -> Option<&ClaimState> {
    present.events.iter().rev().find_map(|event| match &event.detail {
        Some(Detail::ClaimState(state)) if event.object() == Some(&present.object) => Some(state),
        _ => None,
    })
}

fn add_claim(report: &mut Report, present: &Present, claim: &ClaimState) {
    let about_it = present.events.iter().filter(|event| event.object() == Some(&present.object));
    let said: Vec<_> = about_it
        .filter_map(|event| match &event.detail {
            Some(Detail::KubernetesEvent(said)) => Some(said),
            _ => None,
        })
        .collect();
    if claim.is_settled() || !present.pods.is_empty() {
        return;
    }
    if said.is_empty() && !claim.lacks_class && claim.finalizers.is_empty() {
        report.note(
            "So far",
            ["No pod uses it. Some StorageClasses bind a claim only once one does.".into()],
        );
    } else {
        let (why, fix) = claims::describe(claim, &said);
        report.note("So far", [why]);
        report.note("If it lasts", [words::sentence(&fix)]);
    }
}

/// For a pod with no failure to show yet. `None` if it is well.
pub fn what_holds(PodFacts { pod, state, .. }: &PodFacts, present: &Present) -> Option<String> {
    let name = &pod.name;
    if let Some(due) = state.deletion_due {
        let why = match &state.finalizers[..] {
            [] => String::new(),
            finalizers => format!(", and has the finalizer {}", words::list(finalizers, 3)),
        };
        let late = words::span(present.time - due);
        return (due < present.time)
            .then(|| format!("{name} is being deleted, {late} past its grace period{why}"));
    }
    if state.ready || state.phase == "Succeeded" {
        return None;
    }
    let age = words::span(present.time - pod.created.unwrap_or(present.time));
    let is_init =
        |name: &str| pod.container(name).is_some_and(|spec| spec.role() == ContainerRole::Init);
    let waiting = state
        .containers
        .iter()
        .find(|container| container.running && (!container.ready || is_init(&container.name)));
    let what = match waiting {
        Some(container) if is_init(&container.name) => {
            format!(
                "init container \"{}\" is running, and the rest wait for its end; if it is meant to run on as a sidecar, give it restartPolicy: Always",
                container.name
            )
        }
        Some(container) => format!("container \"{}\" runs, and is not ready", container.name),
        None if !state.unmet_gates.is_empty() => format!(
            "its containers are ready, but nothing has set its readiness gate {} to true; check the controller that should",
            words::list(&state.unmet_gates, 3)
        ),
        None if !state.containers.is_empty()
            && state.containers.iter().all(|container| container.ready) =>
        {
            "its containers are ready, and the pod is not, as when its node is not ready".into()
        }
        None => event::pod_state(state),
    };
    Some(format!("{name}, {age} old: {what}"))
}
