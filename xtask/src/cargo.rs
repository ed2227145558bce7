//! Calls to cargo. Each selects the whole workspace, and then its targets: features are then
//! resolved the same way every time, and no dependency is compiled twice.

use std::path::PathBuf;

use anyhow::Result;

use crate::process::{self, Run};
use crate::{paths, progress, setup};

pub const PRODUCT: [&str; 3] = ["probelight", "probelight-agent", "probelight-aggregator"];
pub const WORKLOAD: &str = "probelight-workload";
pub const RUNNER: &str = "probelight-e2e";

#[derive(Clone, Copy, PartialEq)]
pub enum Profile {
    Dev,
    Release,
}

impl Profile {
    pub fn programs(self) -> PathBuf {
        match self {
            Self::Dev => paths::dev_programs(),
            Self::Release => paths::target().join("release"),
        }
    }
}

pub fn build(programs: &[&str], profile: Profile) -> Result<()> {
    if programs.contains(&"probelight-agent") {
        setup::rust::ensure()?;
    }
    progress::say(format!("building {}", programs.join(", ")));
    let mut build = process::cargo();
    build.args(["build", "--workspace"]);
    if profile == Profile::Release {
        build.arg("--release");
    }
    build.args(programs.iter().flat_map(|program| ["--bin", program])).run()
}

pub fn build_for_scenarios() -> Result<()> {
    build(&[&PRODUCT[..], &[WORKLOAD, RUNNER]].concat(), Profile::Dev)
}
