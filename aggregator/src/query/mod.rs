//! The services for readers: `probelight.v1.Query`, and in `views`, `probelight.v1.Views`.

mod cursor;
mod namespaces;
pub(crate) mod redact;
mod subscription;
#[cfg(test)]
mod tests;
mod views;

use std::{collections::BTreeSet, sync::Arc};

use probelight_facts::Matcher;
use probelight_proto::{
    Timestamp,
    v1::{
        query_server::{Query, QueryServer},
        views_server::ViewsServer,
        *,
    },
};
use tokio::{sync::mpsc, time::Instant};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, service::Routes};

use self::{cursor::Cursor, subscription::Subscription};
use crate::{
    access::{Access, Viewer},
    lock,
    state::State,
    store::StoreError,
};

const MAX_REQUEST_BYTES: usize = 128 << 10;
const MAX_LAST: u32 = 10_000;
const MAX_WARNINGS: usize = 1_000;
const QUEUED_RESPONSES: usize = 64;

/// With no `access`, every caller is an administrator.
pub(crate) fn services(state: Arc<State>, access: Option<Access>, ephemeral: bool) -> Routes {
    let service = Arc::new(Service { state, access, ephemeral });
    Routes::new(QueryServer::from_arc(service.clone()).max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(ViewsServer::from_arc(service).max_decoding_message_size(MAX_REQUEST_BYTES))
}

pub(crate) struct Service {
    state: Arc<State>,
    access: Option<Access>,
    ephemeral: bool,
}

impl From<StoreError> for Status {
    fn from(error: StoreError) -> Self {
        Self::unavailable(error.to_string())
    }
}

impl Service {
    async fn admit(
        &self,
        call: &Request<()>,
        filter: Option<Filter>,
    ) -> Result<(Viewer, Matcher), Status> {
        let viewer = match &self.access {
            Some(access) => access.viewer(call).await?,
            None => Viewer::admin(),
        };
        let filter = filter.unwrap_or_default();
        viewer.admit(&filter).await?;
        let matcher =
            Matcher::new(filter).map_err(|error| Status::invalid_argument(error.to_string()))?;
        Ok((viewer, matcher))
    }
}

#[tonic::async_trait]
impl Query for Service {
    type SubscribeStream = ReceiverStream<Result<SubscribeResponse, Status>>;

    async fn subscribe(
        &self,
        request: Request<SubscribeRequest>,
    ) -> Result<Response<Self::SubscribeStream>, Status> {
        let (metadata, extensions, SubscribeRequest { feed, filter, follow, cursor, last }) =
            request.into_parts();
        let (viewer, matcher) =
            self.admit(&Request::from_parts(metadata, extensions, ()), filter).await?;
        let feed = match Feed::try_from(feed) {
            Ok(Feed::Unspecified) => Feed::Events,
            Ok(feed) => feed,
            Err(_) => return Err(Status::invalid_argument(format!("there is no feed {feed}"))),
        };
        let hides_storms = feed == Feed::Incidents && !viewer.may_list("").await.unwrap_or(false);
        let matcher = if hides_storms { matcher.without_storms() } else { matcher };
        if last > MAX_LAST {
            return Err(Status::invalid_argument(format!(
                "`last` is {last}; the limit is {MAX_LAST}"
            )));
        }
        let (state, resumed) = (self.state.clone(), !cursor.is_empty());
        let cursor = match resumed {
            true => Cursor::decode(&cursor, feed)?,
            false => Cursor::start(feed, &state.store.read_head().await?),
        };
        let (out, responses) = mpsc::channel(QUEUED_RESPONSES);
        let (matcher, token_checked) = (Arc::new(matcher), Instant::now());
        let mut subscription =
            Subscription { state, viewer, matcher, cursor, out: out.clone(), token_checked };
        let subscribers = self.state.metrics.subscribers.clone();
        tokio::spawn(async move {
            subscribers.inc();
            let result = tokio::select! {
                result = subscription.run(resumed, last as usize, follow) => result,
                () = out.closed() => Ok(()),
            };
            if let Err(status) = result {
                drop(out.send(Err(status)).await);
            }
            subscribers.dec();
        });
        Ok(Response::new(ReceiverStream::new(responses)))
    }

    async fn get_status(
        &self,
        request: Request<GetStatusRequest>,
    ) -> Result<Response<GetStatusResponse>, Status> {
        let (viewer, _) = self.admit(&request.map(drop), None).await?;
        let State { store, cluster, .. } = &*self.state;
        let losses = store.losses().await?;
        let mut status = GetStatusResponse {
            version: env!("CARGO_PKG_VERSION").into(),
            time: Some(Timestamp::now()),
            nodes: coverage(&self.state),
            store: Some(StoreStatus {
                ephemeral: self.ephemeral && !store.is_shared(),
                ..store.status().await?
            }),
            blind_spots: cluster.blind_spots(),
            gaps: losses.gaps,
            open_incidents: store.open_incidents().await?,
            sinks: lock(&self.state.sinks).values().cloned().collect(),
            namespaces: None,
        };
        for node in &mut status.nodes {
            node.lost = losses.by_node.get(&node.node).copied().unwrap_or(0);
        }
        if viewer.may_list("").await? {
            status.namespaces = Some(namespaces::all(cluster));
        } else {
            status.open_incidents = 0;
            let mut visible = BTreeSet::new();
            for incident in
                store.all_incidents(&Filter { open_only: true, ..Default::default() }).await?
            {
                let namespace = incident.subject.unwrap_or_default().namespace;
                if viewer.may_list(&namespace).await? {
                    status.open_incidents += 1;
                    visible.insert(namespace);
                }
            }
            status.namespaces = Some(namespaces::confined(&viewer, visible).await);
        }
        Ok(Response::new(status))
    }

    async fn list_warnings(
        &self,
        request: Request<ListWarningsRequest>,
    ) -> Result<Response<ListWarningsResponse>, Status> {
        let (metadata, extensions, request) = request.into_parts();
        let (viewer, matcher) =
            self.admit(&Request::from_parts(metadata, extensions, ()), request.filter).await?;
        let matching: Vec<_> =
            lock(&self.state.warnings).iter().filter(|w| matcher.warning(w)).cloned().collect();
        let mut warnings = Vec::new();
        for warning in matching {
            let namespace = warning.subject.as_ref().map_or("", |subject| &subject.namespace);
            if warnings.len() < MAX_WARNINGS && viewer.may_list(namespace).await? {
                warnings.push(warning);
            }
        }
        Ok(Response::new(ListWarningsResponse { warnings }))
    }
}

/// Every node with its agent, by name. An agent that is gone is left out once its node is.
pub(crate) fn coverage(state: &State) -> Vec<NodeCoverage> {
    let mut agents = state.agents.all();
    if let Some(nodes) = state.cluster.nodes() {
        agents.retain(|node, agent| agent.connected || nodes.contains(node));
        for node in nodes {
            agents.entry(node.clone()).or_insert(NodeCoverage { node, ..Default::default() });
        }
    }
    let mut coverage: Vec<_> = agents.into_values().collect();
    coverage.sort_by(|a, b| a.node.cmp(&b.node));
    coverage
}
