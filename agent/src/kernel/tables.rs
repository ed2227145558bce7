//! The agent's side of the maps.

use std::{
    collections::HashSet, mem::MaybeUninit, net::SocketAddr, os::fd::OwnedFd, time::Duration,
};

use aya::{
    Ebpf,
    maps::{Array, HashMap, Map, MapData, MapError, PerCpuArray, RingBuf},
};
use probelight_agent_ebpf::{
    connection::{ClosedConnections, Connection},
    flow::Flow,
    look::{Notes, Replies, Thread, Traced},
    tables::{
        DropCount, DropKey, Endpoint, LastPeer, MAX_FLOWS, OutboundCount, OutboundKey, PORT_WORDS,
        RING_BYTES, loss, role, slot,
    },
};
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

use super::{
    Counters, Feature, Kernel, KernelError, Layout,
    record::{Record, endpoint},
    syscalls,
};

/// More records than the ring holds, so that one drain empties it yet always ends.
const MAX_DRAIN: usize = RING_BYTES as usize / 32;

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Plain<T>(T);

#[allow(unsafe_code, reason = "the kernel fills these values")]
// SAFETY: `bytemuck::Pod` promises all that `aya::Pod` asks: no padding, and any bytes are valid.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

/// The maps.
pub struct Tables {
    records: RingBuf<MapData>,
    /// An epoll instance that is ready when a program asks for a wake-up.
    wake_ups: OwnedFd,
    losses: PerCpuArray<MapData, u64>,
    cgroups: HashMap<MapData, u64, u8>,
    dialer_slots: Array<MapData, u32>,
    flows: HashMap<MapData, u64, Plain<Flow>>,
    targets: HashMap<MapData, Plain<Endpoint>, u8>,
    ports: Array<MapData, u64>,
    outbound: HashMap<MapData, Plain<OutboundKey>, Plain<OutboundCount>>,
    failure_slots: Array<MapData, u64>,
    last_peers: HashMap<MapData, u64, Plain<LastPeer>>,
    drops: HashMap<MapData, Plain<DropKey>, Plain<DropCount>>,
    looks: HashMap<MapData, u64, Plain<Notes>>,
    watched: HashMap<MapData, u64, Plain<ClosedConnections>>,
    dialers: HashSet<u64>,
    watched_targets: HashSet<SocketAddr>,
    watched_ports: Vec<u64>,
    /// Entries that the agent could not add.
    refused_entries: u64,
}

fn take<T: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &str) -> Result<T, KernelError> {
    let map = ebpf.take_map(name).ok_or_else(|| KernelError::load(name, &"no such map"))?;
    T::try_from(map).map_err(|error| KernelError::load(name, &error))
}

/// Edge-triggered, so that records which asked for no wake-up do not end a wait.
fn wake_ups(records: &RingBuf<MapData>) -> rustix::io::Result<OwnedFd> {
    let wake_ups = epoll::create(CreateFlags::CLOEXEC)?;
    epoll::add(&wake_ups, records, EventData::new_u64(0), EventFlags::IN | EventFlags::ET)?;
    Ok(wake_ups)
}

impl Tables {
    pub(super) fn take(ebpf: &mut Ebpf) -> Result<Self, KernelError> {
        let mut traced: Array<MapData, Plain<Traced>> = take(ebpf, "TRACED")?;
        for (number, call) in syscalls::table() {
            traced
                .set(number, Plain(call), 0)
                .map_err(|error| KernelError::load("TRACED", &error))?;
        }
        let records = take(ebpf, "RECORDS")?;
        let wake_ups = wake_ups(&records).map_err(|error| KernelError::load("RECORDS", &error))?;
        Ok(Self {
            records,
            wake_ups,
            looks: take(ebpf, "LOOKS")?,
            watched: take(ebpf, "WATCHED")?,
            losses: take(ebpf, "LOSSES")?,
            cgroups: take(ebpf, "CGROUPS")?,
            dialer_slots: take(ebpf, "DIALER_SLOTS")?,
            flows: take(ebpf, "FLOWS")?,
            targets: take(ebpf, "TARGETS")?,
            ports: take(ebpf, "PORTS")?,
            outbound: take(ebpf, "OUTBOUND")?,
            failure_slots: take(ebpf, "FAILURE_SLOTS")?,
            last_peers: take(ebpf, "LAST_PEERS")?,
            drops: take(ebpf, "DROPS")?,
            dialers: HashSet::new(),
            watched_targets: HashSet::new(),
            watched_ports: vec![0; PORT_WORDS as usize],
            refused_entries: 0,
        })
    }

    /// Waits until a program asks for a wake-up, and says whether one did.
    pub fn wait(&self, longest: Duration) -> bool {
        let mut room = [MaybeUninit::uninit()];
        let ready = epoll::wait(&self.wake_ups, &mut room, longest.try_into().ok().as_ref());
        ready.is_ok_and(|(ready, _)| !ready.is_empty())
    }

    /// Empties the ring buffer.
    pub fn drain(&mut self) -> Vec<Record> {
        let records = std::iter::from_fn(|| Some(Record::decode(&self.records.next()?)));
        records.take(MAX_DRAIN).flatten().collect()
    }

    fn losses(&self, which: u32) -> u64 {
        self.losses.get(&which, 0).map_or(0, |per_cpu| per_cpu.iter().sum())
    }

    /// Records that found the ring buffer full, in all.
    pub fn ring_losses(&self) -> u64 {
        self.losses(loss::RING)
    }

    /// Entries that found a map full, in all.
    pub fn map_losses(&self) -> u64 {
        self.losses(loss::MAP) + self.refused_entries
    }

