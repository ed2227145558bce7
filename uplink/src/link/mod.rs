//! Keeps a stream to the aggregator, for ever.

mod connect;
mod session;

use std::{
    error::Error,
    io,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use backon::{BackoffBuilder as _, ExponentialBuilder};
use connect::Connector;
use session::Session;
use tokio::time::sleep;
use tracing::{info, warn};

use crate::{Config, shared::Shared};

/// Jitter adds up to as much again.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_millis(2_500))
    .with_jitter()
    .without_max_times();
/// The same complaint is logged no more often than this.
const REPEAT_COMPLAINT: Duration = Duration::from_secs(300);

#[derive(Debug, thiserror::Error)]
enum LinkError {
    #[error("cannot connect: {0}")]
    Connect(io::Error),
    #[error("no CA to check it against, in {} or from the API server", .0.display())]
    NoCa(PathBuf),
    #[error("TLS handshake failed: {0}")]
    Handshake(io::Error),
    #[error("cannot read the token in {}: {error}", path.display())]
    Token { path: PathBuf, error: io::Error },
    #[error("the {0} holds characters that cannot be sent")]
    Unsendable(&'static str),
    #[error("HTTP/2 failed: {}", .0.source().unwrap_or(.0))]
    Transport(tonic::transport::Error),
    #[error("{:?}: {}", .0.code(), .0.message().escape_debug())]
    Status(#[from] tonic::Status),
    #[error("it closed the stream")]
    Closed,
    #[error("no answer in time to {0}")]
    Timeout(&'static str),
}

pub async fn run(config: Config, shared: Arc<Shared>) {
    let mut addresses = config.address.clone();
    let mut connector = Connector::new(config);
    let mut pauses = BACKOFF.build();
    let mut complaint: Option<(String, Instant)> = None;
    loop {
        let known = addresses.wait_for(Option::is_some).await.map(|address| address.clone());
        let Ok(Some(address)) = known else { return };
        let moved = async {
            let other = |now: &Option<String>| now.as_ref().is_some_and(|now| *now != address);
            if addresses.wait_for(other).await.is_err() {
                std::future::pending::<()>().await;
            }
        };
        let attempt = async {
            let mut session = Session::open(&mut connector, &address, &shared).await?;
            info!("connected to the aggregator at {address}");
            complaint = None;
            shared.connected.send_replace(true);
            let ended = session.run().await;
            if session.made_progress() {
                pauses = BACKOFF.build();
            }
            ended
        };
        let error = tokio::select! {
            Err(error) = attempt => Some(error.to_string()),
            () = moved => None,
        };
        shared.connected.send_replace(false);
        let Some(error) = error else { continue };
        if complaint.as_ref().is_none_or(|(e, at)| *e != error || at.elapsed() > REPEAT_COMPLAINT) {
            warn!("the aggregator at {address}: {error}; events wait in the spool");
            complaint = Some((error, Instant::now()));
        }
        sleep(pauses.next().unwrap_or_default()).await;
    }
}
