//! `probelight ui`: a live page on loopback. It is rendered here, so the browser only shows it.

mod agents;
mod frame;
mod incident;
mod list;
mod parts;
mod router;
mod views;

use std::{
    io::{self, IsTerminal},
    net::Ipv4Addr,
    process::{Command, Stdio},
    sync::Arc,
};

use anyhow::{Context, Result};
use axum::{
    Router,
    extract::Request,
    http::{
        StatusCode,
        header::{
            CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, HOST, X_CONTENT_TYPE_OPTIONS,
        },
        uri::Authority,
    },
    middleware::{Next, from_fn},
    response::IntoResponse,
    routing::get,
};
use tokio::net::TcpListener;
use tower::limit::GlobalConcurrencyLimitLayer;

use crate::{Outcome, args::Ui, session::Session};

const MAX_REQUESTS: usize = 64;
const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; \
                      img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub async fn run(session: Session, args: Ui) -> Result<Outcome> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, args.port)).await;
    let listener = listener.with_context(|| format!("cannot listen on 127.0.0.1:{}", args.port))?;
    let url = format!("http://{}/", listener.local_addr()?);
    session.output.print(&format!("{url}\n"))?;
    session.output.note("The page is served until you press Ctrl-C.");
    if !args.no_open && io::stdout().is_terminal() {
        open_browser(url);
    }
    let style = [probelight_report::html::STYLE, include_str!("page.css")].concat();
    let router = Router::new()
        .route("/style.css", get(([(CONTENT_TYPE, "text/css")], style)))
        .route("/page.js", get(([(CONTENT_TYPE, "text/javascript")], include_str!("page.js"))))
        .fallback(get(router::render))
        .layer(from_fn(guard))
        .layer(GlobalConcurrencyLimitLayer::new(MAX_REQUESTS));
    axum::serve(listener, router.with_state(Arc::new(session))).await?;
    Ok(Outcome::Done)
}

/// The address is printed too, so it does no harm if this fails.
fn open_browser(url: String) {
    let opener = match std::env::consts::OS {
        "macos" => "open",
        "windows" => "explorer",
        _ => "xdg-open",
    };
    let mut command = Command::new(opener);
    command.arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    std::thread::spawn(move || command.status());
}

/// A site that points its own name at 127.0.0.1 must not get to read the cluster's logs.
async fn guard(request: Request, next: Next) -> impl IntoResponse {
    let host =
        request.headers().get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let response = match host.as_ref().map(Authority::host) {
        Some("127.0.0.1" | "localhost" | "[::1]") => next.run(request).await,
        _ => (StatusCode::FORBIDDEN, "Use 127.0.0.1 or localhost.\n").into_response(),
    };
    let policy = (CONTENT_SECURITY_POLICY, POLICY);
    ([policy, (X_CONTENT_TYPE_OPTIONS, "nosniff"), (CACHE_CONTROL, "no-store")], response)
}
