//! What a lab is made of, where that differs from the usual one.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ValueEnum;

use super::state;
use crate::setup::{conda, debian::Apt};
use crate::{files, paths};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Part {
    /// Kubernetes 1.30, whose restart back-off cannot be shortened
    #[value(name = "kubernetes-1.30")]
    OldestKubernetes,
    #[value(name = "containerd-2")]
    Containerd2,
    Crun,
    /// kube-proxy's iptables mode, which 1.30 needs
    Iptables,
    /// In a VM: containerd on the cgroupfs driver, under a kubelet on systemd's, which then replaces every sandbox about once a minute
    DriverMismatch,
}

fn record() -> PathBuf {
    state::folder().join("parts")
}

/// The parts of the lab that is up.
pub fn current() -> Vec<Part> {
    let names = files::read(record()).unwrap_or_default();
    names.lines().filter_map(|name| Part::from_str(name, false).ok()).collect()
}

pub fn set(parts: &[Part]) -> Result<()> {
    files::write(record(), parts.iter().map(|part| part.name() + "\n").collect::<String>())
}

impl Part {
    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    pub fn is_used(self) -> bool {
        current().contains(&self)
    }

    /// Below the tools. A node looks in its `bin` first.
    pub fn folder(self) -> PathBuf {
        Path::new("parts").join(self.name())
    }

    pub fn fetch(self) -> Result<()> {
        let folder = paths::tools().join(self.folder());
        match self {
            Self::OldestKubernetes => files::make_once(&folder, |folder| {
                let packages = ["server", "node"].map(|it| format!("kubernetes-{it}=1.30.3"));
                conda::with_packages("oldest", &packages, |prefix| {
                    Ok(std::fs::rename(prefix.join("bin"), folder.join("bin"))?)
                })
            }),
            Self::Containerd2 => files::make_once(&folder, |folder| {
                Apt::of("sid", paths::architecture())?.unpack(&["containerd".into()], folder)?;
                files::symlink("usr/bin", &folder.join("bin"))
            }),
            Self::Iptables => files::make_once(&folder, unpack_iptables),
            // Debian 12's is too old for containerd 2.
            Self::Crun => files::make_once(&folder, |folder| {
                let packages = ["crun=1.27", "yajl", "libseccomp", "libcap", "libattr"];
                conda::with_packages("crun", &packages.map(String::from), |prefix| {
                    Ok(std::fs::rename(prefix, folder.join("usr"))?)
                })?;
                let wrapper = "#!/bin/sh\nusr=${0%/*}/../usr\nLD_LIBRARY_PATH=$usr/lib exec $usr/bin/crun \"$@\"\n";
                files::write_script(&folder.join("bin/crun"), wrapper)
            }),
            Self::DriverMismatch => Ok(()),
        }
    }
}

/// One program under six names, which must be told where its libraries and extensions are.
fn unpack_iptables(folder: &Path) -> Result<()> {
    let packages = [
        "iptables",
        "libxtables12",
        "libmnl0",
        "libnftnl11",
        "libnetfilter-conntrack3",
        "libnfnetlink0",
    ];
    Apt::open()?.unpack(&packages.map(String::from), folder)?;
    let libraries = format!("$root/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    let wrapper = format!(
        "#!/bin/sh\nroot=${{0%/*}}/..\nexport LD_LIBRARY_PATH=\"{libraries}\" XTABLES_LIBDIR=\"{libraries}/xtables\"\n\
         exec \"$root/usr/sbin/xtables-nft-multi\" \"${{0##*/}}\" \"$@\"\n"
    );
    let mut names = ["iptables", "ip6tables"]
        .into_iter()
        .flat_map(|family| ["", "-save", "-restore"].map(|verb| format!("bin/{family}{verb}")));
    names.try_for_each(|name| files::write_script(&folder.join(name), &wrapper))
}
