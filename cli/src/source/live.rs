//! Calls to an aggregator, carried on through lost connections.

use std::time::Duration;

use anyhow::{Result, anyhow};
use backon::{BackoffBuilder as _, ExponentialBuilder};
use probelight_proto::v1::{query_client::QueryClient, subscribe_response::Item, *};
use tokio::sync::Mutex;
use tonic::{Code, Request, Status, transport::Channel};

use super::{
    link::Link,
    network::Network,
    port_forward::{NotAllowed, PortForward},
    team::Teams,
};
use crate::{
    args::Connection,
    cluster::Cluster,
    output::{HINT, Output, without_hints},
};

/// How often in a row a command that does not follow tries again.
const RETRIES: usize = 3;
/// Jitter adds up to as much again.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_millis(1_500))
    .with_jitter()
    .without_max_times();
/// The status of 5,000 nodes is the largest message.
pub(super) const MAX_MESSAGE_BYTES: usize = 64 << 20;

enum Route {
    PortForward(PortForward),
    Teams(Teams),
    Network(Box<Network>),
}

pub struct Live {
    route: Route,
    link: Mutex<Option<Link>>,
    output: Output,
    /// Why a follower was last said to be cut off.
    told: Mutex<String>,
}

/// The aggregator says that this reader may not see what it asked for.
#[derive(Debug, thiserror::Error)]
#[error("the aggregator refused: {0}")]
pub(super) struct Denied(String);

enum Failure {
    /// Another connection may do better.
    Passing(anyhow::Error),
    Final(anyhow::Error),
}

impl Live {
    pub async fn connect(connection: &Connection, output: Output) -> Result<Self> {
        match &connection.server {
            Some(server) => {
                Self::by(Route::Network(Network::new(server, connection).await?.into()), output)
                    .await
            }
            None => Self::through(Cluster::new(connection).await?, connection, output).await,
        }
    }

    pub async fn through(
        cluster: Cluster,
        connection: &Connection,
        output: Output,
    ) -> Result<Self> {
        let route = PortForward::new(cluster, connection).await?;
        match Self::by(Route::PortForward(route.clone()), output).await {
            Err(error) if error.is::<NotAllowed>() => {
                let teams = Teams::of_user(route.cluster, route.namespace).await.ok_or(error)?;
                Self::by(Route::Teams(teams), output).await
            }
            connected => connected,
        }
    }

    async fn by(route: Route, output: Output) -> Result<Self> {
        let live = Self { route, link: Mutex::new(None), output, told: Mutex::default() };
        live.link().await?;
        Ok(live)
    }

    /// The API server that the aggregator is reached through. `--server` has none.
    pub fn cluster(&self) -> Option<&Cluster> {
        match &self.route {
            Route::PortForward(route) => Some(&route.cluster),
            Route::Teams(route) => Some(&route.cluster),
            Route::Network(_) => None,
        }
    }

    async fn link(&self) -> Result<Link> {
        let mut link = self.link.lock().await;
        if let Some(link) = link.as_ref().filter(|link| link.is_fresh()) {
            return Ok(link.clone());
        }
        let new = match &self.route {
            Route::PortForward(route) => route.connect().await?,
            Route::Teams(route) => route.connect().await?,
            Route::Network(route) => route.connect().await?,
        };
        Ok(link.insert(new).clone())
    }

    async fn prepare<T>(&self, message: T) -> Result<(Channel, Request<T>), Failure> {
        let Link { channel, tokens, .. } = self.link().await.map_err(Failure::Passing)?;
        let mut request = Request::new(message);
        for (name, token) in tokens {
            request.metadata_mut().append(name, token);
        }
        Ok((channel, request))
    }

    /// Returns once it is time to try again, or with the error that ends the command.
    async fn recover(&self, failure: Failure, tries: &mut usize, follow: bool) -> Result<()> {
        *self.link.lock().await = None;
        match failure {
            Failure::Passing(error) if follow => {
                let why = without_hints(&error);
                let told = std::mem::replace(&mut *self.told.lock().await, why.clone());
                if told != why || *tries == 0 {
                    self.output.warn(&format!("{why}; will resume where it left off"));
                }
            }
            Failure::Passing(_) if *tries < RETRIES => {}
            Failure::Passing(error) | Failure::Final(error) => return Err(error),
        }
        tokio::time::sleep(BACKOFF.build().nth(*tries).unwrap_or_default()).await;
        *tries += 1;
        Ok(())
    }

