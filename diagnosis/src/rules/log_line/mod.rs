//! Picks the log line most likely to say why a program ended.

mod context;
#[cfg(test)]
mod corpus;
mod entry;
mod peer;
pub(crate) mod phrases;
mod shape;

pub(crate) use self::context::{excerpt, lines_before, whole_entry};
pub(crate) use self::peer::{
    blames_connection, has_label, names_peer, names_port, tells_of_failed_call,
};
use self::{
    entry::{Entry, Level},
    phrases::*,
};
use crate::{prelude::*, words::without_digits};

/// How likely a line is to say why a program ended, from the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Weight {
    Blank,
    StackFrame,
    Routine,
    Plain,
    /// An error that only says that a child process failed.
    ChildError,
    Error,
    Fatal,
}

fn is_stack_frame(line: &str) -> bool {
    let call =
        line.ends_with(')') && line.split_once('(').is_some_and(|(name, _)| !name.contains(' '));
    let headings = ["goroutine ", "Traceback ", "created by ", "stack backtrace", "[signal "];
    call || line.starts_with(['\t', ' '])
        || headings.iter().any(|heading| line.starts_with(heading))
}

/// Python and Java begin an exception's line with its class, which need not say "error":
/// "http.client.RemoteDisconnected: ...".
fn names_exception(line: &str) -> bool {
    let Some((name, _)) = line.split_once(": ") else { return false };
    let is_dotted_name =
        name.chars().all(|letter| letter.is_alphanumeric() || "._".contains(letter));
    is_dotted_name
        && name.rsplit_once('.').is_some_and(|(_, class)| class.starts_with(char::is_uppercase))
}

/// The level that a line gives itself comes before its words.
fn weight(line: &str) -> Weight {
    if line.trim().is_empty() {
        return Weight::Blank;
    }
    if is_stack_frame(line) {
        return Weight::StackFrame;
    }
    let Entry { level, text } = Entry::of(line);
    let lower = text.to_lowercase();
    let may_be_error = level.is_none_or(|level| level >= Level::Error);
    let says_fatal = FATAL.is_in(&lower) && !NOT_FATAL.is_in(&line.to_lowercase());
    if level == Some(Level::Fatal) || may_be_error && says_fatal {
        return Weight::Fatal;
    }
    if ROUTINE.is_in(&lower) {
        return Weight::Routine;
    }
    let is_error =
        may_be_error && (level.is_some() || ERROR.is_in(&lower) || names_exception(line));
    match (is_error, CHILD_EXIT.is_in(&lower)) {
        (true, false) => Weight::Error,
        (true, true) => Weight::ChildError,
        (false, false) => Weight::Plain,
        (false, true) => Weight::Routine,
    }
}

/// The line that bears on an end. One from long before it, however grave, was survived.
pub(crate) fn key_line(exit: &Exit) -> Option<&str> {
    most_telling(recent_lines(exit))
}

/// The shape of a key line: the same for exits with one error, whatever their times, addresses
/// and IDs, and different for different errors.
///
/// It is empty where the line only tells of the program's work, which differs from run to run.
pub(crate) fn key_words(line: &str) -> String {
    let Entry { level, text } = Entry::of(line);
    let is_request = !reports_error(line) && REQUEST.is_in(&line.to_lowercase());
    if level == Some(Level::Info) || is_request { String::new() } else { shape::of(&text) }
}

/// A line without its times, addresses and IDs.
pub(crate) fn shape(line: &str) -> String {
    shape::of(&Entry::of(line).text)
}

pub(crate) fn recent_lines(exit: &Exit) -> &[String] {
    let recent = exit.recent_log_lines() as usize;
    &exit.log_lines[exit.log_lines.len().saturating_sub(recent)..]
}

pub(crate) fn recent_tail(tail: &LogTail) -> &[String] {
    &tail.lines[tail.lines.len().saturating_sub(tail.recent as usize)..]
}

/// It reports an error, and not as a warning.
pub(crate) fn is_grave(line: &str) -> bool {
    reports_error(line) && !is_warning(line)
}

fn is_warning(line: &str) -> bool {
    match Entry::of(line) {
        Entry { level: Some(Level::Info | Level::Warning), .. } => true,
        Entry { level: Some(Level::Fatal), .. } => false,
        Entry { text, .. } => weight(line) < Weight::Plain || WARNING.is_in(&text.to_lowercase()),
    }
}

