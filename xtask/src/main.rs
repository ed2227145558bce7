//! `cargo xtask`: setup, the lab, images, the demo and the checks.

mod bench;
mod cargo;
mod checks;
mod commands;
mod dist;
mod downloads;
mod files;
mod image;
mod lab;
mod manifests;
mod matrix;
mod paths;
mod process;
mod programs;
mod progress;
mod released;
mod rootfs;
mod setup;
mod sudo;
mod vm;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    match commands::Task::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
