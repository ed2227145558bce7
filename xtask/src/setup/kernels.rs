//! Debian's cloud kernels, for the tests in QEMU.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::debian::Apt;
use crate::{files, paths};

pub const SERIES: [&str; 2] = ["6.1", "6.12"];

fn folder(series: &str) -> PathBuf {
    paths::tools().join("kernels").join(series)
}

pub fn ensure() -> Result<()> {
    SERIES.into_iter().try_for_each(|series| image(series).map(drop))
}

/// The kernel image of a series, fetched if need be. Its modules lie beside it as in the package.
pub fn image(series: &str) -> Result<PathBuf> {
    let folder = folder(series);
    if !folder.exists() {
        fetch(series)?;
    }
    files::list(&folder.join("boot"))
        .into_iter()
        .find(|path| {
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"vmlinuz"))
        })
        .with_context(|| format!("{} holds no kernel image", folder.display()))
}

fn fetch(series: &str) -> Result<()> {
    let apt = Apt::open()?;
    if folder(series).exists() {
        return Ok(());
    }
    let pattern = format!("^linux-image-{}\\..*-cloud-amd64-unsigned$", series.replace('.', "\\."));
    let package = newest(apt.search(&pattern)?).with_context(|| {
        format!(
            "this machine's package sources have no Debian cloud kernel {series} (Debian 12 has); \
             name other kernels with `--kernel IMAGE`"
        )
    })?;
    let partial = folder("partial");
    files::remove(&partial)?;
    apt.unpack(&[package], &partial)?;
    Ok(std::fs::rename(partial, folder(series))?)
}

fn newest(packages: Vec<String>) -> Option<String> {
    packages.into_iter().max_by_key(|name| {
        let numbers = name.split(|c: char| !c.is_ascii_digit());
        numbers.filter_map(|number| number.parse().ok()).collect::<Vec<u32>>()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_compared_as_numbers() {
        let packages = ["linux-image-6.1.0-9-cloud-amd64", "linux-image-6.1.0-59-cloud-amd64"];
        assert_eq!(newest(packages.map(String::from).into()).unwrap(), packages[1]);
    }
}
