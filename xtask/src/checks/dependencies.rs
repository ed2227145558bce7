//! Checks of what the build takes from outside: crates, and the toolchain.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::Run;
use crate::{files, paths, setup};

pub fn run() -> Result<()> {
    check_toolchain()?;
    setup::ensure(&[setup::CARGO_DENY])?;
    // Not `advisories`, whose database would have to be downloaded at each run.
    Command::new(paths::tool(setup::CARGO_DENY.name))
        .args(["--workspace", "--locked", "check", "--deny", "warnings"])
        .args(["licenses", "bans", "sources"])
        .current_dir(paths::root())
        .run()
}

/// The files that cannot read `rust-toolchain.toml` name the same version.
fn check_toolchain() -> Result<()> {
    let toolchain = files::read(paths::root().join("rust-toolchain.toml"))?;
    let channel = toolchain.lines().find_map(|line| line.strip_prefix("channel = "));
    let version = channel.context("rust-toolchain.toml has no channel")?.trim_matches('"');
    let minor = version.rsplit_once('.').map_or(version, |(minor, _)| minor);
    let image = format!("rust:{version}-bookworm");
    for (file, text) in [
        ("Cargo.toml", &format!("rust-version = \"{minor}\"")),
        ("deploy/Dockerfile", &image),
        (".github/workflows/ci.yaml", &image),
        (".github/workflows/release.yaml", &image),
    ] {
        let is_named = files::read(paths::root().join(file))?.contains(text);
        ensure!(is_named, "rust-toolchain.toml names {version}, and {file} lacks `{text}`");
    }
    Ok(())
}