    pub async fn stream(
        &self,
        mut request: SubscribeRequest,
        mut take: impl FnMut(Item) -> Result<()> + Send,
    ) -> Result<()> {
        let mut tries = 0;
        while let Err(failure) = self.subscribe(&mut request, &mut tries, &mut take).await {
            self.recover(failure, &mut tries, request.follow).await?;
        }
        Ok(())
    }

    /// One connection's worth of a stream. Leaves the cursor to resume from in `request`.
    async fn subscribe(
        &self,
        request: &mut SubscribeRequest,
        tries: &mut usize,
        take: &mut impl FnMut(Item) -> Result<()>,
    ) -> Result<(), Failure> {
        let (channel, call) = self.prepare(request.clone()).await?;
        let mut responses = client(channel).subscribe(call).await?.into_inner();
        loop {
            let response = match responses.message().await {
                Ok(Some(response)) => response,
                Ok(None) => return Err(Failure::Passing(anyhow!("the aggregator went away"))),
                // The token may have been renewed; if not, the next call is refused for good.
                Err(status) if status.code() == Code::Unauthenticated => {
                    return Err(Failure::Passing(anyhow!("{}", status.message())));
                }
                Err(status) => return Err(status.into()),
            };
            if std::mem::take(tries) > 0 && request.follow {
                self.output.note("resumed");
            }
            if !response.cursor.is_empty() {
                request.cursor = response.cursor;
            }
            let Some(item) = response.item else { continue };
            let done = matches!(item, Item::CaughtUp(_)) && !request.follow;
            take(item).map_err(Failure::Final)?;
            if done {
                return Ok(());
            }
        }
    }

    /// Makes a call with one answer, again if a connection is lost.
    pub(super) async fn call<M: Clone, T, F>(
        &self,
        message: M,
        ask: impl Fn(Channel, Request<M>) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let mut tries = 0;
        loop {
            let failure = match self.prepare(message.clone()).await {
                Ok((channel, request)) => match ask(channel, request).await {
                    Ok(answer) => return Ok(answer),
                    Err(status) => status.into(),
                },
                Err(failure) => failure,
            };
            self.recover(failure, &mut tries, false).await?;
        }
    }

    pub async fn status(&self) -> Result<GetStatusResponse> {
        let ask = |channel, request| async { client(channel).get_status(request).await };
        Ok(self.call(GetStatusRequest::default(), ask).await?.into_inner())
    }

    pub async fn warnings(&self, filter: Filter) -> Result<Vec<Warning>> {
        let ask = |channel, request| async { client(channel).list_warnings(request).await };
        Ok(self
            .call(ListWarningsRequest { filter: Some(filter) }, ask)
            .await?
            .into_inner()
            .warnings)
    }
}

fn client(channel: Channel) -> QueryClient<Channel> {
    QueryClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        let said = status.message();
        match (std::error::Error::source(&status), status.code()) {
            (Some(transport), _) => Self::Passing(anyhow!(
                "lost the connection to the aggregator: {}",
                probelight_facts::root_cause(transport)
            )),
            (_, Code::Unauthenticated) => Self::Final(anyhow!(
                "the aggregator refused the token: {said}{HINT}make one with `kubectl create token \
                 SERVICE-ACCOUNT --audience probelight`"
            )),
            (_, Code::PermissionDenied) => Self::Final(Denied(said.into()).into()),
            (_, Code::Unimplemented) => Self::Final(anyhow!(
                "the server lacks this call: it is an older probelight, or not probelight"
            )),
            (_, Code::Unavailable | Code::Unknown | Code::Internal | Code::Cancelled)
            | (_, Code::Aborted | Code::DeadlineExceeded | Code::ResourceExhausted) => {
                Self::Passing(anyhow!("the aggregator cannot answer: {said}"))
            }
            _ => Self::Final(anyhow!("the aggregator refused: {said}")),
        }
    }
}
