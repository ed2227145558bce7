//! What a second look costs a process that does nothing but system calls.

use std::time::{Duration, Instant};

use anyhow::Result;
use probelight_agent::kernel::Kernel;

use crate::figures::{Samples, heading, row};

const ROUNDS: u32 = 21;
const TURN: Duration = Duration::from_millis(100);
/// The agent's default budget, as a share of its ten minutes.
const DUTY: f64 = 10.0 / 600.0;

/// The cheapest call that there is, in nanoseconds.
fn time_of_a_call() -> f64 {
    let (start, mut calls) = (Instant::now(), 0);
    while start.elapsed() < TURN {
        for _ in 0..1_000 {
            std::hint::black_box(rustix::process::getppid());
        }
        calls += 1_000;
    }
    start.elapsed().as_secs_f64() * 1e9 / f64::from(calls)
}

pub fn run() -> Result<()> {
    let mut kernel = Kernel::load(&[])?;
    let (mut plain, mut traced) = (Samples::default(), Samples::default());
    for _ in 0..ROUNDS {
        plain.add(time_of_a_call());
        let _link = kernel.trace_calls()?;
        traced.add(time_of_a_call());
    }
    let loss = 1.0 - plain.over(&traced).quantile(0.5);
    heading(&format!("getppid() in a loop: median (quartiles) of {ROUNDS} rounds"));
    row("with no look", format!("{} ns", plain.spread(0)));
    row("while system calls are traced", format!("{} ns", traced.spread(0)));
    row("calls lost meanwhile", format!("{:.0}%", loss * 100.0));
    row("over ten minutes, with the whole budget spent", format!("{:.2}%", loss * DUTY * 100.0));
    Ok(())
}
