//! What building for arm64 and booting it take, on an x86_64 machine.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::debian::Apt;
use crate::{files, paths};

const TARGET: &str = "aarch64-unknown-linux-gnu";

/// The root of a machine with what the kernel tests run.
pub fn root() -> Result<PathBuf> {
    let root = paths::tools().join("arm64/root");
    let packages = ["busybox-static", "iproute2", "nftables", "libgcc-s1"];
    files::make_once(&root, |root| Apt::of("bookworm", "arm64")?.unpack_root(&packages, root))?;
    Ok(root)
}

/// Makes a cargo command build for arm64. The standard library is built too, so rustup is not needed.
pub fn cross_build(cargo: &mut Command) -> Result<()> {
    let root = paths::tools().join("arm64/compiler");
    let packages = ["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"];
    files::make_once(&root, |root| Apt::open()?.unpack_root(&packages, root))?;
    let wrapper = |program: &str, flags: &str| -> Result<PathBuf> {
        let (file, root) = (root.join(program), root.display());
        let libraries = format!("LD_LIBRARY_PATH='{root}/usr/lib/x86_64-linux-gnu'");
        let program = format!("'{root}/usr/bin/aarch64-linux-gnu-{program}'");
        files::write_script(
            &file,
            &format!("#!/bin/sh\n{libraries} exec {program} {flags} \"$@\"\n"),
        )?;
        Ok(file)
    };
    let gcc = wrapper("gcc", &format!("--sysroot='{}'", root.display()))?;
    let variable = TARGET.replace('-', "_");
    cargo
        .args(["--target", TARGET, "-Zbuild-std"])
        .env("RUSTC_BOOTSTRAP", "1")
        .envs(super::rust::fetched_source()?.map(|at| ("__CARGO_TESTS_ONLY_SRC_ROOT", at)))
        .env(format!("AR_{variable}"), wrapper("ar", "")?)
        .env(format!("CC_{variable}"), &gcc)
        .env(format!("CARGO_TARGET_{}_LINKER", variable.to_uppercase()), &gcc);
    Ok(())
}
