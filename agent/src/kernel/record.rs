//! Turns the ring buffer's bytes back into records.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use bytemuck::try_pod_read_unaligned as read;
use probelight_agent_ebpf::{
    Address,
    records::{Cgroup, ConnectEnd, Exit, Listen, Open, Request, Segment, Signal, kind},
    tables::Endpoint,
};

/// One record from the programs.
#[derive(Clone, Copy, Debug)]
pub enum Record {
    Open(Open),
    ConnectEnd(ConnectEnd),
    Segment(Segment),
    Request(Request),
    Listen(Listen),
    Cgroup(Cgroup),
    Signal(Signal),
    Exit(Exit),
}

impl Record {
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        match u64::from_ne_bytes(*bytes.first_chunk()?) {
            kind::OPEN => read(bytes).map(Self::Open),
            kind::CONNECT_END => read(bytes).map(Self::ConnectEnd),
            kind::SEGMENT => read(bytes).map(Self::Segment),
            kind::REQUEST => read(bytes).map(Self::Request),
            kind::LISTEN => read(bytes).map(Self::Listen),
            kind::CGROUP => read(bytes).map(Self::Cgroup),
            kind::SIGNAL => read(bytes).map(Self::Signal),
            kind::EXIT => read(bytes).map(Self::Exit),
            _ => return None,
        }
        .ok()
    }
}

pub fn ip_address(address: Address) -> IpAddr {
    Ipv6Addr::from(bytemuck::cast::<_, [u8; 16]>(address)).to_canonical()
}

pub fn socket_address(endpoint: Endpoint) -> SocketAddr {
    SocketAddr::new(ip_address(endpoint.address), endpoint.port as u16)
}

pub fn endpoint(address: SocketAddr) -> Endpoint {
    let ip = match address.ip() {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    };
    Endpoint { address: bytemuck::cast(ip.octets()), port: address.port().into() }
}

/// A string that the kernel padded with zeros.
pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}
