//! The Kubernetes API, reached as kubectl would reach it.

mod credentials;
mod kubeconfig;
mod kubelet;
mod plugin;
mod proxy;
mod retry;

use std::{sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use hyper::{Request, header::RETRY_AFTER};
use kube::{
    Client,
    api::ListParams,
    client::{Body, UpgradeConnectionError},
    core::Status,
};
use probelight_report::words;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::kubelet::timed_lines;
use self::{credentials::Credentials, retry::Retries};
use crate::{args::Connection, output::HINT};

/// How long one request may take.
const TIMEOUT: Duration = Duration::from_secs(30);
/// A proxy's error may be a whole page.
const MAX_ERROR_CHARS: usize = 500;

/// The hint for an API server that does not answer.
pub const WHILE_AWAY: &str = "while it is away, use --server, or run `probelight-agent export` on a \
                              node and read that with --from";

/// Clones share their credentials, so a command makes only one.
#[derive(Clone)]
pub struct Cluster {
    credentials: Arc<Credentials>,
    context_namespace: String,
    url: String,
}

/// Why a request to the API server failed.
#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Other(String),
}

impl Cluster {
    /// Runs the kubeconfig's credential plugin, if it has one. That may wait for a person to log in.
    pub async fn new(connection: &Connection) -> Result<Self> {
        let loaded = kubeconfig::load(connection).map_err(|error| {
            anyhow!(
                "cannot load the kubeconfig: {error:#}{HINT}choose a cluster with --kubeconfig and \
                 --context, or read an export with --from FILE"
            )
        })?;
        let config = &loaded.config;
        let context_namespace = config.default_namespace.clone();
        let mut url: String = config.cluster_url.to_string().trim_end_matches('/').into();
        // Its host alone, since a proxy's URL may hold a password.
        if let Some(proxy) = config.proxy_url.as_ref().and_then(|proxy| proxy.host()) {
            url += &format!(" through the proxy {proxy}");
        }
        Ok(Self { credentials: Credentials::new(loaded).await?.into(), context_namespace, url })
    }

    /// The namespace of the kubeconfig's context.
    pub fn context_namespace(&self) -> &str {
        &self.context_namespace
    }

    /// Lists objects, and hands over each page.
    pub async fn list(
        &self,
        path: &str,
        mut parameters: ListParams,
        mut take: impl FnMut(Value),
    ) -> Result<(), ApiError> {
        loop {
            let request = kube::core::Request::new(path).list(&parameters);
            let request = request.map_err(|error| ApiError::Other(error.to_string()))?;
            let page: Value = self.get(&request.uri().to_string()).await?;
            if page.get("items").is_none() {
                return Err(ApiError::Other(format!("{} answered {path} with no list", self.url)));
            }
            let next = page["metadata"]["continue"].as_str().filter(|token| !token.is_empty());
            parameters.continue_token = next.map(String::from);
            take(page);
            if parameters.continue_token.is_none() {
                return Ok(());
            }
        }
    }

    /// Lists the objects of one kind in a namespace, and passes over any that cannot be read.
    pub async fn list_in<K>(&self, namespace: &str, labels: &str) -> Result<Vec<K>, ApiError>
    where
        K: kube::Resource<DynamicType = ()> + DeserializeOwned,
    {
        let label_selector = Some(labels.into()).filter(|_| !labels.is_empty());
        self.select_in(namespace, ListParams { label_selector, ..Default::default() }).await
    }

    /// The same, by any selectors.
    pub async fn select_in<K>(
        &self,
        namespace: &str,
        parameters: ListParams,
    ) -> Result<Vec<K>, ApiError>
    where
        K: kube::Resource<DynamicType = ()> + DeserializeOwned,
    {
        let (path, mut all) =
            (K::url_path(&(), Some(namespace).filter(|it| !it.is_empty())), Vec::new());
        let take = |mut page: Value| {
            let items = page["items"].as_array_mut().map(std::mem::take).unwrap_or_default();
            all.extend(items.into_iter().filter_map(|item| serde_json::from_value(item).ok()));
        };
        self.list(&path, parameters.limit(500), take).await?;
        Ok(all)
    }

