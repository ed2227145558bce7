//! Where things are in the checkout.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// Names the checkout where this program runs away from the one it was built in, as in a VM.
pub const ROOT_VARIABLE: &str = "PROBELIGHT_ROOT";

/// Debian leaves the `sbin` folders off an ordinary user's PATH.
pub const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub fn root() -> PathBuf {
    let built_in = Path::new(env!("CARGO_MANIFEST_DIR"));
    env::var_os(ROOT_VARIABLE)
        .map_or_else(|| built_in.parent().unwrap_or(built_in).to_owned(), PathBuf::from)
}

/// This program. The first answer is kept, since a build may replace the file while it runs.
pub fn xtask() -> &'static Path {
    static PATH: LazyLock<PathBuf> =
        LazyLock::new(|| env::current_exe().unwrap_or_else(|_| root().join("target/debug/xtask")));
    &PATH
}

/// Cargo's output folder, wherever the user has put it.
pub fn target() -> PathBuf {
    xtask().ancestors().nth(2).map_or_else(|| root().join("target"), Path::to_owned)
}

pub fn dev_programs() -> PathBuf {
    target().join("debug")
}

/// Always inside the checkout: the agent's build script looks here.
pub fn tools() -> PathBuf {
    root().join("target/tools")
}

pub fn tool(name: &str) -> PathBuf {
    tools().join("bin").join(name)
}

pub const CHART: &str = "deploy/helm/probelight";

pub fn chart() -> PathBuf {
    root().join(CHART)
}

fn user_and_system_path() -> Vec<PathBuf> {
    let user = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&user).chain(env::split_paths(SYSTEM_PATH)).collect()
}

/// A PATH that leads with the built programs and the tools.
pub fn search_path() -> anyhow::Result<OsString> {
    let ours = [dev_programs(), tools().join("bin")];
    Ok(env::join_paths(ours.into_iter().chain(user_and_system_path()))?)
}

/// Finds a program that the machine already has.
pub fn on_path(name: &str) -> Option<PathBuf> {
    let ours = tools();
    user_and_system_path()
        .into_iter()
        .filter(|folder| folder.is_absolute() && !folder.starts_with(&ours))
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
}

/// As images and downloads name it.
pub fn architecture() -> &'static str {
    match env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}
