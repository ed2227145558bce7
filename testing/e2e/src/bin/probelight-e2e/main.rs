//! Plays scenarios on the lab. `cargo xtask scenario` and `cargo xtask demo` run it.

use anyhow::Result;
use clap::Parser;
use probelight_e2e::{
    gameday,
    harness::{
        demo,
        runner::{self, Options, Selection},
    },
    scenarios,
};

#[derive(Parser)]
#[command(about)]
enum Command {
    /// Plays scenarios and prints a table of the results
    Run {
        /// Scenarios by name; `webhook-*` stands for all that begin so
        #[arg(required_unless_present_any = ["all", "ci"], conflicts_with_all = ["all", "ci"])]
        names: Vec<String>,
        /// Every scenario but the long ones
        #[arg(long, conflicts_with = "ci")]
        all: bool,
        /// The scenarios that CI plays live
        #[arg(long)]
        ci: bool,
        /// Save each passing scenario's export in testing/e2e/recordings, for the replay test
        #[arg(long)]
        record: bool,
        /// Print each scenario's `probelight why` in place of the table
        #[arg(long)]
        explain: bool,
        /// Also ask the API server alone, and count how many scenarios get their cause from it
        #[arg(long)]
        without_agent: bool,
        /// How many scenarios run side by side
        #[arg(short, long, default_value_t = 6)]
        jobs: usize,
    },
    /// Stages one incident and prints probelight's answer
    Demo {
        #[arg(default_value = "founding-4")]
        name: String,
        /// Leave the fault in the lab, and print commands to try on it
        #[arg(long)]
        keep: bool,
    },
    /// Plays a game day and prints its score
    Gameday {
        #[arg(long)]
        seed: u64,
        #[arg(long)]
        faults: usize,
        #[arg(long)]
        record: bool,
    },
    /// Lists the scenarios
    List,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    match Command::parse() {
        Command::Run { names, all, ci, record, explain, without_agent, jobs } => {
            let selection = match (all, ci) {
                (true, _) => Selection::All,
                (_, true) => Selection::Ci,
                _ => Selection::Named(names),
            };
            let options = Options { jobs, record, explain, without_agent, keep: false };
            runner::run(&runner::select(scenarios::all(), &selection)?, options).await
        }
        Command::Demo { name, keep } => {
            let selection = Selection::Named(vec![name]);
            demo::run(&runner::select(scenarios::all(), &selection)?, keep).await
        }
        Command::Gameday { seed, faults, record } => {
            let options = Options { jobs: 1, ..Options::default() };
            runner::run(&[gameday::scenario(seed, faults, record)], options).await
        }
        Command::List => {
            scenarios::all().iter().for_each(|s| println!("{:37} {}", s.name, s.fault));
            Ok(())
        }
    }
}
