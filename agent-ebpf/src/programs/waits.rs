//! Finds the connections on which a pod waits for a peer, or a client for the pod.

use aya_ebpf::helpers::generated::bpf_jiffies64;
use probelight_agent_ebpf::{look::WaitingSocket, settings::Setting, tables::role};

use crate::{
    iterators::OpenFile,
    kernel::{IPPROTO_TCP, Object, TCP_CLOSE_WAIT, TCP_ESTABLISHED, TCP_SYN_SENT, Typed, now_ns},
    maps::roles,
};

/// Data that leaves within so many jiffies of data that came is an answer to it, as HTTP/2's acknowledgements are.
const REFLEX: i32 = 2;
/// A socket that has sent more than this, and never received anything, expects no reply.
const LONGEST_FIRST_REQUEST: u32 = 3;

/// Runs once for each open file.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task_file")]
fn waiting_sockets(context: &OpenFile) -> u32 {
    if !context.task.is_null() && !context.file.is_null() {
        write_if_waiting(context);
    }
    0
}

#[inline(always)]
fn write_if_waiting(context: &OpenFile) -> Option<()> {
    let cgroup = Typed::new(context.task).task_cgroup();
    if roles(cgroup) & role::POD == 0 {
        return None;
    }
    let socket = context.socket()?;
    if socket.read::<u16>(Setting::SockProtocol) != u16::from(IPPROTO_TCP) {
        return None;
    }
    let sent: u32 = socket.read(Setting::TcpLastSent);
    let state = socket.read::<u8>(Setting::SockState).into();
    let awaits_reply = match state {
        TCP_SYN_SENT => true,
        TCP_ESTABLISHED if socket.read::<u32>(Setting::TcpSegmentsIn) == 0 => {
            (1..=LONGEST_FIRST_REQUEST).contains(&socket.read(Setting::TcpSegmentsOut))
        }
        TCP_ESTABLISHED => {
            sent.wrapping_sub(socket.read(Setting::TcpLastReceived)).cast_signed() > REFLEX
        }
        _ => false,
    };
    let unread =
        socket.read::<u32>(Setting::TcpReceived).wrapping_sub(socket.read(Setting::TcpRead));
    // A FIN counts as one byte.
    let has_unread = matches!(state, TCP_ESTABLISHED | TCP_CLOSE_WAIT) && unread > 1;
    (awaits_reply || has_unread).then(|| {
        context.output.write(&WaitingSocket {
            cgroup,
            time_ns: now_ns(),
            peer: socket.remote(),
            awaits_reply: awaits_reply.into(),
            has_unread: has_unread.into(),
            local_port: socket.read::<u16>(Setting::SockBoundPort).into(),
            unanswered_since: socket.read(Setting::TcpFirstRetry),
            // SAFETY: the helper has no preconditions.
            silent_for: (unsafe { bpf_jiffies64() } as u32).wrapping_sub(sent),
        });
    })
}
