//! Words that every program shows alike.

use crate::v1::{Dial, Dialer, Outcome, ProbeKind, Stage};

/// "1 pod", "3 pods".
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// An address and a port, with brackets for IPv6.
pub fn endpoint(address: &str, port: u32) -> String {
    if address.contains(':') { format!("[{address}]:{port}") } else { format!("{address}:{port}") }
}

impl ProbeKind {
    /// "liveness", "readiness" or "startup".
    pub fn word(self) -> &'static str {
        match self {
            Self::Liveness => "liveness",
            Self::Readiness => "readiness",
            Self::Startup => "startup",
            Self::Unspecified => "unknown",
        }
    }
}

impl Dialer {
    /// Who dialled, as a noun.
    pub fn word(self) -> &'static str {
        match self {
            Self::Kubelet => "kubelet",
            Self::ApiServer => "API server",
            Self::Konnectivity => "konnectivity agent",
            Self::Peer => "client",
            Self::Unspecified => "unknown dialer",
        }
    }
}

impl Dial {
    /// The dialled address and port, with brackets for IPv6.
    pub fn destination(&self) -> String {
        endpoint(&self.address, self.port)
    }

    /// How it ended, in a few words: "refused", "connect timeout", "status 503".
    pub fn verdict(&self) -> String {
        match (self.outcome(), self.stage()) {
            (Outcome::BadStatus, _) => return format!("status {}", self.status),
            (Outcome::Ok, _) => "ok",
            (Outcome::Refused, _) => "refused",
            (Outcome::Timeout, Stage::Connect) => "connect timeout",
            (Outcome::Timeout, Stage::Tls) => "TLS handshake timeout",
            (Outcome::Timeout, _) => "reply timeout",
            (Outcome::Unreachable, _) => "unreachable",
            (Outcome::Reset, _) if self.peer_reset => "reset",
            (Outcome::Reset, _) => "closed with no reply",
            (Outcome::TlsRejected, _) => "certificate rejected",
            (Outcome::WrongProtocol, _) => "reply in another protocol",
            (Outcome::NoSourcePort, _) => "no free source port",
            (Outcome::BodyStalled, _) => "body stalled",
            (Outcome::TlsAlert, _) => "TLS alert from the server",
            (Outcome::ProxyFailed, _) => "proxy opened no tunnel",
            (Outcome::Unspecified, _) => "unknown outcome",
        }
        .into()
    }
}
