//! `--server`: the aggregator over the network, with TLS and a token.

use std::{fs, net::IpAddr, path::PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use tonic::{
    metadata::AsciiMetadataValue,
    transport::{Endpoint, Uri},
};

use super::{
    install::{DEFAULT_NAMESPACE, bound_namespace, published_ca},
    link::{Link, kept_alive, secret, tls},
};
use crate::{
    args::Connection,
    cluster::{ApiError, Cluster},
    output::{HINT, without_hints},
};

const DEFAULT_PORT: u16 = 7443;

pub struct Network {
    uri: Uri,
    connection: Connection,
    /// From the cluster, where no file is named.
    fetched_ca: Vec<u8>,
}

impl Network {
    pub async fn new(server: &str, connection: &Connection) -> Result<Self> {
        let mut network =
            Self { uri: parse(server)?, connection: connection.clone(), fetched_ca: Vec::new() };
        if network.has_tls() {
            network.authorization()?;
        }
        if network.has_tls() && connection.ca_file.is_none() {
            network.fetched_ca = fetch_ca(connection).await.map_err(|error| {
                anyhow!(
                    "--server needs the aggregator's CA: {}{HINT}save ca.crt of ConfigMap \
                     probelight-ca to a file, and name that with --ca-file",
                    without_hints(&error)
                )
            })?;
        }
        Ok(network)
    }

    fn has_tls(&self) -> bool {
        self.uri.scheme_str() == Some("https")
    }

    pub async fn connect(&self) -> Result<Link> {
        let mut endpoint = kept_alive(Endpoint::from(self.uri.clone()));
        let mut tokens = Vec::new();
        if self.has_tls() {
            let tls = tls(&self.ca()?, &self.connection.tls_server_name);
            endpoint = endpoint.tls_config(tls).context("cannot set up TLS")?;
            tokens.push(("authorization", self.authorization()?));
        }
        let channel = endpoint.connect().await.map_err(|error| {
            let server = self.uri.authority().map_or("", |authority| authority.as_str());
            anyhow!(
                "cannot connect to the aggregator at {server}: {}",
                probelight_facts::root_cause(&error)
            )
        })?;
        Ok(Link { channel, tokens, renew_at: None })
    }

    fn ca(&self) -> Result<Vec<u8>> {
        let Some(path) = &self.connection.ca_file else { return Ok(self.fetched_ca.clone()) };
        let pem = read(path)?;
        let found = probelight_facts::certificates(&pem).map_or(0, |found| found.len());
        ensure!(found > 0, "{} holds no PEM certificate", path.display());
        Ok(pem)
    }

    fn authorization(&self) -> Result<AsciiMetadataValue> {
        let token = match (&self.connection.token_file, &self.connection.token) {
            (Some(path), _) => crate::input::read_text(&read(path)?[..], 1)?,
            (None, Some(token)) => token.clone(),
            (None, None) => bail!(
                "--server needs a token{HINT}export PROBELIGHT_TOKEN=$(kubectl create token \
                 SERVICE-ACCOUNT --audience probelight), or use --token-file"
            ),
        };
        secret(&format!("Bearer {}", token.trim()))
    }
}

fn read(path: &PathBuf) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Plain HTTP is only for the far end of a `kubectl port-forward`, and never carries a token.
fn parse(server: &str) -> Result<Uri> {
    let (scheme, address) = server.split_once("://").unwrap_or(("https", server));
    let malformed = || anyhow!("--server takes HOST:PORT, not {server:?}");
    let authority: hyper::http::uri::Authority =
        address.trim_end_matches('/').parse().map_err(|_| malformed())?;
    let host = authority.host();
    let port = match authority.port_u16() {
        Some(port) => port,
        None if authority.as_str() == host => DEFAULT_PORT,
        None => return Err(malformed()),
    };
    let is_loopback = host == "localhost"
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    match scheme {
        "https" => {}
        "http" => ensure!(is_loopback, "--server takes http:// only for a loopback address"),
        _ => return Err(malformed()),
    }
    format!("{scheme}://{host}:{port}").parse().map_err(|_| malformed())
}

async fn fetch_ca(connection: &Connection) -> Result<Vec<u8>> {
    let cluster = Cluster::new(connection).await?;
    let namespace = match &connection.probelight_namespace {
        Some(namespace) => namespace.clone(),
        None => match bound_namespace(&cluster).await {
            // A viewer may read only the ConfigMap. A CA alone cannot answer at the address that they named.
            Err(ApiError::Forbidden(_)) => DEFAULT_NAMESPACE.into(),
            bound => bound?,
        },
    };
    Ok(published_ca(&cluster, &namespace).await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_has_tls_unless_it_is_asked_for_plainly_on_loopback() {
        for (server, uri) in [
            ("probelight.example", "https://probelight.example:7443/"),
            ("https://[::1]:443/", "https://[::1]:443/"),
            ("http://127.0.0.1:7070", "http://127.0.0.1:7070/"),
        ] {
            assert_eq!(parse(server).unwrap().to_string(), uri);
        }
        for server in ["http://probelight.example:7070", "ftp://a", "a b", "a:99999", ""] {
            assert!(parse(server).is_err(), "{server}");
        }
    }
}
