//! `probelight ui`: a live page on loopback. It is rendered here, so the browser only shows it.

mod pages;

use std::{
    convert::Infallible,
    io::{self, IsTerminal},
    net::Ipv4Addr,
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result};
use futures::StreamExt;
use http_body_util::Full;
use hyper::{
    Method, Request, Response, StatusCode,
    body::{Bytes, Incoming},
    header::{self, HeaderValue},
    http::uri::Authority,
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;

use crate::{Outcome, args::Ui, session::Session};

const MOST_CONNECTIONS: usize = 64;
const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; \
                      img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const TEXT: &str = "text/plain; charset=utf-8";

pub async fn run(session: &Session, args: Ui) -> Result<Outcome> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, args.port)).await;
    let listener = listener.with_context(|| format!("cannot listen on 127.0.0.1:{}", args.port))?;
    let url = format!("http://{}/", listener.local_addr()?);
    session.output.print(&format!("{url}\n"))?;
    session.output.note("The page is served until you press Ctrl-C.");
    if !args.no_open && io::stdout().is_terminal() {
        open_browser(url);
    }
    let accept = |listener: TcpListener| async { Some((listener.accept().await, listener)) };
    let serve = |accepted: io::Result<_>| async {
        let Ok((stream, _)) = accepted else {
            return tokio::time::sleep(Duration::from_secs(1)).await;
        };
        let service =
            service_fn(|request| async { Ok::<_, Infallible>(respond(session, request).await) });
        // A browser that goes away in mid-request is no news.
        _ = http1::Builder::new()
            .timer(TokioTimer::new())
            .serve_connection(TokioIo::new(stream), service)
            .await;
    };
    futures::stream::unfold(listener, accept).for_each_concurrent(MOST_CONNECTIONS, serve).await;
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
fn is_for_loopback(request: &Request<Incoming>) -> bool {
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
    let authority = host.and_then(|host| host.parse::<Authority>().ok());
    authority.is_some_and(|it| matches!(it.host(), "127.0.0.1" | "localhost" | "[::1]"))
}

async fn respond(session: &Session, request: Request<Incoming>) -> Response<Full<Bytes>> {
    let (status, kind, body) = match request.uri().path() {
        _ if !is_for_loopback(&request) => {
            (StatusCode::FORBIDDEN, TEXT, "Use 127.0.0.1 or localhost.\n".into())
        }
        _ if !matches!(*request.method(), Method::GET | Method::HEAD) => {
            (StatusCode::METHOD_NOT_ALLOWED, TEXT, "The page only reads.\n".into())
        }
        "/style.css" => {
            let style = [probelight_report::html::STYLE, include_str!("page.css")].concat();
            (StatusCode::OK, "text/css", style)
        }
        "/page.js" => (StatusCode::OK, "text/javascript", include_str!("page.js").into()),
        path => {
            let (status, page) =
                pages::render(session, path, request.uri().query().unwrap_or_default()).await;
            (status, "text/html; charset=utf-8", page)
        }
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
