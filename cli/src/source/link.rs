//! A connection to an aggregator, by either route.

use std::time::Duration;

use tonic::{
    metadata::AsciiMetadataValue,
    transport::{Channel, Endpoint},
};

/// One connection, and the token that goes with its calls.
#[derive(Clone)]
pub struct Link {
    pub channel: Channel,
    pub authorization: Option<AsciiMetadataValue>,
}

/// Pings, so that a connection that died silently is noticed.
pub fn kept_alive(endpoint: Endpoint) -> Endpoint {
    let interval = Duration::from_secs(10);
    endpoint
        .connect_timeout(interval)
        .http2_keep_alive_interval(interval)
        .keep_alive_timeout(interval)
}
