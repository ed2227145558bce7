//! Sinks that are reached by HTTP: a webhook in our JSON or in Slack's, or an OTLP collector.

use std::{
    collections::{BTreeMap, HashSet},
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration as StdDuration,
};

use anyhow::{Context as _, Result, anyhow, ensure};
use http::header::{self, CONTENT_TYPE, HeaderName, HeaderValue};
use probelight_facts::root_cause;
use probelight_proto::{Duration, Timestamp, tls, v1::Notification};
use reqwest::{Client, RequestBuilder, Response, Url, redirect};
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, pem::PemObject as _},
};
use serde::Deserialize;

use super::{
    Sink,
    answer::{Answer, Format},
    failure::{Failure, Fault},
    otlp,
    route::Route,
    slack,
};

const TIMEOUT: StdDuration = StdDuration::from_secs(10);
/// A cause may show 15 s after its effect, which meanwhile looks like a first cause.
const GROUP_WAIT: Duration = Duration::from_secs(20);
/// No more of an answer's body is read.
const MAX_ANSWER_BYTES: usize = 64 << 10;
/// These follow from the URL and the body.
const OWN_HEADERS: [HeaderName; 6] = [
    header::HOST,
    header::CONNECTION,
    CONTENT_TYPE,
    header::CONTENT_LENGTH,
    header::CONTENT_ENCODING,
    header::TRANSFER_ENCODING,
];

/// The value of `--sink`. Its files are read for each message, so a changed Secret needs no restart.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct HttpSink {
    name: String,
    format: Format,
    url_file: PathBuf,
    authorization_file: Option<PathBuf>,
    /// By a header's name, the file that holds its value.
    #[serde(default)]
    header_files: BTreeMap<String, PathBuf>,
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
        let mut names = HashSet::new();
        for (name, _) in sink.headers() {
            let header = HeaderName::from_str(name);
            let header =
                header.map_err(|_| anyhow!("headerFiles: {name:?} is no header's name"))?;
            ensure!(!OWN_HEADERS.contains(&header), "headerFiles: {name} cannot be set");
            ensure!(names.insert(header), "headerFiles: the header {name} is given twice");
        }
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
            per_second: if self.format == Format::Slack { 1 } else { 5 },
            ..Default::default()
        }
    }

    async fn send(&self, message: &Notification) -> Result<(), Failure> {
        let message = Notification { cluster: self.cluster.clone(), ..message.clone() };
        let request = self.request(&message).await;
        let request = request.map_err(|error| Fault::SINK.saying(format!("{error:#}")))?;
        let mut response = request.send().await.map_err(|error| {
            let fault = if error.is_connect() { Fault::SINK } else { Fault::Unclear };
            // A webhook's URL is its password.
            fault.saying(root_cause(&error.without_url()))
        })?;
        let (status, headers) = (response.status(), response.headers().clone());
        let body = if self.format.reads_body(status) {
            read_body(&mut response).await
        } else {
            Vec::new()
        };
        Answer { status, headers, body }.judge(
            self.format,
            response.url().as_str(),
            Timestamp::now(),
        )
    }
}

impl HttpSink {
    /// What tells its stored cursor from other sinks'.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Each header's name, and the file that holds its value.
    fn headers(&self) -> impl Iterator<Item = (&str, &PathBuf)> {
        let authorization = self.authorization_file.iter().map(|file| ("authorization", file));
        authorization.chain(self.header_files.iter().map(|(name, file)| (name.as_str(), file)))
    }

    async fn request(&self, message: &Notification) -> Result<RequestBuilder> {
        let url = Url::parse(&read(&self.url_file).await?).context("its URL is malformed")?;
        let (content_type, body) = match self.format {
            Format::Json => ("application/json", serde_json::to_vec(message)?),
            Format::Slack => ("application/json", serde_json::to_vec(&slack::payload(message))?),
            Format::Otlp => ("application/x-protobuf", otlp::request(message)),
        };
        let mut request = self.client().await?.post(url).header(CONTENT_TYPE, content_type);
        for (name, file) in self.headers().collect::<Vec<_>>() {
            let value = HeaderValue::from_str(&read(file).await?);
            let value = value.map_err(|_| {
                anyhow!("{} holds characters that the header {name} cannot", file.display())
            })?;
            request = request.header(name, value);
        }
        Ok(request.body(body))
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
        let client = Client::builder()
            .tls_backend_preconfigured(tls::client_trusting(roots))
            .timeout(TIMEOUT);
        let client = client.user_agent(concat!("probelight/", env!("CARGO_PKG_VERSION")));
        Ok(client.redirect(redirect::Policy::none()).build()?)
    }
}

/// As much of the body as arrives, within the bound.
async fn read_body(response: &mut Response) -> Vec<u8> {
    let mut body = Vec::new();
    while body.len() < MAX_ANSWER_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend(chunk);
    }
    body
}

/// A Secret's value, without what `echo` and editors put around it.
async fn read(file: &Path) -> Result<String> {
    let text = tokio::fs::read_to_string(file).await;
    let text = text.with_context(|| format!("cannot read {}", file.display()))?;
    Ok(text.trim_start_matches('\u{feff}').trim().into())
}

#[cfg(test)]
#[test]
fn a_header_that_cannot_be_sent_is_refused_with_the_reason() {
    for (headers, reason) in [
        (r#"{"x team": "f"}"#, "\"x team\" is no header's name"),
        (r#"{"Content-Type": "f"}"#, "Content-Type cannot be set"),
        (r#"{"X-Team": "f", "x-team": "g"}"#, "x-team is given twice"),
        (r#"{"Authorization": "f"}"#, "Authorization is given twice"),
    ] {
        let fields = r#""name": "a", "format": "otlp", "urlFile": "u", "authorizationFile": "t""#;
        let error = format!(r#"{{{fields}, "headerFiles": {headers}}}"#).parse::<HttpSink>();
        assert!(error.unwrap_err().to_string().contains(reason), "{reason}");
    }
}
