//! Lays out programs, with the shared libraries they load, as the root of an image or a VM.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail};

use crate::process::Run;
use crate::{files, paths, setup};

pub struct Rootfs {
    pub folder: PathBuf,
}

impl Rootfs {
    pub fn new(folder: PathBuf) -> Result<Self> {
        files::empty_folder(&folder)?;
        files::make_folder(folder.join("tmp"))?;
        files::set_mode(&folder.join("tmp"), 0o1777)?;
        Ok(Self { folder })
    }

    pub fn path(&self, inside: impl AsRef<Path>) -> PathBuf {
        let inside = inside.as_ref();
        self.folder.join(inside.strip_prefix("/").unwrap_or(inside))
    }

    pub fn add_program(&self, program: &Path, inside: impl AsRef<Path>) -> Result<()> {
        files::copy(program, &self.path(inside))?;
        self.add_libraries_of(program)
    }

    /// Adds one of our own programs, less its symbols, which are half of a dev build.
    pub fn add_stripped(&self, program: &Path, inside: impl AsRef<Path>) -> Result<()> {
        let destination = self.path(inside);
        files::write(&destination, "")?;
        Command::new("strip").arg("-o").arg(&destination).arg(program).read()?;
        files::set_mode(&destination, 0o755)?;
        self.add_libraries_of(program)
    }

    pub fn add_busybox(&self) -> Result<()> {
        self.add_program(&setup::real_file("busybox")?, "/bin/busybox")?;
        let applets = Command::new(paths::tool("busybox")).arg("--list").read()?;
        let mut applets = applets.lines().filter(|applet| *applet != "busybox");
        applets.try_for_each(|applet| files::symlink("busybox", &self.path("/bin").join(applet)))
    }

    pub fn add_libraries_of(&self, program: &Path) -> Result<()> {
        let mut ldd = Command::new("ldd");
        // ldd fails on a static program, which needs nothing.
        let listing =
            ldd.arg(program).env("LD_LIBRARY_PATH", setup::debian::library_path()?).read();
        for library in libraries_in(&listing.unwrap_or_default())? {
            let inside = self.path(library.strip_prefix(setup::debian::root()).unwrap_or(&library));
            if !inside.exists() {
                files::copy(&library, &inside)?;
            }
        }
        Ok(())
    }
}

fn libraries_in(ldd_listing: &str) -> Result<Vec<PathBuf>> {
    let mut libraries = Vec::new();
    for line in ldd_listing.lines().map(str::trim) {
        let place = line.split_once(" => ").map_or(line, |(_, place)| place);
        match place.rsplit_once(" (0x") {
            Some((path, _)) if path.starts_with('/') => libraries.push(path.into()),
            None if place == "not found" => bail!("a shared library is missing: {line}"),
            _ => {}
        }
    }
    Ok(libraries)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loader_and_libraries_are_listed_even_with_spaces_in_their_paths() {
        let listing = "\tlinux-vdso.so.1 (0x00007ffc)\n\
                       \tlibnftables.so.1 => /my work/libnftables.so.1 (0x00007f)\n\
                       \t/lib64/ld-linux-x86-64.so.2 (0x00007f)\n";
        let expected = ["/my work/libnftables.so.1", "/lib64/ld-linux-x86-64.so.2"];
        assert_eq!(libraries_in(listing).unwrap(), expected.map(PathBuf::from));
    }

    #[test]
    fn a_missing_library_is_named() {
        let error = libraries_in("\tlibjansson.so.4 => not found\n").unwrap_err();
        assert!(error.to_string().contains("libjansson.so.4"));
    }
}
