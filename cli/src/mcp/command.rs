//! Runs this program again for one question.

use std::{path::PathBuf, process::Stdio, time::Duration};

use anyhow::{Context, Result, bail};
use serde_json::Value;
use tokio::{io::AsyncWriteExt as _, process::Command, sync::Semaphore, time::timeout};

use super::Scope;
use crate::args::{Flags, SourceChoice};

const TIMEOUT: Duration = Duration::from_secs(60);
const AT_ONCE: usize = 4;

pub struct Commands {
    program: PathBuf,
    flags: Flags,
    turns: Semaphore,
}

pub struct Printed {
    /// Stdout, a value for each line.
    pub lines: Vec<Value>,
    /// Stderr: what the command says to people.
    pub notes: Vec<String>,
    /// It knows nothing of the target or the namespace.
    pub knows_nothing: bool,
}

impl Commands {
    pub fn new(flags: Flags) -> Result<Self> {
        let program = std::env::current_exe().context("cannot find this program's own file")?;
        Ok(Self { program, flags, turns: Semaphore::new(AT_ONCE) })
    }

    /// What the caller gives goes behind `=` or `--`, where it cannot be taken for a flag.
    pub(super) async fn run(
        &self,
        words: &[&str],
        scope: Scope,
        operands: Vec<String>,
        stdin: Option<String>,
    ) -> Result<Printed> {
        let mut command = Command::new(&self.program);
        command.args(words).args(["--output=json", "--color=never"]).args(self.flags.of_source());
        if self.flags.source == SourceChoice::Aggregator {
            command.arg("--source=aggregator");
        }
        let namespaces = scope.namespace.map_or(self.flags.named_namespaces(), |one| vec![one]);
        if namespaces.is_empty() && operands.is_empty() {
            command.arg("--all-namespaces");
        }
        command.args(namespaces.iter().map(|name| format!("--namespace={name}")));
        command.args(scope.since.map(|since| format!("--since={since}")));
        command.arg("--").args(operands);
        command.envs(self.flags.connection.token.iter().map(|token| ("PROBELIGHT_TOKEN", token)));
        command.stdin(if stdin.is_some() { Stdio::piped() } else { Stdio::null() });
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);

        let _turn = self.turns.acquire().await?;
        let mut child = command.spawn().context("cannot start probelight")?;
        let pipe = child.stdin.take().zip(stdin);
        // A command that stops reading says why on stderr.
        let feed = async move {
            if let Some((mut pipe, text)) = pipe {
                _ = pipe.write_all(text.as_bytes()).await;
            }
        };
        let ended =
            timeout(TIMEOUT, async { tokio::join!(feed, child.wait_with_output()).1 }).await;
        let ended = ended.with_context(|| format!("no answer in {} s", TIMEOUT.as_secs()))??;
        let stderr = String::from_utf8_lossy(&ended.stderr);
        let Some(status @ (0 | 1)) = ended.status.code() else { bail!("{}", stderr.trim()) };
        let lines = serde_json::Deserializer::from_slice(&ended.stdout).into_iter();
        let lines: Vec<_> = lines.collect::<Result<_, _>>()?;
        let notes = stderr.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" "));
        let notes = notes.filter(|line| !line.is_empty()).collect();
        Ok(Printed { knows_nothing: status == 1 && lines.is_empty(), lines, notes })
    }
}
