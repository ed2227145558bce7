//! The aggregator's own CAs: when to make one, which one signs, and what it signs. No I/O.

use anyhow::{Context as _, Result};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

/// A CA lasts this many times as long as a server certificate.
const CA_LIFETIMES: i64 = 40;
/// Certificates are valid from this long before they are made, for nodes whose clocks are behind.
const BACKDATE_SECONDS: i64 = 7 * 86_400;

/// A certificate and its key, in PEM.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Issued {
    pub certificate: String,
    pub key: String,
    made: i64,
    expires: i64,
}

impl Issued {
    /// Whether less than one part in `parts` of its life is left.
    fn is_in_last(&self, parts: i64, now: i64) -> bool {
        self.expires.saturating_sub(now) <= self.expires.saturating_sub(self.made) / parts
    }

    pub fn is_due(&self, now: i64) -> bool {
        self.is_in_last(3, now)
    }
}

/// The CAs that clients should trust, oldest first.
///
/// A successor is published in the last third of a CA's life and signs from the last sixth, so
/// clients have a sixth of that life to learn of it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Authorities(Vec<Issued>);

impl Authorities {
    /// Drops expired CAs, and adds one if it is time. `lifetime` is a server certificate's.
    pub fn renewed(&self, lifetime: i64, now: i64) -> Result<Self> {
        let mut valid: Vec<_> = self.0.iter().filter(|ca| ca.expires > now).cloned().collect();
        if valid.last().is_none_or(|newest| newest.is_due(now)) {
            let key = new_key()?;
            let expires = now + lifetime * CA_LIFETIMES;
            let mut params = params(&format!("probelight CA {now}"), Vec::new(), now, expires)?;
            params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
            let certificate = params.self_signed(&key)?.pem();
            valid.push(Issued { certificate, key: key.serialize_pem(), made: now, expires });
        }
        Ok(Self(valid))
    }

    pub fn bundle(&self) -> String {
        self.0.iter().map(|ca| ca.certificate.as_str()).collect()
    }

    pub fn signer(&self, now: i64) -> Option<&Issued> {
        let newest = self.0.last().filter(|ca| ca.expires > now);
        self.0.iter().find(|ca| !ca.is_in_last(6, now)).or(newest)
    }

    /// Makes a server certificate.
    pub fn issue(&self, names: &[String], lifetime: i64, now: i64) -> Result<Issued> {
        let ca = self.signer(now).context("no CA is valid")?;
        let issuer = Issuer::from_ca_cert_pem(&ca.certificate, KeyPair::from_pem(&ca.key)?)?;
        let expires = ca.expires.min(now + lifetime);
        let mut params = params("probelight", names.to_vec(), now, expires)?;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        let certificate = params.signed_by(&key, &issuer)?.pem();
        Ok(Issued { certificate, key: key.serialize_pem(), made: now, expires })
    }
}

/// P-256, since a key signs every agent's handshake, and P-384 takes many times as long.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

fn params(subject: &str, names: Vec<String>, now: i64, expires: i64) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(names).context("a --tls-name is not valid")?;
    params.distinguished_name.push(DnType::CommonName, subject);
    params.not_before = OffsetDateTime::from_unix_timestamp(now - BACKDATE_SECONDS)?;
    params.not_after = OffsetDateTime::from_unix_timestamp(expires)?;
    Ok(params)
}

#[cfg(test)]
mod tests {
    use probelight_proto::Timestamp;
    use rustls::pki_types::{CertificateDer, pem::PemObject as _};

    use super::*;

    const DAY: i64 = 86_400;
    const LIFETIME: i64 = 90 * DAY;

    #[test]
    fn for_thirty_years_a_client_with_a_year_old_bundle_trusts_what_is_served() {
        let names = ["probelight".to_string()];
        let start = 1_800_000_000;
        let mut authorities = Authorities::default().renewed(LIFETIME, start).unwrap();
        let mut served = authorities.issue(&names, LIFETIME, start).unwrap();
        let mut bundles = Vec::new();
        for month in 0..360_usize {
            let now = start + month as i64 * 30 * DAY;
            authorities = authorities.renewed(LIFETIME, now).unwrap();
            if served.is_due(now) {
                served = authorities.issue(&names, LIFETIME, now).unwrap();
            }
            bundles.push(authorities.bundle());
            assert!(authorities.0.len() <= 2);

            let chain = [CertificateDer::from_pem_slice(served.certificate.as_bytes()).unwrap()];
            for bundle in [&bundles[month.saturating_sub(12)], &bundles[month]] {
                let at = Timestamp::from_secs(now);
                let verdict =
                    probelight_facts::judge_certificate(&chain, bundle.as_bytes(), &names[0], at);
                let verdict = verdict.unwrap();
                assert!(
                    !(verdict.expired || verdict.untrusted || verdict.name_mismatch),
                    "{month}"
                );
            }
        }
        bundles.dedup();
        assert!(bundles.len() > 6, "the CA was never replaced");
    }
}
