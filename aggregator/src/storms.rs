//! The members of storms. A storm is muted by its members' mutes, and sinks ask about that every
//! second, so the members are read from the store once and then only as they change.

use std::collections::HashMap;

use probelight_diagnosis::STORM_KINDS;
use probelight_proto::{
    Duration, Timestamp,
    v1::{Cause, Filter, Incident, Subject},
};
use probelight_report::story::Parts as _;
use tokio::sync::Mutex;

use crate::store::{Store, StoreError};

/// The index is read afresh at this age, which drops the storms that nobody asks about any longer.
const MAX_AGE: Duration = Duration::from_secs(3_600);
/// It reaches this much further back than it must, so that one reading serves a burst of storms.
const MARGIN: Duration = Duration::from_secs(3_600);

#[derive(Default)]
pub(crate) struct Storms(Mutex<Index>);

/// As much of an incident as decides whether it is muted.
pub(crate) struct Member {
    pub(crate) subject: Subject,
    pub(crate) cause: Cause,
    pub(crate) last_seen: Option<Timestamp>,
}

#[derive(Default)]
struct Index {
    /// The store's ID.
    history: String,
    read_at: Timestamp,
    /// It has every member that was open at this time or later.
    since: Timestamp,
    /// The number of the last change to an incident that it has.
    position: i64,
    /// By the storm's ID, and then by their own.
    members: HashMap<String, HashMap<String, Member>>,
    /// By a member's ID.
    storm_of: HashMap<String, String>,
}

pub(crate) fn may_be_storm(incident: &Incident) -> bool {
    STORM_KINDS.contains(&&*incident.subject().kind)
}

impl Storms {
    /// Shows `read` the members of an incident, which has none unless it is a storm.
    pub(crate) async fn with_members<T>(
        &self,
        store: &Store,
        storm: &Incident,
        read: impl FnOnce(&mut dyn Iterator<Item = &Member>) -> T,
    ) -> Result<T, StoreError> {
        let mut index = self.0.lock().await;
        let (head, now) = (store.head(), Timestamp::now());
        let opened = storm.opened.unwrap_or_default();
        if index.history != head.id || opened < index.since || now - index.read_at > MAX_AGE {
            let since = opened - MARGIN;
            let mut fresh = Index { history: head.id, read_at: now, since, ..Default::default() };
            fresh.read_on(store, &Filter { since: Some(since), ..Default::default() }).await?;
            *index = fresh;
        } else if head.last_incident > index.position {
            index.read_on(store, &Filter::default()).await?;
        }
        Ok(read(&mut index.members.get(&storm.id).into_iter().flat_map(HashMap::values)))
    }
}

impl Index {
    async fn read_on(&mut self, store: &Store, filter: &Filter) -> Result<(), StoreError> {
        let after = self.position;
        self.position = store.each_incident(filter, after, |incident| self.learn(incident)).await?;
        Ok(())
    }

    fn learn(&mut self, incident: Incident) {
        if let Some(storm) = self.storm_of.remove(&incident.id) {
            self.members.entry(storm).or_default().remove(&incident.id);
        }
        // A storm within a storm counts through its own members.
        if incident.merged_into.is_empty() || may_be_storm(&incident) {
            return;
        }
        let Cause { code, reason, .. } = incident.cause.unwrap_or_default();
        let member = Member {
            subject: incident.subject.unwrap_or_default(),
            cause: Cause { code, reason, ..Default::default() },
            last_seen: incident.last_seen,
        };
        self.storm_of.insert(incident.id.clone(), incident.merged_into.clone());
        self.members.entry(incident.merged_into).or_default().insert(incident.id, member);
    }
}
