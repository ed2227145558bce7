//! The start of every TLS configuration in probelight's programs.

use rustls::{
    ClientConfig, ConfigBuilder, DEFAULT_VERSIONS, NamedGroup, RootCertStore, ServerConfig,
    SupportedProtocolVersion, WantsVerifier, crypto::CryptoProvider,
};

type Versions<'a> = &'a [&'static SupportedProtocolVersion];

/// The algorithms. X25519 leads, since thousands of agents may reconnect at once, and a key exchange
/// on P-384 costs the aggregator many times as much.
pub fn provider() -> CryptoProvider {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but kube uses it too")]
    let mut provider = rustls::crypto::ring::default_provider();
    provider.kx_groups.sort_by_key(|group| group.name() != NamedGroup::X25519);
    provider
}

/// A client that has yet to be told whom to trust.
pub fn client(versions: Versions) -> ConfigBuilder<ClientConfig, WantsVerifier> {
    ClientConfig::builder_with_provider(provider().into())
        .with_protocol_versions(versions)
        .expect("ring has cipher suites for every version")
}

/// A client that trusts these roots, and has no certificate of its own.
pub fn client_trusting(roots: RootCertStore) -> ClientConfig {
    client(DEFAULT_VERSIONS).with_root_certificates(roots).with_no_client_auth()
}

/// A server that has yet to be given its certificate.
pub fn server(versions: Versions) -> ConfigBuilder<ServerConfig, WantsVerifier> {
    ServerConfig::builder_with_provider(provider().into())
        .with_protocol_versions(versions)
        .expect("ring has cipher suites for every version")
}
