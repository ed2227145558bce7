//! A program that misbehaves on request. Each argument is one step; see `script::USAGE`.

mod client;
mod load;
mod reply;
mod run;
mod script;
mod server;
mod tls;

use std::process::ExitCode;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let steps: anyhow::Result<Vec<script::Step>> =
        std::env::args().skip(1).map(|step| step.parse()).collect();
    let steps = match steps {
        Ok(steps) if !steps.is_empty() => steps,
        Ok(_) => return usage("no steps given"),
        Err(error) => return usage(&format!("{error:#}")),
    };
    let Err(error) = run::run(steps).await;
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn usage(problem: &str) -> ExitCode {
    eprintln!("probelight-workload: {problem}\n\n{}", script::USAGE);
    ExitCode::from(2)
}
