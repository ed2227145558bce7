//! Picks the log line most likely to say why a program ended.

use std::net::SocketAddrV4;

use crate::{prelude::*, words::without_digits};

const FATAL: &[&str] = &[
    "panic:",
    "panicked at",
    "fatal",
    "uncaught",
    "unhandled",
    "exception in thread",
    "caused by:",
    "segmentation fault",
    "[emerg]",
    "critical",
    "out of memory",
];
const ERROR: &[&str] = &[
    "error",
    "exception",
    "failed",
    "failure",
    "cannot",
    "can't",
    "could not",
    "couldn't",
    "unable",
    "invalid",
    "denied",
    "refused",
    "no such",
    "not found",
    "no matches",
    "missing",
    "required",
    "timed out",
    "timeout",
    "unknown flag",
    "forbidden",
    "unreachable",
];
/// Lines that sound bad and are routine, or that only say that the end has come.
const NOISE: &[&str] = &[
    "the object has been modified",
    "operation cannot be fulfilled",
    "tls handshake error",
    "couldn't get resource list for",
    "context canceled",
    "unable to sync caches",
    "level=info",
    "level=debug",
    "level=warn",
    "\"level\":\"info\"",
    "\"level\":\"debug\"",
    "\"level\":\"warn",
    "npm err",
    "npm error",
    "exit status",
    "exit code",
    "deprecat",
    "rust_backtrace",
    "ensure crds are installed",
];
const CONNECTION: &[&str] =
    &["connect", "dial", "refused", "timed out", "timeout", "unreachable", "no route"];
const PROGRESS: &[&str] = &[
    "applied",
    "copied",
    "imported",
    "indexed",
    "loaded",
    "migrated",
    "processed",
    "progress",
    "restored",
    "synced",
];

/// How programs say that a look-up failed.
pub(crate) const FAILED_LOOKUP: &[&str] = &[
    "no such host",
    "service not known",
    "name resolution",
    "translate host name",
    "unknownhost",
    "enotfound",
    "eai_again",
    "host not found",
    "resolve host",
    "bad address",
    "gaierror",
    "getaddrinfo",
    "server misbehaving",
];
/// Other errors that speak of connecting, although no TCP connection failed.
const NOT_A_CONNECTION: &[&str] = &[
    "authentication failed",
    "access denied",
    "too many connections",
    "x509",
    "certificate verify failed",
    "address already in use",
];

pub(super) fn has_any(line: &str, words: &[&str]) -> bool {
    words.iter().any(|word| line.contains(word))
}

/// klog opens a line with its level and the date: "E0102 ".
fn klog_level(line: &str) -> Option<char> {
    let dated = line.get(1..5)?.bytes().all(|byte| byte.is_ascii_digit()) && line.get(5..6)? == " ";
    line.chars().next().filter(|_| dated)
}

fn is_stack_frame(line: &str) -> bool {
    let call =
        line.ends_with(')') && line.split_once('(').is_some_and(|(name, _)| !name.contains(' '));
    let headings = ["goroutine ", "Traceback ", "created by ", "stack backtrace", "[signal "];
    call || line.starts_with(['\t', ' '])
        || headings.iter().any(|heading| line.starts_with(heading))
}

fn weight(line: &str) -> u8 {
    // client-go logs each error that it retries as "unhandled".
    let lower = if klog_level(line).is_some() {
        line.to_lowercase().replace("unhandled", "")
    } else {
        line.to_lowercase()
    };
    match klog_level(line) {
        _ if line.trim().is_empty() => 0,
        _ if is_stack_frame(line) => 1,
        Some('F') => 5,
        _ if has_any(&lower, NOISE) => 2,
        Some('I' | 'W') => 3,
        _ if has_any(&lower, FATAL) => 5,
        Some('E') => 4,
        _ if has_any(&lower, ERROR) => 4,
        _ => 3,
    }
}

/// The line that bears on an end. One from long before it, however grave, was survived.
pub(crate) fn key_line(exit: &Exit) -> Option<&str> {
    most_telling(recent_lines(exit))
}

/// The same without its digits, so that it is alike for ends that differ only in a time or an ID.
pub(crate) fn key_words(exit: &Exit) -> String {
    without_digits(key_line(exit).unwrap_or_default())
}

pub(crate) fn recent_lines(exit: &Exit) -> &[String] {
    let recent = exit.recent_log_lines() as usize;
    &exit.log_lines[exit.log_lines.len().saturating_sub(recent)..]
}

fn recent_tail(tail: &LogTail) -> &[String] {
    &tail.lines[tail.lines.len().saturating_sub(tail.recent as usize)..]
}

/// It reports an error, and not as a warning.
pub(crate) fn is_grave(line: &str) -> bool {
    reports_error(line) && !is_warning(line)
}

fn is_warning(line: &str) -> bool {
    weight(line) < 3
        || has_any(&line.to_lowercase(), &["warn", "using default", "ignor", "skipping"])
}

/// Whether the log has something new after this line.
pub(crate) fn goes_on_after(exit: &Exit, key_line: &str) -> bool {
    const FAREWELLS: &[&str] = &["exit", "shut", "stop", "abort", "terminat", "remov", "hint"];
    let is_news = |line: &String| {
        weight(line) == 3
            && line.split_whitespace().count() > 2
            && !has_any(&line.to_lowercase(), FAREWELLS)
    };
    exit.log_lines.iter().rev().take_while(|line| *line != key_line).any(is_news)
}

