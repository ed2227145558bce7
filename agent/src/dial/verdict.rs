//! How a dial ended, and the steps that probes and calls have in common: connect and handshake.

use libc::{ECONNREFUSED, ECONNRESET, ETIMEDOUT};
use probelight_agent_ebpf::head::shape;
use probelight_proto::v1::{Dial, Outcome, Refusal, ReplyShape, Stage};

use super::wire::{ConnectFailure, HandshakeEnd, Wire};
use crate::clock::{MILLISECOND, Nanos, span};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Verdict {
    pub outcome: Outcome,
    pub stage: Stage,
    pub at: Nanos,
    pub refusal: Refusal,
}

/// What can be said of a step so far.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ruling {
    /// Ask again on the next record, or at this time.
    Wait(Nanos),
    Ended(Verdict),
    /// The client left early, or the rest cannot be seen. It counts neither way.
    Void,
}

pub fn ended(outcome: Outcome, stage: Stage, at: Nanos) -> Ruling {
    Ruling::Ended(Verdict { outcome, stage, at, refusal: Refusal::Unspecified })
}

/// How long the client waits. Several timeouts may apply when probes or webhooks are alike.
#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    pub from: Nanos,
    pub shortest: Nanos,
    pub longest: Nanos,
}

impl Timeouts {
    pub fn new(from: Nanos, timeouts: impl Iterator<Item = Nanos> + Clone) -> Option<Self> {
        Some(Self { from, shortest: timeouts.clone().min()?, longest: timeouts.max()? })
    }

    pub fn deadline(&self) -> Nanos {
        self.from + self.longest
    }

    /// Keeps a step only if it came in time.
    pub fn in_time(&self, at: Option<Nanos>) -> Option<Nanos> {
        at.filter(|&at| at <= self.deadline())
    }

    /// Whether a client that leaves now has run out of time. Its timer started before we saw anything.
    pub fn is_spent(&self, at: Nanos) -> bool {
        at >= self.from + self.shortest / 10 * 8
    }

    /// Rules on a step that has not happened: the client gave up, the deadline passed, or neither.
    pub fn wait(&self, stage: Stage, client_closed: Option<Nanos>, now: Nanos) -> Ruling {
        match self.in_time(client_closed) {
            Some(at) if self.is_spent(at) => ended(Outcome::Timeout, stage, at),
            Some(_) => Ruling::Void,
            None if now >= self.deadline() => ended(Outcome::Timeout, stage, self.deadline()),
            None => Ruling::Wait(self.deadline()),
        }
    }

    /// The same, where the server may also have hung up.
    pub fn wait_for_server(&self, stage: Stage, wire: &Wire, now: Nanos) -> Ruling {
        let first = |&at: &Nanos| wire.client_closed.is_none_or(|client| at <= client);
        match self.in_time(wire.server_closed).filter(first) {
            Some(at) => ended(Outcome::Reset, stage, at),
            None => self.wait(stage, wire.client_closed, now),
        }
    }
}

/// Gives the time of the connection, or the ruling on a dial that has none.
pub fn connection(wire: &Wire, timeouts: &Timeouts, now: Nanos) -> Result<Nanos, Ruling> {
    if let Some(at) = timeouts.in_time(wire.connected) {
        return Ok(at);
    }
    let failure = wire.connect_failure.filter(|failure| failure.at <= timeouts.deadline());
    Err(match failure {
        Some(failure) => connect_failed(wire, failure, timeouts, now),
        None => timeouts.wait(Stage::Connect, wire.client_closed, now),
    })
}

