//! Describes listening sockets, and finds those that are older than the agent.

use probelight_agent_ebpf::{
    records::{Listen, kind},
    settings::Setting,
    tables::{Endpoint, role},
};

use crate::{
    iterators::OpenFile,
    kernel::{
        AF_INET, AF_INET6, IPPROTO_TCP, Object, TCP_LISTEN, Typed, Untyped, setting, socket_name,
    },
    maps::{header, roles},
};

#[inline(always)]
pub fn is_ours(socket: impl Object, cgroup: u64) -> bool {
    roles(cgroup) & role::POD != 0 || socket.socket_network() == setting(Setting::NodeNetwork)
}

#[inline(always)]
pub fn record(socket: impl Object, cgroup: u64, process: [u8; 16], closed: bool) -> Listen {
    let v6_only = setting(Setting::SockV6Only);
    Listen {
        header: header(kind::LISTEN),
        socket: socket_name(socket.pointer()),
        cgroup,
        process,
        local: Endpoint {
            address: socket.address(Setting::SockLocalV4, Setting::SockLocalV6),
            port: socket.read::<u16>(Setting::SockBoundPort).into(),
        },
        network: socket.socket_network(),
        backlog: socket.read(Setting::SockBacklog),
        v6_only: (socket.read_at::<u8>(v6_only / 8) >> (v6_only % 8) & 1).into(),
        closed: closed.into(),
    }
}

/// Runs once for each open file. Unlike `/proc/PID/fd`, it needs no SYS_PTRACE to tell the owner.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task_file")]
fn existing_listeners(context: &OpenFile) -> u32 {
    if !context.task.is_null() && !context.file.is_null() {
        write_if_listening(context);
    }
    0
}

#[inline(always)]
fn write_if_listening(context: &OpenFile) -> Option<()> {
    let socket = tcp_listener(context.socket()?)?;
    let cgroup = Typed::new(context.task).task_cgroup();
    if is_ours(socket, cgroup) {
        let process = Untyped::new(context.task).read(Setting::TaskComm);
        context.output.write(&record(socket, cgroup, process, false));
    }
    Some(())
}

/// The TCP socket that listens for this one. Go listens with MPTCP, whose first subflow does it.
#[inline(always)]
fn tcp_listener(socket: Untyped) -> Option<Untyped> {
    const IPPROTO_MPTCP: u16 = 262;
    if u32::from(socket.read::<u8>(Setting::SockState)) != TCP_LISTEN
        || !matches!(socket.read(Setting::SockFamily), AF_INET | AF_INET6)
    {
        return None;
    }
    match socket.read::<u16>(Setting::SockProtocol) {
        IPPROTO_MPTCP => socket.follow(Setting::MptcpFirst),
        protocol => (protocol == u16::from(IPPROTO_TCP)).then_some(socket),
    }
}
