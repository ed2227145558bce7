//! What the API server fetches from a kubelet: logs and metrics.

use std::time::Duration;

use futures::{AsyncBufRead, AsyncReadExt as _};
use hyper::Request;
use k8s_openapi::api::core::v1 as core;
use kube::{Api, api::LogParams};
use probelight_proto::{Timestamp, v1::Pod};

use super::{ApiError, Cluster};

/// The API server waits half a minute for a node that does not answer.
const TIMEOUT: Duration = Duration::from_secs(4);
const MAX_BYTES: u64 = 32 << 20;

impl Cluster {
    pub async fn log(&self, pod: &Pod, parameters: &LogParams) -> Result<String, ApiError> {
        let open = |client| async move {
            Api::<core::Pod>::namespaced(client, &pod.namespace)
                .log_stream(&pod.name, parameters)
                .await
        };
        read(self.ask(open)).await
    }

    /// The counters of every container on a node, in Prometheus' format.
    pub async fn container_metrics(&self, node: &str) -> Result<String, ApiError> {
        let open = |client: kube::Client| async move {
            let request = Request::get(format!("/api/v1/nodes/{node}/proxy/metrics/cadvisor"));
            client.request_stream(request.body(Vec::new()).map_err(kube::Error::HttpError)?).await
        };
        read(self.ask(open)).await
    }
}

async fn read(
    opening: impl Future<Output = Result<impl AsyncBufRead, ApiError>>,
) -> Result<String, ApiError> {
    let mut bytes = Vec::new();
    let fetch = async {
        let stream = std::pin::pin!(opening.await?);
        stream
            .take(MAX_BYTES)
            .read_to_end(&mut bytes)
            .await
            .map_err(|error| ApiError::Other(error.to_string()))
    };
    tokio::time::timeout(TIMEOUT, fetch)
        .await
        .map_err(|late| ApiError::Other(late.to_string()))??;
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// The lines of a log that was read with `timestamps`.
pub fn timed_lines(log: &str) -> impl Iterator<Item = (Timestamp, &str)> {
    let parts = log.lines().filter_map(|line| line.split_once(' '));
    parts.filter_map(|(time, line)| Some((time.parse().ok()?, line)))
}
