//! The HTTPS listener for Prometheus and for the kubelet's probes.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::StreamExt as _;
use http::{Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::Full;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use tokio::{
    net::TcpListener,
    sync::Mutex,
    time::{Instant, timeout},
};

use crate::{Hub, access::Access, metrics};

/// Anyone may ask for metrics, so the work of a page is done no more often than this.
const PAGE_LIFETIME: Duration = Duration::from_secs(1);
/// Scrapers reconnect by themselves.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(300);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

struct Monitor {
    hub: Arc<Hub>,
    page: Mutex<Option<(Instant, Bytes)>>,
}

pub(crate) async fn serve(hub: Arc<Hub>, access: Access, listener: TcpListener) {
    let monitor = Arc::new(Monitor { hub, page: Mutex::default() });
    let mut connections = access.tls_incoming(listener);
    while let Some(connection) = connections.next().await {
        let (Ok(connection), monitor) = (connection, monitor.clone()) else { continue };
        tokio::spawn(async move {
            let service = hyper::service::service_fn(move |request: http::Request<_>| {
                let monitor = monitor.clone();
                async move { Ok::<_, Infallible>(monitor.respond(request.uri().path()).await) }
            });
            let server = auto::Builder::new(TokioExecutor::new());
            let served = server.serve_connection(TokioIo::new(connection), service);
            drop(timeout(CONNECTION_LIFETIME, served).await);
        });
    }
}

impl Monitor {
    /// Health depends on neither the API server nor the store: a restart would mend neither.
    async fn respond(&self, path: &str) -> Response<Full<Bytes>> {
        let (status, content_type, body) = match path {
            "/healthz" => (StatusCode::OK, "text/plain", "ok\n".into()),
            "/metrics" => (StatusCode::OK, OPEN_METRICS, self.page().await),
            _ => (StatusCode::NOT_FOUND, "text/plain", "try /metrics or /healthz\n".into()),
        };
        let response = Response::builder().status(status).header(CONTENT_TYPE, content_type);
        response.body(Full::new(body)).unwrap_or_default()
    }

    async fn page(&self) -> Bytes {
        let mut cached = self.page.lock().await;
        if let Some((_, page)) = cached.as_ref().filter(|(made, _)| made.elapsed() < PAGE_LIFETIME)
        {
            return page.clone();
        }
        let page = Bytes::from(metrics::render(&self.hub).await.unwrap_or_default());
        cached.insert((Instant::now(), page)).1.clone()
    }
}
