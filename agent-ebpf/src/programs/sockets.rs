//! Follows sockets through connect() and listen().

use aya_ebpf::{
    helpers::{bpf_get_current_comm, generated::bpf_skc_to_tcp_sock},
    macros::btf_tracepoint,
    programs::BtfTracePointContext,
};
use probelight_agent_ebpf::{
    records::{ConnectEnd, Open, kind, open},
    settings::{ABSENT, Setting},
    tables::{Endpoint, LastPeer, OUTBOUND_KEPT_NS, OutboundCount, OutboundKey, role, slot},
};

use crate::{
    kernel::{
        ECONNREFUSED, ECONNRESET, IPPROTO_TCP, Object, TCP_ESTABLISHED, TCP_LISTEN, TCP_SYN_RECV,
        TCP_SYN_SENT, Typed, current_cgroup, now_ns, setting, socket_name,
    },
    listeners,
    maps::{
        CONNECTING, FAILURE_SLOTS, FLOWS, LAST_PEERS, OUTBOUND, follow, header, may_be_dialer,
        roles, send, send_waking_if, value,
    },
};

#[btf_tracepoint(function = "inet_sock_set_state")]
fn socket_state(context: BtfTracePointContext) -> u32 {
    let (old, new): (u32, u32) = (context.arg(1), context.arg(2));
    // Eight of a connection's ten changes of state leave here. The socket of an accepted connection
    // is a copy of its listener, so it too changes from TCP_LISTEN.
    const WATCHED: u32 = 1 << TCP_SYN_SENT | 1 << TCP_LISTEN;
    if (1 << (old & 15) | 1 << (new & 15)) & WATCHED == 0
        || (old, new) == (TCP_LISTEN, TCP_SYN_RECV)
    {
        return 0;
    }
    let socket = Typed::new(context.arg(0));
    if socket.read::<u16>(Setting::SockProtocol) != u16::from(IPPROTO_TCP) {
        return 0;
    }
    if new == TCP_SYN_SENT {
        connect_began(socket);
    } else if old == TCP_SYN_SENT {
        connect_ended(socket, new == TCP_ESTABLISHED);
    } else {
        listen_changed(socket, old == TCP_LISTEN);
    }
    0
}

/// This is the one change of state that runs in the dialer.
#[inline(always)]
fn connect_began(socket: Typed) -> Option<()> {
    let cgroup = current_cgroup();
    if setting(Setting::SockCgroup) != ABSENT && !may_be_dialer(cgroup) {
        return None;
    }
    let roles = roles(cgroup);
    let flow = socket_name(socket.pointer());
    if roles & role::POD != 0 && setting(Setting::SockCgroup) == ABSENT {
        let _ = CONNECTING.insert(flow, cgroup, 0);
    }
    if roles & (role::KUBELET | role::CALLER) == 0 {
        return None;
    }
    // Of all that a kubelet dials, only its probes set SO_LINGER; lifecycle hooks do not.
    let lingers = socket.read::<u64>(Setting::SockFlags) >> setting(Setting::LingerFlag) & 1 == 1;
    let probe = roles & role::KUBELET != 0
        && lingers
        && socket.socket_network() == setting(Setting::NodeNetwork);
    if !probe && roles & role::CALLER == 0 {
        // The socket's memory may have been a followed connection's.
        return FLOWS.remove(flow).ok();
    }
    follow(flow)?;
    let client = socket.address(Setting::SockLocalV4, Setting::SockLocalV6);
    send_waking_if(
        false,
        &Open {
            header: header(kind::OPEN),
            flow,
            cgroup,
            client: Endpoint { address: client, port: 0 },
            server: socket.remote(),
            flags: if probe { open::PROBE } else { 0 }
                | if roles & role::PACKETS != 0 { open::PACKETS } else { 0 },
            padding: 0,
        },
    );
    Some(())
}

