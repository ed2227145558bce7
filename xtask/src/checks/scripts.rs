//! Lint and type checks for our shell and Python, and the check for import cycles.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::process::Run;
use crate::{files, paths, setup};

pub fn run() -> Result<()> {
    setup::ensure(setup::LINTERS)?;
    let mut shellcheck = Command::new(paths::tool("shellcheck"));
    shellcheck.arg(paths::root().join(".ci/run")).args(sources(&paths::root(), "sh")).run()?;

    let scripts = sources(&paths::root(), "py");
    setup::python::ensure()?;
    let mut cycles = Command::new(setup::python::interpreter());
    cycles.arg(paths::root().join("testing/import_cycles.py")).arg(paths::root()).run()?;
    let stubs = paths::target().join("python-stubs");
    files::empty_folder(&stubs)?;
    let proto = paths::root().join("proto");
    python("grpc_tools.protoc", &stubs)
        .arg(format!("--proto_path={}", proto.display()))
        .args(["--mypy_out=quiet:.", "--mypy_grpc_out=quiet:."])
        .args(sources(&proto, "proto"))
        .run()?;
    // With no source folders, ruff does not take the stubs for the scripts' own modules.
    python("ruff", &stubs).args(["check", "--config=src=[]"]).args(&scripts).run()?;
    python("ruff", &stubs).args(["format", "--check", "--line-length=100"]).args(&scripts).run()?;
    let mut mypy = python("mypy", &stubs);
    mypy.args(["--strict", "--follow-imports=silent"]).args(&scripts).run()
}

/// Runs a module in `folder`, which so receives its caches and provides the generated stubs.
fn python(module: &str, folder: &Path) -> Command {
    let interpreter = setup::python::interpreter();
    let mut command = Command::new(&interpreter);
    command.args(["-m", module]).current_dir(folder);
    command.env("PATH", interpreter.with_file_name("")).env("RUFF_NO_CACHE", "true");
    command
}

fn sources(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for path in files::list(folder) {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if path.is_dir() && name != "target" && !name.starts_with('.') {
            found.extend(sources(&path, extension));
        } else if path.extension().is_some_and(|it| it == extension) {
            found.push(path);
        }
    }
    found
}
