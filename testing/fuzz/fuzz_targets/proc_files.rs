//! Files under /proc and /sys/fs/cgroup, and cgroups' names.

#![no_main]
#![allow(dead_code, reason = "only the parsers of these modules are used")]

#[path = "../../../agent/src/node/cgroups.rs"]
mod cgroups;
#[path = "../../../agent/src/clock.rs"]
mod clock;
#[path = "../../../agent/src/node/cpu.rs"]
mod cpu;
#[path = "../../../agent/src/node/procfs.rs"]
mod procfs;

use std::{ffi::OsStr, os::unix::ffi::OsStrExt as _, path::Path};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    procfs::parse_listener(&text);
    procfs::parse_addresses(&text, &text);
    procfs::parse_netstat(&text, "ListenOverflows");
    cpu::keyed_number(&text, "nr_throttled");
    cpu::stalled_micros(&text);
    let path = Path::new(OsStr::from_bytes(bytes));
    if let Some(place) = cgroups::Place::of(path) {
        for (_, cgroup) in place.pod.iter().chain(&place.container) {
            assert!(path.starts_with(cgroup), "{cgroup:?} is not above {path:?}");
        }
    }
});