#[inline(always)]
fn connect_ended(socket: Typed, established: bool) {
    let flow = socket_name(socket.pointer());
    let cgroup = socket_cgroup(socket, flow);
    let may_be_followed = setting(Setting::SockCgroup) == ABSENT || may_be_dialer(cgroup);
    if !may_be_followed || FLOWS.get_ptr(flow).is_none() {
        if established {
            note_success(socket, cgroup)
        } else {
            count_failure(socket, cgroup)
        };
        return;
    }
    let record = ConnectEnd {
        header: header(kind::CONNECT_END),
        flow,
        error: socket.read::<u32>(Setting::SockError) as u16,
        client_port: source_port(socket),
        established: established.into(),
        error_queued: (socket.read::<u32>(Setting::SockErrorQueueLength) != 0).into(),
    };
    send_waking_if(!established, &record);
    if !established {
        let _ = FLOWS.remove(flow);
    }
}

/// `skc_num` is cleared before a close is traced, and `inet_sport` lies beyond the `struct sock`
/// that the verifier lets us read, unless a helper vouches that this is a TCP socket.
#[inline(always)]
fn source_port(socket: Typed) -> u16 {
    // SAFETY: the verifier checks that the argument is a socket.
    let tcp = unsafe { bpf_skc_to_tcp_sock(socket.pointer().cast_mut().cast()) };
    if tcp.is_null() { 0 } else { u16::from_be(Typed::new(tcp.cast()).read(Setting::InetPort)) }
}

/// On kernels whose sockets do not tell, it is 0 unless the socket is a pod's.
#[inline(always)]
fn socket_cgroup(socket: Typed, flow: u64) -> u64 {
    if setting(Setting::SockCgroup) != ABSENT {
        return socket.follow(Setting::SockCgroup).map_or(0, Typed::cgroup_id);
    }
    let Some(&mut cgroup) = value(CONNECTING.get_ptr_mut(flow)) else { return 0 };
    let _ = CONNECTING.remove(flow);
    cgroup
}

/// Notes whom a failing container reached, and marks its earlier failures to reach that peer as over.
#[inline(always)]
fn note_success(socket: Typed, cgroup: u64) -> Option<()> {
    let failed_at = value(FAILURE_SLOTS.get_ptr_mut(slot(cgroup))).filter(|at| **at != 0)?;
    if now_ns() > *failed_at + OUTBOUND_KEPT_NS {
        *failed_at = 0;
    }
    let key = OutboundKey { cgroup, peer: socket.remote(), padding: 0 };
    if let Some(last) = value(LAST_PEERS.get_ptr_mut(cgroup)) {
        *last = LastPeer { time_ns: now_ns(), peer: key.peer, padding: 0 };
    }
    value(OUTBOUND.get_ptr_mut(key))?.recovered = 1;
    Some(())
}

/// Counts a container's failed connection in a map, so that a flood of them costs no records.
#[inline(always)]
fn count_failure(socket: Typed, cgroup: u64) -> Option<()> {
    if roles(cgroup) & role::POD == 0 {
        return None;
    }
    let key = OutboundKey { cgroup, peer: socket.remote(), padding: 0 };
    let counted = value(OUTBOUND.get_ptr_mut(key));
    let rejected = socket.read::<u32>(Setting::SockErrorQueueLength) != 0;
    let error = match socket.read::<u32>(Setting::SockError) {
        0 if rejected => ECONNREFUSED,
        error => error,
    };
    let now = now_ns();
    // A failure after a success begins a new outage, which must not be dated from an earlier one.
    let ongoing = counted.as_ref().filter(|old| old.recovered == 0);
    let mut update =
        ongoing.map_or(OutboundCount { first_ns: now, ..Default::default() }, |old| **old);
    (update.last_ns, update.error) = (now, error);
    update.count += 1;
    update.refusals += u32::from(matches!(error, ECONNRESET | ECONNREFUSED));
    match counted {
        Some(counted) => *counted = update,
        None => OUTBOUND.insert(key, update, 0).ok()?,
    }
    *value(FAILURE_SLOTS.get_ptr_mut(slot(cgroup)))? = now;
    Some(())
}

#[inline(always)]
fn listen_changed(socket: Typed, closed: bool) {
    let cgroup = current_cgroup();
    // Any task may do the last close, so the agent sorts those out.
    if closed || listeners::is_ours(socket, cgroup) {
        let process = bpf_get_current_comm().unwrap_or_default();
        send(&listeners::record(socket, cgroup, process, closed));
    }
}
