//! The Kubernetes API, as the kubeconfig gives it.

use std::time::Duration;

use anyhow::{Result, anyhow};
use kube::{
    Client, Config,
    api::ListParams,
    config::{KubeConfigOptions, Kubeconfig},
    core::Request,
};
use serde_json::Value;

use crate::{args::Connection, output::HINT};

/// How long one request may take.
const TIMEOUT: Duration = Duration::from_secs(30);

/// The hint for an API server that does not answer.
pub const WHILE_AWAY: &str = "while it is away, use --server, or run `probelight-agent export` on a \
                              node and read that with --from";

#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    url: String,
}

/// Why a request to the API server failed.
#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    Other(String),
}

impl Cluster {
    pub async fn new(connection: &Connection) -> Result<Self> {
        let options =
            KubeConfigOptions { context: connection.context.clone(), ..Default::default() };
        let file =
            connection.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
        let named = connection.kubeconfig.is_some()
            || connection.context.is_some()
            || std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty());
        let config = match file {
            Ok(file) => Config::from_custom_kubeconfig(file, &options).await,
            Err(error) if named => Err(error),
            Err(error) => Config::incluster().map_err(|_| error),
        };
        let mut config = config.map_err(|error| {
            anyhow!(
                "cannot load the kubeconfig: {error}{HINT}choose a cluster with --kubeconfig and \
                 --context, or read an export with --from FILE"
            )
        })?;
        config.connect_timeout = Some(Duration::from_secs(10));
        // Its retries would hide the API server's answer until `TIMEOUT`.
        config.default_retry = false;
        let mut url: String = config.cluster_url.to_string().trim_end_matches('/').into();
        // Its host alone, since a proxy's URL may hold a password.
        if let Some(proxy) = config.proxy_url.as_ref().and_then(|it| it.host()) {
            url += &format!(" through the proxy {proxy}");
        }
        let client = Client::try_from(config).map_err(|error| {
            anyhow!("cannot use the kubeconfig's credentials or proxy: {error}")
        })?;
        Ok(Self { client, url })
    }

    /// Lists objects, and hands over each page.
    pub async fn list(
        &self,
        path: &str,
        mut parameters: ListParams,
        mut take: impl FnMut(Value),
    ) -> Result<(), ApiError> {
        loop {
            let request = Request::new(path).list(&parameters);
            let request = request.map_err(|error| ApiError::Other(error.to_string()))?;
            let page: Value = self.ask(self.client.request(request)).await?;
            let next = page["metadata"]["continue"].as_str().filter(|token| !token.is_empty());
            parameters.continue_token = next.map(String::from);
            take(page);
            if parameters.continue_token.is_none() {
                return Ok(());
            }
        }
    }

    /// Awaits a request for a bounded time, and puts its failure in plain words.
    pub async fn ask<T>(
        &self,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, ApiError> {
        let url = &self.url;
        let unreachable =
            |why: String| ApiError::Other(format!("cannot reach the API server at {url}: {why}"));
        match tokio::time::timeout(TIMEOUT, request).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(kube::Error::Api(status))) => Err(match status.code {
                401 => ApiError::Other(format!("{url} refused your credentials; log in again")),
                403 => ApiError::Forbidden(status.message),
                _ => ApiError::Other(status.message),
            }),
            Ok(Err(kube::Error::UpgradeConnection(
                kube::client::UpgradeConnectionError::ProtocolSwitch(code),
            ))) => Err(match code.as_u16() {
                403 => ApiError::Forbidden(code.to_string()),
                _ => ApiError::Other(format!("the API server answered {code}")),
            }),
            Ok(Err(kube::Error::Auth(error))) => {
                Err(ApiError::Other(format!("cannot get credentials for {url}: {error}")))
            }
            Ok(Err(error)) => Err(unreachable(probelight_facts::root_cause(&error))),
            Err(_) => Err(unreachable(format!("no answer in {} s", TIMEOUT.as_secs()))),
        }
    }
}
