//! Short keys for long names.

/// A hash that stays the same from release to release, which the standard library's does not promise.
pub(crate) fn fnv1a(text: &str) -> u64 {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    // The last bytes need a few more rounds to reach the high bits.
    text.bytes().chain([0; 8]).fold(0xcbf2_9ce4_8422_2325, step)
}
