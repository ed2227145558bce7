//! `cargo xtask bench`: builds for release, and runs the parts of `probelight-bench` where each
//! belongs.

use std::process::Command;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};

use crate::cargo::{self, Profile};
use crate::lab::session::{self, Session};
use crate::process::{self, Run};
use crate::{paths, setup, sudo};

const PROGRAM: &str = "probelight-bench";
/// A tenth of Kubernetes' largest cluster, and then all of it.
const STORMS: [&[&str]; 2] = [&["--agents=500"], &["--agents=5000", "--queries-at=10000000"]];

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Part {
    /// Kernel time and throughput, beside tcpstates
    Kernel,
    /// Second looks at crash loops and at hung pods, on the lab
    #[value(alias = "syscalls")]
    Looks,
    /// The agent on a lab node with 110 pods
    Node,
    /// From a failure to a subscriber, and from a restart to its diagnosis, on the lab
    Latency,
    /// One aggregator on SQLite while a whole cluster fails; takes 2 GiB of the temporary folder
    Storm,
    /// Two aggregators on PostgreSQL, while each of the three is killed in a storm
    Replicas,
    /// The aggregator's memory and store over a simulated month in which everything comes and goes
    Churn,
    /// How much of a simulated month of probes the default volume keeps
    Month,
    /// The revisions that a subscriber gets for a steady outage
    Outage,
    /// The CLI's time for a large export
    Export,
}

#[derive(Args)]
pub struct Bench {
    /// The parts to run; all of them if none is named
    parts: Vec<Part>,
    /// Take the programs as they were last built
    #[arg(long)]
    no_build: bool,
    /// For one part, in place of its usual sizes; `-- --help` lists them
    #[arg(last = true)]
    sizes: Vec<String>,
}

impl Bench {
    pub fn run(&self) -> Result<()> {
        process::catch_interrupts()?;
        let parts = if self.parts.is_empty() { Part::value_variants() } else { &self.parts };
        ensure!(self.sizes.is_empty() || parts.len() == 1, "sizes are for one part; name it");
        if !self.no_build {
            cargo::build(&[&cargo::PRODUCT[..], &[PROGRAM]].concat(), Profile::Release)?;
        }
        parts.iter().try_for_each(|part| self.run_part(*part))
    }

    fn run_part(&self, part: Part) -> Result<()> {
        let program = Profile::Release.programs().join(PROGRAM);
        let name = format!("{part:?}").to_lowercase();
        let run = |command: &mut Command| command.arg(&name).args(&self.sizes).run();
        match part {
            Part::Kernel => {
                setup::ensure(&[setup::KERNEL_TESTS, &[setup::TCPSTATES]].concat())?;
                run(&mut sudo::command(program)?)
            }
            Part::Node | Part::Latency | Part::Looks => {
                let _lab = self.lab()?;
                run(session::command(["run", "--"]).arg(program))
            }
            Part::Storm if self.sizes.is_empty() => STORMS
                .iter()
                .try_for_each(|size| Command::new(&program).arg(&name).args(*size).run()),
            // The allocator keeps freed pages for a while by the real clock, on which a day takes seconds.
            Part::Month => run(Command::new(program).env("MIMALLOC_PURGE_DELAY", "0")),
            Part::Storm | Part::Churn | Part::Outage | Part::Export => {
                run(&mut Command::new(program))
            }
            Part::Replicas => {
                let mut command = Command::new(program);
                if setup::postgres::ensure()? {
                    command.env("LD_LIBRARY_PATH", setup::debian::library_path()?);
                }
                run(&mut command)
            }
        }
    }

    fn lab(&self) -> Result<Session> {
        if !self.no_build || !paths::dev_programs().join(cargo::WORKLOAD).exists() {
            cargo::build(&[cargo::WORKLOAD], Profile::Dev)?;
        }
        let lab = Session::open()?;
        session::command(["deploy", "--no-build", "--release"]).run()?;
        Ok(lab)
    }
}
