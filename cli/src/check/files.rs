//! Manifests from files, folders and stdin.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, BufRead, IsTerminal},
    path::{Path, PathBuf},
    sync::mpsc,
    time::Duration,
};

use anyhow::{Context, Result};
use probelight_report::words;

use super::{document, inventory::Inventory};
use crate::{input::read_text, output::Output};

const LARGEST_FILE_MIB: usize = 256;
/// How long a silent pipe is waited for when no `-` asked for it.
const PIPE_PATIENCE: Duration = Duration::from_secs(5);

/// Whether manifests are being piped in. Under CI or ssh, stdin may be a pipe that nobody writes to.
pub fn stdin_has_data(output: Output) -> bool {
    if io::stdin().is_terminal() {
        return false;
    }
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        sender.send(io::stdin().lock().fill_buf().is_ok_and(|it| !it.is_empty()))
    });
    receiver.recv_timeout(PIPE_PATIENCE).unwrap_or_else(|_| {
        output.warn(
            "nothing has come on stdin, so this checks the cluster; `check -` waits for stdin",
        );
        false
    })
}

struct Walk<'a> {
    inventory: &'a mut Inventory,
    output: Output,
    visited: HashSet<PathBuf>,
    names: Vec<String>,
}

/// Reads all that it can, and says in a few words what that was.
pub fn read(paths: &[PathBuf], inventory: &mut Inventory, output: Output) -> String {
    let mut walk = Walk { inventory, output, visited: HashSet::new(), names: Vec::new() };
    paths.iter().for_each(|path| walk.visit(path, true));
    match &walk.names[..] {
        [only] => only.clone(),
        all => words::count(all.len(), "file"),
    }
}

impl Walk<'_> {
    fn visit(&mut self, path: &Path, is_named: bool) {
        let real =
            if path == "-" { path.into() } else { path.canonicalize().unwrap_or(path.into()) };
        if !self.visited.insert(real) {
            return;
        }
        let result = if path != "-" && path.is_dir() {
            self.folder(path)
        } else {
            self.file(path, is_named)
        };
        let result = result.with_context(|| format!("cannot read {}", name(path)));
        self.inventory.problems.extend(result.err());
    }

    fn folder(&mut self, folder: &Path) -> Result<()> {
        if folder.join("Chart.yaml").is_file() {
            let chart = folder.display();
            self.output
                .warn(&format!("{chart} is a Helm chart, which must be rendered first: skipped"));
            return Ok(());
        }
        let entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
        let mut paths = entries.collect::<Result<Vec<_>>>()?;
        paths.sort();
        for path in paths {
            let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
            let is_manifest = [".yaml", ".yml", ".json"].iter().any(|end| name.ends_with(end));
            if !name.starts_with('.') && (path.is_dir() || is_manifest && path.is_file()) {
                self.visit(&path, false);
            }
        }
        Ok(())
    }

    fn file(&mut self, path: &Path, is_named: bool) -> Result<()> {
        let text = match path {
            _ if path == "-" => read_text(io::stdin().lock(), LARGEST_FILE_MIB)?,
            _ => read_text(File::open(path)?, LARGEST_FILE_MIB)?,
        };
        // A folder holds other YAML and JSON too, which need not even parse.
        if !is_named && !text.contains("apiVersion") {
            return Ok(());
        }
        self.names.push(name(path));
        for parsed in document::parse(&name(path), &text) {
            match parsed {
                Ok((value, origin)) => self.inventory.add(value, Some(origin)),
                Err(error) => self.inventory.problems.push(error),
            }
        }
        Ok(())
    }
}

fn name(path: &Path) -> String {
    if path == "-" { "<stdin>".into() } else { path.display().to_string() }
}
