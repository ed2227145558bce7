//! What tests and benchmarks put around the real programs, short of a cluster.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

pub mod aggregator;
pub mod node;
pub mod postgres;
pub mod receiver;

use std::{env, path::PathBuf};

/// One of our programs, from the same build as the running test or benchmark.
pub fn program(name: &str) -> PathBuf {
    let running = env::current_exe().unwrap();
    let beside = running.ancestors().skip(1).take(2).map(|folder| folder.join(name));
    beside.into_iter().find(|path| path.is_file()).unwrap_or_else(|| panic!("{name} is not built"))
}
