//! A virtual environment for the Python examples and their checks.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::process::Run;
use crate::{files, paths, progress};

/// Pinned, so that a new lint or stub cannot fail an unchanged tree.
const PACKAGES: [&str; 9] = [
    "mcp==2.4.1",
    "opentelemetry-proto==1.46.2",
    "ruff==0.17.8",
    "mypy==2.5.0",
    "mypy-protobuf==5.1.0",
    "grpcio==1.86.1",
    "grpcio-tools==1.86.0",
    "types-grpcio==1.85.0.20261028",
    "types-protobuf==7.37.0.20261218",
];

pub fn interpreter() -> PathBuf {
    paths::tools().join("python/bin/python")
}

pub fn ensure() -> Result<()> {
    let folder = paths::tools().join("python");
    let _lock = files::lock(&folder)?;
    let (record, wanted) = (folder.join("installed"), PACKAGES.join(" "));
    if files::read(&record).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    progress::step(&format!("fetching with pip: {wanted}"), || {
        Command::new("python3").args(["-m", "venv"]).arg(&folder).read()?;
        let install = ["-m", "pip", "install", "--quiet", "--no-compile", "--no-cache-dir"];
        Command::new(interpreter()).args(install).args(PACKAGES).read()
    })?;
    files::write(record, wanted)
}
