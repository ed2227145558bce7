//! The HTTPS listener for Prometheus and for the kubelet's probes.

use std::{net::IpAddr, sync::Arc, time::Duration};

use axum::{
    Extension, Router,
    body::Bytes,
    extract::State as Shared,
    http::{
        HeaderMap, StatusCode,
        header::{CONTENT_TYPE, WWW_AUTHENTICATE},
    },
    response::{IntoResponse as _, Response},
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

use tonic::{Code, Status, transport::server::Connected as _};

use crate::{access::Access, gauges, state::State};

/// However many scrapers there are, the work of a page is done no more often than this.
const PAGE_LIFETIME: Duration = Duration::from_secs(1);
/// Scrapers reconnect by themselves.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(300);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

struct Monitor {
    state: Arc<State>,
    access: Access,
    /// The latest page of metrics, and when it was made.
    page: Mutex<Option<(Instant, Bytes)>>,
}

/// Health depends on neither the API server nor the store: a restart would mend neither.
pub(crate) async fn serve(state: Arc<State>, access: Access, listener: TcpListener) {
    let monitor = Arc::new(Monitor { state, access: access.clone(), page: Mutex::default() });
    let router = Router::new()
        .route("/healthz", any("ok\n"))
        .route("/metrics", any(metrics))
        .with_state(monitor)
        .fallback((StatusCode::NOT_FOUND, "try /metrics or /healthz\n"));
    let mut connections = access.tls_incoming(listener);
    while let Some(Ok(connection)) = connections.next().await {
        let peer = connection.connect_info().get_ref().remote_addr().map(|address| address.ip());
        let service = TowerToHyperService::new(router.clone().layer(Extension(peer)));
        tokio::spawn(async move {
            let server = auto::Builder::new(TokioExecutor::new());
            let served = server.serve_connection(TokioIo::new(connection), service);
            drop(timeout(CONNECTION_LIFETIME, served).await);
        });
    }
}

/// A scraper with no token gets an error and no page at all. With a page of counts alone its
/// target would be up, and its alerts on incidents would never fire.
async fn metrics(
    Shared(monitor): Shared<Arc<Monitor>>,
    Extension(peer): Extension<Option<IpAddr>>,
    headers: HeaderMap,
) -> Response {
    if let Err(status) = monitor.access.check_scraper(headers, peer).await {
        return refusal(&status);
    }
    let mut latest = monitor.page.lock().await;
    let page = match &*latest {
        Some((made, page)) if made.elapsed() < PAGE_LIFETIME => page.clone(),
        _ => {
            let page = Bytes::from(gauges::render(&monitor.state).await.unwrap_or_default());
            *latest = Some((Instant::now(), page.clone()));
            page
        }
    };
    ([(CONTENT_TYPE, OPEN_METRICS)], page).into_response()
}

fn refusal(status: &Status) -> Response {
    let why = format!("{}\n", status.message());
    match status.code() {
        Code::Unauthenticated | Code::InvalidArgument => {
            (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], why).into_response()
        }
        Code::PermissionDenied => (StatusCode::FORBIDDEN, why).into_response(),
        Code::ResourceExhausted => (StatusCode::TOO_MANY_REQUESTS, why).into_response(),
        _ => (StatusCode::SERVICE_UNAVAILABLE, why).into_response(),
    }
}