    pub fn set_roles(&mut self, cgroup: u64, roles: u8) {
        let is_dialer = roles & (role::KUBELET | role::CALLER) != 0;
        let changed =
            if is_dialer { self.dialers.insert(cgroup) } else { self.dialers.remove(&cgroup) };
        if changed {
            let sharing = self.dialers.iter().filter(|other| slot(**other) == slot(cgroup)).count();
            let set = self.dialer_slots.set(slot(cgroup), sharing as u32, 0);
            self.refused_entries += u64::from(set.is_err());
        }
        if roles == 0 {
            let _ = self.cgroups.remove(&cgroup);
        } else {
            self.refused_entries += u64::from(self.cgroups.insert(cgroup, roles, 0).is_err());
        }
    }

    /// Sets the addresses whose calls are followed.
    pub fn watch_targets(&mut self, wanted: HashSet<SocketAddr>) {
        for gone in self.watched_targets.difference(&wanted) {
            let _ = self.targets.remove(&Plain(endpoint(*gone)));
        }
        for new in wanted.difference(&self.watched_targets) {
            self.refused_entries +=
                u64::from(self.targets.insert(Plain(endpoint(*new)), 1, 0).is_err());
        }
        self.watched_targets = wanted;
    }

    pub fn watches_port(&self, port: u16) -> bool {
        self.watched_ports[usize::from(port / 64)] >> (port % 64) & 1 == 1
    }

    /// Sets the ports whose dropped SYNs are counted.
    pub fn watch_ports(&mut self, ports: impl Iterator<Item = u16>) {
        let mut wanted = vec![0; PORT_WORDS as usize];
        ports.for_each(|port| wanted[usize::from(port / 64)] |= 1 << (port % 64));
        for (index, (word, old)) in (0..).zip(wanted.iter().zip(&self.watched_ports)) {
            if word != old {
                self.refused_entries += u64::from(self.ports.set(index, word, 0).is_err());
            }
        }
        self.watched_ports = wanted;
    }

    /// Has the programs take notes on a cgroup, and says whether there was room.
    pub fn begin_look(&mut self, cgroup: u64, replies: Replies) -> bool {
        let notes = Notes { replies, ..bytemuck::Zeroable::zeroed() };
        self.looks.insert(cgroup, Plain(notes), 0).is_ok()
    }

    pub fn end_look(&mut self, cgroup: u64) -> Option<Notes> {
        let notes = self.looks.get(&cgroup, 0).ok()?;
        let _ = self.looks.remove(&cgroup);
        Some(notes.0)
    }

    // A walk starts over when its key is removed under it, hence the bounds below.

    pub fn flows(&self) -> Vec<u64> {
        self.flows.keys().take(MAX_FLOWS as usize).flatten().collect()
    }

    pub fn forget_flow(&mut self, flow: u64) {
        let _ = self.flows.remove(&flow);
    }

    pub fn forget_outbound(&mut self, key: OutboundKey) {
        let _ = self.outbound.remove(&Plain(key));
    }
}

impl Counters for Kernel {
    fn has(&self, feature: Feature) -> bool {
        !self.missing.contains(&feature)
    }

    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn outbound(&self) -> std::collections::HashMap<OutboundKey, OutboundCount> {
        let entries = self.tables.outbound.iter().take(super::MAX_LISTED as usize).flatten();
        entries.map(|(key, count)| (key.0, count.0)).collect()
    }

    fn drops(&self) -> std::collections::HashMap<DropKey, DropCount> {
        let entries = self.tables.drops.iter().take(super::MAX_LISTED as usize).flatten();
        entries.map(|(key, count)| (key.0, count.0)).collect()
    }

    fn last_peer(&mut self, cgroup: u64, now: u64) -> Option<LastPeer> {
        let Tables { failure_slots, last_peers, .. } = &mut self.tables;
        failure_slots.set(slot(cgroup), now, 0).ok()?;
        let known = last_peers.get(&cgroup, 0).ok();
        if known.is_none() {
            last_peers.insert(cgroup, Plain(LastPeer::default()), 0).ok()?;
        }
        Some(known?.0)
    }

    fn connections(&mut self) -> Option<Vec<Connection>> {
        let listed = self.iterate("open_connections");
        let listed = listed.inspect_err(|error| tracing::debug!("{error}")).ok()?;
        (listed.len() < super::MAX_LISTED as usize).then_some(listed)
    }

    fn watch(&mut self, cgroup: u64) -> bool {
        if self.watching.is_none() {
            let link = self.attach_for_a_while("connection_closed");
            self.watching = link.inspect_err(|error| tracing::debug!("{error}")).ok();
        }
        let empty: ClosedConnections = bytemuck::Zeroable::zeroed();
        self.watching.is_some() && self.tables.watched.insert(cgroup, Plain(empty), 0).is_ok()
    }

    fn unwatch(&mut self, cgroup: u64) {
        let _ = self.tables.watched.remove(&cgroup);
        if self.tables.watched.keys().next().is_none() {
            self.watching = None;
        }
    }

    fn closed_connections(&self, cgroup: u64) -> Option<ClosedConnections> {
        Some(self.tables.watched.get(&cgroup, 0).ok()?.0)
    }

    fn threads(&mut self) -> Vec<Thread> {
        self.iterate("pod_threads")
            .inspect_err(|error| tracing::debug!("{error}"))
            .unwrap_or_default()
    }

    fn forget_drops(&mut self, key: DropKey) {
        let _ = self.tables.drops.remove(&Plain(key));
    }
}