fn connect_failed(wire: &Wire, failure: ConnectFailure, timeouts: &Timeouts, now: Nanos) -> Ruling {
    let at = failure.at;
    let refused = |refusal| {
        Ruling::Ended(Verdict { outcome: Outcome::Refused, stage: Stage::Connect, at, refusal })
    };
    match failure.errno {
        _ if !failure.had_port => ended(Outcome::NoSourcePort, Stage::NotDialled, at),
        ECONNREFUSED if failure.by_reset => refused(Refusal::Reset),
        ECONNREFUSED if wire.sees_packets() => refused(Refusal::Icmp),
        ECONNREFUSED | ECONNRESET => refused(Refusal::Unspecified),
        ETIMEDOUT => ended(Outcome::Timeout, Stage::Connect, at),
        // An ICMP error that comes while connect() holds the socket leaves no errno behind.
        0 if failure.error_queued || (wire.syns == 0 && at < wire.began + 5 * MILLISECOND) => {
            refused(match wire.syns {
                0 if wire.sees_packets() => Refusal::LocalReject,
                0 => Refusal::Unspecified,
                _ => Refusal::Icmp,
            })
        }
        0 => timeouts.wait(Stage::Connect, Some(at), now),
        _ => ended(Outcome::Unreachable, Stage::Connect, at),
    }
}

/// Gives the time that the TLS handshake ended well, or the ruling on one that has not.
pub fn handshake(wire: &Wire, timeouts: &Timeouts, now: Nanos) -> Result<Nanos, Ruling> {
    let reply = wire.reply.filter(|reply| reply.at <= timeouts.deadline() && !wire.is_adopted());
    if let Some(reply) = reply.filter(|reply| reply.head.shape != shape::TLS) {
        return Err(ended(Outcome::WrongProtocol, Stage::Tls, reply.at));
    }
    match wire.handshake.filter(|(at, _)| *at <= timeouts.deadline()) {
        Some((at, HandshakeEnd::Done)) => Ok(at),
        Some((at, HandshakeEnd::Rejected)) => Err(ended(Outcome::TlsRejected, Stage::Tls, at)),
        Some((at, HandshakeEnd::ServerAlert)) => Err(ended(Outcome::TlsAlert, Stage::Tls, at)),
        None => Err(timeouts.wait_for_server(Stage::Tls, wire, now)),
    }
}

/// Go's whole answer to plain HTTP on a TLS port is this long, and is its only one in HTTP/1.0.
pub fn is_go_refusing_plain_http(wire: &Wire) -> bool {
    wire.reply.is_some_and(|reply| {
        let head = reply.head;
        (head.shape, head.detail, head.number, reply.bytes) == (shape::STATUS, 0, 400, 76)
    })
}

/// The parts of a dial that come from the wire.
pub fn describe(wire: &Wire, began: Nanos, verdict: Verdict, pooled: bool) -> Dial {
    let in_time = |at: Option<Nanos>| at.filter(|&at| at <= verdict.at && !pooled);
    let connected = in_time(wire.connected);
    let shaken =
        in_time(wire.handshake.filter(|(_, end)| *end == HandshakeEnd::Done).map(|(at, _)| at));
    let reply = wire.reply.filter(|reply| in_time(Some(reply.at)).is_some());
    let reply_shape = reply.map_or(ReplyShape::Unspecified, |reply| reply.reply_shape());
    let status = reply.filter(|reply| reply.head.shape == shape::STATUS);
    Dial {
        stage: verdict.stage.into(),
        outcome: verdict.outcome.into(),
        refusal: verdict.refusal.into(),
        address: wire.server.ip().to_string(),
        port: wire.server.port().into(),
        source_address: wire.client.ip().to_string(),
        source_port: wire.client.port().into(),
        count: 1,
        connect_time: connected.map(|at| span(wire.began, at)),
        handshake_time: connected.zip(shaken).map(|(from, to)| span(from, to)),
        elapsed: Some(span(began, verdict.at)),
        status: status.map_or(0, |reply| reply.head.number.into()),
        reply: reply_shape.into(),
        pooled,
        transmission: wire.transmission,
        peer_reset: verdict.outcome == Outcome::Reset && wire.server_reset,
        tls_version: wire.tls_version.into(),
        ..Dial::default()
    }
}
