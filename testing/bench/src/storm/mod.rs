//! A whole cluster fails at once. Simulated agents speak the real protocol, over TLS on loopback,
//! to real aggregators whose API server is a mock.

mod agent;
mod cluster;
mod fleet;
mod onlookers;
pub mod outage;
mod plan;
pub mod replicas;
pub mod single;

use std::time::Duration;

use anyhow::{Context as _, Result};
use clap::value_parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const TIME_LIMIT: Duration = Duration::from_secs(30 * 60);

#[derive(clap::Args)]
pub struct Size {
    #[arg(long, default_value_t = 500, value_parser = value_parser!(u16).range(1..=10_000))]
    agents: u16,
    #[arg(long, default_value_t = 30, value_parser = value_parser!(u16).range(1..=250))]
    pods_per_agent: u16,
    /// Failed dials a second from each agent, each in an event of its own
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u16).range(1..=1_000))]
    rate: u16,
    #[arg(long, default_value_t = 60, value_parser = value_parser!(u16).range(1..=600))]
    seconds: u16,
    /// Then go on until this many events are stored, and time queries
    #[arg(long, value_name = "EVENTS", value_parser = value_parser!(u32).range(..=20_000_000))]
    queries_at: Option<u32>,
}

impl Size {
    fn nodes(&self) -> usize {
        self.agents.into()
    }

    fn pods(&self) -> usize {
        self.nodes() * usize::from(self.pods_per_agent)
    }

    fn describe(&self) -> String {
        let (nodes, pods, rate) =
            (self.nodes(), self.pods(), self.nodes() * usize::from(self.rate));
        format!("{nodes} simulated agents, {pods} pods, {rate} failed dials a second")
    }
}

pub fn within_time(benchmark: impl Future<Output = Result<()>>) -> Result<()> {
    // The simulated agents shake hands as real ones do.
    drop(probelight_proto::tls::provider().install_default());
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let bounded = async { tokio::time::timeout(TIME_LIMIT, benchmark).await };
    runtime.block_on(bounded).context("the aggregator did not catch up")?
}
