//! Answers go to stdout, and everything about them to stderr.

use std::io::{self, IsTerminal, Write};

use anstream::{AutoStream, ColorChoice};
use anyhow::Result;
use probelight_report::{
    safe,
    terminal::{BAD, CAUTION, Look, STRONG},
};
use serde::Serialize;

use crate::args::{Flags, Format};

/// Starts a line of advice in an error's message.
pub const HINT: &str = "\nhint: ";

/// Stdout was closed, as `head` does when it has enough. That is no failure.
#[derive(Debug, thiserror::Error)]
#[error("stdout is closed")]
pub struct ReaderLeft;

#[derive(Clone, Copy, Debug)]
pub struct Output {
    pub look: Look,
    pub json: bool,
    stderr: Look,
    /// Takes what would go to stdout and stderr.
    #[cfg(test)]
    pub transcript: Option<&'static std::sync::Mutex<String>>,
}

impl Output {
    pub fn new(flags: &Flags) -> Self {
        let colour = |automatic| match flags.color {
            clap::ColorChoice::Auto => automatic != ColorChoice::Never,
            choice => choice == clap::ColorChoice::Always,
        };
        let width = io::stdout().is_terminal().then(terminal_size::terminal_size).flatten();
        let look = Look {
            width: width.map(|(columns, _)| columns.0.into()),
            colour: colour(AutoStream::auto(io::stdout()).current_choice()),
            wide: flags.output == Format::Wide,
        };
        let colour = colour(AutoStream::auto(io::stderr()).current_choice());
        Self {
            look,
            json: flags.output == Format::Json,
            stderr: Look { colour, ..look },
            #[cfg(test)]
            transcript: None,
        }
    }

    fn write(&self, mut stream: impl Write, text: &str) -> io::Result<()> {
        #[cfg(test)]
        if let Some(transcript) = self.transcript {
            transcript.lock().unwrap().push_str(text);
            return Ok(());
        }
        stream.write_all(text.as_bytes()).and_then(|()| stream.flush())
    }

    /// Prints text that is already safe.
    pub fn print(&self, text: &str) -> Result<()> {
        self.write(io::stdout().lock(), text).map_err(write_failed)
    }

    pub fn print_json(&self, value: &impl Serialize) -> Result<()> {
        self.print(&(safe::json(&serde_json::to_string(value)?) + "\n"))
    }

    /// Prints safe text that is part of the answer for people, and beside it for programs.
    pub fn explain(&self, text: &str) -> Result<()> {
        if self.json {
            _ = self.write(io::stderr(), &anstream::adapter::strip_str(text).to_string());
            return Ok(());
        }
        self.print(text)
    }

    pub fn note(&self, text: &str) {
        _ = self.write(io::stderr(), &(safe::plain(text) + "\n"));
    }

    pub fn warn(&self, text: &str) {
        let label = self.stderr.paint(CAUTION.bold(), "warning:");
        _ = self.write(io::stderr(), &format!("{label} {}\n", safe::plain(text)));
    }

    pub fn error(&self, error: &anyhow::Error) {
        let mut label = self.stderr.paint(BAD, "error:");
        for part in format!("{error:#}").split(HINT) {
            _ = writeln!(io::stderr(), "{label} {}", safe::plain(part));
            label = self.stderr.paint(STRONG, " hint:");
        }
    }
}

/// An error's message, up to its first hint.
pub fn without_hints(error: &anyhow::Error) -> String {
    format!("{error:#}").split(HINT).next().unwrap_or_default().into()
}

pub fn write_failed(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::BrokenPipe => ReaderLeft.into(),
        _ => anyhow::Error::new(error).context("cannot write the output"),
    }
}
