//! A VM that can hold the lab: cgroup v2 only, with systemd as each node's init and cgroup driver.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::{Machine, modules, write_job};
use crate::cargo::{self, Profile};
use crate::image::Image;
use crate::process::Run;
use crate::rootfs::Rootfs;
use crate::{files, lab, paths, progress, setup, sudo};

const CHECKOUT: &str = "/probelight";

/// Programs of which busybox's versions will not do.
const FROM_THE_HOST: [&str; 7] =
    ["unshare", "nsenter", "setsid", "setpriv", "mount", "umount", "bash"];

/// Runs a command beside a copy of the programs as they were last built, with `xtask` on its PATH.
pub fn run(kernel: &str, command: &[impl AsRef<OsStr>]) -> Result<()> {
    setup::ensure(&[setup::LAB, &[setup::SYSTEMD]].concat())?;
    let mut machine = Machine::new("lab", kernel, &[modules::NETWORK, modules::LAB].join(" "))?;
    let preamble = format!(
        "export {}={CHECKOUT} {}=1 {}=1\n\
         export PATH={CHECKOUT}/target/debug:{CHECKOUT}/target/tools/bin:$PATH",
        paths::ROOT_VARIABLE,
        sudo::PREPARED_VARIABLE,
        lab::node_paths::SYSTEMD_VARIABLE,
    );
    progress::step("making the VM's disk", || {
        machine.add_disk(|root| {
            add_system(root)?;
            add_checkout(root)?;
            write_job(root, &preamble, command)
        })
    })?;
    machine.run(6, 120)
}

fn add_system(root: &Rootfs) -> Result<()> {
    for name in FROM_THE_HOST {
        let program = paths::on_path(name).with_context(|| format!("{name} is not on PATH"))?;
        root.add_program(&program, format!("/usr/local/bin/{name}"))?;
    }
    // busybox's shell would run its own `nsenter` and the like, whatever PATH says.
    root.add_program(Path::new("/bin/sh"), "/bin/sh")?;
    root.add_program(&setup::real_file(setup::SYSTEMD.name)?, lab::init::SYSTEMD)?;
    for (path, content) in [
        ("/etc/passwd", "root:x:0:0::/root:/bin/sh\n"),
        ("/etc/group", "root:x:0:\n"),
        ("/etc/hosts", "127.0.0.1 localhost\n"),
        ("/etc/resolv.conf", ""),
        ("/etc/machine-id", "0123456789abcdef0123456789abcdef\n"),
        ("/etc/os-release", "ID=probelight-lab\nPRETTY_NAME=\"probelight lab\"\n"),
        ("/etc/systemd/system/default.target", "[Unit]\nDefaultDependencies=no\n"),
        ("/usr/lib/ssl/openssl.cnf", "[req]\nx509_extensions=ca\n[ca]\nbasicConstraints=CA:TRUE\n"),
    ] {
        files::write(root.path(path), content)?;
    }
    Ok(())
}

fn add_checkout(root: &Rootfs) -> Result<()> {
    let target = Path::new(CHECKOUT).join("target");
    for name in setup::LAB.iter().map(|tool| tool.name) {
        let (file, inside) = (setup::real_file(name)?, target.join("tools/bin").join(name));
        if name == setup::CNI_PLUGINS {
            let mut plugins = ["bridge", "host-local", "loopback"].into_iter();
            plugins
                .try_for_each(|plugin| root.add_program(&file.join(plugin), inside.join(plugin)))?;
        } else {
            root.add_program(&file, inside)?;
        }
    }
    for name in cargo::PRODUCT.into_iter().chain([cargo::WORKLOAD, cargo::RUNNER, "xtask"]) {
        let program = paths::dev_programs().join(name);
        if program.exists() {
            root.add_stripped(&program, target.join("debug").join(name))?;
        }
    }
    let images = [Image::Pause, Image::Workload, Image::Product(Profile::Dev)];
    images.into_iter().filter(|image| image.is_built()).try_for_each(Image::pack)?;
    copy_folder(&paths::target().join("images"), &root.path(&target))?;
    copy_folder(&paths::root().join("deploy"), &root.path(CHECKOUT))
}

fn copy_folder(folder: &Path, into: &Path) -> Result<()> {
    Command::new("cp").arg("-R").args([folder, into]).run()
}
