//! Progress lines on stderr.

use std::io::Write;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

const REMINDER: Duration = Duration::from_secs(20);

/// Unlike `eprintln!`, does not panic once the terminal is gone: clean-up must go on.
pub fn say(text: impl AsRef<str>) {
    let _ = std::io::stderr().write_all(format!("==> {}\n", text.as_ref()).as_bytes());
}

/// Announces quiet work, and shows that it is still going while it lasts.
pub fn step<T>(title: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    say(title);
    let started = Instant::now();
    let (running, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            while ended.recv_timeout(REMINDER) == Err(RecvTimeoutError::Timeout) {
                say(format!("{title} ({} s so far)", started.elapsed().as_secs()));
            }
        });
        let _running = running;
        work().with_context(|| title.to_owned())
    })
}
