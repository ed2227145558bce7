//! TCP, TLS and HTTP/2 to the aggregator.

use std::{
    fs,
    future::ready,
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use hyper_util::rt::TokioIo;
use probelight_proto::{delivery::SERVER_NAME, tls};
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, ServerName, pem::PemObject as _},
};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tonic::transport::{Channel, Endpoint, Uri};

use super::LinkError;
use crate::Config;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
/// A certificate that no CA will ever vouch for must not turn every agent on the API server.
const FIRST_FETCH_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_FETCH_PAUSE: Duration = Duration::from_secs(300);
/// Long, because every agent may be shaking hands at once.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Connector {
    pub config: Config,
    mounted: String,
    /// The CA bundle as the API server gave it, until the mounted one changes.
    fetched: String,
    next_fetch: Instant,
    fetch_pause: Duration,
    /// No CA at hand vouched for the aggregator last time.
    distrusted: bool,
}

impl Connector {
    pub fn new(config: Config) -> Self {
        let (mounted, fetched, distrusted) = Default::default();
        Self {
            config,
            mounted,
            fetched,
            next_fetch: Instant::now(),
            fetch_pause: FIRST_FETCH_PAUSE,
            distrusted,
        }
    }

    pub fn token(&self) -> Result<String, LinkError> {
        let path = &self.config.token_file;
        let token = fs::read_to_string(path);
        Ok(token.map_err(|error| LinkError::Token { path: path.clone(), error })?.trim().into())
    }

    pub async fn connect(&mut self, address: &str) -> Result<Channel, LinkError> {
        let tcp = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await;
        let tcp = tcp.map_err(|_| LinkError::Timeout("connect"))?.map_err(LinkError::Connect)?;
        tcp.set_nodelay(true).map_err(LinkError::Connect)?;

        let roots = self.roots().await?;
        let tls = timeout(HANDSHAKE_TIMEOUT, handshake(tcp, roots)).await;
        let tls = tls.map_err(|_| LinkError::Timeout("the TLS handshake"))?;
        self.distrusted = tls.as_ref().is_err_and(is_distrust);
        if tls.is_ok() {
            self.fetch_pause = FIRST_FETCH_PAUSE;
        }

        let mut stream = Some(TokioIo::new(tls.map_err(LinkError::Handshake)?));
        let once = tower::service_fn(move |_| {
            ready(stream.take().ok_or_else(|| io::Error::from(io::ErrorKind::NotConnected)))
        });
        // The stream is encrypted already; an https endpoint would make tonic want to do it again.
        Endpoint::from_static("http://probelight")
            .origin(Uri::from_static("https://probelight"))
            .connect_with_connector(once)
            .await
            .map_err(LinkError::Transport)
    }

    /// Asks the API server only once the aggregator has answered, so that a cluster's worth of
    /// agents that wait for it cost the API server nothing.
    async fn roots(&mut self) -> Result<RootCertStore, LinkError> {
        let mounted = fs::read_to_string(&self.config.ca_file).unwrap_or_default();
        if mounted != self.mounted {
            (self.mounted, self.fetched) = (mounted, String::new());
        }
        let mut roots = parse(&[&self.mounted, &self.fetched]);
        if let Some(fetch) = &self.config.fetch_ca
            && (self.distrusted || roots.is_empty())
            && self.next_fetch <= Instant::now()
        {
            self.next_fetch = Instant::now() + self.fetch_pause;
            self.fetch_pause = LONGEST_FETCH_PAUSE.min(self.fetch_pause * 2);
            if let Ok(Some(bundle)) = timeout(FETCH_TIMEOUT, fetch()).await {
                self.fetched = bundle;
                roots = parse(&[&self.mounted, &self.fetched]);
            }
        }
        if roots.is_empty() { Err(LinkError::NoCa(self.config.ca_file.clone())) } else { Ok(roots) }
    }
}

fn parse(bundles: &[&str]) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    for bundle in bundles {
        let certificates = CertificateDer::pem_slice_iter(bundle.as_bytes());
        roots.add_parsable_certificates(certificates.map_while(Result::ok));
    }
    roots
}

async fn handshake(tcp: TcpStream, roots: RootCertStore) -> io::Result<TlsStream<TcpStream>> {
    let mut config =
        tls::client(&[&rustls::version::TLS13]).with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![b"h2".to_vec()];
    let name = ServerName::try_from(SERVER_NAME).map_err(io::Error::other)?;
    TlsConnector::from(Arc::new(config)).connect(name, tcp).await
}

fn is_distrust(error: &io::Error) -> bool {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    matches!(cause, Some(rustls::Error::InvalidCertificate(_)))
}
