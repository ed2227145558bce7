//! The first bytes of HTTP and TLS payloads.

#![no_main]

use probelight_agent_ebpf::head::{Head, cut_target, shape};

fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let head = Head::parse(&padded(bytes));
    if head.shape == shape::STATUS {
        assert_eq!(format!("{:03}", head.number).as_bytes(), &bytes[9..12]);
    }
    let rest = bytes.get(head.target_offset().unwrap_or(0) as usize..).unwrap_or_default();
    let mut target = padded(rest);
    cut_target(&mut target);
    let path = rest.split(|&byte| byte <= b' ' || byte == b'?').next().unwrap_or_default();
    assert_eq!(target, padded(path), "more or less than the path was kept");
});
