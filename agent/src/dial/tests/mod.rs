//! Plays records to the tracker, with the time in milliseconds.

mod calls;
mod probes;

use std::{net::SocketAddr, sync::Arc};

use probelight_agent_ebpf::{
    head::Head,
    records::{ConnectEnd, Header, Open, Request, Segment, open, segment},
};
use probelight_proto::v1::{Pod, Probe};

use super::{Candidate, Directory, Results, Tracker};
use crate::{
    clock::{MILLISECOND, Nanos},
    kernel::record::{Record, endpoint},
    node::targets::Targets,
};

#[derive(Default)]
struct Known {
    probes: Vec<Probe>,
    targets: Targets,
}

impl Directory for Known {
    fn probes_of(&self, server: SocketAddr, _: Nanos) -> Vec<Candidate> {
        let candidate = |probe: &Probe| Candidate {
            pod: Arc::new(Pod::default()),
            container: "app".into(),
            container_id: "id".into(),
            probe: probe.clone(),
        };
        self.probes
            .iter()
            .filter(|probe| probe.port == u32::from(server.port()))
            .map(candidate)
            .collect()
    }

    fn targets(&self) -> &Targets {
        &self.targets
    }

    fn is_own(&self, _: SocketAddr) -> bool {
        false
    }
}

/// One connection at a time, under one name, as when the kernel reuses a socket's memory.
#[derive(Default)]
struct Play {
    known: Known,
    tracker: Tracker,
    port: u16,
}

fn header(millis: u64) -> Header {
    Header { kind: 0, time_ns: millis * MILLISECOND }
}

fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))
}

fn tls(kind: u8, length: u16) -> Vec<u8> {
    [&[kind, 3, 3][..], &length.to_be_bytes(), &vec![0; length.into()]].concat()
}

fn after_change_cipher_spec(record: &[u8]) -> Vec<u8> {
    [&[20, 3, 3, 0, 1, 1], record].concat()
}

impl Play {
    fn record(&mut self, record: Record) -> &mut Self {
        self.tracker.record(&record, &self.known);
        self
    }

    fn server(&self) -> SocketAddr {
        ([10, 0, 0, 2], self.port).into()
    }

    fn open(&mut self, at: u64, port: u16, flags: u32) -> &mut Self {
        self.port = port;
        let (client, server) = (endpoint(([10, 0, 0, 1], 0).into()), endpoint(self.server()));
        let flags = flags | open::PACKETS;
        self.record(Record::Open(Open {
            header: header(at),
            flow: 1,
            cgroup: 1,
            client,
            server,
            flags,
            padding: 0,
        }))
    }

    fn connect_ends(&mut self, at: u64, established: bool) -> &mut Self {
        let established = established.into();
        let end = ConnectEnd {
            header: header(at),
            flow: 1,
            error: 0,
            client_port: 40_000,
            established,
            error_queued: 0,
        };
        self.record(Record::ConnectEnd(end))
    }

    fn connect(&mut self, at: u64, port: u16, flags: u32) -> &mut Self {
        self.open(at, port, flags)
            .segment(at, segment::OUTBOUND | segment::SYN, b"")
            .connect_ends(at, true)
    }

    fn segment(&mut self, at: u64, flags: u16, payload: &[u8]) -> &mut Self {
        self.record(Record::Segment(Segment {
            header: header(at),
            flow: 1,
            remote: endpoint(self.server()),
            payload_bytes: payload.len() as u32,
            head: if payload.is_empty() { Head::default() } else { Head::parse(&padded(payload)) },
            flags,
            local_port: 40_000,
            padding: 0,
        }))
    }

    fn send(&mut self, at: u64, payload: &[u8]) -> &mut Self {
        self.segment(at, segment::OUTBOUND | segment::OUTSTANDING, payload)
    }

    fn request(&mut self, at: u64, method: &str, target: &str) -> &mut Self {
        self.send(at, format!("{method} {target} HTTP/1.1").as_bytes());
        self.record(Record::Request(Request {
            header: header(at),
            flow: 1,
            target: padded(target.as_bytes()),
        }))
    }

    fn receive(&mut self, at: u64, payload: &[u8]) -> &mut Self {
        self.segment(at, segment::PROGRESS, payload)
    }

    fn close(&mut self, at: u64) -> &mut Self {
        self.segment(at, segment::OUTBOUND | segment::FIN, b"")
    }

    fn shake_hands(&mut self, at: u64) -> &mut Self {
        self.send(at, &tls(22, 1500)).receive(at, &tls(22, 122));
        self.send(at, &after_change_cipher_spec(&tls(23, 53)))
    }

    fn results(&mut self, at: u64) -> Results {
        self.tracker.advance(at * MILLISECOND, &self.known)
    }
}
