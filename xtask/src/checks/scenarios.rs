//! The scenarios marked for CI, and the lab's promise to leave the host as it was.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::process::Run;
use crate::{lab, paths, programs, setup};

pub fn run() -> Result<()> {
    programs::for_scenarios(&[programs::Bundle::Debian])?;
    setup::rust::ensure()?;
    // With the tests, features resolve as in the unit stage, whose builds then serve.
    crate::process::cargo().args(["build", "--workspace", "--bins", "--tests"]).run()?;

    let mut check = Command::new(paths::dev_programs().join("probelight"));
    check.args(["check", "deploy/probelight.yaml"]).current_dir(paths::root()).run()?;

    let before = lab::marks_on_host();
    let played = lab::play(&["run", "--ci"].map(String::from), false);
    let after = lab::marks_on_host();
    played?;
    // A lab that crashed earlier has been cleared away, and its marks with it.
    let new: Vec<_> = after.iter().filter(|mark| !before.contains(mark)).collect();
    ensure!(new.is_empty(), "the lab has left these on the host: {new:?}");
    Ok(())
}
