//! In the cgroups of containers that are looked into: notes the start of each DNS message over UDP,
//! and counts replies to clients.

use aya_ebpf::{
    helpers::generated::bpf_skb_cgroup_id, macros::cgroup_skb, programs::SkBuffContext,
};
use probelight_agent_ebpf::look::{NOTES, Notes};

use crate::{
    kernel::now_ns,
    maps::{LOOKS, value},
    packets::{Buffer, PASS},
};

const IPPROTO_UDP: u8 = 17;
const UDP_HEADER: u32 = 8;

#[cgroup_skb(egress)]
fn look_egress(context: SkBuffContext) -> i32 {
    note_dns(&context, true);
    count_reply(Buffer(context.skb.skb));
    PASS
}

#[cgroup_skb(ingress)]
fn look_ingress(context: SkBuffContext) -> i32 {
    note_dns(&context, false);
    PASS
}

#[inline(always)]
fn notes<'a>(buffer: Buffer) -> Option<&'a mut Notes> {
    // SAFETY: the helper has no preconditions.
    value(LOOKS.get_ptr_mut(unsafe { bpf_skb_cgroup_id(buffer.0) }))
}

#[inline(always)]
fn count_reply(buffer: Buffer) -> Option<()> {
    let sent = buffer.parse(true).filter(|sent| sent.packet.payload_bytes != 0)?;
    let replies = &mut notes(buffer)?.replies;
    let is_for_prober = (0..4).all(|word| sent.remote.address[word] == replies.prober[word]);
    if sent.local.port == replies.port && !is_for_prober && now_ns() >= replies.from_ns {
        replies.count += 1;
    }
    Some(())
}

#[inline(always)]
fn note_dns(context: &SkBuffContext, outbound: bool) -> Option<()> {
    let buffer = Buffer(context.skb.skb);
    let (offset, [source, destination]) = buffer.addresses(IPPROTO_UDP)?;
    let [from, to] = buffer.load::<[u16; 2]>(offset)?;
    let (resolver, port) = if outbound { (destination, to) } else { (source, from) };
    if u16::from_be(port) != 53 {
        return None;
    }
    let notes = notes(buffer)?;
    notes.dns_messages += 1;
    let message = &mut notes.dns[notes.dns_messages as usize % NOTES];
    (message.time_ns, message.resolver) = (now_ns(), resolver);
    let start = offset + UDP_HEADER;
    buffer.load_some(start, context.len().saturating_sub(start), &mut message.bytes);
    Some(())
}
