//! Why a program exits with an error.
//!
//! Programs fail many calls harmlessly. So a failed call or look-up is the reason only if the log's
//! error agrees with it or, where the program logs nothing, if it comes just before the exit and
//! the pod's spec or an earlier exit agrees.

mod calls;
mod files;
mod names;
pub(crate) mod runtime;

use super::log_line;
use crate::prelude::*;

/// A program that gives up without a word exits within this.
const AT_ONCE: Duration = Duration::from_millis(250);

/// A finding, and whether the pod's spec accounts for the failure.
type Explained = (Finding, bool);

/// A container's exit with an error.
pub(crate) struct Exited<'a> {
    pub(crate) pod: &'a Pod,
    pub(crate) container: &'a str,
    pub(crate) exit: &'a Exit,
}

impl Exited<'_> {
    pub(crate) fn reason(&self) -> Option<Finding> {
        let was_survived = self.line().is_some_and(|line| !log_line::is_last_word(self.exit, line));
        let of_calls = || {
            names::failed_lookup(self)
                .or_else(|| calls::failed_call(self))
                .filter(|_| !was_survived)
        };
        runtime::bad_executable(self)
            .or_else(|| runtime::heap_exhausted(self))
            .or_else(of_calls)
            .filter(|_| self.exit.exit_code != 0)
    }

    /// The log line that bears on the exit.
    fn line(&self) -> Option<&str> {
        log_line::key_line(self.exit)
    }

    fn says_any(&self, words: &[&str]) -> bool {
        let line = self.line().unwrap_or_default().to_lowercase();
        words.iter().any(|words| line.contains(words))
    }

    fn is_silent(&self) -> bool {
        self.line().is_none() && !self.exit.log_withheld
    }

    /// Absent where the pod is known by its name alone.
    fn spec(&self) -> Option<&Container> {
        self.pod.container(self.container).filter(|spec| !spec.image.is_empty())
    }

    fn place(&self) -> String {
        patch::place(self.pod, self.container)
    }
}

fn found(reason: Reason, summary: String) -> Finding {
    Finding::observed(Code::AppExited, summary).because(reason)
}

/// For a reason that no log line confirms.
fn without_a_word(finding: Finding) -> Finding {
    Finding { confidence: Confidence::Inferred, ..finding }.blind_spot(
        "The program logs nothing, so this is taken from what last failed before it exited.",
    )
}
