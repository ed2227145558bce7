//! Whether a source knows a namespace at all.

use std::collections::BTreeSet;

use anyhow::Result;
use probelight_proto::v1::{Feed, Filter, subscribe_response::Item};

use super::{Source, history, live::Denied};
use crate::{
    args::KINDS,
    target::Target,
    unseen::{Reason, Unseen},
};

/// Of an export's namespaces, how many are held to suggest from.
const MAX_NAMES: usize = 10_000;

/// The namespaces that a source can name.
struct Known {
    names: BTreeSet<String>,
    /// What follows for one that is not among them, and has no history. `None` if it exists.
    otherwise: Option<Reason>,
}

impl Source {
    /// Fails with [`Unseen`] unless the namespace exists or has a history. No name means all.
    pub async fn expect_namespace(&self, namespace: Option<&str>) -> Result<()> {
        self.unseen(namespace).await?.map_or(Ok(()), |unseen| Err(unseen.into()))
    }

    pub async fn expect_namespaces(&self, namespaces: &[String]) -> Result<()> {
        for namespace in namespaces {
            self.expect_namespace(Some(namespace)).await?;
        }
        Ok(())
    }

    /// The same for the start of a name, which is what the page's list filters by.
    pub async fn expect_namespace_starting(&self, start: &str) -> Result<()> {
        match self.unseen(Some(start)).await? {
            Some(unseen)
                if !self.known().await?.names.iter().any(|name| name.starts_with(start)) =>
            {
                Err(unseen.into())
            }
            _ => Ok(()),
        }
    }

    pub async fn unseen(&self, namespace: Option<&str>) -> Result<Option<Unseen>> {
        let Some(namespace) = namespace.filter(|name| !name.is_empty()) else { return Ok(None) };
        if let Some(taken) = self.snapshot() {
            return Ok(taken.unseen.clone().filter(|unseen| unseen.namespace == namespace));
        }
        let is_forbidden = match self.has_history_of(namespace).await {
            Ok(true) => return Ok(None),
            Ok(false) => false,
            Err(error) if error.is::<Denied>() => true,
            Err(error) => return Err(error),
        };
        let Known { names, otherwise } = self.known().await?;
        let reason = match otherwise {
            _ if is_forbidden => Some(Reason::Forbidden),
            reason => reason.filter(|_| !names.contains(namespace)),
        };
        Ok(reason.map(|reason| Unseen::new(namespace, reason, names)))
    }

    async fn has_history_of(&self, namespace: &str) -> Result<bool> {
        let filter = Filter { namespaces: vec![namespace.into()], ..Default::default() };
        // A gap passes the filter of any namespace.
        let kinds = KINDS.into_iter().filter(|kind| *kind != "gap").map(String::from).collect();
        let events = self.events(Filter { kinds, ..filter.clone() }, 1).await?;
        Ok(events.iter().any(|event| event.namespace == namespace)
            || !self.incidents(filter, 1).await?.is_empty())
    }

    async fn known(&self) -> Result<Known> {
        if let Some(status) = self.status().await? {
            let told = status.namespaces.unwrap_or_default();
            let otherwise = match told.complete {
                true => Some(Reason::Missing),
                // Its right to ask about the namespace comes from a RoleBinding in it.
                false if told.confined => None,
                false => Some(Reason::NotKnown),
            };
            return Ok(Known { names: told.names.into_iter().collect(), otherwise });
        }
        let mut names = BTreeSet::new();
        let mut note = |name: String| {
            if !name.is_empty() && names.len() < MAX_NAMES {
                names.insert(name);
            }
        };
        for feed in [Feed::Incidents, Feed::Events] {
            let take = |item| {
                match item {
                    Item::Event(event) => note(event.namespace),
                    Item::Incident(incident) => {
                        Target::all_in(&incident).for_each(|target| note(target.namespace))
                    }
                    _ => {}
                }
                Ok(())
            };
            self.stream(history(feed, Filter::default(), 0), take).await?;
        }
        Ok(Known { names, otherwise: Some(Reason::NotInExport) })
    }
}
