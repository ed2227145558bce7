//! Debian's cloud kernels, for the tests in QEMU.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::debian::Apt;
use crate::{files, paths};

/// A kernel of Debian's, and the machine that boots it.
#[derive(Clone, Copy)]
pub struct Guest {
    pub name: &'static str,
    series: &'static str,
    /// Where Debian 12 does not have it.
    suite: Option<&'static str>,
    pub is_arm: bool,
    pub cpus: u32,
    /// For the kernel's command line.
    pub flags: &'static str,
}

pub const USUAL: Guest =
    Guest { name: "6.12", series: "6.12", suite: None, is_arm: false, cpus: 2, flags: "" };
const OLDEST: Guest = Guest { name: "5.10", series: "5.10", suite: Some("bullseye"), ..USUAL };
const STABLE: Guest = Guest { name: "6.1", series: "6.1", ..USUAL };

pub const IN_CI: [Guest; 3] = [OLDEST, STABLE, USUAL];
pub const IN_MATRIX: [Guest; 3] = [
    Guest { name: "lockdown", flags: "lockdown=confidentiality", ..USUAL },
    Guest { name: "many-cpus", cpus: 16, ..OLDEST },
    Guest { name: "arm64", suite: Some("bookworm"), is_arm: true, ..STABLE },
];

pub fn ensure() -> Result<()> {
    IN_CI.into_iter().try_for_each(|guest| guest.image().map(drop))
}

pub fn all() -> impl Iterator<Item = Guest> {
    IN_CI.into_iter().chain(IN_MATRIX)
}

impl Guest {
    pub fn named(name: &str) -> Option<Self> {
        all().find(|guest| guest.name == name)
    }

    /// Its kernel's image, fetched if need be. The modules lie beside it as in the package.
    pub fn image(self) -> Result<PathBuf> {
        let architecture = if self.is_arm { "arm64" } else { "amd64" };
        let folder = paths::tools().join(format!("kernels/{}-{architecture}", self.series));
        files::make_once(&folder, |folder| self.fetch(architecture, folder))?;
        let is_image = |path: &PathBuf| {
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"vmlinuz"))
        };
        let image = files::list(&folder.join("boot")).into_iter().find(is_image);
        image.with_context(|| format!("{} holds no kernel image", folder.display()))
    }

    fn fetch(self, architecture: &str, folder: &Path) -> Result<()> {
        let apt = self.suite.map_or_else(Apt::open, |suite| Apt::of(suite, architecture))?;
        let series = self.series.replace('.', "\\.");
        let pattern = format!("^linux-image-{series}\\..*-cloud-{architecture}-unsigned$");
        let package = newest(apt.search(&pattern)?).with_context(|| {
            format!(
                "this machine's package sources have no Debian cloud kernel {} (Debian 12 has); \
                 name other kernels with `--kernel IMAGE`",
                self.series
            )
        })?;
        apt.unpack(&[package], folder)
    }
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
