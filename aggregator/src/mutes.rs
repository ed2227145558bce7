//! Which incidents page nobody.

use probelight_diagnosis::{cause::WarningCode, lint};
use probelight_facts::{Mute, cluster::Mutes};
use probelight_proto::{
    Timestamp,
    v1::{Incident, ObjectRef, Subject, Warning},
};
use probelight_report::story::Parts as _;

use crate::{
    state::State,
    store::StoreError,
    storms::{Member, may_be_storm},
};

/// Until when the mute of an incident's subject or namespace holds.
pub(crate) fn own(mutes: &Mutes, incident: &Incident, now: Timestamp) -> Option<Timestamp> {
    let end = mutes.until(incident.subject(), incident.cause(), incident.last_seen);
    end.filter(|end| now < *end)
}

/// Until when an incident is muted. A storm is muted for as long as all of its members are.
pub(crate) async fn until(
    state: &State,
    incident: &Incident,
) -> Result<Option<Timestamp>, StoreError> {
    let now = Timestamp::now();
    let end = own(&state.cluster.inventory().mutes, incident, now);
    if end.is_some() || !may_be_storm(incident) || state.cluster.inventory().mutes.is_empty() {
        return Ok(end);
    }
    let earliest_end = |members: &mut dyn Iterator<Item = &Member>| {
        let (inventory, mut earliest) = (state.cluster.inventory(), None);
        for Member { subject, cause, last_seen } in members {
            let end = inventory.mutes.until(subject, cause, *last_seen).filter(|end| now < *end)?;
            earliest = Some(end.min(earliest.unwrap_or(end)));
        }
        earliest
    };
    state.storms.with_members(&state.store, incident, earliest_end).await
}

/// Fills in `muted_until`.
pub(crate) async fn mark(state: &State, incident: &mut Incident) {
    if incident.closed.is_none() {
        incident.muted_until = until(state, incident).await.unwrap_or_default();
    }
}

/// An annotation that mutes less than its writer thinks must not go unnoticed.
pub(crate) fn warnings(state: &State) -> Vec<Warning> {
    let warning = |(object, mute): (ObjectRef, &Result<Mute, &str>)| {
        let (summary, fix) = lint::mute_mistake(mute)?;
        let ObjectRef { kind, namespace, name } = object;
        let namespace = if kind == "Namespace" { name.clone() } else { namespace };
        Some(Warning {
            subject: Some(Subject { kind, namespace, name, container: String::new() }),
            code: WarningCode::MuteInvalid.to_string(),
            summary,
            fix: Some(fix),
        })
    };
    state.cluster.inventory().mutes.annotations().filter_map(warning).collect()
}