    /// Reads an object or one page of a list. A busy API server is asked again for a few seconds.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ApiError> {
        let mut retries = Retries::default();
        loop {
            let error = match self.try_ask(|client| get_once(client, path)).await? {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            match retries.wait_after(&error) {
                Some(wait) => tokio::time::sleep(wait).await,
                None => return Err(self.in_plain_words(error)),
            }
        }
    }

    /// Makes a request that the API server passes on to a kubelet, and so is not worth repeating.
    pub async fn ask<T, F>(&self, request: impl Fn(Client) -> F) -> Result<T, ApiError>
    where
        F: Future<Output = kube::Result<T>>,
    {
        self.try_ask(request).await?.map_err(|error| self.in_plain_words(error))
    }

    /// Makes a request within `TIMEOUT`, and once more if its credentials have to be renewed.
    async fn try_ask<T, F>(
        &self,
        request: impl Fn(Client) -> F,
    ) -> Result<kube::Result<T>, ApiError>
    where
        F: Future<Output = kube::Result<T>>,
    {
        let mut may_renew = true;
        loop {
            let login = self.credentials.current().await;
            let login = login.map_err(|error| ApiError::Other(format!("{error:#}")))?;
            let answer = tokio::time::timeout(TIMEOUT, request(login.client())).await;
            let answer = answer
                .map_err(|_| self.unreachable(&format!("no answer in {} s", TIMEOUT.as_secs())))?;
            match &answer {
                Err(kube::Error::Api(status)) if status.code == 401 => {
                    if login.note_refused() && std::mem::take(&mut may_renew) {
                        continue;
                    }
                }
                Ok(_) | Err(kube::Error::Api(_)) => login.note_accepted(),
                Err(_) => {}
            }
            return Ok(answer);
        }
    }

    fn unreachable(&self, why: &str) -> ApiError {
        ApiError::Other(format!("cannot reach the API server at {}: {why}", self.url))
    }

    fn in_plain_words(&self, error: kube::Error) -> ApiError {
        let url = &self.url;
        match error {
            kube::Error::Api(status) => match status.code {
                401 => {
                    let remedy = self.credentials.remedy();
                    ApiError::Other(format!("{url} refused your credentials; {remedy}"))
                }
                403 => ApiError::Forbidden(status.message),
                404 => ApiError::NotFound(status.message),
                code => {
                    let said = words::shorten(&status.message, MAX_ERROR_CHARS);
                    ApiError::Other(format!("the API server answered {code}: {said}"))
                }
            },
            kube::Error::UpgradeConnection(UpgradeConnectionError::ProtocolSwitch(code)) => {
                ApiError::Other(format!("the API server answered {code}"))
            }
            kube::Error::Auth(error) => {
                ApiError::Other(format!("cannot get credentials for {url}: {error}"))
            }
            kube::Error::SerdeError(error) => {
                ApiError::Other(format!("cannot read the answer of {url}: {error}"))
            }
            error => self.unreachable(&probelight_facts::root_cause(&error)),
        }
    }
}

/// As `Client::request`, which drops `Retry-After`. Priority and fairness tells the wait only there.
async fn get_once<T: DeserializeOwned>(client: Client, path: &str) -> kube::Result<T> {
    let request = Request::get(path).body(Body::empty()).map_err(kube::Error::HttpError)?;
    let (head, body) = client.send(request).await?.into_parts();
    let body = body.collect_bytes().await?;
    if head.status.is_success() {
        return serde_json::from_slice(&body).map_err(kube::Error::SerdeError);
    }
    let mut status: Status = serde_json::from_slice(&body)
        .unwrap_or_else(|_| Status::failure(String::from_utf8_lossy(&body).trim(), ""));
    status.code = head.status.as_u16();
    let header = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok());
    if let Some(seconds) = header.and_then(|seconds| seconds.parse().ok()) {
        status.details = Some(retry::after(seconds));
    }
    Err(kube::Error::Api(status.boxed()))
}
