//! Where answers come from: an aggregator, or an export or a snapshot of the API server that stands in for one.

mod choice;
mod install;
mod link;
mod live;
mod namespaces;
mod network;
mod port_forward;
mod recording;
mod snapshot;
mod team;
mod view;

use anyhow::Result;
pub use live::Live;
use probelight_proto::{
    Timestamp,
    v1::{subscribe_response::Item, *},
};
pub use recording::{Agent, Coverage, Node, Recording};
pub use snapshot::{Present, Services, Wanted};
pub use view::View;

use crate::cluster::Cluster;

pub enum Source {
    Live(Box<Live>),
    Recording(Box<Recording>),
}

/// Asks for the history of a feed; `last` is 0 for all of it.
pub fn history(feed: Feed, filter: Filter, last: u32) -> SubscribeRequest {
    SubscribeRequest { feed: feed.into(), filter: Some(filter), last, ..Default::default() }
}

impl Source {
    /// What is known of it, if it was read from the API server with no aggregator.
    pub fn snapshot(&self) -> Option<&recording::Taken> {
        match self {
            Self::Live(_) => None,
            Self::Recording(recording) => recording.taken.as_ref(),
        }
    }

    /// The API server, with the user's own rights. An export and `--server` have none.
    pub fn cluster(&self) -> Option<&Cluster> {
        match self {
            Self::Live(live) => live.cluster(),
            Self::Recording(_) => self.snapshot().map(|taken| &taken.cluster),
        }
    }

    /// The present, which for an export is when it was written.
    pub fn now(&self) -> Timestamp {
        match self {
            Self::Live(_) => Timestamp::now(),
            Self::Recording(recording) => recording.now(),
        }
    }

    /// Hands over each item of a feed once, in constant memory.
    pub async fn stream(
        &self,
        request: SubscribeRequest,
        take: impl FnMut(Item) -> Result<()> + Send,
    ) -> Result<()> {
        match self {
            Self::Live(live) => live.stream(request, take).await,
            Self::Recording(recording) => recording.stream(request, take),
        }
    }

    /// The latest `last` incidents that match, oldest first.
    pub async fn incidents(&self, filter: Filter, last: u32) -> Result<Vec<Incident>> {
        let mut incidents = Vec::new();
        self.stream(history(Feed::Incidents, filter, last), |item| {
            if let Item::Incident(incident) = item {
                incidents.push(incident);
            }
            Ok(())
        })
        .await?;
        Ok(incidents)
    }

    /// The latest `last` events that match, oldest first.
    pub async fn events(&self, filter: Filter, last: u32) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        self.stream(history(Feed::Events, filter, last), |item| {
            if let Item::Event(event) = item {
                events.push(event);
            }
            Ok(())
        })
        .await?;
        events.sort_by_key(Event::at);
        Ok(events)
    }

    pub async fn warnings(&self, filter: Filter) -> Result<Vec<Warning>> {
        match self {
            Self::Live(live) => live.warnings(filter).await,
            Self::Recording(recording) => recording.warnings(filter),
        }
    }

    /// The aggregator's status. An export has none.
    pub async fn status(&self) -> Result<Option<GetStatusResponse>> {
        match self {
            Self::Live(live) => live.status().await.map(Some),
            Self::Recording(_) => Ok(None),
        }
    }
}
