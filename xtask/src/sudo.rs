//! Root for the steps that need it. Downloads and builds stay with the user.

use std::env;
use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};

use crate::{paths, process};

/// Says that downloads and builds are done with: before sudo, or before a VM was booted.
pub const PREPARED_VARIABLE: &str = "PROBELIGHT_PREPARED";

/// The settings that survive sudo.
const KEPT: [&str; 4] = ["CI", "NO_COLOR", paths::ROOT_VARIABLE, process::SLOWDOWN_VARIABLE];

pub fn is_prepared() -> bool {
    env::var_os(PREPARED_VARIABLE).is_some()
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Starts this very command over under sudo, unless it is root already.
pub fn become_root() -> Result<()> {
    if is_root() {
        return Ok(());
    }
    let error = command(paths::xtask())?.args(env::args_os().skip(1)).exec();
    Err(error).context("this step needs root, and sudo could not be started")
}

/// A program run as root, with the tools on its PATH.
pub fn command(program: impl AsRef<OsStr>) -> Result<Command> {
    let mut command = Command::new(if is_root() { "env" } else { "sudo" });
    if !is_root() {
        command.args([
            "--prompt=probelight's lab and kernel tests need root. Password for %p: ",
            "env",
        ]);
    }
    let kept = KEPT.iter().filter_map(|name| Some(format!("{name}={}", env::var(name).ok()?)));
    command.args(kept).arg(format!("{PREPARED_VARIABLE}=1"));
    command.arg(format!("PATH={}", paths::search_path()?.display())).arg(program);
    Ok(command)
}
