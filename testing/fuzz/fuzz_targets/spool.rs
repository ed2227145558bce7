//! The spool's frames, records and ledger.

#![no_main]

use probelight_uplink::spool::count_entries;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    count_entries(bytes);
    // A fuzzer rarely finds a right checksum, so the bytes also go in as a sound frame's payload.
    let (length, checksum) = (bytes.len() as u32, crc32fast::hash(bytes));
    count_entries(&[b"\xffpl\x01", &length.to_le_bytes(), &checksum.to_le_bytes(), bytes].concat());
});