/// Whether the log has something new after this line.
pub(crate) fn goes_on_after(exit: &Exit, key_line: &str) -> bool {
    let is_farewell = |line: &String| FAREWELL.is_in(&Entry::of(line).text.to_lowercase());
    let is_news = |line: &String| {
        let text = Entry::of(line).text;
        weight(line) == Weight::Plain && text.split_whitespace().count() > 2 && !is_farewell(line)
    };
    let mut after: Vec<_> =
        exit.log_lines.iter().rev().take_while(|line| *line != key_line).collect();
    after.truncate(after.len() - context::rest_of_entry(&exit.log_lines, key_line).len());
    // A master that has said that it shuts down may add why.
    let adds_why = after.get(1).is_some_and(|line| is_farewell(line));
    after.into_iter().skip(adds_why.into()).any(is_news)
}

/// Whether the key line is no mere warning, and the program said nothing new after it.
pub(crate) fn is_last_word(exit: &Exit, key_line: &str) -> bool {
    // Buffered output is flushed at the exit, and so lands after an error that led straight to it.
    let last_call =
        exit.look.iter().flat_map(|look| &look.calls).filter_map(|call| call.before_exit).min();
    let lower = key_line.to_lowercase();
    let was_fatal = (lower.contains("error") || lower.contains("fatal"))
        && last_call.is_some_and(|before_exit| before_exit <= times::KERNEL_PRECISION);
    !is_warning(key_line) && (was_fatal || !goes_on_after(exit, key_line))
}

/// The error that a container which lives on has lately logged.
pub(crate) fn recent_error(tail: &LogTail) -> Option<&str> {
    most_telling(recent_tail(tail)).filter(|line| is_grave(line))
}

/// The same, leaving out errors like those that `earlier` has before its recent lines.
pub(crate) fn new_error<'a>(tail: &'a LogTail, earlier: Option<&LogTail>) -> Option<&'a str> {
    let old = earlier
        .into_iter()
        .flat_map(|earlier| &earlier.lines[..earlier.lines.len() - recent_tail(earlier).len()]);
    let routine: Vec<_> = old.filter(|line| is_grave(line)).map(|line| key_words(line)).collect();
    let new = recent_tail(tail)
        .iter()
        .filter(|line| is_grave(line) && !routine.contains(&key_words(line)));
    new.max_by_key(|line| weight(line)).map(String::as_str)
}

/// The recent line in which a program says, again and again, that it waits for something.
pub(crate) fn repeated_wait(tail: &LogTail) -> Option<&str> {
    let recent = recent_tail(tail);
    let letters = |line: &str| without_digits(&line.to_lowercase());
    let says_it = |line: &&String| {
        let words = letters(line);
        // "Copied batch 7, waiting 3 s" is a pause in work. "Waiting until it is copied" is a wait.
        !PROGRESS.is_in(words.split("wait").next().unwrap_or_default())
            && tells_of_wait(&words)
            && recent.iter().filter(|other| letters(other) == words).count() >= 3
    };
    recent.iter().rev().take(5).find(says_it).map(String::as_str)
}

/// It says that the program waits for something, or cannot find or reach it.
pub(crate) fn tells_of_wait(line: &str) -> bool {
    let lower = line.to_lowercase();
    [WAITING, CONNECTION, FAILED_LOOKUP].iter().any(|class| class.is_in(&lower))
}

/// The last of the gravest lines.
fn most_telling(lines: &[String]) -> Option<&str> {
    let (index, line) = lines.iter().enumerate().max_by_key(|(_, line)| weight(line))?;
    // Rust says where it panicked, and then why on a line of its own.
    let why = lines.get(index + 1).filter(|_| line.contains("panicked at") && line.ends_with(':'));
    Some(why.unwrap_or(line).as_str()).filter(|line| !line.trim().is_empty())
}

