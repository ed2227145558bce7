//! Accepts TLS connections, within limits that hold before anyone has shown a token.

use std::{
    collections::{HashMap, HashSet},
    io::{self, IoSlice},
    net::{IpAddr, SocketAddr},
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll},
    time::Duration,
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpListener,
    sync::mpsc,
    time::{Sleep, sleep, timeout},
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{
    Request,
    transport::server::{Connected, TcpConnectInfo},
};
use tracing::warn;

use super::{Access, Rate, lock};

const MAX_CONNECTIONS: usize = 12_000;
/// Loopback is exempt: a service mesh's proxy brings every client from there.
const MAX_CONNECTIONS_PER_ADDRESS: usize = 128;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);
/// A connection that has shown no good token by then is closed, even if it answers pings.
const TOKEN_TIMEOUT: Duration = Duration::from_secs(300);

/// The local and remote addresses of the connections that have shown no good token.
pub(super) type Strangers = Arc<Mutex<HashSet<Addresses>>>;
type Addresses = (Option<SocketAddr>, Option<SocketAddr>);

impl Access {
    /// Lets the connection of a call with a good token stay.
    pub(crate) fn welcome(&self, call: &Request<()>) {
        lock(&self.strangers).remove(&(call.local_addr(), call.remote_addr()));
    }

    /// The connections that finish a TLS handshake. A slow handshake holds up no other.
    pub fn tls_incoming(
        &self,
        listener: TcpListener,
    ) -> ReceiverStream<io::Result<TlsStream<Connection>>> {
        allow_many_files();
        let (ready, incoming) = mpsc::channel(64);
        let acceptor = TlsAcceptor::from(self.tls.clone());
        let accept_all = accept_all(listener, acceptor, self.strangers.clone(), ready.clone());
        tokio::spawn(async move {
            tokio::select! {
                () = accept_all => {}
                () = ready.closed() => {}
            }
        });
        ReceiverStream::new(incoming)
    }

    /// Begins TLS anew inside a connection that is counted already, and came from where `info` says.
    pub async fn tls_within(
        &self,
        tunnel: impl Stream + 'static,
        info: TcpConnectInfo,
    ) -> io::Result<TlsStream<Connection>> {
        let connection = Connection { stream: Box::new(tunnel), info, _place: None, trial: None };
        timeout(HANDSHAKE_TIMEOUT, TlsAcceptor::from(self.tls.clone()).accept(connection)).await?
    }
}

async fn accept_all(
    listener: TcpListener,
    acceptor: TlsAcceptor,
    strangers: Strangers,
    ready: mpsc::Sender<io::Result<TlsStream<Connection>>>,
) {
    let counts = Arc::new(Mutex::new(Counts::default()));
    let mut complaints = Rate::new(1, 1);
    loop {
        let (tcp, peer) = match listener.accept().await {
            Ok((tcp, peer)) => (tcp, peer.ip().to_canonical()),
            Err(error) => {
                if complaints.try_take() {
                    warn!("cannot accept a connection: {error}");
                }
                sleep(Duration::from_millis(50)).await;
                continue;
            }
        };
        if !lock(&counts).add(peer) {
            if complaints.try_take() {
                warn!(
                    "closed a connection from {peer}: the limits are \
                     {MAX_CONNECTIONS_PER_ADDRESS} an address and {MAX_CONNECTIONS} in all"
                );
            }
            continue;
        }
        let _ = tcp.set_nodelay(true);
        let (info, _place) = (tcp.connect_info(), Some(Place { peer, counts: counts.clone() }));
        let trial = Some(Trial::begin(&strangers, (info.local_addr, info.remote_addr)));
        let handshake = acceptor.accept(Connection { stream: Box::new(tcp), info, _place, trial });
        let ready = ready.clone();
        tokio::spawn(async move {
            if let Ok(Ok(tls)) = timeout(HANDSHAKE_TIMEOUT, handshake).await {
                let _ = ready.send(Ok(tls)).await;
            }
        });
    }
}

/// Some runtimes start containers with a soft limit of 1,024 files.
fn allow_many_files() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

#[derive(Default)]
struct Counts {
    total: usize,
    by_address: HashMap<IpAddr, usize>,
}

impl Counts {
    fn add(&mut self, peer: IpAddr) -> bool {
        let own = self.by_address.get(&peer).copied().unwrap_or(0);
        let fits = own < MAX_CONNECTIONS_PER_ADDRESS || peer.is_loopback();
        if !fits || self.total >= MAX_CONNECTIONS {
            return false;
        }
        self.total += 1;
        self.by_address.insert(peer, own + 1);
        true
    }

    fn remove(&mut self, peer: IpAddr) {
        self.total -= 1;
        if let Some(own @ 2..) = self.by_address.remove(&peer) {
            self.by_address.insert(peer, own - 1);
        }
    }
}

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A TCP connection, or a tunnel inside one.
pub struct Connection {
    stream: Box<dyn Stream>,
    info: TcpConnectInfo,
    _place: Option<Place>,
    trial: Option<Trial>,
}

/// The time in which a connection must show a token.
struct Trial {
    end: Pin<Box<Sleep>>,
    addresses: Addresses,
    strangers: Strangers,
}

impl Trial {
    fn begin(strangers: &Strangers, addresses: Addresses) -> Self {
        lock(strangers).insert(addresses);
        Self { end: Box::pin(sleep(TOKEN_TIMEOUT)), addresses, strangers: strangers.clone() }
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        lock(&self.strangers).remove(&self.addresses);
    }
}

/// Counts towards the listener's limits while it lives.
struct Place {
    peer: IpAddr,
    counts: Arc<Mutex<Counts>>,
}

impl Drop for Place {
    fn drop(&mut self) {
        lock(&self.counts).remove(self.peer);
    }
}

impl Connected for Connection {
    type ConnectInfo = TcpConnectInfo;

    fn connect_info(&self) -> TcpConnectInfo {
        self.info.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if let Some(trial) = &mut self.trial
            && trial.end.as_mut().poll(context).is_ready()
        {
            if lock(&trial.strangers).contains(&trial.addresses) {
                return Poll::Ready(Err(io::Error::new(
                    io::ErrorKind::TimedOut,
                    "it showed no token",
                )));
            }
            self.trial = None;
        }
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_connection_ends_unless_it_shows_a_token_in_time() {
        use tokio::io::AsyncReadExt as _;
        for has_token in [false, true] {
            let (strangers, (near, _far)) = (Strangers::default(), tokio::io::duplex(1));
            let info = TcpConnectInfo { local_addr: None, remote_addr: None };
            let trial = Some(Trial::begin(&strangers, (None, None)));
            let mut connection = Connection { stream: Box::new(near), info, _place: None, trial };
            lock(&strangers).retain(|_| !has_token);
            let read = timeout(2 * TOKEN_TIMEOUT, connection.read_u8()).await;
            assert_eq!(read.is_err(), has_token, "{read:?}");
        }
    }

    #[test]
    fn one_address_cannot_take_every_connection() {
        let (greedy, other) = (IpAddr::from([192, 0, 2, 1]), IpAddr::from([192, 0, 2, 2]));
        let mut counts = Counts::default();
        let taken = (0..MAX_CONNECTIONS).filter(|_| counts.add(greedy)).count();
        assert_eq!(taken, MAX_CONNECTIONS_PER_ADDRESS);
        assert!(counts.add(other));
        counts.remove(greedy);
        assert!(counts.add(greedy));
        counts.remove(other);
        assert_eq!((counts.total, counts.by_address.len()), (taken, 1));
    }
}
