//! Running programs and waiting for conditions, in a way that Ctrl-C can cut short.

use std::io::{Read, Write};
use std::os::fd::BorrowedFd;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Turns the ending signals into errors from the step under way, so that clean-up code runs.
pub fn catch_interrupts() -> Result<()> {
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, Arc::clone(&INTERRUPTED))?;
    }
    Ok(())
}

pub fn check_interrupt() -> Result<()> {
    ensure!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted");
    Ok(())
}

pub fn cargo() -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(crate::paths::root());
    // `cargo run` sets these for us. Build scripts that watch them would run again, and all
    // that depends on them be rebuilt, each time one goes from plain cargo to xtask and back.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command
}

/// Keeps descriptors that this program was started with from its children. A daemon would hold
/// its caller's locks and pipes open for ever.
#[expect(unsafe_code)]
pub fn keep_inherited_descriptors_private() {
    let entries: Vec<_> =
        std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten().collect();
    let numbers = entries.iter().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    for number in numbers.filter(|number| *number > 2) {
        // SAFETY: only a flag is set, and a number that has been closed since merely gives EBADF.
        let descriptor = unsafe { BorrowedFd::borrow_raw(number) };
        let _ = fcntl_setfd(descriptor, FdFlags::CLOEXEC);
    }
}

pub trait Run {
    /// Runs with the terminal attached.
    fn run(&mut self) -> Result<()>;
    /// Runs quietly and returns the output. What it wrote to stderr goes into the error.
    fn read(&mut self) -> Result<String>;
    /// Like `read`, with the given input.
    fn feed(&mut self, input: &str) -> Result<String>;

    fn succeeds(&mut self) -> bool {
        self.read().is_ok()
    }
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = finish(&mut start(self)?)?;
        ensure!(status.success(), "`{}` failed ({status})", describe(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        capture(self, "")
    }

    fn feed(&mut self, input: &str) -> Result<String> {
        capture(self.stdin(Stdio::piped()), input)
    }
}

fn capture(command: &mut Command, input: &str) -> Result<String> {
    let mut child = start(command.stdout(Stdio::piped()).stderr(Stdio::piped()))?;
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let input = input.to_owned();
    // A program that stops reading early says why in its exit status.
    thread::spawn(move || stdin.map(|mut pipe| pipe.write_all(input.as_bytes())));
    let (stdout, stderr) = (thread::spawn(|| drain(stdout)), thread::spawn(|| drain(stderr)));
    let status = finish(&mut child)?;
    let (stdout, stderr) = (stdout.join().unwrap_or_default(), stderr.join().unwrap_or_default());
    let complaint = if stderr.trim().is_empty() { &stdout } else { &stderr };
    ensure!(status.success(), "`{}` failed ({status}): {}", describe(command), complaint.trim());
    Ok(stdout)
}

fn drain(pipe: Option<impl Read>) -> String {
    let mut bytes = Vec::new();
    pipe.and_then(|mut pipe| pipe.read_to_end(&mut bytes).ok());
    String::from_utf8_lossy(&bytes).into_owned()
}

pub fn start(command: &mut Command) -> Result<Child> {
    check_interrupt()?;
    command.spawn().with_context(|| format!("starting {}", command.get_program().display()))
}

/// Waits for a child. After an interrupt the child is asked to end, and given time to clean up.
pub fn finish(child: &mut Child) -> Result<ExitStatus> {
    let mut pause = Duration::from_millis(1);
    let mut asked_to_end: Option<Instant> = None;
    loop {
        if let Some(status) = child.try_wait()? {
            return check_interrupt().map(|()| status);
        }
        match asked_to_end {
            None if check_interrupt().is_err() => {
                let _ = kill_process(Pid::from_child(child), Signal::TERM);
                asked_to_end = Some(Instant::now());
            }
            Some(asked) if asked.elapsed() > Duration::from_secs(30) => child.kill()?,
            _ => {}
        }
        thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(20));
    }
}

fn describe(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
    // Commands in a lab node follow a long preamble, which ends in `--`.
    let wrapped = words[0] == "sh";
    let first = words.iter().rposition(|word| wrapped && word == "--").map_or(0, |at| at + 1);
    words[first..].join(" ")
}

/// How many times slower than a real machine this one is; an emulated one sets it.
pub const SLOWDOWN_VARIABLE: &str = "PROBELIGHT_SLOWDOWN";

/// A time limit, stretched on a slow machine.
pub fn limit(seconds: u64) -> Duration {
    let slowdown = std::env::var(SLOWDOWN_VARIABLE).ok().and_then(|text| text.parse().ok());
    Duration::from_secs(seconds * slowdown.unwrap_or(1).max(1))
}

/// Polls until `probe` gives a value. An error from `probe` ends the wait at once.
pub fn wait_for<T>(
    what: &str,
    seconds: u64,
    mut probe: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let (started, longest_pause, limit) = (Instant::now(), limit(1) / 4, limit(seconds));
    loop {
        let asked = Instant::now();
        if let Some(value) = probe()? {
            return Ok(value);
        }
        check_interrupt()?;
        if started.elapsed() > limit {
            bail!("gave up waiting for {what} after {} s", limit.as_secs());
        }
        // A costly probe is made less often, so that it does not slow what it waits for.
        let pause = asked.elapsed() * 3;
        thread::sleep(pause.clamp(Duration::from_millis(20), longest_pause));
    }
}

pub fn wait_until(what: &str, seconds: u64, mut holds: impl FnMut() -> bool) -> Result<()> {
    wait_for(what, seconds, || Ok(holds().then_some(())))
}

/// Runs `job` on every item at once, and waits for all of them.
pub fn in_parallel<T: Sync>(items: &[T], job: impl Fn(&T) -> Result<()> + Sync) -> Result<()> {
    thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| job(item))).collect();
        threads.into_iter().try_for_each(|thread| joined(thread.join()))
    })
}

pub fn joined<T>(outcome: thread::Result<Result<T>>) -> Result<T> {
    outcome.map_err(|_| anyhow!("a worker thread panicked"))?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_names_the_command_and_repeats_its_complaint() {
        let error = Command::new("ls").arg("/no/such/file").read().unwrap_err().to_string();
        assert!(error.starts_with("`ls /no/such/file` failed"), "{error}");
        assert_eq!(error.matches("/no/such/file").count(), 2, "{error}");
    }

    #[test]
    fn input_larger_than_a_pipe_does_not_deadlock() {
        let input = "x".repeat(1 << 20);
        assert_eq!(Command::new("cat").feed(&input).unwrap(), input);
    }

    #[test]
    fn a_wait_that_runs_out_says_what_it_waited_for() {
        let error = wait_until("the impossible", 0, || false).unwrap_err();
        assert_eq!(error.to_string(), "gave up waiting for the impossible after 0 s");
    }
}
