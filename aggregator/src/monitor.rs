//! The HTTPS listener for Prometheus, for the kubelet's probes, and for teams' tunnels.

use std::{io, sync::Arc, time::Duration};

use axum::{
    Extension, Router,
    body::Bytes,
    extract::{Request, State as Shared},
    http::{
        HeaderMap, StatusCode,
        header::{CONNECTION, CONTENT_TYPE, UPGRADE, WWW_AUTHENTICATE},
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
use probelight_proto::delivery::TUNNEL_PROTOCOL;
use tokio::{
    net::TcpListener,
    sync::{Mutex, mpsc},
    time::{Instant, timeout},
};
use tokio_rustls::server::TlsStream;
use tonic::{
    Code, Status,
    transport::server::{Connected as _, TcpConnectInfo},
};

use crate::{
    access::{Access, Connection},
    gauges,
    state::State,
};

/// However many scrapers there are, the work of a page is done no more often than this.
const PAGE_LIFETIME: Duration = Duration::from_secs(1);
/// Scrapers reconnect by themselves.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(300);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Takes connections to the server for readers.
pub(crate) type Tunnels = mpsc::Sender<io::Result<TlsStream<Connection>>>;

struct Monitor {
    /// Absent unless there are teams.
    tunnels: Option<Tunnels>,
    state: Arc<State>,
    access: Access,
    /// The latest page of metrics, and when it was made.
    page: Mutex<Option<(Instant, Bytes)>>,
}

/// Health depends on neither the API server nor the store: a restart would mend neither.
pub(crate) async fn serve(
    state: Arc<State>,
    access: Access,
    listener: TcpListener,
    tunnels: Option<Tunnels>,
) {
    let monitor =
        Arc::new(Monitor { tunnels, state, access: access.clone(), page: Mutex::default() });
    let router = Router::new()
        .route("/healthz", any("ok\n"))
        .route("/metrics", any(metrics))
        .route("/tunnel", any(tunnel))
        .with_state(monitor)
        .fallback((StatusCode::NOT_FOUND, "try /metrics or /healthz\n"));
    let mut connections = access.tls_incoming(listener);
    while let Some(Ok(connection)) = connections.next().await {
        let peer = connection.connect_info().get_ref().clone();
        let service = TowerToHyperService::new(router.clone().layer(Extension(peer)));
        tokio::spawn(async move {
            let server = auto::Builder::new(TokioExecutor::new());
            let served = server.serve_connection_with_upgrades(TokioIo::new(connection), service);
            drop(timeout(CONNECTION_LIFETIME, served).await);
        });
    }
}

/// The API server's proxy passes an upgraded connection on, but no gRPC, and does not check this
/// server's certificate. So TLS begins again inside, and only there is a token sent.
async fn tunnel(
    Shared(monitor): Shared<Arc<Monitor>>,
    Extension(peer): Extension<TcpConnectInfo>,
    request: Request,
) -> Response {
    let Some(tunnels) = monitor.tunnels.clone() else {
        return (StatusCode::NOT_FOUND, "this aggregator has no teams\n").into_response();
    };
    let headers = [(CONNECTION, "Upgrade"), (UPGRADE, TUNNEL_PROTOCOL)];
    if request.headers().get(UPGRADE).is_none_or(|protocol| protocol != TUNNEL_PROTOCOL) {
        return (StatusCode::UPGRADE_REQUIRED, headers).into_response();
    }
    tokio::spawn(async move {
        if let Ok(upgraded) = hyper::upgrade::on(request).await
            && let Ok(tls) = monitor.access.tls_within(TokioIo::new(upgraded), peer).await
        {
            _ = tunnels.send(Ok(tls)).await;
        }
    });
    (StatusCode::SWITCHING_PROTOCOLS, headers).into_response()
}

/// A scraper with no token gets an error and no page at all. With a page of counts alone its
/// target would be up, and its alerts on incidents would never fire.
async fn metrics(
    Shared(monitor): Shared<Arc<Monitor>>,
    Extension(peer): Extension<TcpConnectInfo>,
    headers: HeaderMap,
) -> Response {
    let peer = peer.remote_addr().map(|address| address.ip());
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
