//! Notes the start of each DNS message over UDP, in the cgroups of containers that are looked into.

use aya_ebpf::{
    helpers::generated::bpf_skb_cgroup_id, macros::cgroup_skb, programs::SkBuffContext,
};
use probelight_agent_ebpf::look::NOTES;

use crate::{
    kernel::now_ns,
    maps::{LOOKS, value},
    packets::{Buffer, PASS},
};

const IPPROTO_UDP: u8 = 17;
const UDP_HEADER: u32 = 8;

#[cgroup_skb(egress)]
fn dns_egress(context: SkBuffContext) -> i32 {
    note(&context, true);
    PASS
}

#[cgroup_skb(ingress)]
fn dns_ingress(context: SkBuffContext) -> i32 {
    note(&context, false);
    PASS
}

#[inline(always)]
fn note(context: &SkBuffContext, outbound: bool) -> Option<()> {
    let buffer = Buffer(context.skb.skb);
    let (offset, [source, destination]) = buffer.addresses(IPPROTO_UDP)?;
    let [from, to] = buffer.load::<[u16; 2]>(offset)?;
    let (resolver, port) = if outbound { (destination, to) } else { (source, from) };
    if u16::from_be(port) != 53 {
        return None;
    }
    // SAFETY: the helper has no preconditions.
    let notes = value(LOOKS.get_ptr_mut(unsafe { bpf_skb_cgroup_id(buffer.0) }))?;
    notes.dns_messages += 1;
    let message = &mut notes.dns[notes.dns_messages as usize % NOTES];
    (message.time_ns, message.resolver) = (now_ns(), resolver);
    let start = offset + UDP_HEADER;
    buffer.load_some(start, context.len().saturating_sub(start), &mut message.bytes);
    Some(())
}
