//! The real aggregator and the real uplink on loopback, with a mock API server.

#![allow(clippy::unwrap_used, reason = "test helpers")]

mod access;
mod certificates;
mod cluster;
mod faults;
mod limits;
mod lost_history;
mod mutes;
mod notifications;
mod replicas;
mod sink_answers;
mod subscribers;
mod support;
mod upgrade;
mod views;
