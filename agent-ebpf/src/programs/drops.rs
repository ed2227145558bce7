//! Counts the SYNs to watched ports, and their replies, that the kernel drops.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use probelight_agent_ebpf::{
    Address, mapped,
    settings::Setting,
    tables::{DropCount, DropKey, Endpoint},
};

use crate::{
    kernel::{IPPROTO_TCP, Object, Typed, Untyped, now_ns, setting},
    maps::{DROPS, PORTS, value},
};

const SYN: u8 = 2;
const ACK: u8 = 16;

#[btf_tracepoint(function = "kfree_skb")]
fn packet_dropped(context: BtfTracePointContext) -> u32 {
    count(&context);
    0
}

#[inline(always)]
fn count(context: &BtfTracePointContext) -> Option<()> {
    // Most connections end by freeing their FIN, which has lost its headers by then.
    if Typed::new(context.arg(0)).read::<u32>(Setting::PacketLength) == 0 {
        return None;
    }
    let packet = Untyped::new(context.arg(0));
    let ip_offset = Typed::new(context.arg(0)).read::<u16>(Setting::PacketNetworkHeader).into();
    let head = packet.follow(Setting::PacketHead)?;
    let ip: [u32; 5] = head.read_at(ip_offset);
    let first = ip[0].to_ne_bytes()[0];
    let (tcp_offset, [source, destination]) = match first >> 4 {
        4 if ip[2].to_ne_bytes()[1] == IPPROTO_TCP => {
            (u32::from(first & 15) * 4, [mapped(ip[3]), mapped(ip[4])])
        }
        6 if ip[1].to_ne_bytes()[2] == IPPROTO_TCP => {
            (40, head.read_at::<[Address; 2]>(ip_offset + 8))
        }
        _ => return None,
    };
    let [ports, _, _, flags] = head.read_at::<[u32; 4]>(ip_offset + tcp_offset);
    let (ports, flags) = (u32::from_be(ports), flags.to_ne_bytes()[1]);
    if flags & SYN == 0 {
        return None;
    }
    let reply = flags & ACK != 0;
    let (client, server) = if reply {
        (destination, Endpoint { address: source, port: ports >> 16 })
    } else {
        (source, Endpoint { address: destination, port: ports & 0xffff })
    };
    if PORTS.get(server.port / 64)? >> (server.port % 64) & 1 == 0 {
        return None;
    }
    let reason = if setting(Setting::HasDropReasons) == 1 { context.arg(2) } else { 0 };
    let key = DropKey { client, server, network: network(packet), reason, reply: reply.into() };
    match value(DROPS.get_ptr_mut(key)) {
        Some(counted) => *counted = DropCount { last_ns: now_ns(), count: counted.count + 1 },
        None => DROPS.insert(key, DropCount { last_ns: now_ns(), count: 1 }, 0).ok()?,
    }
    Some(())
}

/// A packet on its way out may have no device yet, and one on its way in has no socket.
#[inline(always)]
fn network(packet: Untyped) -> u32 {
    let device = packet.follow(Setting::PacketDevice);
    match device.and_then(|device| device.follow(Setting::DeviceNetwork)) {
        Some(network) => network.read(Setting::NetworkInode),
        None => packet.follow(Setting::PacketSock).map_or(0, Untyped::socket_network),
    }
}
