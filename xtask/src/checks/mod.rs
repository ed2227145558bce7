//! `cargo xtask test`: every check that CI runs, in stages that can also run alone.

mod chart;
mod dependencies;
pub mod kernel;
mod scenarios;
mod scripts;

use std::process::Command;
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};

use crate::process::{self, Run};
use crate::setup::kernels;
use crate::{paths, progress, setup};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Stage {
    /// rustfmt
    Format,
    /// The licences, duplicates and sources of crates, and that one version of Rust is named
    Deny,
    /// Clippy on all code, with warnings denied
    Clippy,
    /// Clippy on the eBPF programs, and their build for arm64
    Ebpf,
    /// Tests that need neither root nor a cluster
    Unit,
    /// The chart, the plain manifests, the alert rules and the dashboard
    Chart,
    /// Lint and type checks of shell and Python, and import cycles
    Scripts,
    /// The page and the HTML export, in headless Chromium
    Browser,
    /// The agent against real kernels: the host's, and Debian's in QEMU
    Kernel,
    /// Scenarios on the lab
    Lab,
}

#[derive(Args)]
pub struct Test {
    /// The stages to run; all of them if none is named
    stages: Vec<Stage>,
    /// Where the kernel tests run: `host`, 5.10, 6.1, 6.12, lockdown, many-cpus, arm64, or the path of any kernel image
    #[arg(long = "kernel", value_name = "KERNEL", default_values = [&[kernel::HOST][..], &kernels::IN_CI.map(|guest| guest.name)].concat())]
    kernels: Vec<String>,
    /// For the test programs of the unit, browser and kernel stages, such as a name to filter by
    #[arg(last = true)]
    test_arguments: Vec<String>,
}

impl Test {
    pub fn run(&self) -> Result<()> {
        process::catch_interrupts()?;
        if !self.stages.is_empty() {
            return self.run_stages(&self.stages);
        }
        // Each stage asks for its own tools, and so waits for these or reports why they failed.
        thread::scope(|scope| {
            scope.spawn(setup::downloads);
            self.run_stages(Stage::value_variants())
        })
    }

    fn run_stages(&self, stages: &[Stage]) -> Result<()> {
        let name = |stage: &Stage| format!("{stage:?}").to_lowercase();
        run_each("test", stages.iter().map(|stage| (name(stage), *stage)), |it| self.run_stage(it))
    }

    fn run_stage(&self, stage: Stage) -> Result<()> {
        match stage {
            Stage::Format => cargo_with("fmt --all --check").run(),
            Stage::Deny => dependencies::run(),
            Stage::Clippy => clippy(),
            Stage::Ebpf => ebpf(),
            Stage::Unit => {
                setup::rust::ensure()?;
                let mut test = cargo_with("test --workspace --no-fail-fast --");
                if setup::postgres::ensure()? {
                    test.env("LD_LIBRARY_PATH", setup::debian::library_path()?);
                }
                test.args(&self.test_arguments).run()
            }
            Stage::Chart => chart::run(),
            Stage::Scripts => scripts::run(),
            Stage::Browser => {
                // The page is tried against a real aggregator.
                setup::rust::ensure()?;
                cargo_with("build --workspace --bins --tests").run()?;
                let mut test = cargo_with("test --workspace --test browser --");
                if std::env::var_os("PROBELIGHT_CHROMIUM").is_none() {
                    setup::ensure(&[setup::CHROMIUM])?;
                    test.env("PROBELIGHT_CHROMIUM", paths::tool(setup::CHROMIUM.name));
                }
                test.args(&self.test_arguments).run()
            }
            Stage::Kernel => kernel::run(&self.kernels, &self.test_arguments),
            Stage::Lab => scenarios::run(),
        }
    }
}

/// Runs a task's stages, goes on after one that fails, and prints a table.
pub fn run_each<T>(
    task: &str,
    stages: impl Iterator<Item = (String, T)>,
    run: impl Fn(T) -> Result<()>,
) -> Result<()> {
    let (mut table, mut passed, mut failed) = (String::new(), 0, Vec::new());
    for (name, stage) in stages {
        let started = Instant::now();
        progress::say(format!("stage: {name}"));
        let outcome = run(stage);
        process::check_interrupt()?;
        let verdict = if outcome.is_ok() { "ok" } else { "FAILED" };
        table += &format!("{name:9} {verdict:6} {:4} s\n", started.elapsed().as_secs());
        match outcome {
            Ok(()) => passed += 1,
            Err(error) => {
                eprintln!("error: {error:#}");
                failed.push(name);
            }
        }
    }
    println!("\n{table}stages: {passed} passed, {} failed", failed.len());
    ensure!(failed.is_empty(), "to try again: cargo xtask {task} {}", failed.join(" "));
    Ok(())
}

fn cargo_with(arguments: &str) -> Command {
    let mut command = process::cargo();
    command.args(arguments.split_whitespace());
    command
}

fn clippy() -> Result<()> {
    setup::rust::ensure()?;
    // `--all-targets` leaves out the tests that plain `cargo test` does not run.
    ["--all-targets", "--test *"].into_iter().try_for_each(|targets| {
        cargo_with(&format!("clippy --workspace --locked {targets} -- -D warnings"))
            // Nothing is linked, so libFuzzer's C++ need not be compiled.
            .env("CUSTOM_LIBFUZZER_PATH", "/unused/libfuzzer.a")
            .run()
    })
}

fn ebpf() -> Result<()> {
    setup::rust::ensure()?;
    let for_kernel = |verb: &str, architecture: &str| -> Result<Command> {
        let mut command = cargo_with(&format!(
            "{verb} --package probelight-agent-ebpf --features programs --profile ebpf
             --target bpfel-unknown-none -Zbuild-std=core --target-dir"
        ));
        let flags = format!("--cfg=bpf_target_arch=\"{architecture}\"\x1f-Clink-arg=--btf");
        command
            // Not the agent's own folder, where its build could pick up the arm64 object.
            .arg(paths::target().join("ebpf-checks"))
            .env("PATH", paths::search_path()?)
            .env("RUSTC_BOOTSTRAP", "1")
            .env("CARGO_ENCODED_RUSTFLAGS", flags)
            .envs(setup::rust::fetched_source()?.map(|at| ("__CARGO_TESTS_ONLY_SRC_ROOT", at)));
        Ok(command)
    };
    for_kernel("clippy", "x86_64")?.args(["--", "-D", "warnings"]).run()?;
    for_kernel("build", "aarch64")?.run()
}
