//! TLS settings for both directions.

use std::{path::Path, sync::Arc};

use anyhow::Result;
use probelight_proto::tls;
use rustls::{
    RootCertStore,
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
    let mut config = tls::server(versions).with_no_client_auth().with_single_cert(chain, key)?;
    if !socket.http1 {
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    }
    Ok(Arc::new(config).into())
}

pub fn connector(ca_file: &Path) -> Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(ca_file)?)?;
    Ok(Arc::new(tls::client_trusting(roots)).into())
}
