//! CRI's log format with the masking behind it, and the links to log files.

#![no_main]
#![allow(dead_code, reason = "only the parsers of this module are used")]

#[path = "../../../agent/src/node/logs.rs"]
mod logs;

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt as _,
    path::{Component, Path},
};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let lines = logs::parse_tail(bytes, bytes.len() % 2 == 1);
    assert!(lines.len() <= 30 && lines.iter().all(|line| line.len() <= 512));
    if let Some(link) = logs::parse_target(Path::new(OsStr::from_bytes(bytes))) {
        let stays_inside = |part| matches!(part, Component::Normal(_));
        assert!(link.file.components().all(stays_inside), "{:?} leaves the logs", link.file);
    }
});
