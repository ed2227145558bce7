//! The last release, built from this repository's history, for upgrades to start from.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::process::{self, Run};
use crate::{cargo, files, paths, setup};

pub const COMMIT: &str = "9b4c468";
/// Every release whose files are in `testing/released`, oldest first.
pub const ALL: [&str; 2] = ["6e16b43", COMMIT];

pub fn folder() -> PathBuf {
    paths::target().join("released").join(COMMIT)
}

pub fn programs() -> PathBuf {
    folder().join("target/debug")
}

pub fn build() -> Result<()> {
    setup::rust::ensure()?;
    files::make_once(&folder(), |folder| {
        let mut unpack = Command::new("sh");
        unpack.args(["-c", r#"git archive "$0" | tar -x -C "$1""#, COMMIT]).arg(folder);
        unpack.current_dir(paths::root()).run()?;
        files::symlink(paths::tools(), &folder.join("target/tools"))
    })?;
    let mut build = process::cargo();
    build.current_dir(folder()).args(["build", "--locked", "--target-dir=target"]);
    build.args(cargo::PRODUCT.iter().flat_map(|program| ["--package", program])).run()
}
