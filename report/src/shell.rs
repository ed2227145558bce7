//! Commands as a person types them.

use std::sync::OnceLock;

use crate::safe::plain;

static CHOSEN: OnceLock<Shell> = OnceLock::new();

/// A way of quoting.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Shell {
    /// sh, bash, zsh and fish.
    #[default]
    Posix,
    /// PowerShell 7.3 and later.
    PowerShell,
    /// Earlier ones, which hand a program its arguments with their quotes unescaped.
    WindowsPowerShell,
    /// cmd.exe.
    Cmd,
}

/// A command for the shell that was chosen, or else for a POSIX shell.
pub fn shell_command(arguments: &[impl AsRef<str>]) -> String {
    CHOSEN.get().copied().unwrap_or_default().command(arguments)
}

impl Shell {
    /// Makes it the shell of every command that this process prints. Only the first call counts.
    pub fn choose(self) {
        _ = CHOSEN.set(self);
    }

    /// One line that it splits into exactly these arguments, and expands nothing in.
    ///
    /// An argument's active characters are spelled out as by [`plain`], so they never reach the shell.
    pub fn command(self, arguments: &[impl AsRef<str>]) -> String {
        Vec::from_iter(arguments.iter().map(|argument| self.word(&plain(argument.as_ref()))))
            .join(" ")
    }

    fn word(self, word: &str) -> String {
        if self.leaves_alone(word) {
            return word.into();
        }
        match self {
            Self::Posix => {
                // A backslash goes outside the quotes too, since fish gives it a meaning inside them.
                let quote =
                    |c| if matches!(c, '\'' | '\\') { format!(r"'\{c}'") } else { c.into() };
                format!("'{}'", word.chars().map(quote).collect::<String>())
            }
            Self::PowerShell => power_shell_string(word),
            Self::WindowsPowerShell if word.is_empty() => power_shell_string("\"\""),
            Self::WindowsPowerShell if word.contains('"') => {
                power_shell_string(&escaped_for_windows(word))
            }
            Self::WindowsPowerShell => power_shell_string(word),
            Self::Cmd => {
                let escape =
                    |c: char| if "\"^&|<>()%!".contains(c) { format!("^{c}") } else { c.into() };
                format!("\"{}\"", escaped_for_windows(word)).chars().map(escape).collect::<String>()
            }
        }
    }

    fn leaves_alone(self, word: &str) -> bool {
        let is_posix = self == Self::Posix;
        let is_bare = |c: char| {
            c.is_ascii_alphanumeric() || "_-./:=+".contains(c) || is_posix && ",@".contains(c)
        };
        // zsh expands a leading `=` to a program's path. PowerShell splits `-o=a.b` at the dot.
        let is_short_flag = word.starts_with('-') && !word.starts_with("--");
        let is_split = !is_posix && (word == "--" || is_short_flag && word.contains(['.', ':']));
        !word.is_empty() && !word.starts_with('=') && !is_split && word.chars().all(is_bare)
    }
}

/// PowerShell takes typographic quotes for quotes too.
fn power_shell_string(text: &str) -> String {
    let is_quote = |c| matches!(c, '\'' | '\u{2018}'..='\u{201b}');
    let doubled =
        text.chars().flat_map(|c| std::iter::repeat_n(c, if is_quote(c) { 2 } else { 1 }));
    format!("'{}'", String::from_iter(doubled))
}

/// What goes between the quotes of an argument on Windows, where backslashes count only before a quote.
fn escaped_for_windows(word: &str) -> String {
    let (mut escaped, mut backslashes) = (String::new(), 0);
    for c in word.chars() {
        match c {
            '"' => escaped += &("\\".repeat(backslashes) + "\\\""),
            other => escaped.push(other),
        }
        backslashes = if c == '\\' { backslashes + 1 } else { 0 };
    }
    escaped + &"\\".repeat(backslashes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_shell_gets_a_patch_in_its_own_quotes() {
        let patch = ["kubectl", "-p", r#"{"a":"it's 5%"}"#, "a,b"];
        for (shell, line) in [
            (Shell::Posix, r#"kubectl -p '{"a":"it'\''s 5%"}' a,b"#),
            (Shell::PowerShell, r#"kubectl -p '{"a":"it''s 5%"}' 'a,b'"#),
            (Shell::WindowsPowerShell, r#"kubectl -p '{\"a\":\"it''s 5%\"}' 'a,b'"#),
            (Shell::Cmd, r#"kubectl -p ^"{\^"a\^":\^"it's 5^%\^"}^" ^"a,b^""#),
        ] {
            assert_eq!(shell.command(&patch), line);
        }
    }
}
