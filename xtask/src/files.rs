//! File operations whose errors name the file.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::Run;

pub fn read(path: impl AsRef<Path>) -> Result<String> {
    let path = path.as_ref();
    fs::read_to_string(path).with_context(|| format!("reading {}", path.display()))
}

pub fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<()> {
    let path = path.as_ref();
    make_parent(path)?;
    fs::write(path, content).with_context(|| format!("writing {}", path.display()))
}

pub fn write_script(path: &Path, content: &str) -> Result<()> {
    remove(path)?;
    write(path, content)?;
    set_mode(path, 0o755)
}

pub fn set_mode(path: &Path, mode: u32) -> Result<()> {
    fs::set_permissions(path, fs::Permissions::from_mode(mode))
        .with_context(|| format!("setting the mode of {}", path.display()))
}

pub fn copy(from: &Path, to: &Path) -> Result<()> {
    make_parent(to)?;
    remove(to)?;
    fs::copy(from, to)
        .with_context(|| format!("copying {} to {}", from.display(), to.display()))?;
    Ok(())
}

pub fn symlink(target: impl AsRef<Path>, link: &Path) -> Result<()> {
    make_parent(link)?;
    remove(link)?;
    std::os::unix::fs::symlink(target, link).with_context(|| format!("linking {}", link.display()))
}

pub fn make_folder(path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    fs::create_dir_all(path).with_context(|| format!("making {}", path.display()))
}

fn make_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), make_folder)
}

/// Has `fill` make a folder unless it exists. One that was cut short does not count.
pub fn make_once(folder: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let partial = PathBuf::from(format!("{}.partial", folder.display()));
    let _lock = lock(folder.parent().unwrap_or(folder))?;
    if !folder.exists() {
        empty_folder(&partial)?;
        fill(&partial)?;
        fs::rename(partial, folder)?;
    }
    Ok(())
}

pub fn empty_folder(path: &Path) -> Result<()> {
    remove(path)?;
    make_folder(path)
}

/// Removes a file, link or folder, if it is there.
pub fn remove(path: &Path) -> Result<()> {
    let removed = match fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    };
    removed.with_context(|| format!("removing {}", path.display()))
}

/// A folder's entries in order; none if it is missing.
pub fn list(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// Holds a folder against other runs of this program until the result is dropped.
pub fn lock(folder: &Path) -> Result<File> {
    make_folder(folder)?;
    let handle = File::open(folder)?;
    handle.lock().with_context(|| format!("locking {}", folder.display()))?;
    Ok(handle)
}

pub fn sha256(path: &Path) -> Result<String> {
    let file = File::open(path).with_context(|| format!("opening {}", path.display()))?;
    let line = Command::new("sha256sum").stdin(file).read()?;
    Ok(line.split(' ').next().unwrap_or_default().to_owned())
}

/// The end of a log, for an error message.
pub fn last_lines(path: &Path) -> String {
    let bytes = fs::read(path).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<_> = text.lines().collect();
    format!("{} ends:\n{}", path.display(), lines[lines.len().saturating_sub(10)..].join("\n"))
}
