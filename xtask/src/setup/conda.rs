//! Packages from conda-forge, where the machine has micromamba.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::{CARGO_DENY_VERSION, GRPCURL_VERSION, HELM_VERSION, KUBERNETES_VERSION, Source, Tool};
use crate::process::Run;
use crate::{files, paths, progress};

pub fn is_available() -> bool {
    paths::on_path("micromamba").is_some()
}

pub fn install(tools: &[Tool]) -> Result<()> {
    let mut packages: Vec<_> = tools.iter().filter_map(package_of).collect();
    packages.sort();
    packages.dedup();
    with_packages("programs", &packages, |prefix| {
        tools.iter().try_for_each(|tool| {
            Ok(std::fs::rename(prefix.join("bin").join(tool.name), paths::tool(tool.name))?)
        })
    })
}

fn package_of(tool: &Tool) -> Option<String> {
    match tool.source {
        Source::Kubernetes(package) => Some(format!("{package}={KUBERNETES_VERSION}")),
        Source::Helm => Some(format!("kubernetes-helm={HELM_VERSION}")),
        Source::Grpcurl => Some(format!("grpcurl={GRPCURL_VERSION}")),
        Source::CargoDeny => Some(format!("cargo-deny={CARGO_DENY_VERSION}")),
        Source::Debian(_) => None,
    }
}

/// Unpacks packages in a scratch folder, from which `take` moves what is needed.
pub fn with_packages(
    purpose: &str,
    packages: &[String],
    take: impl FnOnce(&Path) -> Result<()>,
) -> Result<()> {
    let scratch: PathBuf = paths::tools().join(format!("conda-{purpose}"));
    let prefix = scratch.join("prefix");
    files::empty_folder(&scratch)?;
    progress::step(&format!("fetching from conda-forge: {}", packages.join(" ")), || {
        Command::new("micromamba")
            .args(["create", "--yes", "--quiet", "--no-deps", "--channel", "conda-forge"])
            .arg("--prefix")
            .arg(&prefix)
            .args(packages)
            // Keeps its cache and its list of environments out of the user's home.
            .env("MAMBA_ROOT_PREFIX", &scratch)
            .env("CONDA_PKGS_DIRS", scratch.join("pkgs"))
            .env("CONDA_REGISTER_ENVS", "false")
            .env("XDG_CACHE_HOME", scratch.join("cache"))
            .read()
    })?;
    take(&prefix)?;
    files::remove(&scratch)
}
