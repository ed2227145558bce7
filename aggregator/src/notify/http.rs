//! Sinks that are reached by HTTP: a webhook in our JSON or in Slack's, or an OTLP collector.

use std::{
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration as StdDuration,
};

use anyhow::{Context as _, Result, anyhow, ensure};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use probelight_facts::root_cause;
use probelight_proto::{Duration, v1::Notification};
use reqwest::{Client, Url, redirect};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject as _},
};
use serde::Deserialize;

use super::{Sink, otlp, route::Route, slack};

const TIMEOUT: StdDuration = StdDuration::from_secs(10);
/// A cause may show 15 s after its effect, which meanwhile looks like a first cause.
const GROUP_WAIT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    Json,
    Slack,
    Otlp,
}

/// The value of `--sink`. Its files are read for each message, so a changed Secret needs no restart.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct HttpSink {
    name: String,
    format: Format,
    url_file: PathBuf,
    authorization_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
    #[serde(default)]
    cluster: String,
    #[serde(default)]
    namespaces: Vec<String>,
    min_severity: Option<String>,
    #[serde(default)]
    log_lines: bool,
}

impl FromStr for HttpSink {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let sink: Self = serde_json::from_str(text)?;
        ensure!(!sink.name.is_empty() && sink.name != Route::EVENTS, "it needs a name of its own");
        ensure!(
            matches!(sink.min_severity.as_deref(), None | Some("info" | "warning" | "critical")),
            "minSeverity is not info, warning or critical"
        );
        Ok(sink)
    }
}

impl Sink for HttpSink {
    fn route(&self) -> Route {
        Route {
            name: self.name.clone(),
            namespaces: self.namespaces.clone(),
            min_severity: self.min_severity.clone().unwrap_or_else(|| "warning".into()),
            log_lines: self.log_lines,
            group_wait: GROUP_WAIT,
            // Slack takes one message a second.
            per_second: if matches!(self.format, Format::Slack) { 1 } else { 5 },
            ..Default::default()
        }
    }

    async fn send(&self, message: &Notification) -> Result<(), String> {
        let message = Notification { cluster: self.cluster.clone(), ..message.clone() };
        self.post(&message).await.map_err(|error| format!("{error:#}"))
    }
}

impl HttpSink {
    /// What tells its stored cursor from other sinks'.
    pub fn name(&self) -> &str {
        &self.name
    }

    async fn post(&self, message: &Notification) -> Result<()> {
        let url = Url::parse(&read(&self.url_file).await?).context("its URL is malformed")?;
        let (content_type, body) = match self.format {
            Format::Json => ("application/json", serde_json::to_vec(message)?),
            Format::Slack => ("application/json", serde_json::to_vec(&slack::payload(message))?),
            Format::Otlp => ("application/x-protobuf", otlp::request(message)),
        };
        let mut request = self.client().await?.post(url).header(CONTENT_TYPE, content_type);
        if let Some(file) = &self.authorization_file {
            request = request.header(AUTHORIZATION, read(file).await?);
        }
        // A webhook's URL is its password, and its answer is not ours to show.
        let sent = request.body(body).send().await;
        let status = sent.map_err(|error| anyhow!(root_cause(&error.without_url())))?.status();
        ensure!(status.is_success(), "it answered {status}");
        Ok(())
    }

    /// The image has no CA of its own, so Mozilla's are built in.
    async fn client(&self) -> Result<Client> {
        let mut roots = RootCertStore { roots: webpki_roots::TLS_SERVER_ROOTS.into() };
        if let Some(file) = &self.ca_file {
            let pem = read(file).await?;
            let (added, _) = roots.add_parsable_certificates(
                CertificateDer::pem_slice_iter(pem.as_bytes()).flatten(),
            );
            ensure!(added > 0, "{} holds no certificate", file.display());
        }
        #[allow(deprecated, reason = "ring is the one provider that is built in")]
        let tls = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
        let client = Client::builder().tls_backend_preconfigured(tls).timeout(TIMEOUT);
        let client = client.user_agent(concat!("probelight/", env!("CARGO_PKG_VERSION")));
        Ok(client.redirect(redirect::Policy::none()).build()?)
    }
}

/// A Secret's value, without what `echo` and editors put around it.
async fn read(file: &Path) -> Result<String> {
    let text = tokio::fs::read_to_string(file).await;
    let text = text.with_context(|| format!("cannot read {}", file.display()))?;
    Ok(text.trim_start_matches('\u{feff}').trim().into())
}
