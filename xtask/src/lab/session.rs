//! A lab for the length of one command.
//!
//! A second process brings the lab up and holds it until its input closes. That happens however
//! the command ends, even by SIGKILL, and needs no second sudo prompt.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::cluster;
use crate::{paths, process, progress};

pub struct Session {
    holder: Child,
}

impl Session {
    pub fn open() -> Result<Self> {
        let mut hold = command(["hold"]);
        let holder = process::start(hold.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
        let mut session = Self { holder };
        let output = session.holder.stdout.take().context("the holder has no output")?;
        ensure!(BufReader::new(output).lines().next().is_some(), "the lab did not come up");
        Ok(session)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // Waiting closes the holder's input first.
        let _ = self.holder.wait();
    }
}

/// `xtask lab ...` in a process of its own, which asks for sudo if it needs it.
pub fn command<const N: usize>(arguments: [&str; N]) -> Command {
    let mut command = Command::new(paths::xtask());
    command.arg("lab").args(arguments);
    command
}

/// The holder's side. A lab that was up already is someone else's, and stays.
pub fn hold() -> Result<()> {
    if !cluster::up(&[])? {
        progress::say("using the lab that is up");
        return Ok(writeln!(io::stdout(), "up")?);
    }
    let held =
        writeln!(io::stdout(), "up").and_then(|()| io::copy(&mut io::stdin(), &mut io::sink()));
    progress::step("removing the lab", cluster::down)?;
    Ok(held.map(drop)?)
}
