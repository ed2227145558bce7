//! Keeps the page from other users of the machine, and from other sites in the browser.
//!
//! Every address begins with a random token, and every link is relative. A cookie would not do, since
//! a browser sends it to every port of 127.0.0.1, and so to any other user's server.

use std::{
    io::Write as _,
    net::SocketAddr,
    process::{Command, Stdio},
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::{Result, anyhow};
use axum::{
    extract::{Request, State},
    http::{
        StatusCode,
        header::{
            CACHE_CONTROL, CONTENT_SECURITY_POLICY, HOST, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
        },
        uri::Authority,
    },
    middleware::Next,
    response::IntoResponse,
};
use maud::{DOCTYPE, html};
use ring::rand::{SecureRandom as _, SystemRandom};
use subtle::ConstantTimeEq as _;
use tempfile::TempPath;

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; \
                      img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub struct Access {
    token: String,
    pub url: String,
    /// The file that leads a browser to `url`, until one has arrived.
    launcher: Mutex<Option<TempPath>>,
}

impl Access {
    pub fn new(address: SocketAddr) -> Result<Self> {
        let mut random = [0; 16];
        SystemRandom::new().fill(&mut random).map_err(|_| anyhow!("cannot make a random token"))?;
        let token = format!("{:032x}", u128::from_be_bytes(random));
        Ok(Self { url: format!("http://{address}/{token}/"), token, launcher: Mutex::default() })
    }

    /// Any user can read a command line, so the browser gets a file that only this user can read.
    pub fn open_browser(&self) -> Result<()> {
        let mut file = tempfile::Builder::new().prefix("probelight-").suffix(".html").tempfile()?;
        let redirect = html! {
            (DOCTYPE)
            meta http-equiv="refresh" content=(format!("0;url={}", self.url));
            a href=(self.url) { "Open probelight" }
        };
        file.write_all(redirect.into_string().as_bytes())?;
        let opener = match std::env::consts::OS {
            "macos" => "open",
            "windows" => "explorer",
            _ => "xdg-open",
        };
        let mut command = Command::new(opener);
        command.arg(file.path()).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        let mut child = command.spawn()?;
        self.keep_launcher(Some(file.into_temp_path()));
        std::thread::spawn(move || child.wait());
        Ok(())
    }

    fn keep_launcher(&self, launcher: Option<TempPath>) {
        *self.launcher.lock().unwrap_or_else(PoisonError::into_inner) = launcher;
    }

    fn admits(&self, path: &str) -> bool {
        split(path).is_some_and(|(token, _)| token.as_bytes().ct_eq(self.token.as_bytes()).into())
    }
}

/// `/TOKEN/top` as `TOKEN` and `/top`.
pub fn split(path: &str) -> Option<(&str, &str)> {
    let path = path.strip_prefix('/')?;
    Some(path.split_at(path.find('/')?))
}

pub async fn guard(
    State(access): State<Arc<Access>>,
    request: Request,
    next: Next,
) -> impl IntoResponse {
    let host =
        request.headers().get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    // A site can point its own name at 127.0.0.1.
    let is_loopback =
        matches!(host.as_ref().map(Authority::host), Some("127.0.0.1" | "localhost" | "[::1]"));
    let refuse = |why: &'static str| (StatusCode::FORBIDDEN, why).into_response();
    let response = if !is_loopback {
        refuse("Use 127.0.0.1 or localhost.\n")
    } else if !access.admits(request.uri().path()) {
        refuse("Open the whole address that `probelight ui` printed.\n")
    } else {
        access.keep_launcher(None);
        next.run(request).await
    };
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
        (REFERRER_POLICY, "no-referrer"),
    ];
    (headers, response)
}
