//! The workload's own outbound connections.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result, anyhow};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{sleep, timeout},
};

use crate::tls;

const DIAL_TIMEOUT: Duration = Duration::from_millis(700);
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(3);

pub async fn dial(peer: &str) -> Result<TcpStream> {
    timeout(DIAL_TIMEOUT, TcpStream::connect(peer))
        .await
        .map_err(|_| anyhow!("dial tcp {peer}: i/o timeout"))?
        .with_context(|| format!("dial tcp {peer}"))
}

pub async fn keep_dialling(peer: String, interval: Duration) {
    loop {
        if let Err(error) = dial(&peer).await {
            eprintln!("warning: {error:#}");
        }
        sleep(interval).await;
    }
}

/// Fails in the words of a controller that cannot find its kind.
pub async fn discover(server: &str, api: &str, kind: &str, credentials: &Path) -> Result<()> {
    let token = fs::read_to_string(credentials.join("token"))?;
    let host = server.rsplit_once(':').context("the server needs a port")?.0.to_owned();
    let connector = tls::connector(&credentials.join("ca.crt"))?;
    let mut stream = connector.connect(host.try_into()?, dial(server).await?).await?;
    let request = format!(
        "GET /apis/{api} HTTP/1.1\r\nHost: {server}\r\nAuthorization: Bearer {}\r\n\r\n",
        token.trim()
    );
    stream.write_all(request.as_bytes()).await?;
    let mut status = [0; 12];
    let _ = timeout(DISCOVERY_TIMEOUT, stream.read_exact(&mut status)).await;
    anyhow::ensure!(status.ends_with(b"200"), "no matches for kind {kind:?} in version {api:?}");
    Ok(())
}
