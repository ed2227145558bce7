//! The benchmarks. `cargo xtask bench` builds what they need and runs them.

#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

mod churn;
mod export;
mod figures;
mod kernel;
mod lab;
mod load;
mod month;
mod process;
mod storm;

use anyhow::Result;
use clap::Parser;

/// The aggregator's own, since `churn` and `month` measure the memory of its parts in this process.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(about)]
enum Part {
    /// Kernel time and throughput, beside tcpstates
    Kernel(kernel::Size),
    /// Second looks at crash loops and at hung pods, on the lab
    Looks(lab::looks::Size),
    /// The agent on a lab node with 110 pods
    Node(lab::Size),
    /// From a failure to a subscriber, and from a restart to its diagnosis, on the lab
    Latency(lab::Size),
    /// One aggregator on SQLite while a whole cluster fails
    Storm(storm::Size),
    /// Two aggregators on PostgreSQL, while each of the three is killed in a storm
    Replicas(storm::Size),
    /// The aggregator's memory and store over a simulated month in which everything comes and goes
    Churn(churn::Size),
    /// How much of a simulated month of probes the default volume keeps
    Month(month::Size),
    /// The revisions that a subscriber gets for a steady outage
    Outage,
    /// The CLI's time for a large export
    Export,
}

fn main() -> Result<()> {
    if probelight_rig::node::part::play_if_asked(load::generate) {
        return Ok(());
    }
    match Part::parse() {
        Part::Kernel(size) => kernel::run(&size),
        Part::Looks(size) => lab::looks::run(&size),
        Part::Node(size) => lab::node::run(&size),
        Part::Latency(size) => lab::latency::run(&size),
        Part::Storm(size) => storm::within_time(storm::single::run(&size)),
        Part::Replicas(size) => storm::within_time(storm::replicas::run(&size)),
        Part::Churn(size) => churn::run(&size),
        Part::Month(size) => month::run(&size),
        Part::Outage => storm::within_time(storm::outage::run()),
        Part::Export => export::run(),
    }
}
