//! Debian packages, downloaded and unpacked but never installed, so no service starts.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};

use super::{Source, Tool};
use crate::process::Run;
use crate::{files, paths, progress};

/// Private folders come first: the wrappers and links to their programs in `bin` use absolute paths.
const PROGRAM_FOLDERS: [&str; 8] = [
    "usr/lib/chromium",
    "usr/lib/systemd",
    "lib/systemd",
    "usr/bin",
    "usr/sbin",
    "bin",
    "sbin",
    "usr/lib",
];

/// Makes apt disregard what is installed, which may be a version that no source has.
const AS_IF_BARE: [&str; 2] = ["-o", "Dir::State::status=/dev/null"];

pub fn root() -> PathBuf {
    paths::tools().join("debian")
}

pub fn unpacked(name: &str) -> Option<PathBuf> {
    PROGRAM_FOLDERS.iter().map(|folder| root().join(folder).join(name)).find(|path| path.exists())
}

/// Includes private folders, such as systemd's, whose libraries find each other by absolute paths.
fn library_folders() -> Vec<String> {
    let triplet = format!("{}-linux-gnu", std::env::consts::ARCH);
    let shared = [format!("usr/lib/{triplet}"), format!("lib/{triplet}")];
    let private = files::list(&root().join(&shared[0])).into_iter().filter(|path| path.is_dir());
    let private: Vec<_> = private
        .filter_map(|path| Some(format!("{}/{}", shared[0], path.file_name()?.to_str()?)))
        .collect();
    [shared.into(), private].concat()
}

/// A value for LD_LIBRARY_PATH under which the unpacked programs run.
pub fn library_path() -> Result<OsString> {
    Ok(std::env::join_paths(library_folders().iter().map(|folder| root().join(folder)))?)
}

pub fn install(tools: &[Tool]) -> Result<()> {
    let names: Vec<_> = tools.iter().map(|tool| tool.name).collect();
    let apt = Apt::open().with_context(|| format!("put these on PATH: {}", names.join(" ")))?;
    let mut packages = Vec::new();
    for tool in tools {
        if let Source::Debian(choices) = tool.source {
            let package = choices.iter().find(|package| choices.len() == 1 || apt.has(package));
            packages
                .push((*package.with_context(|| format!("no package has {}", tool.name))?).into());
        }
    }
    // The browser looks for its data beside itself, so an installed copy is of no use.
    packages.extend(names.contains(&super::CHROMIUM.name).then(|| "chromium-common".to_owned()));
    packages.extend(apt.missing_libraries(&packages)?);
    packages.sort();
    packages.dedup();
    apt.unpack(&packages, &root())?;
    names.into_iter().try_for_each(expose)
}

/// Puts an unpacked program on the tools' PATH, behind a wrapper if it needs unpacked libraries.
fn expose(name: &str) -> Result<()> {
    let file = unpacked(name).with_context(|| format!("its package does not hold {name}"))?;
    if !Command::new("ldd").arg(&file).read().is_ok_and(|text| text.contains("not found")) {
        return super::link(name, &file);
    }
    let libraries = format!("$root/{}", library_folders().join(":$root/"));
    let program = file.strip_prefix(root())?.display();
    let wrapper = format!(
        "#!/bin/sh\nroot=${{0%/*}}/../debian\n\
         LD_LIBRARY_PATH=\"{libraries}\" exec \"$root/{program}\" \"$@\"\n"
    );
    files::write_script(&paths::tool(name), &wrapper)
}

/// apt with package lists of its own: it needs no root, and leaves the machine's lists alone.
pub struct Apt {
    folder: PathBuf,
    options: Vec<String>,
    _lock: std::fs::File,
}

impl Apt {
    pub fn open() -> Result<Self> {
        Self::with_lists_in(paths::tools().join("apt"), Vec::new())
    }

    /// For another of Debian's suites or architectures, from the mirror that the machine uses.
    pub fn of(suite: &str, architecture: &str) -> Result<Self> {
        let mut mirrors = Self::open()?.command("apt-get");
        mirrors.args([
            "indextargets",
            "--format",
            "$(REPO_URI)",
            "Origin: Debian",
            "Label: Debian",
        ]);
        let mirrors = mirrors.read()?;
        let mirror = mirrors.lines().next().context("this machine's apt has no Debian mirror")?;
        let folder = paths::tools().join(format!("apt-{suite}-{architecture}"));
        let list = folder.join("sources.list");
        files::write(&list, format!("deb [arch={architecture}] {mirror} {suite} main\n"))?;
        let options = [
            format!("Dir::Etc::SourceList={}", list.display()),
            "Dir::Etc::SourceParts=/dev/null".into(),
            format!("APT::Architecture={architecture}"),
            AS_IF_BARE[1].into(),
        ];
        Self::with_lists_in(folder, options.into())
    }

