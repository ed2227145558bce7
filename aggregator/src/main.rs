//! `probelight-aggregator`.

use std::{process::ExitCode, time::Duration};

use clap::Parser as _;
use probelight_aggregator::{Options, run};
use tracing::Level;
use tracing_subscriber::{filter::Targets, prelude::*};

/// In a storm, glibc's allocator took two fifths of the CPU time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Listing a large cluster keeps one thread busy; probes must still be answered.
const MIN_THREADS: usize = 2;
const MAX_THREADS: usize = 8;
/// Tokio's blocking threads take turns, so a burst's would all stay, each with a heap of its own.
const IDLE_THREAD: Duration = Duration::from_millis(250);

fn main() -> ExitCode {
    let options = Options::parse();
    // The watches report their own failures, once each.
    let levels = Targets::new().with_default(Level::INFO).with_target("kube", None::<Level>);
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .finish()
        .with(levels)
        .init();

    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(cores.clamp(MIN_THREADS, MAX_THREADS)).thread_keep_alive(IDLE_THREAD);
    let runtime = runtime.enable_all().build();
    let result = runtime.map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(run(options));
        // A name lookup or a dead database must not hold up the exit.
        runtime.shutdown_background();
        result
    });
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("probelight-aggregator: {error:#}");
            ExitCode::FAILURE
        }
    }
}
