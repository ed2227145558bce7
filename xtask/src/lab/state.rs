//! The lab's folder. Its place does not depend on the checkout, so a lab left by any checkout is
//! found, and no daemon meets a path that is too long.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::files;

pub const FOLDER_VARIABLE: &str = "PROBELIGHT_LAB";

pub fn folder() -> PathBuf {
    PathBuf::from("/var/tmp/probelight-lab")
}

pub fn kubeconfig() -> PathBuf {
    folder().join("admin.conf")
}

/// Names the checkout that started the lab.
pub fn owner_record() -> PathBuf {
    folder().join("checkout")
}

/// Holds the lab against other changes. Anyone may write in /var/tmp, so the folder must be root's.
pub fn lock() -> Result<fs::File> {
    let folder = folder();
    loop {
        files::make_folder(&folder)?;
        let found = fs::symlink_metadata(&folder)?;
        let name = folder.display();
        ensure!(found.is_dir() && found.uid() == 0, "{name} is not root's own folder; remove it");
        let lock = files::lock(&folder)?;
        // Whoever held the lock may have removed the folder.
        if lock.metadata()?.nlink() > 0 {
            return Ok(lock);
        }
    }
}

/// A fact about the lab, kept as the presence of a file.
#[derive(Clone, Copy)]
pub enum Flag {
    /// `up` ran to its end.
    Complete,
    Managed,
}

impl Flag {
    fn path(self) -> PathBuf {
        folder().join(match self {
            Self::Complete => "complete",
            Self::Managed => "managed",
        })
    }

    pub fn is_set(self) -> bool {
        self.path().exists()
    }

    pub fn set(self, on: bool) -> Result<()> {
        if on { files::write(self.path(), "") } else { files::remove(&self.path()) }
    }
}
