//! Manifests from files, folders and stdin.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, BufRead, IsTerminal},
    path::{Path, PathBuf},
    sync::{Mutex, mpsc},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use ignore::{
    DirEntry, WalkBuilder,
    gitignore::{Gitignore, GitignoreBuilder},
};
use probelight_report::words;
use serde_json::Value;

use super::{
    document::{self, Unreadable},
    inventory::Inventory,
    kinds,
};
use crate::{input::read_text, output::Output};

const MAX_FILE_MIB: usize = 256;
const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
/// What Go's and Jinja's templates, ERB, envsubst and Make leave in a file.
const TEMPLATE_MARKS: [&str; 5] = ["{{", "{%", "<%", "${", "$("];
/// How long a silent pipe is waited for when no `-` asked for it.
const PIPE_TIMEOUT: Duration = Duration::from_secs(5);

/// Whether manifests are being piped in. Under CI or ssh, stdin may be a pipe that nobody writes to.
pub fn stdin_has_data(output: Output) -> bool {
    if io::stdin().is_terminal() {
        return false;
    }
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        sender.send(io::stdin().lock().fill_buf().is_ok_and(|it| !it.is_empty()))
    });
    receiver.recv_timeout(PIPE_TIMEOUT).unwrap_or_else(|_| {
        output.warn(
            "nothing has come on stdin, so this checks the cluster; `check -` waits for stdin",
        );
        false
    })
}

struct Walk<'a> {
    inventory: &'a mut Inventory,
    output: Output,
    excluded: Gitignore,
    visited: HashSet<PathBuf>,
    names: Vec<String>,
}

/// Reads all that it can, and says in a few words what that was.
pub fn read(
    paths: &[PathBuf],
    exclude: &[String],
    inventory: &mut Inventory,
    output: Output,
) -> Result<String> {
    let mut patterns = GitignoreBuilder::new(std::env::current_dir()?);
    for pattern in exclude {
        patterns.add_line(None, pattern.trim_start_matches("./")).context("--exclude")?;
    }
    let excluded = patterns.build()?;
    let mut walk = Walk { inventory, output, excluded, visited: HashSet::new(), names: Vec::new() };
    paths.iter().for_each(|path| walk.visit_named(path));
    Ok(match &walk.names[..] {
        [only] => only.clone(),
        all => words::count(all.len(), "file"),
    })
}

