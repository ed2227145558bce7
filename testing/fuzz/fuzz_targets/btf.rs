//! The reader of the kernel's type information.

#![no_main]

// By path: the agent's crate would bring a Kubernetes client and an eBPF toolchain with it.
#[path = "../../../agent/src/kernel/btf.rs"]
mod btf;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(types) = btf::Btf::parse(bytes) {
        for path in ["a.b", "a.b.c", "sock.sk_err", "sock.__sk_common.skc_dport"] {
            types.bit_offset(path);
        }
        types.variants("a");
        types.variants("skb_drop_reason");
    }
});
