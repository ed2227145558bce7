//! A connection to an aggregator, by any route.

use std::time::{Duration, Instant};

use tonic::{
    metadata::AsciiMetadataValue,
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint},
};

/// One connection, and the metadata that says who calls.
#[derive(Clone)]
pub struct Link {
    pub channel: Channel,
    pub tokens: Vec<(&'static str, AsciiMetadataValue)>,
    /// When to connect anew, because the tokens were made for this link and will expire.
    pub renew_at: Option<Instant>,
}

impl Link {
    pub fn is_fresh(&self) -> bool {
        self.renew_at.is_none_or(|at| Instant::now() < at)
    }
}

/// A token as it is sent, kept out of every log and table.
pub fn secret(text: &str) -> anyhow::Result<AsciiMetadataValue> {
    let mut value: AsciiMetadataValue = text
        .parse()
        .map_err(|_| anyhow::anyhow!("the token holds characters that no token has"))?;
    value.set_sensitive(true);
    Ok(value)
}

/// TLS with the aggregator's own CA and no other.
pub fn tls(ca: &[u8], server_name: &str) -> ClientTlsConfig {
    ClientTlsConfig::new()
        .ca_certificate(Certificate::from_pem(ca))
        .timeout(Duration::from_secs(10))
        .domain_name(server_name)
}

/// Pings, so that a connection that died silently is noticed.
pub fn kept_alive(endpoint: Endpoint) -> Endpoint {
    let interval = Duration::from_secs(10);
    endpoint
        .connect_timeout(interval)
        .http2_keep_alive_interval(interval)
        .keep_alive_timeout(interval)
}
