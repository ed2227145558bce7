//! The listening sockets of the node and its pods, with when each opened and closed.

use std::{collections::HashMap, net::SocketAddr};

use probelight_agent_ebpf::records::Listen;

use crate::{
    clock::{Nanos, SECOND},
    kernel::record::{socket_address, text},
};

/// Of one container, or of the node outside containers. Closed ones make room first.
const MAX_PER_OWNER: usize = 256;
/// A closed listener of the node's is kept for verdicts that come late.
const NODE_KEEPS_CLOSED: Nanos = 60 * SECOND;

#[derive(Clone, Debug)]
pub struct Socket {
    name: u64,
    pub address: SocketAddr,
    pub v6_only: bool,
    pub network: u32,
    pub backlog: u32,
    pub process: String,
    /// `None` if it is older than the agent.
    pub opened: Option<Nanos>,
    pub closed: Option<Nanos>,
}

impl Socket {
    pub fn is_open_at(&self, at: Nanos) -> bool {
        self.opened.is_none_or(|opened| opened <= at)
            && self.closed.is_none_or(|closed| at < closed)
    }

    /// Whether it takes a connection to this address that reaches its network namespace.
    pub fn accepts(&self, server: SocketAddr) -> bool {
        let own = self.address.ip();
        let is_family_served =
            own.is_ipv4() == server.is_ipv4() || (own.is_ipv6() && !self.v6_only);
        self.address.port() == server.port()
            && (own == server.ip() || (own.is_unspecified() && is_family_served))
    }
}

/// Listeners by their owner: a container's ID, or "" for the node.
#[derive(Default)]
pub struct Listeners {
    by_owner: HashMap<String, Vec<Socket>>,
    owners: HashMap<u64, String>,
    /// Listeners that were left out because their owner has too many.
    pub overflow: u64,
}

impl Listeners {
    /// Takes in an open listener, and gives it back if it is new.
    pub fn open(&mut self, owner: &str, record: &Listen, opened: Option<Nanos>) -> Option<Socket> {
        let address = socket_address(record.local);
        // The kernel reuses a socket's name, and the records that said so may have been lost.
        let is_it = |known: &Socket| {
            (known.name, known.address, known.closed) == (record.socket, address, None)
        };
        let is_known =
            || self.owners.get(&record.socket).is_some_and(|it| self.of(it).iter().any(is_it));
        if address.port() == 0 || (opened.is_none() && is_known()) {
            return None;
        }
        self.close(record.socket, record.header.time_ns);
        let sockets = self.by_owner.entry(owner.to_owned()).or_default();
        if sockets.len() >= MAX_PER_OWNER {
            let Some(closed) = sockets.iter().position(|socket| socket.closed.is_some()) else {
                self.overflow += 1;
                return None;
            };
            sockets.remove(closed);
        }
        let socket = Socket {
            name: record.socket,
            address,
            v6_only: record.v6_only != 0 && address.is_ipv6(),
            network: record.network,
            backlog: record.backlog,
            process: text(&record.process),
            opened,
            closed: None,
        };
        sockets.push(socket.clone());
        self.owners.insert(record.socket, owner.to_owned());
        Some(socket)
    }

    /// Closes a listener, and gives it back with its owner if it was known.
    pub fn close(&mut self, name: u64, at: Nanos) -> Option<(String, Socket)> {
        let owner = self.owners.remove(&name)?;
        let socket =
            self.by_owner.get_mut(&owner)?.iter_mut().rfind(|socket| socket.name == name)?;
        socket.closed = Some(at);
        Some((owner, socket.clone()))
    }

    /// Closes the listeners that a full listing no longer has.
    pub fn close_all_but(&mut self, listing: &[Listen], listed_at: Nanos) {
        let listed: std::collections::HashSet<_> =
            listing.iter().map(|record| record.socket).collect();
        let gone: Vec<_> =
            self.owners.keys().filter(|name| !listed.contains(name)).copied().collect();
        for name in gone {
            self.close(name, listed_at);
        }
    }

    pub fn of(&self, owner: &str) -> &[Socket] {
        self.by_owner.get(owner).map_or(&[], Vec::as_slice)
    }

    pub fn all(&self) -> impl Iterator<Item = (&str, &Socket)> {
        let owners = self.by_owner.iter();
        owners
            .flat_map(|(owner, sockets)| sockets.iter().map(move |socket| (owner.as_str(), socket)))
    }

    pub fn forget_old(&mut self, now: Nanos, is_known: impl Fn(&str) -> bool) {
        self.by_owner.retain(|owner, _| owner.is_empty() || is_known(owner));
        self.owners.retain(|_, owner| self.by_owner.contains_key(owner));
        if let Some(sockets) = self.by_owner.get_mut("") {
            sockets.retain(|socket| socket.closed.is_none_or(|at| now < at + NODE_KEEPS_CLOSED));
        }
    }
}
