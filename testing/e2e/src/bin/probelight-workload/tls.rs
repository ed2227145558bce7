//! TLS settings for both directions.

#![expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, which a test workload can do without"
)]

use std::{path::Path, sync::Arc};

use anyhow::Result;
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::ring::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::script::{Certificate, Socket};

pub fn acceptor(certificate: &Certificate, socket: &Socket) -> Result<TlsAcceptor> {
    let (chain, key) = match certificate {
        Certificate::SelfSigned => {
            let made = rcgen::generate_simple_self_signed(["workload".to_owned()])?;
            (vec![made.cert.der().clone()], made.signing_key.into())
        }
        Certificate::Folder(folder) => (
            CertificateDer::pem_file_iter(folder.join("tls.crt"))?.collect::<Result<_, _>>()?,
            PrivateKeyDer::from_pem_file(folder.join("tls.key"))?,
        ),
    };
    let versions = if socket.tls12 { &[&rustls::version::TLS12] } else { rustls::ALL_VERSIONS };
    let mut config = ServerConfig::builder_with_provider(default_provider().into())
        .with_protocol_versions(versions)?
        .with_no_client_auth()
        .with_single_cert(chain, key)?;
    if !socket.http1 {
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    }
    Ok(Arc::new(config).into())
}

pub fn connector(ca_file: &Path) -> Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(ca_file)?)?;
    let config = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}