impl Walk<'_> {
    fn visit_named(&mut self, path: &Path) {
        if path.ancestors().any(|ancestor| is_excluded(&self.excluded, ancestor)) {
            return;
        }
        if path == "-" || !path.is_dir() {
            return self.visit(path, true);
        }
        for entry in folders_and_manifests(path, self.excluded.clone()) {
            match entry {
                Ok(entry) => self.visit(entry.path(), false),
                Err(ignore::Error::WithPath { path, err }) if path.is_dir() => {
                    let error = err.io_error().map(io::Error::kind).unwrap_or(io::ErrorKind::Other);
                    self.inventory
                        .input_errors
                        .push(anyhow!("cannot read {}: {error}", name(&path)));
                }
                // A link that leads nowhere, or back to a folder above it.
                Err(_) => {}
            }
        }
    }

    fn visit(&mut self, path: &Path, is_named: bool) {
        if !self.visited.insert(real(path)) {
            return;
        }
        let result = if path != "-" && path.is_dir() {
            self.folder(path)
        } else {
            self.file(path, is_named)
        };
        let result = result.with_context(|| format!("cannot read {}", name(path)));
        self.inventory.input_errors.extend(result.err());
    }

    /// Notes what must be rendered before it can be checked.
    fn folder(&mut self, folder: &Path) -> Result<()> {
        if is_chart(folder) {
            let chart = folder.display();
            self.output
                .warn(&format!("{chart} is a Helm chart, which must be rendered first: skipped"));
            return Ok(());
        }
        if let Some(kustomization) =
            KUSTOMIZATIONS.map(|it| folder.join(it)).iter().find(|it| it.is_file())
        {
            self.inventory.unrendered.push(folder.into());
            let text = read_text(File::open(kustomization)?, MAX_FILE_MIB)?;
            // A patch is a part of an object, which only kustomize can make whole.
            document::parse(kustomization, &text, |parsed| {
                let paths = parsed.iter().flat_map(|(value, _)| patches(value));
                self.visited.extend(paths.map(|patch| real(&folder.join(patch))));
            });
        }
        Ok(())
    }

    fn file(&mut self, path: &Path, is_named: bool) -> Result<()> {
        let text = match path {
            _ if path == "-" => read_text(io::stdin().lock(), MAX_FILE_MIB)?,
            _ => read_text(File::open(path)?, MAX_FILE_MIB)?,
        };
        // A folder holds other YAML and JSON too, which need not even parse.
        if !is_named && !text.contains("apiVersion") {
            return Ok(());
        }
        self.names.push(name(path));
        let mut is_template = false;
        let has_marks = |text: &str| !is_named && TEMPLATE_MARKS.iter().any(|it| text.contains(it));
        document::parse(name(path).as_ref(), &text, |parsed| match parsed {
            Ok((value, origin)) => {
                let mut malformed = self.inventory.add(value, Some(origin));
                is_template |=
                    malformed.extract_if(.., |it| has_marks(&it.to_string())).count() > 0;
                self.inventory.input_errors.append(&mut malformed);
            }
            Err(Unreadable { text, .. }) if !is_named && !kinds::may_be_in(text) => {}
            Err(Unreadable { text, .. }) if has_marks(text) => is_template = true,
            Err(Unreadable { error, .. }) => self.inventory.input_errors.push(error),
        });
        if is_template {
            self.inventory.unrendered.extend(path.parent().map(PathBuf::from));
            self.output.warn(&format!(
                "{} is a template, which must be rendered first: skipped in part",
                name(path)
            ));
        }
        Ok(())
    }
}

/// A folder and what is below it, in order of name, without hidden files and the contents of charts.
fn folders_and_manifests(root: &Path, excluded: Gitignore) -> ignore::Walk {
    // Links may lead to one folder in very many ways.
    let entered = Mutex::new(HashSet::new());
    let is_wanted = move |entry: &DirEntry| {
        let path = entry.path();
        if is_excluded(&excluded, path) || path.parent().is_some_and(is_chart) {
            return false;
        }
        if path.is_dir() {
            return entered.lock().is_ok_and(|mut entered| entered.insert(real(path)));
        }
        let name = entry.file_name().to_string_lossy().to_lowercase();
        [".yaml", ".yml", ".json"].iter().any(|end| name.ends_with(end)) && path.is_file()
    };
    WalkBuilder::new(root)
        .standard_filters(false)
        .hidden(true)
        .follow_links(true)
        .sort_by_file_path(Path::cmp)
        .filter_entry(is_wanted)
        .build()
}

fn is_excluded(patterns: &Gitignore, path: &Path) -> bool {
    patterns.matched(path, path.is_dir()).is_ignore()
}

fn is_chart(folder: &Path) -> bool {
    folder.join("Chart.yaml").is_file()
}

fn name(path: &Path) -> String {
    if path == "-" { "<stdin>".into() } else { path.display().to_string() }
}

fn real(path: &Path) -> PathBuf {
    if path == "-" { path.into() } else { path.canonicalize().unwrap_or(path.into()) }
}

/// The files that a kustomization names as patches.
fn patches(kustomization: &Value) -> impl Iterator<Item = &str> {
    let lists =
        ["patches", "patchesStrategicMerge", "patchesJson6902"].map(|it| &kustomization[it]);
    let entries = lists.into_iter().filter_map(Value::as_array).flatten();
    entries.filter_map(|entry| entry.as_str().or(entry["path"].as_str()))
}
