//! What each Service was like before. A Service is recorded only once something fails, which is after
//! the change that broke it.

use std::collections::HashMap;

use probelight_proto::{
    Duration, Timestamp,
    v1::{ServiceChange, ServiceField, ServiceState},
};

use super::objects::Key;

/// A deleted Service is forgotten after so long, or at once beyond so many.
const KEEP_DELETED: Duration = Duration::from_secs(7 * 86_400);
const MAX_SERVICES: usize = 50_000;
const MAX_FORMER_ADDRESSES: usize = 8;

#[derive(Default)]
struct Past {
    /// Its own fields as they last were. Absent if only its endpoints have been seen.
    last: Option<ServiceState>,
    /// The latest write to it by then.
    written: Option<Timestamp>,
    was_served: bool,
    missing_since: Option<Timestamp>,
}

/// By name, so that it outlives a Service that is deleted and made again.
#[derive(Default)]
pub(super) struct ServiceHistory(HashMap<Key, Past>);

impl ServiceHistory {
    /// Takes in a state that an earlier process recorded at this time.
    pub(super) fn restore(&mut self, state: &ServiceState, recorded: Timestamp) {
        let Some(service) = &state.service else { return };
        let last = state.exists.then(|| ServiceState {
            selector: state.selector.clone(),
            ports: state.ports.clone(),
            cluster_addresses: state.cluster_addresses.clone(),
            changes: state.changes.clone(),
            ..Default::default()
        });
        let (written, was_served) = (Some(recorded), state.was_served);
        let past = Past { last, written, was_served, missing_since: None };
        self.0.insert(service.into(), past);
    }

    /// Replaces the writes that a Service arrives with by the changes that were seen. `written` is its
    /// latest write, and `now` is given if that has only just happened.
    pub(super) fn note_changes(
        &mut self,
        key: &Key,
        service: &mut ServiceState,
        written: Option<Timestamp>,
        now: Option<Timestamp>,
    ) {
        let past = self.0.entry(key.clone()).or_default();
        let writes = std::mem::take(&mut service.changes);
        if let Some(before) = &past.last {
            for write in writes {
                let earlier = before.changes.iter().find(|change| change.field == write.field);
                // Who only removes a field owns nothing afterwards, so its write is not listed.
                let is_new = write.time > past.written;
                let (time, manager) =
                    if is_new { (write.time, write.manager.clone()) } else { (now, String::new()) };
                let change = difference(write.field(), before, service, earlier)
                    .map(|change| ServiceChange { field: write.field, time, manager, ..change });
                service.changes.extend(change.or_else(|| earlier.cloned()));
            }
        }
        (past.last, past.written) = (Some(service.clone()), written);
    }

    pub(super) fn note_ready_endpoint(&mut self, service: Key) {
        self.0.entry(service).or_default().was_served = true;
    }

    pub(super) fn was_served(&self, service: &Key) -> bool {
        self.0.get(service).is_some_and(|past| past.was_served)
    }

    pub(super) fn forget_deleted(&mut self, exists: impl Fn(&Key) -> bool, now: Timestamp) {
        let is_full = self.0.len() > MAX_SERVICES;
        self.0.retain(|key, past| {
            past.missing_since = past.missing_since.or(Some(now)).filter(|_| !exists(key));
            past.missing_since.is_none_or(|since| !is_full && now - since < KEEP_DELETED)
        });
    }
}

/// The former value of a field, if it has changed.
fn difference(
    field: ServiceField,
    before: &ServiceState,
    after: &ServiceState,
    earlier: Option<&ServiceChange>,
) -> Option<ServiceChange> {
    let mut change = ServiceChange::default();
    match field {
        ServiceField::Selector if before.selector != after.selector => {
            change.former_selector = before.selector.clone();
        }
        ServiceField::Ports if before.ports != after.ports => {
            change.former_ports = before.ports.clone();
        }
        ServiceField::Addresses if before.cluster_addresses != after.cluster_addresses => {
            let older = earlier.into_iter().flat_map(|earlier| &earlier.former_addresses);
            let all = before.cluster_addresses.iter().chain(older);
            let gone = all.filter(|address| !after.cluster_addresses.contains(address));
            change.former_addresses = gone.take(MAX_FORMER_ADDRESSES).cloned().collect();
        }
        _ => return None,
    }
    Some(change)
}

#[cfg(test)]
#[test]
fn a_deleted_service_is_remembered_for_a_week() {
    let (mut history, [kept, deleted]) =
        (ServiceHistory::default(), ["a", "b"].map(|it| Key::new("shop", it)));
    [&kept, &deleted].into_iter().for_each(|key| history.note_ready_endpoint(key.clone()));
    for (day, is_known) in [(1, true), (7, true), (8, false)] {
        history.forget_deleted(|key| *key == kept, Timestamp::from_secs(day * 86_400));
        assert_eq!((history.was_served(&kept), history.was_served(&deleted)), (true, is_known));
    }
}
