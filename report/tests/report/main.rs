//! The formats, seen from outside.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod advice;
mod anonymize;
mod export;
mod hostile;
mod postmortem;
mod sample;
mod snapshots;
mod story;

use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() }
}
