//! The agent's kernel tests: one test program, run on the host and in a VM for each kernel.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::process::{self, Run};
use crate::setup::{Tool, kernels::Guest};
use crate::vm::{self, Machine, modules};
use crate::{files, progress, setup, sudo};

pub const HOST: &str = "host";

pub fn run(kernels: &[String], test_arguments: &[String]) -> Result<()> {
    setup::ensure(setup::KERNEL_TESTS)?;
    let tests = build(false)?;
    let (host, guests): (Vec<_>, Vec<_>) = kernels.iter().partition(|kernel| *kernel == HOST);
    let failed = Mutex::new(Vec::new());
    let note = |kernel: &str, outcome: Result<()>| {
        let mut failed = failed.lock().unwrap_or_else(PoisonError::into_inner);
        failed.extend(outcome.err().map(|error| format!("on {kernel}: {error:#}")));
        process::check_interrupt()
    };
    if !host.is_empty() {
        progress::say("kernel tests on the host");
        note(HOST, sudo::command(&tests)?.args(test_arguments).run())?;
    }
    // The tests mostly wait, so the machines share the cores.
    let numbered: Vec<_> = guests.iter().enumerate().collect();
    process::in_parallel(&numbered, |&(number, kernel)| {
        let mut machine =
            Machine::new(&format!("kernel-tests-{number}"), kernel, modules::NETWORK)?;
        machine.holds_output = guests.len() > 1;
        let is_arm = Guest::named(kernel).is_some_and(|guest| guest.is_arm);
        let tests = if is_arm { build(true)? } else { tests.clone() };
        note(kernel, run_in_vm(machine, is_arm, &tests, test_arguments))
    })?;
    let failed = failed.into_inner().unwrap_or_else(PoisonError::into_inner);
    ensure!(failed.is_empty(), "{}", failed.join("\n"));
    Ok(())
}

fn build(is_arm: bool) -> Result<PathBuf> {
    setup::rust::ensure()?;
    let mut build = process::cargo();
    build.args(["test", "--test", "kernel", "--no-run"]);
    if is_arm {
        setup::arm64::cross_build(build.args(["--package", "probelight-agent"]))?;
    } else {
        build.arg("--workspace");
    }
    build.arg("--message-format=json-render-diagnostics").stderr(Stdio::inherit());
    let output = build.output().context("starting cargo")?;
    ensure!(output.status.success(), "the kernel tests do not build");
    String::from_utf8_lossy(&output.stdout)
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|message| message["target"]["name"] == "kernel")
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("cargo built no test program called `kernel`")
}

fn run_in_vm(
    machine: Machine,
    is_arm: bool,
    tests: &Path,
    test_arguments: &[String],
) -> Result<()> {
    let root = &machine.initramfs;
    // The tests know the agent by the path at which it was built.
    let agent = tests.ancestors().nth(2).unwrap_or(tests).join("probelight-agent");
    if is_arm {
        files::copy(tests, &root.path("/kernel-tests"))?;
        files::copy(&agent, &root.path(&agent))?;
    } else {
        root.add_stripped(tests, "/kernel-tests")?;
        root.add_stripped(&agent, &agent)?;
        for Tool { name, .. } in setup::KERNEL_TESTS {
            root.add_program(&setup::real_file(name)?, format!("/usr/local/bin/{name}"))?;
        }
    }
    // An older systemd gives its services this much locked memory.
    let job = [&["/kernel-tests".to_owned()], test_arguments].concat();
    vm::write_job(root, "ulimit -l 64", &job)?;
    machine.run(2, 15)
}
