//! Reads the public facts of X.509 certificates.

use std::net::IpAddr;

use probelight_proto::{Timestamp, v1::Certificate};
use ring::digest::{SHA256, digest};
use x509_parser::prelude::{FromDer, GeneralName, Pem, X509Certificate};

use crate::clip;

const MAX_NAMES: usize = 16;
const MAX_NAME_BYTES: usize = 256;

/// Why certificates could not be read.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CertificateError {
    /// The bundle is not empty, and has no certificate that parses.
    #[error("it holds no readable PEM certificate")]
    NoCertificate,
    /// A common slip with `b64enc` in charts.
    #[error("it holds no readable PEM certificate: it was base64-encoded twice")]
    EncodedTwice,
    /// The server sent no certificate, or one that does not parse.
    #[error("the served certificate is not X.509")]
    UnreadableLeaf,
}

/// The certificates in a PEM bundle. Like the API server, it skips blocks that it cannot read, and
/// fails only if a bundle that is not empty has no good one.
pub fn certificates(pem: &[u8]) -> Result<Vec<Certificate>, CertificateError> {
    let found: Vec<_> = parse_all(&blocks(pem)).iter().map(describe).collect();
    match found.is_empty() && !pem.is_empty() {
        false => Ok(found),
        true if pem.starts_with(b"LS0tLS1CRUdJTi") => Err(CertificateError::EncodedTwice),
        true => Err(CertificateError::NoCertificate),
    }
}

/// The DER of each certificate block.
pub(crate) fn blocks(pem: &[u8]) -> Vec<Vec<u8>> {
    let text = String::from_utf8_lossy(pem);
    let starts = text.match_indices("-----BEGIN CERTIFICATE-----");
    starts
        .filter_map(|(start, _)| Pem::iter_from_buffer(text[start..].as_bytes()).next()?.ok())
        .map(|block| block.contents)
        .collect()
}

pub(crate) fn parse_all(ders: &[impl AsRef<[u8]>]) -> Vec<X509Certificate<'_>> {
    ders.iter().filter_map(|der| Some(X509Certificate::from_der(der.as_ref()).ok()?.1)).collect()
}

pub(crate) fn describe(certificate: &X509Certificate) -> Certificate {
    let validity = certificate.validity();
    let (hosts, addresses) = alternative_names(certificate);
    let names = hosts.into_iter().map(|host| clip(host, MAX_NAME_BYTES));
    let fingerprint = digest(&SHA256, certificate.as_raw());
    Certificate {
        subject: clip(&certificate.subject().to_string(), MAX_NAME_BYTES),
        issuer: clip(&certificate.issuer().to_string(), MAX_NAME_BYTES),
        names: names.chain(addresses.iter().map(IpAddr::to_string)).take(MAX_NAMES).collect(),
        not_before: Some(Timestamp::from_secs(validity.not_before.timestamp())),
        not_after: Some(Timestamp::from_secs(validity.not_after.timestamp())),
        fingerprint: fingerprint.as_ref().iter().map(|byte| format!("{byte:02x}")).collect(),
    }
}

pub(crate) fn alternative_names<'a>(of: &X509Certificate<'a>) -> (Vec<&'a str>, Vec<IpAddr>) {
    let (mut hosts, mut addresses) = (Vec::new(), Vec::new());
    let extension = of.subject_alternative_name().ok().flatten();
    for name in extension.iter().flat_map(|extension| &extension.value.general_names) {
        match *name {
            GeneralName::DNSName(host) => hosts.push(host),
            GeneralName::IPAddress(bytes) => {
                addresses.extend(<[u8; 4]>::try_from(bytes).map(IpAddr::from));
                addresses.extend(<[u8; 16]>::try_from(bytes).map(IpAddr::from));
            }
            _ => {}
        }
    }
    (hosts, addresses)
}