pub(crate) fn reports_error(line: &str) -> bool {
    weight(line) > Weight::Plain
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
        let node = "Error: listen EADDRINUSE\n    at a (net:1:2)\nEmitted 'error' event on Server instance at:";
        assert_eq!(pick(node), "Error: listen EADDRINUSE");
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
    fn a_warning_with_its_level_after_a_long_date_does_not_win() {
        let reason = "1:M 31 Dec 2026 22:16:29.156 # Bad file format reading the append only file";
        let warning =
            "1:M 31 Dec 2026 22:16:29.155 # WARNING Without it, a save may cause failures";
        assert_eq!(pick(&format!("{reason}\n{warning}")), reason);
    }

    #[test]
    fn a_summing_up_of_errors_does_not_hide_them() {
        let error = "[ALERT]    (1) : config : parsing [/conf/h.cfg:6]: Missing LF on last line";
        let summing_up = "[ALERT]    (1) : config : Error(s) found in configuration file : /conf/h.cfg\n\
                          [ALERT]    (1) : config : Fatal errors found in configuration.";
        assert_eq!(pick(&format!("{error}\n{summing_up}")), error);
    }

    #[test]
    fn with_nothing_grave_the_last_line_is_taken() {
        assert_eq!(pick("one\ntwo\n\n"), "two");
        assert_eq!(pick(""), "");
    }

    #[test]
    fn an_error_that_names_a_childs_exit_wins_over_a_plain_line_and_not_over_the_childs_own() {
        for grave in ["fatal: migration failed: exit status 1", "error: migrate: exit status 1"] {
            assert_eq!(pick(&format!("starting server\n{grave}\nbye")), grave);
        }
        assert_eq!(pick("error: no table\nerror: migrate: exit status 1"), "error: no table");
        assert_eq!(pick("the plan is wrong\nexit status 1"), "the plan is wrong");
    }

    #[test]
    fn a_time_or_a_line_of_a_file_is_no_port() {
        for (line, port, is_port) in [
            ("F1225 04:30:40.000000 1 main.go:80] index out of range", 80, false),
            ("10:53:07 panic: nil map", 53, false),
            ("2026-01-02T10:07:53Z panic: nil map", 53, false),
            ("2026-01-02T10:53 panic: nil map", 53, false),
            ("Error: boom at /app/server:80", 80, false),
            ("Error: boom at handler (index.vue:80:5)", 80, false),
            ("node:events:443", 443, false),
            (r#"{"line":80,"msg":"boom"}"#, 80, false),
            ("dial tcp 10.96.1.1:8080: refused", 80, false),
            ("main.go:12] dial tcp 10.96.1.1:80: refused", 80, true),
            ("dial tcp [fd00::a]:80: refused", 80, true),
            ("connect ECONNREFUSED ::1:5432", 5432, true),
            ("Connection refused: db/10.96.1.1:5432", 5432, true),
            ("Get \"http://api.shop:80/a\": EOF", 80, true),
            ("Error 111 connecting to redis:6379.", 6379, true),
            ("listen tcp :80: bind: permission denied", 80, true),
            (r#"{"port":80,"msg":"refused"}"#, 80, true),
        ] {
            assert_eq!(names_port(line, port), is_port, "{line}");
        }
    }

    #[test]
    fn an_error_that_a_peer_logged_before_is_not_new() {
        let lines = [
            "12:00 FATAL: database app does not exist",
            "12:05 FATAL: database app does not exist",
            "12:06 ERROR: disk full",
        ];
        let tail = |count: usize| LogTail {
            lines: lines[..count].iter().map(|line| (*line).into()).collect(),
            recent: count as u32 - 1,
            ..LogTail::default()
        };
        assert_eq!(new_error(&tail(2), None), Some(lines[1]));
        assert_eq!(new_error(&tail(2), Some(&tail(2))), None);
        assert_eq!(new_error(&tail(3), Some(&tail(2))), Some(lines[2]));
    }

    #[test]
    fn a_masters_last_word_on_why_it_shuts_down_is_no_sign_that_it_went_on() {
        let goes_on = |after: &[&str]| {
            let log_lines =
                ["ConnectionError: refused"].iter().chain(after).map(|line| (*line).into());
            let exit = Exit { log_lines: log_lines.collect(), ..Exit::default() };
            goes_on_after(&exit, "ConnectionError: refused")
        };
        assert!(!goes_on(&[
            "[INFO] Shutting down: Master",
            "[INFO] Reason: Worker failed to boot."
        ]));
        assert!(goes_on(&["[INFO] Booting worker with pid: 8", "[INFO] Shutting down: Master"]));
    }
}
