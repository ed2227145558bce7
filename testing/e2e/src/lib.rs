//! Scenarios that stage real faults on the lab and judge what probelight says of them.

pub mod harness;
pub mod scenarios;