    fn with_lists_in(folder: PathBuf, options: Vec<String>) -> Result<Self> {
        static UPDATED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
        ensure!(paths::on_path("apt-get").is_some(), "this machine has no apt-get to fetch with");
        let apt = Self { _lock: files::lock(&folder)?, folder, options };
        let mut updated = UPDATED.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        if !updated.contains(&apt.folder) {
            files::make_folder(apt.folder.join("lists/partial"))?;
            files::make_folder(apt.folder.join("cache/archives/partial"))?;
            let update = progress::step("reading Debian's package lists", || {
                apt.command("apt-get").arg("update").read()
            });
            // One broken third-party source fails the update, yet leaves the lists that we need.
            if !apt.has("busybox-static") {
                update?;
            }
            updated.push(apt.folder.clone());
        }
        Ok(apt)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        for (option, folder) in [("Dir::State::Lists", "lists"), ("Dir::Cache", "cache")] {
            command.arg("-o").arg(format!("{option}={}", self.folder.join(folder).display()));
        }
        command.args(["-o", "Dir::Cache::pkgcache=pkgcache.bin", "-o", "Debug::NoLocking=true"]);
        command.args(self.options.iter().flat_map(|option| ["-o", option])).env("LC_ALL", "C");
        command
    }

    fn has(&self, package: &str) -> bool {
        let shown = self.command("apt-cache").args(["show", package]).read();
        shown.is_ok_and(|text| text.contains("Filename:"))
    }

    /// Names of the packages that match a regular expression.
    pub fn search(&self, pattern: &str) -> Result<Vec<String>> {
        let found = self.command("apt-cache").args(["search", "--names-only", pattern]).read()?;
        Ok(found.lines().filter_map(|line| line.split(' ').next()).map(str::to_owned).collect())
    }

    pub fn missing_libraries(&self, packages: &[String]) -> Result<Vec<String>> {
        let mut plan = self.command("apt-get");
        plan.args(["install", "--simulate", "--no-install-recommends"]).args(packages);
        Ok(libraries_in_plan(&plan.read()?))
    }

    /// These packages and all that they need, as on a machine with nothing installed.
    pub fn with_dependencies(&self, packages: &[&str]) -> Result<Vec<String>> {
        let mut plan = self.command("apt-get");
        plan.args(AS_IF_BARE).args(["install", "--simulate"]);
        let plan = plan.arg("--no-install-recommends").args(packages).read()?;
        let names = plan.lines().filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next());
        Ok(names.map(String::from).collect())
    }

    /// Unpacks these packages and all that they need, as the root of a machine.
    pub fn unpack_root(&self, packages: &[&str], destination: &Path) -> Result<()> {
        self.unpack(&self.with_dependencies(packages)?, destination)
    }

    pub fn unpack(&self, packages: &[String], destination: &Path) -> Result<()> {
        let downloads = self.folder.join("downloads");
        files::empty_folder(&downloads)?;
        files::make_folder(destination)?;
        progress::step(&format!("fetching from Debian: {:.300}", packages.join(" ")), || {
            self.command("apt-get")
                .args(AS_IF_BARE)
                .arg("download")
                .args(packages)
                .current_dir(&downloads)
                .read()?;
            for archive in files::list(&downloads) {
                Command::new("dpkg-deb").arg("--extract").arg(archive).arg(destination).read()?;
            }
            files::remove(&downloads)
        })
    }
}

/// Picks, from apt's plan, the libraries and data files that are not installed in any version.
fn libraries_in_plan(plan: &str) -> Vec<String> {
    let needed = |name: &str| {
        (name.starts_with("lib") && !name.starts_with("libjs-") && !name.ends_with("-perl"))
            || ["qemu-system-common", "qemu-system-data", "seabios"].contains(&name)
    };
    plan.lines()
        .filter_map(|line| line.strip_prefix("Inst ")?.split_once(' '))
        .filter(|(name, rest)| needed(name) && !rest.starts_with('['))
        .map(|(name, _)| name.to_owned())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_libraries_that_the_machine_lacks_are_taken_from_a_plan() {
        let plan = "Inst libc6 [2.36-9] (2.36-10 Debian:12 [amd64])\n\
                    Inst libnftnl11 (1.2.4-2 Debian:12 [amd64])\n\
                    Inst libjs-jquery (3.6 Debian:12 [all])\n\
                    Inst adduser (3.134 Debian:12 [all])\n\
                    Conf libnftnl11 (1.2.4-2 Debian:12 [amd64])\n";
        assert_eq!(libraries_in_plan(plan), ["libnftnl11"]);
    }
}
