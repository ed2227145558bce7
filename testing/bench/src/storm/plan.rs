//! What the fleet tells its agents, and what they tell it.

use std::sync::{Mutex, MutexGuard};

use tokio::{sync::watch, time::Instant};
use tonic::transport::Endpoint;

use crate::figures::Samples;

/// Which of each agent's events are due: from number `first`, at `start`, up to `end`.
#[derive(Clone, Copy)]
pub struct Plan {
    pub start: Instant,
    pub first: u64,
    pub end: u64,
}

#[derive(Default)]
pub struct Tally {
    pub connected: usize,
    pub acknowledged: u64,
    /// For each batch, from when its first event was due to its acknowledgement.
    pub delays: Samples,
}

pub struct Shared {
    pub replicas: Vec<Endpoint>,
    pub plan: watch::Sender<Plan>,
    pub tally: Mutex<Tally>,
}

impl Shared {
    pub fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap()
    }
}
