//! The workflow commands of GitHub Actions.

use anyhow::{Result, anyhow};
use probelight_report::safe;
use ring::rand::{SystemRandom, generate};

/// Text for a command. A line break in it would let a manifest or a log give commands to the runner.
pub fn data(text: &str) -> String {
    safe::plain(text).replace('%', "%25")
}

/// The value of a command's property.
pub fn property(text: &str) -> String {
    data(text).replace(':', "%3A").replace(',', "%2C")
}

/// Lines in which the runner looks for no command.
pub fn inert(lines: &str) -> Result<String> {
    let random = generate(&SystemRandom::new()).map_err(|_| anyhow!("no random numbers"))?;
    let token = u128::from_le_bytes(random.expose());
    Ok(format!("::stop-commands::{token:x}\n{lines}::{token:x}::\n"))
}
