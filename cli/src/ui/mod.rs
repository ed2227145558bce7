//! `probelight ui`: a live page on loopback. It is rendered here, so the browser only shows it.

mod access;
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
    sync::Arc,
};

use anyhow::{Context, Result};
use axum::{Router, http::header::CONTENT_TYPE, middleware::from_fn_with_state, routing::get};
use tokio::net::TcpListener;
use tower::limit::GlobalConcurrencyLimitLayer;

use self::access::Access;
use crate::{Outcome, args::Ui, session::Session};

const MAX_REQUESTS: usize = 64;

pub async fn run(session: Session, args: Ui) -> Result<Outcome> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, args.port)).await;
    let listener = listener.with_context(|| format!("cannot listen on 127.0.0.1:{}", args.port))?;
    let access = Access::new(listener.local_addr()?)?;
    session.output.print(&format!("{}\n", access.url))?;
    session.output.note("The page is served to whoever has this address, until you press Ctrl-C.");
    if !args.no_open && io::stdout().is_terminal() {
        // The address is printed too, so it does no harm if this fails.
        drop(access.open_browser());
    }
    let style = [probelight_report::html::STYLE, include_str!("page.css")].concat();
    let script = concat!(include_str!("place.js"), include_str!("page.js"));
    let router = Router::new()
        .route("/{token}/style.css", get(([(CONTENT_TYPE, "text/css")], style)))
        .route("/{token}/page.js", get(([(CONTENT_TYPE, "text/javascript")], script)))
        .fallback(get(router::render))
        .layer(GlobalConcurrencyLimitLayer::new(MAX_REQUESTS))
        .layer(from_fn_with_state(Arc::new(access), access::guard));
    axum::serve(listener, router.with_state(Arc::new(session))).await?;
    Ok(Outcome::Done)
}
