//! Joins agents' events to the cluster's state, names causes and keeps the evidence.
//!
//! Agents' events ([`ingest`]) and the cluster's changes go into the [`store`]. Diagnosis and
//! subscribers both read them back from there, and incidents go the same way.

#![forbid(unsafe_code)]

pub mod access;
mod agents;
mod cluster;
mod diagnose;
mod evaluation_time;
mod gauges;
mod ingest;
mod leader_tasks;
mod metrics;
mod monitor;
mod mutes;
mod notify;
mod options;
mod pace;
mod peers;
mod query;
mod rate;
mod server;
mod state;
pub mod store;
mod storms;
mod views;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use options::Options;
pub use server::run;

/// A panic elsewhere ends the process soon enough; until then the data is as good as it was.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
