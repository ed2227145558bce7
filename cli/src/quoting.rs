//! Which shell the user types in.

use probelight_report::shell::Shell;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Quoting {
    #[value(aliases = ["sh", "bash", "zsh", "fish"])]
    Posix,
    /// PowerShell 7.3 and later
    Pwsh,
    /// Windows PowerShell 5.1
    Powershell,
    Cmd,
}

pub fn shell(asked: Option<Quoting>) -> Shell {
    match asked {
        None if cfg!(windows) => on_windows(|name| std::env::var(name).ok()),
        None | Some(Quoting::Posix) => Shell::Posix,
        Some(Quoting::Pwsh) => Shell::PowerShell,
        Some(Quoting::Powershell) => Shell::WindowsPowerShell,
        Some(Quoting::Cmd) => Shell::Cmd,
    }
}

/// By the variables that each shell sets for its children: Git Bash, cmd.exe, and PowerShell 7.
fn on_windows(variable: impl Fn(&str) -> Option<String>) -> Shell {
    let modules = variable("PSModulePath").unwrap_or_default().to_lowercase();
    match (variable("MSYSTEM"), variable("PROMPT")) {
        (Some(_), _) => Shell::Posix,
        (_, Some(_)) => Shell::Cmd,
        _ if modules.contains(r"\powershell\modules") => Shell::PowerShell,
        _ => Shell::WindowsPowerShell,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_on_windows_is_known_by_its_variables() {
        let with =
            |name: &str, value: &str| on_windows(|asked| (asked == name).then(|| value.into()));
        assert_eq!(with("MSYSTEM", "MINGW64"), Shell::Posix);
        assert_eq!(with("PROMPT", "$P$G"), Shell::Cmd);
        assert_eq!(with("PSModulePath", r"C:\Program Files\PowerShell\Modules"), Shell::PowerShell);
        let old = r"C:\Program Files\WindowsPowerShell\Modules";
        assert_eq!(with("PSModulePath", old), Shell::WindowsPowerShell);
    }
}
