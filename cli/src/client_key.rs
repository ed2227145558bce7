//! Lets a kubeconfig hold an X.509 version 1 client certificate, as MicroK8s's does.
//!
//! rustls reads only version 3, and reads a client's own certificate only to compare it with a key
//! that tells its public half. The API server makes that comparison anyway.

use std::sync::Arc;

use probelight_proto::tls;
use rustls::{
    Error, SignatureAlgorithm, SignatureScheme,
    crypto::{CryptoProvider, KeyProvider, ring},
    pki_types::PrivateKeyDer,
    sign::{Signer, SigningKey},
};

pub fn accept_any_version() {
    drop(CryptoProvider { key_provider: &Keys, ..tls::provider() }.install_default());
}

#[derive(Debug)]
struct Keys;

impl KeyProvider for Keys {
    fn load_private_key(&self, key: PrivateKeyDer<'static>) -> Result<Arc<dyn SigningKey>, Error> {
        Ok(Arc::new(OnlyPrivate(ring::sign::any_supported_type(&key)?)))
    }
}

#[derive(Debug)]
struct OnlyPrivate(Arc<dyn SigningKey>);

impl SigningKey for OnlyPrivate {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        self.0.choose_scheme(offered)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        self.0.algorithm()
    }
}
