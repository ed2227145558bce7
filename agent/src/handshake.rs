//! The one active check: a TLS handshake with a local pod, to see what it serves.

use std::{
    io,
    net::{IpAddr, SocketAddr, TcpStream},
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use probelight_proto::{tls, v1::HandshakeResult};
use rustls::{
    ClientConnection, DigitallySignedStruct, Error, InvalidMessage, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use socket2::{Domain, Socket, Type};

const TIMEOUT: Duration = Duration::from_secs(3);

/// A certificate chain in DER, leaf first.
pub type Chain = Vec<Vec<u8>>;

/// Accepts any certificate and keeps it. Nothing is ever sent over the connection.
#[derive(Debug, Default)]
struct Keeper(OnceLock<Chain>);

impl ServerCertVerifier for Keeper {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.0.get_or_init(|| {
            [leaf].into_iter().chain(intermediates).map(|der| der.to_vec()).collect()
        });
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let mut schemes = tls::provider().signature_verification_algorithms.supported_schemes();
        schemes.push(SignatureScheme::ECDSA_NISTP521_SHA512);
        schemes
    }
}

/// A socket whose port is known before it dials, so that the tracer can leave it out.
pub struct Handshake {
    socket: Socket,
    server: SocketAddr,
    pub source_port: u16,
}

impl Handshake {
    pub fn prepare(server: SocketAddr) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(server), Type::STREAM, None)?;
        let any: IpAddr = if server.is_ipv4() { [0_u8; 4].into() } else { [0_u8; 16].into() };
        socket.bind(&SocketAddr::new(any, 0).into())?;
        let source_port = socket.local_addr()?.as_socket().map_or(0, |address| address.port());
        Ok(Self { socket, server, source_port })
    }

    /// Blocks for at most three times the timeout.
    pub fn run(self, server_name: &str) -> Result<Chain, HandshakeResult> {
        let keeper = Arc::new(Keeper::default());
        let outcome = self.shake(server_name, keeper.clone());
        if let Some(chain) = keeper.0.get() {
            return Ok(chain.clone());
        }
        let error = outcome.err().ok_or(HandshakeResult::Aborted)?;
        Err(match (error.kind(), error.get_ref().and_then(|inner| inner.downcast_ref())) {
            (io::ErrorKind::ConnectionRefused, _) => HandshakeResult::Refused,
            (io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock, _) => HandshakeResult::Timeout,
            (_, Some(Error::InvalidMessage(InvalidMessage::InvalidContentType))) => {
                HandshakeResult::NotTls
            }
            _ => HandshakeResult::Aborted,
        })
    }

    fn shake(self, server_name: &str, keeper: Arc<Keeper>) -> io::Result<()> {
        let config = tls::client(rustls::DEFAULT_VERSIONS)
            .dangerous()
            .with_custom_certificate_verifier(keeper)
            .with_no_client_auth();
        let name = ServerName::try_from(server_name.to_owned()).map_err(io::Error::other)?;
        let mut tls = ClientConnection::new(Arc::new(config), name).map_err(io::Error::other)?;
        self.socket.connect_timeout(&self.server.into(), TIMEOUT)?;
        let mut stream = TcpStream::from(self.socket);
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        // By hand, so that a server that drips bytes cannot hold the thread.
        let deadline = Instant::now() + TIMEOUT;
        while tls.is_handshaking() {
            if Instant::now() > deadline {
                return Err(io::ErrorKind::TimedOut.into());
            } else if tls.wants_write() {
                tls.write_tls(&mut stream)?;
            } else if tls.read_tls(&mut stream)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            tls.process_new_packets().map_err(io::Error::other)?;
        }
        // A polite end keeps the check out of the server's error log.
        tls.send_close_notify();
        tls.write_tls(&mut stream).map(drop)
    }
}
