//! Which incidents page nobody, by the annotations that the cluster has now.

use probelight_diagnosis::{
    STORM_KINDS,
    cause::{Code, Reason, WarningCode},
};
use probelight_facts::{MUTE_ANNOTATION, Mute};
use probelight_proto::{
    Timestamp,
    v1::{Filter, Fix, Incident, ObjectRef, Subject, Warning},
};
use probelight_report::story::Parts as _;

use crate::state::State;

/// Until when an incident is muted. A storm is muted for as long as all of its members are.
pub(crate) async fn until(state: &State, incident: &Incident) -> Option<Timestamp> {
    let now = Timestamp::now();
    let own = |incident: &Incident| state.cluster.inventory().muted_until(incident, now);
    let may_be_storm = |incident: &Incident| STORM_KINDS.contains(&&*incident.subject().kind);
    let mut end = own(incident);
    if end.is_some()
        || !may_be_storm(incident)
        || state.cluster.inventory().mutes().next().is_none()
    {
        return end;
    }
    let (same_time, mut after) = (Filter { since: incident.opened, ..Default::default() }, 0);
    loop {
        let page = state.store.incidents(&same_time, after).await.ok()?;
        let members = page.items.iter().map(|(_, other)| other);
        for member in members.filter(|it| it.merged_into == incident.id && !may_be_storm(it)) {
            end = end.into_iter().chain([own(member)?]).min();
        }
        if page.rest.is_empty() {
            return end;
        }
        after = page.rest.start() - 1;
    }
}

/// Fills in `muted_until`.
pub(crate) async fn mark(state: &State, incident: &mut Incident) {
    if incident.closed.is_none() {
        incident.muted_until = until(state, incident).await;
    }
}

/// An annotation that mutes less than its writer thinks must not go unnoticed.
pub(crate) fn warnings(state: &State) -> Vec<Warning> {
    let warning = |(object, mute): (ObjectRef, &Result<Mute, &str>)| {
        let fault = match mute {
            Ok(mute) => format!("there is no cause {:?}", mute.causes().find(|it| !is_cause(it))?),
            Err(fault) => fault.to_string(),
        };
        let ObjectRef { kind, namespace, name } = object;
        let namespace = if kind == "Namespace" { name.clone() } else { namespace };
        let fix = "write it like `oom-killed, app-exited/file-missing until 2027-01-15`, or `all until ...`";
        Some(Warning {
            subject: Some(Subject { kind, namespace, name, container: String::new() }),
            code: WarningCode::MuteInvalid.to_string(),
            summary: format!("Its annotation {MUTE_ANNOTATION} has a mistake: {fault}."),
            fix: Some(Fix { summary: fix.into(), ..Default::default() }),
        })
    };
    state.cluster.inventory().mutes().filter_map(warning).collect()
}

fn is_cause(name: &str) -> bool {
    match name.split_once('/') {
        Some((code, reason)) => Code::parse(code).is_some() && Reason::parse(reason).is_some(),
        None => Code::parse(name).is_some(),
    }
}
