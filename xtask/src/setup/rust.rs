//! What building the eBPF programs needs beyond stable Rust.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::conda;
use crate::process::Run;
use crate::{files, paths, progress};

/// It links with rustc's own LLVM, so its version follows the toolchain's.
const BPF_LINKER_VERSION: &str = "0.10.4";

pub fn ensure() -> Result<()> {
    let _lock = files::lock(&paths::tools().join("rust-src"))?;
    ensure_standard_library_source()?;
    ensure_linker()
}

/// The standard library's source, if it is ours and not the toolchain's.
pub fn fetched_source() -> Result<Option<PathBuf>> {
    let sysroot = Command::new("rustc").args(["--print", "sysroot"]).read()?;
    let in_sysroot = PathBuf::from(sysroot.trim()).join("lib/rustlib/src/rust/library/core");
    Ok((!in_sysroot.exists()).then(|| paths::tools().join("rust-src/library")))
}

fn ensure_standard_library_source() -> Result<()> {
    let Some(library) = fetched_source()?.filter(|library| !library.exists()) else {
        return Ok(());
    };
    if !conda::is_available() {
        return progress::step("adding rust-src with rustup", || {
            Command::new("rustup").args(["component", "add", "rust-src"]).read().map(drop)
        });
    }
    let version = Command::new("rustc").arg("--version").read()?;
    let version = version.split(' ').nth(1).context("rustc did not give its version")?;
    conda::with_packages("rust-src", &[format!("rust-src={version}")], |prefix| {
        Ok(std::fs::rename(prefix.join("lib/rustlib/src/rust/library"), &library)?)
    })
}

fn ensure_linker() -> Result<()> {
    if paths::tool("bpf-linker").exists() || paths::on_path("bpf-linker").is_some() {
        return Ok(());
    }
    progress::step(&format!("building bpf-linker {BPF_LINKER_VERSION}"), || {
        crate::process::cargo()
            .args(["install", "bpf-linker", "--locked", "--no-track", "--version"])
            .args([BPF_LINKER_VERSION, "--root"])
            .arg(paths::tools())
            .read()
            .map(drop)
    })
}
