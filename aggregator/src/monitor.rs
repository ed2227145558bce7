//! The HTTPS listener for Prometheus and for the kubelet's probes.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    body::Bytes,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::any,
};
use futures::StreamExt as _;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
    service::TowerToHyperService,
};
use tokio::{
    net::TcpListener,
    sync::Mutex,
    time::{Instant, timeout},
};

use crate::{access::Access, gauges, state::State};

/// Anyone may ask for metrics, so the work of a page is done no more often than this.
const PAGE_LIFETIME: Duration = Duration::from_secs(1);
/// Scrapers reconnect by themselves.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(300);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Health depends on neither the API server nor the store: a restart would mend neither.
pub(crate) async fn serve(state: Arc<State>, access: Access, listener: TcpListener) {
    let cached = Arc::new(Mutex::new(None::<(Instant, Bytes)>));
    let metrics = move || async move {
        let mut cached = cached.lock().await;
        if cached.as_ref().is_none_or(|(made, _)| made.elapsed() >= PAGE_LIFETIME) {
            let page = gauges::render(&state).await.unwrap_or_default();
            *cached = Some((Instant::now(), page.into()));
        }
        ([(CONTENT_TYPE, OPEN_METRICS)], cached.clone().unzip().1.unwrap_or_default())
    };
    let router = Router::new()
        .route("/healthz", any("ok\n"))
        .route("/metrics", any(metrics))
        .fallback((StatusCode::NOT_FOUND, "try /metrics or /healthz\n"));
    let mut connections = access.tls_incoming(listener);
    while let Some(Ok(connection)) = connections.next().await {
        let service = TowerToHyperService::new(router.clone());
        tokio::spawn(async move {
            let server = auto::Builder::new(TokioExecutor::new());
            let served = server.serve_connection(TokioIo::new(connection), service);
            drop(timeout(CONNECTION_LIFETIME, served).await);
        });
    }
}
