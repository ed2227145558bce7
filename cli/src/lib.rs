//! The `probelight` command.

#![forbid(unsafe_code)]

mod amiss;
mod args;
mod changes;
mod check;
mod client_key;
mod cluster;
mod export;
mod feeds;
mod github;
mod input;
mod mcp;
mod moment;
mod output;
mod pool;
mod quoting;
#[cfg(test)]
mod same_answers;
mod session;
mod source;
mod status;
mod target;
mod ui;
mod unseen;
mod views;
mod wait;
mod why;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches};
use probelight_diagnosis::views::{Probes, Top, Webhooks};

use crate::{
    args::{Cli, Command},
    output::Output,
    session::Session,
    source::Wanted,
    unseen::{Reason, Unseen},
};

/// How a command that ran to its end went. One that could not exits with 2.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    Done = 0,
    /// Nothing is known of the target or the namespace, or `check` or `wait` found a fault.
    No = 1,
}

/// Parses the command line and runs it.
pub fn main() -> ExitCode {
    let matches = Cli::command().bin_name(program().join(" ")).get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    quoting::shell(cli.flags.quoting).choose();
    let output = Output::new(&cli.flags);
    match start(cli, output) {
        Ok(outcome) => ExitCode::from(outcome as u8),
        Err(error) if error.is::<output::ReaderLeft>() => ExitCode::SUCCESS,
        Err(error) => {
            output.error(&error);
            match error.downcast_ref::<Unseen>() {
                Some(unseen) if unseen.reason != Reason::Forbidden => (Outcome::No as u8).into(),
                _ => ExitCode::from(2),
            }
        }
    }
}

fn start(cli: Cli, output: Output) -> Result<Outcome> {
    client_key::accept_any_version();
    // The command runs on this thread, so connections stay alive while a pager holds up its output.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    runtime.block_on(run(cli, output))
}

async fn run(Cli { flags, command }: Cli, output: Output) -> Result<Outcome> {
    if command.has_target() {
        flags.one_namespace()?;
    }
    let open = || Session::open(flags.clone(), None, output);
    match command {
        Command::Status => status::run(&open().await?).await,
        Command::Events(args) => feeds::events(&open().await?, args).await,
        Command::Incidents(args) => feeds::incidents(&open().await?, args).await,
        Command::Top(args) => views::run::<Top>(&open().await?, args).await,
        Command::Probes(args) => views::run::<Probes>(&open().await?, args).await,
        Command::Webhooks(args) => views::run::<Webhooks>(&open().await?, args).await,
        Command::Why(args) => {
            let question = why::Question::read(&args, &flags)?;
            let session = Session::open(flags, question.wanted(), output).await?;
            why::run(question, &session).await
        }
        Command::Export(args) => {
            let wanted =
                Wanted { targets: args.target.iter().cloned().collect(), ..Default::default() };
            export::run(&Session::open(flags, Some(wanted), output).await?, args).await
        }
        Command::Check(args) => check::run(args, &flags, output).await,
        Command::Wait(args) => wait::run(args, &flags, output).await,
        Command::Changes => changes::run(&flags, output).await,
        Command::Mcp(args) => mcp::run(args, flags).await,
        Command::Ui(args) => ui::run(open().await?, args).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "probelight", &mut script);
            output.print(&String::from_utf8_lossy(&script))?;
            Ok(Outcome::Done)
        }
    }
}

/// The words that start this program: `probelight`, or `kubectl probelight`.
fn program() -> Vec<String> {
    let path = std::path::PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let is_plugin = path.file_stem().is_some_and(|name| name == "kubectl-probelight");
    is_plugin.then_some("kubectl").into_iter().chain(["probelight"]).map(String::from).collect()
}
