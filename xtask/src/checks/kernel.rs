//! The agent's kernel tests: one test program, run on the host and in a VM for each kernel.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::process::{self, Run};
use crate::vm::{self, Machine, modules};
use crate::{paths, progress, setup, sudo};

pub const HOST: &str = "host";

pub fn run(kernels: &[String], test_arguments: &[String]) -> Result<()> {
    setup::ensure(setup::KERNEL_TESTS)?;
    let tests = build()?;
    let mut failed = Vec::new();
    for kernel in kernels {
        progress::say(format!("kernel tests on {kernel}"));
        let outcome = match kernel.as_str() {
            HOST => sudo::command(&tests)?.args(test_arguments).run(),
            _ => run_in_vm(kernel, &tests, test_arguments),
        };
        process::check_interrupt()?;
        failed.extend(outcome.err().map(|error| format!("on {kernel}: {error:#}")));
    }
    ensure!(failed.is_empty(), "{}", failed.join("\n"));
    Ok(())
}

fn build() -> Result<PathBuf> {
    setup::rust::ensure()?;
    let mut build = process::cargo();
    build.args(["test", "--workspace", "--test", "kernel", "--no-run"]);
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

fn run_in_vm(kernel: &str, tests: &Path, test_arguments: &[String]) -> Result<()> {
    let machine = Machine::new("kernel-tests", kernel, modules::NETWORK)?;
    let root = &machine.initramfs;
    root.add_stripped(tests, "/kernel-tests")?;
    // The tests know the agent by the path at which it was built.
    let agent = paths::dev_programs().join("probelight-agent");
    root.add_stripped(&agent, &agent)?;
    for tool in setup::KERNEL_TESTS {
        root.add_program(&setup::real_file(tool.name)?, format!("/usr/local/bin/{}", tool.name))?;
    }
    vm::write_job(root, "", &[&["/kernel-tests".to_owned()], test_arguments].concat())?;
    machine.run(2, 10)
}
