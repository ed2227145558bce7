//! Scenarios that stage real faults on the lab and judge what probelight says of them.

pub mod gameday;
pub mod harness;
pub mod scenarios;
pub mod shop;
