//! The programs that scenarios run, as a user would.

use std::{env, process::Stdio};

use anyhow::{Context, Result, ensure};
use tokio::{io::AsyncWriteExt, process::Command};

/// Returns what the program printed, or fails with its complaint.
pub async fn run(program: &str, arguments: &[&str], input: &str) -> Result<String> {
    let mut child = Command::new(program)
        .args(arguments)
        .env("NO_COLOR", "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .with_context(|| format!("starting {program}"))?;
    let stdin = child.stdin.take();
    let feed = async move {
        if let Some(mut stdin) = stdin {
            // A program may well end without reading.
            let _ = stdin.write_all(input.as_bytes()).await;
        }
    };
    let ((), output) = tokio::join!(feed, child.wait_with_output());
    let output = output?;
    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    ensure!(
        output.status.success(),
        "`{program} {}` ended with {}: {printed}{}",
        arguments.join(" "),
        output.status,
        String::from_utf8_lossy(&output.stderr).trim_end()
    );
    Ok(printed)
}

pub async fn probelight(arguments: &[&str]) -> Result<String> {
    run("probelight", arguments, "").await
}

/// kubectl, in probelight's own namespace.
pub async fn in_probelight(arguments: &[&str]) -> Result<String> {
    run("kubectl", &[&["-n", "probelight"], arguments].concat(), "").await
}

pub fn in_repository(path: &str) -> String {
    format!("{}/../../{path}", env!("CARGO_MANIFEST_DIR"))
}

/// `cargo xtask lab ...`
pub async fn lab(arguments: &[&str]) -> Result<String> {
    run(&xtask()?, &[&["lab"], arguments].concat(), "").await
}

/// Runs a command on a node of the lab.
pub async fn on_node(node: &str, command: &[&str]) -> Result<String> {
    lab(&[&["exec", node, "--"], command].concat()).await
}

pub(super) fn xtask() -> Result<String> {
    env::var("PROBELIGHT_XTASK").context("not in a lab: use `cargo xtask scenario`")
}
