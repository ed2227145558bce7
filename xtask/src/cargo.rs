//! Calls to cargo. Each selects the whole workspace, and then its targets: features are then
//! resolved the same way every time, and no dependency is compiled twice.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::process::Run;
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

pub fn command() -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(paths::root());
    // `cargo run` sets these for us. Build scripts that watch them would run again, and all
    // that depends on them be rebuilt, each time one goes from plain cargo to xtask and back.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command
}

pub fn build(programs: &[&str], profile: Profile) -> Result<()> {
    if programs.contains(&"probelight-agent") {
        setup::rust::ensure()?;
    }
    progress::say(format!("building {}", programs.join(", ")));
    let mut build = command();
    build.args(["build", "--workspace"]);
    if profile == Profile::Release {
        build.arg("--release");
    }
    build.args(programs.iter().flat_map(|program| ["--bin", program])).run()
}