/// Whether the key line is no mere warning, and the program said nothing new after it.
pub(crate) fn is_last_word(exit: &Exit, key_line: &str) -> bool {
    // Buffered output is flushed at the exit, and so lands after an error that led straight to it.
    let last_call =
        exit.look.iter().flat_map(|look| &look.calls).filter_map(|call| call.before_exit).min();
    let was_fatal = has_any(&key_line.to_lowercase(), &["error", "fatal"])
        && last_call.is_some_and(|it| it <= Duration::from_millis(20));
    !is_warning(key_line) && (was_fatal || !goes_on_after(exit, key_line))
}

/// The error that a container which lives on has lately logged.
pub(crate) fn recent_error(tail: &LogTail) -> Option<&str> {
    most_telling(recent_tail(tail)).filter(|line| is_grave(line))
}

/// The recent line in which a program says, again and again, that it waits for something.
pub(crate) fn repeated_wait(tail: &LogTail) -> Option<&str> {
    let recent = recent_tail(tail);
    let letters = |line: &str| without_digits(&line.to_lowercase());
    let says_it = |line: &&String| {
        let words = letters(line);
        // "Copied batch 7, waiting 3 s" is a pause in work. "Waiting until it is copied" is a wait.
        !has_any(words.split("wait").next().unwrap_or_default(), PROGRESS)
            && [
                &["wait", "retry", "unavailable", "nxdomain", "can't find"][..],
                CONNECTION,
                FAILED_LOOKUP,
            ]
            .iter()
            .any(|any| has_any(&words, any))
            && recent.iter().filter(|other| letters(other) == words).count() >= 3
    };
    recent.iter().rev().take(5).find(says_it).map(String::as_str)
}

/// The last of the gravest lines.
fn most_telling(lines: &[String]) -> Option<&str> {
    let (index, line) = lines.iter().enumerate().max_by_key(|(_, line)| weight(line))?;
    // Rust says where it panicked, and then why on a line of its own.
    let why = lines.get(index + 1).filter(|_| line.contains("panicked at") && line.ends_with(':'));
    Some(why.unwrap_or(line).as_str()).filter(|line| !line.trim().is_empty())
}

pub(crate) fn reports_error(line: &str) -> bool {
    weight(line) >= 4
}

/// The whole number must match: ":80" is not in ":8080".
pub(crate) fn names_port(line: &str, port: u32) -> bool {
    let port = port.to_string();
    let mut after_colons = line.split(':').skip(1);
    after_colons.any(|rest| rest.split(|c: char| !c.is_ascii_digit()).next() == Some(port.as_str()))
}

pub(crate) fn blames_connection(line: &str, peer: &OutboundFailure) -> bool {
    let lower = line.to_lowercase();
    let mut numbers = lower.split(|c: char| !c.is_ascii_digit() && c != '.' && c != ':');
    let names_an_endpoint =
        numbers.any(|word| word.trim_matches(['.', ':']).parse::<SocketAddrV4>().is_ok());
    // A line that gives an address and a port says which connection it means.
    let may_mean_it =
        !names_an_endpoint && (lower.contains(&peer.address) || has_any(&lower, CONNECTION));
    !has_any(&lower, FAILED_LOOKUP)
        && !has_any(&lower, NOT_A_CONNECTION)
        && (names_port(line, peer.port) || may_mean_it)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pick(log: &str) -> String {
        let lines: Vec<_> = log.lines().map(String::from).collect();
        most_telling(&lines).unwrap_or_default().to_owned()
    }

    #[test]
    fn the_reason_wins_over_the_stack_trace_after_it() {
        let go = "starting\npanic: nil map\n\ngoroutine 1 [running]:\nmain.fatal(0x1)\n\t/src/error.go:9 +0x1d";
        assert_eq!(pick(go), "panic: nil map");
        let python = "Traceback (most recent call last):\n  File \"a.py\", line 1\n    raise error\nKeyError: 'DB'";
        assert_eq!(pick(python), "KeyError: 'DB'");
        let java = "Exception in thread \"main\" Wrapped\n\tat A.b(A.java:1)\nCaused by: Disk full\n\t... 3 more";
        assert_eq!(pick(java), "Caused by: Disk full");
        let rust = "thread 'main' panicked at src/main.rs:2:5:\nno config\nnote: run with `RUST_BACKTRACE=1`";
        assert_eq!(pick(rust), "no config");
    }

    #[test]
    fn routine_errors_and_farewells_do_not_hide_the_reason() {
        let log = "E0102 10:00:00 open /etc/ca.crt: no such file\n\
                   ERROR Operation cannot be fulfilled: the object has been modified\n\
                   I0102 10:00:01 stopping after error\nshutting down";
        assert_eq!(pick(log), "E0102 10:00:00 open /etc/ca.crt: no such file");
    }

    #[test]
    fn an_error_that_client_go_retries_is_not_fatal() {
        let log = "E0102 10:00:00 \"Failed to watch\" logger=\"UnhandledError\"\nE0102 10:00:05 leaderelection lost";
        let log = &format!("{log}\nE0102 10:00:05 \"Unable to sync caches\"");
        assert_eq!(pick(log), "E0102 10:00:05 leaderelection lost");
    }

    #[test]
    fn with_nothing_grave_the_last_line_is_taken() {
        assert_eq!(pick("one\ntwo\n\n"), "two");
        assert_eq!(pick(""), "");
    }
}
