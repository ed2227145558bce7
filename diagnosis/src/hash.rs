//! Short keys for long names.

use std::hash::Hasher as _;

use fnv::FnvHasher;

/// A hash that stays the same from release to release, which the standard library's does not promise.
pub(crate) fn fnv1a(text: &str) -> u64 {
    let mut hasher = FnvHasher::default();
    hasher.write(text.as_bytes());
    // The last bytes need a few more rounds to reach the high bits.
    hasher.write(&[0; 8]);
    hasher.finish()
}

#[cfg(test)]
#[test]
fn the_hash_is_the_one_in_released_incidents_ids() {
    assert_eq!(fnv1a("shop"), 0x5b7c_a61f_4924_3f29);
}
